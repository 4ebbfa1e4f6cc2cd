"""Simplicial cones, the nodes of the search: their centres, their rows' signs, and their bisection.

A cone is the set of nonnegative combinations of `dimension` vertices. Its `table` has a column for
each row of the data. `table[MARGINS + k, i]` is the margin of row i at vertex k, less the tie
tolerance. Margins are linear, so a row with one sign at every vertex is decided for the whole cone,
and is left out of its children.

Compiled functions use explicit loops and allocate nothing, which Numba compiles much faster.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from analysis.core.jit import jit

# The rows of a table. SCALE is one over the sum of a row's absolute margins, each times its
# vertex's coefficient in the centre. CENTER is the margin at the centre times SCALE, from -1 to 1.
GAIN, WEIGHT, SCALE, CENTER, MARGINS = range(5)
POSITIVE, NEGATIVE, UNDECIDED = 1, 2, 3  # bit flags of a row's signs; a tie sets neither bit
BUCKET_COUNT = 64  # of the counting sort by CENTER
FASTMATH = {"reassoc", "contract", "arcp", "nsz", "nnan"}
# For functions that only compiled code calls, and that allocate nothing. A Python wrapper and
# reference counting would take longer to compile than the function itself.
HELPER_OPTIONS: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False}


class Workspace(NamedTuple):
    """Work arrays for the current cone. Entries beyond its row count are undefined."""

    barycentric: np.ndarray  # (dimension,), each vertex's coefficient in the centre
    scaled: np.ndarray  # float32, (dimension, size): the margins times `barycentric` and SCALE
    integers: np.ndarray  # int32, (3, size)
    floats: np.ndarray  # (3, size)
    tableaus: np.ndarray  # of the simplex method: the initial one, and the current one
    variables: np.ndarray


@jit(fastmath=FASTMATH, **HELPER_OPTIONS)
def classify_rows(table: np.ndarray, tolerance: float, work: Workspace) -> None:
    """Compute the centre, SCALE and CENTER, and each row's sign flags in `work.integers[0]`.

    The centre gives each vertex about the same influence on the scaled margins. With the parent's
    SCALE as the start, this is one step of Sinkhorn's matrix balancing.
    """
    barycentric, flags, row_count = work.barycentric, work.integers[0], table.shape[1]
    scales, centers, norm_floor = table[SCALE], table[CENTER], 0.0
    for k in range(len(barycentric)):
        margins, norm = table[MARGINS + k], 1e-9
        for i in range(row_count):
            norm += abs(margins[i]) * scales[i]
        barycentric[k] = norm * len(barycentric) / (row_count + 1)
        norm_floor += barycentric[k] / (100 * len(barycentric))
    for i in range(row_count):
        flags[i], centers[i], scales[i] = 0, 0.0, 1e-100
    for k in range(len(barycentric)):
        # The irregular numerator avoids ties in discrete data.
        barycentric[k] = coefficient = (1 + 1e-3 / (k + math.e)) / (barycentric[k] + norm_floor)
        margins = table[MARGINS + k]
        for i in range(row_count):
            flags[i] |= POSITIVE * (margins[i] > 0) + NEGATIVE * (margins[i] < -2 * tolerance)
            centers[i] += coefficient * margins[i]
            scales[i] += coefficient * abs(margins[i])
    for i in range(row_count):
        scales[i] = 1 / scales[i]
        centers[i] *= scales[i]


@jit(fastmath=FASTMATH, **HELPER_OPTIONS)
def sort_undecided_rows(
    table: np.ndarray, keep_first: bool, work: Workspace, out: np.ndarray
) -> None:
    """Copy the undecided rows to `out` in order of |CENTER|, and fill `work.scaled`.

    Satisfied rows come first in a bucket. With `keep_first`, row 0 keeps its position.
    """
    keys, order, starts = work.integers[0], work.integers[1], work.integers[2]
    last_key = 2 * BUCKET_COUNT + 2  # that of the decided rows
    for key in range(last_key + 2):
        starts[key] = 0
    for i in range(table.shape[1]):
        key = 2 * int(BUCKET_COUNT * abs(table[CENTER, i])) + (table[CENTER, i] <= 0)
        keys[i] = last_key if keys[i] != UNDECIDED else 0 if keep_first and i == 0 else key
        starts[np.uint32(keys[i] + 1)] += 1  # unsigned indices avoid a check for negative ones
    for key in range(last_key):
        starts[key + 1] += starts[key]
    for i in range(table.shape[1]):
        order[np.uint32(starts[np.uint32(keys[i])])] = i
        starts[np.uint32(keys[i])] += 1
    for k in range(len(table)):
        for i in range(out.shape[1]):
            out[k, i] = table[k, np.uint32(order[i])]
    for k in range(len(work.barycentric)):
        margins, scaled, coefficient = out[MARGINS + k], work.scaled[k], work.barycentric[k]
        for i in range(out.shape[1]):
            scaled[i] = margins[i] * coefficient * out[SCALE, i]


@jit(fastmath=FASTMATH, **HELPER_OPTIONS)
def select_split(
    table: np.ndarray, row_count: int, tolerance: float, work: Workspace
) -> tuple[int, int, float]:
    """Select the edge that the first `row_count` hyperplanes cross most, and a central crossing.

    A crossing counts by the geometric mean of the scaled margins at the edge's ends, and for more
    if the hyperplane passes near the centre, since those rows are the hardest to bound. Return the
    edge's two vertices and the fraction of its length, which puts the new vertex on a hyperplane.
    """
    roots, head, tail, max_total = work.scaled, 0, 0, -1.0
    for j in range(len(roots)):
        margins, first = table[MARGINS + j], roots[j]
        for i in range(row_count):
            root = np.sqrt(abs(first[i]) * np.float32(1.001 - abs(table[CENTER, i])))
            first[i] = root * np.float32((margins[i] > 0) - (margins[i] < -2 * tolerance))
        for k in range(j):
            total = np.float32(0)
            for i in range(row_count):
                product = first[i] * roots[k, i]
                total += abs(product) - product
            if total > max_total:
                head, tail, max_total = j, k, float(total)
    head_sum = tail_sum = 0.0
    for i in range(row_count):
        head_sum += roots[head, i] ** 2 * (roots[head, i] * roots[tail, i] < 0)
        tail_sum += roots[tail, i] ** 2 * (roots[head, i] * roots[tail, i] < 0)
    mean = head_sum / (head_sum + tail_sum * work.barycentric[head] / work.barycentric[tail])
    fraction = 2.0
    for i in range(row_count):
        head_margin, tail_margin = table[MARGINS + head, i], table[MARGINS + tail, i]
        crossing = (head_margin + tolerance) / (head_margin - tail_margin)
        if (roots[head, i] * roots[tail, i] < 0) & (abs(crossing - mean) < abs(fraction - mean)):
            fraction = crossing
    return head, tail, fraction


@jit(fastmath=FASTMATH, **HELPER_OPTIONS)
def bisect_edge(
    first: np.ndarray, second: np.ndarray, head: int, tail: int, fraction: float
) -> None:
    """Copy `first` to `second`. A mix of rows `head` and `tail` then replaces one in each."""
    for k in range(len(first)):
        for i in range(first.shape[1]):
            second[k, i] = first[k, i]
    for i in range(first.shape[1]):
        mix = (1 - fraction) * first[head, i] + fraction * first[tail, i]
        first[head, i] = second[tail, i] = mix
