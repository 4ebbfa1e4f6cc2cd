"""Multistart search for the highest local maximum of a multimodal or unbounded likelihood."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from analysis.cdfq.families.parents import HEAVY
from analysis.cdfq.hurdles import Hurdles
from analysis.cdfq.likelihood import RowLikelihood
from analysis.cdfq.optimization import TIE_DECIMALS, OptimizeResult
from analysis.core.formulas import Matrix, compute_cross_product

CANDIDATES_PER_START, MAX_STARTS = 6, 64
MEDIUM_TAIL_REFIT_STARTS = 16  # only the heaviest tails have maxima that more starts find
MULTIMODAL_RATIO = 10  # rows for each coefficient; below this, heavy tails give rival maxima
SUBSAMPLE_ROWS = 1_000
_MAX_SEARCHED_LEVEL_ROWS = 32  # a larger level rarely has rival maxima
_SEARCH_ROWS = 6_000  # rows times starts
_SUBSAMPLE_TOLERANCE = 1e-3  # its maxima are only starting points


def find_best_maximum(likelihood: RowLikelihood) -> tuple[OptimizeResult, bool]:
    """Return the final optimisation, and whether a start diverged above its best maximum."""
    result, is_unbounded = _search_candidates(likelihood)
    if _has_level_search(likelihood) and result.converged.any():
        point, _, value = result.get_best()
        shifted = likelihood.maximize(_shift_small_levels(likelihood, point)[None])
        if shifted.converged[0] and shifted.values[0] > value + 10**-TIE_DECIMALS:
            return shifted, is_unbounded
    return result, is_unbounded


def _search_candidates(likelihood: RowLikelihood) -> tuple[OptimizeResult, bool]:
    """Score candidates on a subsample, and optimise the best there.

    If the subsample omits rows, its distinct maxima are then refined on all rows. The seed is
    fixed, so the result is too.
    """
    rng = np.random.default_rng(0)
    if not likelihood.family.has_likelihood:  # the quasi-likelihood is concave
        return likelihood.maximize(np.zeros((1, likelihood.parameter_count))), False
    if _count_starts(likelihood) == 1:
        return likelihood.maximize(_generate_candidates(likelihood, 1, rng)), False
    sampled = _draw_subsample(likelihood, rng)
    subsample = _merge_duplicate_rows(sampled, rng)
    if _has_unique_maximum(subsample):
        starts = _generate_candidates(subsample, 1, rng)
    else:
        count = _count_starts(subsample)
        candidates = _generate_candidates(subsample, CANDIDATES_PER_START * count, rng)
        values = _compute_values(subsample, candidates, subsample.weights)
        starts = _select_starts(candidates, values, count)
    if sampled is likelihood:
        result = subsample.maximize(starts)
        return result, bool(result.values.max() > result.get_best()[2] + 1)
    rough = subsample.maximize(starts, tolerance=_SUBSAMPLE_TOLERANCE)
    maxima = rough.select_local_maxima()
    if rough.converged.any() and (result := likelihood.maximize(maxima)).converged.any():
        return result, False
    return likelihood.maximize(starts[:1]), False


def find_weighted_maxima(
    likelihood: RowLikelihood, point: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Search with the weights times each row of `counts`, from `point` and shared candidates.

    A level with two rows gives two maxima of equal value, one near each row. Of tied maxima, that
    nearest to `point` is returned, so that a level changes only if the new weights favour it.
    """
    rng = np.random.default_rng(0)
    interior = _merge_duplicate_rows(drop_hurdles(likelihood), rng)
    count = _count_starts(interior)
    own = _generate_candidates(interior, CANDIDATES_PER_START * count, rng)
    candidates = np.tile(point, (1 + len(own), 1))
    candidates[1:, : interior.parameter_count] = own
    count = count if interior.family.tail_weight == HEAVY else min(count, MEDIUM_TAIL_REFIT_STARTS)
    values = _compute_values(likelihood, candidates, counts * likelihood.weights)
    starts = _select_starts(candidates, values, 1 + count)
    result = likelihood.maximize(np.vstack([*starts]), counts.repeat(1 + count, axis=0))
    values = np.where(result.converged, result.values.round(TIE_DECIMALS), -np.inf)
    keys = np.linalg.norm(result.points - point, axis=1), -values
    best = np.lexsort(np.reshape(keys, (2, len(counts), -1)))[:, 0]
    return result.get_maxima().reshape(starts.shape)[np.arange(len(counts)), best]


def drop_hurdles(likelihood: RowLikelihood) -> RowLikelihood:
    """Return the likelihood of the family alone, on the rows that it describes."""
    if not likelihood.hurdles.parts:
        return likelihood
    designs = likelihood.designs[: len(likelihood.family.parts)]
    interior = replace(likelihood, hurdles=Hurdles(), designs=designs)
    return interior.take_rows(np.flatnonzero(likelihood.hurdle_codes == 0))


def _has_level_search(likelihood: RowLikelihood) -> bool:
    return likelihood.family.tail_weight == HEAVY and sparse.issparse(likelihood.designs[0])


def _shift_small_levels(likelihood: RowLikelihood, point: np.ndarray) -> np.ndarray:
    """Shift each small level's term to fit one of its rows exactly, if that raises its value."""
    design = likelihood.designs[0].tocsr()
    terms = np.flatnonzero(np.diff(design.indptr) <= _MAX_SEARCHED_LEVEL_ROWS)
    design, rows = design[terms], np.unique(design[terms].indices)
    residuals = likelihood.response - likelihood.compute_predictors(point)[0]
    offsets = np.arange(_MAX_SEARCHED_LEVEL_ROWS)[:, None] % np.diff(design.indptr)
    entries = design.indptr[:-1] + offsets  # (candidate, term)
    candidates = np.tile(point, (1 + len(entries), 1))
    candidates[1:, terms] += residuals[design.indices[entries]] / design.data[entries]
    weights = (design[:, rows] != 0) * likelihood.weights[rows]  # (term, row)
    best = _compute_values(likelihood.take_rows(rows), candidates, weights).argmax(axis=1)
    candidates[0, terms] = candidates[best, terms]
    return candidates[0]


