"""Refit a smoother to resampled clusters: the bootstrap, and k-fold predictions."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import factorial

from analysis.core.parallel import Arrays, Seed, create_progress_bar, replicate, resolve_seed
from analysis.core.resampling import compute_percentile_interval, draw_cluster_counts
from analysis.core.results import Result, Summary
from analysis.core.validation import check_integer, check_option
from analysis.switch.cells import GroupLabels, Rule
from analysis.switch.choices import get_facts, select_rows
from analysis.switch.smoothing import base
from analysis.switch.smoothing.base import MAX_PREDICTIONS, SmootherResults, check_fit
from analysis.switch.smoothing.kernel import KernelResults
from analysis.switch.smoothing.newton import FitStatus
from analysis.switch.smoothing.parametric import ParametricResults
from analysis.switch.smoothing.refitting import LineRefitter, sum_draws
lazy from analysis.style import Figure
lazy from analysis.switch import drawing

_MAX_DEFAULT_GRID_SIZE = 10_240  # groups times x
_VALUES_PER_CHUNK = 250_000
_MULTIPLICITIES = np.arange(16)  # a Poisson(1) count is larger with probability 2e-14
_POISSON_PMF = np.exp(-1) / factorial(_MULTIPLICITIES)


@dataclass(frozen=True, repr=False, eq=False)
class CurveBootstrap(Result):
    """The result of `bootstrap`: the curves of every draw.

    Attributes
    ----------
    fit : SmootherResults
        The fit to the full sample.
    x : numpy.ndarray
        Where the curves are evaluated.
    probability, gradient : numpy.ndarray
        Shape (draw, group, x); NaN where a draw has no estimate. A separated draw keeps its step.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
    >>> an.bootstrap(an.smooth(choices, "probit"), draws=20).probability.shape
    (20, 5, 29)
    """

    fit: SmootherResults
    x: np.ndarray
    probability: np.ndarray
    gradient: np.ndarray
    _status: np.ndarray  # FitStatus, shape (draw, group)
    _counts: np.ndarray  # shape (draw, outcome, group, x), in the smallest unsigned dtype
    _bandwidths: np.ndarray | None  # the fields of Bandwidth, shape (draw, 3)

    @property
    def successes(self) -> np.ndarray:
        """Each draw's events, with each row at the nearest `x`. Shape (draw, group, x)."""
        return self._counts[:, 1].astype(float)

    @property
    def trials(self) -> np.ndarray:
        """Each draw's choices, with each row at the nearest `x`. Shape (draw, group, x)."""
        return self._counts.sum(axis=1, dtype=float)

    @property
    def draws(self) -> int:
        """The number of draws."""
        return len(self._status)

    @property
    def failed(self) -> np.ndarray:
        """For each draw, whether any group lacks a regular estimate at any x."""
        return (self._status != FitStatus.REGULAR).any(axis=1)

    @property
    def failures(self) -> dict[str, int]:
        """The number of failed draws by reason; a draw may have several."""
        return {reason: int(mask.any(axis=1).sum()) for reason, mask in self._mask_failures()}

    @property
    def bandwidths(self) -> pd.DataFrame | None:
        """The bandwidths of each draw; None without `reselect`."""
        if self._bandwidths is None:
            return None
        table = pd.DataFrame(self._bandwidths, columns=["x", "group", "outcome"], copy=True)
        return table if len(self.fit.choices.groups) > 1 else table.drop(columns="group")

    def tidy(self, level: float = 0.9) -> pd.DataFrame:
        """Tabulate the fit's curves with pointwise percentile intervals.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            `group`, `x`, `probability`, `lower`, `upper`, `gradient`, `gradient_lower`,
            `gradient_upper`, and `failed`: the number of draws with no estimate at that point.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> table = an.bootstrap(an.smooth(choices, "probit"), draws=20).tidy(level=0.8)
        """
        columns: Arrays = {}
        for name, curve in zip(("probability", "gradient"), self.fit.curves(self.x), strict=True):
            prefix = "gradient_" if name == "gradient" else ""
            # One group at a time bounds the memory of the sort.
            by_group = getattr(self, name).swapaxes(0, 1)
            lower, upper = np.stack([compute_percentile_interval(v, level) for v in by_group], 1)
            columns |= {name: curve, f"{prefix}lower": lower, f"{prefix}upper": upper}
        failed = np.isnan(self.probability).sum(axis=0)
        return base.build_long_table(self.fit.choices, self.x, **columns, failed=failed)

    def summary(self) -> Summary:
        facts = get_facts(self.fit.choices) | {"Draws": f"{self.draws:,}"}
        if isinstance(self.fit, KernelResults):
            facts["Bandwidths"] = "fixed" if self._bandwidths is None else "selected in every draw"
        facts["Failed draws"] = f"{self.failed.sum():,}"
        lower, upper = compute_percentile_interval(self.probability, 0.9)
        table = pd.DataFrame({"group": self.fit.choices.groups})
        table["median width of the 90% band"] = pd.DataFrame(upper - lower).median(axis=1)
        for reason, mask in self._mask_failures():
            table[f"draws with {reason}"] = mask.sum(axis=0)
        return Summary(f"Bootstrap. {self.fit._get_title()}", table, facts, self.fit._get_notes())

    def plot(
        self, *, level: float = 0.9, rule: Rule | None = None, groups: GroupLabels = None
    ) -> Figure:
        """Plot the curves with their pointwise bands.

        Parameters
        ----------
        level : float
            The confidence level.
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
        >>> figure = an.bootstrap(an.smooth(choices, "probit"), draws=20).plot()
        """
        curve = self._tabulate_curve(level)
        return drawing.plot_curves(self.fit.choices.cells, [curve], rule, groups)

    def _tabulate_curve(self, level: float) -> drawing.CurveTable:
        is_empirical = self.fit.method == "empirical"
        return drawing.CurveTable(self.tidy(level), self.fit.label, is_empirical, level)

    def _mask_failures(self) -> list[tuple[str, np.ndarray]]:
        """Return each reason that occurs, with its mask of shape (draw, group)."""
        codes = np.unique(self._status[self._status != FitStatus.REGULAR])
        return [(FitStatus(code).reason, self._status == code) for code in codes]


