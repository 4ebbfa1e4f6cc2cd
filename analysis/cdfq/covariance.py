"""The covariance of the estimates, and their change when a row, subject or cluster is deleted.

Inner functions work on points of the likelihood, whose terms are orthogonal.
"""

from collections.abc import Hashable
from itertools import batched
from typing import Literal

import numpy as np
from scipy import sparse

from analysis.cdfq.estimation import FittedModel
from analysis.cdfq.model import ProportionModel
from analysis.cdfq.optimization import compute_ascent_step
from analysis.cdfq.random_intercept import MarginalLikelihood
from analysis.core import inference
from analysis.core.formulas import Matrix, compute_cross_product

type CovarianceType = Literal["nonrobust", "robust", "jackknife", "cluster", "bootstrap"]

# In rows for each coefficient. docs/proportions.md has the simulated coverage on each side.
SMALL_SAMPLE_RATIO = 20  # below this, asymptotic standard errors are too low
MAX_DELETED_UNITS = 300  # bounds the cost; less influential units keep their first-order change
MAX_CORRECTIVE_REFITS = 10
_MAX_STEP_CORRECTION = 0.1  # in standard errors; a Newton step that adds more is not accurate
_MAX_BATCH_CELLS, _MAX_BATCH_ROWS = 1_000_000, 400  # each unit weights all rows of its batch


def select_covariance_type(fitted: FittedModel, robust: bool | None) -> CovarianceType:
    model = fitted.model
    needs_sandwich = robust or model.has_sampling_weights or not fitted.family.has_likelihood
    if robust is not None and not (needs_sandwich or model.cluster_names):
        return "nonrobust"
    if model.unit_name is not None:
        return "cluster"
    if model.rows_per_coefficient < SMALL_SAMPLE_RATIO:
        return "jackknife"
    return "robust" if needs_sandwich else "nonrobust"


def compute_degrees_of_freedom(fitted: FittedModel, cov_type: CovarianceType) -> float:
    model = fitted.model
    if model.unit_name is not None and cov_type != "nonrobust":
        return min(model.data[x].nunique() for x in model.cluster_names or [model.unit_name]) - 1
    return max(model.nobs - len(fitted.terms), 1) if cov_type == "jackknife" else np.inf


def compute_covariance(fitted: FittedModel, cov_type: CovarianceType) -> np.ndarray:
    model, nonrobust = fitted.model, fitted.inverse_information
    if cov_type == "nonrobust":
        covariance = nonrobust
    elif cov_type == "robust":
        covariance = _compute_sandwich(fitted, None)
    else:
        covariance = _compute_jackknife(fitted, model.unit_name)
    if len(model.cluster_names) == 2:
        # With a random intercept, a row has no score of its own. Omitting the intersection's term
        # counts its variance twice, which is conservative.
        pairs = model.data.groupby(list(model.cluster_names)).ngroup().to_numpy()
        both = _compute_sandwich(fitted, pairs) if model.subject_name is None else 0 * nonrobust
        second = _compute_jackknife(fitted, model.cluster_names[1])
        covariance = inference.compute_two_way_covariance(covariance, second, both, nonrobust)
    if model.subject_name is not None:  # every score vanishes at a standard deviation of 0
        covariance[-1, -1] = max(covariance[-1, -1], nonrobust[-1, -1])
    return fitted.basis @ covariance @ fitted.basis.T


def has_refitted_jackknife(model: ProportionModel) -> bool:
    """Test whether the jackknife refits without every unit."""
    is_small = model.rows_per_coefficient < SMALL_SAMPLE_RATIO and len(model.y) <= MAX_DELETED_UNITS
    return is_small and model.subject_name is None


def compute_quadratic_forms(left: Matrix, matrix: np.ndarray, right: Matrix) -> np.ndarray:
    """Compute the diagonal of `left @ matrix @ right.T`, in blocks that bound the memory."""
    step = _MAX_BATCH_CELLS // (1 + len(matrix))
    blocks = (slice(start, start + step) for start in range(0, left.shape[0], step))
    return np.hstack([[], *((right[rows] * (left[rows] @ matrix)).sum(axis=1) for rows in blocks)])


