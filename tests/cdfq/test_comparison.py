import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import analysis as an

FORMULA = "y ~ x | x"


def test_families_are_ranked(simulate_data):
    data = simulate_data(1500, "logit-cauchy")
    ranking = an.compare_families(FORMULA, data)
    table = ranking.tidy()
    assert len(table) == 38
    assert table.aic.diff().min() > -1e-4 and table["shape"].iloc[0] == "bimodal"
    assert table.llf["beta"] == an.cdf_quantile(FORMULA, data, family="beta").llf


def test_lr_test_accepts_nested_fits_only(simulate_data):
    data = simulate_data()
    small, large = an.cdf_quantile("y ~ x", data), an.cdf_quantile("y ~ x + group", data)
    test = an.lr_test(large, small)
    assert test.tidy().equals(an.lr_test(small, large).tidy())
    assert test.p_value == pytest.approx(stats.chi2.sf(2 * (large.llf - small.llf), 2))
    assert large.wald_test("group").statistic == pytest.approx(test.statistic, rel=0.05)
    for other, message in [
        (an.cdf_quantile("y ~ group", data), "special case"),
        (an.cdf_quantile(FORMULA, data, family="beta"), "special case"),
        (an.cdf_quantile(FORMULA, data[1:]), "same rows"),
        (an.cdf_quantile(FORMULA, data, cluster="subject"), "wald_test"),
    ]:
        with pytest.raises(ValueError, match=message):
            an.lr_test(small, other)


def test_heaviest_tails_are_not_ranked_with_few_rows(simulate_data):
    data = simulate_data(25)
    ranking = an.compare_families("y ~ x", data)
    assert {name.split("-")[0] for name in ranking.failures} == {"cauchit", "arcsinh"}
    assert len(ranking.tidy()) == 38 and "not ranked" in repr(ranking)
    assert not an.compare_families("y ~ x", data, families=["cauchit-t2", "beta"]).failures


@pytest.mark.slow
def test_lr_test_with_random_intercepts_allows_for_dependent_hurdles(simulate_data, add_zeros):
    """Rows repeated within subjects multiply the ratio, and leave the evidence unchanged."""
    data = pd.concat([add_zeros(simulate_data(200, subject_sd=0.5))] * 4)

    def fit_pair(robust):
        options = {"random_intercept": "subject", "robust": robust}
        return [an.cdf_quantile("y ~ x", data, hurdle={"zero": z}, **options) for z in ("1", "x")]

    restricted, full = fit_pair(None)
    test, plain = an.lr_test(restricted, full), an.lr_test(*fit_pair(False))
    assert test.p_value == pytest.approx(full.wald_test("x", part="zero").p_value, rel=0.05)
    assert plain.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"random_intercept": "subject"}, {"hurdle": "zero"}, {"hurdle": "ordered"}]
)
def test_ranked_burr7_families_equal_their_own_fits(options, simulate_data, add_zeros):
    data = simulate_data(200, "logit-logistic", subject_sd=0.6)
    data = add_zeros(data) if "hurdle" in options else data
    names = ["logit-logistic", "logit-burr7", "burr7-logistic", "burr7-burr7"]
    for name, fit in an.compare_families(FORMULA, data, families=names, **options).fits.items():
        expected = an.cdf_quantile(FORMULA, data, family=name, **options)
        assert_allclose(fit.tidy().iloc[:, :2], expected.tidy().iloc[:, :2], atol=1e-4)
        assert_allclose(fit.fittedvalues, expected.fittedvalues, atol=1e-5)
        assert_allclose(*(each.bootstrap(draws=2).draws for each in (fit, expected)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("outlier_count", [0, 4])
def test_screening_keeps_the_best_family(outlier_count, simulate_data):
    data = simulate_data(20_000, "logit-t2", subject_sd=0.5)
    data.loc[5 + np.arange(outlier_count), "y"] = 1e-7  # in a subject that the subset omits
    options = {"families": ["logit-t2", "t2-t2", "beta"], "random_intercept": "subject"}
    full, screened = (
        an.compare_families(FORMULA, data, screen=x, **options) for x in (False, True)
    )
    assert full.best.family == ("t2-t2" if outlier_count else "logit-t2")
    assert (screened.best.family, screened.best.llf) == (full.best.family, full.best.llf)
    assert "beta" in screened.failures and "subset of the subjects" in repr(screened)
