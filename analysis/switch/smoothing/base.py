"""The base class of the smoothers' results, and the simplest smoother: observed shares."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from analysis.core.results import Result, Summary, make_read_only
from analysis.core.validation import check_type
from analysis.switch.cells import Cells, GroupLabels, Rule
from analysis.switch.choices import Choices, describe_columns, describe_groups, get_facts, get_notes
from analysis.switch.roc import divide_or_nan
from analysis.switch.smoothing.newton import find_outcome_ranges
lazy from analysis.style import Figure
lazy from analysis.switch import drawing

MAX_GRID_SIZE = 512
MAX_PREDICTIONS = 50_000_000


@dataclass(frozen=True, repr=False, eq=False)
class SmootherResults(Result):
    """The result of `smooth`: the probability of the event as a curve along x, for each group.

    Attributes
    ----------
    choices : Choices
        The data.
    method : str
        "empirical", "probit", "logit" or "kernel".

    Examples
    --------
    >>> an.smooth(an.Choices(an.load("topup"), outcome="participate", x="crate")).label
    'Kernel'
    """

    choices: Choices
    method: str

    @property
    def label(self) -> str:
        """The method's name in titles and legends."""
        return self.method.capitalize()

    @cached_property
    def grid(self) -> np.ndarray:
        """The distinct observed x or, if there are over 512, that many at even ranks."""
        return make_read_only(thin_values(np.unique(self.choices.cells.x), MAX_GRID_SIZE))

    @cached_property
    def fittedvalues(self) -> np.ndarray:
        """The probability of each row in use; `choices.index` has the rows' labels."""
        cells = self.choices.cells
        return make_read_only(self._predict_cells(cells)[cells.inverse_indices])

    def curves(self, x: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the curves as arrays.

        Parameters
        ----------
        x : array_like, optional
            Where to evaluate them; `grid` by default.

        Returns
        -------
        probability, gradient : numpy.ndarray
            Each of shape (group_count, len(x)). The gradient is the derivative in x.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
        >>> probability, gradient = an.smooth(choices, "probit").curves([30, 60])
        >>> probability.shape
        (5, 2)
        """
        points, inverse_indices = np.unique(self._resolve_points(x), return_inverse=True)
        probability, gradient = self._compute_curves(points)[0]
        return probability[:, inverse_indices], gradient[:, inverse_indices]

    def predict(self, x: ArrayLike | None = None) -> pd.DataFrame:
        """Evaluate the curves as a table.

        Parameters
        ----------
        x : array_like, optional
            Where to evaluate them; `grid` by default.

        Returns
        -------
        pandas.DataFrame
            `group`, `x`, `probability` and `gradient`. What the data do not identify is NaN.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> an.smooth(choices, bandwidth=5).predict([30, 200]).probability.isna().tolist()
        [False, True]
        """
        points = self._resolve_points(x)
        probability, gradient = self.curves(points)
        return build_long_table(self.choices, points, probability=probability, gradient=gradient)

    def tidy(self) -> pd.DataFrame:
        return self.predict()

    def summary(self) -> Summary:
        facts = get_facts(self.choices)
        return Summary(self._get_title(), self.choices.tidy(), facts, self._get_notes())

    def plot(self, *, rule: Rule | None = None, groups: GroupLabels = None) -> Figure:
        """Plot the curves over the observed shares.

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
        >>> figure = an.smooth(choices, "probit").plot(rule=50)
        """
        return drawing.plot_curves(self.choices.cells, [self._tabulate_curve()], rule, groups)

    def _tabulate_curve(self, level: float = 0) -> drawing.CurveTable:
        """Return what `plot` draws. Unlike a bootstrap, a fit has no band at `level`."""
        return drawing.CurveTable(self.predict(), self.label, self.method == "empirical")

    def _get_title(self) -> str:
        return f"{self.label}: {describe_columns(self.choices)}"

    def _get_notes(self) -> list[str]:
        """Name the groups with one outcome only, and those that x separates."""
        choices, cells = self.choices, self.choices.cells
        first, last = find_outcome_ranges(cells.counts[None], cells.starts)
        labels = choices.groups[((last < first[::-1]).any(axis=0) & (last >= 0).all(axis=0))[0]]
        note = f"The choices make a perfect step{describe_groups(choices, labels)}."
        return get_notes(choices) + ([note] if len(labels) else [])

    def _resolve_points(self, x: ArrayLike | None) -> np.ndarray:
        if x is None:
            return self.grid
        if self.choices.x_scale.is_date and np.asarray(x).dtype.kind != "f":
            x = self.choices.x_scale.encode(x, "x")
        try:
            points = np.array(x, dtype=float, ndmin=1)
        except TypeError, ValueError:
            points = np.empty(0)
        if points.ndim > 1 or len(points) == 0 or not np.isfinite(points).all():
            name = self.choices.names.x
            raise ValueError(f"x must be a list of finite numbers: values of column {name!r}.")
        if (size := len(points) * len(self.choices.groups)) > MAX_PREDICTIONS:
            raise ValueError(f"x requests {size:,} predictions; the limit is {MAX_PREDICTIONS:,}.")
        return points

    def _refit_rows(self, choices: Choices) -> Self:
        """Fit the same smoother, with the same options, to other rows of the same groups."""
        return replace(self, choices=choices)

    @abstractmethod
    def _compute_curves(self, x: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        """Return the probability and the gradient at the sorted `x`. Shape (draw, 2, group, x).

        `draws` holds counts of shape (draw, outcome, cell) or, for a probit or logit, the lines
        fitted to them. By default the only draw is the sample.
        """

    @abstractmethod
    def _predict_cells(self, cells: Cells) -> np.ndarray:
        """Return the probability at each of `cells`, which have the same groups."""


@dataclass(frozen=True, repr=False, eq=False)
class EmpiricalResults(SmootherResults):
    """The share of events at each observed group and x. It has no gradient.

    Examples
    --------
    >>> choices = an.Choices(pd.DataFrame({"x": [1, 1, 2], "y": [0, 1, 1]}), outcome="y", x="x")
    >>> an.smooth(choices, "empirical").fittedvalues.tolist()
    [0.5, 0.5, 1.0]
    """

    def _predict_cells(self, cells: Cells) -> np.ndarray:
        own = self.choices.cells
        pairs = zip(own.slices, cells.slices, strict=True)
        indices = np.concatenate([self._find_cells(group, cells.x[at]) for group, at in pairs])
        return np.where(indices < 0, np.nan, (own.successes / own.trials)[indices])

    def _compute_curves(self, x: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        counts = self.choices.cells.counts[None] if draws is None else draws
        indices = np.array([self._find_cells(group, x) for group in self.choices.cells.slices])
        failures, successes = counts[:, 0, indices], counts[:, 1, indices]
        shares = divide_or_nan(successes, (failures + successes) * (indices >= 0))
        return np.stack([shares, np.full_like(shares, np.nan)], axis=1)

    def _find_cells(self, group: slice, x: np.ndarray) -> np.ndarray:
        """Return the index of the group's cell at each x, or -1."""
        observed = np.append(self.choices.cells.x[group], np.inf)
        indices = np.searchsorted(observed, x)
        return np.where(observed[indices] == x, group.start + indices, -1)


def check_fit(fit: object) -> None:
    check_type("fit", fit, SmootherResults, "a result of an.smooth")


def thin_values(values: np.ndarray, max_count: int) -> np.ndarray:
    """Select at most `max_count` of the sorted values, at even ranks from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(max_count, len(values))).round().astype(int)]


def build_long_table(choices: Choices, x: np.ndarray, **arrays: np.ndarray) -> pd.DataFrame:
    """Stack arrays of shape (group, x) into a table with a row for each group and x."""
    keys = {
        "group": choices.groups.repeat(len(x)),
        "x": np.tile(choices.x_scale.decode(x), len(choices.groups)),
    }
    return pd.DataFrame(keys | {name: values.ravel() for name, values in arrays.items()})
