"""Standard errors, against explicit refits and R, and their simulated coverage and size."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import analysis as an

FORMULA = "y ~ x | x"
T2_T2 = an.distribution("t2-t2")
MIN_COVERAGE, MAX_SIZE = 0.91, 0.075


def compute_jackknife_by_refits(formula, data, column, **options):
    estimates = an.cdf_quantile(formula, data, **options).estimates
    subsets = (data[data[column] != value] for value in data[column].unique())
    changes = estimates - [an.cdf_quantile(formula, rows, **options).estimates for rows in subsets]
    return changes.T @ changes * (1 - 1 / len(changes))


def is_covered(table, truth):
    return (table.lower.to_numpy() <= truth) & (truth <= table.upper.to_numpy())


def test_robust_covariance_is_the_sandwich(simulate_data):
    data = simulate_data(100)
    baseline, fit = (an.cdf_quantile(FORMULA, data, robust=robust) for robust in (False, True))
    scores = optimize.approx_fprime(
        fit.estimates,
        lambda b: T2_T2.logpdf(data.y, b[0] + b[1] * data.x, np.exp(b[2] + b[3] * data.x)),
    )
    influence = scores @ baseline.covariance
    assert_allclose(fit.covariance, influence.T @ influence * 100 / 99, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "subject", "hurdle": "zero"},
        {"random_intercept": "subject", "hurdle": "zero"},
        {"random_intercept": "subject", "hurdle": "ordered"},
    ],
)
def test_cluster_errors_approximate_refits_in_every_part(options, simulate_data, add_zeros):
    data = add_zeros(simulate_data(200, "logit-logistic", subject_sd=0.8))
    options = options | {"family": "logit-logistic"}
    fit = an.cdf_quantile("y ~ x", data, **options)
    expected = compute_jackknife_by_refits("y ~ x", data, "subject", **options)
    plain = an.cdf_quantile("y ~ x", data, robust=False, **options)
    minimum = plain.bse * (fit.terms.get_level_values("part") == "random")
    expected = np.maximum(np.sqrt(np.diag(expected)), minimum)
    assert_allclose(fit.bse, expected, 0.1)  # one Newton step for each refit
    assert fit.df_resid == 39


def test_two_way_covariance_subtracts_the_intersection(simulate_data):
    data = simulate_data(600, subject_sd=0.5).assign(item=np.arange(600) % 5)
    data["y"] = special.expit(special.logit(data.y) + 0.3 * data.item * (1 + data.x))

    def fit_model(**options):
        return an.cdf_quantile("y ~ x", data, family="fractional-logit", **options)

    fit = fit_model(cluster=["subject", "item"])
    by_subject, by_item = (fit_model(cluster=name).covariance for name in ("subject", "item"))
    assert_allclose(fit.covariance, by_subject + by_item - fit_model().covariance)
    assert_allclose(fit.covariance, fit_model(cluster=["item", "subject"]).covariance)
    assert_allclose(fit.pvalues, 2 * stats.t.sf(fit.tvalues.abs(), 4))
    assert fit.summary().facts["Clusters"] == "120 (subject) and 5 (item)"
    with pytest.raises(ValueError, match="one cluster column"):
        fit.bootstrap()


@pytest.mark.slow
def test_items_cross_a_random_intercept(simulate_data):
    data = simulate_data(300, "logit-logistic", subject_sd=0.8).assign(item=np.arange(300) % 5)
    options = {"family": "logit-logistic", "random_intercept": "subject"}
    fit = an.cdf_quantile("y ~ x", data, cluster=["subject", "item"], **options)
    by_subject = an.cdf_quantile("y ~ x", data, **options).covariance
    by_item = compute_jackknife_by_refits("y ~ x", data, "item", **options)
    assert_allclose(fit.bse, np.sqrt(np.diag(by_subject + by_item)), 0.1)


def test_level_with_one_row_keeps_its_variance(simulate_data):
    data = simulate_data(40, "logit-logistic")
    data.loc[0, "group"] = "single"
    fit, plain = (
        an.cdf_quantile("y ~ group", data, family="beta", robust=r) for r in (None, False)
    )
    assert (fit.cov_type, fit.df_resid) == ("jackknife", 35)
    assert (plain.bse <= fit.bse * (1 + 1e-9)).all() and (fit.bse < 2 * plain.bse).all()


def test_deletions_agree_with_the_jackknife_of_r(outside_file):
    """The values are from sandwich::vcovJK(fit, center = "estimate") on a betareg fit."""
    expected = [0.23456233, 0.13688766, 0.15522624, 0.16012985, 0.16323150, 0.16196129]
    expected += [0.18169148, 0.20171347, 0.21491713, 0.21643111, 0.00075062343, 0.38481680]
    data = pd.read_csv(outside_file("gasoline_yield.csv"))
    fit = an.cdf_quantile("`yield` ~ C(batch) + temp", data, family="beta")
    changes = fit.influence().drop(columns="cooks_distance") * fit.bse.to_numpy()
    assert_allclose(np.sqrt((changes**2).sum() * 31 / 32), expected, 1e-5)


def test_integer_sampling_weights_agree_with_exact_ones(outside_file):
    data, formula = pd.read_csv(outside_file("apistrat.csv")), "I(api00 / 1000) ~ meals + ell"
    exact, rounded = (
        an.cdf_quantile(f"{formula} + mobility", data, family="beta", weights=name).pvalues
        for name in ("pw", "w_int")
    )
    assert_allclose(rounded, exact, atol=0.01)


def draw_small_sample(generator):
    """Simulate 32 rows in ten batches of two to four, with a slope: 12 coefficients."""
    batch = np.repeat(range(10), [4, 3, 3, 4, 3, 3, 4, 3, 2, 3])
    x = np.concatenate([np.linspace(-1, 1, count) for count in np.bincount(batch)])
    data = pd.DataFrame({"batch": batch, "x": x, "mean": special.expit(0.1 * batch + 0.8 * x - 2)})
    return data.assign(y=generator.beta(440 * data["mean"], 440 * (1 - data["mean"])))


@pytest.mark.slow
def test_beta_intervals_cover_with_three_rows_for_each_coefficient():
    generator, truth = np.random.default_rng(0), [-2, *np.arange(1, 10) / 10, 0.8, np.log(440)]
    fits = [
        an.cdf_quantile("y ~ C(batch) + x", draw_small_sample(generator), family="beta")
        for _ in range(300)
    ]
    coverage = np.mean([is_covered(fit.conf_int(), truth) for fit in fits], axis=0)
    assert coverage.min() >= MIN_COVERAGE


@pytest.mark.slow
def test_default_family_covers_with_three_rows_for_each_coefficient():
    generator, coverage = np.random.default_rng(0), []
    formula = "y ~ " + " + ".join(f"x{k}" for k in range(6))
    for _ in range(60):
        data = pd.DataFrame(generator.normal(size=(24, 6))).add_prefix("x")
        data["y"] = T2_T2.rvs(0.3 * data.x0, 0.3, random_state=generator)
        table = an.cdf_quantile(formula, data).conf_int().loc["location"]
        coverage.append(is_covered(table, [0, 0.3, 0, 0, 0, 0, 0]))
    assert np.mean(coverage) >= MIN_COVERAGE


@pytest.mark.slow
def test_best_family_covers_with_three_rows_for_each_coefficient():
    generator, coverage = np.random.default_rng(0), []
    for _ in range(60):
        data = draw_small_sample(generator)
        location = special.logit(data["mean"]) - 0.1 * data.batch
        means = [special.expit(location + 0.1 * batch).mean() for batch in range(10)]
        truth = [
            *np.subtract(means[1:], means[0]),
            0.8 * (data["mean"] * (1 - data["mean"])).mean(),
        ]
        fit = an.compare_families("y ~ C(batch) + x", data).best
        coverage.append(is_covered(fit.effects(statistic="mean"), truth))
    assert np.mean(coverage) >= MIN_COVERAGE


def draw_repeated_measures(generator, subject_count=40, item_count=10, item_sd=0.0):
    """Simulate subjects who differ in level, slope, spread and their rates of 0s and 1s.

    The regressors `between`, `within` and `by_item` have no effect.
    """
    subject, item = np.indices((subject_count, item_count)).reshape(2, -1)
    level, slope, spread, zero, one = generator.normal(size=(5, subject_count))[:, subject]
    between, order = generator.integers(2, size=(2, subject_count))[:, subject]
    location = 0.5 * level + 0.8 * slope * (item % 2 - 0.5)
    location += generator.normal(0, item_sd, item_count)[item]
    y = special.expit(generator.logistic(location, 0.5 * np.exp(0.3 * spread)))
    odds = [np.zeros(len(y)), 1.2 * zero - 1.8, 1.2 * one - 1.5]
    codes = (odds + generator.gumbel(size=(3, len(y)))).argmax(axis=0)
    regressors = {"between": between, "within": order ^ item % 2, "by_item": item // 2 % 2}
    return pd.DataFrame(
        {"y": np.choose(codes, [y, 0, 1]), "subject": subject, "item": item} | regressors
    )


@pytest.mark.slow
def test_size_holds_whatever_varies_by_subject():
    generator, rejections = np.random.default_rng(0), []
    options = {"family": "logit-logistic", "hurdle": "both", "random_intercept": "subject"}
    for _ in range(120):
        data = draw_repeated_measures(generator)
        fit = an.cdf_quantile("y ~ between + within | between + within", data, **options)
        rejections.append(fit.pvalues.drop(["Intercept", "sd"], level="term") < 0.05)
    rates = pd.concat(rejections)
    assert rates.groupby("term").mean().max() <= MAX_SIZE
    assert rates.groupby("part").mean()[["location", "dispersion"]].max() <= MAX_SIZE


@pytest.mark.slow
def test_size_holds_in_each_hurdle():
    """A separate hurdle has the same errors with clusters as with a slower random intercept."""
    generator, rejections = np.random.default_rng(0), []
    hurdle = dict.fromkeys(["zero", "one"], "between + within")
    options = {"family": "logit-logistic", "hurdle": hurdle}
    for _ in range(500):
        data = draw_repeated_measures(generator)
        fit = an.cdf_quantile("y ~ 1", data, cluster="subject", **options)
        rejections.append(fit.pvalues.drop("Intercept", level="term") < 0.05)
    mixed = an.cdf_quantile("y ~ 1", data, random_intercept="subject", **options)
    assert_allclose(mixed.pvalues[["zero", "one"]], fit.pvalues[["zero", "one"]])
    rates = pd.concat(rejections).groupby("part").mean()
    assert rates.max() <= MAX_SIZE


@pytest.mark.slow
def test_size_holds_with_subjects_and_items():
    generator, rejections = np.random.default_rng(0), []
    options = {"family": "fractional-logit", "cluster": ["subject", "item"]}
    for _ in range(400):
        data = draw_repeated_measures(generator, 30, 12, item_sd=0.6)
        fit = an.cdf_quantile("y ~ between + within + by_item", data, **options)
        rejections.append(fit.pvalues[1:] < 0.05)
    assert np.mean(rejections, axis=0).max() <= MAX_SIZE


@pytest.mark.parametrize("family", ["t2-t2", pytest.param("cauchit-t2", marks=pytest.mark.slow)])
def test_tied_maxima_do_not_make_errors_depend_on_order(simulate_data, family):
    # Deleting one of a level's three rows leaves two maxima of equal value.
    data = simulate_data(29, "cauchit-t2").assign(level=np.arange(29) // 3)
    fit = an.cdf_quantile("y ~ C(level) + x", data, family=family)
    for formula, rows in ("y ~ x + C(level)", data), ("y ~ C(level) + x", data[::-1]):
        table = an.cdf_quantile(formula, rows, family=family).tidy().loc[fit.terms]
        assert_allclose(table.estimate, fit.params, atol=1e-6)
        assert_allclose(table.std_error, fit.bse, rtol=1e-5)


def test_random_sd_precedes_the_terms_of_a_hurdle(simulate_data, add_zeros):
    data = add_zeros(simulate_data(subject_sd=0.5))
    fit = an.cdf_quantile("y ~ x", data, hurdle="zero", random_intercept="subject", robust=False)
    interior = an.cdf_quantile("y ~ x", data[data.y > 0], random_intercept="subject", robust=False)
    assert fit.terms[:4].tolist() == interior.terms.tolist()
    assert_allclose(fit.params.iloc[:4], interior.params, atol=1e-4)
    assert_allclose(fit.bse.iloc[:4], interior.bse, rtol=1e-3)
