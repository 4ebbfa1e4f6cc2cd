"""A normal random intercept in the location, integrated out by adaptive quadrature.

With heavy tails a subject's integrand can have several narrow modes, which a Gauss-Hermite rule
around one mode misses. So each subject has a trapezoid rule, whose interval shrinks to the
integrand's support and whose spacing shrinks until the rule converges. For smooth integrands its
error falls exponentially with the node count. Each evaluation starts from the rules of the last.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from analysis.cdfq.families.base import Derivatives
from analysis.cdfq.families.parents import HEAVY, LIGHT, MEDIUM
from analysis.cdfq.likelihood import RowLikelihood
from analysis.cdfq.optimization import OptimizeResult, maximize_newton
from analysis.core.exceptions import AnalysisError
from analysis.core.formulas import Matrix, compute_cross_product, to_dense

INITIAL_RULE = -6.5, 6.5, 0.5  # the ends and the spacing, for the standardised intercept
MAX_NODES, MAX_REFINEMENTS = 10_000, 60
# Relative to the integrand's maximum. The gap spares a refinement after each small Newton step.
_TARGET_END_MASS, _MAX_END_MASS = 1e-7, 1e-6
# The rule's error is the integrand's Fourier transform at one cycle a node, and the test is on that
# at 0.4 cycles. The first is the second to the power 2.5 at worst, and 6.25 for a normal integrand.
_PROBE_FREQUENCY, _MAX_ALIASING = 0.4, {LIGHT: 0.02, MEDIUM: 0.002, HEAVY: 0.001}
_TYPICAL_SPACING = 0.3  # the tolerances above are for this spacing, and fall below it
_VALUE_NOISE = 0.01  # far above the change in the log-likelihood when rules are refined
_MAX_QUADRATURE_FAILURES = 3  # a single failure may be an overshooting Newton step
_BLOCK_SIZE = 20_000  # rows times nodes, so that temporary arrays stay in the CPU cache


class QuadratureError(AnalysisError):
    """The dispersion within subjects is too small for `MAX_NODES` to resolve an integrand."""


class _Block:
    """The integrals of some subjects, each padded to the same rows and nodes."""

    def __init__(
        self, rows: RowLikelihood, nodes: np.ndarray, point: np.ndarray, value_only: bool
    ) -> None:
        self.rows, self.nodes = rows, nodes  # nodes and posterior are (subject, node)
        self.row_nodes = self.repeat_by_row(nodes)  # this and each derivative are (node, row)
        location, *others, ones = rows.compute_predictors(np.append(point[:-1], 1))
        eta = [location + point[-1] * self.row_nodes, *others]
        self.derivatives = rows.compute_derivatives(eta, value_only)
        # The floor keeps a density of 0 from giving NaN in a row with a weight of 0.
        values = np.maximum(self.derivatives.pop(()), -1e100)
        log_joint = self.sum_rows(values, ones[None])[..., 0] - nodes * nodes / 2
        maxima = log_joint.max(axis=1)
        integrands = np.exp(log_joint - maxima[:, None])
        totals, spacing = integrands.sum(axis=1), nodes[:, 1] - nodes[:, 0]
        self.log_integrals = maxima + np.log(totals * spacing / np.sqrt(2 * np.pi))
        self.posterior = integrands / totals[:, None]
        # Censored rows can give an integrand a sharp edge, which is as far from normal as a spike.
        max_aliasing = _MAX_ALIASING[HEAVY if rows.censoring.any() else rows.family.tail_weight]
        self.converged, self.rules = _refine_rules(nodes, integrands, max_aliasing)

    def repeat_by_row(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values.T, len(self.rows.weights) // len(values), axis=1)

    def sum_rows(self, values: np.ndarray, design: Matrix) -> np.ndarray:
        """Sum `values` times each term over a subject's rows. Shape (subject, node, term)."""
        shape = *self.nodes.shape[::-1], -1
        values = np.broadcast_to(values, self.row_nodes.shape).reshape(shape)
        terms = (to_dense(design) * self.rows.weights).T.reshape(*values.shape[1:], design.shape[0])
        return values.swapaxes(0, 1) @ terms


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """A point ends with the intercept's standard deviation, whose design is the last of `rows`.

    The sign of the standard deviation is arbitrary, so that 0 is an interior point.
    """

    rows: RowLikelihood
    codes: np.ndarray  # each row's subject, from 0
    weights: np.ndarray  # by subject, outside the integral; those of `rows` act inside it
    rules: np.ndarray  # by subject, as `INITIAL_RULE`; updated in place until they converge
    _first_derivatives: Derivatives = field(default_factory=dict, init=False)  # the last computed

    @cached_property
    def _layout(self) -> tuple[np.ndarray, ...]:
        """The rows sorted by subject, and each subject's first position and row count."""
        row_counts = np.bincount(self.codes)
        return np.argsort(self.codes, kind="stable"), row_counts.cumsum() - row_counts, row_counts

    def take_rows(self, rows: np.ndarray) -> Self:
        """Select whole subjects, by the indices of their rows."""
        subjects, codes = np.unique_inverse(self.codes[rows])
        weights, rules = self.weights[subjects], self.rules[subjects]
        return type(self)(self.rows.take_rows(rows), codes, weights, rules)

    def reweight(self, counts: np.ndarray) -> Self:
        """Weight each subject by the largest of its rows' `counts`, and omit rows with 0."""
        rows = replace(self.rows, weights=self.rows.weights * (counts > 0))
        weights = self.weights * self._get_subject_maxima(counts)
        return replace(self, rows=rows, weights=weights, rules=self.rules.copy())

    def reset_rules(self, point: np.ndarray) -> None:
        """Scan the whole range once for each subject's mass. Values alone suffice for that."""
        self.rules[:], count = INITIAL_RULE, 0
        for subjects, _, _ in self._iterate_blocks(point, value_only=True):
            if (count := count + len(subjects)) == len(self.rules):
                return

    def is_crossed_with(self, codes: np.ndarray) -> bool:
        """Test whether the rows of any subject have different `codes`."""
        return bool((codes != self._get_subject_maxima(codes)[self.codes]).any())

    def evaluate(self, points: np.ndarray, counts: np.ndarray | None = None) -> Any:
        """Compute the value, gradient and Hessian at one point, for each row of `counts`."""
        weights = self.weights * ([[1]] if counts is None else self._get_subject_maxima(counts))
        values, means, covariances = self._integrate(points[0], weights)
        self._first_derivatives.update({k: x.copy() for k, x in means.items() if len(k) == 1})
        means[()] = np.zeros(len(self.codes))  # a row has no value of its own
        row_weights = weights[:, self.codes] * self.rows.weights
        _, gradients, hessians = self.rows.apply_chain_rule(means, row_weights)
        return weights @ values, gradients, hessians + covariances  # Louis's (1982) identity

    def maximize(self, start: np.ndarray, tolerance: float) -> OptimizeResult:
        failure_count, best_value, best_rules = 0, -np.inf, self.rules.copy()

        def evaluate_trial(points: np.ndarray, _: np.ndarray) -> Any:
            nonlocal failure_count, best_value, best_rules
            self.rules[:] = best_rules  # an overshooting step leaves needlessly fine rules
            try:
                if failure_count < _MAX_QUADRATURE_FAILURES:
                    if (result := self.evaluate(points))[0][0] > best_value - _VALUE_NOISE:
                        best_value, best_rules = result[0][0], self.rules.copy()
                    return result
            except QuadratureError:
                failure_count += 1
            return np.array([np.nan]), points, points.T * points[None]  # NaN rejects the step

        is_log_scale = np.append(self.rows.is_log_scale[:-1], False)
        return maximize_newton(evaluate_trial, start[None], is_log_scale, tolerance, _VALUE_NOISE)

    def compute_scores(self, point: np.ndarray) -> Matrix:
        """Compute terms by row that sum to each subject's gradient, where `maximize` ended."""
        rows = replace(self.rows, weights=self.rows.weights * self.weights[self.codes])
        return rows.compute_scores(point, self._first_derivatives)

    @np.errstate(all="ignore")
    def predict_intercepts(self, point: np.ndarray) -> np.ndarray:
        """Compute each standardised intercept's posterior mean and standard deviation."""
        table = np.empty((len(self.weights), 2))
        likelihood = replace(self, rules=self.rules.copy())
        for subjects, _, block in likelihood._iterate_blocks(point, value_only=True):
            means = np.vecdot(block.posterior, block.nodes)
            sds = np.sqrt(np.vecdot(block.posterior, (block.nodes - means[:, None]) ** 2))
            table[subjects] = np.column_stack([np.sign(point[-1]) * means, sds])
        return table

    def _integrate(self, point: np.ndarray, weights: np.ndarray) -> tuple[Any, Derivatives, Any]:
        """Return the subjects' log integrals, and the posterior means of the rows' derivatives.

        Last, for each row of `weights`, is the sum of the posterior covariances of the gradient.
        """
        values, covariances, last = np.zeros(len(self.weights)), 0.0, len(self.rows.designs) - 1
        means: Derivatives = defaultdict(lambda: np.zeros(len(self.codes)))
        for subjects, indices, block in self._iterate_blocks(point):
            values[subjects] = block.log_integrals
            mass, u = block.repeat_by_row(block.posterior), block.row_nodes
            # The standard deviation acts as the location does, times the standardised intercept u.
            by_key = block.derivatives
            by_key |= {(last, *key[:-1]): x * u for key, x in by_key.items() if key[-1] == 0}
            by_key[last, last] = by_key[last, 0] * u
            for key, x in by_key.items():
                means[key][indices] = np.einsum("nj,nj->j", mass, x) if x.ndim == 2 else x
            designs = enumerate(block.rows.designs)
            scores = np.dstack([block.sum_rows(by_key[k,], design) for k, design in designs])
            scores = (scores - block.posterior[:, None] @ scores).reshape(-1, len(point))
            mass = weights[:, subjects, None] * block.posterior * block.converged[:, None]
            covariances += compute_cross_product(scores, mass.reshape(len(mass), -1), scores)
        return values, means, covariances

    def _iterate_blocks(self, point: np.ndarray, value_only: bool = False) -> Iterator[Any]:
        """Yield subjects, their row indices and their block, until their rules have converged."""
        is_pending, (row_order, starts, sizes) = self.weights > 0, self._layout
        for _ in range(MAX_REFINEMENTS):
            low, high, spacing = self.rules.T
            counts, pending = np.rint((high - low) / spacing) + 1, np.flatnonzero(is_pending)
            if not counts.max() <= MAX_NODES:
                break
            # Within a block, padding at most doubles the rows and the nodes.
            classes = np.frexp([sizes, counts / 1.2])[1]
            pending = pending[np.lexsort((counts[pending], classes[0, pending]))]
            keys = [*classes[:, pending], (sizes * counts)[pending].cumsum() // _BLOCK_SIZE]
            for subjects in np.split(pending, np.flatnonzero(np.diff(keys).any(axis=0)) + 1):
                offsets, size = np.arange(sizes[subjects].max()), sizes[subjects, None]
                indices = row_order[starts[subjects, None] + offsets % size].ravel()
                weights = self.rows.weights[indices] * (offsets < size).ravel()
                fractions = np.linspace(0, 1, int(counts[subjects[-1]]))
                nodes = low[subjects, None] + (high[subjects] - low[subjects])[:, None] * fractions
                block = _Block(self.rows.take_rows(indices, weights), nodes, point, value_only)
                is_updated = ~block.converged | np.equal(self.rules[subjects], INITIAL_RULE).all(1)
                self.rules[subjects[is_updated]] = block.rules[is_updated]
                is_pending[subjects] = ~block.converged
                yield subjects, indices, block
            if not is_pending.any():
                return
        raise QuadratureError

    def _get_subject_maxima(self, row_values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(row_values[..., self._layout[0]], self._layout[1], axis=-1)


def _refine_rules(
    nodes: np.ndarray, integrands: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return which rules have converged, and better rules. Each integrand's maximum is 1."""
    count, spacing = nodes.shape[1], nodes[:, 1] - nodes[:, 0]
    wave = np.exp(2j * np.pi * _PROBE_FREQUENCY * np.arange(count))
    aliasing = np.abs(integrands @ wave) / integrands.sum(axis=1)
    # In the Hessian, the error grows as the inverse of the posterior variance, and so of spacing².
    factor = np.clip((spacing / _TYPICAL_SPACING) ** 2, 1e-4, 1)
    max_aliasing, masses = tolerance * factor**0.4, integrands / factor[:, None]
    is_truncated = masses[:, [0, -1]].max(axis=1) > _MAX_END_MASS
    has_mass = masses > _TARGET_END_MASS
    # An end with mass moves outwards, and the further the more mass it has.
    extensions = count * np.where(tolerance < integrands[:, [0, -1]].T, 0.5, 0.15)
    first = np.where(has_mass[:, 0], -extensions[0], has_mass.argmax(axis=1) - 1)
    last = np.where(has_mass[:, -1], extensions[1] - 1, -has_mass[:, ::-1].argmax(axis=1)) + count
    # log(aliasing) grows as 1 / spacing² for a normal integrand, and as 1 / spacing at worst.
    ratio = (np.log(aliasing.clip(max=1)) / np.log(max_aliasing / 2)) ** 0.55
    ratio = np.where(is_truncated, 1, ratio.clip(0.3, 1))
    ends = nodes[:, 0] + spacing * [first, last]
    return ~is_truncated & (aliasing < max_aliasing), np.column_stack([*ends, spacing * ratio])
