"""Refit a probit or logit to bootstrap draws, in iterations whose cost is free of the rows.

The log-likelihood is smooth in x. So where cells are dense, each group's x is cut into bins, and
the counts of a bin are moved to its Chebyshev nodes by polynomial interpolation.
"""

import numpy as np
from scipy import sparse

from analysis.switch.cells import Cells
from analysis.switch.smoothing.newton import FitStatus, LineSolver

# In units of the fitted index. At 5 nodes, a choice's log-likelihood then errs by about 1e-6.
_HALF_WIDTH, _NODES = 0.4, np.polynomial.chebyshev.chebpts1(5)
_MAX_SLOPE_RATIO = 2  # to the fit's slope; the error grows as its fifth power
_MAX_TRANSPOSED_UNITS = 2_000  # past it, a product for each draw is faster than a transpose


class LineRefitter:
    """Fits draws of the weights that `to_cells` maps to counts by outcome and cell."""

    def __init__(
        self, cells: Cells, solver: LineSolver, lines: np.ndarray, to_cells: sparse.csc_array
    ) -> None:
        self.solver = self.node_solver = solver
        self.lines, self.to_cells, self.to_nodes = lines, to_cells, to_cells
        slopes = np.nan_to_num(np.abs(lines["slope"]), posinf=0)
        self.radii = _HALF_WIDTH / np.maximum(slopes, 1 / cells.x.std())
        radii = self.radii[cells.group_codes]
        centres = 2 * radii * np.rint(cells.x / (2 * radii))
        is_first = np.append(True, (np.diff(centres) != 0) | (np.diff(cells.group_codes) != 0))
        codes = cells.group_codes[is_first].repeat(len(_NODES))
        if 2 * len(codes) < len(cells.x):
            x = (centres[is_first, None] + radii[is_first, None] * _NODES).ravel()
            starts = np.searchsorted(codes, np.arange(len(lines) + 1))
            nodes = cells._replace(x=x, group_codes=codes, starts=starts)
            self.node_solver = LineSolver(nodes, solver.interaction, solver.is_logit)
            powers = np.vander((cells.x - centres) / radii, len(_NODES))
            lagrange = (powers @ np.linalg.inv(np.vander(_NODES)))[:, None]
            by_cell = sparse.bsr_array(
                (lagrange, is_first.cumsum() - 1, np.arange(len(powers) + 1))
            )
            self.to_nodes = (sparse.block_diag([by_cell.T] * 2) @ to_cells).tocsc()

    def fit_draws(self, weights: np.ndarray) -> np.ndarray:
        """Fit `weights` of shape (draw, unit). Return lines of shape (draw, group)."""
        lines = self.node_solver.fit_counts(sum_draws(self.to_nodes, weights), self.lines)
        is_failed = lines["status"] == FitStatus.NO_CONVERGENCE
        if self.node_solver is not self.solver:
            # Outcomes that overlap by less than two bins may be separated within them.
            is_wide = lines["lower"] - lines["upper"] > 4 * self.radii
            is_wide &= lines["status"] == FitStatus.REGULAR
            is_failed |= np.abs(lines["slope"]) * self.radii > _MAX_SLOPE_RATIO * _HALF_WIDTH
            is_failed |= ~is_wide if self.solver.interaction else ~is_wide.any(axis=1)[:, None]
        if (retry := is_failed.any(axis=1)).any():
            lines[retry] = self.solver.fit_counts(sum_draws(self.to_cells, weights[retry]))
        return lines


def sum_draws(matrix: sparse.csc_array, weights: np.ndarray) -> np.ndarray:
    """Multiply each draw's weights by `matrix`. Shape (draw, outcome, point)."""
    if weights.shape[1] > _MAX_TRANSPOSED_UNITS:
        return np.array([matrix @ row for row in weights]).reshape(len(weights), 2, -1)
    return (matrix @ weights.T).T.reshape(len(weights), 2, -1)
