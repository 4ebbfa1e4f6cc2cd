"""Kernel-weighted counts of failures and successes along x, in linear time.

Both kernels are scaled to 1 at distance 0; their normalising constants cancel in every ratio.
"""

import math
from typing import Literal

import numpy as np

from analysis.core.jit import jit

type Kernel = Literal["epanechnikov", "gaussian"]

# Distances, in bandwidths.
EPANECHNIKOV_RADIUS = math.sqrt(5)  # the support of the kernel with variance 1
GAUSSIAN_RADIUS = 37.0  # the weight is about to underflow
_NEGLIGIBLE_RADIUS = 8.5  # the Gaussian weight is below machine epsilon

_TERM_COUNT = 17  # an even degree keeps the Taylor series of exp positive


def compute_kernel_sums(
    kernel: Kernel,
    x: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    bandwidths: np.ndarray,
    *,
    derivatives: bool = False,
    exclude_ties: bool = False,
) -> np.ndarray:
    """Sum K((target - x) / bandwidth) * counts. Shape (bandwidth, group, sum, target).

    Group g has the sorted x[starts[g]:starts[g + 1]]; `targets` is sorted too. `counts` has shape
    (bandwidth or 1, outcome, x). The sums are of failures, of successes and, with `derivatives`,
    their derivatives in the target. `exclude_ties` omits the x that equals the target; each x must
    then be in `targets`, and unique within its group.
    """
    out = np.zeros((len(bandwidths), len(starts) - 1, 4 if derivatives else 2, len(targets)))
    # Numba would compile another specialisation for a read-only or strided array.
    arrays = [np.require(array, requirements=["C", "W"]) for array in (x, counts, starts, targets)]
    if kernel == "gaussian":
        buffer = np.zeros((5, max(len(targets), _TERM_COUNT + 3)))
        _sum_gaussian(*arrays, bandwidths, exclude_ties, out, buffer)
    else:
        _sum_epanechnikov(*arrays, bandwidths, exclude_ties, out)
    return out


@jit
def _sum_epanechnikov(
    x: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    bandwidths: np.ndarray,
    exclude_ties: bool,
    out: np.ndarray,
) -> None:
    """The kernel is quadratic, so moments 0 to 2 of a sliding window x[low:high] give its sum.

    f0, f1, f2 are the failures' moments about `origin`, and s0, s1, s2 the successes'.
    """
    for batch in range(len(bandwidths)):
        radius = EPANECHNIKOV_RADIUS * bandwidths[batch]
        scale = 1 / radius
        failures, successes = counts[batch % len(counts), 0], counts[batch % len(counts), 1]
        for group in range(len(starts) - 1):
            low = high = tie = starts[group]
            end = starts[group + 1]
            origin, max_count = -np.inf, 0.0
            f0 = f1 = f2 = s0 = s1 = s2 = 0.0
            for point in range(len(targets)):
                target = targets[point]
                while low < end and target - x[low] >= radius:
                    if low < high:
                        u, f, s = (x[low] - origin) * scale, failures[low], successes[low]
                        f0, f1, f2 = f0 - f, f1 - f * u, f2 - f * u * u
                        s0, s1, s2 = s0 - s, s1 - s * u, s2 - s * u * u
                    low += 1
                # Recomputing the moments bounds the cancellation error.
                if target - origin > 4 * radius or f0 + s0 < 1e-3 * max_count or low >= high:
                    origin, max_count, high = target, 0.0, low
                    f0 = f1 = f2 = s0 = s1 = s2 = 0.0
                while high < end and x[high] - target < radius:
                    u, f, s = (x[high] - origin) * scale, failures[high], successes[high]
                    f0, f1, f2 = f0 + f, f1 + f * u, f2 + f * u * u
                    s0, s1, s2 = s0 + s, s1 + s * u, s2 + s * u * u
                    high += 1
                max_count = max(max_count, f0 + s0)
                f, s = f0, s0
                if exclude_ties and tie < end and x[tie] == target:
                    f, s = f0 - failures[tie], s0 - successes[tie]
                    tie += 1
                u = (target - origin) * scale
                out[batch, group, 0, point] = max(0.0, min(f, f - f2 + u * (2 * f1 - u * f0)))
                out[batch, group, 1, point] = max(0.0, min(s, s - s2 + u * (2 * s1 - u * s0)))
                if out.shape[2] == 4:
                    out[batch, group, 2, point] = 2 * scale * (f1 - u * f0) if f > 0 else 0.0
                    out[batch, group, 3, point] = 2 * scale * (s1 - u * s0) if s > 0 else 0.0


