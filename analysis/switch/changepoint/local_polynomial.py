"""Local polynomial estimates of a jump, after Calonico, Cattaneo and Titiunik (2014)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from analysis.core import inference
from analysis.switch.changepoint.sample import ChoiceRows

MIN_VALUES = 3  # of x on each side: the bias correction fits a quadratic
MIN_SELECTION_VALUES = 5  # the bandwidth's selection fits a quartic; with fewer, all rows are used
MIN_PILOT_VALUES = 10  # within a pilot bandwidth, for tied x
MAX_UNBINNED_ROWS = 10_000
TRIANGULAR_RULE_OF_THUMB = 2.576  # Silverman's constant for the triangular kernel
NORMAL_IQR = 1.349
REGULARIZATION = 3  # times the variance of the estimated bias (Imbens and Kalyanaraman 2012)


class JumpEstimate(NamedTuple):
    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    p_value: float = np.nan
    bandwidth: float = np.nan
    std_error: float = np.nan
    nobs: int = 0
    lines: Sequence[float] = (np.nan,) * 4  # at the ends of the two lines, from left to right


class _Side:
    """The rows on one side of the cutoff, by distance from it."""

    def __init__(self, rows: ChoiceRows, mask: np.ndarray) -> None:
        indices = np.flatnonzero(mask)
        rows = rows.select(indices[np.argsort(abs(rows.x[indices]))])
        _, self.events, self.trials, self.clusters, self.covariates = rows
        self.distances = abs(rows.x)
        self.values = self.distances[np.diff(self.distances, prepend=-1) > 0]
        self.offsets = np.zeros(len(indices))  # the covariates' part of the probability

    def get_bandwidth(self, value_count: int) -> float:
        """Return the least bandwidth that gives weight to `value_count` values of x, or to all."""
        if value_count < len(self.values):
            return self.values[value_count]
        return 2 * self.values[-1] - self.values[-2]

    def fit(self, order: int, bandwidth: float, count: int = 0) -> tuple[np.ndarray, ...]:
        """Fit a polynomial. Return its coefficients, their weights on the rows, and its values.

        The arrays span the rows within `bandwidth`, or the first `count` if those are more.
        """
        bandwidth = max(bandwidth, self.get_bandwidth(order + 1))
        near = slice(max(self.distances.searchsorted(bandwidth), count))
        scaled, trials = self.distances[near] / bandwidth, self.trials[near]
        powers = np.polynomial.polynomial.polyvander(scaled, order).T
        weighted = powers * np.maximum(1 - scaled, 0)
        weights = np.linalg.pinv((weighted * trials) @ powers.T, hermitian=True) @ weighted
        coefficients = weights @ (self.events[near] - trials * self.offsets[near])
        scales = bandwidth ** -np.arange(order + 1.0)
        fitted = coefficients @ powers + self.offsets[near]
        return coefficients * scales, weights * scales[:, None], fitted

    def compute_moment(self, weights: np.ndarray, power: int) -> float:
        """Compute the bias of a weighted sum, per unit of the coefficient of distance ** power."""
        near = slice(len(weights))
        return weights @ (self.trials[near] * self.distances[near] ** power)


def _compute_variance(terms: Sequence[tuple[_Side, np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """Compute the variance and degrees of freedom of a sum of (side, weights, fitted) terms."""
    variance, floor, scores, clusters = 0.0, 0.0, [], []
    for side, weights, fitted in terms:
        events, trials = side.events[: len(weights)], side.trials[: len(weights)]
        variance += weights**2 @ (events * (1 - fitted) ** 2 + (trials - events) * fitted**2)
        # A side with one outcome has no residuals, but Laplace's rule of succession has doubt.
        floor += weights**2 @ trials / (trials.sum() + 2)
        scores.append(weights * (events - trials * fitted))
        clusters.append(side.clusters[: len(weights)])
    codes = np.concatenate(clusters)
    if (count := np.count_nonzero(np.bincount(codes))) < 2:
        return max(variance, floor), np.inf
    sums = np.bincount(codes, np.concatenate(scores))[np.bincount(codes) > 0]
    return max(inference.compute_cluster_covariance(sums), floor), int(count) - 1


def _select_bandwidth(
    sides: Sequence[_Side], order: int, derivative: int, pilot: float, bias_bandwidth: float | None
) -> float:
    """Minimise the estimated mean squared error of the jump in a derivative.

    Without `bias_bandwidth` the bias comes from a global fit, and is not regularised.
    """
    variance = bias = penalty = 0.0
    for side, sign in zip(sides, [-((-1) ** derivative), 1], strict=True):
        _, weights, fitted = side.fit(order, pilot)
        variance += _compute_variance([(side, weights[derivative], fitted)])[0]
        moment = side.compute_moment(weights[derivative], order + 1)
        coefficients, weights, fitted = side.fit(order + 1, bias_bandwidth or side.values[-1])
        bias += sign * moment * coefficients[-1]
        if bias_bandwidth:
            penalty += REGULARIZATION * _compute_variance([(side, moment * weights[-1], fitted)])[0]
    squared_bias = 2 * (order + 1 - derivative) * max(bias**2 + penalty, 1e-300)
    return min(pilot * ((2 * derivative + 1) * variance / squared_bias) ** (1 / (2 * order + 3)), 1)


def _adjust_for_covariates(sides: Sequence[_Side], bandwidth: float) -> None:
    """Set each side's offsets, from one weighted regression on the two lines and the covariates."""
    parts = []
    for index, side in enumerate(sides):
        scaled = side.distances / max(bandwidth, side.get_bandwidth(2))
        lines = np.kron(np.eye(2)[index], np.vander(scaled, 2))
        table = np.column_stack([lines, side.covariates, side.events / side.trials])
        parts.append(table * np.sqrt(np.maximum(1 - scaled, 0) * side.trials)[:, None])
    table = np.vstack(parts)
    slopes = np.linalg.lstsq(table[:, :-1], table[:, -1])[0][4:]
    for side in sides:
        side.offsets = side.covariates @ slopes


