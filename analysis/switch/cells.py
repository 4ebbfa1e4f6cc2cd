"""The table under every estimator and plot: counts of outcomes by group and x, with labels."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import date
from itertools import pairwise
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from analysis.core.columns import to_floats
from analysis.core.results import format_cell
from analysis.core.validation import suggest_names
from analysis.switch.scale import NUMERIC_SCALE, XScale

type GroupKind = Literal["numeric", "ordered", "unordered"]
type Cutoff = float | str | date  # text is a date, such as "2024-01-31"
type GroupLabels = Sequence[Any] | None  # of the groups to plot
type Rule = Cutoff | Mapping[Any, Cutoff] | pd.Series

MAX_GROUPS = 1_000
POOLED_LABEL = "all"  # of the only group, where there is no group column


class ColumnNames(NamedTuple):
    """The table's own names of the columns in use."""

    outcome: Hashable
    x: Hashable
    group: Hashable | None = None
    cluster: Hashable | None = None
    trials: Hashable | None = None


class Cells(NamedTuple):
    """The rows summed within each pair of group and x, sorted by group and then by x."""

    group_codes: np.ndarray
    x: np.ndarray
    successes: np.ndarray
    trials: np.ndarray
    starts: np.ndarray  # group g has the cells starts[g]:starts[g + 1]
    inverse_indices: np.ndarray  # the cell of each row
    groups: pd.Index
    names: ColumnNames
    event: Any
    x_scale: XScale

    @property
    def counts(self) -> np.ndarray:
        """Failures and successes. Shape (2, cell_count)."""
        return np.stack([self.trials - self.successes, self.successes])

    @property
    def slices(self) -> list[slice]:
        """The cells of each group."""
        return [slice(start, stop) for start, stop in pairwise(self.starts.tolist())]

    @property
    def event_label(self) -> str:
        if self.names.trials is not None or self.event in (1, "1"):
            return str(self.names.outcome)
        return f"{self.names.outcome} = {self.event}"


def encode_groups(values: pd.Series) -> tuple[np.ndarray, pd.Index, GroupKind]:
    """Return each row's code, the labels in their natural order, and the kind of that order."""
    codes, uniques = pd.factorize(values, sort=True)
    if len(uniques) > MAX_GROUPS:
        raise ValueError(
            f"Column {values.name!r} has {len(uniques):,} groups; the limit is {MAX_GROUPS:,}. "
            "If it identifies people or sessions, pass it as cluster."
        )
    uniques = uniques.map(format_cell) if uniques.dtype.kind == "M" else uniques
    labels = pd.Index(uniques.tolist(), tupleize_cols=False)
    is_numeric = labels.dtype.kind in "iuf"
    if isinstance(values.dtype, pd.CategoricalDtype):
        if not values.dtype.ordered:
            return codes, labels, "unordered"
        if not (is_numeric and labels.is_monotonic_increasing):
            return codes, labels, "ordered"
    if labels.dtype.kind == "f":
        # One missing value turns a column of integers into floats.
        numbers = to_floats(pd.Series(labels, name=values.name))
        if (numbers % 1 == 0).all() and abs(numbers).max() < 2**53:
            labels = labels.astype(int)
    return codes, labels, "numeric" if is_numeric else "unordered"


def find_group_code(groups: pd.Index, label: Any, parameter: str) -> int:
    """Return the index of `label` in `groups`. 125 and "125" name the same group."""
    labels = groups.tolist()
    label = format_cell(label) if isinstance(label, date) else label
    if label in labels:
        return labels.index(label)
    if str(label) in (texts := list(map(str, labels))):
        return texts.index(str(label))
    raise ValueError(
        f"{parameter} names the group {label!r}, which does not occur. "
        f"{suggest_names(label, labels)}"
    )


def resolve_cutoffs(
    groups: pd.Index, rule: Rule | None, x_scale: XScale = NUMERIC_SCALE
) -> np.ndarray:
    """Return the rule's cutoff for each group; NaN for a group that it does not name."""
    if not isinstance(rule, Mapping | pd.Series):
        return np.full(len(groups), np.nan if rule is None else _parse_cutoff(rule, x_scale))
    if groups.tolist() == [POOLED_LABEL] != list(rule.keys()):
        raise ValueError("rule has a value for each group, but no group column is given.")
    cutoffs = np.full(len(groups), np.nan)
    for label, value in rule.items():
        cutoffs[find_group_code(groups, label, "rule")] = _parse_cutoff(value, x_scale)
    return cutoffs


def _parse_cutoff(value: Any, x_scale: XScale) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and abs(value) != np.inf
    if not is_number and not (x_scale.is_date and pd.api.types.is_scalar(value)):
        error = ValueError if np.isscalar(value) else TypeError
        shown = repr(value) if np.isscalar(value) else type(value).__name__
        raise error(f"rule must be a number, or a mapping from group to number; not {shown}.")
    return float(x_scale.encode(value, "rule")[0])
