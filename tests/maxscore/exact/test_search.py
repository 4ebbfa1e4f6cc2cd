import io
import os
import signal
import subprocess
import sys
from functools import cache

import numba
import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import anes96

from analysis.core import parallel
from analysis.maxscore.exact import bounds, search, solver, tree
from analysis.maxscore.exact.solver import BranchAndBoundSolver


def enumerate_cells(normals):
    """Return the sign vector of every cell of a hyperplane arrangement, in integer arithmetic.

    Each cell has a facet in some hyperplane, so it is a cell of the arrangement restricted to that
    hyperplane, moved to one side. A zero normal has the sign 0.
    """
    if not normals.any():
        return np.zeros((1, len(normals)), dtype=np.int8)
    cells = []
    for normal in np.unique(normals[normals.any(axis=1)], axis=0):
        pivot = np.flatnonzero(normal)[0]
        restricted = normals * normal[pivot] - np.outer(normals[:, pivot], normal)
        facets = enumerate_cells(np.delete(restricted, pivot, 1))
        signs = np.sign(normals[:, pivot]).astype(np.int8)
        cells += [np.where(facets == 0, side * signs, facets) for side in (1, -1)]
    return np.unique(np.vstack(cells), axis=0)


@cache
def build_degenerate_problem(seed, has_intercept):
    """Draw few distinct values, so that rows repeat and many hyperplanes share a point or line."""
    rng = np.random.default_rng(seed)
    column_count = rng.integers(2, 5)
    row_count = rng.integers(7, {2: 40, 3: 22, 4: 12}[column_count])
    while True:
        limits = rng.choice([2, 3, 5, 30], column_count)
        integers = rng.integers(limits, size=(row_count, column_count))
        integers[:, -1] = 1 if has_intercept else integers[:, -1] - 1
        y = rng.random(row_count) < rng.uniform(0.3, 0.7)
        if np.linalg.matrix_rank(integers) == column_count and 0 < y.sum() < row_count:
            break
    # In decimal units, collinear rows are only nearly collinear in floating point.
    X = integers * rng.choice([1, 0.1, -0.07, 1e5 / 3], column_count)
    if has_intercept:
        X[:, :-1] += rng.choice([0, 0.3, 1990], column_count - 1)
    weights = [None, rng.integers(1, 4, row_count), rng.uniform(0.1, 2, row_count)][seed % 3]
    return enumerate_cells(integers) >= 0, X, y, weights, rng.choice([0.5, 0.5, 0.3, 2**-0.5])


def compute_scores(predicted, y, weights, quantile):
    return (predicted == y) @ (2 * np.where(y, quantile, 1 - quantile) * weights)


def simulate_sample(row_count, regressor_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, regressor_count))
    y = x.sum(axis=1) / np.sqrt(regressor_count) + rng.normal(size=row_count) > 0
    return np.column_stack([x, np.ones(row_count)]), y


@pytest.fixture(params=["with heuristic", "without heuristic"])
def toggle_heuristic(request, monkeypatch):
    """Annealing solves small problems by itself, which would hide an invalid bound."""
    if request.param == "without heuristic":
        monkeypatch.setattr(BranchAndBoundSolver, "run_heuristic", lambda *_: None)


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.slow
def test_agrees_with_cell_enumeration(toggle_heuristic, has_intercept):
    for seed in range(36):
        patterns, X, y, weights, quantile = build_degenerate_problem(seed, has_intercept)
        result = search(X, y, weights=weights, quantile=quantile)
        weights = 1 if weights is None else weights
        expected = pytest.approx(compute_scores(patterns, y, weights, quantile).max())
        assert result.proven and result.correct == result.upper_bound == expected, seed
        margins = X @ result.coefficients
        assert compute_scores(margins >= 0, y, weights, quantile) == expected
        assert abs(result.coefficients[0]) == 1
        assert (np.abs(margins) >= 1e-10 * np.abs(X) @ np.abs(result.coefficients)).all()


