"""Validate the arrays, and standardise the regressors so that their units do not matter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from analysis.core.validation import check_probability, format_values
from analysis.maxscore.sample import order_columns

MAX_COLUMNS = 30  # a row's signs at the vertices of a cone fit in an int32
MAX_VALUES = 10_000_000  # bounds the memory of the search
MAX_CONDITION_NUMBER = 1e8  # about 1 / sqrt(machine epsilon)


class StandardizedSample(NamedTuple):
    """The rows of positive weight. A `point` is a vector of coefficients for `regressors`."""

    X: np.ndarray  # (row_count, column_count), in the data's units
    regressors: np.ndarray  # X @ transform, with the columns in their canonical order
    transform: np.ndarray
    weights: np.ndarray
    score_weights: np.ndarray  # what a correctly classified row adds to the score
    signs: np.ndarray  # +1 where y is 1, and -1 where it is 0
    mask: np.ndarray  # for each input row, whether its weight is positive

    def to_coefficients(self, points: np.ndarray) -> np.ndarray:
        """Convert points to the data's units, with the first coefficient at +1 or -1."""
        coefficients = points @ self.transform.T
        return coefficients / np.abs(coefficients[..., :1])

    def to_points(self, parameter: str, coefficients: ArrayLike) -> np.ndarray:
        """Validate and standardise coefficient vectors. Shape (vector_count, column_count)."""
        vectors, size = np.atleast_2d(_to_array(parameter, coefficients)), len(self.transform)
        if vectors.shape[1:] != (size,) or not np.isfinite(vectors).all() & vectors.any(1).all():
            raise ValueError(f"{parameter} needs {size} finite numbers per vector, not all 0.")
        return np.linalg.solve(self.transform, vectors.T).T


def prepare_sample(
    X: ArrayLike, y: ArrayLike, weights: ArrayLike | None, quantile: float, tau: float | None
) -> StandardizedSample:
    """Validate the arguments that `search` and `reshaped_bootstrap` share."""
    check_probability("quantile", quantile)
    if tau is not None:
        check_probability("tau", tau)
    X, y = _to_array("X", X), _to_array("y", y)
    if X.ndim != 2 or not X.size or y.shape != (len(X),):
        raise ValueError(f"X must be a matrix with a row for each y, not {X.shape} for {y.shape}.")
    if X.shape[1] > MAX_COLUMNS or X.size > MAX_VALUES:
        raise ValueError(
            f"{len(X):,} rows of {X.shape[1]} columns exceed the exact estimator's limits of "
            f"{MAX_COLUMNS} columns and {MAX_VALUES:,} values. Use the smoothed estimator."
        )
    if not (is_finite := np.isfinite(X).all(axis=0)).all():
        raise ValueError(f"Column {is_finite.argmin()} of X has missing or infinite values.")
    if (invalid := y[(y != 0) & (y != 1)]).size:
        raise ValueError(f"y must be 0 or 1, not {format_values(np.unique(invalid))}.")
    weights = np.ones(len(y)) if weights is None else _to_array("weights", weights)
    if weights.shape != y.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("weights needs a finite number, 0 or more, for each row.")
    mask = weights > 0
    X, y, weights = X[mask], y[mask], weights[mask]
    if y.all() or not y.any():
        raise ValueError("y needs both outcomes, 0 and 1, among the rows of positive weight.")
    score_weights = 2 * weights * np.where(y == 1, quantile, 1 - quantile)
    order = order_columns(X.T, y)
    regressors, transform = (matrix.take(order, axis=1) for matrix in _standardize_columns(X))
    return StandardizedSample(X, regressors, transform, weights, score_weights, 2 * y - 1, mask)


def normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """Scale each nonzero row to a maximum norm of 1, which keeps the sign of `row @ point`."""
    norms = np.abs(matrix).max(axis=1, keepdims=True)
    return matrix / np.where(norms > 0, norms, 1)


def compute_whitening(matrix: np.ndarray) -> np.ndarray:
    """Compute W such that the columns of `matrix @ W` are orthogonal, with mean square 1."""
    return np.linalg.inv(np.linalg.qr(matrix, mode="r")) * np.sqrt(len(matrix))


def _to_array(parameter: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{parameter} must be an array of numbers: {error}.") from None


def _standardize_columns(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `regressors` and `transform`. Columns are centred only if X has an intercept."""
    # Centring on an observed value, without rotating, leaves exact zeros in discrete columns.
    # The intersections of their hyperplanes then lie on the faces of the orthants.
    is_constant = (X[0] == X).all(axis=0) & (X[0] != 0)
    medians = np.quantile(X, 0.5, axis=0, method="lower") * (is_constant.any() & ~is_constant)
    centered = X - medians
    scales = np.array([np.median(c[c > 0]) if c.any() else 1.0 for c in np.abs(centered).T])
    regressors, transform = centered / scales, np.diag(1 / scales)
    if is_constant.any():
        transform[is_constant.argmax()] -= medians / scales / X[0, is_constant.argmax()]
    pivots = np.zeros(X.shape[1])
    pivots[: len(X)] = np.abs(np.diag(np.linalg.qr(normalize_rows(regressors), mode="r")))
    if (is_collinear := pivots * MAX_CONDITION_NUMBER <= pivots.max()).any():
        raise ValueError(f"Column {is_collinear.argmax()} of X is collinear with the others.")
    return regressors, transform
