"""Agreement between predictions or scores and observed binary outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from analysis.core import inference
from analysis.core.inference import HypothesisTest
from analysis.core.parallel import Seed, replicate
from analysis.core.resampling import compute_percentile_interval
from analysis.core.results import Result, Summary
from analysis.core.rows import RowReport
from analysis.core.validation import check_option, check_probability, check_type
from analysis.switch import roc
from analysis.switch.scores import ScoredRows, prepare_scores
lazy from analysis.style import Figure
lazy from analysis.switch import drawing

_VALUES_PER_CHUNK = 500_000
_MIN_RELATIVE_ERROR = 1e-9  # a smaller standard error, relative to the estimate, is rounding error


@dataclass(frozen=True, repr=False, eq=False)
class AgreementResults(Result):
    """The result of `agreement`. A criterion that needs both outcomes is NaN without them.

    Attributes
    ----------
    ccr, adjusted_ccr : float
        The correct classification ratio, and its gain over always predicting the majority.
    auc, kappa, youden_j : float
        The area under the ROC curve, Cohen's kappa and Youden's J.
    threshold : float
        Scores at or above it predict the event.
    nobs : int
        The number of choices.
    row_report : RowReport
        The counts of rows used and left out, and of clusters.

    Examples
    --------
    >>> an.agreement([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9]).ccr
    0.75
    """

    event: Any
    nobs: int
    row_report: RowReport
    _notes: Sequence[str]
    _mask: np.ndarray  # of the input rows in `_rows`
    _rows: ScoredRows
    threshold: float
    ccr: float
    adjusted_ccr: float
    auc: float
    kappa: float
    youden_j: float

    @property
    def matrix(self) -> pd.DataFrame:
        """The confusion matrix, with predictions in the rows and observations in the columns."""
        start = np.searchsorted(self._rows.distinct_scores, self.threshold)
        counts = [
            part.sum(axis=1) for part in np.split(self._rows.counts_by_score, [start], axis=1)
        ]
        table = pd.DataFrame(counts, ["No", "Yes"], ["No", "Yes"]).astype(int)
        return table.rename_axis(index="predicted", columns="observed")

    @property
    def over(self) -> int:
        """The false negatives: events where none was predicted."""
        return int(self.matrix.loc["No", "Yes"])

    @property
    def under(self) -> int:
        """The false positives: predicted events that did not happen."""
        return int(self.matrix.loc["Yes", "No"])

    @property
    def p_over_under(self) -> float:
        """The p-value of equally many false negatives and false positives.

        This is McNemar's test with continuity correction or, with clusters, the cluster-robust t
        test of the mean signed error with the same correction.
        """
        rows, over, under = self._rows, self.over, self.under
        if (difference := abs(over - under) - 1) <= 0:
            return 1.0
        variance = over + under
        if rows.cluster_codes is not None:
            failures, successes = rows.counts
            errors = np.where(rows.scores < self.threshold, successes, -failures)
            residuals = errors - (over - under) / self.nobs * (failures + successes)
            variance = inference.compute_cluster_covariance(residuals, rows.cluster_codes)
        if variance**0.5 < _MIN_RELATIVE_ERROR * difference:
            return np.nan
        return float(inference.compute_p_value(difference / variance**0.5, rows.df))

    @cached_property
    def auc_variance(self) -> float:
        """DeLong's variance of the AUC, cluster-robust if there are clusters."""
        return self._rows.compute_variance(self._rows.auc_influence)

    @property
    def best_threshold(self) -> float:
        """The score that maximises Youden's J; of several, the lower median."""
        return self._rows.find_best_threshold()

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """Compute DeLong's confidence interval for the AUC.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        lower, upper : float
            The bounds, clipped to 0 and 1.

        Examples
        --------
        >>> data = an.load("topup")
        >>> lower, upper = an.agreement(data.participate, -data.crate).auc_interval(0.9)
        """
        margin = inference.compute_critical_value(level, self._rows.df) * self.auc_variance**0.5
        lower, upper = np.clip([self.auc - margin, self.auc + margin], 0, 1)
        return float(lower), float(upper)

    def roc(self) -> pd.DataFrame:
        """Tabulate the ROC curve.

        Returns
        -------
        pandas.DataFrame
            `threshold`, `false_positive_rate` and `true_positive_rate`, by descending threshold.

        Examples
        --------
        >>> an.agreement([0, 1], [0.2, 0.8]).roc().true_positive_rate.tolist()
        [0.0, 1.0, 1.0]
        """
        rows = self._rows
        positives = np.cumulative_sum(rows.counts_by_score[:, ::-1], axis=1, include_initial=True)
        false_rate, true_rate = roc.divide_or_nan(positives, positives[:, -1:])
        rates = {"false_positive_rate": false_rate, "true_positive_rate": true_rate}
        return pd.DataFrame({"threshold": np.append(np.inf, rows.distinct_scores[::-1])} | rates)

    def bootstrap(self, *, draws: int = 1000, level: float = 0.95, seed: Seed = 0) -> pd.DataFrame:
        """Compute percentile intervals for the criteria, with the scores and threshold fixed.

        Parameters
        ----------
        draws : int
            The number of resamples of the clusters, or else of the single choices.
        level : float
            The confidence level.
        seed : int or numpy.random.Generator
            Determines the resamples.

        Returns
        -------
        pandas.DataFrame
            By criterion: `estimate`, `lower`, `upper`, and `failed`, the number of draws in which
            the criterion is undefined.

        Examples
        --------
        >>> data = an.load("topup")
        >>> intervals = an.agreement(data.participate, -data.crate).bootstrap(draws=100)
        """
        check_probability("level", level)
        task = partial(self._rows.resample_criteria, self.threshold)
        chunk = int(np.clip(_VALUES_PER_CHUNK // len(self._rows.scores), 1, 250))
        table, arrays = self.tidy(), replicate(task, draws, seed=seed, chunk=chunk)
        values = np.column_stack([arrays[name] for name in table.index])
        lower, upper = compute_percentile_interval(values, level)
        return table.assign(lower=lower, upper=upper, failed=np.isnan(values).sum(axis=0))

    def tidy(self) -> pd.DataFrame:
        names = pd.Index(["ccr", "adjusted_ccr", "auc", "kappa", "youden_j"], name="criterion")
        return pd.DataFrame({"estimate": [getattr(self, name) for name in names]}, index=names)

    def summary(self) -> Summary:
        lower, upper = self.auc_interval()
        facts = {
            "Event": self.event,
            **self.row_report.get_facts(),
            "Choices": self.nobs,
            "Threshold": self.threshold,
            "False negatives (over)": self.over,
            "False positives (under)": self.under,
            "p-value of over = under": self.p_over_under,
        }
        if not np.isnan(lower):
            facts["95% DeLong interval for the AUC"] = f"{lower:.4f} to {upper:.4f}"
        return Summary("Agreement", self.tidy(), facts, self._notes)

    def plot(self) -> Figure:
        """Plot the ROC curve.

        Returns
        -------
        matplotlib.figure.Figure
            The curve, with its AUC in the legend.

        Examples
        --------
        >>> figure = an.agreement([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]).plot()
        """
        return drawing.plot_roc({"Score": (self.roc(), self.auc)})


def agreement(
    observed: ArrayLike,
    score: ArrayLike,
    *,
    threshold: float | None = None,
    event: Any = None,
    trials: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
) -> AgreementResults:
    """Compare binary outcomes with predictions, probabilities or any score that rises with them.

    Arguments are aligned by position. Rows with a missing value are left out, and counted.

    Parameters
    ----------
    observed : array_like
        The outcomes or, with `trials`, the counts of events.
    score : array_like
        Numbers, predicted labels, or an ordered categorical, whose levels rank from 1.
    threshold : float, optional
        Scores at or above it predict the event. The default is 0.5 if all scores lie from 0 to 1,
        and otherwise the score that maximises Youden's J.
    event : optional
        The label in `observed` that counts as the event, unless that is 1, True or yes.
    trials : array_like or int, optional
        The number of choices in each row.
    cluster : array_like, optional
        A label for each row. Tests and intervals then allow for dependence within a cluster.

    Returns
    -------
    AgreementResults
        The confusion matrix, its criteria and the ROC curve.

    References
    ----------
    Cohen (1960). A coefficient of agreement for nominal scales. Educational and Psychological
    Measurement 20, 37-46.

    Youden (1950). Index for rating diagnostic tests. Cancer 3, 32-35.

    Examples
    --------
    >>> result = an.agreement(["no", "yes", "no", "yes"], [0.1, 0.4, 0.6, 0.9])
    >>> result.ccr, result.auc
    (0.5, 0.75)
    """
    if threshold is not None and not (isinstance(threshold, Real) and np.isfinite(threshold)):
        raise ValueError(f"threshold must be a finite number, not {threshold!r}.")
    rows, used, label = prepare_scores(observed, score, event=event, trials=trials, cluster=cluster)
    notes = []
    if not rows.counts.any(axis=1).all():
        notes.append("Only one outcome occurs, so some criteria are undefined.")
    if threshold is None:
        threshold = 0.5
        if rows.distinct_scores[0] < 0 or rows.distinct_scores[-1] > 1:
            threshold = rows.find_best_threshold()
            notes.append("The scores are not probabilities, so the threshold maximises Youden's J.")
    criteria = rows.compute_criteria(threshold, rows.counts_by_score)
    values = {name: float(value) for name, value in (criteria | {"threshold": threshold}).items()}
    nobs = int(rows.counts.sum())
    return AgreementResults(label, nobs, used.report, tuple(notes), used.mask, rows, **values)


def compare_auc(
    first: AgreementResults, second: AgreementResults, *, paired: bool = True
) -> HypothesisTest:
    """Test that two areas under ROC curves are equal, by DeLong's two-sided test.

    Parameters
    ----------
    first, second : AgreementResults
        Results of `agreement`.
    paired : bool
        True for two scores of the same choices, which are compared on the rows that have both.
        False for separate samples, with Welch's degrees of freedom.

    Returns
    -------
    HypothesisTest
        `difference` (first less second), `std_error`, `statistic`, `df` and `p_value`. The
        statistic is Student's t, or z where `df` is infinite.

    References
    ----------
    DeLong, DeLong and Clarke-Pearson (1988). Comparing the areas under two or more correlated
    receiver operating characteristic curves. Biometrics 44, 837-845.

    Obuchowski (1997). Nonparametric analysis of clustered ROC curve data. Biometrics 53, 567-578.

    Examples
    --------
    >>> data = an.load("topup")
    >>> first, second = (an.agreement(data.participate, s) for s in (data.income, -data.crate))
    >>> p_value = an.compare_auc(first, second).p_value
    """
    check_type("first", first, AgreementResults, "a result of an.agreement")
    check_type("second", second, AgreementResults, "a result of an.agreement")
    check_option("paired", paired, (False, True))
    if paired:
        a, b = _select_shared_rows(first, second)
        difference = roc.compute_auc(*a.counts_by_score) - roc.compute_auc(*b.counts_by_score)
        variance, df = a.compute_variance(a.auc_influence - b.auc_influence), a.df
    else:
        variances = np.array([first.auc_variance, second.auc_variance])
        dfs = np.array([first._rows.unit_count, second._rows.unit_count]) - 1
        difference, variance = np.subtract(first.auc, second.auc), variances.sum()
        df = float(roc.divide_or_nan(variance**2, roc.divide_or_nan(variances**2, dfs).sum()))
    std_error = np.sqrt(variance)
    with np.errstate(divide="ignore"):
        statistic = difference / std_error if difference else 0.0
    p_value = inference.compute_p_value(statistic, np.inf if np.isnan(df) else df)
    values = {"difference": difference, "std_error": std_error, "statistic": statistic}
    title = f"DeLong's {'paired' if paired else 'unpaired'} test: first AUC less second AUC"
    return HypothesisTest(title, pd.Series(values | {"df": df, "p_value": p_value}, dtype=float))


def _select_shared_rows(*results: AgreementResults) -> tuple[ScoredRows, ScoredRows]:
    first_mask, second_mask = (result._mask for result in results)
    advice = "For separate samples, pass paired=False."
    if len(first_mask) != len(second_mask) or not (shared := first_mask & second_mask).any():
        raise ValueError(f"A paired test needs rows that have both scores. {advice}")
    first, second = (result._rows.select_rows(shared[result._mask]) for result in results)
    if not np.array_equal(first.counts, second.counts):
        raise ValueError(f"A paired test needs the same outcomes in the same order. {advice}")
    if not np.array_equal(first.cluster_codes, second.cluster_codes):  # type: ignore[arg-type]
        raise ValueError("A paired test needs the same cluster in both results.")
    return first, second
