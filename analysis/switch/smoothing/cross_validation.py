"""Leave-one-out scores, profiled over the outcome's and the group's bandwidth.

`shrinkage` is the outcome's bandwidth. `decay` parameterises the group's: groups at distance d
weigh exp(-d sinh(decay)), so 0 pools them, infinity separates them, and sinh spaces the scales
between evenly. `q` is the leave-one-out probability of each observed outcome before shrinkage, or
-1 where a choice has no neighbours.
"""

import math
from typing import NamedTuple

import numpy as np

from analysis.core.jit import jit

MIN_WEIGHT = 1e-290  # a smaller sum is about to underflow, and counts as no neighbours
_MAX_EXPONENT = 20.0  # the nearest group weighs exp(-20) at the largest finite decay
_DECAY_STEP = 0.5  # of the grid, and the longest Newton step
_DIFFERENCE_STEP = 1e-3  # of the finite differences in decay
MIN_IMPROVEMENT = 1e-13  # a smaller increase of the score is rounding error


class LeaveOneOutTable(NamedTuple):
    """Choices on a grid of group, outcome and x. Identical choices share an entry."""

    counts: np.ndarray  # flattened from shape (group_count, 2, x_count)
    gaps: np.ndarray  # between adjacent groups, summing to 1; all 0 for unordered groups
    own_indices: np.ndarray  # each entry's index in the flattened grid
    opposite_indices: np.ndarray  # of the other outcome at that group and x
    remaining_ties: np.ndarray  # the count at the entry's own index once it is left out
    weights: np.ndarray  # each entry's share of all choices
    prefix_sums: np.ndarray  # a buffer of shape (2, counts.size), for the groups below and above
    q: np.ndarray  # a buffer with a value for each entry


def build_decay_grid(gaps: np.ndarray) -> np.ndarray:
    if len(gaps) == 0:
        return np.zeros(1)
    max_decay = math.asinh(_MAX_EXPONENT / (gaps.min() or 1))
    return np.append(np.linspace(0, max_decay, math.ceil(max_decay / _DECAY_STEP) + 1), np.inf)


