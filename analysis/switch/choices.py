"""Binary choices along a number x, validated once for every estimator."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from analysis.core import columns
from analysis.core.inference import is_positive_definite
from analysis.core.results import Result, Summary, make_read_only
from analysis.core.rows import RowReport, prepare_rows
from analysis.core.validation import check_type, format_values
from analysis.switch.cells import POOLED_LABEL, Cells, ColumnNames, GroupKind, Rule, encode_groups
from analysis.switch.scale import XScale, encode_x
lazy from analysis.style import Figure
lazy from analysis.switch import drawing

MAX_COVARIATE_LABELS = 50
MAX_TRIALS = 10**12  # sums of counts stay exact in floating point


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Choices(Result):
    """Binary choices along a number x: the validated input of every switch-point method.

    Rows with a missing value or with no trials are left out, and counted in `left_out`.

    Parameters
    ----------
    data : pandas.DataFrame
        A row for each choice or, with `trials`, for each count of choices.
    outcome : str
        The column of 0/1, True/False or yes/no; of any two labels, with `event`; or of counts of
        events, with `trials`.
    x : str
        The column of numbers or dates along which choices may switch.
    group : str or list of str, optional
        A column whose values each get their own curve; at most 1,000. With several columns, each
        combination that occurs is a group, labelled by a tuple.
    cluster : str, optional
        A column whose equal values mark dependent rows, such as those of one person.
    event : optional
        The label of `outcome` that counts as the event, unless that is 1, True or yes.
    trials : str, optional
        The column with the number of choices in each row.
    covariates : list of str, optional
        Columns that `find_switch` and `estimate_jump` adjust for; the other methods refuse them.
        A column of labels gives an indicator for each label but the first.

    Attributes
    ----------
    x, successes, trials : numpy.ndarray
        Each row's x, count of events and count of choices. All arrays are read-only.
    x_scale : XScale
        Converts between `x` and the column's values. Dates are days since 1970 in `x`.
    group_codes, cluster_codes : numpy.ndarray
        Each row's index into `groups`, and its cluster. Without `cluster`, each row is one.
    covariates : numpy.ndarray
        A column for each of `covariate_names`.
    groups : pandas.Index
        The groups' labels, in their natural order.
    index : pandas.Index
        The labels in `data` of the rows in use.
    row_report : RowReport
        The counts of rows used and left out, and of clusters.

    Examples
    --------
    >>> data = an.load("topup")
    >>> choices = an.Choices(data, outcome="participate", x="crate", group="income")
    >>> choices.groups.tolist()
    [125, 275, 640, 700, 1500]
    """

    x: np.ndarray
    successes: np.ndarray
    trials: np.ndarray
    group_codes: np.ndarray
    cluster_codes: np.ndarray
    covariates: np.ndarray
    covariate_names: tuple[str, ...]
    groups: pd.Index
    group_kind: GroupKind
    index: pd.Index
    names: ColumnNames
    event: Any
    row_report: RowReport
    x_scale: XScale

    def __init__(
        self,
        data: pd.DataFrame,
        *,
        outcome: Hashable,
        x: Hashable,
        group: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        event: Any = None,
        trials: Hashable | None = None,
        covariates: Sequence[Hashable] | None = None,
    ) -> None:
        columns.check_table(data)
        by_group = [
            _resolve_names(data, ColumnNames(outcome, x, name, cluster, trials))
            for name in _list_names(group) or [None]
        ]
        names, group_names = by_group[0], list(dict.fromkeys(each.group for each in by_group))
        adjusted = [columns.resolve_column_name(data, name) for name in _list_names(covariates)]
        if roles := {names.outcome, names.x, *group_names}.intersection(adjusted):
            raise ValueError(f"covariates holds {format_values(roles)}: the outcome, x or a group.")
        used = {name: data[name] for name in (*names, *group_names, *adjusted) if name is not None}
        successes, counts, event = encode_outcomes(
            used[names.outcome], used.get(names.trials), event
        )
        x_values, x_scale = encode_x(used[names.x])
        for name, values in (names.outcome, successes), (names.x, x_values):
            used[name] = pd.Series(values, data.index, copy=False).__finalize__(used[name])
        rows = prepare_rows(used, weights=names.trials, cluster=names.cluster)
        mask, row_count = rows.mask, rows.report.row_count
        group_codes, groups, group_kind = _encode_group_columns(rows.data, group_names)
        if len(group_names) > 1:
            names = names._replace(group=", ".join(map(str, group_names)))
        matrix, covariate_names = _encode_covariates(rows.data, adjusted, names.x, group_codes)
        vars(self).update(
            x=x_values[mask] + 0.0,  # -0.0 becomes 0.0
            successes=successes[mask],
            trials=counts[mask],
            group_codes=group_codes,
            cluster_codes=np.arange(row_count) if names.cluster is None else rows.cluster_codes,
            covariates=matrix,
            covariate_names=covariate_names,
            groups=groups,
            group_kind=group_kind,
            index=rows.data.index,
            names=names,
            event=event,
            row_report=rows.report,
            x_scale=x_scale,
        )
        self.__post_init__()
        if self.x.min() == self.x.max():
            value = x_scale.format_value(self.x[0])
            raise ValueError(f"Column {names.x!r} is {value} in every row; x must vary.")
        if not 1e-100 < (magnitude := np.abs(self.x).max()) < 1e100:
            raise ValueError(
                f"Column {names.x!r} reaches {magnitude:.3g} in absolute value; the limits are "
                "1e-100 and 1e100. Rescale it, or mark that value as missing."
            )

    def _replace(self, **changes: Any) -> Choices:
        result = object.__new__(Choices)
        vars(result).update({f.name: getattr(self, f.name) for f in fields(self)} | changes)
        result.__post_init__()
        return result

    def __len__(self) -> int:
        return len(self.x)

    @property
    def left_out(self) -> dict[str, int]:
        """The number of rows left out, by reason."""
        return dict(self.row_report.left_out)

    @property
    def nobs(self) -> int:
        """The number of choices, which exceeds the number of rows where rows hold counts."""
        return int(self.trials.sum())

    @property
    def n_clusters(self) -> int:
        """The number of clusters, or of rows if there is no cluster column."""
        return self.row_report.cluster_count if self.clustered else len(self)

    @property
    def clustered(self) -> bool:
        """Whether there is a cluster column."""
        return self.names.cluster is not None

    @property
    def grouped(self) -> bool:
        """Whether there is a group column."""
        return self.names.group is not None

    @cached_property
    def is_single_cluster(self) -> np.ndarray:
        """For each group, whether it lies within one cluster, so that its variance is unknown."""
        any_cluster = np.zeros(len(self.groups), np.intp)
        any_cluster[self.group_codes] = self.cluster_codes
        differs = self.cluster_codes != any_cluster[self.group_codes]
        is_single = np.bincount(self.group_codes, differs, len(self.groups)) == 0
        return make_read_only(is_single & self.clustered)

    @cached_property
    def cells(self) -> Cells:
        """The rows summed within each pair of group and x."""
        # Faster than np.lexsort, which sorts all groups' x together.
        parts = [rows[np.argsort(self.x[rows])] for rows in split_rows_by_group(self)]
        order = np.concatenate(parts)
        x, codes = self.x[order], np.arange(len(parts)).repeat([len(rows) for rows in parts])
        is_first = np.concatenate([[True], (x[1:] != x[:-1]) | (codes[1:] != codes[:-1])])
        inverse_indices = np.empty(len(x), np.intp)
        inverse_indices[order] = np.cumsum(is_first) - 1
        sums = [np.bincount(inverse_indices, values) for values in (self.successes, self.trials)]
        starts = np.searchsorted(codes[is_first], np.arange(len(parts) + 1))
        arrays = map(make_read_only, (codes[is_first], x[is_first], *sums, starts, inverse_indices))
        return Cells._make([*arrays, self.groups, self.names, self.event, self.x_scale])

    def pooled(self) -> Choices:
        """Drop the group column.

        Returns
        -------
        Choices
            The same rows, in one group.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
        >>> choices.pooled().groups.tolist()
        ['all']
        """
        groups, codes = pd.Index([POOLED_LABEL]), np.zeros(len(self), np.intp)
        names = self.names._replace(group=None)
        return self._replace(group_codes=codes, groups=groups, group_kind="unordered", names=names)

    def per_group(self) -> dict[Any, Choices]:
        """Split the rows by group.

        Returns
        -------
        dict of Choices
            Each group's rows by its label, with the clusters renumbered.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
        >>> choices.per_group()[125].nobs
        100
        """
        parts, ungrouped = {}, self._replace(group_codes=np.zeros(len(self), np.intp))
        for code, rows in enumerate(split_rows_by_group(self)):
            label = self.groups[[code]]
            parts[label.item()] = select_rows(ungrouped, rows)._replace(groups=label)
        return parts

    def tidy(self) -> pd.DataFrame:
        """Count each group's choices.

        Returns
        -------
        pandas.DataFrame
            `group`, `choices`, `events`, `share` (of events), `x_values` (how many are distinct),
            `x_min` and `x_max`.

        Examples
        --------
        >>> an.Choices(an.load("topup"), outcome="participate", x="crate").tidy().events.item()
        229
        """
        cells = self.cells
        trials = np.bincount(cells.group_codes, cells.trials)
        successes = np.bincount(cells.group_codes, cells.successes)
        return pd.DataFrame(
            {
                "group": self.groups,
                "choices": trials.astype(int),
                "events": successes.astype(int),
                "share": successes / trials,
                "x_values": np.diff(cells.starts),
                "x_min": self.x_scale.decode(cells.x[cells.starts[:-1]]),
                "x_max": self.x_scale.decode(cells.x[cells.starts[1:] - 1]),
            }
        )

    def summary(self) -> Summary:
        title = f"Choices of {describe_columns(self)}"
        return Summary(title, self.tidy(), get_facts(self), get_notes(self))

    def plot(self, *, rule: Rule | None = None, groups: Sequence[Any] | None = None) -> Figure:
        """Plot each choice against x, with vertical jitter.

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
        >>> figure = an.Choices(an.load("topup"), outcome="participate", x="crate").plot(rule=50)
        """
        return drawing.plot_choices(self.cells, rule, groups)


def check_choices(choices: Any, *, allow_covariates: bool = False) -> None:
    check_type("choices", choices, Choices, "an.Choices(data, outcome=..., x=...)")
    if choices.covariate_names and not allow_covariates:
        raise ValueError(
            "Only find_switch and estimate_jump adjust for covariates. For this method, build "
            f"an.Choices without {format_values(choices.covariate_names)}."
        )


def encode_outcomes(
    outcome: pd.Series, trials: pd.Series | None, event: Any
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Return each row's successes and trials (NaN if missing), and the event's label."""
    if trials is None:
        successes, event = columns.encode_events(outcome, event)
        return successes, np.ones(len(outcome)), event
    if event is not None:
        raise ValueError(f"event has no effect with trials: {outcome.name!r} counts the events.")
    successes, counts = columns.to_counts(outcome), columns.to_counts(trials)
    if excess := (successes > counts).sum():
        raise ValueError(f"{outcome.name!r} exceeds {trials.name!r} in {excess:,} of the rows.")
    if (total := np.nansum(counts)) > MAX_TRIALS:
        raise ValueError(f"{trials.name!r} sums to {total:.3g}; the limit is {MAX_TRIALS:.0e}.")
    return successes, counts, outcome.name


