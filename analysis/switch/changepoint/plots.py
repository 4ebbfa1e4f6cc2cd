"""Plots of fitted switches and of planned studies, from arrays and frames."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from analysis import style
from analysis.switch.cells import Cells
from analysis.switch.drawing import MAX_SHARES, GroupLabels, Panels

type Limits = tuple[float, float] | None


class GroupCurve(NamedTuple):
    """What is drawn for one group."""

    counts: Sequence[np.ndarray]  # sorted x, events and trials
    curve: Sequence[np.ndarray]  # x and probability, and optionally the band's lower and upper end
    switches: np.ndarray  # a row (estimate, lower, upper) for each
    rules: np.ndarray
    note: str


@style.apply_style
def plot_groups(
    cells: Cells,
    get_curve: Callable[[int], GroupCurve],
    level: float,
    groups: GroupLabels,
    ax: Axes | None = None,
    overlay: bool = False,
    labels: tuple[str | None, str | None] = (None, None),
    limits: tuple[Limits, Limits] = (None, None),
) -> Any:
    """Draw a panel for each group or, with `ax` or `overlay`, all groups in one."""
    panels = Panels(cells, groups)
    curves = {code: get_curve(code) for code in panels.codes}
    extent = np.concatenate([[*c.counts[0][[0, -1]], *c.rules] for c in curves.values()])
    margin = 0.04 * (np.nanmax(extent) - np.nanmin(extent)) or 1
    xlim = limits[0] or (np.nanmin(extent) - margin, np.nanmax(extent) + margin)
    xlabel, ylabel = labels[0] or cells.names.x, labels[1] or f"Share of {cells.event_label}"
    if ax is None and not overlay:
        for axes, code in panels:
            _draw_group(axes, curves[code], level, xlim)
            axes.set_title(f"{axes.get_title()}\n{curves[code].note}".strip(), y=1)
            axes.set(xlim=xlim, ylim=limits[1] or (-0.1, 1.05))
        return panels.finish_figure(ylabel, str(xlabel))
    ax, is_overlay = ax or style.subplots(width=6.0)[1], len(curves) > 1
    for row, (code, colour) in enumerate(zip(curves, cycle(style.COLOURS))):
        name = style.literal(cells.groups[code]) if is_overlay else None
        _draw_group(ax, curves[code], level, xlim, colour, name, row)
    ax.set(xlim=xlim, ylim=limits[1] or (-0.06 - 0.04 * len(curves), 1.05))
    if cells.x_scale.is_date:
        ax.xaxis_date()
    ax.set(xlabel=style.literal(xlabel), ylabel=style.literal(ylabel))
    ax.set_yticks([tick for tick in ax.get_yticks() if max(ax.get_ylim()[0], 0) <= tick <= 1])
    title = style.literal(cells.names.group) if is_overlay else None
    ax.legend(title=title, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax.get_figure(root=True)


def bin_shares(counts: Sequence[np.ndarray], cuts: np.ndarray) -> np.ndarray:
    """Return the rows mean x, share and trials, for bins that never straddle one of `cuts`."""
    x, events, trials = counts
    starts = np.flatnonzero(np.diff(x, prepend=-np.inf))
    if len(starts) > MAX_SHARES:
        bin_count = int(np.clip(trials.sum() // 10, 10, MAX_SHARES))
        ranks = x[np.cumsum(trials).searchsorted(np.arange(bin_count) * trials.sum() / bin_count)]
        starts = np.unique(x.searchsorted(np.append(ranks, cuts)) % len(x))
    moments, events, trials = np.add.reduceat([x * trials, events, trials], starts, axis=1)
    return np.array([moments / trials, events / trials, trials])


def _draw_group(
    axes: Axes,
    group: GroupCurve,
    level: float,
    xlim: tuple[float, float],
    colour: str = style.BLUE,
    name: str | None = None,
    row: int = 0,
) -> None:
    """Draw one group. In an overlay it has a `name`, and its intervals lie in their own `row`."""

    def mark(label: str, own_colour: str = colour) -> dict[str, Any]:
        return {"color": colour} if name else {"color": own_colour, "label": label}

    x, shares, trials = bin_shares(group.counts, np.append(group.switches[:, 0], group.rules))
    areas = 3 + 22 * trials / trials.max()
    axes.scatter(x, shares, areas, alpha=0.6, lw=0, **mark("Observed share", style.GREY))
    x, probability, *band = group.curve
    if band:
        axes.fill_between(x, band[0], band[1], alpha=0.18, lw=0, **mark(f"{100 * level:g}% band"))
    axes.plot(x, probability, color=colour, label=name or "Fitted curve")
    y = -0.05 - 0.04 * row
    for estimate, *bounds in group.switches:
        axes.plot(np.clip(bounds, *xlim), [y, y], lw=2, **mark(f"{100 * level:g}% interval"))
        axes.plot(estimate, y, "o", markerfacecolor="white", **mark("Estimate"))
    for rule in group.rules[~np.isnan(group.rules)]:
        axes.axvline(rule, ls="dashed", lw=1, **mark("Rule", style.VERMILION))


@style.apply_style
def plot_distribution(table: pd.DataFrame, level: float, rule: float, xlabel: str) -> style.Figure:
    """Plot the share of people who have switched by each x."""
    figure, axes = style.subplots(width=5.0)
    label = f"{100 * level:g}% band"
    axes.fill_between(table.x, table.lower, table.upper, alpha=0.18, lw=0, label=label)
    axes.plot(table.x, table.share, marker="o" if len(table) <= MAX_SHARES else "")
    if not np.isnan(rule):
        axes.axvline(rule, color=style.VERMILION, ls="dashed", lw=1, label="Rule")
    axes.set(xlabel=style.literal(xlabel), ylabel="Share who have switched", ylim=(-0.03, 1.03))
    axes.legend()
    return figure


@style.apply_style
def plot_plan(table: pd.DataFrame, aims: dict[str, str], level: float) -> style.Figure:
    """Plot the power of each test in `aims`, and the interval's width, by participants."""
    figure, (power, width) = style.subplots(1, 2, height=2.8, sharex=True)
    for (column, aim), marker in zip(aims.items(), "os^DvPX", strict=False):
        power.plot(table.participants, table[column], marker=marker, label=f"To {aim}")
    power.axhline(0.8, color=style.GREY, ls="dotted", lw=0.8)
    power.set(ylim=(-0.03, 1.03), ylabel="Power")
    width.plot(table.participants, table.interval_width, marker="o", color=style.BLACK)
    width.set(ylim=(0, None), ylabel=f"Mean width of the {100 * level:g}% interval")
    ticks = table.participants[:: 1 + len(table) // 8]
    for axes in (power, width):
        axes.set(xscale="log", xlabel="Participants")
        axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
        axes.minorticks_off()
    figure.legend(loc="outside lower center", ncols=3)
    return figure
