"""Draw arrays and frames, with a panel for each group. Results' `plot` methods call this layer."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from analysis import style
from analysis.core.validation import check_type
from analysis.switch.cells import Cells, GroupLabels, Rule, find_group_code, resolve_cutoffs

MAX_PANELS = 12
MAX_POINTS = 2_000  # in a panel
MAX_SHARES = 40  # in a panel; more values of x are binned
_INVERSE_GOLDEN_RATIO = 0.6180339887


class CurveTable(NamedTuple):
    table: pd.DataFrame  # by group and x: probability and, if there is a `level`, lower and upper
    label: str | None
    is_empirical: bool
    level: float | None = None


class Panels:
    """A figure's grid. Iterate for each panel's axes and group code, then call `finish_figure`.

    `groups` are the labels to show; by default the first 12.
    """

    @style.apply_style
    def __init__(self, cells: Cells, groups: GroupLabels = None) -> None:
        self.cells, self._is_truncated = cells, groups is None and len(cells.groups) > MAX_PANELS
        labels = [groups] if np.isscalar(groups) else groups
        labels = cells.groups[:MAX_PANELS] if labels is None else labels
        check_type("groups", labels, Collection, "a list of group labels")
        if not 0 < len(labels) <= MAX_PANELS:
            raise ValueError(f"groups must name 1 to {MAX_PANELS} groups, not {len(labels)}.")
        self.codes = [find_group_code(cells.groups, label, "groups") for label in labels]
        count = len(self.codes)
        column_count = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
        row_count = math.ceil(count / column_count)
        height = 0.9 + row_count * (2.3 if row_count == 1 else 1.7)
        width = style.PAGE_WIDTH if column_count > 1 else 6.0
        self.figure = style.Figure(figsize=(width, height))
        grid = self.figure.subplots(
            row_count, column_count, sharex=True, sharey=True, squeeze=False
        )
        self.axes = list(grid.ravel()[:count])
        self._unused_axes = list(grid.ravel()[count:])
        for index, axes in enumerate(self._unused_axes, start=count):
            axes.set_axis_off()
            grid.flat[index - column_count].tick_params(labelbottom=True)
        tick_count = {1: 7, 2: 5, 3: 4}.get(column_count, 3)
        grid[0, 0].xaxis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 5, 10]))
        if cells.x_scale.is_date:
            for axes in grid.flat if column_count > 2 else ():
                axes.tick_params(axis="x", labelrotation=90)
            locator = AutoDateLocator(minticks=2, maxticks=7)  # fewer leave it without an interval
            grid[0, 0].xaxis.set_major_locator(locator)
            grid[0, 0].xaxis.set_major_formatter(ConciseDateFormatter(locator))
        if cells.names.group is not None:
            max_length = (78 if column_count < 4 else 60) // column_count
            for axes, code in self:
                title = f"{cells.names.group} {cells.groups[code]}"
                if len(title) > max_length:
                    title = _truncate_label(cells.groups[code], max_length)
                axes.set_title(style.literal(title), y=1)

    def __iter__(self) -> Iterator[tuple[Axes, int]]:
        return zip(self.axes, self.codes, strict=True)

    def finish_figure(self, ylabel: str, xlabel: str | None = None) -> style.Figure:
        """Label the axes, and collect the panels' labelled artists in one legend."""
        figure, xlabel = self.figure, style.literal(xlabel or self.cells.names.x)
        if self._is_truncated:
            xlabel += f"  (first {len(self.codes)} of {len(self.cells.groups):,} groups)"
        figure.supxlabel(xlabel)
        figure.supylabel(style.literal(ylabel))
        handles = {
            label: handle
            for axes in figure.axes
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if self._unused_axes:
            legend = self._unused_axes[-1].legend(handles.values(), handles.keys(), loc="center")
            legend.set_in_layout(False)
        elif handles:
            figure.legend(handles.values(), handles.keys(), loc="outside right center")
        return figure


@style.apply_style
def plot_choices(cells: Cells, rule: Rule | None, groups: GroupLabels) -> style.Figure:
    panels, counts, slices = Panels(cells, groups), cells.counts, cells.slices
    is_sampled = np.bincount(cells.group_codes, cells.trials).max() > MAX_POINTS
    label = "Sample of choices" if is_sampled else "Choice"
    for axes, code in panels:
        x, ends = cells.x[slices[code]], np.cumsum(counts[:, slices[code]])
        point_count = int(min(ends[-1], MAX_POINTS))
        ranks, is_dense = np.arange(point_count), point_count > 300
        flat_indices = np.searchsorted(ends, (ranks + 0.5) * ends[-1] / point_count)
        outcomes, x_indices = np.divmod(flat_indices, len(x))
        # A low-discrepancy sequence needs no seed; squaring it avoids stripes.
        y = outcomes + 0.4 * (ranks ** (1 + is_dense) * _INVERSE_GOLDEN_RATIO % 1 - 0.5)
        axes.plot(x[x_indices], y, "o", ms=1.4 if is_dense else 2.6, mew=0, alpha=0.6, label=label)
        axes.set(yticks=[0, 1], yticklabels=["No", "Yes"], ylim=(-0.35, 1.35))
    _draw_rule(panels, rule)
    return panels.finish_figure(cells.event_label)


@style.apply_style
def plot_curves(
    cells: Cells,
    curves: Sequence[CurveTable],
    rule: Rule | None,
    groups: GroupLabels,
    candidates: tuple[str, pd.DataFrame] | None = None,
) -> style.Figure:
    """Plot curves over the shares and, beneath them, a labelled table of `switch_points`."""
    panels = Panels(cells, groups)
    draw_shares(panels)
    for curve, line_style in zip(curves, cycle_line_styles(), strict=False):
        _draw_curve(panels, curve, {"color": "0.2"} if candidates else line_style)
    if candidates:
        _draw_candidates(panels, *candidates)
    _draw_rule(panels, rule)
    return panels.finish_figure(f"Probability of {cells.event_label}")


@style.apply_style
def plot_roc(curves: Mapping[str, tuple[pd.DataFrame, float]]) -> style.Figure:
    """Plot named pairs of an ROC table and its AUC."""
    figure, axes = style.subplots(width=4.4, height=4.4)
    axes.plot([0, 1], [0, 1], color=style.GREY, lw=0.6)
    for (name, (table, auc)), line_style in zip(curves.items(), cycle_line_styles(), strict=False):
        label = f"{style.literal(name)}, AUC {auc:.3f}"
        axes.plot(table.false_positive_rate, table.true_positive_rate, label=label, **line_style)
    axes.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    axes.legend(loc="lower right")
    return figure


def cycle_line_styles() -> Iterator[dict[str, Any]]:
    for colour, dashes in zip(cycle(style.COLOURS), cycle(style.DASHES)):
        yield {"color": colour, "ls": dashes}


def draw_shares(panels: Panels) -> None:
    """Draw the observed shares, as markers whose area grows with the number of choices."""
    cells, slices, shares = panels.cells, panels.cells.slices, []
    for code in panels.codes:
        x, successes, trials = (v[slices[code]] for v in (cells.x, cells.successes, cells.trials))
        if len(x) > MAX_SHARES:
            bin_count = int(np.clip(trials.sum() // 10, 10, MAX_SHARES))
            ranks = np.cumsum(trials) - trials
            bins = np.unique(ranks * bin_count // trials.sum(), return_inverse=True)[1]
            x, successes, trials = (np.bincount(bins, v) for v in (x * trials, successes, trials))
            x = x / trials
        shares.append((x, successes / trials, trials))
    max_trials = max(trials.max() for _, _, trials in shares)
    for (axes, _), (x, share, trials) in zip(panels, shares, strict=True):
        area = 3 + min(max_trials, 27) * trials / max_trials
        axes.scatter(x, share, area, color="0.62", lw=0, label="Observed share", zorder=1.5)
        axes.set(ylim=(-0.05, 1.05), yticks=[0, 0.5, 1])


def _draw_curve(panels: Panels, curve: CurveTable, line_style: dict[str, Any]) -> None:
    """Draw each group's curve in its panel, or a pooled curve in all."""
    tables = [table for _, table in curve.table.groupby("group", sort=False)]
    label = curve.label and style.literal(curve.label)
    for axes, code in panels:
        table = tables[code if len(tables) > 1 else 0]
        # Shares exist only at a group's own x. A gap in a smooth curve means no data nearby.
        table = table.dropna(subset="probability") if curve.is_empirical else table
        axes.plot(table.x, table.probability, label=label, **line_style)
        if curve.level is not None:
            band_label = f"{label},\n{100 * curve.level:g}% band"
            band_style = {"color": line_style["color"], "alpha": 0.18, "lw": 0}
            axes.fill_between(table.x, table.lower, table.upper, label=band_label, **band_style)


def _draw_candidates(panels: Panels, label: str, table: pd.DataFrame, y: float = -0.11) -> None:
    for axes, code in panels:
        estimate, bounds = table["estimate"][code], table.loc[code].reindex(["lower", "upper"])
        axes.plot([estimate] * 2, [y, 1], color=style.BLUE, lw=0.8, ls="dotted")
        axes.plot(bounds.astype(float), [y, y], color=style.BLUE, lw=1.8, solid_capstyle="butt")
        axes.plot(estimate, y, "o", color=style.BLUE, label=label)
        axes.set_ylim(-0.19, 1.05)


def _draw_rule(panels: Panels, rule: Rule | None) -> None:
    cutoffs = resolve_cutoffs(panels.cells.groups, rule, panels.cells.x_scale)
    for axes, code in panels:
        if not np.isnan(cutoffs[code]):
            axes.axvline(cutoffs[code], color=style.BLACK, lw=1, ls=(0, (5, 2)), label="Rule")


def _truncate_label(label: object, max_length: int) -> str:
    """Elide the middle of a long label, because groups often differ only at one end."""
    text, half = " ".join(str(label).split()), (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[-half:]}"