def split_rows_by_group(choices: Choices) -> list[np.ndarray]:
    """Return the indices of each group's rows."""
    order = np.argsort(choices.group_codes.astype(np.int16), kind="stable")  # a radix sort
    row_counts = np.bincount(choices.group_codes, minlength=len(choices.groups))
    return np.split(order, np.cumsum(row_counts)[:-1])


def select_rows(choices: Choices, rows: np.ndarray) -> Choices:
    """Select rows by index or by mask. `groups` is unchanged, so a group may have no rows."""
    cluster_codes, clusters = pd.factorize(choices.cluster_codes[rows])
    report = replace(choices.row_report, row_count=len(cluster_codes), left_out={})
    report = replace(report, cluster_count=len(clusters) * choices.clustered)
    names = "x", "successes", "trials", "group_codes", "covariates", "index"
    selected = {name: getattr(choices, name)[rows] for name in names}
    return choices._replace(**selected, cluster_codes=cluster_codes, row_report=report)


def get_facts(choices: Choices) -> dict[str, Any]:
    """Return a summary's lines about the data: the event, and the rows used and left out."""
    names = choices.names
    event = f"= {choices.event}" if names.trials is None else f"out of {names.trials}"
    facts = {"Event": f"{names.outcome} {event}"} | choices.row_report.get_facts()
    if choices.covariate_names:
        facts["Covariates"] = ", ".join(choices.covariate_names)
    return facts


