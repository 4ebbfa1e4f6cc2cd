"""Candidate switch-points, by the methods of Thomas (2016)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.core.resampling import compute_percentile_interval
from analysis.core.results import Result, Summary
from analysis.core.validation import check_option, check_probability, check_type
from analysis.switch import locators
from analysis.switch.cells import GroupLabels, Rule
from analysis.switch.choices import Choices, check_choices, get_facts
from analysis.switch.locators import CandidateMethod, Criterion, GroupSeries, Locator
from analysis.switch.rules import Direction, detect_upward_trends
from analysis.switch.smoothing.base import SmootherResults, check_fit
from analysis.switch.smoothing.newton import FitStatus
from analysis.switch.smoothing.resampling import CurveBootstrap, find_nearest_indices
lazy from analysis.style import Figure
lazy from analysis.switch import drawing

type CandidateSource = Choices | SmootherResults | CurveBootstrap

_METHOD_LABELS = {
    "gradient": "maximum absolute gradient",
    "youden": "optimal Youden threshold",
    "cumulative": "cumulative summation",
    "search": "search over steps",
}
_VALUES_PER_BATCH = 1_000_000
_NO_SWITCH = "no switch in the curve"
_SINGLE_CLUSTER_NOTE = (
    "A group that lies within one cluster has no interval, because resampling clusters cannot vary "
    "it. Omit cluster for an interval in each such group, or omit group for one across them."
)


@dataclass(frozen=True, repr=False, eq=False)
class SwitchPoints(Result):
    """The result of `switch_points`.

    Attributes
    ----------
    choices, fit, bootstrap
        The source: `Choices`, and the results of `smooth` and `bootstrap` or None.
    threshold : float or None
        The probability that classifies the curve, for "youden" and "cumulative".
    level : float or None
        The confidence level, with a bootstrap.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
    >>> an.switch_points(choices, "cumulative").estimates.tolist()
    [50.0, 50.0, 55.0, 55.0, 60.0]
    """

    method: CandidateMethod
    choices: Choices
    fit: SmootherResults | None
    bootstrap: CurveBootstrap | None
    threshold: float | None
    level: float | None
    _table: pd.DataFrame
    _draws: np.ndarray | None  # shape (draw, group)

    @property
    def estimates(self) -> pd.Series:
        """The switch-point of each group."""
        return self.tidy().set_index("group")["estimate"]

    @property
    def draws(self) -> pd.DataFrame:
        """The switch-points of each bootstrap draw, with a column for each group; NaN if failed."""
        if self._draws is None:
            raise AttributeError("There are no draws. Pass an.bootstrap(fit) to switch_points.")
        return pd.DataFrame(
            self.choices.x_scale.decode(self._draws), columns=self.choices.groups, copy=True
        )

    def tidy(self) -> pd.DataFrame:
        """Tabulate each group's candidate.

        Returns
        -------
        pandas.DataFrame
            `group`, `estimate`, `direction`, `first` and `last` (the outermost tied candidates) and
            `note`. A smooth curve adds `gradient`, "search" its criterion, and a bootstrap `lower`,
            `upper`, the gradient's bounds and `failed`, the number of draws with no candidate.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> an.switch_points(choices, "search").tidy().direction.item()
        'down'
        """
        names = "estimate", "lower", "upper", "first", "last"
        return self.choices.x_scale.decode_columns(self._table, *names).copy()

    def summary(self) -> Summary:
        facts = get_facts(self.choices)
        if self.fit is not None and self.method != "search":
            facts["Curve"] = self.fit.label
        if self.threshold is not None:
            facts["Threshold"] = self.threshold
        if self.level is not None:
            facts["Intervals"] = f"{self.level:.0%}, from {len(self.draws):,} draws"
        table = self.tidy().drop(columns=[] if self._table["note"].any() else "note")
        caution = "Any data yield candidates. an.find_switch tests whether there is a switch."
        title = f"Switch-points by {_METHOD_LABELS[self.method]}"
        return Summary(title, table, facts, [*self._explain_failures(), caution])

    def plot(self, *, rule: Rule | None = None, groups: GroupLabels = None) -> Figure:
        """Plot each group's curve with its candidate and interval.

        Parameters
        ----------
        rule : float or mapping, optional
            Cutoffs to mark: one number, or a number for each group.
        groups : sequence, optional
            The labels of up to 12 groups to show; by default the first 12.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each group.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> figure = an.switch_points(an.smooth(choices, "probit")).plot(rule=50)
        """
        source, label = self.bootstrap or self.fit, _METHOD_LABELS[self.method].capitalize()
        curves = [source._tabulate_curve(self.level or 0)] if source else []
        return drawing.plot_curves(self.choices.cells, curves, rule, groups, (label, self._table))

    def _explain_failures(self) -> list[str]:
        """Say why draws gave no candidate in groups that have one."""
        if self.bootstrap is None:
            return []
        is_failed = self.draws.isna().to_numpy() & self._table["estimate"].notna().to_numpy()
        notes = []
        for status in map(FitStatus, np.unique(self.bootstrap._status[is_failed])):
            count = (is_failed & (self.bootstrap._status == status)).any(axis=1).sum()
            reason = _NO_SWITCH if status == FitStatus.REGULAR else status.reason
            note = f"In {count:,} of the draws, a group gave no candidate and had {reason}."
            notes.append(_SINGLE_CLUSTER_NOTE if status == FitStatus.ONE_CLUSTER_ONLY else note)
        return notes


def switch_points(
    source: CandidateSource,
    method: CandidateMethod = "gradient",
    *,
    direction: Direction | None = None,
    threshold: float | None = None,
    criterion: Criterion | None = None,
    level: float | None = None,
) -> SwitchPoints:
    """Locate a candidate switch-point in each group.

    These methods yield a candidate in any data; `find_switch` tests whether there is a switch.
    Candidates are observed values of x, and ties go to the lower median.

    Parameters
    ----------
    source : SmootherResults, CurveBootstrap or Choices
        A result of `smooth`; a result of `bootstrap`, which adds percentile intervals; or, for
        "cumulative" and "search", the choices themselves.
    method : {"gradient", "youden", "cumulative", "search"}
        "gradient": the x at which the curve is steepest.
        "youden": the last x before the curve crosses the probability that maximises Youden's J.
        "cumulative": the first x at which the post-switch outcomes so far outnumber the pre-switch
        outcomes beyond it.
        "search": the last x before the step function that agrees best with the observed choices.
    direction : {"down", "up"}, optional
        Whether the event becomes rarer or more common as x rises; by default, each group's own.
    threshold : float, optional
        For "cumulative" on a curve: the probability from which it predicts the event; 0.5.
    criterion : {"adjusted_ccr", "youden_j", "kappa"}, optional
        For "search": what the step maximises; "adjusted_ccr" by default.
    level : float, optional
        For a bootstrap: the confidence level; 0.9 by default.

    Returns
    -------
    SwitchPoints
        The candidates.

    References
    ----------
    Thomas (2016). Playing by the rules? McMaster University working paper 2016-12, sections 5 and
    6, and appendix I.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
    >>> an.switch_points(an.smooth(choices, "probit"), "gradient").estimates.tolist()
    [33.0, 35.0, 57.0, 60.0, 72.0]
    """
    choices, fit, bootstrap = _unpack_source(source)
    check_option("method", method, CandidateMethod)
    if fit is None and method in ("gradient", "youden"):
        raise ValueError(f"method={method!r} needs a curve: pass an.smooth(choices, 'kernel').")
    if fit is not None and method == "gradient" and fit.method == "empirical":
        raise ValueError("Empirical proportions have no gradient. Smooth them with 'kernel'.")
    if direction is not None:
        check_option("direction", direction, Direction)
    if method == "cumulative" and fit is not None:
        check_probability("threshold", threshold := 0.5 if threshold is None else threshold)
    elif threshold is not None:
        raise ValueError("threshold has an effect only with method='cumulative' on a curve.")
    if criterion is not None and method != "search":
        raise ValueError("criterion has an effect only with method='search'.")
    check_option("criterion", criterion := criterion or "adjusted_ccr", Criterion)
    if level is not None and bootstrap is None:
        raise ValueError("level has no effect without draws: pass an.bootstrap(fit).")

    curve = None if method == "search" else fit
    groups, is_coarse = _build_cell_series(choices, curve), False
    expected = np.hstack([group.probability * group.trials for group in groups])[0]
    is_upward = detect_upward_trends(choices, expected)[0]
    if direction is not None:
        is_upward[:] = direction == "up"
    locator = Locator(method, is_upward, direction is not None, threshold, criterion)
    if fit is not None and method == "gradient":
        groups, is_coarse = list(_build_grid_series(fit)), _is_coarse_grid(choices, fit.grid)
    table = _build_table(choices, curve, locator, locator.locate_candidates(groups, is_coarse))
    if method == "youden":
        threshold = float(locators.find_youden_threshold(groups)[0])
    draws = None
    if bootstrap is not None:
        check_probability("level", level := 0.9 if level is None else level)
        draws = _insert_intervals(table, bootstrap, locator, level)
    return SwitchPoints(method, choices, fit, bootstrap, threshold, level, table, draws)


def strength(fit: SmootherResults) -> pd.Series:
    """Compute Thomas's E, which is high where the Youden candidate is near the steepest point.

    E = (gradient_Y / gradient_M) / |(x_Y - x_M) / x_Y|, for the candidates by Youden's J (Y) and by
    the maximum gradient (M). It depends on the origin of x.

    Parameters
    ----------
    fit : SmootherResults
        A kernel, probit or logit result of `smooth`.

    Returns
    -------
    pandas.Series
        E by group; infinite where the two candidates coincide.

    References
    ----------
    Thomas (2016). Playing by the rules? McMaster University working paper 2016-12, appendix K.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
    >>> by_income = an.strength(an.smooth(choices, "kernel"))
    """
    check_fit(fit)
    if fit.choices.x_scale.is_date:
        raise ValueError("strength depends on where x is 0, so x must hold numbers, not dates.")
    youden = switch_points(fit, "youden").tidy().set_index("group")
    steepest = switch_points(fit, "gradient").tidy().set_index("group")
    distance = (youden["estimate"] - steepest["estimate"]).abs()
    measure = youden["gradient"] / steepest["gradient"] * youden["estimate"].abs() / distance
    return measure.mask(distance == 0, np.inf).rename("strength")


def _unpack_source(
    source: CandidateSource,
) -> tuple[Choices, SmootherResults | None, CurveBootstrap | None]:
    """Return the choices, fit and bootstrap of `source`; None for those that it lacks."""
    if isinstance(source, CurveBootstrap):
        return source.fit.choices, source.fit, source
    if isinstance(source, SmootherResults):
        return source.choices, source, None
    check_type("source", source, Choices, "an.Choices, or a result of an.smooth or an.bootstrap")
    check_choices(source)
    return source, None, None


def _build_cell_series(choices: Choices, fit: SmootherResults | None) -> list[GroupSeries]:
    """Use each group's own x, with the fitted probabilities or else the observed shares."""
    cells = choices.cells
    probability = cells.successes / cells.trials
    if fit is not None:
        probability[cells.inverse_indices] = fit.fittedvalues
    arrays = cells.successes, cells.trials, probability, np.full(len(cells.x), np.nan)
    return [GroupSeries(cells.x[at], *(array[None, at] for array in arrays)) for at in cells.slices]


