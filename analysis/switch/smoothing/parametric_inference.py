"""The covariance of a probit or logit fit, and the augmented fit of the RESET test."""

from typing import Literal

import numpy as np
from scipy import sparse
from scipy.special import expit, ndtr

from analysis.core.inference import compute_cluster_covariance, is_positive_definite
from analysis.switch.choices import Choices, select_rows
from analysis.switch.smoothing import newton

_STEP_TOLERANCE = 1e-7  # relative; the last Newton step squares this error


class ParametricDesign:
    """The sparse design matrix of the groups that have a finite estimate; at least one must.

    Its columns are an intercept for each such group and then the slopes, with x centred and scaled.
    """

    def __init__(
        self, choices: Choices, solver: newton.LineSolver, lines: np.ndarray, robust: bool
    ) -> None:
        interaction = solver.interaction
        self.is_logit, self.interaction, self.is_robust = solver.is_logit, interaction, robust
        self.cdf = expit if self.is_logit else ndtr
        is_regular = lines["status"] == newton.FitStatus.REGULAR
        self.lines = lines = lines[is_regular]
        self.is_single_cluster = choices.is_single_cluster[is_regular]
        if not is_regular.all():
            choices = select_rows(choices, is_regular[choices.group_codes])
        self.choices = choices
        self.counts = np.array([choices.trials - choices.successes, choices.successes])
        codes = (np.cumsum(is_regular) - 1)[choices.group_codes]
        centred = choices.x - lines["centre"][codes]
        self.scale = np.abs(centred).max()
        slopes = lines["slope"] if interaction else lines["slope"][:1]
        self.estimates = np.concatenate([lines["intercept"], slopes * self.scale])
        values = np.column_stack([np.ones(len(codes)), centred / self.scale])
        columns = np.column_stack([codes, len(lines) + codes * interaction])
        row_starts = np.arange(0, values.size + 1, 2)
        self.matrix = sparse.csr_array((values.ravel(), columns.ravel(), row_starts))

    def compute_contrasts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first group's line and the others' differences from it, with covariance."""
        group_count = len(self.lines)
        identity = sparse.eye_array(len(self.estimates), format="csr")
        slopes = identity[group_count + np.arange(group_count) * self.interaction] / self.scale
        intercepts = identity[:group_count] - sparse.diags_array(self.lines["centre"]) @ slopes
        reference = np.zeros(group_count - 1, int)
        blocks = [intercepts[:1], slopes[:1], intercepts[1:] - intercepts[reference]]
        if self.interaction:
            blocks.append(slopes[1:] - slopes[reference])
        jacobian = sparse.vstack(blocks, format="csr")
        covariance = jacobian @ (jacobian @ self._compute_covariance(self.matrix, self.estimates)).T
        is_unknown = np.diag(covariance) <= 0  # through rounding, with very few clusters
        if self.is_robust:
            # Scores sum to 0 within a group, so a group's only cluster shows no variance.
            is_single = self.is_single_cluster
            is_affected = np.append(is_single, is_single if self.interaction else False)
            is_unknown |= abs(jacobian) @ is_affected > 0
        covariance[is_unknown] = covariance[:, is_unknown] = np.nan
        return jacobian @ self.estimates, covariance

    def fit_squared_term(self, of: Literal["index", "probability"]) -> tuple[float, float]:
        """Return an added square's coefficient and variance; NaN if collinear or separating."""
        index = self.matrix @ self.estimates
        fitted = index if of == "index" else self.cdf(index)
        matrix = sparse.hstack([self.matrix, fitted[:, None] ** 2], format="csr")
        estimates = np.append(self.estimates, 0.0)
        step, decrement = np.zeros(len(estimates)), np.inf
        for _ in range(newton.MAX_ITERATIONS // 2):
            scores, information = self._differentiate(matrix, estimates, self.counts)
            gradient = matrix.T @ scores
            if gradient @ step < -0.5 * decrement:
                step, decrement = step / 2, decrement / 2
                estimates = estimates - step
                continue
            if not is_positive_definite(information):
                break
            step = np.linalg.solve(information, gradient)
            estimates, decrement = estimates + step, gradient @ step
            if np.abs(step).max() < _STEP_TOLERANCE * (1 + np.abs(estimates).max()):
                variance = self._compute_covariance(matrix, estimates)[-1, -1]
                return estimates[-1], variance if variance > 0 else np.nan
        return np.nan, np.nan

    def _compute_covariance(self, matrix: sparse.csr_array, estimates: np.ndarray) -> np.ndarray:
        """Invert the expected information, as R's glm does, or compute statsmodels' sandwich."""
        choices, counts = self.choices, self.counts
        if not self.is_robust:
            counts = choices.trials * self.cdf(newton.SIGNS * (matrix @ estimates))
        scores, information = self._differentiate(matrix, estimates, counts)
        try:
            bread = np.linalg.inv(information)
        except np.linalg.LinAlgError:
            return np.full((len(estimates),) * 2, np.nan)
        if not self.is_robust:
            return bread
        row_scores = sparse.diags_array(scores) @ matrix
        meat = compute_cluster_covariance(row_scores, choices.cluster_codes)
        return (choices.nobs - 1) / max(choices.nobs - len(estimates), 1) * bread @ meat @ bread

    def _differentiate(
        self, matrix: sparse.csr_array, estimates: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's derivative in its index, and the information matrix."""
        index = matrix @ estimates
        scores, weights = newton.compute_derivatives(index, newton.SIGNS, counts, self.is_logit)
        information = matrix.T @ (sparse.diags_array(weights.sum(axis=0)) @ matrix)
        return scores.sum(axis=0), information.toarray()