def _sum_bins(rows: ChoiceRows) -> tuple[ChoiceRows, int]:
    """Sum independent rows in bins under 1% of their distance wide, with no need to sort them.

    Also count the values of x, as if a bin held either one value or a different one in each row.
    """
    bins = (rows.x.astype(np.float32).view(np.uint32) >> 16).astype(np.intp)  # 7 bits of mantissa
    counts = np.bincount(bins)
    last, used = np.empty(len(counts)), np.flatnonzero(counts)
    last[bins] = rows.x
    moments, events, trials = (
        np.bincount(bins, values)[used] for values in (rows.x * rows.trials, *rows[1:3])
    )
    x, empty = moments / trials, rows.select(np.zeros(len(used), np.intp))
    value_count = np.where(np.isclose(x, last[used], 1e-9, 0), 1, counts[used]).sum()
    return empty._replace(x=x, events=events, trials=trials), int(value_count)


def fit_jump(
    rows: ChoiceRows, cutoff: float, level: float, bandwidth: float | None = None
) -> JumpEstimate:
    """Estimate the jump at `cutoff`. The result is missing if a side has too few values of x."""
    x, trials, covariates = rows.x - cutoff, rows.trials, rows.covariates
    unit, has_covariates, value_count = max(x.max(), -x.min()) or 1.0, covariates.size > 0, 0
    x /= unit
    rows = rows._replace(x=x, covariates=covariates - trials @ covariates / trials.sum())
    if len(x) > MAX_UNBINNED_ROWS and not has_covariates and not rows.clusters.any():
        rows, value_count = _sum_bins(rows)
    sides = [_Side(rows, rows.x < 0), _Side(rows, rows.x >= 0)]
    value_counts = [len(side.values) for side in sides]
    if min(value_counts) < MIN_VALUES:
        return JumpEstimate()
    main = bias = bandwidth / unit if bandwidth else max(s.get_bandwidth(len(x)) for s in sides)
    if not bandwidth and min(value_counts) >= MIN_SELECTION_VALUES:
        ordered = np.append(-sides[0].distances[::-1], sides[1].distances)
        cumulative = np.cumsum(np.append(sides[0].trials[::-1], sides[1].trials))
        quartiles = ordered[cumulative.searchsorted(np.array([0.25, 0.75]) * cumulative[-1])]
        deviation = np.sqrt(np.cov(ordered, aweights=np.diff(cumulative, prepend=0), bias=True))
        spread = min(deviation, np.ptp(quartiles) / NORMAL_IQR)
        least = max(side.values[:MIN_PILOT_VALUES][-1] for side in sides)
        pilot = TRIANGULAR_RULE_OF_THUMB * spread * (value_count or sum(value_counts)) ** -0.2
        pilot = np.clip(pilot, least, 1)
        if has_covariates:
            _adjust_for_covariates(sides, pilot)
        bias = max(_select_bandwidth(sides, 3, 3, pilot, None), least)
        bias = _select_bandwidth(sides, 2, 2, pilot, bias)
        main = _select_bandwidth(sides, 1, 0, pilot, bias)
    main = max(main, *(side.get_bandwidth(2) for side in sides))
    if has_covariates:
        _adjust_for_covariates(sides, main)
    lines, terms, correction = [], [], 0.0
    for side, sign in zip(sides, (-1, 1), strict=True):
        quadratic, bias_weights, fitted = side.fit(2, bias, int(side.distances.searchsorted(main)))
        line, weights, _ = side.fit(1, main, len(fitted))
        moment = side.compute_moment(weights[0], 2)
        correction += sign * moment * quadratic[2]
        terms.append((side, sign * (weights[0] - moment * bias_weights[2]), fitted))
        lines += [line[0], line[0] + main * line[1]][::sign]
    variance, df = _compute_variance(terms)
    estimate, error = lines[2] - lines[1], np.sqrt(variance)
    corrected, margin = estimate - correction, inference.compute_critical_value(level, df) * error
    p_value = inference.compute_p_value(corrected / error, df)
    limits, nobs = (corrected - margin, corrected + margin), int(trials @ (abs(x) < main))
    return JumpEstimate(estimate, *limits, p_value, main * unit, error, nobs, lines)
