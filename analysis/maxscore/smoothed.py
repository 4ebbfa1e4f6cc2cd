"""Fit the smoothed estimators: a multi-start search, and a bandwidth selected from the data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from analysis.maxscore.newton import ScoreSpec, evaluate_score
from analysis.maxscore.problem import WhitenedProblem, build_problem
from analysis.maxscore.sample import BinarySample, find_best_intercept
from analysis.maxscore.sandwich import MIN_VARIANCE, ScoreSandwich, compute_sandwich
from analysis.maxscore.separation import find_unbounded_terms

PENALTY = 80.0  # Owczarczuk's (2015) value; it holds the mean of K within about 1/160 of tau
START_SCALES = np.geomspace(0.4, 5, 8)[:, None]  # of the random starts, relative to the slopes
BANDWIDTH_RATIO = math.sqrt(2)  # between successive candidates
MAX_BANDWIDTH_CANDIDATES = 12
MIN_TERM_ROWS = 20  # rows per term near the boundary, for a smaller bandwidth to be tried
MAX_MODE_SHARE = 0.6  # by simulation, a smaller point mass adds little bias
MAX_SCORE_GAP = 1.5  # over the root of the row count: 3 times the largest standard error of a gap
MIN_RIVAL_DISTANCE = 3  # in standard errors, for a peak that only a smaller bandwidth shows
MAX_SPARSE_PEAKS = 3  # of a search with a sparse factor, to refine on all rows
MIN_PEAK_DISTANCE = 0.1  # the change in some row's tanh(index / bandwidth) that makes a new peak


@dataclass(frozen=True, eq=False)
class SmoothedScoreFit:
    """A local maximum of the smoothed score, with what its inference needs."""

    problem: WhitenedProblem
    spec: ScoreSpec
    beta: np.ndarray
    oversmoothed_beta: np.ndarray  # the maximum at BANDWIDTH_RATIO times the bandwidth
    converged: bool
    sandwich: ScoreSandwich
    is_unbounded: np.ndarray  # for each of the sample's terms
    other_peaks: list[np.ndarray] = field(default_factory=list)

    @property
    def projection(self) -> np.ndarray:
        """The projection along beta onto the tangent plane of the unit norm."""
        return np.eye(self.beta.size) - np.outer(self.beta, self.problem.norm_mask * self.beta)

    def compare_peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all peaks, `beta` first, and each one's deficit in score, in standard errors."""
        problem, spec, peaks = self.problem, self.spec, np.array([self.beta, *self.other_peaks])
        (best, other), deficits = np.empty((2, 3, problem.y.size)), [0.0]
        best_score, kernel_mean = evaluate_score(problem.data, self.beta, spec, best)
        threshold = spec.threshold + 2 * spec.penalty * (kernel_mean - spec.tau)
        for beta in peaks[1:]:
            gap = best_score - evaluate_score(problem.data, beta, spec, other)[0]
            terms = problem.weights * (problem.y - threshold) * (best[0] - other[0])
            variance = problem.sample.estimate_sum_variance(terms) + MIN_VARIANCE
            deficits.append(max(gap, 0) / math.sqrt(variance))
        return peaks, np.array(deficits)


def fit_smoothed_score(
    sample: BinarySample, *, tau: float | None = None, bandwidth: float | None = None
) -> SmoothedScoreFit:
    """Fit Horowitz's estimator, or with `tau` Owczarczuk's, with the normal kernel of order 4."""
    spec = ScoreSpec(1.0, sample.threshold, kernel_order=4)
    if tau is not None:
        spec = spec._replace(threshold=0.0, tau=float(tau), penalty=PENALTY)
    problem = build_problem(sample)
    # Undersmoothing: the rate that minimises mean squared error is n^(-1/9).
    rate = (problem.effective_row_count / 1000) ** (-1 / 7)
    pilot_bandwidth = max(0.3 * rate, problem.resolution / BANDWIDTH_RATIO)
    pilots = _search_globally(problem, problem.fit_least_squares(), spec, pilot_bandwidth)
    # Whitening on the rows near the boundary reduces the smoothing bias.
    pilot_coefficients = pilots @ problem.basis
    problem = problem.whiten_columns(np.exp(-((pilots[0] @ problem.columns) ** 2) / 2) + 1e-3)
    beta, *pilots = problem.to_beta(pilot_coefficients)
    if bandwidth is None:
        initial = rate * min(0.75, _estimate_error_scale(problem, beta, 0.35 * rate) / 2)
        if problem.mode_share > MAX_MODE_SHARE:
            # Beside a point mass the bias is flat in the bandwidth, so the bias test misses it.
            initial /= BANDWIDTH_RATIO
        spec = spec._replace(bandwidth=max(initial, problem.resolution))
        fit = _select_bandwidth(problem, beta, spec)
    else:
        fit = _fit_locally(problem, beta, spec._replace(bandwidth=float(bandwidth)))
    starts = _search_globally(problem, fit.beta, spec, fit.spec.bandwidth / BANDWIDTH_RATIO)
    peaks = _find_peaks(problem, [fit.beta, *starts, *pilots], fit.spec)
    if np.abs(peaks[0] - fit.beta).max() > 2e-5:
        fit = _fit_locally(problem, peaks[0], fit.spec)
    # A distant peak of the search counts even if the final bandwidth merges it into a flat ridge.
    radii = MIN_RIVAL_DISTANCE * np.sqrt(np.diag(fit.sandwich.covariance).clip(1e-12))
    nearest, *others = sorted(starts, key=lambda start: np.linalg.norm(start - fit.beta))
    for start in others:
        if (np.abs(start - np.array([nearest, *peaks])) > radii).any(axis=1).all():
            peaks.append(start)
    return replace(fit, other_peaks=peaks[1:])


