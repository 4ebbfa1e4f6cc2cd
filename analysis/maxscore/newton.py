"""Newton's method for every smoothed score, compiled.

It maximises, over coefficients beta whose entries marked by `norm_mask` have unit norm,

    sum_i w_i (y_i - threshold) K(x_i'beta / h) - penalty * (sum_i w_i K(x_i'beta / h) - tau)^2.

Horowitz's estimator has threshold = 1/2 and no penalty; Owczarczuk's has threshold = 0. The weights
sum to 1.

The linear algebra is written as loops. A Monte Carlo fit has 3 terms and takes about 35
microseconds, so temporary arrays and LAPACK calls would slow both the fit and its compilation.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from analysis.core.jit import jit

STEP_TOLERANCE = 1e-4  # in bandwidths; the error after such a step is about its square
MAX_ITERATIONS = 100
_BLOCK_SIZE = 512  # rows that stay in the CPU cache while every pair of columns is multiplied
FASTMATH = {"reassoc", "contract", "arcp", "nsz", "nnan"}
# For functions that only compiled code calls, and that allocate nothing. A Python wrapper and
# reference counting would take longer to compile than the function itself.
HELPER_OPTIONS: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False}
_MAX_ARGUMENT = 8.5  # beyond it, the normal density is below 1e-16

# Calls of exp and erf do not vectorise, so polynomials replace them, highest power first: the
# Taylor series of exp(-v), and an interpolant of Phi(-t) exp(t^2 / 2) in u = 4 / (4 + t).
_EXP_POLYNOMIAL = tuple((-1) ** power / math.factorial(power) for power in range(9, -1, -1))
_TAIL_SERIES = Chebyshev.interpolate(lambda u: erfcx((4 / u - 4) / 2**0.5) / 2, 12, (0.4, 1))
_TAIL_POLYNOMIAL = tuple(_TAIL_SERIES.convert(kind=Polynomial).coef[::-1].tolist())


class ScoreData(NamedTuple):
    """The rows of a smoothed score. The regressors are either dense or sparse; the other is empty.

    One type for both means that Numba compiles each function once.
    """

    y: np.ndarray
    weights: np.ndarray
    norm_mask: np.ndarray
    dense: np.ndarray = np.empty((0, 0))  # (term_count, row_count), so that row loops vectorise
    indptr: np.ndarray = np.zeros(1, np.uint32)  # these three are a CSC matrix of that shape
    indices: np.ndarray = np.empty(0, np.uint32)
    nonzeros: np.ndarray = np.empty(0)


class ScoreSpec(NamedTuple):
    """The constants of a smoothed score. Keep to these types, or Numba compiles it again."""

    bandwidth: float
    threshold: float = 0.5
    tau: float = 0.0
    penalty: float = 0.0
    kernel_order: int = 2  # 2 for K = Phi; 4 for K = Phi(t) + t phi(t) / 2


@jit(fastmath=FASTMATH)
def evaluate_score(
    data: ScoreData, beta: np.ndarray, spec: ScoreSpec, kernel: np.ndarray
) -> tuple[float, float]:
    """Return the score and the mean of K. Fill `kernel`, of shape (3, row_count): K, K', K''."""
    y, weights, _, dense, indptr, indices, nonzeros = data
    values, first_derivative, second_derivative = kernel[0], kernel[1], kernel[2]
    for i in range(y.size):
        values[i] = 0.0
    for j in range(len(dense)):
        _add_multiple(values, beta[j] / spec.bandwidth, dense[j])
    for i in range(indptr.size - 1):
        for entry in range(indptr[i], indptr[i + 1]):
            values[i] += beta[indices[entry]] * nonzeros[entry] / spec.bandwidth
    correction = (spec.kernel_order - 2) / 4
    for i in range(y.size):  # the absolute error is below 1e-12
        t = min(max(values[i], -_MAX_ARGUMENT), _MAX_ARGUMENT)
        u, gaussian, tail = 4 / (4 + abs(t)), 0.0, 0.0
        for coefficient in _EXP_POLYNOMIAL:
            gaussian = gaussian * (t * t / 128) + coefficient
        # Exactly 0 when clipped, or an extreme outlier would still contribute to the Hessian.
        gaussian = gaussian if abs(t) < _MAX_ARGUMENT else 0.0
        for _ in range(6):  # exp(-t^2 / 128) ** 64
            gaussian *= gaussian
        for coefficient in _TAIL_POLYNOMIAL:
            tail = tail * u + coefficient
        tail, density = tail * gaussian, gaussian / math.sqrt(2 * math.pi)
        values[i] = (1 - tail if t > 0 else tail) + correction * t * density
        first_derivative[i] = density * (1 + correction * (1 - t * t))
        second_derivative[i] = -t * density * (1 + correction * (3 - t * t))
    score, kernel_mean = 0.0, 0.0
    for i in range(y.size):
        score += weights[i] * values[i] * (y[i] - spec.threshold)
        kernel_mean += weights[i] * values[i]
    return score - spec.penalty * (kernel_mean - spec.tau) ** 2, kernel_mean