@jit(fastmath={"contract"})
def _sum_gaussian(
    x: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    bandwidths: np.ndarray,
    exclude_ties: bool,
    out: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """A fast Gauss transform: each box x[first:stop], one bandwidth wide, is expanded in a series.

    exp(-(t - u)^2 / 2) = exp(-t^2 / 2) * sum over k of t^k * exp(-u^2 / 2) u^k / k!
    """
    # Rows 0 and 1 of `buffer` hold the outcomes' coefficients, with a 0 before and after them.
    distance, density, value = buffer[2], buffer[3], buffer[4]
    for batch in range(len(bandwidths)):
        width, weights = bandwidths[batch], counts[batch % len(counts)]
        scale = 1 / width
        for group in range(len(starts) - 1):
            first, end = starts[group], starts[group + 1]
            low = high = tie = 0
            while first < end:
                stop = first + 1
                while stop < end and x[stop] - x[first] <= width:
                    stop += 1
                is_single = stop - first <= 3  # so few x are faster one by one, with u = 0
                stop, term_count = (first + 1, 1) if is_single else (stop, _TERM_COUNT)
                centre = x[first] + (x[stop - 1] - x[first]) / 2
                for k in range(term_count + 3):
                    buffer[0, k] = buffer[1, k] = 0.0
                for source in range(first, stop):
                    u = (x[source] - centre) * scale
                    power = math.exp(-u * u / 2)
                    for k in range(1, term_count + 1):
                        buffer[0, k] += weights[0, source] * power
                        buffer[1, k] += weights[1, source] * power
                        power *= u / k

                # A box is truncated where it is negligible relative to the adjacent box.
                left, right = centre - GAUSSIAN_RADIUS * width, centre + GAUSSIAN_RADIUS * width
                if first > starts[group]:
                    left = max(left, x[first - 1] - _NEGLIGIBLE_RADIUS * width)
                if stop < end:
                    right = min(right, x[stop] + _NEGLIGIBLE_RADIUS * width)
                while low < len(targets) and targets[low] < left:
                    low += 1
                while high < len(targets) and targets[high] <= right:
                    high += 1
                for point in range(high - low):
                    distance[point] = t = (targets[low + point] - centre) * scale
                    is_excluded = is_single and exclude_ties and t == 0
                    density[point] = 0 if is_excluded else math.exp(-t * t / 2)

                for row in range(out.shape[2]):
                    series, sums = buffer[row % 2], out[batch, group, row, low:high]
                    for point in range(high - low):
                        value[point] = 0.0
                    # Horner's rule. The derivative of P(t) exp(-t^2 / 2) has the series P' - t P.
                    for k in range(term_count - (row < 2), -1, -1):
                        derivative = ((k + 1) * series[k + 2] - series[k]) * scale
                        coefficient = series[k + 1] if row < 2 else derivative
                        for point in range(high - low):
                            value[point] = value[point] * distance[point] + coefficient
                    for point in range(high - low):
                        sums[point] += value[point] * density[point]
                for source in range(first, stop if exclude_ties and not is_single else first):
                    while targets[tie] < x[source]:
                        tie += 1
                    out[batch, group, 0, tie] -= weights[0, source]
                    out[batch, group, 1, tie] -= weights[1, source]
                first = stop