def _select_bandwidth(
    problem: WhitenedProblem, beta: np.ndarray, spec: ScoreSpec
) -> SmoothedScoreFit:
    """Reduce the bandwidth until the bias is small, or too few rows would remain within it."""
    for _ in range(MAX_BANDWIDTH_CANDIDATES):
        fit = _fit_locally(problem, beta, spec)
        beta, spec = fit.beta, spec._replace(bandwidth=spec.bandwidth / BANDWIDTH_RATIO)
        is_sparse = problem.count_boundary_rows(beta, spec.bandwidth) < MIN_TERM_ROWS * beta.size
        if is_sparse or spec.bandwidth < problem.resolution or _has_small_bias(fit):
            break
    return fit


def _has_small_bias(fit: SmoothedScoreFit) -> bool:
    """Test whether oversmoothing moves beta by under about 1.5, in Mahalanobis distance."""
    problem, is_tested = fit.problem, ~fit.is_unbounded
    if fit.spec.penalty:  # this intercept is determined by tau, and is not reported
        is_tested[problem.sample.intercept_index] = False
    subspace = np.linalg.qr(problem.basis[:, is_tested])[0]
    normal, shift = problem.norm_mask * fit.beta, fit.oversmoothed_beta - fit.beta
    shift = (shift - normal * (normal @ shift)) @ subspace
    covariance = subspace.T @ (fit.sandwich.covariance + np.outer(normal, normal)) @ subspace
    squared_distance = shift @ np.linalg.lstsq(covariance, shift)[0]
    return bool(squared_distance <= 2 + (is_tested.sum() - 1) / 4)  # each term adds sampling noise


def _fit_locally(problem: WhitenedProblem, start: np.ndarray, spec: ScoreSpec) -> SmoothedScoreFit:
    beta, _, converged = problem.maximize_score(start, spec)
    oversmoothed = problem.maximize_score(
        beta, spec._replace(bandwidth=BANDWIDTH_RATIO * spec.bandwidth)
    )[0]
    sandwich = compute_sandwich(problem, beta, spec)
    is_unbounded = find_unbounded_terms(problem, beta @ problem.columns)
    return SmoothedScoreFit(problem, spec, beta, oversmoothed, converged, sandwich, is_unbounded)


def _search_globally(
    problem: WhitenedProblem, center: np.ndarray, spec: ScoreSpec, bandwidth: float
) -> list[np.ndarray]:
    """Find peaks on a subsample from `center`, its negative, and fixed perturbations of it.

    This uses K = Phi. The kernel of order 4 is not monotone, which gives its score spurious maxima
    at the edge of the data.
    """
    problem, center = problem.subsample_rows(), center + 1e-12
    constant = np.zeros(center.size)  # the beta whose index is 1 in every row, if there is one
    if problem.has_intercept:
        constant = np.linalg.solve(
            problem.basis.T, np.eye(center.size)[problem.sample.intercept_index]
        )
    to_slopes = np.eye(center.size) - np.outer(constant, constant) / (constant @ constant or 1)
    scale = np.linalg.norm(center @ to_slopes) / math.sqrt(center.size - problem.has_intercept)
    noise = np.random.default_rng(0).standard_normal((len(START_SCALES), center.size))
    perturbed = center + scale * START_SCALES * noise
    starts = np.vstack([center, center, center, perturbed, -center]) @ to_slopes
    if problem.has_intercept:  # the starts predict 1 for the share that is best for the first
        indices, share = starts @ problem.columns, spec.tau
        if not spec.penalty:
            gains = problem.weights * (problem.y - spec.threshold)
            intercept = find_best_intercept(indices[0], gains)[0]
            share = min(max(np.mean(indices[0] >= -intercept), 0.02), 0.98)
        ordered, last = np.sort(indices), problem.y.size - 1
        cutoffs = ordered[:, int((1 - share) * last)]
        ranks = np.array([1 - share, 2 - share]) * last / 2  # or, for two starts, another share
        cutoffs[1:3] = np.interp(ranks, np.arange(last + 1), ordered[0])
        starts -= np.outer(cutoffs, constant)
    spec = spec._replace(bandwidth=bandwidth, kernel_order=2)
    # With many levels each start reaches its own peak, since some level's intercept differs.
    return _find_peaks(problem, starts, spec)[: MAX_SPARSE_PEAKS if problem.sparse_count else None]


def _find_peaks(
    problem: WhitenedProblem, starts: Iterable[np.ndarray], spec: ScoreSpec
) -> list[np.ndarray]:
    """Return the distinct local maxima that score nearly as well as the best, which is first."""
    maxima = [problem.maximize_score(start, spec) for start in starts]
    best_score = max(score for _, score, _ in maxima)
    maxima.sort(key=lambda maximum: round(best_score - maximum[1], 8))  # ties keep their order
    min_score = best_score - MAX_SCORE_GAP / math.sqrt(problem.effective_row_count)
    betas = np.array([beta for beta, score, _ in maxima if score > min_score])
    peaks, signatures = [], np.tanh(betas / spec.bandwidth @ problem.columns)
    while len(betas):
        peaks.append(betas[0])
        is_distinct = np.abs(signatures - signatures[0]).max(axis=1) > MIN_PEAK_DISTANCE
        betas, signatures = betas[is_distinct], signatures[is_distinct]
    return peaks


def _estimate_error_scale(problem: WhitenedProblem, beta: np.ndarray, bandwidth: float) -> float:
    """Estimate a normal error's standard deviation as phi(0) over y's slope at the boundary."""
    slope = problem.fit_local_line(beta, bandwidth)[1]
    return max(0.4 / slope, bandwidth / 2) if slope > 0 else math.inf
