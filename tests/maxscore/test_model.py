import numpy as np
import pandas as pd
import pytest

import analysis as an
from analysis.maxscore import newton, tau_path
from analysis.maxscore.exact import annealing, tree

FORMULA = "y ~ x1 + x2"


@pytest.mark.slow
def test_large_heteroskedastic_sample_recovers_the_coefficients():
    design = an.BinaryDesign(share=0.3, errors="t3", error_scale="exp(x1/2)")
    model = an.max_score(FORMULA, design.sample(200_000))
    np.testing.assert_allclose(model.params, [design.intercept, 1, 1], atol=0.05)
    assert model.bse.max() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("method", ["smoothed", "balanced"])
def test_quantile_shifts_the_intercept_by_the_error_quantile(method):
    model = an.max_score(FORMULA, an.BinaryDesign().sample(100_000), method=method, quantile=0.75)
    np.testing.assert_allclose(model.params, [0.6745, 1, 1], atol=0.08)


@pytest.mark.parametrize("method", ["smoothed", "balanced"])
@pytest.mark.parametrize(("first", "second"), [(1e-6, 1e9), (-3.0, 0.01), (1.0, -1e-20)])
def test_estimates_are_scale_equivariant(data, method, first, second):
    formula = FORMULA + " + dummy"
    before = an.max_score(formula, data, method=method)
    after = an.max_score(
        formula, data.assign(x1=first * data.x1, x2=second * data.x2), method=method
    )
    factors = abs(first) / np.array([1, first, second, 1])
    np.testing.assert_allclose(after.params, before.params * factors, rtol=1e-6)
    np.testing.assert_allclose(after.bse, before.bse * abs(factors), rtol=1e-5)
    np.testing.assert_allclose(after.pvalues, before.pvalues, rtol=1e-4)
    assert after.correct == before.correct


def test_rule_is_invariant_to_row_order_origin_seed_and_labels(data):
    model = an.max_score(FORMULA, data)
    index = model.predict(which="linear")
    for equivalent in [
        an.max_score(FORMULA, data.sample(frac=1, random_state=0), seed=9),
        an.max_score(FORMULA, data.assign(x2=data.x2 + 1e6)),
        an.max_score(FORMULA, data.assign(y=data.y.map({0: "car", 1: "bus"})), event="bus"),
        an.max_score(FORMULA, data.assign(weight=7), weights="weight"),
        an.max_score(FORMULA, data, bandwidth=model.bandwidth),
    ]:
        np.testing.assert_allclose(
            equivalent.predict(which="linear").sort_index(), index, atol=1e-5
        )
    flipped = an.max_score(FORMULA, data.assign(y=1 - data.y))
    swapped = an.max_score("y ~ x2 + x1", data)
    np.testing.assert_allclose(flipped.params, -model.params, rtol=1e-6)
    assert swapped.params["x1"] == pytest.approx(1 / model.params["x2"], rel=1e-5)


@pytest.mark.parametrize("column", ["x1", "x2"])
def test_intervals_are_robust_to_outliers(data, column):
    contaminated = data.assign(**{column: data[column].mask(data.index < 3, -1e8)})
    clean, model = an.max_score(FORMULA, data), an.max_score(FORMULA, contaminated)
    np.testing.assert_allclose(model.conf_int(), clean.conf_int(), atol=0.1)


def test_weights_correct_outcome_based_sampling():
    data = an.BinaryDesign().sample(100_000)
    probability = np.where(data.y == 1, 0.2, 0.8)
    sampled = data.assign(weight=1 / probability)[
        np.random.default_rng(1).random(len(data)) < probability
    ]
    assert abs(an.max_score(FORMULA, sampled, weights="weight").params["Intercept"]) < 0.05
    assert an.max_score(FORMULA, sampled).params["Intercept"] < -0.5


def test_exact_method_accepts_weights_quantile_and_tau(data):
    model = an.max_score("y ~ x1", data, method="exact", weights="weight", quantile=0.7)
    gains = 2 * data.weight * (data.y - 0.3)
    best = max(gains[data.x1 >= cut].sum() for cut in data.x1) - gains[data.y == 0].sum()
    assert model.correct == pytest.approx(best) == model.upper_bound
    assert an.max_score(FORMULA, data, method="exact", tau=0.25).predict().sum() == 150


def test_node_limit_gives_an_unproven_optimum(data):
    model = an.max_score(FORMULA + " + noise + weight + group", data, method="exact", node_limit=2)
    assert not model.proven and model.upper_bound > model.correct


@pytest.mark.slow
def test_horowitz_commuter_data(outside_file):
    data = pd.read_csv(outside_file("horowitz1993.csv"))
    formula = "auto ~ dcost + cars + dovtt + divtt"
    exact, default = an.max_score(formula, data, method="exact"), an.max_score(formula, data)
    assert exact.correct == exact.upper_bound == 765
    assert default.correct > (default.parametric().predict().round() == data.auto).sum()
    assert (default.conf_int().lower < exact.params + 1e-9).all()
    assert (default.conf_int().upper > exact.params - 1e-9).all()


def test_balanced_intercept_is_optimal_for_its_slopes(data):
    model = an.max_score(FORMULA, data, method="balanced")
    index = model.predict(which="linear")
    assert model.correct == max(((index >= cut) == data.y).sum() for cut in index)
    assert model.conf_int().loc["Intercept"].isna().all()


@pytest.mark.slow
def test_a_boundary_that_cuts_off_under_a_thousandth_of_the_rows_is_estimated():
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(300_000, 2)), columns=["a", "b"])
    data["y"] = data.a + data.b + 0.15 * generator.logistic(size=len(data)) > 4.6
    limits = an.max_score("y ~ a + b", data).conf_int()
    assert data.y.mean() < 0.001 and limits.lower["b"] < 1 < limits.upper["b"]


def test_probability_below_the_threshold_raises_and_suggests_a_quantile():
    data = an.BinaryDesign().sample(20_000)
    data["y"] *= np.random.default_rng(1).random(len(data)) < 0.2
    with pytest.raises(ValueError, match=r"never crosses 0.5.*try quantile=0\.9") as error:
        an.max_score(FORMULA, data)
    assert isinstance(error.value, an.AnalysisError)
    limits = an.max_score(FORMULA, data, quantile=0.9).conf_int()
    assert limits.lower["x2"] < 1 < limits.upper["x2"] < 1.5


@pytest.mark.slow
def test_every_option_reuses_one_compiled_signature(data):
    # A second signature would compile in a user's first call, even after `make`.
    data = data.assign(level=data.index % 40, x1=data.x1.astype("float32"), y=data.y == 1)
    for options in [
        {"weights": "weight", "cluster": "person", "quantile": 0.4, "bandwidth": 1},
        {"method": "balanced", "intervals": "bootstrap", "draws": 19},
        {"method": "exact", "weights": "weight", "draws": 19, "time_limit": 100},
        {"method": "exact", "tau": 0.4, "cluster": "person", "draws": 19, "node_limit": 500},
    ]:
        an.max_score(FORMULA, data, **options).tidy()
    an.max_score(FORMULA + " + C(level)", data)
    an.tau_study(sizes=[100], taus=[0.5], bandwidth=1, penalty=80, replications=2)
    functions = [newton.maximize_newton, newton.evaluate_score, newton.compute_derivatives]
    functions += [newton.compute_gram, tau_path.fit_tau_path]
    functions += [annealing.anneal_point, tree._expand_nodes]
    assert [len(function.signatures) for function in functions] == [1] * len(functions)
