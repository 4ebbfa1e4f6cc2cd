import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import analysis as an
from analysis.core.resampling import draw_cluster_counts

FIXED = {"x": 3.1305, "group": 0.9926, "outcome": 0.01}
SMOOTHERS = [
    ("empirical", {}),
    ("probit", {}),
    ("logit", {"interaction": True}),
    ("kernel", {"bandwidth": FIXED}),
    ("kernel", {"bandwidth": FIXED, "kernel": "gaussian"}),
]


def make_choices(data, **columns):
    data = pd.DataFrame(data)
    present = {role: name for role, name in [("group", "g"), ("cluster", "c")] if name in data}
    return an.Choices(data, outcome="y", x="x", **present, **columns)


def count_row_copies(choices, draw, seed=0):
    """How often a draw holds each row."""
    counts = draw_cluster_counts([np.random.default_rng([seed, draw])], choices.n_clusters)
    return counts[0, choices.cluster_codes].astype(int)


def resample_rows(data, draw):
    return data.loc[data.index.repeat(count_row_copies(make_choices(data), draw))]


@pytest.fixture(scope="module")
def topup():
    names = {"participate": "y", "crate": "x", "income": "g", "group_period": "c"}
    return an.load("topup").rename(columns=names)


@pytest.mark.parametrize(("method", "options"), SMOOTHERS)
def test_a_draw_equals_a_fit_to_the_copied_rows(topup, method, options):
    bootstrap = an.bootstrap(an.smooth(make_choices(topup), method, **options), draws=4)
    for draw in range(4):
        rows = resample_rows(topup, draw)
        probability, gradient = an.smooth(make_choices(rows), method, **options).curves(bootstrap.x)
        assert_allclose(bootstrap.probability[draw], probability, atol=1e-8)
        assert_allclose(bootstrap.gradient[draw], gradient, atol=1e-9)
        for counts, aggregation in [(bootstrap.successes, "sum"), (bootstrap.trials, "size")]:
            table = (
                rows.groupby(["g", "x"]).y.agg(aggregation).unstack().reindex(columns=bootstrap.x)
            )
            assert_array_equal(counts[draw], table.fillna(0))


@pytest.mark.parametrize("model", [sm.Probit, sm.Logit])
def test_the_batched_solver_equals_a_loop_of_statsmodels(topup, model):
    bootstrap = an.bootstrap(an.smooth(make_choices(topup), model.__name__.lower()), draws=25)
    for draw in range(25):
        rows = resample_rows(topup, draw)
        matrix = np.column_stack([pd.get_dummies(rows.g).to_numpy(float), rows.x])
        actual = bootstrap.probability[
            draw, matrix[:, :5].argmax(axis=1), bootstrap.x.searchsorted(rows.x)
        ]
        assert_allclose(actual, model(rows.y.to_numpy(), matrix).fit(disp=0).predict(), atol=1e-8)


@pytest.mark.parametrize("method", ["probit", "logit"])
@pytest.mark.parametrize("interaction", [False, True])
@pytest.mark.parametrize("design", ["smooth", "outlier", "step"])
def test_draws_on_dense_x_equal_fits_to_the_copied_rows(method, interaction, design):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=4000), rng.integers(2, size=4000)
    y = x > rng.logistic(g / 2, {"smooth": 1, "outlier": 0.02, "step": 0}[design])
    if design != "smooth":  # two rows flatten the fit, so a draw without them is far steeper
        x[:2], y[:2], g[:2] = 50, False, [0, 1]
    data = pd.DataFrame({"x": x, "y": y, "g": g})
    fit = an.smooth(make_choices(data), method, interaction=interaction)
    bootstrap = an.bootstrap(fit, draws=12)
    assert ("separation" in bootstrap.failures) == (design == "step")
    for draw in range(12):
        refit = an.smooth(make_choices(resample_rows(data, draw)), method, interaction=interaction)
        assert_allclose(bootstrap.probability[draw], refit.curves(bootstrap.x)[0], atol=1e-6)


