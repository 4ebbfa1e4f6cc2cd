"""The plot of a maximum score fit."""

from typing import Any

import numpy as np
import pandas as pd

from analysis import style
from analysis.core.formulas import to_dense
from analysis.maxscore.sample import BinarySample, find_best_intercept

MAX_SURFACE_ROWS = 10_000  # the surface of a larger sample is that of a fixed subsample


@style.apply_style
def plot_score_surface(
    sample: BinarySample, params: pd.Series, term_indices: list[int], unit: int, event_text: str
) -> style.Figure:
    """Plot the score over one or two coefficients, and the share of events along the index."""
    estimates, names = params.to_numpy(), params.index.map(style.literal)
    figure, (left, right) = style.subplots(1, 2, height=3.1, width_ratios=(1.1, 1))
    grids, scores = compute_score_surface(sample, estimates, term_indices)
    labels = [
        "Intercept" if term == sample.intercept_index else f"Coefficient of {names[term]}"
        for term in term_indices
    ]
    is_count = sample.weights is None and sample.quantile == 0.5
    score_label = "Classified correctly (%)" if is_count else "Weighted score (%)"
    point = estimates[term_indices]
    if len(term_indices) == 2:
        # Clipping the lowest quarter leaves more of the colour map for scores near the maximum.
        mesh = left.pcolormesh(*grids, scores.T, vmin=np.quantile(scores, 0.25), rasterized=True)
        figure.colorbar(mesh, ax=left, label=score_label, extend="min")
        left.plot(*point, "o", color=style.VERMILION, markeredgecolor="white", ms=6)
    else:
        left.plot(grids[0], scores, drawstyle="steps-mid")
        left.axvline(point[0], color=style.VERMILION, linestyle="dashed")
        labels.append(score_label)
    left.set(title="The score around the estimate", xlabel=labels[0], ylabel=labels[1])
    left.locator_params(nbins=5)
    _plot_event_shares(right, sample, estimates)
    right.set_xlabel(f"Index, in units of {names[unit]}")
    right.set_ylabel(style.literal(f"Share with {event_text}"))
    return figure


def compute_score_surface(
    sample: BinarySample, estimates: np.ndarray, term_indices: list[int]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return a grid for each term, and the score on their product, in percent.

    Other slopes stay at their estimates. The intercept, unless it is varied, is profiled out.
    """
    matrix, gains = sample.regressors, sample.gains
    if gains.size > MAX_SURFACE_ROWS:
        rows = np.random.default_rng(0).choice(gains.size, MAX_SURFACE_ROWS, replace=False)
        matrix, gains = matrix[rows], gains[rows]
    index, varied = matrix @ estimates, to_dense(matrix[:, term_indices])
    index_radius = 8 * gains.size ** (-1 / 3) * _estimate_scale(index)
    radii = [index_radius / _estimate_scale(column) for column in varied.T]
    if sample.intercept_index in term_indices and len(term_indices) == 2:
        axis = term_indices.index(sample.intercept_index)  # the best intercept moves with the slope
        radii[axis] = index_radius + radii[1 - axis] * abs(np.median(varied[:, 1 - axis]))
    offsets = np.outer(radii, np.linspace(-1, 1, 41 if len(term_indices) == 2 else 401))
    is_profiled = sample.intercept_index not in (None, *term_indices)

    def compute_gain(offset: np.ndarray) -> float:
        shifted = index + varied @ offset
        return find_best_intercept(shifted, gains)[1] if is_profiled else gains @ (shifted >= 0)

    totals = np.apply_along_axis(compute_gain, 0, np.meshgrid(*offsets, indexing="ij"))
    scores = 100 * (totals - gains[gains < 0].sum()) / np.abs(gains).sum()
    return list(estimates[term_indices, None] + offsets), scores


def _estimate_scale(values: np.ndarray) -> float:
    """Estimate the standard deviation robustly, from the central 90%; 1 for a constant."""
    low, high = np.quantile(values, [0.05, 0.95])
    return float((high - low) / 3.3 or values.std() or 1)


def _plot_event_shares(axes: Any, sample: BinarySample, estimates: np.ndarray) -> None:
    index, weights = sample.regressors @ estimates, sample.normalized_weights
    bin_count = int(np.clip(index.size // 40, 4, 20))
    bins = np.searchsorted(np.quantile(index, np.arange(1, bin_count) / bin_count), index)
    masks = [bins == code for code in np.unique(bins)]
    shares = [np.average(sample.y[mask], weights=weights[mask]) for mask in masks]
    axes.axhline(sample.threshold, color=style.GREY, linewidth=0.7, linestyle="dotted")
    axes.axvline(0, color=style.GREY, linewidth=0.7, linestyle="dotted")
    axes.plot([np.median(index[mask]) for mask in masks], shares, "o-")
    axes.set(title="Events along the index", ylim=(-0.03, 1.03))
