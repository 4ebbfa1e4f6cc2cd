"""Which coefficients have intervals, by what method, and why the others have none.

Nothing here depends on the order of the terms: `unit` is the column of the coefficient by which the
others are divided. An interval is finite only at levels at which two tests reject: that the event's
probability never crosses the threshold, and that the unit's coefficient is 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from analysis.core.coefficients import compute_ratio_jacobian
from analysis.core.inference import compute_p_value
from analysis.maxscore.fieller import FiellerPivot, build_pivot
from analysis.maxscore.sample import BinarySample
from analysis.maxscore.sandwich import MIN_VARIANCE
from analysis.maxscore.separation import find_unbounded_terms
from analysis.maxscore.smoothed import SmoothedScoreFit, fit_smoothed_score
lazy from analysis.maxscore import exact

IDENTIFICATION_ALPHA = 0.05
MIN_ROWS_PER_TERM = 3  # within one bandwidth of the boundary
ODDS_RATIOS = 1, 2, 4, 1.4, 2.8, 0.5  # of the thresholds to try, to the rarer outcome's odds


@dataclass(frozen=True, eq=False)
class PercentilePivot:
    """The exact estimator's percentile intervals, extended to the smoothed score's peaks."""

    estimates: np.ndarray  # on the scale of the draws
    draws: exact.Draws
    get_peaks: Callable[[], tuple[np.ndarray, np.ndarray]]

    @property
    def p_values(self) -> np.ndarray:
        peaks, p_values = self.get_peaks()
        opposing_p_values = (peaks * self.estimates <= 0) * p_values[:, None]
        return np.maximum(self.draws.p_values, opposing_p_values.max(axis=0))

    def compute_covariance(self, unit: int) -> np.ndarray:
        jacobian = compute_ratio_jacobian(self.estimates, unit)
        return jacobian @ self.draws.covariance @ jacobian.T

    def compute_interval(self, level: float, unit: int) -> np.ndarray:
        draws, (peaks, p_values) = self.draws.coefficients, self.get_peaks()
        bounds = replace(self.draws, coefficients=draws / np.abs(draws[:, [unit]])).interval(level)
        points = np.vstack([bounds.T, (peaks / np.abs(peaks[:, [unit]]))[p_values > 1 - level]])
        return np.column_stack([points.min(axis=0), points.max(axis=0)])


@dataclass(frozen=True, eq=False)
class ScoreInference:
    """The covariance, p-values and intervals of any estimator. NaN marks what is unavailable."""

    notes: tuple[str, ...]
    is_missing: np.ndarray  # the coefficients that have no interval
    is_unbounded: np.ndarray  # the coefficients on which the data put no limit
    method: str = "none"
    pivot: FiellerPivot | PercentilePivot | None = None
    min_p_value: float = 0.0  # of the identification tests that the pivot does not allow for

    @property
    def p_values(self) -> np.ndarray:
        p_values = self.pivot.p_values.clip(self.min_p_value) if self.pivot else np.nan
        return np.where(self.is_missing | self.is_unbounded, np.nan, p_values)

    def compute_covariance(self, unit: int) -> np.ndarray:
        factors = np.where(np.isnan(self.p_values + self.p_values[unit]), np.nan, 1)
        covariance = np.outer(factors, factors)
        covariance *= self.pivot.compute_covariance(unit) if self.pivot else 1
        covariance[unit] = covariance[:, unit] = 0
        return covariance

    def compute_interval(self, level: float, unit: int) -> np.ndarray:
        """Compute limits of shape (term_count, 2); infinite if coefficient `unit` may be 0."""
        limits = np.tile([-np.inf, np.inf], (self.is_missing.size, 1))
        if self.pivot and self.p_values[unit] <= 1 - level + 1e-12:
            is_bounded = ~self.is_unbounded
            limits[is_bounded] = self.pivot.compute_interval(level, unit)[is_bounded]
        limits[self.is_missing | self.is_missing[unit]] = np.nan
        return limits


def skip_inference(sample: BinarySample, *reasons: str) -> ScoreInference:
    """Return an inference without intervals, with the `reasons` as its notes."""
    is_missing = np.ones(sample.regressors.shape[1], bool)
    return ScoreInference(reasons, is_missing, ~is_missing)


def infer_smoothed(fit: SmoothedScoreFit, draws: int | None, seed: int) -> ScoreInference:
    """Use the sandwich or, with `draws`, the bootstrap-t."""
    sample = fit.problem.sample
    if not _has_clear_maximum(fit):
        note = (
            "The score has no clear maximum: too few rows lie near the boundary. "
            "The estimates are the best point found, and have no intervals."
        )
        return skip_inference(sample, note, *[] if fit.spec.penalty else [suggest_quantile(sample)])
    p_value, notes = _check_boundary(fit)
    pivot, method = build_pivot(fit, draws, seed), "bias-aware sandwich"
    if pivot.draws is not None:
        failure_count = np.isnan(pivot.draws["error"]).any(axis=1).sum()
        method = f"bias-aware bootstrap-t, {draws:,} draws, of which {failure_count:,} failed"
    elif sample.cluster_codes is not None:
        method += f", Student's t with at most {sample.df:,} degrees of freedom"
    is_missing = np.zeros(fit.beta.size, bool)
    if fit.spec.penalty:
        is_missing[sample.intercept_index] = True
        notes = ("The intercept is set afterwards to classify best, and has no interval.",)
    return ScoreInference(notes, is_missing, fit.is_unbounded, method, pivot, p_value)


def infer_exact(
    sample: BinarySample,
    estimates: np.ndarray,
    tau: float | None,
    run_bootstrap: Callable[[], exact.Draws],
) -> ScoreInference:
    """Use the reshaped bootstrap, with the smoothed estimator's identification tests and peaks."""
    if tau is None and sample.is_constant_rule(estimates):
        return skip_inference(
            sample,
            "The best rule predicts the same outcome for every row, so its coefficients are "
            f"arbitrary, signs included. {suggest_quantile(sample)}",
        )
    fit = fit_smoothed_score(sample, tau=tau)
    smoothed, (p_value, notes) = build_pivot(fit), _check_boundary(fit)
    try:
        draws = run_bootstrap()
    except ValueError as error:
        return skip_inference(sample, str(error), *[] if tau else [suggest_quantile(sample)])
    is_unbounded = find_unbounded_terms(fit.problem, sample.regressors @ estimates)
    method = f"reshaped bootstrap, {len(draws.coefficients):,} draws"
    if sample.cluster_codes is not None:
        method += f", Student's t with {sample.df:,} degrees of freedom"
    pivot = PercentilePivot(estimates / abs(estimates[0]), draws, smoothed.get_peaks)
    p_value = max(p_value, compute_p_value(smoothed.slope_variance**-0.5, sample.df))
    return ScoreInference(notes, np.zeros_like(is_unbounded), is_unbounded, method, pivot, p_value)