def get_notes(choices: Choices) -> list[str]:
    """Return a summary's note on the groups that have one outcome only, if there are any."""
    labels = choices.groups[choices.tidy()["share"].isin([0, 1])]
    return [f"Only one outcome occurs{describe_groups(choices, labels)}."] if len(labels) else []


def describe_columns(choices: Choices) -> str:
    """Return text such as "participate along crate, by income"."""
    names = choices.names
    return f"{names.outcome} along {names.x}" + (f", by {names.group}" if choices.grouped else "")


def describe_groups(choices: Choices, labels: Iterable[Any]) -> str:
    """Return text such as " where income is 125"; empty without a group column."""
    return f" where {choices.names.group} is {format_values(labels)}" if choices.grouped else ""


class _GroupLabel(tuple[Any, ...]):
    """The values of several grouping columns. It prints, and can be typed, as "left, 3"."""

    def __str__(self) -> str:
        return ", ".join(map(str, self))


def _list_names(names: Any) -> list[Hashable]:
    is_list = isinstance(names, list | tuple | pd.Index)
    return list(names) if is_list else [] if names is None else [names]


def _encode_group_columns(
    data: pd.DataFrame, names: list[Hashable]
) -> tuple[np.ndarray, pd.Index, GroupKind]:
    if names == [None]:
        return np.zeros(len(data), np.intp), pd.Index([POOLED_LABEL]), "unordered"
    encoded = [encode_groups(data[name]) for name in names]
    if len(encoded) == 1:
        return encoded[0]
    keys = data.groupby(names, observed=True).ngroup().rename(", ".join(map(str, names)))
    rows = np.unique(combined := encode_groups(keys)[0], return_index=True)[1]
    labels = zip(*(each[codes[rows]].tolist() for codes, each, _ in encoded), strict=True)
    return combined, pd.Index([*map(_GroupLabel, labels)], tupleize_cols=False), "unordered"