@np.errstate(all="ignore")
def delete_units(
    fitted: FittedModel, codes: np.ndarray, fractions: np.ndarray, refit_count: int
) -> Matrix:
    """Delete a fraction of each unit in turn, and return the change times the information.

    To first order that is the unit's score, which is as sparse as the designs. The most influential
    units take a Newton step instead. The `refit_count` largest changes, and inaccurate steps, are
    then refitted; a refit that has no maximum keeps the step.
    """
    likelihood, inverse = fitted.likelihood, fitted.inverse_information
    mean_leverage = min(len(inverse) / fitted.model.nobs, 0.5)
    scores = inference.sum_by_cluster(likelihood.compute_scores(fitted.point), codes)
    scores = sparse.diags_array(fractions / (1 - mean_leverage), format="csr") @ scores
    units = np.argsort(-compute_quadratic_forms(scores, inverse, scores))
    if isinstance(likelihood, MarginalLikelihood) and likelihood.is_crossed_with(codes):
        results = (likelihood.reweight(codes != k).evaluate(fitted.point[None]) for k in units)
        changes = first_order = -np.vstack([compute_ascent_step(g, h)[0] for _, g, h in results])
    else:
        units = units[: max(MAX_DELETED_UNITS, refit_count)]
        changes = _step_without_units(fitted, codes, fractions, units)
        first_order = scores[units] @ inverse

    differences = changes - first_order
    corrections = np.sqrt(np.vecdot(differences @ -fitted.hessian, differences))
    worst = np.argsort(-corrections)[:MAX_CORRECTIVE_REFITS]
    largest = np.argsort(np.vecdot(changes @ fitted.hessian, changes))[:refit_count]
    refitted = np.union1d(largest, worst[corrections[worst] > _MAX_STEP_CORRECTION])
    for batch in map(list, batched(refitted, fitted.refit_batch_size, strict=False)):
        counts = 1 - (codes == units[batch, None]) * fractions[codes]
        points = fitted.refit_weighted(counts, -changes[batch])
        changes[batch] = np.where(np.isnan(points), changes[batch], fitted.point - points)
    updates = sparse.csr_array(changes @ -fitted.hessian - scores[units])
    return scores + sparse.eye_array(len(fractions), format="csc")[:, units] @ updates


def _compute_sandwich(fitted: FittedModel, codes: np.ndarray | None) -> np.ndarray:
    scores, counts = fitted.likelihood.compute_scores(fitted.point), fitted.model.unit_counts
    scores = scores if counts is None else scores / counts[:, None]
    meat = inference.compute_cluster_covariance(scores, codes, counts=counts)
    return fitted.inverse_information @ meat @ fitted.inverse_information


def _compute_jackknife(fitted: FittedModel, unit_name: Hashable | None) -> np.ndarray:
    """Compute the delete-one jackknife around the estimates: HC3, or CR3 for clusters."""
    model, nonrobust = fitted.model, fitted.inverse_information
    (codes, labels), is_refitted = model.factorize_column(unit_name), has_refitted_jackknife(model)
    counts = np.ones(len(labels)) if model.unit_counts is None else model.unit_counts
    scores = delete_units(fitted, codes, 1 / counts, len(labels) if is_refitted else 0)
    weights = counts * (1 - 1 / counts.sum())
    covariance = nonrobust @ compute_cross_product(scores, weights, scores) @ nonrobust
    if unit_name is None and fitted.family.has_likelihood:
        # The jackknife misses the variance of a row that alone determines a coefficient.
        covariance = nonrobust + inference.compute_positive_part(covariance - nonrobust, nonrobust)
    bias = weights @ scores @ nonrobust  # Quenouille's estimate, which needs refits
    return covariance + np.outer(bias, bias) if is_refitted else covariance


def _step_without_units(
    fitted: FittedModel, codes: np.ndarray, fractions: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Take one Newton step from the estimates, on the likelihood without each unit."""
    inverse, changes = fitted.inverse_information, []
    unit_rows = np.bincount(codes)[units].mean()
    batch_size = min(_MAX_BATCH_CELLS // inverse.size, _MAX_BATCH_ROWS // unit_rows)
    for batch in map(np.array, batched(units, max(1, int(batch_size)), strict=False)):
        rows = np.flatnonzero(np.isin(codes, batch))
        counts = (codes[rows] == batch[:, None]) * fractions[codes[rows]]
        _, gradient, hessian = fitted.likelihood.take_rows(rows).evaluate(
            fitted.point[None], counts
        )
        # With many levels, the units involve few coefficients. The others are profiled out.
        used = np.flatnonzero(gradient.any(axis=0) | hessian.any(axis=(0, 1)))
        information = np.linalg.inv(inverse[np.ix_(used, used)])
        remainder = -information - hessian[:, used[:, None], used]
        steps, _ = compute_ascent_step(gradient[:, used], remainder)
        changes.append(steps @ information @ inverse[used])
    return np.vstack(changes)
