"""The log-likelihood of independent rows, with one linear predictor for each part of a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import log_expit

from analysis.cdfq.families.base import Derivatives, Family, Predictors
from analysis.cdfq.hurdles import Hurdles
from analysis.cdfq.optimization import OptimizeResult, maximize_newton
from analysis.core.formulas import Matrix, compute_cross_product

_BLOCK_SIZE = 8_192  # elements for each temporary array, so that they stay in the CPU cache
_SPARSE_BLOCK_ROWS = 100_000  # slicing a sparse design costs more than the cache saves


@dataclass(frozen=True, eq=False)
class RowLikelihood:
    """Rows are the last axis of every array. A point holds the coefficients of `designs`."""

    family: Family
    hurdles: Hurdles
    designs: tuple[Matrix, ...]  # by part: (term_count, row_count), orthogonal
    logit_y: np.ndarray  # for a censored row, the logit of its limit
    response: np.ndarray  # from `family.transform_outcome`
    weights: np.ndarray
    hurdle_codes: np.ndarray  # 0 for a row that the family describes, k at the k-th hurdle
    censoring: np.ndarray  # -1 if left-censored, 1 if right-censored, else 0

    @cached_property
    def slices(self) -> list[slice]:
        """The coefficients of each part within a point."""
        ends = accumulate((design.shape[0] for design in self.designs), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def parameter_count(self) -> int:
        return self.slices[-1].stop

    @property
    def is_log_scale(self) -> np.ndarray:
        """For each coefficient, whether it is a logarithm: all but those of the location."""
        return np.arange(self.parameter_count) >= self.slices[0].stop

    def take_rows(self, rows: Any, weights: np.ndarray | None = None) -> Self:
        return replace(
            self,
            designs=tuple(design[:, rows] for design in self.designs),
            logit_y=self.logit_y[rows],
            response=self.response[rows],
            weights=self.weights[rows] if weights is None else weights,
            hurdle_codes=self.hurdle_codes[rows],
            censoring=self.censoring[rows],
        )

    def compute_predictors(self, points: np.ndarray) -> list[np.ndarray]:
        # For a single term, `@` is several times slower than `np.dot`.
        pairs = zip((points[..., part] for part in self.slices), self.designs, strict=True)
        return [b @ design if sparse.issparse(design) else np.dot(b, design) for b, design in pairs]

    def compute_derivatives(self, eta: Predictors, value_only: bool = False) -> Derivatives:
        """Compute each row's unweighted log-likelihood, less its constant, and its derivatives."""
        family, own_eta = self.family, eta[: len(self.family.parts)]
        if value_only:
            result: Derivatives = {(): family.compute_kernel(self.response, own_eta)}
        else:
            result = family.compute_derivatives(self.response, own_eta)
        if len(rows := np.flatnonzero(self.censoring)):

            def compute_log_tail(censored_eta: Predictors) -> np.ndarray:
                logit_cdf = family.compute_logit_cdf(self.logit_y[rows], censored_eta)
                return log_expit(-self.censoring[rows] * logit_cdf)

            own_eta = [x[..., rows] for x in own_eta]
            tail = None if value_only else family.differentiate(compute_log_tail, own_eta)
            for key, values in (tail or {(): compute_log_tail(own_eta)}).items():
                result[key][..., rows] = values
        if self.hurdles.parts:
            result = {key: np.where(self.hurdle_codes, 0, x) for key, x in result.items()}
            for key, values in self.hurdles.compute_derivatives(self.hurdle_codes, eta).items():
                result[key] = result[key] + values if key in result else values
        return result

    def apply_chain_rule(self, derivatives: Derivatives, weights: np.ndarray) -> Any:
        """Sum the rows' derivatives to values, gradients and Hessians of the coefficients."""
        values, size = np.vecdot(derivatives[()], weights), self.parameter_count
        gradients, hessians = np.zeros((len(values), size)), np.zeros((len(values), size, size))
        for key, derivative in derivatives.items():
            if len(key) == 1:
                gradients[:, self.slices[key[0]]] = (derivative * weights) @ self.designs[key[0]].T
            elif key:
                (left, rows), (right, columns) = ((self.designs[k].T, self.slices[k]) for k in key)
                block = compute_cross_product(left, derivative * weights, right)
                hessians[:, rows, columns], hessians[:, columns, rows] = block, block.mT
        return values, gradients, hessians

    def evaluate(self, points: np.ndarray, counts: np.ndarray | None = None) -> Any:
        """Compute the value, gradient and Hessian at each point.

        `counts`, (point_count, row_count), multiplies the weights. One point serves all its rows.
        """
        totals: Any = ()
        weights = self.weights if counts is None else self.weights * counts
        is_sparse = any(map(sparse.issparse, self.designs))
        block_rows = _SPARSE_BLOCK_ROWS if is_sparse else max(256, _BLOCK_SIZE // len(points))
        for start in range(0, len(self.weights), block_rows):
            rows = slice(start, start + block_rows)
            block = self if block_rows >= len(self.weights) else self.take_rows(rows)
            derivatives = block.compute_derivatives(block.compute_predictors(points))
            sums = block.apply_chain_rule(derivatives, weights[..., rows])
            totals = [*map(np.add, totals, sums, strict=True)] if start else sums
        return totals

    def maximize(
        self, starts: np.ndarray, counts: np.ndarray | None = None, tolerance: float = 1e-7
    ) -> OptimizeResult:
        def evaluate_objective(points: np.ndarray, indices: np.ndarray) -> Any:
            return self.evaluate(points, None if counts is None else counts[indices])

        return maximize_newton(evaluate_objective, starts, self.is_log_scale, tolerance)

    @np.errstate(all="ignore")
    def compute_scores(self, point: np.ndarray, derivatives: Derivatives | None = None) -> Matrix:
        """Compute each row's weighted gradient. Shape (row_count, parameter_count)."""
        first = derivatives or self.compute_derivatives(self.compute_predictors(point))
        blocks = [design * (first[k,] * self.weights) for k, design in enumerate(self.designs)]
        if any(map(sparse.issparse, blocks)):
            return sparse.vstack([*map(sparse.coo_array, blocks)], format="csc").T
        return np.vstack(blocks).T
