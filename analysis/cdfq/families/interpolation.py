"""Evaluate a costly smooth function at many points that lie on one axis."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

_NODE_COUNTS = 14, 40, 100


def interpolate_columns(
    function: Callable[[np.ndarray], np.ndarray], points: np.ndarray, tolerance: float
) -> np.ndarray:
    """Apply `function` to the columns of `points`, which give the first axis of its result.

    If only one row varies, a Chebyshev series stands in once its last terms are below `tolerance`
    times the largest after the constant.
    """
    low, width = points.min(axis=1, keepdims=True), np.ptp(points, axis=1, keepdims=True)
    is_on_axis = np.count_nonzero(width) == 1 and np.isfinite(width).all()
    for count in (count for count in _NODE_COUNTS if is_on_axis and 2 * count < points.shape[1]):
        nodes = chebyshev.chebpts1(count)
        values = function(low + width * (nodes + 1) / 2)
        series = np.linalg.solve(chebyshev.chebvander(nodes, count - 1), values.reshape(count, -1))
        if np.abs(series[-2:]).max() < tolerance * np.abs(series[1:]).max():
            x = 2 * (points - low).sum(axis=0) / width.sum() - 1
            return (chebyshev.chebvander(x, count - 1) @ series).reshape(-1, *values.shape[1:])
    return function(points)