def suggest_quantile(sample: BinarySample) -> str:
    """Fit at quantiles near the share of non-events, and name the first that gives intervals."""
    share = float(sample.normalized_weights @ sample.y)
    for ratio in ODDS_RATIOS:
        threshold = 1 / (1 + (1 - share) / share / ratio ** np.sign(0.5 - share))
        quantile = round(1 - threshold, 1 - int(np.log10(min(threshold, 1 - threshold))))
        fit = fit_smoothed_score(replace(sample, quantile=quantile))
        is_slope = ~fit.is_unbounded & (np.arange(fit.beta.size) != sample.intercept_index)
        if quantile != sample.quantile and _has_clear_maximum(fit):
            p_values = build_pivot(fit).p_values[is_slope].clip(_test_boundary(fit))
            if (p_values <= IDENTIFICATION_ALPHA).any():
                return f"Events are {share:.1%} of the rows; try quantile={quantile:g}."
    return (
        f"Events are {share:.1%} of the rows, and no quantile near {1 - share:.3g} gives intervals "
        "either: the events are too few, or the regressors have too little effect."
    )


def _has_clear_maximum(fit: SmoothedScoreFit) -> bool:
    rows_per_term = fit.problem.count_boundary_rows(fit.beta, fit.spec.bandwidth) / fit.beta.size
    return rows_per_term >= MIN_ROWS_PER_TERM and bool(fit.converged or fit.is_unbounded.any())


def _check_boundary(fit: SmoothedScoreFit) -> tuple[float, tuple[str, ...]]:
    """Return the p-value of the boundary test, and a note if it does not reject."""
    sample, p_value = fit.problem.sample, 0.0 if fit.spec.penalty else _test_boundary(fit)
    if p_value <= IDENTIFICATION_ALPHA:
        return p_value, ()
    return p_value, (
        f"It is not clear that the event's probability ever crosses {sample.threshold:g}, so "
        f"no coefficient has a bound. {suggest_quantile(sample)}",
    )


def _test_boundary(fit: SmoothedScoreFit) -> float:
    """Test for an event share above the threshold on one side, and below it on the other.

    This is an intersection-union test, so the smaller of the two t statistics decides.
    """
    problem, sample, threshold = fit.problem, fit.problem.sample, fit.spec.threshold
    is_above = fit.beta @ problem.columns >= 0
    statistics = []
    for weights in (problem.weights * is_above, -problem.weights * ~is_above):
        gains = weights * (problem.y - threshold)
        # A side with a single outcome has no sample variance, so the null variance is a floor.
        null_variance = threshold * (1 - threshold) * (weights @ weights) + MIN_VARIANCE
        variance = max(sample.estimate_sum_variance(gains), null_variance)
        statistics.append(gains.sum() / np.sqrt(variance))
    return float(compute_p_value(max(min(statistics), 0), sample.df))
