"""Observed outcomes with their scores: validated, counted by score, and resampled."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from analysis.core import columns
from analysis.core.inference import compute_cluster_covariance
from analysis.core.parallel import Arrays
from analysis.core.resampling import draw_cluster_counts
from analysis.core.rows import Rows, prepare_rows
from analysis.switch import roc
from analysis.switch.choices import encode_outcomes


class ScoredRows:
    """Scores, with each row's failures and successes in `counts`, of shape (2, row_count)."""

    def __init__(self, scores: np.ndarray, counts: np.ndarray, codes: np.ndarray | None) -> None:
        self.scores, self.counts, self.cluster_codes = scores, counts, codes
        # The independent units are clusters, or else choices.
        self.unit_count = int(counts.sum() if codes is None else codes.max() + 1)
        self.df = np.inf if codes is None else self.unit_count - 1
        # All else works in the order of the scores, because random access misses the cache.
        self._order, ordered = _sort_scores(scores)
        is_first = np.append(True, ordered[1:] != ordered[:-1])
        self.distinct_scores, self._ranks = ordered[is_first], np.cumsum(is_first) - 1
        self._sorted_counts = counts.take(self._order, axis=1)
        self._sorted_codes = None if codes is None else codes.astype(np.int32).take(self._order)
        self.counts_by_score = self._sum_by_score(1)

    def select_rows(self, mask: np.ndarray) -> ScoredRows:
        if mask.all():
            return self
        codes = None if self.cluster_codes is None else pd.factorize(self.cluster_codes[mask])[0]
        return ScoredRows(self.scores[mask], self.counts[:, mask], codes)

    @cached_property
    def auc_influence(self) -> np.ndarray:
        """Of each cluster; without clusters, of one failure and one success in each row."""
        failure, success = (
            v[self._ranks] for v in roc.compute_auc_influence(*self.counts_by_score)
        )
        if self._sorted_codes is not None:
            failures, successes = self._sorted_counts
            return np.bincount(self._sorted_codes, failures * failure + successes * success)
        influence = np.empty(self.counts.shape)
        influence[0, self._order], influence[1, self._order] = failure, success
        return influence

    def find_best_threshold(self) -> float:
        return float(roc.find_best_threshold(self.distinct_scores, *self.counts_by_score))

    def compute_variance(self, influence: np.ndarray) -> float:
        """Compute DeLong's variance of an AUC, or of a difference, from its influence function."""
        if self.cluster_codes is not None:
            return float(compute_cluster_covariance(influence))
        strata = zip(influence, self.counts, strict=True)
        return float(sum(compute_cluster_covariance(values, counts=n) for values, n in strata))

    def compute_criteria(self, threshold: float, counts: np.ndarray) -> Arrays:
        """Compute the five criteria from `counts` of shape (2, ..., score_count)."""
        start = np.searchsorted(self.distinct_scores, threshold)
        criteria = roc.compute_matrix_criteria(*counts[..., start:].sum(-1), *counts.sum(-1))
        return criteria | {"auc": roc.compute_auc(*counts)}

    def resample_criteria(self, threshold: float, generators: Sequence[Generator]) -> Arrays:
        """Compute the criteria in resamples of the clusters, or else of the choices."""
        if self.cluster_codes is None:
            total = self.unit_count
            shares = self.counts_by_score[::-1].ravel() / total  # successes first
            draws = [rng.multinomial(total, shares).reshape(2, -1)[::-1] for rng in generators]
        else:
            weights = draw_cluster_counts(generators, self.unit_count)
            draws = [self._sum_by_score(row[self._sorted_codes]) for row in weights]
        return self.compute_criteria(threshold, np.array(draws, dtype=float).swapaxes(0, 1))

    def _sum_by_score(self, weights: np.ndarray | int) -> np.ndarray:
        return np.array([np.bincount(self._ranks, weights * n) for n in self._sorted_counts])


def prepare_scores(
    observed: Any, score: Any, *, event: Any, trials: Any, cluster: Any
) -> tuple[ScoredRows, Rows, Any]:
    """Return the complete cases, their selection from the input, and the event's label."""
    series = _align_arguments(observed=observed, score=score, trials=trials, cluster=cluster)
    successes, counts, label = encode_outcomes(series["observed"], series.get("trials"), event)
    scores = _encode_scores(series["score"], series["observed"], event)
    weights, cluster = (name if name in series else None for name in ("trials", "cluster"))
    rows = prepare_rows(series, weights=weights, cluster=cluster)
    dtype = np.min_scalar_type(-1 - int(np.nanmax(counts)))  # signed, and small enough to cache
    outcome_counts = np.array([v[rows.mask] for v in (counts - successes, successes)], dtype)
    return ScoredRows(scores[rows.mask], outcome_counts, rows.cluster_codes), rows, label


def _sort_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of the rows and the sorted scores, faster than argsort out of the cache."""
    # Integers that sort as the scores do, but for their last bits, which hold the row's index.
    keys, index_mask = scores.view(np.int64), (1 << len(scores).bit_length()) - 1
    keys = np.where(keys < 0, keys ^ np.iinfo(np.int64).max, keys) & ~index_mask
    order = np.sort(keys | np.arange(len(scores))) & index_mask
    correction = np.argsort(ordered := scores[order], stable=True)  # linear if nearly sorted
    return order[correction], ordered[correction]


def _align_arguments(**arguments: Any) -> dict[Hashable, pd.Series]:
    """Convert the arguments that were given to Series of one length, aligned by position."""
    series: dict[Hashable, pd.Series] = {}
    index = None
    for name, values in arguments.items():
        if values is None and name in ("trials", "cluster"):
            continue
        if name == "trials" and np.isscalar(values):
            values = np.full(len(series["observed"]), values)
        if np.ndim(values) != 1:
            error = ValueError if isinstance(values, list | np.ndarray) else TypeError
            raise error(f"{name} must be one column of values, not this {type(values).__name__}.")
        column = pd.Series(values, copy=False)
        series[name] = column.reset_index(drop=True).rename(column.name or name)
        if len(column) != (row_count := len(series["observed"])):
            raise ValueError(f"observed has {row_count:,} values, but {name} has {len(column):,}.")
        if isinstance(values, pd.Series):
            index = values.index if index is None else index
            if not index.equals(values.index) and index.isin(values.index).all():
                raise ValueError(f"{name} has its rows in another order. Sort by the index first.")
    columns.check_table(series["observed"].to_frame())
    return series


def _encode_scores(values: pd.Series, observed: pd.Series, event: Any) -> np.ndarray:
    """Keep numbers, rank ordered levels from 1, and encode predicted labels as 1 or 0."""
    is_ordered = getattr(values.dtype, "ordered", False)
    if (is_ordered or event is not None) and values.dropna().isin(observed.unique()).all():
        return columns.encode_events(pd.concat([values, observed]), event)[0][: len(values)]
    if is_ordered:
        numbers = pd.to_numeric(values.cat.categories, errors="coerce")
        if numbers.hasnans or not numbers.is_monotonic_increasing:
            return np.where(values.isna(), np.nan, values.cat.codes + 1.0)
    if pd.api.types.is_numeric_dtype(values) or values.nunique() > 2:
        return columns.to_floats(values)
    return columns.encode_events(values, event)[0]