@jit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True)
def _score_least_squares(q: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Compute the mean of 1 - 2 (y - p)^2 at the optimal shrinkage, and that shrinkage.

    A choice without neighbours adds 0.
    """
    total_weight = first_moment = second_moment = 0.0
    for entry in range(len(weights)):
        weight = weights[entry] if q[entry] >= 0 else 0.0
        centred = q[entry] - 0.5
        total_weight += weight
        first_moment += weight * centred
        second_moment += weight * centred * centred
    shrinkage = 0.5 - 0.25 * min(first_moment / second_moment, 2.0) if first_moment > 0 else 0.5
    factor = 1 - 2 * shrinkage
    return total_weight / 2 + 2 * factor * (first_moment - factor * second_moment), shrinkage


@jit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True)
def _score_likelihood(q: np.ndarray, weights: np.ndarray, shrinkage: float) -> tuple[float, float]:
    """Compute the log-likelihood at the optimal shrinkage, and that shrinkage.

    It is -inf if a choice has no neighbours. Newton's method starts from `shrinkage`, and solves
    for the root of shrinkage * derivative, which has no pole.
    """
    shrinkage = max(shrinkage, 1e-3)
    for _ in range(60):
        value = squares = 0.0
        for entry in range(len(weights)):
            shift = shrinkage * (1 - 2 * q[entry])
            ratio = shift / (q[entry] + shift)
            value += weights[entry] * ratio
            squares += weights[entry] * ratio * ratio
        previous = shrinkage
        shrinkage = shrinkage * squares / (squares - value) if squares > value else 4 * shrinkage
        shrinkage = min(shrinkage, 0.5) if shrinkage >= 1e-14 else 0.0
        if shrinkage == 0 or abs(shrinkage - previous) < 1e-3 * shrinkage:
            break
    total, product, weight = 0.0, 1.0, weights[0]
    for entry in range(len(weights)):
        if q[entry] < 0:
            return -np.inf, shrinkage
        # A run of equal weights needs one logarithm only.
        if weights[entry] != weight or product < 1e-150:
            total += weight * math.log(product)
            product, weight = 1.0, weights[entry]
        product *= shrinkage + (1 - 2 * shrinkage) * q[entry]
    return total + weight * math.log(product), shrinkage


@jit
def profile_scores(
    table: LeaveOneOutTable,
    kernel_sums: np.ndarray,
    initial_decays: np.ndarray,
    max_decay: float,
    is_ml: bool,
    out: np.ndarray,
) -> None:
    """Write the best score, decay and shrinkage at each bandwidth of x to that row of `out`.

    `kernel_sums` excludes ties, and has shape (bandwidth, table.counts.size). Newton's method
    starts from the best of `initial_decays[bandwidth]`.
    """
    for batch in range(len(kernel_sums)):
        sums = kernel_sums[batch]
        score, decay, shrinkage = -np.inf, initial_decays[batch, 0], 0.05
        for initial in initial_decays[batch]:
            if initial != decay or score == -np.inf:
                new_score, new_shrinkage = _score_decay(table, sums, initial, shrinkage, is_ml)
                if new_score > score + MIN_IMPROVEMENT:
                    score, decay, shrinkage = new_score, initial, new_shrinkage
        for _ in range(20 if max_decay > 0 and decay <= max_decay and score > -np.inf else 0):
            below = _score_decay(table, sums, decay - _DIFFERENCE_STEP, shrinkage, is_ml)[0]
            above = _score_decay(table, sums, decay + _DIFFERENCE_STEP, shrinkage, is_ml)[0]
            gradient = (above - below) / (2 * _DIFFERENCE_STEP)
            curvature = (2 * score - above - below) / _DIFFERENCE_STEP**2
            is_short = curvature * _DECAY_STEP > abs(gradient)
            step = gradient / curvature if is_short else math.copysign(_DECAY_STEP, gradient)
            step = min(max(decay + step, 0.0), max_decay) - decay
            while step * gradient > MIN_IMPROVEMENT:
                new_score, new_shrinkage = _score_decay(table, sums, decay + step, shrinkage, is_ml)
                if new_score > score:
                    score, decay, shrinkage = new_score, decay + step, new_shrinkage
                    break
                step /= 4
            if abs(step) < 3 * _DIFFERENCE_STEP or not step * gradient > MIN_IMPROVEMENT:
                break
        out[batch, 0], out[batch, 1], out[batch, 2] = score, decay, shrinkage


@jit(fastmath={"contract"}, no_cpython_wrapper=True)
def _score_decay(
    table: LeaveOneOutTable, sums: np.ndarray, decay: float, initial_shrinkage: float, is_ml: bool
) -> tuple[float, float]:
    """Return the score at `decay` with the optimal shrinkage, and that shrinkage."""
    ties, gaps, prefix_sums, q = table.counts, table.gaps, table.prefix_sums, table.q
    group_count = len(gaps) + 1
    size = len(ties) // group_count
    rate = math.sinh(decay)
    is_unordered = group_count > 1 and gaps[0] == 0
    factor = math.exp(-rate) if is_unordered else 1.0
    # Weights multiply along the groups, so a forward and a backward pass sum all other groups.
    for side in range(2):
        for index in range(group_count - 1):
            group = group_count - 1 - index if side else index
            weight = 1.0 if is_unordered else math.exp(-rate * gaps[group - side])
            current = prefix_sums[side, group * size :]
            following = prefix_sums[side, (group + 1 - 2 * side) * size :]
            group_sums, group_ties = sums[group * size :], ties[group * size :]
            for k in range(size):
                following[k] = weight * (current[k] + group_sums[k] + group_ties[k])

    below, above = prefix_sums[0], prefix_sums[1]
    for entry in range(len(q)):
        own, opposite = table.own_indices[entry], table.opposite_indices[entry]
        matching = sums[own] + table.remaining_ties[entry] + factor * (below[own] + above[own])
        differing = sums[opposite] + ties[opposite] + factor * (below[opposite] + above[opposite])
        total = max(matching, 0.0) + max(differing, 0.0)
        q[entry] = max(matching, 0.0) / total if total > MIN_WEIGHT else -1.0
    if is_ml:
        return _score_likelihood(q, table.weights, initial_shrinkage)
    return _score_least_squares(q, table.weights)
