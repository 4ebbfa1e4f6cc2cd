"""The sandwich covariance of a smoothed estimate, and the sampling noise of that covariance."""

from dataclasses import dataclass

import numpy as np

from analysis.core.formulas import Matrix
from analysis.core.inference import compute_cluster_covariance, sum_by_cluster
from analysis.maxscore.newton import ScoreSpec, compute_derivatives, evaluate_score
from analysis.maxscore.problem import WhitenedProblem

MAX_LEVERAGE = 0.75  # limits the inflation of one row's score to a factor of 4
MIN_VARIANCE = 1e-300  # replaces a variance of 0 in a denominator


@dataclass(frozen=True, eq=False)
class ScoreSandwich:
    """The covariance of beta, and its components."""

    problem: WhitenedProblem
    covariance: np.ndarray
    bread: np.ndarray  # the inverse of the negative Hessian
    cluster_scores: Matrix  # shape (cluster_count, term_count)
    hessian_weights: np.ndarray  # row i adds hessian_weights[i] x_i x_i' to the negative Hessian

    def compute_noise(self, contrasts: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Compute the sampling covariance of the result of `expand_variance`, for each contrast.

        Only rows near the boundary inform the meat and the Hessian, so the noise of both counts.
        The shape is (contrast_count, 3, 3).
        """
        rows, codes = self.problem.columns.T, self.problem.sample.cluster_codes
        count = self.cluster_scores.shape[0]

        def project_rows(vector: np.ndarray) -> tuple[np.ndarray, ...]:
            """Return the clusters' scores, and the two factors of each row's Hessian term."""
            direction = vector @ self.bread
            scores = self.cluster_scores @ (direction * np.sqrt(count / (count - 1)))
            return (
                scores,
                rows @ direction * self.hessian_weights,
                rows @ (vector @ self.covariance),
            )

        def compute_influence(a: tuple[np.ndarray, ...], b: tuple[np.ndarray, ...]) -> np.ndarray:
            """Compute each cluster's centred influence on the covariance of two projections."""
            influence = a[0] * b[0] - sum_by_cluster(a[1] * b[2] + b[1] * a[2], codes)
            return influence - influence.sum() / count

        # One contrast at a time, so that memory does not grow with a factor's levels.
        base = project_rows(-reference)
        last = compute_influence(base, base)
        influences = (
            np.array([compute_influence(each, each), 2 * compute_influence(each, base), last])
            for each in map(project_rows, contrasts)
        )
        return np.array([np.vecdot(terms[:, None], terms) for terms in influences])


def expand_variance(
    covariance: np.ndarray, contrasts: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """Expand the variance of (contrast - d * reference) @ beta in powers of d, from 0 to 2.

    The shape is (..., contrast_count, 3), for a `covariance` of (..., term_count, term_count).
    """
    products = contrasts @ covariance
    quadratic = (reference @ covariance @ reference)[..., None]
    terms = np.vecdot(products, contrasts), -2 * products @ reference, quadratic
    return np.stack(np.broadcast_arrays(*terms), axis=-1)


def compute_sandwich(
    problem: WhitenedProblem, beta: np.ndarray, spec: ScoreSpec, counts: np.ndarray | None = None
) -> ScoreSandwich:
    """Compute the sandwich at the maximum `beta`.

    For a bootstrap draw, `counts` holds the number of copies of each cluster, by which
    `problem.weights` are already multiplied.
    """
    columns, y, weights = problem.columns, problem.y, problem.weights
    kernel, codes = np.empty((3, y.size)), problem.sample.cluster_codes
    kernel_mean = evaluate_score(problem.data, beta, spec, kernel)[1]
    _, mean_gradient, curvature = compute_derivatives(problem.data, beta, spec, kernel_mean, kernel)
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    normal = problem.norm_mask * beta
    bread = (eigenvectors / eigenvalues.clip(1e-12)) @ eigenvectors.T - np.outer(normal, normal)
    threshold = spec.threshold + 2 * spec.penalty * (kernel_mean - spec.tau)
    scores = columns * ((y - threshold) * kernel[1] / spec.bandwidth)
    if spec.penalty:  # the mean of K is itself estimated
        scores = scores - np.outer(2 * spec.penalty * mean_gradient, kernel[0] - kernel_mean)
    leverage = kernel[2] * (columns * (bread @ columns)).sum(axis=0)
    if counts is not None:  # the weight and leverage of one copy
        copies = np.maximum(counts if codes is None else counts[codes], 1)
        weights, leverage = weights / copies, leverage / copies
    weights = weights / (1 - leverage.clip(0, MAX_LEVERAGE))  # HC3, which approximates a jackknife
    cluster_scores = sum_by_cluster((scores * weights).T, codes)
    covariance = bread @ compute_cluster_covariance(cluster_scores, counts=counts) @ bread
    return ScoreSandwich(problem, covariance, bread, cluster_scores, kernel[2])
