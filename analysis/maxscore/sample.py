"""Checked arrays, and the unsmoothed score of a rule 1(x'b >= 0) on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from analysis.core.inference import sum_by_cluster


@dataclass(frozen=True, eq=False)
class BinarySample:
    """Regressors in their own units, and outcomes of 0.0 or 1.0."""

    regressors: Any  # shape (row_count, term_count); sparse if factors have many levels
    y: np.ndarray
    weights: np.ndarray | None = None
    cluster_codes: np.ndarray | None = None
    intercept_index: int | None = 0
    quantile: float = 0.5

    @property
    def scale_index(self) -> int:
        """The column of the first regressor: the default unit, on which no fit depends."""
        return 1 if self.intercept_index == 0 else 0

    @property
    def cluster_count(self) -> int:
        """Without clusters, each row counts as one."""
        return self.y.size if self.cluster_codes is None else int(self.cluster_codes.max()) + 1

    @property
    def df(self) -> float:
        """The degrees of freedom of Student's t: the clusters less one, or else infinite."""
        return np.inf if self.cluster_codes is None else self.cluster_count - 1

    @property
    def threshold(self) -> float:
        """The event's probability on the boundary."""
        return 1.0 - self.quantile

    @property
    def normalized_weights(self) -> np.ndarray:
        weights = np.ones(self.y.size) if self.weights is None else self.weights
        return weights / weights.sum()

    @cached_property
    def gains(self) -> np.ndarray:
        """The change in score from predicting 1, not 0, for each row: +1 or -1 by default."""
        return 2 * (self.y - self.threshold) * (1.0 if self.weights is None else self.weights)

    def find_correct_rows(self, coefficients: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that the rule classifies correctly."""
        return (self.regressors @ coefficients >= 0) == self.y

    def estimate_sum_variance(self, values: np.ndarray) -> float:
        """Estimate the variance of the sum of `values`, which has an entry for each row."""
        sums = sum_by_cluster(values, self.cluster_codes)
        centered = sums - sums.mean()
        return centered @ centered * (1 if self.cluster_codes is None else sums.size / self.df)

    def is_constant_rule(self, coefficients: np.ndarray, max_share: float = 1e-9) -> bool:
        """Test whether the rule predicts one outcome for all but a few rows.

        Those are fewer than `max_share` of the rows with the rarer outcome.
        """
        counts = np.count_nonzero([self.regressors @ coefficients >= 0, self.y], axis=1)
        predicted, observed = np.minimum(counts, self.y.size - counts)
        return bool(predicted < max_share * observed)


def order_columns(columns: Iterable[np.ndarray], y: np.ndarray) -> np.ndarray:
    """Return a canonical order of the columns, by decreasing absolute correlation with `y`.

    Solvers use this order, so their starting points and draws do not depend on the formula's.
    """
    target = y + 1e-6 * np.cos(np.arange(y.size))  # breaks ties between dummies with equal counts
    target -= target.mean()
    correlations = [abs(target @ column) / (column.std() or np.inf) for column in columns]
    return np.argsort(np.negative(correlations), kind="stable")


def find_best_intercept(index: np.ndarray, gains: np.ndarray) -> tuple[float, float]:
    """Return the a that maximises the sum of `gains` over rows with index + a >= 0, and that sum.

    The boundary lies midway between two rows. Of several optimal boundaries, it is the median one.
    """
    order = np.argsort(-index)
    descending = index[order]
    margin = 1e-6 * (descending[0] - descending[-1]) or 1.0
    edges = np.concatenate([[descending[0] + margin], descending, [descending[-1] - margin]])
    totals = np.concatenate([[0.0], np.cumsum(gains[order])])
    totals[edges[:-1] - edges[1:] <= 1e-7 * margin] = -np.inf  # tied rows cannot be split
    optima = np.flatnonzero(totals >= totals.max() - 1e-9 * np.abs(gains).max())
    split = optima[len(optima) // 2]
    return float(-(edges[split] + edges[split + 1]) / 2), float(totals[split])
