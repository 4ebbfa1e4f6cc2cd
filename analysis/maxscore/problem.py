"""A sample in whitened coordinates, in which the regressors' units and origins do not matter.

Throughout the package, `beta` is in these coordinates; `coefficients` are in the data's units.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from analysis.core.formulas import Matrix, to_dense
from analysis.maxscore.newton import ScoreData, ScoreSpec, compute_gram, maximize_newton
from analysis.maxscore.sample import BinarySample, order_columns

MIN_DISTINCT_VALUES = 5  # for a regressor to count as ordinal or continuous
MAX_TIE_PROBABILITY = 0.22  # of two rows; exceeded by every regressor with 4 values or fewer
NORM_ALPHA = 0.001  # the level at which the continuous regressors must matter, to be the only norm
_SPARSE, _INTERCEPT, _DISCRETE, _ORDINAL, _CONTINUOUS = range(5)


@dataclass(frozen=True, eq=False, kw_only=True)
class WhitenedProblem:
    """Uncorrelated regressors of variance 1: the intercept, discrete ones, then continuous ones.

    The continuous regressors' part of the index has variance 1, and is the unit of the bandwidth.
    In a sparse sample the discrete regressors precede the intercept, and are only scaled, which
    keeps their zeros. The other columns are still uncorrelated with them.
    """

    sample: BinarySample
    basis: np.ndarray  # shape (term_count, term_count)
    columns: Matrix  # basis @ regressors.T, of shape (term_count, row_count)
    sparse_count: int  # of the leading columns that are only scaled
    y: np.ndarray
    weights: np.ndarray  # sum to 1
    norm_mask: np.ndarray  # 1.0 for the continuous regressors, and 0.0 for the others
    resolution: float  # the typical gap between tied values; a smaller bandwidth fits the gaps
    mode_share: float  # the largest share of rows at the median of a regressor in the norm
    inlier_weights: np.ndarray  # 1 for most rows; near 0 for outliers, which must not set the scale

    @cached_property
    def data(self) -> ScoreData:
        """The arrays that the compiled functions take."""
        if not sparse.issparse(columns := self.columns):
            return ScoreData(self.y, self.weights, self.norm_mask, columns)
        columns.sort_indices()  # or SciPy may do so later, in place, and reorder the shared values
        indptr, indices = columns.indptr.astype(np.uint32), columns.indices.astype(np.uint32)
        data = ScoreData(self.y, self.weights, self.norm_mask)
        return data._replace(indptr=indptr, indices=indices, nonzeros=columns.data)

    @property
    def has_intercept(self) -> bool:
        return self.sample.intercept_index is not None

    @cached_property
    def effective_row_count(self) -> float:
        """Kish's effective sample size."""
        return float(1 / (self.weights @ self.weights))

    def count_boundary_rows(self, beta: np.ndarray, distance: float) -> float:
        """Count the effective rows within `distance` of the boundary."""
        is_near = np.abs(beta @ self.columns) < distance
        return float(self.weights @ is_near) * self.effective_row_count

    def whiten_columns(self, local_weights: np.ndarray | float = 1.0) -> WhitenedProblem:
        """Centre and decorrelate the columns, with each row's weight times `local_weights`."""
        weights = self.weights * self.inlier_weights * local_weights
        weights /= weights.sum()
        centering, count = np.eye(len(self.basis)), self.sparse_count
        if self.has_intercept:  # centring first avoids cancellation in the covariance
            centering[count + 1 :, count] = -(self.columns @ weights)[count + 1 :]
        centered = self.transform_columns(centering)
        covariance = compute_gram(centered.data, weights)
        scales = np.sqrt(covariance.diagonal())
        correlation = covariance / scales / scales[:, None] + 1e-13 * np.eye(len(scales))
        whitening = np.linalg.inv(np.linalg.cholesky(correlation))
        whitening[:count] = np.eye(count, len(scales))
        return centered.transform_columns(whitening / scales)

    def transform_columns(self, matrix: np.ndarray) -> WhitenedProblem:
        """Change the coordinates, so that the columns become `matrix @ columns`."""
        operator = sparse.csc_array(matrix) if sparse.issparse(self.columns) else matrix
        return replace(self, columns=operator @ self.columns, basis=matrix @ self.basis)

    def subsample_rows(self, row_count: int = 10_000) -> WhitenedProblem:
        """Draw rows in proportion to their weights, with a fixed seed. Only for maximising."""
        if self.y.size <= row_count:
            return self
        rows = np.sort(np.random.default_rng(0).choice(self.y.size, row_count, p=self.weights))
        weights = np.full(row_count, 1 / row_count)
        columns = self.columns[:, rows].copy()  # the copy of a dense array is in row-major order
        return replace(self, columns=columns, y=self.y[rows], weights=weights)

    def fit_least_squares(self) -> np.ndarray:
        """Return the linear probability model's slopes, given that the columns are uncorrelated."""
        return self.columns @ (self.weights * self.inlier_weights * (self.y - 0.5))

    def compute_local_weights(self, beta: np.ndarray, bandwidth: float) -> np.ndarray:
        """Multiply the weights by a normal kernel at the boundary. Their sum is the density."""
        kernel = np.exp(-((beta @ self.columns / bandwidth) ** 2) / 2) + 1e-12
        return self.weights * self.inlier_weights * kernel / (bandwidth * np.sqrt(2 * np.pi))

    def fit_local_line(self, beta: np.ndarray, bandwidth: float) -> tuple[float, float, float]:
        """Return the index's density at 0, and y's slope on it and residual variance there."""
        weights = self.compute_local_weights(beta, bandwidth)
        density, deviations = weights.sum(), np.array([beta @ self.columns, self.y])
        deviations -= deviations @ weights[:, None] / density
        moments = (deviations * weights) @ deviations.T / density
        slope = moments[0, 1] / moments[0, 0]
        return density, slope, moments[1, 1] - slope * moments[0, 1]

    def maximize_score(self, start: np.ndarray, spec: ScoreSpec) -> tuple[np.ndarray, float, bool]:
        """Run Newton's method from `start`. Return beta, its score, and whether it converged."""
        beta = start.copy()
        score, converged = maximize_newton(self.data, beta, spec)
        return beta, score, converged

    def to_beta(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert a vector of coefficients, or a matrix with one in each row."""
        norms = np.abs(self.basis).max(axis=0)
        beta = np.linalg.solve((self.basis / norms).T, (coefficients / norms).T)
        return (beta / np.sqrt(self.norm_mask @ beta**2)).T


def build_problem(sample: BinarySample) -> WhitenedProblem:
    """Classify and order the regressors, down-weight outliers, and whiten."""
    columns = sample.regressors.T
    kinds = np.array([_classify_column(to_dense(column)) for column in columns])
    if sparse.issparse(columns):
        kinds[kinds == _DISCRETE] = _SPARSE
    if sample.intercept_index is not None:
        kinds[sample.intercept_index] = _INTERCEPT
    order = order_columns(map(to_dense, columns), sample.y)
    order = order[np.argsort(kinds[order], kind="stable")]
    for min_kind in (_CONTINUOUS, _ORDINAL):
        is_normed = kinds >= min_kind
        problem = _whiten_sample(sample, order, is_normed, int(np.sum(kinds == _SPARSE)))
        # A norm over regressors without an effect would let the other coefficients diverge.
        slopes = problem.fit_least_squares()
        statistic = problem.effective_row_count * (problem.norm_mask @ slopes**2) / sample.y.var()
        if _ORDINAL not in kinds or chdtrc(is_normed.sum(), statistic) < NORM_ALPHA:
            break
    # Orient each column by the outcome, or a regressor's sign would change the starting points.
    is_reversed = (slopes < 0) & (kinds[order] != _INTERCEPT)
    return problem.transform_columns(np.diag(np.where(is_reversed, -1.0, 1.0)))


def _whiten_sample(
    sample: BinarySample, order: np.ndarray, is_normed: np.ndarray, sparse_count: int
) -> WhitenedProblem:
    columns = sample.regressors.T[order]
    row_keys, outlyingness, mode_share = np.zeros(sample.y.size), np.ones(sample.y.size), 0.0
    ranks = (np.array([0.05, 0.5, 0.95]) * sample.y.size).astype(int)
    for column in map(to_dense, columns[is_normed[order]]):
        low, median, high = np.sort(column)[ranks]
        scaled = (column - median) / (high - low or np.ptp(column))
        row_keys = row_keys * np.pi / 3 + scaled  # two keys tie only if every column ties
        outlyingness = np.maximum(outlyingness, np.abs(scaled) / 3)
        mode_share = max(mode_share, np.count_nonzero(scaled == 0) / scaled.size)
    return WhitenedProblem(
        sample=sample,
        basis=np.eye(order.size)[order],
        columns=columns,
        sparse_count=sparse_count,
        y=sample.y,
        weights=sample.normalized_weights,
        norm_mask=is_normed[order].astype(float),
        # Two standard normal draws, rounded to multiples of g, tie with probability g / 3.5.
        resolution=min(3.5 * _compute_tie_probability(_count_values(row_keys)), 0.75),
        mode_share=mode_share,
        inlier_weights=outlyingness**-4.0,
    ).whiten_columns()


def _classify_column(values: np.ndarray) -> int:
    """Return the kind of a regressor. A continuous one may have one point mass, such as zeros."""
    counts = _count_values(values)
    if counts.size < MIN_DISTINCT_VALUES:
        return _DISCRETE
    probabilities = map(_compute_tie_probability, (counts, np.sort(counts)[:-1]))
    return _ORDINAL if min(probabilities) > MAX_TIE_PROBABILITY else _CONTINUOUS


def _count_values(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    is_edge = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])  # faster than np.unique
    return np.diff(np.flatnonzero(is_edge))


def _compute_tie_probability(counts: np.ndarray) -> float:
    """Compute the probability that two different rows hold the same value."""
    return float(counts @ (counts - 1) / (counts.sum() * (counts.sum() - 1)))