def _compute_values(likelihood: RowLikelihood, points: np.ndarray, weights: Matrix) -> np.ndarray:
    """Compute the value at each of `points`, for each row of `weights` if it is 2-D."""
    eta = likelihood.compute_predictors(points)
    return weights @ likelihood.compute_derivatives(eta, value_only=True)[()].T


def _count_starts(likelihood: RowLikelihood) -> int:
    # Small samples have the most maxima and cost the least to search. With many terms, few random
    # subsets are free of outliers, so more starts would add little. The heaviest tails keep a
    # second start, unless the search over levels, which finds more, replaces it.
    is_heavy = likelihood.family.tail_weight == HEAVY and not _has_level_search(likelihood)
    min_count = np.clip(200 // likelihood.parameter_count, 1 + is_heavy, 8)
    return int(np.clip(_SEARCH_ROWS // len(likelihood.weights), min_count, MAX_STARTS))


def _select_starts(candidates: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Select the first candidate and the best others, for each row of `values` if it is 2-D."""
    values[..., 0] = np.inf
    return candidates[np.argsort(-values)[..., :count]]


def _has_unique_maximum(likelihood: RowLikelihood) -> bool:
    """Test for a log-concave F with one scale, or a location and a scale for each group of rows."""
    family, (location, dispersion, *_) = likelihood.family, likelihood.designs
    if family.is_log_concave and dispersion.shape[0] == 1 and np.ptp(dispersion) == 0:
        return True
    if likelihood.censoring.any() or not family.has_unique_maximum:
        return False
    # A projection on irrational coefficients separates the distinct rows of the designs.
    key = sum(likelihood.compute_predictors(np.sqrt(2.5 + np.arange(likelihood.parameter_count))))
    return location.shape[0] == dispersion.shape[0] == len(np.unique(np.round(key, 9)))


def _draw_subsample(likelihood: RowLikelihood, rng: np.random.Generator) -> RowLikelihood:
    """Sample rows by leverage, which keeps rare factor levels, with inverse-probability weights."""
    size, weights = max(SUBSAMPLE_ROWS, 20 * likelihood.parameter_count), likelihood.weights
    if len(weights) <= 2 * size:
        return likelihood
    leverage = sum((design * design).sum(axis=0) for design in likelihood.designs)
    probability = leverage + weights * (np.mean(leverage) / weights.mean())
    probability *= size / probability.sum()
    rows = np.flatnonzero(rng.random(len(weights)) < probability)
    return likelihood.take_rows(rows, weights[rows] / np.minimum(probability[rows], 1))


def _merge_duplicate_rows(likelihood: RowLikelihood, rng: np.random.Generator) -> RowLikelihood:
    """Merge equal rows into one weighted row, in an order independent of the input's."""
    projection = rng.random(likelihood.parameter_count)
    key = likelihood.logit_y + sum(likelihood.compute_predictors(projection))
    _, rows, inverse_indices = np.unique(key, return_index=True, return_inverse=True)
    return likelihood.take_rows(rows, np.bincount(inverse_indices, likelihood.weights))


def _generate_candidates(
    likelihood: RowLikelihood, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Fit least squares to all rows (winsorised), then to random subsets, which may omit outliers.

    Shape (count, parameter_count).
    """
    family, weights = likelihood.family, likelihood.weights / likelihood.weights.sum()
    location, dispersion = likelihood.designs[:2]
    x = family.child.compute_quantile(np.clip(likelihood.logit_y, -30, 30))
    order = np.argsort(x)  # weighted deciles
    low, high = x[order[np.searchsorted(np.cumsum(weights[order]), [0.1, 0.9])]]
    min_residual = 1e-3 * ((high - low) or np.ptp(x))

    # The weights decay so fast that the effective row count is about the term count.
    ranks = rng.random((count, len(x))) * (len(x) / max(location.shape[0], 1))
    subset_weights, targets = np.exp(-np.minimum(4 * ranks, 16)), np.tile(x, (count, 1))
    subset_weights[0], targets[0] = weights, np.clip(x, low, high)
    median = _solve_least_squares(location, targets, subset_weights) @ location
    log_residuals = np.log(np.abs(x - median) + min_residual)
    # For normal errors, the median of log|residual| exceeds its mean by about 0.2.
    log_mad = _solve_least_squares(dispersion, log_residuals, weights) @ dispersion + 0.2
    eta = [*family.estimate_start(median, log_mad)]
    if "skew" in family.parts:
        eta.append(np.broadcast_to(np.r_[0, rng.normal(size=count - 1)][:, None], median.shape))
    pairs = zip(likelihood.designs, eta, strict=True)
    return np.hstack([_solve_least_squares(design, target, weights) for design, target in pairs])


def _solve_least_squares(design: Matrix, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Regress each row of `targets`, with shared `weights` or one row of weights for each."""
    grams = compute_cross_product(design.T, weights, design.T) + 1e-12 * np.eye(design.shape[0])
    moments = (targets * weights) @ design.T
    if weights.ndim == 1:
        return np.linalg.solve(grams, moments.T).T
    return np.linalg.solve(grams, moments[..., None])[..., 0]
