"""Detect perfect and quasi-complete separation, under which the score has no finite maximiser."""

import numpy as np
lazy from scipy.optimize import linprog

from analysis.core.formulas import to_dense
from analysis.maxscore.newton import ScoreSpec, compute_gram
from analysis.maxscore.problem import WhitenedProblem


def find_separating_rule(problem: WhitenedProblem, start: np.ndarray) -> np.ndarray | None:
    """Return a beta that classifies every row correctly by a wide margin, if one exists.

    A linear programme maximises the smallest margin by constraint generation: it begins with the
    rows of lowest margin under a local maximum near `start`, and adds rows until all are met.
    """
    beta = problem.subsample_rows().maximize_score(start, ScoreSpec(0.1))[0]
    signs = 2 * problem.y - 1
    margins = beta @ problem.columns * signs
    if np.count_nonzero(margins <= 0) > 0.05 * margins.size + beta.size:
        return None
    batch_size = min(20 * beta.size, margins.size - 1)
    is_active, interior_direction = np.zeros(margins.size, bool), beta / np.abs(margins).max()
    while True:
        candidates = np.argpartition(np.where(is_active, np.inf, margins), batch_size)
        is_active[candidates[: batch_size + 1]] = True
        signed_columns = to_dense(problem.columns[:, is_active]) * signs[is_active]
        constraints = np.column_stack([-signed_columns.T, np.ones(is_active.sum())])
        objective = np.append(np.zeros(beta.size), -1)  # the variables are beta and the margin
        result = linprog(objective, constraints, np.zeros(len(constraints)), bounds=(-1, 1))
        if not result.success or result.x[-1] < 1e-9:
            return None
        margins = result.x[:-1] @ problem.columns * signs
        if (min_margin := margins.min()) > 0.9 * result.x[-1] or is_active.all():
            # At a vertex of the programme, a coefficient, and so a unit, may be exactly 0.
            return result.x[:-1] + interior_direction * min_margin / 2 if min_margin > 0 else None


def find_unbounded_terms(problem: WhitenedProblem, index: np.ndarray) -> np.ndarray:
    """Return a mask of the coefficients that can diverge without reclassifying any row.

    An example is the dummy of a group in which the rule always predicts the same outcome.
    """
    weights, basis = 1 / np.maximum(1, (problem.columns**2).sum(axis=0)), problem.basis
    grams = [compute_gram(problem.data, weights * side) for side in (index >= 0, index < 0)]
    eigenvalues, eigenvectors = np.linalg.eigh(grams)
    null_space = eigenvectors.mT[eigenvalues <= 1e-11 * eigenvalues[:, -1:]] @ basis
    return (np.abs(null_space) > 1e-6 * np.linalg.norm(basis, axis=0)).any(axis=0)
