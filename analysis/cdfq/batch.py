"""Maximum likelihood for thousands of samples without regressors, as in a simulation."""

from typing import Any

import numpy as np
from scipy.special import log_expit

from analysis.cdfq.families import parents
from analysis.cdfq.families.base import Family
from analysis.cdfq.families.cdf_quantile import LocationScaleFamily
from analysis.cdfq.families.classical import differentiate_log_gamma
from analysis.core.jit import jit

_SIMD_FLAGS = {"reassoc", "contract", "arcp", "nsz"}  # fastmath, but with NaN and infinity
_STEP_TOLERANCE = 1e-4  # the error after a last Newton step is about its square
_COMPILED_PARENTS = (parents.LOGISTIC, parents.BURR8, parents.T2, parents.CAUCHY, parents.ARCSINH)
_logistic, _burr8, _t2, _cauchy, _arcsinh = (
    jit(parent.compute_derivatives, inline="always") for parent in _COMPILED_PARENTS
)


def fit_samples(family: Family, samples: np.ndarray) -> np.ndarray:
    """Estimate location and dispersion for each row of `samples`; NaN without convergence.

    `samples` holds H^-1(y), or logit(y) for the beta. The result has shape (sample_count, 2).
    """
    if not isinstance(family, LocationScaleFamily):
        return _fit_beta(samples)
    ordered, size = np.sort(samples, axis=1), samples.shape[1]
    q1, median, q3 = (ordered[:, rank] for rank in (size // 4, size // 2, -1 - size // 4))
    with np.errstate(divide="ignore"):
        starts = np.column_stack(family.estimate_start(median, np.log((q3 - q1) / 2)))
    # Burr VII is the logistic at half the scale.
    parent, offset = family.parent, np.zeros(2)
    if parent is parents.BURR7:
        parent, offset[1] = parents.LOGISTIC, np.log(2)
    return _fit_location_scale(_COMPILED_PARENTS.index(parent), ordered, starts - offset) + offset


@jit(fastmath=_SIMD_FLAGS)
def _fit_location_scale(parent_index: int, samples: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Run Newton's method on each sample. Location steps are in units of the scale."""
    estimates, size = np.full_like(starts, np.nan), samples.shape[1]
    for i in range(len(samples)):
        mu, log_sigma = starts[i, 0], starts[i, 1]
        for iteration in range(300):
            precision = np.exp(-log_sigma)
            score_mu = score_sigma = info_mu = info_cross = info_sigma = 0.0
            for j in range(size):
                z = (samples[i, j] - mu) * precision
                first, second = _differentiate_parent(parent_index, z)
                cross = z * second + first
                score_mu -= first
                score_sigma -= z * first
                info_mu -= second
                info_cross -= cross
                info_sigma -= cross * z
            score_sigma -= size
            determinant = info_mu * info_sigma - info_cross * info_cross
            is_concave = info_mu > 0 and determinant > 0
            step_mu, step_sigma = score_mu / size, score_sigma / size
            if is_concave:
                step_mu = (info_sigma * score_mu - info_cross * score_sigma) / determinant
                step_sigma = (info_mu * score_sigma - info_cross * score_mu) / determinant
            length = max(abs(step_mu), abs(step_sigma))
            # A shrinking step bound prevents cycles without the cost of a line search.
            damping = min(1.0, 6 / (8 + iteration) / length)
            mu += damping * step_mu / precision
            log_sigma += damping * step_sigma
            if is_concave and length < _STEP_TOLERANCE:
                estimates[i, 0], estimates[i, 1] = mu, log_sigma
                break
    return estimates


@jit(inline="always")
def _differentiate_parent(parent_index: int, z: float) -> Any:
    if parent_index == 0:
        return _logistic(z)
    if parent_index == 1:
        return _burr8(z)
    if parent_index == 2:
        return _t2(z)
    return _cauchy(z) if parent_index == 3 else _arcsinh(z)


@np.errstate(all="ignore")
def _fit_beta(logit_y: np.ndarray) -> np.ndarray:
    """Run Newton's method on the two shapes, in which the log-likelihood is concave."""
    mean_log_y = log_expit(logit_y).mean(axis=1)
    statistics = np.array([mean_log_y, mean_log_y - logit_y.mean(axis=1)])
    geometric_means = np.exp(statistics)
    shapes = 0.5 + geometric_means / (2 * (1 - geometric_means.sum(axis=0)))
    active = np.arange(len(logit_y))
    for _ in range(100):
        current = shapes[:, active]
        _, digamma, curvature = differentiate_log_gamma(current)
        _, total_digamma, total_curvature = differentiate_log_gamma(current.sum(axis=0))
        gradient = statistics[:, active] + total_digamma - digamma
        # The Hessian is diagonal plus rank one, so the Sherman-Morrison formula inverts it.
        denominator = 1 / total_curvature - (1 / curvature).sum(axis=0)
        step = (gradient + (gradient / curvature).sum(axis=0) / denominator) / curvature
        shapes[:, active] = np.maximum(current + step, current / 3)
        active = active[~(np.abs(step / current).max(axis=0) < 1e-5)]
        if not len(active):
            break
    shapes[:, active] = np.nan
    return np.column_stack([np.log(shapes[0] / shapes[1]), np.log(shapes.sum(axis=0))])
