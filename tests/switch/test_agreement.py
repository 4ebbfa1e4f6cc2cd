import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.inter_rater import cohens_kappa

import analysis as an


@pytest.fixture(scope="module")
def scores(reference):
    return pd.read_csv(reference / "proc_scores.csv")


@pytest.fixture(scope="module")
def proc_values(reference):
    return json.loads((reference / "proc_values.json").read_text())


def simulate_scores(seed, rows=200, decimals=1):
    rng = np.random.default_rng(seed)
    score = rng.random(rows).round(decimals)
    return (rng.random(rows) < score).astype(int), score


@pytest.mark.parametrize("name", ["probit", "kernel", "theory"])
def test_auc_interval_and_youden_point_match_proc(scores, proc_values, name):
    result, stored = an.agreement(scores.participate, scores[name]), proc_values["curves"][name]
    assert result.auc == pytest.approx(stored["auc"], rel=1e-12)
    assert result.auc_variance == pytest.approx(stored["delong_var"], rel=1e-12)
    assert result.auc_interval() == pytest.approx(stored["delong_ci95"][:2], rel=1e-12)
    assert result.auc_interval(0.9) == pytest.approx(stored["delong_ci90"], rel=1e-12)
    point = result.roc().set_index("threshold").loc[result.best_threshold]
    assert point.true_positive_rate == pytest.approx(stored["youden_best"][0]["sensitivity"])
    assert 1 - point.false_positive_rate == pytest.approx(stored["youden_best"][0]["specificity"])