@jit(fastmath=FASTMATH)
def compute_derivatives(
    data: ScoreData, beta: np.ndarray, spec: ScoreSpec, kernel_mean: float, kernel: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradients of the score and of the mean of K, and the negative Hessian.

    All three are tangent to the unit sphere. The curvature normal to it is set to 1, so that the
    matrix is invertible. `kernel` comes from `evaluate_score`; its last row is overwritten with
    each row's weight in the negative Hessian.
    """
    y, weights, norm_mask, dense, indptr, indices, nonzeros = data
    first_derivative, hessian_weights, work = kernel[1], kernel[2], np.zeros((4, beta.size))
    gradient, mean_gradient, normal, normal_image = work[0], work[1], work[2], work[3]
    for j in range(len(dense)):
        column, event_sum, total = dense[j], 0.0, 0.0
        for i in range(y.size):
            term = weights[i] * first_derivative[i] * column[i]
            event_sum += term * y[i]
            total += term
        gradient[j], mean_gradient[j] = event_sum / spec.bandwidth, total / spec.bandwidth
    for i in range(indptr.size - 1):
        for entry in range(indptr[i], indptr[i + 1]):
            term = weights[i] * first_derivative[i] * nonzeros[entry] / spec.bandwidth
            gradient[indices[entry]] += term * y[i]
            mean_gradient[indices[entry]] += term
    for j in range(beta.size):
        normal[j] = norm_mask[j] * beta[j]
    radial = _remove_component(gradient, normal)
    mean_radial = _remove_component(mean_gradient, normal)
    threshold = multiplier = spec.threshold + 2 * spec.penalty * (kernel_mean - spec.tau)
    if spec.penalty > 0:  # the least-squares multiplier: equal at the maximum, and more stable
        squared_norm = compute_dot(mean_gradient, mean_gradient) + 1e-300
        multiplier = compute_dot(gradient, mean_gradient) / squared_norm
    _add_multiple(gradient, -threshold, mean_gradient)
    for i in range(y.size):
        hessian_weights[i] *= weights[i] * (multiplier - y[i]) / spec.bandwidth**2
    curvature = compute_gram(data, hessian_weights)
    # With P = I - normal normal', the rest gives P curvature P + normal normal'.
    for j in range(beta.size):
        _add_multiple(curvature[j], 2 * spec.penalty * mean_gradient[j], mean_gradient)
        curvature[j, j] += (radial - multiplier * mean_radial) * norm_mask[j]
        normal_image[j] = _remove_component(curvature[j], normal)
    _remove_component(normal_image, normal)
    _add_multiple(normal_image, -1.0, normal)
    for j in range(beta.size):
        _add_multiple(curvature[j], -normal[j], normal_image)
    return gradient, mean_gradient, curvature


@jit
def maximize_newton(data: ScoreData, beta: np.ndarray, spec: ScoreSpec) -> tuple[float, bool]:
    """Move `beta`, in place, to a local maximum. Return the score, and whether it converged."""
    kernel, factor = np.empty((3, data.y.size)), np.empty((beta.size + 2, beta.size))
    step, trial, norm_mask, trust_radius = factor[-2], factor[-1], data.norm_mask, spec.bandwidth
    _take_step(beta, beta, 0.0, norm_mask, beta)
    score, kernel_mean = evaluate_score(data, beta, spec, kernel)
    for _ in range(MAX_ITERATIONS):
        gradient, _, curvature = compute_derivatives(data, beta, spec, kernel_mean, kernel)
        # Each level of a sparse factor is nearly a problem of its own, and one ridge for all of
        # them would slow every level to the pace of the least concave. Their pivots are raised.
        ridge, max_step = 0.0, 0.0 if len(data.dense) else spec.bandwidth / math.sqrt(beta.size)
        while not _solve_cholesky(curvature, ridge, max_step, gradient, factor, step):
            ridge = max(4 * ridge, 1e-4)
            if ridge > 1e30:
                return score, False
        step_norm = math.sqrt(compute_dot(step, step))
        if step_norm < STEP_TOLERANCE * min(spec.bandwidth, 1.0):
            _take_step(beta, step, 1.0, norm_mask, beta)
            return score, ridge == 0
        while True:
            _take_step(beta, step, min(1.0, trust_radius / step_norm), norm_mask, trial)
            trial_score, kernel_mean = evaluate_score(data, trial, spec, kernel)
            if trial_score > score:
                break
            trust_radius = min(trust_radius, step_norm) / 3
            if not trust_radius > 1e-9 * spec.bandwidth:
                return score, False
        score, trust_radius = trial_score, 2 * trust_radius
        _take_step(trial, step, 0.0, norm_mask, beta)
    return score, False


@jit(fastmath=FASTMATH, **HELPER_OPTIONS)
def compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(first.size):
        total += first[i] * second[i]
    return total


@jit(fastmath=FASTMATH, **HELPER_OPTIONS)
def _add_multiple(target: np.ndarray, scale: float, vector: np.ndarray) -> None:
    for i in range(target.size):
        target[i] += scale * vector[i]


@jit(fastmath=FASTMATH, **HELPER_OPTIONS)
def _remove_component(vector: np.ndarray, normal: np.ndarray) -> float:
    """Remove, in place, the component of `vector` along the unit `normal`, and return it."""
    component = compute_dot(vector, normal)
    _add_multiple(vector, -component, normal)
    return component


@jit(fastmath=FASTMATH)
def compute_gram(data: ScoreData, weights: np.ndarray) -> np.ndarray:
    """Compute the sum over the rows of `weights[i]` times the outer product of their regressors."""
    _, _, norm_mask, dense, indptr, indices, nonzeros = data
    gram, last = np.zeros((norm_mask.size, norm_mask.size)), len(dense) - 1
    for start in range(0, weights.size, _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        for j in range(len(dense)):
            for m in range(0, j + 1, 3):  # three entries at a time, since the loads set the speed
                block_weights, column, first = weights[block], dense[j][block], dense[m][block]
                second, third = dense[min(m + 1, last)][block], dense[min(m + 2, last)][block]
                sums = 0.0, 0.0, 0.0
                for i in range(column.size):
                    x = block_weights[i] * column[i]
                    sums = sums[0] + x * first[i], sums[1] + x * second[i], sums[2] + x * third[i]
                for offset in range(min(3, j + 1 - m)):
                    gram[j, m + offset] = gram[m + offset, j] = gram[j, m + offset] + sums[offset]
    for i in range(indptr.size - 1):
        for entry in range(indptr[i], indptr[i + 1]):
            product = weights[i] * nonzeros[entry]
            for other in range(indptr[i], indptr[i + 1]):
                gram[indices[entry], indices[other]] += product * nonzeros[other]
    return gram


@jit(**HELPER_OPTIONS)  # a NaN must fail the test of the pivot
def _solve_cholesky(
    matrix: np.ndarray,
    ridge: float,
    max_step: float,
    vector: np.ndarray,
    factor: np.ndarray,
    solution: np.ndarray,
) -> bool:
    """Solve (matrix + ridge I) solution = vector; return False unless it is positive definite.

    A `max_step` above 0 makes each pivot positive, and large enough for a step of about that size.
    """
    size = vector.size
    for j in range(size):
        solution[j] = vector[j]
        for m in range(j + 1):
            residual = matrix[j, m] + ridge * (m == j) - compute_dot(factor[j, :m], factor[m])
            if m == j and max_step > 0:
                residual = max(max(abs(residual), abs(solution[j]) / max_step), 1e-6)
            if m < j:
                factor[j, m] = residual / factor[m, m]
                solution[j] -= factor[j, m] * solution[m]
            elif residual > 1e-10:
                factor[j, j] = math.sqrt(residual)
            else:
                return False
        solution[j] /= factor[j, j]
    for j in range(size - 1, -1, -1):
        for m in range(j + 1, size):
            solution[j] -= factor[m, j] * solution[m]
        solution[j] /= factor[j, j]
    return True


@jit(fastmath=FASTMATH, **HELPER_OPTIONS)
def _take_step(
    beta: np.ndarray, step: np.ndarray, fraction: float, norm_mask: np.ndarray, result: np.ndarray
) -> None:
    """Write beta + fraction * step to `result`, with the masked entries scaled to unit norm."""
    squared_norm = 0.0
    for j in range(beta.size):
        result[j] = beta[j] + fraction * step[j]
        squared_norm += norm_mask[j] * result[j] ** 2
    for j in range(beta.size):
        if norm_mask[j]:
            result[j] /= math.sqrt(squared_norm)
