"""Simulated annealing along random lines: a primal heuristic, which proves no bound."""

from typing import NamedTuple

import numpy as np

from analysis.core.jit import jit

GRID_RADIUS = 32  # grid points on a line, to each side of the current point
MIN_SLOPE = np.float32(1e-20)  # replaces a slope of 0, which fastmath may not divide by


class AnnealingObjective(NamedTuple):
    """The sum of `gains` over the rows with `point @ normals > 0`, less two optional penalties."""

    normals: np.ndarray  # float32, (dimension, row_count)
    gains: np.ndarray  # float32
    is_proximal: bool  # subtract |point|**2 / 2; otherwise the point stays on the unit sphere
    penalty: float = 0.0  # times (the sum of `weights` over those rows - target_weight)**2
    weights: np.ndarray = np.empty(0)
    target_weight: float = 0.0


@jit(fastmath=True)
def anneal_point(
    objective: AnnealingObjective, point: np.ndarray, directions: np.ndarray, schedule: tuple
) -> None:
    """Overwrite `point` with the best point visited.

    A step evaluates the objective on a grid from `point - direction` to `point + direction`, in one
    pass over the rows, and samples a grid point from the Boltzmann distribution. `schedule` holds
    two arrays: each step's temperature, and its uniform random number.
    """
    normals, gains, is_proximal, penalty, weights, target_weight = objective
    (dimension, row_count), (temperatures, uniforms) = normals.shape, schedule
    current, best_value, grid_size = point.copy(), -np.inf, 2 * GRID_RADIUS + 1
    margins, slopes = np.empty(row_count, np.float32), np.empty(row_count, np.float32)
    changes, bins = np.empty(row_count, np.float32), np.empty(row_count, np.uint32)
    values, weight_changes = np.empty(grid_size + 1), np.empty(grid_size + 1)
    _compute_margins(normals, current, margins)
    for step in range(len(directions)):
        direction = directions[step]
        # A histogram of where the rows change sign; its cumulative sum is the objective.
        _compute_margins(normals, direction, slopes)
        initial_gain, weight_error = np.float32(0), -target_weight
        for i in range(row_count):
            slope = slopes[i] if abs(slopes[i]) > MIN_SLOPE else MIN_SLOPE
            crossing = np.float32(GRID_RADIUS + 1) - np.float32(GRID_RADIUS) * margins[i] / slope
            bins[i] = np.int32(min(max(crossing, np.float32(0)), np.float32(grid_size)))
            changes[i] = gains[i] if slope > 0 else -gains[i]
            initial_gain += gains[i] if slope < 0 else np.float32(0)
        for j in range(grid_size + 1):
            values[j] = weight_changes[j] = 0.0
        for i in range(row_count):
            values[bins[i]] += changes[i]
        for i in range(len(weights)):
            is_decreasing = slopes[i] < -MIN_SLOPE
            weight_changes[bins[i]] += -weights[i] if is_decreasing else weights[i]
            weight_error += weights[i] * is_decreasing

        constant = linear = quadratic = 0.0  # |current + t * direction|**2, as a polynomial in t
        for k in range(dimension):
            constant += current[k] * current[k]
            linear += 2 * current[k] * direction[k]
            quadratic += direction[k] * direction[k]
        gain, max_value, best_t = float(initial_gain), -np.inf, 0.0
        for j in range(grid_size):
            t = j / GRID_RADIUS - 1
            gain += values[j]
            weight_error += weight_changes[j]
            proximal_term = is_proximal * (constant + t * linear + t * t * quadratic) / 2
            values[j] = gain - proximal_term - penalty * weight_error * weight_error
            if values[j] > max_value:
                max_value, best_t = values[j], t
        if max_value > best_value:
            best_value = max_value
            for k in range(dimension):
                point[k] = current[k] + best_t * direction[k]

        # Sample by inversion. (1 + x / 8)**8 approximates exp(x), and is much cheaper.
        total, selected = 0.0, 0
        for j in range(grid_size):
            total += max(1 + (values[j] - max_value) / (8 * temperatures[step]), 0.0) ** 8
            values[j] = total
        for j in range(grid_size - 1):
            selected += values[j] < uniforms[step] * total
        t = selected / GRID_RADIUS - 1
        norm = 1.0 if is_proximal else np.sqrt(max(constant + t * linear + t * t * quadratic, 1e-6))
        for k in range(dimension):
            current[k] = (current[k] + t * direction[k]) / norm
        for i in range(row_count):
            margins[i] = (margins[i] + np.float32(t) * slopes[i]) * np.float32(1 / norm)


@jit(fastmath=True, no_cpython_wrapper=True)
def _compute_margins(normals: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Compute `vector @ normals` without the overhead of a BLAS call."""
    for i in range(len(out)):
        out[i] = 0
    for k in range(len(vector)):
        factor = np.float32(vector[k])
        for i in range(len(out)):
            out[i] += factor * normals[k, i]