def _build_grid_series(fit: SmootherResults) -> Iterator[GroupSeries]:
    """Use the fit's grid, with gradients. Choices count at the nearest grid value."""
    cells, grid = fit.choices.cells, fit.grid
    for at, probability, gradient in zip(cells.slices, *fit.curves(), strict=True):
        nearest = find_nearest_indices(grid, cells.x[at])
        counts = (np.bincount(nearest, v[at], len(grid)) for v in (cells.successes, cells.trials))
        yield GroupSeries(grid, *np.atleast_2d(*counts, probability, gradient))


def _is_coarse_grid(choices: Choices, grid: np.ndarray) -> bool:
    """Test whether the sorted `grid` skips an observed value of x."""
    return bool((grid[np.searchsorted(grid[:-1], choices.cells.x)] != choices.cells.x).any())


def _build_table(
    choices: Choices, curve: SmootherResults | None, locator: Locator, located: np.ndarray
) -> pd.DataFrame:
    is_constant, method = choices.tidy()["share"].isin([0, 1]).to_numpy(), locator.method
    estimate, first, last, gradient, score, is_end = np.where(is_constant, np.nan, located[:, 0])
    is_found = ~np.isnan(estimate)
    is_upward = gradient > 0 if method == "gradient" else locator.is_upward
    direction = pd.Series(np.where(is_upward, "up", "down"), dtype="str").where(is_found).array
    table = {"group": choices.groups, "estimate": estimate, "direction": direction}
    if curve is not None and curve.method != "empirical":
        if method != "gradient" and is_found.any():
            gradient[is_found] = curve.curves(estimate[is_found])[1][is_found].diagonal()
        table["gradient"] = gradient
    table |= {"first": first, "last": last}
    if method == "search":
        table[locator.criterion] = score
    notes = ["only one outcome", _NO_SWITCH, "never switches, so put at the end of the range"]
    table["note"] = np.select([is_constant, ~is_found, is_end == 1], notes, "")
    return pd.DataFrame(table)


