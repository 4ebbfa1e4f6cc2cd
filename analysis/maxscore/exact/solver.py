"""Alternate the primal heuristic with two search trees, until the gap closes or a limit is hit."""

import math
import time
from contextlib import suppress
from typing import Literal

import numpy as np

from analysis.core import parallel
from analysis.maxscore.exact.annealing import AnnealingObjective, anneal_point
from analysis.maxscore.exact.problem import SubsystemProblem, restore_feasibility
from analysis.maxscore.exact.tree import SearchTree

type StopReason = Literal["time limit", "node limit", "memory limit", "interrupt", "precision"]

WORK_PER_ITERATION = 1_000_000  # row visits between two checks of the time limit


class BranchAndBoundSolver:
    """The incumbent and the bounds are valid at all times, so an interrupt loses nothing."""

    def __init__(self, problem: SubsystemProblem, starts: list[np.ndarray], unit: float) -> None:
        """`unit` is a common divisor of the unperturbed scores, or 0."""
        self.problem, self.unit, self.incumbent = problem, unit, (-np.inf, problem.initial_point)
        # Above the incumbent's score if rounding error invalidates a point that a tree found.
        self.lower_bound, self.upper_bound = -np.inf, problem.upper_bound
        for point in *starts, problem.initial_point:
            self.update_incumbent(point)
        # The main tree proves optimality. The bound tree refutes a decreasing `target`, so that
        # `upper_bound` is useful if a limit stops the search.
        self.main_tree, self.bound_tree = SearchTree(problem), SearchTree(problem)
        self.target, self.rng = math.inf, np.random.default_rng(0)
        normals = np.ascontiguousarray((problem.normals @ problem.whitening).T, np.float32)
        unit = problem.gains.mean() if problem.gains.any() else 1.0
        objective = AnnealingObjective(normals, (problem.gains / unit).astype(np.float32), False)
        if (weights := problem.weights / unit).any():
            target_weight = problem.limits.mean() / unit
            penalty = 0.05 / np.mean(weights**2)
            objective = AnnealingObjective(*objective[:3], penalty, weights, target_weight)
        self.objective, self.elapsed = objective, 0.0  # in seconds

    @property
    def node_count(self) -> int:
        return self.main_tree.node_count + self.bound_tree.node_count

    def round_score(self, score: float) -> float:
        """Round down to a multiple of `unit`, which removes the perturbation that breaks ties."""
        return float(np.floor(score / self.unit + 1e-6) * self.unit) if self.unit else score

    def close_gap(self, time_limit: float, node_limit: int) -> StopReason | None:
        """Run the search. Return what stopped it, or None if the gap closed."""
        with suppress(KeyboardInterrupt):
            return self._iterate_search(time_limit, node_limit)
        return "interrupt"

    def _iterate_search(self, time_limit: float, node_limit: int) -> StopReason | None:
        self.run_heuristic(1)  # these two calls compile, which does not count against time_limit
        self.expand_tree(self.main_tree, -math.inf, 1)
        row_count, dimension = self.problem.normals.shape
        start, iteration = time.monotonic(), 0
        bar_format = "{desc}: {elapsed}{postfix}"
        with parallel.create_progress_bar(None, "Exact search", bar_format=bar_format) as bar:
            while self.upper_bound >= self.lower_bound + self.problem.min_improvement:
                if self.main_tree.is_finished:
                    return "memory limit"
                if self.node_count >= node_limit:
                    return "node limit"
                if time.monotonic() - start >= time_limit:
                    return "time limit"
                iteration += 1
                if iteration % 8 == 1:
                    max_steps = 20 + 10 * WORK_PER_ITERATION // row_count
                    self.run_heuristic(min(100 * dimension**2, max_steps))
                if iteration % 8 == 0:
                    self.tighten_bound(node_limit - self.node_count)
                else:
                    self.expand_tree(self.main_tree, -math.inf, node_limit - self.node_count)
                best, bound = map(self.round_score, (self.incumbent[0], self.upper_bound))
                bar.set_postfix_str(f"best {best:,.7g}, at most {bound:,.7g}", refresh=False)
                bar.update()
                self.elapsed = time.monotonic() - start
        return None

    def update_incumbent(self, point: np.ndarray) -> None:
        score = self.problem.compute_score(point)
        if score > self.incumbent[0] + self.problem.min_improvement:
            self.incumbent = score, point.copy()
            self.lower_bound = max(self.lower_bound, score)

    def expand_tree(self, tree: SearchTree, target: float, max_nodes: int) -> None:
        """Run one iteration of `tree`. If it finishes, no better point reaches `target`."""
        score = tree.expand_nodes(self.lower_bound, target, WORK_PER_ITERATION, max_nodes)
        if score > self.lower_bound:
            self.lower_bound = score
            self.update_incumbent(tree.best_point)
        if tree.is_finished:
            bound = max(self.lower_bound, target, tree.overflow_bound)
            self.upper_bound = min(self.upper_bound, bound)

    def tighten_bound(self, max_nodes: int) -> None:
        """Expand the bound tree. A target costs several times the last, so restarts cost little."""
        if self.lower_bound == -np.inf:
            return
        tree = self.bound_tree
        if tree.is_finished or self.target == math.inf:
            tree.restart_search()
            gap = min(self.upper_bound, self.target) - self.lower_bound
            self.target = self.lower_bound + gap * (0.5 if tree.node_count < 10_000 else 0.8)
        self.expand_tree(tree, self.target, max_nodes)

    def run_heuristic(self, step_count: int) -> None:
        """Anneal from the incumbent, in whitened coordinates and from a random temperature."""
        problem, rng = self.problem, self.rng
        row_count, dimension = problem.normals.shape
        axes = np.linalg.inv(problem.whitening).T
        point = self.incumbent[1] @ axes
        point /= np.linalg.norm(point)
        directions = rng.normal(size=(step_count, dimension))
        # Every other step changes one coefficient, which for a dummy affects only its own rows.
        directions[::2] = axes[rng.integers(dimension, size=len(directions[::2]))]
        lengths = np.exp(rng.uniform(-4, 0.5, step_count))
        directions *= (lengths / np.linalg.norm(directions, axis=1))[:, None]
        temperature = row_count ** (1 / 3) * rng.uniform(0.1, 0.4)  # the order of the local maxima
        schedule = np.geomspace(temperature, 0.25, step_count), rng.random(step_count)
        anneal_point(self.objective, point, directions, schedule)
        point = problem.whitening @ point
        self.update_incumbent(point)
        if self.objective.penalty:
            for direction in rng.normal(size=(4, dimension)) @ problem.whitening.T:
                constraint = problem.normals, problem.weights, problem.limits
                self.update_incumbent(restore_feasibility(*constraint, point, direction))