@pytest.mark.slow
def test_a_bootstrap_of_many_groups_needs_little_more_memory_than_its_curves():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    data = {"x": x, "y": x > rng.logistic(size=5000), "g": rng.integers(200, size=5000)}
    fit = an.smooth(make_choices(data), "probit")
    tracemalloc.start()
    with an.workers(jobs=1):
        bootstrap = an.bootstrap(fit, draws=300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * (bootstrap.probability.nbytes + bootstrap.gradient.nbytes)


def test_reselection_leaves_a_row_out_together_with_its_copies():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 120)
    y = rng.random(120) < expit(2 * x)
    fit = an.smooth(make_choices({"x": x, "y": y}))
    bootstrap = an.bootstrap(fit, draws=6, reselect=True)

    def compute_score(copies, width, outcomes):
        weights = np.maximum(1 - ((x[:, None] - x) / width) ** 2 / 5, 0) * copies
        np.fill_diagonal(weights, 0)
        with np.errstate(invalid="ignore"):
            p = outcomes + (1 - 2 * outcomes) * (weights @ y / weights.sum(axis=1))
        return (np.nan_to_num(1 - 2 * (y - p) ** 2) @ copies).max()

    outcomes = np.linspace(0, 0.5, 51)[:, None]
    for draw, selected in bootstrap.bandwidths.iterrows():
        copies = count_row_copies(fit.choices, draw)
        best = max(compute_score(copies, width, outcomes) for width in np.geomspace(0.005, 10, 150))
        assert compute_score(copies, selected.x, selected.outcome) >= best - 1e-9
        rows = make_choices({"x": x.repeat(copies), "y": y.repeat(copies)})
        expected = an.smooth(rows, bandwidth=selected.to_dict()).curves(bootstrap.x)[0]
        assert_allclose(bootstrap.probability[draw], expected, atol=1e-9)


def test_an_empty_neighbourhood_is_counted_and_never_read_as_zero():
    x = np.append(np.arange(40.0), 100)
    fit = an.smooth(make_choices({"x": x, "y": x % 3 > 0}), bandwidth=5)
    bootstrap = an.bootstrap(fit, draws=200, x=[20, 100, 500])
    absent = np.array([count_row_copies(fit.choices, draw)[-1] == 0 for draw in range(200)])
    assert_array_equal(bootstrap.failed, absent)
    assert bootstrap.failures == {"no data nearby": absent.sum()}
    table = bootstrap.tidy()
    assert table.failed.tolist() == [0, absent.sum(), 200]
    assert table.lower[1] == 1 and np.isnan(table.lower[2])
    assert f"Failed draws: {absent.sum()}" in repr(bootstrap)


def test_a_draw_with_separation_is_counted_and_kept_as_a_step(topup):
    y = topup.y.where(topup.g != 640, 1 * (topup.x <= 60))
    y[outlier := topup.index[(topup.g == 640) & (topup.x == 40)][0]] = 0
    fit = an.smooth(make_choices(topup.assign(y=y)), "probit", interaction=True)
    bootstrap = an.bootstrap(fit, draws=60, x=[30, 80])
    separated = np.array([count_row_copies(fit.choices, draw)[outlier] == 0 for draw in range(60)])
    assert bootstrap.failures == {"separation": separated.sum()}
    assert (bootstrap.probability[separated, 2] == [1, 0]).all()
    assert bootstrap.summary().table["draws with separation"].tolist() == [
        0,
        0,
        separated.sum(),
        0,
        0,
    ]
    assert np.isfinite(bootstrap.tidy()[["lower", "upper"]]).all(axis=None)


@pytest.mark.parametrize("seed", range(6))
def test_tiny_samples_never_crash_or_fail_to_converge(seed):
    rng = np.random.default_rng(seed)
    data = {"x": rng.integers(4, size=8), "y": rng.random(8) < 0.5, "g": [0, 0, 0, 1] * 2}
    choices = make_choices(data)
    for method, options in [("logit", {}), ("probit", {"interaction": True}), ("kernel", {})]:
        fit = an.smooth(choices, method, **options)
        bootstrap = an.bootstrap(fit, draws=40, reselect=method == "kernel")
        assert "no convergence" not in bootstrap.failures
        assert not (np.abs(bootstrap.probability - 0.5) > 0.5).any()
        assert not (np.abs(an.held_out(fit, folds=2) - 0.5) > 0.5).any()


def test_a_group_within_one_cluster_gets_no_band(topup):
    fit = an.smooth(make_choices(topup.assign(c=topup.c.where(topup.g != 700, 0))), "logit")
    bootstrap = an.bootstrap(fit, draws=20)
    table = bootstrap.tidy()
    assert_array_equal(table.lower.isna(), table.group == 700)
    assert bootstrap.failures == {"one cluster only": 20}


