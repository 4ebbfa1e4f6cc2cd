"""The rows and design matrices of a regression, which several families can share."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from analysis.cdfq.hurdles import HURDLE_VALUES, Hurdles
from analysis.core.formulas import DesignMatrix, Matrix
from analysis.core.rows import RowReport

_MAX_SPARSE_SHARE = 0.125  # a term that is nonzero in more of the rows may fill in
_MAX_COMBINED_TERMS = 5  # within a level, such as its intercept and its slopes

type CensorLimits = tuple[float | None, float | None]


@dataclass(frozen=True, eq=False)
class ProportionModel:
    """The validated inputs of `cdf_quantile`, apart from the family."""

    formula: str
    data: pd.DataFrame
    row_report: RowReport
    y: np.ndarray
    outcome_name: Hashable
    designs: dict[str, DesignMatrix]  # by part, hurdles last
    weights: np.ndarray  # frequency weights, or sampling weights with a mean of 1
    has_sampling_weights: bool
    hurdles: Hurdles
    censor: CensorLimits
    subject_name: Hashable | None
    cluster_names: Sequence[Hashable]  # at most two

    @cached_property
    def hurdle_codes(self) -> np.ndarray:
        """0 for a row that the family describes, k for a row at the k-th hurdle."""
        codes = np.zeros(len(self.y), np.int8)
        for code, part in enumerate(self.hurdles.parts, 1):
            codes[self.y == HURDLE_VALUES[part]] = code
        return codes

    @cached_property
    def censoring(self) -> np.ndarray:
        """-1 for a left-censored row, 1 for a right-censored row, else 0."""
        lower, upper = self.censor
        return (self.y >= (upper or np.inf)).astype(np.int8) - (self.y <= (lower or -np.inf))

    @cached_property
    def censored_y(self) -> np.ndarray:
        """The outcome, with censored rows at their limit."""
        return self.y.clip(self.censor[0] or 0, self.censor[1] or 1)

    @property
    def is_continuous(self) -> np.ndarray:
        """For each row, whether it is neither at a hurdle nor censored."""
        return (self.hurdle_codes == 0) & (self.censoring == 0)

    @property
    def is_at_boundary(self) -> np.ndarray:
        """Whether each row is 0 or left-censored, and 1 or right-censored. Shape (2, row_count)."""
        return np.array([self.y <= (self.censor[0] or 0), self.y >= (self.censor[1] or 1)])

    @property
    def nobs(self) -> int:
        return round(self.weights.sum())

    @property
    def rows_per_coefficient(self) -> float:
        return self.nobs / sum(len(design.names) for design in self.designs.values())

    @cached_property
    def orthogonal_designs(self) -> dict[str, tuple[Matrix, np.ndarray]]:
        """By part: orthogonal terms, (term_count, row_count), and the map back to coefficients."""
        return {part: _orthogonalize(design) for part, design in self.designs.items()}

    @property
    def unit_name(self) -> Hashable | None:
        """The column of the independent units: clusters, else subjects. None if they are rows."""
        return self.cluster_names[0] if self.cluster_names else self.subject_name

    @property
    def unit_counts(self) -> np.ndarray | None:
        """The number of independent units that each row represents, if any represents several."""
        return self.weights if self.unit_name is None and self.nobs > len(self.y) else None

    @cached_property
    def units(self) -> tuple[np.ndarray, pd.Index]:
        return self.factorize_column(self.unit_name)

    def factorize_column(self, name: Hashable | None) -> tuple[np.ndarray, pd.Index]:
        """Return each row's code, and the sorted labels. With None, each row has its own code."""
        if name is None:
            return np.arange(len(self.y)), self.data.index
        codes, labels = pd.factorize(self.data[name], sort=True)
        return codes, pd.Index(labels, name=name)

    def get_facts(self) -> dict[str, str]:
        """Return the lines about the data for a `Summary`."""
        facts = self.row_report.get_facts()
        for label, names in ("Clusters", self.cluster_names), ("Subjects", [self.subject_name]):
            if counts := [f"{self.data[x].nunique():,} ({x})" for x in names if x is not None]:
                facts[label] = " and ".join(counts)
        if "Weights" in facts:
            kind = "sampling" if self.has_sampling_weights else f"{self.nobs:,} observations"
            facts["Weights"] += f" ({kind})"
        if (censoring := self.censoring).any():
            facts["Censored"] = f"{(censoring < 0).sum():,} low, {(censoring > 0).sum():,} high"
        return facts

    def get_variables(self) -> dict[str, list[Any]]:
        """Return the regressors' columns, with levels for factors and binary columns."""
        variables: dict[str, list[Any]] = {}
        for design in self.designs.values():
            for name in design.variables:
                variables[name] = variables.get(name) or design.get_levels().get(name, [])
        for name, levels in variables.items():
            unique = self.data[name].drop_duplicates()
            if not levels and (len(unique) == 2 or unique.dtype.kind == "O"):
                variables[name] = unique.sort_values().tolist()
        return variables


def _orthogonalize(design: DesignMatrix) -> tuple[Matrix, np.ndarray]:
    """Give the terms a mean square of 1, so that their units and order do not affect the solver."""
    matrix, r_factor, row_count = design.matrix, design.r_factor, design.matrix.shape[0]
    is_sparse, norms = sparse.issparse(matrix), np.linalg.norm(r_factor, axis=0)
    # With the sparsest terms first, a factor's terms are orthogonal already, and so stay sparse.
    shares = matrix.count_nonzero(axis=0) / row_count if is_sparse else np.ones(len(norms))
    order = np.lexsort(((names := np.array(design.names, str)), names != "Intercept", shares))
    inverse = np.linalg.inv(np.linalg.qr((r_factor / norms)[:, order], mode="r"))
    inverse *= np.sign(inverse.diagonal())
    if is_sparse:  # the terms of a second factor would fill in, and are only scaled
        inverse[np.abs(inverse) < 1e-8] = 0  # rounding error
        is_filled = np.count_nonzero(inverse, axis=0) > _MAX_COMBINED_TERMS
        is_scaled = is_filled & (shares[order] < _MAX_SPARSE_SHARE)
        inverse = np.where(is_scaled, np.eye(len(order)), inverse)
    basis = inverse[np.argsort(order)] * (np.sqrt(row_count) / norms[:, None])
    return (matrix @ sparse.csr_array(basis)).T if is_sparse else basis.T @ matrix.T, basis