@pytest.mark.slow
def test_tau_agrees_with_cell_enumeration(toggle_heuristic):
    for seed in range(36):
        patterns, X, y, weights, quantile = build_degenerate_problem(seed, True)
        tau = (0.5, 0.2, 0.37, 0.9)[seed % 4]
        result = search(X, y, weights=weights, quantile=quantile, tau=tau)
        weights = np.ones(len(y)) if weights is None else weights
        max_weight = np.bincount(np.unique(X, axis=0, return_inverse=True)[1], weights).max()
        predicted = np.vstack([X @ result.coefficients >= 0, patterns])
        is_feasible = np.abs(predicted @ weights - tau * weights.sum()) <= max_weight / 2 + 1e-9
        expected = compute_scores(predicted[1:][is_feasible[1:]], y, weights, quantile).max()
        assert is_feasible[0] and result.proven and result.correct == pytest.approx(expected), seed


def test_agrees_with_a_rotational_sweep(toggle_heuristic):
    # With two regressors, the order of the rows changes only at angles where two of them tie.
    rng = np.random.default_rng(3)
    for value_count in (6, 25, 1000):
        x = rng.integers(value_count, size=(150, 2))
        y = x.sum(axis=1) / value_count + rng.normal(size=150) / 2 > 1
        differences = np.unique((x[:, None] - x).reshape(-1, 2), axis=0)
        events = np.unique(np.arctan2(*(differences // np.gcd(*differences.T).clip(1)[:, None]).T))
        angles = (events + np.append(events[1:], events[0] + 2 * np.pi)) / 2
        margins = np.outer(np.cos(angles), x[:, 0]) - np.outer(np.sin(angles), x[:, 1])
        order = margins.argsort(axis=1)
        scores = y.sum() + np.cumsum(1 - 2 * y[order], axis=1)
        is_distinct = np.diff(np.take_along_axis(margins, order, 1), append=np.inf) > 0
        result = search(np.column_stack([x / 10, np.ones(150)]), y)
        assert result.proven and result.correct == max(scores[is_distinct].max(), y.sum())


@pytest.mark.slow
def test_bounds_never_prune_the_optimum(monkeypatch):
    # Too large to enumerate, so the reference is the tree with the trivial bound alone.
    X, y = simulate_sample(45, 3, seed=5)
    X[:, 1] = X[:, 1].round()
    monkeypatch.setattr(BranchAndBoundSolver, "run_heuristic", lambda *_: None)
    result = search(X, y)
    monkeypatch.setattr(bounds, "subtract_conflicts", numba.njit(lambda *_: np.inf))
    monkeypatch.setattr(bounds, "can_prune_by_enumeration", numba.njit(lambda *_: False))
    monkeypatch.setattr(tree, "_expand_nodes", numba.njit(tree._expand_nodes.py_func))
    expected = search(X, y)
    assert result.proven and expected.proven
    assert result.correct == expected.correct and result.nodes < expected.nodes


@pytest.mark.parametrize("tau", [None, 0.4])
def test_discrete_optimum_is_invariant_to_column_order_and_units(toggle_heuristic, tau):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        integers = rng.integers([3, 12, 2, 12], size=(120, 4))
        y = rng.random(120) < 0.25 + integers[:, 0] / 4
        first, second = (
            search(np.column_stack([x, np.ones(120)]), y, tau=tau, node_limit=100_000)
            for x in (integers, integers[:, ::-1] * [0.1, -0.07, 1e5 / 3, 1] + [0.3, 1990, 0, 0])
        )
        assert first.proven and second.proven and first.correct == second.correct


@pytest.mark.slow
@pytest.mark.parametrize("tau", [None, 0.5])
def test_coefficients_do_not_depend_on_the_path_of_the_search(monkeypatch, tau):
    # Another processor rounds differently, and so visits the optimal cells in another order.
    problems = [build_degenerate_problem(seed, True)[1:] for seed in range(36)]
    problems += [(*simulate_sample(120, 2, seed), None, 0.5) for seed in range(12)]
    for index, (X, y, weights, quantile) in enumerate(problems):
        options = {"weights": weights, "quantile": quantile, "tau": tau}
        expected = search(X, y, **options)
        with monkeypatch.context() as patch:
            patch.setattr(BranchAndBoundSolver, "run_heuristic", lambda *_: None)
            starts = np.random.default_rng(index).normal(size=(200, X.shape[1]))
            actual = search(X, y, starts=starts, **options)
        assert expected.is_canonical and actual.is_canonical, index
        assert actual.coefficients == pytest.approx(expected.coefficients, rel=1e-6), index


@pytest.mark.slow
def test_anes96_coefficients_are_the_same_on_a_generic_processor():
    data = anes96.load_pandas().data
    X = data[["selfLR", "income", "age"]].assign(intercept=1)
    code = (
        "import sys, pandas as pd; from analysis.maxscore.exact import search; "
        "X = pd.read_csv(sys.stdin); y = X.pop('y'); print(*search(X, y).coefficients)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        input=X.assign(y=data.vote).to_csv(index=False),
        env=os.environ | {"NUMBA_CPU_NAME": "generic"},
        text=True,
    )
    assert np.array(output.split(), float) == pytest.approx(search(X, data.vote).coefficients)


def test_dummies_give_each_level_its_optimal_threshold():
    rng = np.random.default_rng(0)
    x, levels = rng.normal(size=600), rng.integers(9, size=600)
    y = x + levels / 9 + rng.normal(size=600) > 0
    sorted_outcomes = [y[levels == level][x[levels == level].argsort()] for level in range(9)]
    expected = sum(ys.sum() + max(0, np.cumsum(1 - 2 * ys).max()) for ys in sorted_outcomes)
    X = np.column_stack([x, np.eye(9)[levels, 1:], np.ones(600)])
    result = search(X, y, node_limit=100_000)
    assert result.proven and result.correct == expected


def test_proves_the_published_optimum_of_the_horowitz_data(outside_file):
    data = pd.read_csv(outside_file("horowitz1993.csv"))
    result = search(data.drop(columns="auto").assign(intercept=1), data["auto"])
    assert (result.correct, result.upper_bound, result.proven) == (765, 765, True)


def test_coefficients_have_no_bounds_and_no_fixed_sign():
    small, large = np.random.default_rng(0).normal(size=(2, 60))
    # The pairs of rows are separable only at a coefficient ratio of minus a million.
    x1, x2 = np.tile(small, 2), np.tile(small, 2) / 1e6 + np.repeat([1e-8, -1e-8], 60)
    X = np.column_stack([x1, x2, np.tile(large, 2), np.ones(120)])
    result = search(X, np.repeat([1, 0], 60))
    assert result.correct == 120 and result.proven and not result.either_sign
    assert result.coefficients[:2] == pytest.approx([-1, 1e6], rel=0.01)


def test_reports_when_the_first_regressor_does_not_fix_the_scale():
    X, y = simulate_sample(200, 2)
    assert not search(X, y).either_sign
    X[:, 1] = y
    assert search(X, y).either_sign


def test_units_only_rescale_the_coefficients():
    X, y = simulate_sample(300, 3)
    units = np.array([1e-9, 7, 1e11, 1])
    first, second = search(X, y), search(X * units, y)
    assert first.correct == second.correct
    assert second.coefficients * units / units[0] == pytest.approx(first.coefficients)


def test_integer_weights_equal_repeated_rows():
    X, y = simulate_sample(200, 3)
    counts = np.random.default_rng(1).integers(4, size=200)
    expected = search(X.repeat(counts, 0), y.repeat(counts))
    assert search(X, y, weights=counts).correct == expected.correct


def test_result_is_read_only_and_has_a_summary():
    result = search(*simulate_sample(50, 2), time_limit=np.inf)
    assert not result.coefficients.flags.writeable
    assert np.array_equal(result.tidy()["estimate"], result.coefficients)
    assert f"Score: {result.correct:.0f}" in repr(result) and "is proven" in repr(result)


@cache
def solve_hard_problem():
    X, y = simulate_sample(300, 5)
    return X, y, search(X, y)


def assert_valid_gap(result, stopped):
    X, y, optimum = solve_hard_problem()
    assert result.stopped == stopped and not result.proven and stopped in repr(result)
    assert ((X @ result.coefficients >= 0) == y).sum() == result.correct
    assert result.correct <= optimum.correct <= result.upper_bound
    assert result.correct < result.upper_bound


def test_node_limit_gives_a_valid_and_reproducible_gap(monkeypatch):
    X, y, optimum = solve_hard_problem()
    monkeypatch.setattr(solver, "WORK_PER_ITERATION", 10_000)
    results = [search(X, y, node_limit=optimum.nodes // divisor) for divisor in (1000, 3, 3)]
    for result in results:
        assert_valid_gap(result, "node limit")
    assert results[1].upper_bound < results[0].upper_bound
    assert results[1].nodes == optimum.nodes // 3
    assert np.array_equal(results[1].coefficients, results[2].coefficients)


def test_time_limit_gives_a_valid_gap():
    assert_valid_gap(search(*solve_hard_problem()[:2], time_limit=1e-9), "time limit")


def test_keyboard_interrupt_gives_a_valid_gap(monkeypatch):
    X, y, _ = solve_hard_problem()
    monkeypatch.setattr(solver, "WORK_PER_ITERATION", 1000)
    monkeypatch.setattr(
        BranchAndBoundSolver, "tighten_bound", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert_valid_gap(search(X, y), "interrupt")
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def test_stack_overflow_gives_a_valid_gap(monkeypatch):
    X, y, _ = solve_hard_problem()
    monkeypatch.setattr(tree, "MAX_DEPTH", 4)
    assert_valid_gap(search(X, y), "memory limit")


def test_starts_initialize_the_incumbent():
    X, y, optimum = solve_hard_problem()
    assert search(X, y, time_limit=1e-9).correct < optimum.correct
    assert search(X, y, time_limit=1e-9, starts=optimum.coefficients).correct == optimum.correct


def test_progress_bar_shows_the_bounds(monkeypatch):
    X, y, _ = solve_hard_problem()
    output = io.StringIO()

    def create_progress_bar(total, label, **options):
        return parallel.tqdm(desc=label, file=output, mininterval=0, **options)

    monkeypatch.setattr(parallel, "create_progress_bar", create_progress_bar)
    result = search(X, y, node_limit=10)
    assert f"best {result.correct:.0f}, at most {result.upper_bound:.0f}" in output.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.ones(50)}, "both outcomes"),
        ({"y": np.arange(50) % 3}, "0 or 1, not 2"),
        ({"y": np.ones(49)}, "a row for each y"),
        ({"X": np.ones((50, 31))}, "30 columns"),
        ({"X": np.arange(50)[:, None] * [1, 0.1]}, "Column 1 of X is collinear"),
        ({"X": np.arange(50)[:, None] * [1, np.nan]}, "Column 1 of X has missing"),
        ({"weights": -np.ones(50)}, "weights"),
        ({"quantile": 1}, "quantile"),
        ({"tau": 0}, "tau"),
        ({"tau": 0.01, "X": np.linspace(-1, 1, 50)[:, None]}, "share tau=0.01"),
        ({"time_limit": 0}, "time_limit"),
        ({"node_limit": 1.5}, "node_limit"),
        ({"starts": [1, 2]}, "starts needs 3"),
        ({"starts": [0, 0, 0]}, "starts needs 3"),
    ],
)
def test_invalid_value_names_the_parameter(arguments, message):
    X, y = simulate_sample(50, 2)
    with pytest.raises(ValueError, match=message):
        search(**{"X": X, "y": y} | arguments)


@pytest.mark.parametrize("parameter", ["X", "y", "weights", "starts"])
@pytest.mark.parametrize("value", ["income", {"income": 1}])
def test_invalid_type_names_the_parameter(parameter, value):
    X, y = simulate_sample(50, 2)
    with pytest.raises(TypeError, match=f"{parameter} must be an array of numbers"):
        search(**{"X": X, "y": y, parameter: value})