def test_bands_are_percentiles(topup):
    bootstrap = an.bootstrap(an.smooth(make_choices(topup)), draws=99, x=[90, 30, 90])
    table = bootstrap.tidy(level=0.8)
    for draws, prefix in [(bootstrap.probability, ""), (bootstrap.gradient, "gradient_")]:
        expected = np.nanquantile(draws, [0.1, 0.9], axis=0).reshape(2, -1).T
        assert_allclose(table[[f"{prefix}lower", f"{prefix}upper"]], expected, atol=1e-12)


@pytest.mark.slow
def test_bands_cover_where_people_have_their_own_thresholds():
    covered = {"cluster": 0, "row": 0}
    for seed in range(150):
        rng = np.random.default_rng(seed)
        x, person = rng.uniform(-3, 3, 800), np.arange(800) // 20
        data = pd.DataFrame({"x": x, "y": x > rng.logistic(size=40)[person], "c": person})
        for unit, table in {"cluster": data, "row": data.drop(columns="c")}.items():
            draws = an.bootstrap(an.smooth(make_choices(table.round(0)), "logit"), draws=100, x=0)
            covered[unit] += np.prod(np.quantile(draws.probability, [0.05, 0.95]) - 0.5) < 0
    assert covered["cluster"] / 150 > 0.83 and covered["row"] / 150 < 0.7


def test_counts_without_a_cluster_are_resampled_choice_by_choice():
    data = {"x": [1, 2, 3], "y": [100, 200, 300], "n": 400}
    choices = make_choices(data, trials="n")
    bootstrap = an.bootstrap(an.smooth(choices, "empirical"), draws=2000)
    shares = np.array(data["y"]) / 400
    assert_allclose(
        bootstrap.probability.std(axis=0)[0], np.sqrt(shares * (1 - shares) / 400), rtol=0.06
    )
    assert not an.bootstrap(an.smooth(choices), draws=5, reselect=True).failed.any()


def test_draws_depend_on_the_seed_only(topup):
    fit = an.smooth(make_choices(topup))
    with an.workers(jobs=1):
        serial = an.bootstrap(fit, draws=25, seed=3, reselect=True)
    with an.workers(jobs=3):
        parallel = an.bootstrap(fit, draws=45, seed=3, reselect=True)
    assert_array_equal(serial.gradient, parallel.gradient[:25])
    assert not np.array_equal(serial.trials, an.bootstrap(fit, draws=25, seed=4).trials)


@pytest.mark.parametrize(("method", "options"), [*SMOOTHERS[:4], ("kernel", {})])
def test_held_out_predictions_come_from_a_fit_without_the_cluster(topup, method, options):
    data = topup.assign(c=topup.c % 4)
    predicted = an.held_out(an.smooth(make_choices(data), method, **options), folds=4)
    for cluster, test_rows in data.groupby("c"):
        table = an.smooth(make_choices(data[data.c != cluster]), method, **options).predict(
            data.x.unique()
        )
        expected = table.set_index(["group", "x"]).probability[
            pd.Index(zip(test_rows.g, test_rows.x, strict=True))
        ]
        assert_allclose(predicted[test_rows.index], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("bootstrap", {"reselect": True}, "reselect has no effect with method='probit'"),
        ("bootstrap", {"draws": 0}, "draws must be a whole number"),
        ("bootstrap", {"draws": 10**6}, "the limit is 50,000,000"),
        ("bootstrap", {"x": [1, np.nan]}, "list of finite numbers"),
        ("held_out", {"folds": 101}, "more than the 100 clusters"),
        ("held_out", {"folds": 1}, "folds must be a whole number, 2 or more"),
    ],
)
def test_invalid_options_raise(topup, function, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(an, function)(an.smooth(make_choices(topup), "probit"), **options)


@pytest.mark.parametrize("method", ["gradient", "youden", "cumulative", "search"])
def test_switch_points_explain_why_groups_that_are_clusters_have_no_interval(topup, method):
    bootstrap = an.bootstrap(an.smooth(make_choices(topup.assign(c=topup.g)), "logit"), draws=20)
    points = an.switch_points(bootstrap, method)
    assert points.tidy().lower.isna().all()
    assert "within one cluster has no interval" in points.summary().notes[0]
