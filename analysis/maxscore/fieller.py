"""Bias-aware tests of linear contrasts for the smoothed estimators, and their inversion.

The ratio b_j / b_k is r if the contrast b_j - r b_k is 0, so the intervals are Fieller's (1954),
and no test depends on the unit. As in Armstrong and Kolesár (2020), the statistic is referred to
|T + bias|. T has Student's t distribution, or else that of the bootstrap's t statistics.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import stdtr

from analysis.core import parallel
from analysis.core.coefficients import compute_ratio_jacobian
from analysis.core.inference import compute_p_value
from analysis.core.resampling import draw_cluster_counts
from analysis.maxscore.newton import compute_gram
from analysis.maxscore.sandwich import MIN_VARIANCE, compute_sandwich, expand_variance
from analysis.maxscore.smoothed import BANDWIDTH_RATIO, SmoothedScoreFit

MIN_DEGREES_OF_FREEDOM = 4  # Satterthwaite's approximation is too conservative below this
KERNEL_ROUGHNESS = 27 / 32 / np.sqrt(np.pi)  # the integral of K'(t)^2, for the kernel of order 4
SECTION_COUNT, SECTION_ROUNDS = 8, 7  # locate a bound to about 1e-6 standard errors


@dataclass(frozen=True, eq=False)
class FiellerPivot:
    """What the intervals and p-values depend on, in whitened coordinates."""

    fit: SmoothedScoreFit
    peaks: np.ndarray  # shape (peak_count, term_count); the estimate is first
    deficits: np.ndarray  # of each peak's score, in standard errors
    covariances: np.ndarray  # the sandwich and its floor; a contrast's variance is the larger one
    slope_variance: float  # the relative variance of beta's length, which the sandwich holds fixed
    draws: parallel.Arrays | None  # see `_draw_estimates`

    @cached_property
    def p_values(self) -> np.ndarray:
        """The p-value of 0 for each coefficient."""
        zeros = np.zeros(self.fit.beta.size)
        return self._build_test(self.fit.problem.basis.T, zeros)(zeros[None])[0]

    def get_peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the peaks in the data's units, and the p-value of each one's deficit."""
        problem = self.fit.problem
        return self.peaks @ problem.basis, compute_p_value(self.deficits, problem.sample.df)

    def compute_covariance(self, unit: int) -> np.ndarray:
        """Compute the covariance of the ratios to coefficient `unit`, by the delta method."""
        jacobian = self._compute_jacobian(unit)
        variances = np.vecdot(jacobian @ self.covariances, jacobian).clip(MIN_VARIANCE)
        jacobian *= np.sqrt(variances.max(axis=0) / variances[0])[:, None]
        return jacobian @ self.covariances[0] @ jacobian.T

    def compute_interval(self, level: float, unit: int) -> np.ndarray:
        """Compute limits of shape (term_count, 2), given that coefficient `unit` is not 0."""
        basis = self.fit.problem.basis
        estimates = self.fit.beta @ basis
        test = self._build_test(self._compute_jacobian(unit), basis[:, unit] / estimates[unit])
        # A bound is tan(angle) standard errors from the estimate, so the bracket is finite.
        errors = np.outer([-1, 1], np.sqrt(self.compute_covariance(unit).diagonal().clip(0)))
        angles, sections = np.zeros_like(errors), np.arange(1, SECTION_COUNT)[:, None, None]
        for step in np.pi / 2 / SECTION_COUNT ** np.arange(1, SECTION_ROUNDS + 1):
            offsets = errors * np.tan(angles + step * sections)
            p_values = test(offsets.reshape(-1, estimates.size)).reshape(offsets.shape)
            angles += step * (sections * (p_values > 1 - level + 1e-12)).max(axis=0)
        return (estimates / abs(estimates[unit]) + errors * np.tan(angles)).T

    def _compute_jacobian(self, unit: int) -> np.ndarray:
        basis = self.fit.problem.basis
        return compute_ratio_jacobian(self.fit.beta @ basis, unit) @ basis.T

    def _build_test(self, contrasts: np.ndarray, reference: np.ndarray) -> Callable:
        """Return the function from offsets d to the p-values of (contrasts - d reference) @ b = 0.

        Its argument and its result have shape (offset_count, contrast_count).
        """
        fit, draws = self.fit, self.draws
        variance_terms = expand_variance(self.covariances, contrasts, reference)[:, None]
        vectors = np.vstack([fit.oversmoothed_beta - fit.beta, self.peaks])
        if draws is None:
            noise = fit.sandwich.compute_noise(contrasts, reference)
        else:
            draw_terms = expand_variance(draws["covariance"], contrasts, reference)[:, None]
            vectors = np.vstack([vectors, draws["error"]])
        constants, slopes = (vectors @ contrasts.T)[:, None], (vectors @ reference)[:, None, None]
        peak_count, max_df = len(self.peaks), fit.problem.sample.cluster_count - 1

        def compute_p_values(offsets: np.ndarray) -> np.ndarray:
            values, powers = constants - offsets * slopes, offsets[..., None] ** np.arange(3)
            length_variance = self.slope_variance * values[1] ** 2 + MIN_VARIANCE
            variances = np.vecdot(variance_terms, powers).clip(0) + length_variance
            errors = np.sqrt(variances.max(axis=0))
            # A peak on the other side of the hypothesis is opposed by its deficit alone.
            distances = (np.sign(values[1]) * values[1 : 1 + peak_count]).clip(0) / errors
            statistic = np.hypot(distances, self.deficits[:, None, None]).min(axis=0)
            bias = values[0] / errors
            if draws is None:
                noise_variance = np.vecdot(powers, np.matvec(noise, powers)) + MIN_VARIANCE
                df = np.clip(2 * variances[0] ** 2 / noise_variance, MIN_DEGREES_OF_FREEDOM, max_df)
                return stdtr(df, bias - statistic) + stdtr(df, -bias - statistic)
            t = values[1 + peak_count :] / np.sqrt(np.vecdot(draw_terms, powers).clip(MIN_VARIANCE))
            is_within = np.abs(np.vstack([t, -t]) + bias) < statistic  # False for a failed draw
            return 1 - is_within.sum(axis=0) / 2 / (1 + len(t))

        return compute_p_values