def test_paired_and_unpaired_tests_match_proc(scores, proc_values):
    assert len(proc_values["tests"]) == 6
    for stored in proc_values["tests"]:
        pair = (an.agreement(scores.participate, scores[stored[k]]) for k in ("first", "second"))
        test = an.compare_auc(*pair, paired=stored["paired"])
        assert test.statistic == pytest.approx(stored["statistic"], rel=1e-10)
        assert test.df == pytest.approx(stored["df"] or np.inf, rel=1e-10)
        assert test.pvalue == pytest.approx(stored["p_two_sided"], rel=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_criteria_match_their_definitions(seed):
    observed, score = simulate_scores(seed)
    result, predicted = an.agreement(observed, score), score >= 0.5
    table = pd.crosstab(predicted, observed).to_numpy()
    correct, majority = (predicted == observed).sum(), np.bincount(observed).max()
    assert (result.matrix.to_numpy() == table).all()
    assert (result.over, result.under) == (table[0, 1], table[1, 0])
    assert result.ccr == pytest.approx(correct / 200)
    assert result.adjusted_ccr == pytest.approx((correct - majority) / (200 - majority))
    assert result.kappa == pytest.approx(cohens_kappa(table).kappa)
    rates = predicted[observed == 1].mean(), predicted[observed == 0].mean()
    assert result.youden_j == pytest.approx(rates[0] - rates[1])
    # statsmodels corrects for continuity even where the two counts are equal; R does not.
    expected = mcnemar(table, exact=False, correction=result.over != result.under)
    assert result.p_over_under == pytest.approx(expected.pvalue)
    curve = result.roc()
    assert result.auc == pytest.approx(np.trapezoid(*curve.to_numpy().T[[2, 1]]))


def test_150000_adjacent_float_scores_in_linear_memory():
    rng, rows = np.random.default_rng(0), 150_000
    rank = rng.integers(0, rows, rows)
    observed = rng.random(rows) < rank / rows
    score = (np.array(0.5).view(np.int64) + rank).view(float)
    tracemalloc.start()
    result = an.agreement(observed, score)
    lower, upper = result.auc_interval()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    yes, no = rank[observed], rank[~observed]
    ranks = stats.rankdata(rank)
    event_components = (ranks[observed] - stats.rankdata(yes)) / len(no)
    non_event_components = (ranks[~observed] - stats.rankdata(no)) / len(yes)
    error = np.sqrt(
        event_components.var(ddof=1) / len(yes) + non_event_components.var(ddof=1) / len(no)
    )
    assert result.auc == pytest.approx(stats.mannwhitneyu(yes, no).statistic / len(yes) / len(no))
    assert (lower, upper) == pytest.approx(
        stats.norm.interval(0.95, event_components.mean(), error), 1e-10
    )
    assert peak < 200 * rows


def test_scores_of_either_sign_and_any_size_are_ranked():
    rng = np.random.default_rng(0)
    score = rng.choice([-1.0, 0.0, 1.0], 2000) * rng.choice([5e-324, 1, 1 + 2e-16, 1e300], 2000)
    observed = rng.random(2000) < 0.5
    result = an.agreement(observed, score)
    np.testing.assert_array_equal(result.roc().threshold.iloc[:0:-1], np.unique(score))
    assert result.auc == an.agreement(observed, stats.rankdata(score)).auc


def test_the_best_threshold_separates_neighbouring_floats():
    low, high = 0.3, np.nextafter(0.3, 1)
    result = an.agreement([0, 0, 1, 1], [low, low, high, high])
    assert (result.auc, result.best_threshold) == (1, high)


def test_tied_thresholds_give_the_lower_median_in_any_row_order():
    observed, score = np.array([0, 1, 0, 1, 0, 1]), np.arange(6) / 10
    for seed in range(4):
        order = np.random.default_rng(seed).permutation(6)
        assert an.agreement(observed[order], score[order]).best_threshold == 0.3
    assert an.agreement(observed[:4], score[:4]).best_threshold == 0.1


def test_aggregated_counts_equal_single_rows():
    observed, score = simulate_scores(1)
    cells = pd.Series(observed).groupby(score).agg(["sum", "size"])
    counted = an.agreement(cells["sum"], cells.index, trials=cells["size"])
    rows = an.agreement(observed, score)
    pd.testing.assert_frame_equal(counted.bootstrap(draws=50), rows.bootstrap(draws=50))
    assert counted.auc_variance == pytest.approx(rows.auc_variance)
    assert counted.p_over_under == rows.p_over_under


def test_copies_within_a_cluster_add_no_precision():
    observed, score = simulate_scores(2, rows=400)
    once = an.agreement(observed, score)
    copies = an.agreement(observed.repeat(5), score.repeat(5), cluster=np.arange(400).repeat(5))
    assert copies.auc_variance == pytest.approx(once.auc_variance, rel=0.01)
    assert copies.p_over_under == pytest.approx(once.p_over_under, abs=0.1)
    interval = copies.bootstrap(draws=600).loc["auc", ["lower", "upper"]]
    assert tuple(interval) == pytest.approx(once.auc_interval(), abs=0.01)


@pytest.mark.parametrize("cluster_count", [8, 40])
def test_clustered_over_under_test_matches_statsmodels_t_test(cluster_count):
    observed, score = simulate_scores(7)
    cluster = np.random.default_rng(0).integers(cluster_count, size=200)
    errors = observed - 1.0 * (score >= 0.65)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": cluster}, "use_t": True}
    corrected = errors - np.sign(errors.sum()) / 200  # the continuity correction
    expected = sm.OLS(corrected, np.ones(200)).fit(**options).pvalues.item()
    result = an.agreement(observed, score, threshold=0.65, cluster=cluster)
    assert result.p_over_under == pytest.approx(expected)


def test_identical_clusters_give_no_over_under_p_value():
    result = an.agreement([1, 1, 0] * 2, [0, 0, 0] * 2, cluster=[0, 0, 0, 1, 1, 1])
    assert np.isnan(result.p_over_under)


@pytest.mark.slow
@pytest.mark.parametrize("clusters", [12, 60])
def test_clustered_interval_has_nominal_coverage(clusters):
    rng, cluster, covered = np.random.default_rng(3), np.arange(480) % clusters, 0
    for _ in range(300):
        observed = (rng.normal(size=clusters)[cluster] + rng.normal(size=480)) > 0
        score = observed + rng.normal(size=clusters)[cluster] + rng.normal(size=480)
        lower, upper = an.agreement(observed, score, cluster=cluster).auc_interval()
        covered += lower <= stats.norm.cdf(0.5) <= upper
    assert 0.91 <= covered / 300 <= 0.98


def test_the_event_is_independent_of_label_order():
    observed, score = simulate_scores(3)
    expected = an.agreement(observed, score).auc
    labels = np.where(observed, "accept", "reject")
    assert an.agreement(observed == 1, score).auc == expected
    assert an.agreement(labels, score, event="accept").auc == expected
    assert an.agreement(labels, labels, event="accept").ccr == 1
    assert an.agreement(observed + 1, observed + 1, event=1).ccr == 1
    assert an.agreement(observed, 1 - score).auc == pytest.approx(1 - expected)
    with pytest.raises(ValueError, match="Say which is the event"):
        an.agreement(labels, score)


def test_scores_that_are_not_probabilities_get_the_best_threshold():
    result = an.agreement([0, 0, 1, 1], [3, 8, 12, 20])
    assert (result.threshold, result.ccr) == (12, 1)
    assert "maximises Youden's J" in repr(result)


def test_missing_rows_are_counted_and_paired_on_what_is_shared():
    observed, score = simulate_scores(4)
    other = simulate_scores(5)[1]
    other[:10] = np.nan
    partial = an.agreement(observed, other)
    assert partial.nobs == 190
    assert "10 where score is missing" in repr(partial)
    shared = an.compare_auc(*(an.agreement(observed[10:], s[10:]) for s in (score, other)))
    assert an.compare_auc(an.agreement(observed, score), partial).tidy().equals(shared.tidy())


def test_one_outcome_leaves_criteria_missing_and_draws_counted():
    result = an.agreement([1, 1, 1], [0.2, 0.7, 0.9])
    assert result.ccr == pytest.approx(2 / 3)
    assert np.isnan([result.auc, result.youden_j, *result.auc_interval()]).all()
    assert "Only one outcome" in repr(result)
    assert np.isnan(an.compare_auc(result, result).pvalue)
    rare = an.agreement([1] + [0] * 9, np.linspace(1, 0, 10)).bootstrap(draws=400)
    assert rare.failed["auc"] == pytest.approx(400 * 0.9**10, abs=30)


def test_a_score_does_not_differ_from_itself():
    result = an.agreement(*simulate_scores(6))
    assert an.compare_auc(result, result).pvalue == 1


@pytest.mark.parametrize(
    ("observed", "score", "options", "message"),
    [
        ([0, 1], [0.5], {}, "observed has 2 values, but score has 1"),
        ([], [], {}, "no rows"),
        ([0, 1], [[0.5, 0.5], [0.2, 0.8]], {}, "score must be one column"),
        ([0, 1, 2], [0, 0, 1], {}, "two outcomes"),
        ([0, 1, 1], ["a", "b", "c"], {}, "must hold numbers"),
        ([0, 1], [np.nan, np.nan], {}, "No row is left"),
        ([3, 1], [0, 1], {"trials": 2}, "exceeds"),
        ([1, 1], [0, 1], {"trials": 2, "event": 1}, "event has no effect"),
        ([0, 1], [0, 1], {"threshold": "half"}, "threshold must be"),
        (pd.Series([0, 1]), pd.Series([1, 0], [1, 0]), {}, "another order"),
    ],
)
def test_invalid_input_raises(observed, score, options, message):
    with pytest.raises(ValueError, match=message):
        an.agreement(observed, score, **options)


def test_a_paired_test_rejects_different_outcomes():
    with pytest.raises(ValueError, match="paired=False"):
        an.compare_auc(an.agreement(*simulate_scores(0)), an.agreement(*simulate_scores(1)))
