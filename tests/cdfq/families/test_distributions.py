import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import analysis as an
from analysis.cdfq.families.registry import FAMILIES

TWO_PARAMETER_FAMILIES = [name for name, family in FAMILIES.items() if len(family.parts) == 2]


def get_parameters(name):
    return (0.3, 0.8, -0.4)[: len(FAMILIES[name].parts)]


def test_every_family_agrees_with_the_definitions(reference):
    grid = pd.read_csv(reference / "cdfq" / "distributions.csv")
    assert grid.family.nunique() == 37
    for name, rows in grid.groupby("family"):
        distribution, family = an.distribution(name), FAMILIES[name]
        y, mu, sigma = rows[["y", "mu", "sigma"]].to_numpy().T
        assert_allclose(
            distribution.logpdf(y, mu, sigma), rows.def_logpdf, 1e-9, 1e-10, err_msg=name
        )
        assert_allclose(distribution.cdf(y, mu, sigma), rows.def_cdf, 1e-9, 1e-15, err_msg=name)
        assert_allclose(
            distribution.ppf(y, mu, sigma), rows.def_quantile, 1e-9, 1e-15, err_msg=name
        )
        response, _ = family.transform_outcome(special.logit(y))
        with np.errstate(all="ignore"):
            derivatives = family.compute_derivatives(response, family.apply_links(mu, sigma))
        scores = derivatives[0,], derivatives[1,]
        expected = rows[["def_score_mu", "def_score_logsigma"]].T
        assert_allclose(scores, expected, 1e-6, 1e-6, err_msg=name)


def test_skewed_families_agree_with_the_definitions(reference):
    grid = pd.read_csv(reference / "cdfq" / "skewed.csv")
    assert grid.family.nunique() == 20
    for name, rows in grid.groupby("family"):
        distribution = an.distribution(name)(rows.mu, rows.sigma, rows.theta)
        assert_allclose(distribution.pdf(rows.y), rows.def_pdf, 1e-6, err_msg=name)
        assert_allclose(distribution.cdf(rows.y), rows.def_cdf, 1e-9, err_msg=name)
        assert_allclose(distribution.ppf(rows.y), rows.def_quantile, 1e-9, err_msg=name)


def test_beta_agrees_with_scipy():
    y = np.array([1e-12, 0.2, 0.7, 1 - 1e-12])
    actual, expected = an.distribution("beta")(0.3, 5), stats.beta(1.5, 3.5)
    for method in ("logpdf", "cdf", "sf", "ppf", "isf"):
        assert_allclose(getattr(actual, method)(y), getattr(expected, method)(y), 1e-10)
    assert actual.mean() == pytest.approx(0.3)


@pytest.mark.parametrize("name", FAMILIES)
def test_density_integrates_to_one_and_ppf_inverts_cdf(name):
    family = FAMILIES[name]
    eta = family.apply_links(*get_parameters(name))
    steps, step = np.linspace(-6, 6, 6001, retstep=True)
    logit_y = np.sinh(steps)
    with np.errstate(all="ignore"):
        log_jacobian = special.log_expit(logit_y) + special.log_expit(-logit_y)
        inside = np.trapezoid(
            np.exp(family.compute_log_density(logit_y, eta) + log_jacobian) * np.cosh(steps)
        )
        low, high = special.expit(family.compute_logit_cdf(logit_y[[0, -1]], eta))
        assert inside * step + low + 1 - high == pytest.approx(1, abs=1e-7)
        levels = np.array([-3, -0.2, 0, 1.0, 3])
        assert_allclose(
            family.compute_logit_cdf(family.compute_logit_quantile(levels, eta), eta),
            levels,
            atol=1e-9,
        )


