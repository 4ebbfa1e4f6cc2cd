"""Newton's method, vectorised over starting points. SciPy's optimisers take one at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

# (points, their indices among the starts) -> values, gradients, Hessians
type Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

MAX_ITERATIONS, MAX_BACKTRACKS = 150, 12
_BACKTRACK_FACTOR = 0.3
_MAX_LOG_STEP = 2.0
_VALUE_TOLERANCE = 1e-9  # accepts the last steps, whose gain is below the rounding error
_MIN_EIGENVALUE = 1e-12  # of the Hessian scaled to a unit diagonal; less is rounding error
_MIN_NONCONCAVE_EIGENVALUE = 0.02  # bounds the step where the objective is not concave
_MAX_EIGH_SIZE = 60  # for more coefficients, the eigendecomposition would dominate a fit
_STATIONARY_STEP = 1e-12  # a start that stops at a saddle point or on a ridge is abandoned
_MAX_REFINED_MAXIMA = 4
_MIN_VALUE_GAP = 1e-4  # maxima with closer values count as one
TIE_DECIMALS = 6  # symmetric maxima differ by rounding error, which must not select among them


@dataclass(frozen=True)
class OptimizeResult:
    """The end point of each start. Those that have `converged` are strict local maxima."""

    points: np.ndarray  # (start_count, parameter_count)
    values: np.ndarray
    hessians: np.ndarray
    converged: np.ndarray

    def get_best(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the point, Hessian and value of the highest start, preferring converged ones."""
        index = self._sort_starts()[0]
        return self.points[index], self.hessians[index], self.values[index]

    def get_maxima(self) -> np.ndarray:
        """Return the points, with NaN for those that have not converged."""
        return np.where(self.converged[:, None], self.points, np.nan)

    def select_local_maxima(self) -> np.ndarray:
        """Return the highest distinct maxima; if there are none, the first end point."""
        order = self._sort_starts()[: self.converged.sum()]
        is_distinct = np.diff(self.values[order], prepend=np.inf) < -_MIN_VALUE_GAP
        return self.points[order[is_distinct][:_MAX_REFINED_MAXIMA] if len(order) else [0]]

    def _sort_starts(self) -> np.ndarray:
        """Sort by convergence, then by value. The earlier start wins a tie."""
        return np.lexsort((-self.values.round(TIE_DECIMALS), ~self.converged))


@np.errstate(all="ignore")
def maximize_newton(
    objective: Objective, starts: np.ndarray, is_log: np.ndarray, tolerance: float, noise: float = 0
) -> OptimizeResult:
    """Maximise from each start, with bounded steps in the coordinates that are logarithms.

    Convergence requires a negative definite Hessian and a step below `tolerance`. A small
    gradient is not sufficient: the gradient also vanishes towards a supremum at infinity. That last
    step is taken without another evaluation. A step may lower the value by `noise`.
    """
    count, size = starts.shape
    points, values = starts.copy(), np.full(count, -np.inf)
    hessians, steps = np.zeros((count, size, size)), np.zeros((count, size))
    converged, backtrack_count = np.zeros(count, bool), np.zeros(count, int)
    active = np.arange(count)
    for _ in range(MAX_ITERATIONS):
        trial = points[active] + steps[active]
        value, gradient, hessian = objective(trial, active)
        is_valid = np.isfinite(value + hessian.sum(axis=(1, 2)) + gradient.sum(axis=1))
        is_valid &= value >= values[active] - _VALUE_TOLERANCE * (1 + np.abs(value)) - noise
        accepted, rejected = active[is_valid], active[~is_valid]
        steps[rejected] *= _BACKTRACK_FACTOR
        backtrack_count[rejected] += 1
        trial, value, gradient, hessian = (x[is_valid] for x in (trial, value, gradient, hessian))
        step, is_concave = compute_ascent_step(gradient, hessian)
        length, gain = (np.abs(step) / (1 + np.abs(trial))).max(axis=1), np.vecdot(step, gradient)
        is_small = np.maximum(length, gain / (1 + np.abs(value) / 500)) <= tolerance
        converged[accepted] = is_concave & is_small
        value = value + converged[accepted] * gain / 2
        log_step = np.abs(step * is_log).max(axis=1, keepdims=True)
        steps[accepted] = step / np.maximum(1, log_step / _MAX_LOG_STEP)
        points[accepted], values[accepted], hessians[accepted] = trial, value, hessian
        backtrack_count[accepted] = MAX_BACKTRACKS * (length < _STATIONARY_STEP)
        has_failed = (backtrack_count >= MAX_BACKTRACKS) | (values == -np.inf)
        active = np.flatnonzero(~converged & ~has_failed)
        if not len(active):
            break
    return OptimizeResult(points + steps * converged[:, None], values, hessians, converged)


def compute_ascent_step(gradient: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the Newton step, made to ascend if need be, and whether the objective is concave."""
    scale = 1 / np.sqrt(np.abs(hessian.diagonal(axis1=1, axis2=2)) + 1e-100)
    information = hessian * -scale[:, :, None] * scale[:, None, :]
    if gradient.shape[1] > _MAX_EIGH_SIZE and len(gradient):
        results = [*map(_solve_with_ridge, information, gradient * scale, strict=True)]
        return scale * [step for step, _ in results], np.array([flag for _, flag in results])
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    is_concave = eigenvalues[:, 0] > _MIN_EIGENVALUE
    minimum = np.where(is_concave, _MIN_EIGENVALUE, _MIN_NONCONCAVE_EIGENVALUE)[:, None]
    rotated = np.vecmat(gradient * scale, eigenvectors) / np.maximum(np.abs(eigenvalues), minimum)
    return scale * np.matvec(eigenvectors, rotated), is_concave


def _solve_with_ridge(information: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, bool]:
    """Solve by Cholesky, raising the unit diagonal until the matrix is positive definite."""
    for ridge in 0, *(_MIN_NONCONCAVE_EIGENVALUE * 4.0 ** np.arange(20)):
        if ridge:
            np.fill_diagonal(information, 1 + ridge)
        factor, error_code = lapack.dpotrf(information.T, lower=True, clean=False)
        if not error_code and factor.diagonal().min() ** 2 > _MIN_EIGENVALUE:
            break
    return lapack.dpotrs(factor, gradient, lower=True)[0], not ridge
