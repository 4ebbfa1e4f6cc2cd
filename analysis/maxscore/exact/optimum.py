"""The exact search: from arrays to the coefficients that maximise the score."""

import math

import numpy as np
from numpy.typing import ArrayLike

from analysis.core.validation import check_integer, check_positive
from analysis.maxscore.exact.problem import (
    SCORE_TOLERANCE,
    SubsystemProblem,
    build_problem,
    find_common_divisor,
)
from analysis.maxscore.exact.results import Optimum
from analysis.maxscore.exact.sample import StandardizedSample, normalize_rows, prepare_sample
from analysis.maxscore.exact.solver import BranchAndBoundSolver

MIN_STEP = 1e-5  # of the mean weight: the assumed gap between scores that have no common divisor


def search(
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    quantile: float = 0.5,
    tau: float | None = None,
    time_limit: float | None = 60.0,
    node_limit: int | None = None,
    starts: ArrayLike | None = None,
) -> Optimum:
    """Maximise the weighted count of rows with y = 1(X @ b >= 0), by branch and bound.

    The maximum is over every b that puts no row on the decision boundary. Ties between
    optimal rules are broken by a criterion that depends on the data alone. At a
    limit, or on Ctrl-C, the best coefficients so far are returned with an upper bound.

    Parameters
    ----------
    X : array_like
        The regressors, with a column of ones for an intercept. Shape (row_count, column_count).
    y : array_like
        The outcomes, 0 or 1.
    weights : array_like, optional
        A weight of 0 or more for each row.
    quantile : float
        The quantile q of the error that is 0. A 1 counts 2q, and a 0 counts 2(1 - q).
    tau : float, optional
        The share of the weight that must be predicted 1, to within half the weight of the
        heaviest set of identical rows.
    time_limit : float or None
        In seconds, compilation aside; None for no limit.
    node_limit : int, optional
        The number of nodes to expand. Unlike `time_limit`, it gives the same result on every run.
    starts : array_like, optional
        Initial coefficient vectors, one in each row.

    Returns
    -------
    Optimum
        The coefficients, their score, and whether it is proven to be the maximum.

    References
    ----------
    Manski (1975). Maximum score estimation of the stochastic utility model of choice. Journal of
    Econometrics 3, 205-228.

    Owczarczuk (2015). Improving the effectiveness of maximum score estimators for binary
    regression models. Central European Journal of Economic Modelling and Econometrics.

    Examples
    --------
    >>> from analysis.maxscore.exact import search
    >>> data = an.load("topup")
    >>> X = data[["crate", "income"]].assign(intercept=1)
    >>> search(X, data["participate"]).proven
    True
    """
    if time_limit not in (None, math.inf):
        check_positive("time_limit", time_limit)
    if node_limit is not None:
        check_integer("node_limit", node_limit)
    sample = prepare_sample(X, y, weights, quantile, tau)
    unit, total = find_common_divisor(sample.score_weights), sample.score_weights.sum()
    problem = build_problem(sample, tau, unit or MIN_STEP * sample.score_weights.mean())
    points = [] if starts is None else list(sample.to_points("starts", starts))
    # Perturbed, in case a start ties a row.
    points = [point + 1e-9 * np.abs(point).max() * problem.initial_point for point in points]
    time_limit, node_limit = time_limit or math.inf, node_limit or 2**53
    solver = BranchAndBoundSolver(problem, points, unit)
    stopped = solver.close_gap(time_limit, node_limit)
    is_canonical, node_count = stopped is None, solver.node_count
    if solver.incumbent[0] == -np.inf:
        raise ValueError(f"No coefficients were found that predict 1 for a share tau={tau}.")
    if is_canonical and not unit:  # the step was assumed, so the proof needs the unperturbed score
        time_limit -= solver.elapsed
        solver = BranchAndBoundSolver(build_problem(sample, tau, 0.0), [solver.incumbent[1]], unit)
        stopped = solver.close_gap(time_limit, node_limit - node_count)
        node_count += solver.node_count
    is_required = problem.gains > problem.step / 2  # a smaller gain is only the tie-break
    is_required = is_required & (problem.normals @ solver.incumbent[1] > 0) | (tau is not None)
    point, either_sign = _find_cell_center(problem, sample, solver.incumbent[1], is_required)
    coefficients = sample.to_coefficients(point)
    # The bound holds in standardised coordinates, so the score is recomputed from the data.
    score = float(sample.score_weights[(sample.X @ coefficients >= 0) == (sample.signs > 0)].sum())
    if (bound := solver.round_score(solver.upper_bound)) < score + SCORE_TOLERANCE * total:
        return Optimum(coefficients, score, score, None, either_sign, is_canonical, node_count)
    bound = round(float(bound), 9 - math.floor(math.log10(total)))
    stopped = stopped or "precision"
    return Optimum(coefficients, score, bound, stopped, either_sign, False, node_count)


def _find_cell_center(
    problem: SubsystemProblem,
    sample: StandardizedSample,
    point: np.ndarray,
    is_required: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Find the maximum-margin point that classifies as `point` does, and `Optimum.either_sign`."""
    margins = problem.normals @ point
    required = (problem.normals * np.sign(margins)[:, None])[is_required]
    # A perturbation within the cell breaks the ties of zero-gain rows.
    perturbation = np.cos(1 + np.arange(len(point))) / len(point)
    point = point + perturbation * np.min(np.abs(margins), initial=1.0) / 1000
    normals = normalize_rows(sample.regressors[sample.regressors.any(axis=1)])
    normals *= np.where(normals @ point >= 0, 1, -1)[:, None]
    if (center := problem.find_max_margin_point(normals)) is not None:
        # A coefficient of exactly 0 could not be the unit.
        point = center + perturbation * (normals @ center).min() / 1000
    first = normalize_rows(sample.transform[:1]) * np.sign(sample.transform[0] @ point)
    return point, problem.find_max_margin_point(np.vstack([-first, required])) is not None
