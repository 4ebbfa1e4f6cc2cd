import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from statsmodels.tools.numdiff import approx_hess

import analysis as an

FORMULA = "y ~ x | x"


def test_quadrature_resolves_narrow_separate_modes():
    generator = np.random.default_rng(0)
    subject = np.repeat(range(25), 3)
    logit_y = generator.normal(0, 1.5, 25)[subject] + 0.05 * generator.standard_cauchy(75)
    data = pd.DataFrame({"y": special.expit(logit_y), "subject": subject})
    fit = an.cdf_quantile("y ~ 1", data, family="cauchit-logistic", random_intercept="subject")
    mu, log_sigma, random_sd = fit.estimates
    u = np.linspace(-12, 12, 12_001)
    rows = stats.cauchy.pdf(logit_y[:, None], mu + u, np.exp(log_sigma)).reshape(25, 3, -1)
    joint = rows.prod(axis=1) * stats.norm.pdf(u, 0, random_sd)
    integrals = integrate.simpson(joint, x=u)
    jacobian = -np.log(data.y * (1 - data.y)).sum()
    assert fit.llf == pytest.approx(np.log(integrals).sum() + jacobian, abs=1e-5)
    means = integrate.simpson(joint * u, x=u) / integrals
    assert_allclose(fit.random_effects.estimate, means, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["t2-t2", "kumaraswamy", "t2-t2-outer-w"])
def test_any_family_takes_a_random_intercept(family, simulate_data):
    data = simulate_data(400, subject_sd=0.7)
    fixed = an.cdf_quantile(FORMULA, data, family=family)
    mixed = an.cdf_quantile(FORMULA, data, family=family, random_intercept="subject")
    assert an.lr_test(fixed, mixed).p_value < 1e-4
    if family != "kumaraswamy":
        assert abs(mixed.random_sd - 0.7) < 3 * mixed.bse["random", "sd"]


def test_identical_subjects_give_a_standard_deviation_of_zero(simulate_data):
    data = simulate_data(60)
    copies = pd.concat([data.assign(subject=k) for k in range(4)])
    fixed = an.cdf_quantile(FORMULA, copies)
    mixed = an.cdf_quantile(FORMULA, copies, random_intercept="subject")
    assert mixed.random_sd < 1e-5 and "lower bound of 0" in repr(mixed)
    assert an.lr_test(fixed, mixed).p_value == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "censor"), [("t2-logistic", None), ("logit-logistic", (0.4, 0.8))]
)
def test_errors_hold_when_subjects_differ_far_more_than_their_rows(family, censor):
    """Louis's identity then subtracts nearly equal terms, which magnifies any error."""
    generator, subject = np.random.default_rng(0), np.repeat(range(60), 2)
    logit_y = generator.normal(0, 2, 60)[subject] + 0.05 * generator.standard_t(2, 120)
    data = pd.DataFrame({"y": special.expit(logit_y), "subject": subject})
    options = {"family": family, "censor": censor, "random_intercept": "subject", "robust": False}
    fit, u = an.cdf_quantile("y ~ 1", data, **options), np.linspace(-7, 7, 4001)[:, None]
    law, (low, high) = (
        (stats.t(2), (-99, 99)) if censor is None else (stats.logistic, special.logit(censor))
    )

    def compute_llf(b):
        z = (logit_y.clip(low, high) - b[0] - b[2] * u) / np.exp(b[1])
        rows = law.pdf(z) / np.exp(b[1])
        if censor:
            rows = np.select([logit_y <= low, logit_y >= high], [law.cdf(z), law.sf(z)], rows)
        return np.log((rows[:, ::2] * rows[:, 1::2] * stats.norm.pdf(u)).sum(axis=0)).sum()

    hessian = approx_hess(fit.estimates.copy(), compute_llf, 1e-3)
    assert_allclose(fit.bse, np.sqrt(np.diag(np.linalg.inv(-hessian))), 2e-3)
