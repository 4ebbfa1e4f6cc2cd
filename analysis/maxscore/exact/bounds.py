"""Upper bounds on the score in a cone, from subsets of rows that cannot all be satisfied there.

The trivial bound counts every undecided row as satisfied, but about half are violated at any point.
Each `table` here holds the undecided rows, as `cones.sort_undecided_rows` leaves them.
"""

import numpy as np

from analysis.core.jit import jit
from analysis.maxscore.exact import cones
from analysis.maxscore.exact.cones import CENTER, GAIN, HELPER_OPTIONS, MARGINS, SCALE, Workspace

MAX_CANDIDATES = 512  # partners tested for each row, which keeps the matching linear in the rows
WIDTH = 63  # rows in a linear program; a constant, so that its loops are unrolled
INACTIVE_COST = 1e3  # keeps a column of the tableau out of the basis
MAX_PACKED_SHARE = 0.35  # of the unmatched, violated gain; larger subsets rarely remove more
PIVOT_TOLERANCE = 1e-11  # the tableau's entries start between 1 and 3
TINY, HUGE = 1e-100, 1e200  # in place of 0 and infinity, whose products would be NaN


@jit(fastmath={"nnan", "nsz"}, **HELPER_OPTIONS)
def subtract_conflicts(
    table: np.ndarray, excess: float, unmet_gain: float, min_gain: float, work: Workspace
) -> float:
    """Lower `excess` by a greedy packing of conflicting rows. A negative result prunes the cone.

    Rows conflict if no point of the cone satisfies them all, so their least gain is lost. Pairs are
    matched first. A row that is violated at the centre can pair only with one of smaller |CENTER|,
    which precedes it. `unmet_gain`, the gain of the violated rows, limits the total loss.
    A row whose residual gain is at most `min_gain` is left out.
    """
    masks, candidates, candidate_masks = work.integers[0], work.integers[1], work.integers[2]
    residuals, factors, penalties = work.floats[0], work.floats[1], work.floats[2]
    # Numba would compile each callee a second time for a literal 0.
    dimension, count, exhausted_count, unmatched_gain = (
        len(work.barycentric),
        int(np.int64(0)),
        0,
        0.0,
    )
    _compute_probe_masks(work.scaled, table.shape[1], masks)
    for i in range(table.shape[1]):
        gain = table[GAIN, i]
        if table[CENTER, i] <= 0:
            unmet_gain -= gain
            # Rows conflict if other + c * this <= 0 at every vertex, for some c >= 0. A vertex
            # that satisfies this row bounds c from above, and any other bounds it from below.
            for k in range(dimension):
                margin = table[MARGINS + k, i]
                factors[k], penalties[k] = -1 / (margin + TINY), HUGE * (margin >= 0)
            slot, first_slot = count, count - MAX_CANDIDATES if count > MAX_CANDIDATES else 0
            while gain > min_gain:
                slot = _find_last_disjoint(candidate_masks, first_slot, slot, masks[i])
                if slot < first_slot:
                    break
                other, lower, upper = np.uint32(candidates[slot]), 0.0, HUGE
                for k in range(dimension):
                    limit = table[MARGINS + k, other] * factors[k]
                    lower = max(lower, limit - penalties[k])
                    upper = min(upper, limit + (HUGE - penalties[k]))
                if lower <= upper:
                    loss = min(gain, residuals[slot])
                    excess, gain = excess - loss, gain - loss
                    residuals[slot] -= loss
                    if residuals[slot] <= min_gain:
                        candidate_masks[slot], residuals[slot] = -1, 0.0
                        exhausted_count += 1
            unmatched_gain += gain
            if excess < 0 or excess - unmet_gain >= MAX_PACKED_SHARE * unmatched_gain:
                return excess if excess < 0 else excess - unmet_gain
        candidates[count], candidate_masks[count], residuals[count] = i, masks[i], gain
        count += gain > min_gain
        if 4 * exhausted_count > count + 32:
            exhausted_count, count = 0, _drop_exhausted(count, work)

    # Linear programs find larger conflicts among the rows that remain.
    _load_program(table, _drop_exhausted(count, work), np.int64(-1), 0.0, work)
    costs = work.tableaus[0, dimension]
    while excess >= 0:
        subset, loss = _find_infeasible_subset(work), HUGE
        if subset == 0:
            break
        for slot in range(WIDTH):
            loss = min(loss, residuals[slot] if subset >> slot & 1 else HUGE)
        for slot in range(WIDTH):
            residuals[slot] -= loss if subset >> slot & 1 else 0.0
            costs[slot] = costs[slot] if residuals[slot] > min_gain else INACTIVE_COST
        excess -= loss
    return excess


@jit(**HELPER_OPTIONS)
def _compute_probe_masks(scaled: np.ndarray, row_count: int, out: np.ndarray) -> None:
    """Set a bit for each of up to 32 vertices and edge midpoints that clearly satisfies the row.

    Two rows whose masks share a bit do not conflict.
    """
    for i in range(row_count):
        out[i] = 0
    for probe in range(32):  # a distance of 0 between the two vertices gives a vertex
        distance, k = probe // len(scaled), probe % len(scaled)
        first, second, bit = scaled[k], scaled[(k + distance) % len(scaled)], np.int32(1 << probe)
        for i in range(row_count if 2 * distance <= len(scaled) else 0):
            out[i] |= bit if first[i] + second[i] > np.float32(1e-6) else np.int32(0)


