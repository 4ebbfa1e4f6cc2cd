"""Resumable depth-first branch and bound, over cones that cover every direction."""

import numpy as np

from analysis.core.jit import jit
from analysis.maxscore.exact import bounds, cones
from analysis.maxscore.exact.cones import CENTER, GAIN, MARGINS, SCALE, WEIGHT
from analysis.maxscore.exact.problem import SubsystemProblem

MAX_DEPTH = 512
MAX_ENUMERATED_ROWS = 12  # 4,096 sign patterns
MAX_STALLED_SPLITS = 3  # consecutive bisections that may decide no row
NODE_OVERHEAD = 30  # the fixed cost of a node, in row visits

# `start` is the offset of the cone's table in the buffer; `gain` and `weight` are sums over the
# decided rows; `stalled` counts the bisections since a row was last decided.
NODE_DTYPE = np.dtype(
    [("start", int), ("row_count", int), ("gain", float), ("weight", float), ("stalled", int)]
)


class SearchTree:
    """A search for points that reach a target score. When it is finished, it has found the best."""

    def __init__(self, problem: SubsystemProblem) -> None:
        (row_count, dimension), self.problem = problem.normals.shape, problem
        # Room for 16 root tables per dimension, reduced towards 256 MB but not below 16 tables.
        max_size = max(16 * row_count, 2**25 // (MARGINS + dimension))
        size = min(16 * dimension * row_count + 2**15, max_size)
        self.buffer = np.empty((MARGINS + dimension) * size)  # the open nodes' tables, flattened
        self.nodes = np.zeros(MAX_DEPTH, NODE_DTYPE)
        self.vertices = np.empty((MAX_DEPTH, dimension, dimension))  # a vertex in each row
        self.best_point, size = np.empty(dimension), row_count + 2**MAX_ENUMERATED_ROWS
        self.work = cones.Workspace(
            barycentric=np.empty(dimension),
            scaled=np.empty((dimension, size), np.float32),
            integers=np.empty((3, size), np.int32),
            floats=np.zeros((3, size)),
            tableaus=np.empty((2, dimension + 1, bounds.WIDTH + 1)),
            variables=np.empty(bounds.WIDTH + dimension, np.uint32),
        )
        self.node_count = 0
        self.restart_search()

    @property
    def is_finished(self) -> bool:
        return self.depth < 0 and self.orthant == 2 ** len(self.best_point)

    def restart_search(self) -> None:
        # `orthant` is the next root. `overflow_bound` covers the nodes that did not fit the stack.
        self.depth, self.orthant, self.overflow_bound = -1, 0, -np.inf

    def expand_nodes(self, best_score: float, target: float, budget: int, max_nodes: int) -> float:
        """Search for about `budget` row visits, pruning nodes that cannot reach `target`.

        Return the best score. If it exceeds `best_score`, `best_point` attains it.
        """
        problem, node_limit = self.problem, self.node_count + max_nodes
        tolerances = problem.tolerance, problem.min_improvement, problem.step
        constants = tuple(map(float, [*problem.limits, problem.multiplier, *tolerances, target]))
        stack = self.nodes, self.vertices, self.buffer, self.work, self.best_point
        while budget > 0 and self.node_count < node_limit and not self.is_finished:
            if self.depth < 0:
                self._load_orthant()
            best_score, overflow_bound, self.depth, budget, node_count = _expand_nodes(
                *stack, constants, best_score, self.depth, budget, node_limit - self.node_count
            )
            self.overflow_bound = max(self.overflow_bound, overflow_bound)
            self.node_count += node_count
        return best_score

    def _load_orthant(self) -> None:
        """Make the next orthant the root node. Its bit k is set if coordinate k is negative."""
        problem, (row_count, dimension) = self.problem, self.problem.normals.shape
        signs = 1 - 2 * (self.orthant >> np.arange(dimension) & 1)
        table = self.buffer[: (MARGINS + dimension) * row_count].reshape(MARGINS + dimension, -1)
        table[GAIN], table[WEIGHT], table[SCALE] = problem.gains, problem.weights, 1.0
        table[MARGINS:] = signs[:, None] * problem.normals.T - problem.tolerance
        self.nodes[0], self.vertices[0] = (0, row_count, problem.offset, 0, 0), np.diag(signs)
        self.depth, self.orthant = 0, self.orthant + 1


@jit
def _expand_nodes(
    nodes: np.ndarray,
    vertices: np.ndarray,
    buffer: np.ndarray,
    work: cones.Workspace,
    best_point: np.ndarray,
    constants: tuple[float, ...],
    best_score: float,
    depth: int,
    budget: int,
    max_nodes: int,
) -> tuple[float, float, int, int, int]:
    """Pop cones off the stack, and prune or bisect each, until it is empty or a limit is hit."""
    min_weight, max_weight, multiplier, tolerance, min_improvement, step, target = constants
    dimension, height = len(best_point), MARGINS + len(best_point)
    node_count, overflow_bound = 0, -np.inf
    while depth >= 0 and budget > 0 and node_count < max_nodes:
        node, depth, node_count = nodes[depth], depth - 1, node_count + 1
        budget -= node.row_count + NODE_OVERHEAD
        table = _get_table(buffer, node.start, height, node.row_count)
        cones.classify_rows(table, tolerance, work)
        gain, center_gain, unmet_gain = _sum_rows(table, table[GAIN], work.integers[0])
        weight, center_weight, _ = _sum_rows(table, table[WEIGHT], work.integers[0])
        gain, weight = gain + node.gain, weight + node.weight
        is_degenerate, row_count, low, high = False, 0, weight, weight
        for i in range(node.row_count):
            is_undecided = work.integers[0, i] == cones.UNDECIDED
            is_degenerate |= work.integers[0, i] == 0
            row_count += is_undecided
            low += min(table[WEIGHT, i], 0.0) * is_undecided
            high += max(table[WEIGHT, i], 0.0) * is_undecided
        low, high = max(low, min_weight), min(high, max_weight)
        if is_degenerate or low > high:  # every point ties a row, or violates tau
            continue

        # The centre may improve on the incumbent.
        score = gain + center_gain - multiplier * (weight + center_weight)
        is_feasible = min_weight <= weight + center_weight <= max_weight
        if is_feasible and score >= best_score + min_improvement:
            best_score = score
            for axis in range(dimension):
                best_point[axis] = 0.0
                for k in range(dimension):
                    best_point[axis] += work.barycentric[k] * vertices[depth + 1, k, axis]

        # Bound, from the cheapest test to the most expensive.
        bound = gain + center_gain + unmet_gain - min(multiplier * low, multiplier * high)
        cutoff, start = max(target, best_score + min_improvement), node.start + table.size
        if row_count == 0 or bound < cutoff:
            continue
        if depth + 3 > len(nodes) or start + height * row_count > len(buffer):
            overflow_bound = max(overflow_bound, bound)
            continue
        rows = _get_table(buffer, start, height, row_count)
        cones.sort_undecided_rows(table, node.stalled > 0, work, rows)
        # The tie-break leaves tiny residual gains, which crowd out the rows that matter. They are
        # packed only if the cone could at best tie the incumbent.
        excess = bounds.subtract_conflicts(rows, bound - cutoff, unmet_gain, step / 64, work)
        if 0 <= excess < step / 2:
            excess = bounds.subtract_conflicts(rows, bound - cutoff, unmet_gain, 0.0, work)
        if excess < 0:
            continue
        limits = min_weight - weight, max_weight - weight
        min_score = cutoff - gain + multiplier * weight
        if row_count <= MAX_ENUMERATED_ROWS and bounds.can_prune_by_enumeration(
            rows, min_score, limits, multiplier, tolerance, work
        ):
            continue

        # Branch. Where many hyperplanes meet, bisection might never decide a row. Splitting along
        # one hyperplane decides its row in fewer than `dimension` steps, so the search terminates.
        node.stalled = node.stalled + 1 if row_count == node.row_count else 0
        node.gain, node.weight, node.row_count, depth = gain, weight, row_count, depth + 2
        nodes[depth] = node
        nodes[depth].start = start
        split_count = 1 if node.stalled >= MAX_STALLED_SPLITS else row_count
        head, tail, fraction = cones.select_split(rows, split_count, tolerance, work)
        table = _get_table(buffer, node.start, height, row_count)
        cones.bisect_edge(rows, table, MARGINS + head, MARGINS + tail, fraction)
        cones.bisect_edge(vertices[depth - 1], vertices[depth], tail, head, 1 - fraction)
    return best_score, overflow_bound, depth, budget, node_count


@jit(forceinline=True, no_cpython_wrapper=True)
def _get_table(buffer: np.ndarray, start: int, height: int, row_count: int) -> np.ndarray:
    return buffer[start : start + height * row_count].reshape(height, row_count)


@jit(fastmath=cones.FASTMATH, **cones.HELPER_OPTIONS)
def _sum_rows(table: np.ndarray, values: np.ndarray, flags: np.ndarray) -> tuple[float, ...]:
    """Sum over the satisfied rows, and the undecided ones met and unmet at the centre."""
    satisfied = met = unmet = 0.0
    for i in range(len(values)):
        undecided_value = values[i] if flags[i] == cones.UNDECIDED else 0.0
        satisfied += values[i] if flags[i] == cones.POSITIVE else 0.0
        met += undecided_value if table[CENTER, i] > 0 else 0.0
        unmet += undecided_value if table[CENTER, i] <= 0 else 0.0
    return satisfied, met, unmet
