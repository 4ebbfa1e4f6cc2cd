"""The model's building blocks, against SciPy, closed forms and brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import betaln, logsumexp, ndtr, ndtri

import analysis as an
from analysis.switch.changepoint.dependence import compute_design_effects
from analysis.switch.changepoint.likelihood import LEVEL_PRIOR, evaluate_shapes, integrate_levels
from analysis.switch.changepoint.sample import ChoiceRows, CurveSample
from analysis.switch.changepoint.steps import run_change_test

X, LIMITS, FREE = np.linspace(0, 1, 20), np.array([0.0, 1.0]), np.array([-1.0, -1.0])


def make_bins(before, after):
    events = np.random.default_rng(0).binomial(12, before + (after - before) * ndtr((X - 0.4) * 8))
    return np.array([X, events, 12 - events])


def make_sample(x, events, trials, clusters):
    return CurveSample(ChoiceRows(x, events, trials, clusters, np.empty((len(x), 0))))


def test_a_skewed_shape_is_a_log_normal_distribution():
    distribution = stats.lognorm(0.7, scale=0.3)
    shape = [0.3, np.ptp(distribution.ppf([0.1, 0.9])), 0.7, 0]
    values = evaluate_shapes(X[None], np.array([shape]), LIMITS)[0]
    np.testing.assert_allclose(values, distribution.cdf(X), atol=2e-7)


@pytest.mark.parametrize("share", [0.3, 0.8, 1.4, 1.7])
def test_a_step_on_a_trend_spans_0_to_1(share):
    x = np.linspace(0, 1, 20_001)
    values = evaluate_shapes(x[None], np.array([[0.4, 0.6, 0.2, share]]), LIMITS)[0]
    assert (values.min(), values.max()) == pytest.approx((0, 1), abs=1e-3)
    assert x[np.diff(values).argmax()] == pytest.approx(0.4)


@pytest.mark.parametrize("levels", [(0.2, 0.8), (1, 0), (0, 0.3), (0.5, 0.5)])
def test_the_integral_over_levels_matches_the_closed_form_and_quadrature(levels):
    bins = make_bins(*levels)
    shapes = np.array([[0.4, 0, 0, 1], [0.4, 0.3, 0, 0]])
    step, smooth = integrate_levels(bins, shapes, LIMITS, FREE)[0]
    counts = np.array([bins[1:, X < 0.4].sum(axis=1), bins[1:, X > 0.4].sum(axis=1)])
    expected = (betaln(*counts.T + LEVEL_PRIOR) - betaln(LEVEL_PRIOR, LEVEL_PRIOR)).sum()
    assert step == pytest.approx(expected, abs=0.15)
    nodes = stats.beta.ppf((np.arange(300) + 0.5) / 300, LEVEL_PRIOR, LEVEL_PRIOR)
    shape = ndtr((X - 0.4) * 2 * ndtri(0.9) / 0.3)
    p = nodes[:, None, None] * (1 - shape) + nodes[:, None] * shape
    log_likelihood = np.log(p) @ bins[1] + np.log1p(-p) @ bins[2]
    assert smooth == pytest.approx(logsumexp(log_likelihood) - np.log(300**2), abs=0.4)


def test_the_interval_of_a_smooth_curve_matches_importance_sampling():
    x, generator = np.linspace(0, 1, 11), np.random.default_rng(1)
    events = generator.binomial(300, 0.15 + 0.7 * ndtr((x - 0.45) / 0.15))
    data = pd.DataFrame({"x": x, "y": events, "n": 300})
    row = an.find_switch(an.Choices(data, outcome="y", x="x", trials="n")).tidy().iloc[0]
    low, high = [0.37, np.log(0.2), -0.9, 0.05, 0.75], [0.53, np.log(0.7), 0.9, 0.25, 0.98]
    points = stats.qmc.scale(stats.qmc.Sobol(5, rng=generator).random_base2(18), low, high)
    location, log_width, skew, a, b = points.T[..., None]
    rate = 2 * np.sinh(ndtri(0.9) * skew) / np.exp(log_width)
    p = a + (b - a) * ndtr(np.log(np.maximum(1 + rate * (x - location), 1e-99)) / skew)
    prior = stats.norm.pdf(skew, 0, 0.3) * (np.log(2) - log_width)
    prior *= stats.beta.pdf([a, b], LEVEL_PRIOR, LEVEL_PRIOR).prod(axis=0)
    log_weights = np.log(p) @ events + np.log1p(-p) @ (300 - events) + np.log(prior[:, 0])
    options = {"weights": np.exp(log_weights - log_weights.max()), "method": "inverted_cdf"}
    for draws, names, tolerance in [
        (location, ["estimate", "lower", "upper"], 0.003),
        (np.exp(log_width), ["width", "width_lower", "width_upper"], 0.02),
    ]:
        expected = np.quantile(draws[:, 0], [0.5, 0.025, 0.975], **options)
        np.testing.assert_allclose(row[names].astype(float), expected, atol=tolerance)


def test_the_change_test_on_two_values_is_the_g_test():
    sample = make_sample(np.arange(2.0), np.array([9.0, 21]), np.full(2, 40.0), np.zeros(2, int))
    expected = stats.chi2_contingency([[9, 31], [21, 19]], False, "log-likelihood").pvalue
    assert run_change_test(sample, 0.95).p_value == pytest.approx(expected)


def test_equal_clusters_give_the_variance_and_degrees_of_freedom_of_a_t_test():
    generator = np.random.default_rng(0)
    clusters, x = np.divmod(np.arange(8 * 400), 400)
    y = 1.0 * (generator.random(len(x)) < generator.uniform(0.2, 0.8, 8)[clusters])
    sample, p = make_sample(1.0 * x, y, np.ones(len(y)), clusters), y.mean()
    ratio, df = compute_design_effects([(sample, [np.ones(400)], np.full(400, p))])[:, 0]
    variance = y.reshape(8, -1).mean(axis=1).var(ddof=1) / 8
    assert (ratio, df) == pytest.approx((variance / (p * (1 - p) / len(y)), 7))
