"""A factor with many levels, against the same model with a numeric column for each level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

import analysis as an

LEVEL_COUNT = 70


@pytest.fixture(scope="module")
def data():
    rng, index = np.random.default_rng(0), np.arange(1750)
    site, x = index % LEVEL_COUNT, rng.normal(size=len(index))
    location = rng.normal(0, 0.5, LEVEL_COUNT)[site] + rng.normal(0, 0.4, 175)[index // 10]
    y = special.expit(location + 0.4 * x + 0.3 * rng.logistic(size=len(index)))
    columns = {"y": y, "x": x, "year": 2020 + x, "site": site, "subject": index // 10}
    columns |= {
        "ends": np.where(rng.random(len(y)) < 0.1, 0, y),
        "item": rng.permutation(site % 30),
    }
    return pd.DataFrame(columns)


def fit_both(formula, data, **options):
    fit = an.cdf_quantile(formula, data, **options)
    design = fit.model.designs["location"]
    assert sparse.issparse(design.matrix)
    numeric = pd.DataFrame(design.matrix.toarray()[:, 1:]).add_prefix("term")
    dense_formula = f"{formula.split('~')[0]} ~ {' + '.join(numeric)}"
    return fit, an.cdf_quantile(dense_formula, data.join(numeric), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + C(site)", {}),
        ("y ~ year + C(site)", {"family": "beta", "robust": True}),
        ("y ~ C(site) * year", {"family": "logit-logistic"}),
        ("y ~ x + C(site) + C(item)", {"family": "beta", "cluster": "subject"}),
        ("y ~ x + C(site)", {"family": "fractional-logit", "cluster": ["subject", "item"]}),
        ("y ~ x + C(site)", {"family": "logit-logistic", "random_intercept": "subject"}),
        ("ends ~ x + C(site)", {"family": "beta", "hurdle": "ordered"}),
        ("ends ~ x + C(site)", {"hurdle": {"zero": "x"}, "censor": (None, 0.85)}),
    ],
)
def test_sparse_fit_equals_the_dense_one(formula, options, data):
    fit, expected = fit_both(formula, data, **options)
    assert fit.llf == pytest.approx(expected.llf, abs=1e-5)
    assert_allclose((fit.estimates - expected.estimates) / fit.bse, 0, atol=1e-4)
    assert_allclose(fit.bse, expected.bse, 1e-3)
    assert_allclose(fit.influence(), expected.influence(), atol=2e-3)
    assert_allclose(fit.predict(data[:50]), expected.predict()[:50], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dispersion", ["x", "C(site)"])
def test_effects_of_levels_equal_changes_in_average_quantiles(dispersion, data):
    fit = an.cdf_quantile(f"y ~ x + C(site) | {dispersion}", data, family="logit-t2")
    effect = fit.effects(quantiles=0.8).set_index("change").loc["0 to 41"]
    law, x = an.distribution("logit-t2"), data.x.to_numpy()

    def compute_contrast(b):
        location, log_sigma = b[0] + b[1] * x, b[71] + (b[72] * x if dispersion == "x" else 0)
        shifted = location + b[42], np.exp(log_sigma + (0 if dispersion == "x" else b[112]))
        return np.mean(law.ppf(0.8, *shifted) - law.ppf(0.8, location, np.exp(log_sigma)))

    gradient = optimize.approx_fprime(fit.estimates.copy(), compute_contrast)
    assert effect.estimate == pytest.approx(compute_contrast(fit.estimates), rel=1e-6)
    assert effect.std_error == pytest.approx(np.sqrt(gradient @ fit.covariance @ gradient), 1e-4)


def test_slope_and_lr_test_with_a_sparse_design(data):
    fit, expected = fit_both("y ~ x + C(site)", data, family="beta")
    mean = fit.predict_parameters()["mean"]
    slope = fit.params["location", "x"] * (mean * (1 - mean)).mean()
    assert fit.effects(statistic="mean").estimate[0] == pytest.approx(slope, rel=1e-5)
    restricted = an.cdf_quantile("y ~ x", data, family="beta")
    assert_allclose(an.lr_test(restricted, fit).tidy(), an.lr_test(restricted, expected).tidy())
    with pytest.raises(ValueError, match="special case"):
        an.lr_test(an.cdf_quantile("y ~ C(item)", data, family="beta"), fit)


@pytest.mark.parametrize("rows_per_level", [4, 40])
def test_no_level_of_a_cauchy_fit_has_a_higher_maximum_on_a_grid(rows_per_level):
    rng, level = np.random.default_rng(0), np.arange(3200) // rows_per_level % 400
    x = rng.normal(0, 0.3, 400)[level] + 0.2 * rng.standard_cauchy(len(level)).clip(-100, 100)
    data = pd.DataFrame({"y": special.expit(x), "level": level})
    fit = an.cdf_quantile("y ~ 0 + C(level)", data, family="cauchit-logistic", robust=False)
    locations, scale = fit.params["location"].to_numpy(), np.exp(fit.params["dispersion"].item())
    shifts = np.linspace(-2, 2, 201)[:, None]
    values = -np.log1p(((x - locations[level] - shifts) / scale) ** 2)
    by_level = pd.DataFrame(values.T).groupby(level).sum()
    assert (by_level.max(axis=1) - by_level[100]).max() < 0.1