def _encode_covariates(
    data: pd.DataFrame, names: Sequence[Hashable], x: Hashable, group_codes: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the covariates' matrix, of full rank beside x and the groups, and its labels."""
    encoded = {}
    for name in names:
        if data[name].dtype.kind in "biufmM":
            encoded[str(name)] = columns.to_floats(data[name])
            continue
        codes, labels = pd.factorize(data[name], sort=True)
        if not 1 < len(labels) <= MAX_COVARIATE_LABELS:
            raise ValueError(
                f"Covariate {name!r} must hold numbers, or 2 to {MAX_COVARIATE_LABELS} labels, but "
                f"holds {format_values(labels)}."
            )
        encoded |= {f"{name}[{labels[code]}]": codes == code for code in range(1, len(labels))}
    matrix = np.array([*encoded.values()], float).reshape(len(encoded), len(data)).T
    if encoded:
        table = pd.DataFrame(np.column_stack([data[x], matrix]))
        # Differences from a group's first row are exactly 0 for a constant, unlike from its mean.
        differences = (table - table.groupby(group_codes).transform("first")).to_numpy()
        products = differences.T @ differences
        for count, name in enumerate(encoded, start=2):
            if not is_positive_definite(products[:count, :count]):
                raise ValueError(
                    f"Covariate {name!r} is constant within each group, or is a linear function "
                    "of x and the covariates before it, so its effect cannot be estimated."
                )
    return matrix, tuple(encoded)


def _resolve_names(data: pd.DataFrame, requested: ColumnNames) -> ColumnNames:
    if requested.outcome is None or requested.x is None:
        raise TypeError("outcome and x must each be the name of one column, not None.")
    columns.check_column_names(**requested._asdict())
    names = {
        parameter: columns.resolve_column_name(data, name)
        for parameter, name in requested._asdict().items()
        if name is not None
    }
    pairs = [("outcome", other) for other in ("x", "group", "cluster", "trials")] + [("x", "group")]
    for first, second in pairs:
        if second in names and names[first] == names[second]:
            raise ValueError(f"{first} and {second} are both the column {names[first]!r}.")
    return ColumnNames(**names)
