"""Load the choices of notebooks 01-04: the stand-in for Thomas (2016), or a user's file."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from matplotlib.axes import Axes

from analysis.io.datasets import load
from analysis.io.reader import read_table
from analysis.style import Figure
from analysis.switch import drawing, rules
from analysis.switch.cells import resolve_cutoffs
from analysis.switch.choices import Choices, describe_groups
from analysis.switch.scale import encode_x
from analysis.workflow.exhibits import Exhibits

_PAPER, _STAMP = "thomas2016", "Stand-in data, not the paper's"
COLUMNS = {"outcome": "participate", "x": "crate", "group": "income", "cluster": "group_period"}
THEORY = {125: 20, 275: 35, 640: 56, 700: 58, 1500: 75}  # Table 15's cutoff rate for each income


class GroupPanels(dict[Any, Axes]):
    """A figure's Matplotlib axes by group label, for the first 12 groups."""

    def __init__(self, panels: drawing.Panels, ylabel: str, xlabel: str) -> None:
        labels = panels.cells.groups.tolist()
        super().__init__({labels[code]: axes for axes, code in panels})
        self._finish_figure = partial(panels.finish_figure, ylabel, xlabel)

    @cached_property
    def figure(self) -> Figure:
        """The finished figure. Its one legend has the artists that were labelled by first use."""
        return self._finish_figure()


class Study:
    """The result of `load_study`. docs/thomas-notebooks.md describes each attribute."""

    def __init__(self, choices: Choices, rule: Any, exhibits: Exhibits) -> None:
        self.choices, self.exhibits = choices, exhibits
        self.is_stand_in = isinstance(exhibits, _StandInExhibits)
        self.paper = exhibits if self.is_stand_in else _DisabledExhibits(_PAPER, published=False)
        self.rule = _resolve_rule(choices, rule).to_dict()
        self.direction = rules.resolve_direction(choices)
        self.x_name = str(choices.names.x)
        self.x_label = "Contribution rate (%)" if self.is_stand_in else self.x_name
        self.group_name = str(choices.names.group) if choices.grouped else "Group"
        rows = pd.DataFrame({"group": choices.groups[choices.group_codes], "x": choices.x})
        rows["yes"], rows["trials"] = choices.successes.astype(int), choices.trials.astype(int)
        self.rows = rows.assign(cluster=choices.cluster_codes)

    def create_panels(self, ylabel: str | None = None, xlabel: str | None = None) -> GroupPanels:
        """Create a panel for each group. Without `ylabel`, it shows the observed shares of yes."""
        panels = drawing.Panels(self.choices.cells)
        if ylabel is None:
            drawing.draw_shares(panels)
        return GroupPanels(panels, ylabel or "Probability of yes", xlabel or self.x_label)

    def find_best_rule(self, direction: rules.Direction) -> dict[Any, float]:
        """Find each group's cutoff that predicts the most choices correctly."""
        return rules.find_best_rule(self.choices, direction)

    def describe_groups(self, labels: Iterable[Any]) -> str:
        """Return text such as " where income is 125"; empty without a group column."""
        return describe_groups(self.choices, labels)


class _StandInExhibits(Exhibits):
    """Keeps each table that it shows, to compare it with the published table of that name."""

    @cached_property
    def _uncompared(self) -> dict[str, Any]:
        return {}

    def table(self, name: str, table: Any, caption: str, **options: Any) -> None:
        super().table(name, table, caption, **options)
        self._uncompared[name] = table

    def compare(self, exhibit: str, values: Any = None, **options: Any) -> None:
        shown = self._uncompared.pop(exhibit, {})
        super().compare(exhibit, shown if values is None else values, **options)

    def ledger(self, exhibit: str | None = None) -> None:
        for name in list(self._uncompared) if exhibit is None else ():
            self.compare(name)
        super().ledger(exhibit)


class _DisabledExhibits(Exhibits):
    """Displays and saves nothing: the paper's exhibits do not apply to a user's file."""

    def _ignore_call(self, *args: Any, **kwargs: Any) -> None:
        pass

    figure = table = say = erratum = critique = compare = ledger = _ignore_call


