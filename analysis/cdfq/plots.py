"""Figures of a regression for proportions, drawn from arrays and frames."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from analysis import style
from analysis.cdfq.diagnostics import Densities, generate_quasi_random

MAX_POINTS = 2_000
_BAR_WIDTH = 0.08  # of a bar for a point mass, relative to the range of the histogram
_TITLE_WIDTH = 90  # characters
_SHAPES = ("finite-tailed", "trimodal", "bimodal", "logit-logistic", "beta", "kumaraswamy")


@style.apply_style
def plot_fit(panels: dict[str, Densities], qq: pd.DataFrame | None, name: Hashable) -> style.Figure:
    """Draw the densities of the outcome `name` in panels, then any Q-Q plot."""
    count = len(panels) + (qq is not None)
    row_count, width = -(-count // 3), style.PAGE_WIDTH if panels else 3.5
    shape, height = (row_count, min(count, 3)), 0.5 + 2.5 * row_count
    figure, _ = style.subplots(*shape, height=height, width=width, sharey=qq is None)
    for unused in figure.axes[count:]:
        unused.remove()
    for axes, (title, densities) in zip(figure.axes, panels.items(), strict=False):
        _draw_densities(axes, densities, name)
        axes.set_title(style.literal(title))
    if panels:
        figure.supylabel("Density")
        figure.axes[0].legend()
    if qq is not None:
        axes, limits = figure.axes[-1], qq.expected.iloc[[0, -1]]
        axes.fill_between(qq.expected, qq.lower, qq.upper, color="0.88", lw=0)
        axes.plot(limits, limits, color=style.GREY, lw=0.8)
        axes.plot(qq.expected, qq.observed, ".", ms=3)
        axes.set(xlabel="Normal quantile", ylabel="Quantile residual")
    return figure


@style.apply_style
def plot_predictions(
    predictions: pd.DataFrame, x: pd.Series, y: pd.Series, levels: list[Any], held: list[str]
) -> style.Figure:
    """Draw `predictions`, indexed by x, over the data. `levels` is empty for a numeric x."""
    figure, axes = style.subplots(height=3.3)
    rows = np.linspace(0, len(x) - 1, min(len(x), MAX_POINTS)).round().astype(int)
    x_values, positions = x.to_numpy()[rows], np.arange(len(levels))
    if levels:
        jitter = 0.4 * (generate_quasi_random(len(rows)) - 0.5)
        x_values = pd.Index(levels).get_indexer(x_values) + jitter
        stride, width = 1 + len(levels) // 50, max(70 // len(levels), 20)
        labels = [style.literal(level, width) for level in levels]
        is_crowded = len(labels) * min(max(map(len, labels)), width) > 70
        axes.set_xticks(positions[::stride], labels[::stride], rotation=90 * is_crowded)
    axes.plot(x_values, y.iloc[rows], ".", color=style.GREY, alpha=0.35, mew=0)
    has_quantiles = "quantile" in predictions
    for p, curve in predictions.groupby("quantile") if has_quantiles else [(None, predictions)]:
        label = f"{p:g}" if has_quantiles else "Mean"
        if levels:
            errors = [curve.estimate - curve.lower, curve.upper - curve.estimate]
            axes.errorbar(positions, curve.estimate, errors, fmt="o", capsize=3, label=label)
        else:
            (line,) = axes.plot(curve.estimate, label=label)
            axes.fill_between(curve.index, curve.lower, curve.upper, fc=line.get_color(), alpha=0.2)
    axes.set(xlabel=style.literal(x.name), ylabel=style.literal(y.name))
    axes.set_title(style.literal(f"At {', '.join(held)}" if held else "", _TITLE_WIDTH), size=8)
    figure.legend(title="Quantile" * has_quantiles, loc="outside right center", reverse=True)
    return figure


@style.apply_style
def plot_influence(distances: pd.Series, unit_name: Hashable, identifiers: bool) -> style.Figure:
    """Draw the distances by rank: in label order, a position would identify a unit."""
    largest = distances.nlargest(MAX_POINTS)
    figure, axes = style.subplots(height=2.8)
    axes.vlines(np.arange(len(largest)) + 1, 0, largest, lw=0.8)
    if identifiers:
        axes.set_title(style.literal(f"Largest: {', '.join(map(str, largest.index[:3]))}", 80))
    axes.set_xlabel(f"{style.literal(unit_name or 'Row')}, ranked by influence")
    axes.set_ylabel("Cook's distance")
    axes.locator_params("x", integer=True)
    axes.set_ylim(bottom=0)
    return figure


@style.apply_style
def plot_ranking(ranking: pd.DataFrame) -> style.Figure:
    table = ranking.dropna().reset_index()
    figure, axes = style.subplots(height=0.9 + 0.13 * len(table), width=5.5)
    axes.hlines(table.index, 0, table.delta_aic, color=style.GREY, lw=0.4)
    for shape, color, marker in zip(_SHAPES, style.COLOURS, "o^sDPX", strict=False):
        if len(rows := table[table["shape"] == shape]):
            axes.plot(rows.delta_aic, rows.index, marker, color=color, label=shape, clip_on=False)
    for index, name in enumerate(table.family):  # tick labels take several times as long to draw
        axes.text(-0.9, index, name, ha="right", va="center_baseline", size=7)
    axes.set_xscale("symlog", linthresh=10)
    axes.set(xlim=(-0.5, max(10, 1.2 * table.delta_aic.max())), yticks=[])
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="AIC above the lowest (log scale past 10)", ylim=(len(table) - 0.3, -0.7))
    figure.legend(title="Shape", loc="outside right upper")
    return figure


def _draw_densities(axes: Any, densities: Densities, outcome_name: Hashable) -> None:
    heights, edges, curve, masses = densities
    axes.stairs(heights, edges, fill=True, color="0.82")
    (line,) = axes.plot(curve, label=curve.name)
    # A density may be infinite at the boundaries.
    top, limits = 1.08 * max(heights.max(), curve.iloc[3:-3].max()), edges[[0, -1]]
    # A point mass is a bar outside the histogram whose area is its share; a line marks the fit.
    width = _BAR_WIDTH * np.ptp(edges)
    for side, (label, observed, fitted) in enumerate(masses.itertuples()):
        if observed:
            center = limits[side] + (2 * side - 1) * 0.7 * width
            axes.bar(center, observed / width, width, color="0.62")
            axes.hlines(fitted / width, center - width / 2, center + width / 2, line.get_color())
            height = max(observed, fitted) / width
            axes.text(center, height, f"{100 * observed:.2g}%\n{label}\n", ha="center", size=7)
            top, limits[side] = max(top, 1.25 * height), 2 * center - limits[side]
    top = top if axes.get_autoscaley_on() else max(top, axes.get_ylim()[1])  # shared with a panel
    axes.set(xlabel=style.literal(outcome_name), xlim=limits, ylim=(0, top))