def _insert_intervals(
    table: pd.DataFrame, bootstrap: CurveBootstrap, locator: Locator, level: float
) -> np.ndarray:
    """Insert the bounds in `table`, and return the switch-points of shape (draw, group)."""
    if (np.diff(bootstrap.x) <= 0).any():
        raise ValueError("Switch-points need a bootstrap whose x is strictly increasing.")
    is_coarse, parts = _is_coarse_grid(bootstrap.fit.choices, bootstrap.x), []
    batch_size = max(1, _VALUES_PER_BATCH // bootstrap.probability[0].size)  # bounds the memory
    for start in range(0, bootstrap.draws, batch_size):
        at = slice(start, start + batch_size)
        failures, successes = np.unstack(bootstrap._counts[at].astype(float), axis=1)
        arrays = successes, failures + successes, bootstrap.probability[at], bootstrap.gradient[at]
        groups = [GroupSeries(bootstrap.x, *(v[:, code] for v in arrays)) for code in table.index]
        parts.append(locator.locate_candidates(groups, is_coarse))
    is_undefined = table["estimate"].isna().to_numpy() | bootstrap.fit.choices.is_single_cluster
    points, _, _, gradients, *_ = np.where(is_undefined, np.nan, np.concatenate(parts, axis=1))
    bounds = compute_percentile_interval(points, level, round_outward=True)
    if is_coarse:  # the switch may lie anywhere up to the next value of the grid
        outer_indices = np.searchsorted(bootstrap.x, bounds) + np.array([[-1], [1]])
        bounds = np.where(np.isnan(bounds), np.nan, bootstrap.x.take(outer_indices, mode="clip"))
    gradient_bounds = compute_percentile_interval(gradients, level, round_outward=True)
    for index, side in (1, "upper"), (0, "lower"):
        table.insert(2, side, bounds[index])
        if "gradient" in table:
            position = table.columns.get_loc("gradient") + 1
            table.insert(position, f"gradient_{side}", gradient_bounds[index])
    table.insert(table.columns.get_loc("note"), "failed", np.isnan(points).sum(axis=0))
    return points