def bootstrap(
    fit: SmootherResults,
    *,
    draws: int = 1000,
    seed: Seed = 0,
    reselect: bool = False,
    x: ArrayLike | None = None,
) -> CurveBootstrap:
    """Refit a smoother to resamples of the clusters, drawn with replacement.

    Parameters
    ----------
    fit : SmootherResults
        A result of `smooth`.
    draws : int
        The number of resamples.
    seed : int or numpy.random.Generator
        The same seed gives the same resamples for every smoother of the same choices.
    reselect : bool
        Select a kernel's bandwidths again in every draw, instead of keeping the fit's.
    x : array_like, optional
        Where to evaluate the curves; the fit's grid by default.

    Returns
    -------
    CurveBootstrap
        The curves of every draw.

    References
    ----------
    Cameron and Miller (2015). A practitioner's guide to cluster-robust inference. Journal of Human
    Resources 50, 317-372.

    Thomas (2016). Playing by the rules? McMaster University working paper 2016-12, section 6.1.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
    >>> an.bootstrap(an.smooth(choices, "probit"), draws=50).failures
    {}
    """
    check_fit(fit)
    check_integer("draws", draws)
    check_option("reselect", reselect, (False, True))
    if reselect and not isinstance(fit, KernelResults):
        raise ValueError(f"reselect has no effect with method={fit.method!r}; it is for 'kernel'.")
    group_count = len(fit.choices.groups)
    if x is None:
        x = base.thin_values(fit.grid, max(32, _MAX_DEFAULT_GRID_SIZE // group_count))
    x = fit._resolve_points(x)
    if (size := draws * group_count * len(x)) > MAX_PREDICTIONS:
        raise ValueError(
            f"{draws:,} draws of {group_count:,} groups at {len(x):,} values of x are {size:,} "
            f"predictions; the limit is {MAX_PREDICTIONS:,}. Reduce draws, or pass a shorter x."
        )
    points, inverse_indices = np.unique(x, return_inverse=True)
    has_estimate = ~np.isnan(fit.curves(points)[0])
    draw_size = max(len(fit.choices), group_count * len(points))
    chunk = int(np.clip(_VALUES_PER_CHUNK // draw_size, 1, 20 if reselect else 200))
    refits = replicate(_Resampler(fit, points, bool(reselect)), draws, seed=seed, chunk=chunk)
    if (lines := refits.get("lines")) is not None:  # lines need less memory than their curves
        curves, status = fit._compute_curves(points, lines), lines["status"].astype(np.int8)
    else:
        curves, status = refits["curves"], np.zeros((draws, group_count), np.int8)
    is_incomplete = (np.isnan(curves[:, 0]) & has_estimate).any(axis=2)
    status[is_incomplete & (status == FitStatus.REGULAR)] = FitStatus.NO_DATA_NEARBY
    # Every draw of a group's only cluster is the same, which would give a band of width 0.
    is_single = fit.choices.is_single_cluster
    status[:, is_single], curves[:, :, is_single] = FitStatus.ONE_CLUSTER_ONLY, np.nan
    order = slice(None) if np.array_equal(x, points) else inverse_indices
    probability, gradient = np.unstack(curves[..., order], axis=1)
    counts, bandwidths = refits["counts"][..., order], refits.get("bandwidths")
    return CurveBootstrap(fit, x, probability, gradient, status, counts, bandwidths)


def held_out(fit: SmootherResults, *, folds: int = 10, seed: Seed = 0) -> np.ndarray:
    """Predict each row from a refit without its fold: k-fold cross-validation by cluster.

    Bandwidths that were selected are selected again without the fold.

    Parameters
    ----------
    fit : SmootherResults
        A result of `smooth`.
    folds : int
        The number of folds, from 2 to the number of clusters.
    seed : int or numpy.random.Generator
        The same seed gives the same folds for every smoother of the same choices.

    Returns
    -------
    numpy.ndarray
        Each row's probability; NaN where the other folds give no estimate.

    References
    ----------
    Stone (1974). Cross-validatory choice and assessment of statistical predictions. Journal of the
    Royal Statistical Society B 36, 111-147.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
    >>> an.held_out(an.smooth(choices, "probit"), folds=5).shape
    (500,)
    """
    check_fit(fit)
    check_integer("folds", folds, minimum=2)
    choices = fit.choices
    if folds > choices.n_clusters:
        units = "clusters" if choices.clustered else "rows"
        raise ValueError(f"folds={folds:,} is more than the {choices.n_clusters:,} {units}.")
    cluster_folds = np.random.default_rng(resolve_seed(seed)).permutation(choices.n_clusters)
    row_folds, predictions = cluster_folds[choices.cluster_codes] % folds, np.empty(len(choices))
    with create_progress_bar(folds, "folds") as bar:
        for fold in range(folds):
            is_test = row_folds == fold
            training_fit = fit._refit_rows(select_rows(choices, ~is_test))
            cells = select_rows(choices, is_test).cells
            predictions[is_test] = training_fit._predict_cells(cells)[cells.inverse_indices]
            bar.update(1)
    return predictions


class _Resampler:
    """The task of `bootstrap`. It weighs entries, the choices of one row and outcome."""

    def __init__(self, fit: SmootherResults, x: np.ndarray, reselect: bool) -> None:
        self.fit, self.x, self.reselect = fit, x, reselect
        choices, cells = fit.choices, fit.choices.cells
        counts = np.stack([choices.trials - choices.successes, choices.successes], axis=1)
        rows, outcomes = np.nonzero(counts)
        sizes, cell_indices = counts[rows, outcomes], cells.inverse_indices[rows]
        self.entries = np.array([outcomes, cell_indices, sizes], dtype=np.int64)
        # Without clusters, a row of counts stands for independent choices: a Poisson bootstrap.
        self.is_poisson = not choices.clustered and choices.nobs > len(choices)
        self.units = np.arange(len(rows)) if self.is_poisson else choices.cluster_codes[rows]

        def build_sum(indices: np.ndarray, size: int) -> sparse.csc_array:
            """Build the matrix from units' weights to counts by outcome and `indices[cell]`."""
            keys = outcomes * size + indices[cell_indices], self.units
            values = np.ones(len(rows)) if self.is_poisson else sizes
            return sparse.csc_array((values, keys), shape=(2 * size, self.units.max() + 1))

        nearest = cells.group_codes * len(x) + find_nearest_indices(x, cells.x)
        self.to_cells = build_sum(np.arange(len(cells.x)), len(cells.x))
        self.to_grid = build_sum(nearest, len(choices.groups) * len(x))
        if isinstance(fit, ParametricResults):
            self.refitter = LineRefitter(cells, fit._solver, fit._lines, self.to_cells)

    def __call__(self, generators: Sequence[np.random.Generator]) -> Arrays:
        fit = self.fit
        if self.is_poisson:  # shape (draw, entry, multiplicity)
            drawn = np.array([rng.multinomial(self.entries[2], _POISSON_PMF) for rng in generators])
        else:
            drawn = draw_cluster_counts(generators, fit.choices.n_clusters)
        weights = drawn @ _MULTIPLICITIES if self.is_poisson else drawn
        on_grid = sum_draws(self.to_grid, weights).reshape(len(weights), 2, -1, len(self.x))
        arrays = {"counts": on_grid.astype(np.min_scalar_type(int(on_grid.max())), "C")}
        if isinstance(fit, ParametricResults):
            return arrays | {"lines": self.refitter.fit_draws(weights)}
        counts = sum_draws(self.to_cells, weights)
        if not (self.reselect and isinstance(fit, KernelResults)):
            return arrays | {"curves": fit._compute_curves(self.x, counts)}
        fits = [fit._reselect_bandwidth(self._list_copies(draw)) for draw in drawn]
        curves = [each._compute_curves(self.x, counts[[i]])[0] for i, each in enumerate(fits)]
        bandwidths = np.array([astuple(each.bandwidth) for each in fits], dtype=float)
        return arrays | {"curves": np.array(curves), "bandwidths": bandwidths}

    def _list_copies(self, drawn: np.ndarray) -> np.ndarray:
        """Convert one draw to the `copies` of `select_bandwidth`."""
        if self.is_poisson:
            at, repeats = np.nonzero(drawn[:, 1:])
            return np.array([*self.entries[:2, at], drawn[at, repeats + 1], repeats + 1])
        repeats = drawn[self.units].astype(np.int64)
        return np.array([*self.entries, repeats])[:, repeats > 0]


def find_nearest_indices(grid: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the index of the value of the sorted `grid` that is nearest to each x."""
    return np.searchsorted(grid[:-1] + np.diff(grid) / 2, x)