def load_study(
    data: str | Path | pd.DataFrame | None = None,
    columns: Mapping[str, Any] | None = None,
    read_options: Mapping[str, Any] | None = None,
    *,
    event: Any = None,
    rule: Any = None,
    stand_in_rule: Mapping[int, float] = THEORY,
) -> Study:
    """Load the choices that notebooks 01-04 analyse.

    Parameters
    ----------
    data : str, pathlib.Path or pandas.DataFrame, optional
        A file or a table of choices; by default, the stand-in for the paper's experiment.
    columns : mapping, optional
        The column names for `outcome`, `x`, `group`, `cluster` and `trials`, as in `Choices`.
    read_options : mapping, optional
        Options of `read_table`. Here and in `columns`, values of None are ignored.
    event : optional
        The label of the outcome that counts as yes, unless that is 1, True or yes.
    rule : float or mapping, optional
        One cutoff, or a cutoff for each group.
    stand_in_rule : mapping
        The rule that applies to the stand-in if `rule` is None.

    Returns
    -------
    Study
        The choices, the rule and the exhibits. Dates in x and in `rule` become days since the
        first date.

    Examples
    --------
    >>> load_study().rule[640]
    56.0
    """
    if isinstance(rule, str):  # plain papermill passes a mapping as text
        rule = yaml.safe_load(rule)
    options = _drop_none({**(columns or {}), "event": event})
    read_options = _drop_none(read_options)
    if data is None:
        for name, value in (options | read_options).items():
            if value != COLUMNS.get(name):
                raise ValueError(f"{name}={value!r} has no effect without data, the file to read.")
        choices, rule = Choices(load("topup"), **COLUMNS), stand_in_rule if rule is None else rule
        return Study(choices, rule, _StandInExhibits(_PAPER, stamp=_STAMP))
    exhibits = Exhibits(_PAPER, published=False)
    frame = data if isinstance(data, pd.DataFrame) else read_table(data, **read_options)
    choices = _build_choices(frame, options)
    if choices.row_report.notice:
        exhibits.say(f"File: {choices.row_report.notice}")
    if choices.x_scale.is_date:
        choices, rule = _convert_to_days(frame, choices, rule, options)
    return Study(choices, rule, exhibits)


def describe_test(p_value: float, hypothesis: str) -> str:
    """Return text such as "rejects `hypothesis` at the 5% level (p = 0.012)"."""
    if np.isnan(p_value):
        return "cannot be computed on these choices"
    verb = "rejects" if p_value < 0.05 else "does not reject"
    shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3g}"
    return f"{verb} {hypothesis} at the 5% level ({shown})"


def _drop_none(options: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (options or {}).items() if value is not None}


def _build_choices(data: pd.DataFrame, options: dict[str, Any]) -> Choices:
    for name in ("outcome", "x"):
        if name not in options:
            known = ", ".join(map(str, data.columns[:20]))
            raise ValueError(f"With data, set {name} to one of its columns: {known}.")
    choices = Choices(data, **options)
    if choices.successes.sum() in (0, choices.nobs):
        raise ValueError(f"Column {choices.names.outcome!r} has one outcome only: no switch.")
    return choices


def _resolve_rule(choices: Choices, rule: Any) -> pd.Series:
    """Return the cutoffs of the groups that have one, by label."""
    cutoffs = resolve_cutoffs(choices.groups, rule, choices.x_scale)
    return pd.Series(cutoffs, choices.groups).dropna()


def _convert_to_days(
    data: pd.DataFrame, choices: Choices, rule: Any, options: dict[str, Any]
) -> tuple[Choices, Any]:
    """Count x and the rule in days since the first date: the paper's measures need an origin."""
    origin = np.floor(choices.x.min())
    name = f"days since {choices.x_scale.format_value(origin)}"
    days = encode_x(data[choices.names.x])[0] - origin
    rule = None if rule is None else _resolve_rule(choices, rule) - origin
    return Choices(data.assign(**{name: days}), **options | {"x": name}), rule
