"""The score as a maximum feasible subsystem problem, and the geometry of its hyperplanes.

Each distinct row is an inequality `normal @ point > 0`, which adds a gain if it is satisfied.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize

from analysis.maxscore.exact.sample import StandardizedSample, compute_whitening, normalize_rows

SCORE_TOLERANCE = 1e-10  # relative to the total weight; above the rounding error of a sum
TIE_BREAK_TOLERANCE = 1e-14  # the same for the perturbed score, whose differences are far smaller
MIN_TIE_TOLERANCE = 1e-12  # above the rounding error that repeated bisection accumulates
MAX_DENOMINATOR = 100  # a finer common divisor of the weights would not tighten a bound


class SubsystemProblem(NamedTuple):
    """Maximise `offset + sum(gains - multiplier * weights)` over the satisfied rows.

    The constraint `tau` requires `sum(weights)` over those rows to lie within
    `limits`. `gains` are those of the Lagrangian, so the score does not depend on `multiplier`,
    but bounds on `sum(gains)` are tightest near the optimal one. Without `tau`, the weights, limits
    and multiplier are 0.
    """

    normals: np.ndarray  # (row_count, dimension), oriented so that no gain is negative
    gains: np.ndarray
    weights: np.ndarray  # negative where the orientation was reversed
    offset: float
    multiplier: float
    limits: np.ndarray  # (2,)
    upper_bound: float
    step: float  # twice the most that the tie-break adds to a score
    min_improvement: float  # the least difference between unequal scores
    tolerance: float  # a margin, `normal @ point`, this close to 0 is a tie
    whitening: np.ndarray
    initial_point: np.ndarray

    def compute_score(self, point: np.ndarray) -> float:
        """Compute the score, or minus infinity if `point` violates `tau` or ties a row."""
        margins = self.normals @ point
        weight = self.weights @ (margins > 0)
        min_margin = self.tolerance / 1000 * np.abs(point).sum()
        if (np.abs(margins) > min_margin).all() and self.limits[0] <= weight <= self.limits[1]:
            return float(self.offset + self.gains @ (margins > 0) - self.multiplier * weight)
        return -np.inf

    def find_max_margin_point(self, normals: np.ndarray) -> np.ndarray | None:
        """Maximise the least whitened margin in `normals @ point > 0`; None if that is empty."""
        whitened = normals @ self.whitening
        whitened /= np.linalg.norm(whitened, axis=1, keepdims=True)
        # The dual of min |point| subject to whitened @ point >= 1 gives the active constraints.
        dual_matrix = np.vstack([whitened.T, np.ones(len(whitened))])
        is_active = optimize.nnls(dual_matrix, np.eye(len(dual_matrix))[-1])[0] > 0
        point = self.whitening @ np.linalg.lstsq(whitened[is_active], np.ones(is_active.sum()))[0]
        return point if (normals @ point).min() > self.tolerance * np.abs(point).sum() else None


def build_problem(sample: StandardizedSample, tau: float | None, step: float) -> SubsystemProblem:
    """Merge identical rows, and orient each so that satisfying it adds a gain.

    Every score is raised by at most `step / 2`, so that one optimal cell beats all the others: that
    which agrees most with the least-squares rule, each row counting by its margin under it.
    """
    order = np.lexsort(sample.regressors.T)  # several times faster than np.unique(axis=0)
    is_first = np.append(True, np.diff(sample.regressors[order], axis=0).any(axis=1))
    distinct_rows, codes = sample.regressors[order[is_first]], np.cumsum(is_first) - 1
    gains = np.bincount(codes, (sample.signs * sample.score_weights)[order])  # of predicting 1
    weights = np.bincount(codes, sample.weights[order]) * (tau is not None)
    is_zero = ~distinct_rows.any(axis=1)  # an index of exactly 0 predicts 1
    offset = sample.score_weights[sample.signs < 0].sum() + gains[is_zero].sum()
    limits = _compute_weight_limits(sample.weights, tau, weights.max()) - weights[is_zero].sum()
    normals = normalize_rows(distinct_rows)
    whitening, total = compute_whitening(normals), sample.score_weights.sum()
    # Least squares, perturbed so that it ties no row of discrete data.
    perturbation = 1e-4 * np.cos(1 + np.arange(len(whitening)))
    least_squares = whitening @ (gains @ normals @ whitening / total + perturbation)
    rewards = normals @ least_squares
    rewards *= step / 2 / np.abs(rewards).sum()
    gains, offset = gains + rewards, offset - rewards.clip(max=0).sum()
    # Centring magnifies the representation error of decimal data, such as 1990.1.
    magnitudes = (np.abs(sample.X) @ np.abs(sample.transform)).max(axis=1)
    magnification = (magnitudes / np.abs(sample.regressors).max(axis=1).clip(min=1e-300)).max()
    is_relevant = ~is_zero & ((gains != 0) | (weights != 0))
    normals, gains, weights = normals[is_relevant], gains[is_relevant], weights[is_relevant]
    point, multiplier, bound = least_squares, 0.0, offset + gains.clip(0).sum()
    if tau is not None:
        intercept = np.linalg.lstsq(distinct_rows, np.ones(len(distinct_rows)))[0]
        point = restore_feasibility(normals, weights, limits, point, intercept)
        # The Lagrange multiplier is minus the gain per unit of weight near the decision boundary.
        nearest = np.argsort(np.abs(normals @ point))[: math.ceil(2 * len(gains) ** (2 / 3))]
        multiplier = -gains[nearest].sum() / (weights[nearest].sum() + weights.mean())
        for ratio in (gains / weights).min(), (gains / weights).max():  # knapsack relaxations
            bound = min(
                bound, offset + (gains - ratio * weights).clip(0).sum() + max(ratio * limits)
            )
    signs = np.where(gains + multiplier * weights < 0, -1.0, 1.0)  # so that no gain is negative
    return SubsystemProblem(
        normals=normals * signs[:, None],
        gains=(gains + multiplier * weights) * signs,
        weights=weights * signs,
        offset=offset + gains[signs < 0].sum(),
        multiplier=multiplier,
        limits=limits - weights[signs < 0].sum(),
        upper_bound=bound,
        step=step,
        min_improvement=total * (TIE_BREAK_TOLERANCE if step else SCORE_TOLERANCE),
        tolerance=MIN_TIE_TOLERANCE + 16 * np.finfo(float).eps * magnification,
        whitening=whitening,
        initial_point=point,
    )


def restore_feasibility(
    normals: np.ndarray,
    weights: np.ndarray,
    limits: np.ndarray,
    point: np.ndarray,
    line: np.ndarray,
) -> np.ndarray:
    """Move `point` along `line` to the nearest cell whose weight is within `limits`, if any is."""
    margins, slopes = normals @ point, normals @ line
    crossed = np.flatnonzero(slopes)
    order = crossed[np.argsort(-margins[crossed] / slopes[crossed])]
    crossings = -margins[order] / slopes[order]
    initial_weight = weights @ np.where(slopes == 0, margins > 0, slopes < 0)
    totals = np.cumsum(np.append(initial_weight, (weights * np.sign(slopes))[order]))
    edges = np.concatenate([crossings[:1] - 1, crossings, crossings[-1:] + 1])
    steps = ((edges[1:] + edges[:-1]) / 2)[(limits[0] <= totals) & (totals <= limits[1])]
    return point + line * steps[np.abs(steps).argmin()] if len(steps) else point


def _compute_weight_limits(weights: np.ndarray, tau: float | None, width: float) -> np.ndarray:
    """Compute an interval of `width` around the share `tau`, shrunk to attainable sums."""
    if tau is None:
        return np.zeros(2)
    target, slack = tau * weights.sum(), SCORE_TOLERANCE * weights.sum() / 100
    low, high = target - width / 2 - slack, target + width / 2 + slack
    if unit := find_common_divisor(weights):
        low, high = math.ceil(low / unit) * unit - slack, math.floor(high / unit) * unit + slack
    return np.array([low, high])


def find_common_divisor(values: np.ndarray) -> float:
    """Find the greatest common divisor, or return 0 if it is below min / MAX_DENOMINATOR."""
    ratios = np.unique(values) / values.min()
    for denominator in range(1, MAX_DENOMINATOR + 1):
        multiples = ratios * denominator
        if (np.abs(multiples - multiples.round()) <= 1e-13 * multiples).all():
            return float(values.min() / denominator)
    return 0.0