@jit(forceinline=True, **HELPER_OPTIONS)
def _find_last_disjoint(masks: np.ndarray, start: int, stop: int, mask: int) -> int:
    """Find the last index in [start, stop) that shares no bit with `mask`, or else start - 1."""
    while stop >= start + 8:  # unrolled; unsigned indices avoid Numba's check for negative ones
        all_overlap = True
        for offset in range(1, 9):
            all_overlap &= masks[np.uint64(stop - offset)] & mask != 0
        if not all_overlap:
            break
        stop -= 8
    stop -= 1
    while stop >= start and masks[np.uint64(stop)] & mask:
        stop -= 1
    return stop


@jit(**HELPER_OPTIONS)
def _drop_exhausted(count: int, work: Workspace) -> int:
    """Remove the candidates that have no residual gain, and return the number that remain."""
    candidates, masks, residuals, kept = work.integers[1], work.integers[2], work.floats[0], 0
    for slot in range(count):
        candidates[kept], masks[kept] = candidates[slot], masks[slot]
        residuals[kept] = residuals[slot]
        kept += residuals[slot] > 0
    return kept


@jit(**HELPER_OPTIONS)
def can_prune_by_enumeration(
    table: np.ndarray,
    min_score: float,
    limits: tuple,
    multiplier: float,
    tolerance: float,
    work: Workspace,
) -> bool:
    """Test whether no feasible sign pattern adds `min_score` or more, and a weight within `limits`.

    Unlike the packing, this is exact where many hyperplanes meet, and it detects values of `tau`
    that no subset attains.
    """
    scores, weights, row_count = work.floats[0], work.floats[1], table.shape[1]
    subsets, patterns, subset_count = work.integers[0], work.integers[2], 0
    scores[0] = weights[0] = 0.0
    for i in range(row_count):
        work.integers[1, i] = i
        for pattern in range(1 << i):
            scores[pattern + (1 << i)] = scores[pattern] + table[GAIN, i]
            weights[pattern + (1 << i)] = weights[pattern] + table[cones.WEIGHT, i]
    for pattern in range((1 << row_count) - 1, -1, -1):
        is_excluded = scores[pattern] - multiplier * weights[pattern] < min_score
        is_excluded |= (weights[pattern] < limits[0]) | (weights[pattern] > limits[1])
        for slot in range(0 if is_excluded else subset_count):
            is_excluded |= pattern & subsets[slot] == patterns[slot]
        if not is_excluded:
            _load_program(table, row_count, pattern, tolerance, work)
            subset = _find_infeasible_subset(work)
            if subset == 0:
                return False
            subsets[subset_count], patterns[subset_count] = subset, pattern & subset
            subset_count += 1
    return True


@jit(**HELPER_OPTIONS)
def _load_program(
    table: np.ndarray, count: int, pattern: int, tolerance: float, work: Workspace
) -> None:
    """Fill the initial tableau: a column for each of `count` candidates, signed as in `pattern`.

    Its rows are the vertices and the costs. Its last column is the right-hand side.
    """
    initial, height = work.tableaus[0], len(work.barycentric)
    for n in range(WIDTH):
        i = np.uint32(work.integers[1, n] if n < count else 0)
        for k in range(height):
            margin = table[MARGINS + k, i]
            margin = margin if pattern >> n & 1 else -margin - 2 * tolerance
            initial[k, n] = 2 + margin * work.barycentric[k] * table[SCALE, i]
        # The most violated row enters first.
        initial[height, n] = 1e-14 * table[CENTER, i] - 1 if n < count else INACTIVE_COST
    for k in range(height + 1):
        initial[k, WIDTH] = k < height


@jit(fastmath={"nnan", "nsz", "contract"}, **HELPER_OPTIONS)
def _find_infeasible_subset(work: Workspace) -> int:
    """Find rows of the loaded program that cannot all be satisfied. Return their bitmask, or 0.

    The simplex method solves a matrix game for a Farkas certificate: a positive combination that is
    <= 0 at every vertex. It stops at the first one, which has few rows. That is then verified, so
    rounding in the pivots can only miss one. Compiled code cannot call SciPy's solver.
    """
    initial, tableau, height = work.tableaus[0], work.tableaus[1], len(work.barycentric)
    costs, variables = tableau[height], work.variables  # the nonbasic ones, then the basic ones
    for k in range(height + 1):
        for n in range(WIDTH + 1):
            tableau[k, n] = initial[k, n]
    for n in range(len(variables)):
        variables[n] = n
    for _ in range(4 * height):
        column, row, min_cost, min_ratio = 0, -1, costs[0], HUGE
        for n in range(WIDTH):
            column, min_cost = (n, costs[n]) if costs[n] < min_cost else (column, min_cost)
        for k in range(height):
            entry = tableau[k, column]
            ratio = tableau[k, WIDTH] / entry if entry > PIVOT_TOLERANCE else HUGE
            row, min_ratio = (k, ratio) if ratio < min_ratio else (row, min_ratio)
        if min_cost > -1e-15 or row < 0 or costs[WIDTH] > 0.5 + 1e-9:
            break
        pivot_row, inverse, tableau[row, column] = tableau[row], 1 / tableau[row, column], 1.0
        for n in range(WIDTH + 1):
            pivot_row[n] *= inverse
        for k in range(height + 1):
            if k != row:
                other_row, factor, tableau[k, column] = tableau[k], tableau[k, column], 0.0
                for n in range(WIDTH + 1):
                    other_row[n] -= factor * pivot_row[n]
        variables[column], variables[WIDTH + row] = variables[WIDTH + row], variables[column]

    subset = 0
    for k in range(height):
        combination = 0.0
        for row in range(height):
            if variables[WIDTH + row] < WIDTH and tableau[row, WIDTH] > 0:
                combination += tableau[row, WIDTH] * (initial[k, variables[WIDTH + row]] - 2)
                subset |= 1 << int(np.int64(variables[WIDTH + row]))
        if combination > 0:
            return 0
    return subset