@pytest.mark.parametrize("name", [name for name in FAMILIES if "-" in name])
def test_both_tails_keep_full_precision(name):
    """Reflecting y negates mu and theta, so the upper tail is checked against the lower."""
    mu, sigma, *skew = get_parameters(name)
    distribution, tiny = an.distribution(name), 2.0**-40
    reflected = (-mu, sigma, *[-theta for theta in skew])
    lower = distribution.logcdf(tiny, mu, sigma, *skew)
    assert np.isfinite(lower)
    assert distribution.logsf(1 - tiny, *reflected) == pytest.approx(lower, rel=1e-12)
    assert distribution.logpdf(1 - tiny, *reflected) == pytest.approx(
        distribution.logpdf(tiny, mu, sigma, *skew)
    )
    if lower > -700:
        assert distribution.ppf(np.exp(lower), mu, sigma, *skew) == pytest.approx(
            tiny, rel=1e-9, abs=0
        )


@pytest.mark.parametrize(
    "name", [name for name in TWO_PARAMETER_FAMILIES if len(set(name.split("-"))) == 1][:4]
)
def test_a_parent_composed_with_itself_is_uniform(name):
    y = np.array([1e-12, 0.3, 1 - 1e-12])
    distribution = an.distribution(name)(0, 1)
    assert_allclose(distribution.cdf(y), y, 1e-12)
    assert_allclose(distribution.sf(y), 1 - y, 1e-12)
    assert_allclose(distribution.pdf(y), 1, 1e-12)


def test_density_at_a_boundary_is_its_limit():
    assert_allclose(an.distribution("t2-t2").pdf([0, 1], 0.3, 0.5), 0.25)
    assert_allclose(an.distribution("logit-t2").pdf([0, 1], 0.3, 0.5), 0)
    assert_allclose(an.distribution("t2-logistic").pdf([0, 1], 0.3, 0.5), np.inf)


def test_distributions_follow_the_scipy_interface():
    distribution = an.distribution("T2-Burr VII")
    assert distribution.cdf([[0.2], [0.4]], [0, 1, 2], 1).shape == (2, 3)
    assert_allclose(distribution.cdf([-1, 2], 0, 1), [0, 1])
    assert np.isnan(distribution.pdf(0.5, 0, -1))
    frozen = pickle.loads(pickle.dumps(distribution(mu=-0.5, sigma=0.4)))
    draws = frozen.rvs(2000, random_state=1)
    assert stats.kstest(draws, frozen.cdf).pvalue > 0.01
    extreme = an.distribution("arcsinh-burr8").rvs(0, 1.5, size=2000, random_state=1)
    assert extreme.min() > 0 and extreme.max() < 1


def test_shape_measures_agree_with_scipy():
    uniform = an.shape_measures("t2-t2", 0, 1).iloc[0, 2:]
    assert_allclose(uniform, [0, 1, 0, 0], atol=1e-6)
    distribution, levels = stats.beta(3.5, 1.5), (np.arange(20_000) + 0.5) / 20_000
    actual = an.shape_measures("beta", 0.7, 5).iloc[0]
    q1, q2, q3 = distribution.ppf([0.25, 0.5, 0.75])
    assert actual.bowley == pytest.approx((q1 + q3 - 2 * q2) / (q3 - q1))
    expected = stats.lmoment(distribution.ppf(levels), order=[3, 4])
    assert_allclose(actual[["l_skew", "l_kurtosis"]], expected, atol=3e-4)
    with pytest.raises(ValueError, match="outside the range"):
        an.shape_measures("kumaraswamy", -1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "parameters"),
    [("t2-t2", (-0.4, 0.7)), ("beta", (0.3, 4)), ("t2-t2-outer-w", (0.2, 0.7, -0.4))],
)
def test_scipy_fit_reaches_the_maximum(family, parameters):
    distribution = an.distribution(family)
    y = distribution.rvs(*parameters, size=200, random_state=0)
    bounds = [(-3, 3), (0.05, 10), (-2, 2)][: len(parameters)]
    optimizer = partial(optimize.differential_evolution, rng=0)
    result = stats.fit(distribution, y, bounds, optimizer=optimizer)
    expected = an.cdf_quantile("y ~ 1", pd.DataFrame({"y": y}), family=family)
    assert -result.nllf() == pytest.approx(expected.llf, abs=1e-4)
