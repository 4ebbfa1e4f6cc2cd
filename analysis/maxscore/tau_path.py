"""Warm-started fits at a fixed bandwidth, compiled as one call for use in simulations."""

import math

import numpy as np

from analysis.core.jit import jit
from analysis.maxscore.newton import ScoreData, ScoreSpec, compute_dot, maximize_newton


@jit
def fit_tau_path(
    data: ScoreData,
    taus: np.ndarray,
    normal_quantiles: np.ndarray,
    bandwidth: float,
    penalty: float,
) -> np.ndarray:
    """Fit Horowitz's estimator and then Owczarczuk's at each of `taus`, with K = Phi.

    Column 0 is the intercept, and `normal_quantiles` is Phi^-1(taus). Each fit has one start,
    which suits independent regressors. The result has shape (1 + tau_count, term_count), with
    NaN for a fit that did not converge.
    """
    y, weights, norm_mask, columns = data[:4]
    size, row_count = columns.shape
    estimates, moments = np.empty((1 + taus.size, size)), np.empty((3, size))
    means, variances, slopes = moments[0], moments[1], moments[2]
    event_share = compute_dot(y, weights)
    for j in range(1, size):  # the linear probability model gives the first start
        means[j] = compute_dot(columns[j], weights)
        variances[j] = compute_dot(columns[j], columns[j]) / row_count - means[j] ** 2
        slopes[j] = (compute_dot(columns[j], y) / row_count - event_share * means[j]) / variances[j]
    for fit_index in range(len(estimates)):
        beta = estimates[fit_index]
        squared_norm = index_mean = index_variance = 0.0  # of the slopes' part
        for j in range(1, size):
            squared_norm += norm_mask[j] * slopes[j] ** 2
            index_mean += means[j] * slopes[j]
            index_variance += variances[j] * slopes[j] ** 2
        spec, intercept = ScoreSpec(bandwidth, 0.5, 0.0, 0.0, 2), event_share - 0.5 - index_mean
        if fit_index > 0:
            spec, intercept = ScoreSpec(bandwidth, 0.0, taus[fit_index - 1], penalty, 2), 0.0
            for _ in range(6):  # iterate to the intercept at which a normal index has mean K = tau
                kernel_variance = bandwidth**2 * (norm_mask[0] * intercept**2 + squared_norm)
                spread = math.sqrt(kernel_variance + index_variance)
                intercept = normal_quantiles[fit_index - 1] * spread - index_mean
        norm = math.sqrt(norm_mask[0] * intercept**2 + squared_norm)
        for j in range(size):
            beta[j] = (slopes[j] if j else intercept) / norm
        if maximize_newton(data, beta, spec)[1]:
            slopes = beta
        else:
            beta.fill(np.nan)
    return estimates