def build_pivot(fit: SmoothedScoreFit, draws: int | None = None, seed: int = 0) -> FiellerPivot:
    """Use Student's t with the sandwich or, with `draws`, the bootstrap-t."""
    slope_variance, results = _compute_slope_variance(fit), None
    if draws:
        task = partial(_draw_estimates, fit, slope_variance)
        chunk_size = int(np.clip(2_000_000 // fit.problem.y.size, 1, 50))
        results = parallel.replicate(task, draws, seed=seed, chunk=chunk_size)
    covariances = np.array([fit.sandwich.covariance, _compute_covariance_floor(fit)])
    return FiellerPivot(fit, *fit.compare_peaks(), covariances, slope_variance, results)


def _compute_covariance_floor(fit: SmoothedScoreFit) -> np.ndarray:
    """Compute the asymptotic covariance under homoskedasticity, at the next larger bandwidth.

    Where few rows inform a direction, as with a regressor that is mostly 0, their outcomes make the
    maximum spuriously sharp and the sandwich too small. This depends on their regressors alone.
    """
    problem, bandwidth = fit.problem, fit.spec.bandwidth
    density, slope, variance = problem.fit_local_line(fit.beta, bandwidth)
    # A wider window, since a maximum tends to lie where few rows of a group are near the boundary.
    weights = problem.compute_local_weights(fit.beta, 2 * bandwidth)
    weights *= density * problem.effective_row_count / weights.sum()
    information = compute_gram(problem.data, weights)
    scale = KERNEL_ROUGHNESS * variance / (BANDWIDTH_RATIO * bandwidth * slope**2 + 1e-12)
    return scale * fit.projection @ np.linalg.solve(information, fit.projection.T)


def _compute_slope_variance(fit: SmoothedScoreFit) -> float:
    """Compute the relative variance of y's partial slope on the continuous part of the index.

    That part has unit norm by construction, so the sandwich cannot show that it has no effect.
    """
    problem = fit.problem
    is_discrete, index = problem.norm_mask == 0, fit.beta @ problem.columns
    weights = problem.weights * problem.inlier_weights * (np.exp(-(index**2) / 8) + 1e-3)
    targets = np.array([index, problem.y - (0 if problem.has_intercept else 0.5)])
    discrete, gram = problem.columns[is_discrete], compute_gram(problem.data, weights)[is_discrete]
    loadings = np.linalg.lstsq(gram[:, is_discrete], discrete @ (weights * targets).T)[0]
    index_residuals, y_residuals = targets - loadings.T @ discrete
    products = weights * index_residuals * y_residuals
    return problem.sample.estimate_sum_variance(products) / (products.sum() ** 2 + MIN_VARIANCE)


def _draw_estimates(
    fit: SmoothedScoreFit, slope_variance: float, generators: Sequence[np.random.Generator]
) -> parallel.Arrays:
    """Return each bootstrap draw's `error` in beta, NaN if it failed, and its `covariance`.

    A fit has a fixed length, so the error in length is drawn from Student's t.
    """
    problem, sample, size = fit.problem, fit.problem.sample, fit.beta.size
    errors = np.full((len(generators), size), np.nan)
    covariances = np.tile(slope_variance * np.outer(fit.beta, fit.beta), (len(generators), 1, 1))
    codes = slice(None) if sample.cluster_codes is None else sample.cluster_codes
    for draw, counts in enumerate(draw_cluster_counts(generators, sample.cluster_count)):
        weights = problem.weights * counts[codes]
        resample = replace(problem, weights=weights / weights.sum())
        beta, _, converged = resample.maximize_score(fit.beta, fit.spec)
        if converged:
            length_error = slope_variance**0.5 * generators[draw].standard_t(counts.size - 1)
            errors[draw] = fit.projection @ beta + length_error * fit.beta
            covariance = compute_sandwich(resample, beta, fit.spec, counts).covariance
            covariances[draw] += fit.projection @ covariance @ fit.projection.T
    return {"error": errors, "covariance": covariances}
