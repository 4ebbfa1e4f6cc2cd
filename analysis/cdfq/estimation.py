"""Maximum likelihood for a model and a family, and refits with other weights."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import logit

from analysis.cdfq import multistart
from analysis.cdfq.families.base import Family, compute_finite_logit
from analysis.cdfq.families.parents import BURR7, LIGHT
from analysis.cdfq.hurdles import CUTPOINT_SIGNS
from analysis.cdfq.likelihood import RowLikelihood
from analysis.cdfq.model import ProportionModel
from analysis.cdfq.optimization import OptimizeResult
from analysis.cdfq.random_intercept import INITIAL_RULE, MarginalLikelihood
from analysis.core.exceptions import NoMaximum
from analysis.core.formulas import Matrix
from analysis.core.resampling import draw_cluster_counts

type Term = tuple[str, str]  # the part, and the name of the design's column
type Matrices = dict[str, Matrix]  # by part: (row_count, term_count)

_REFIT_TOLERANCE = 0.01  # of the last Newton step, which leaves an error of about its square
_PILOT_ROWS, _PILOT_SUBJECTS = 3_000, 100  # at least, for the start of a random intercept's fit


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model and a family at the maximum likelihood estimates."""

    model: ProportionModel
    family: Family
    likelihood: RowLikelihood | MarginalLikelihood
    terms: list[Term]
    basis: np.ndarray  # maps a point of the likelihood to the coefficients
    point: np.ndarray
    hessian: np.ndarray
    llf: float
    notes: Sequence[str]
    offset: np.ndarray | float = 0.0  # added to the coefficients

    @cached_property
    def estimates(self) -> np.ndarray:
        return self.basis @ self.point + self.offset

    @cached_property
    def inverse_information(self) -> np.ndarray:
        return np.linalg.inv(-self.hessian)

    @property
    def parts(self) -> list[str]:
        """The parts that have a linear predictor: the family's, then the hurdles'."""
        return [*self.family.parts, *self.model.hurdles.parts]

    @property
    def random_sd(self) -> float:
        return float(self.estimates[self.get_indices("random")].sum())

    @property
    def refit_batch_size(self) -> int:
        """The number of refits to solve together, which bounds the memory."""
        batch_size = int(np.clip(500_000 // (len(self.model.y) + self.hessian.size), 1, 50))
        return batch_size if self.model.subject_name is None else 5

    def get_indices(self, part: str) -> np.ndarray:
        """Return the indices of a part's coefficients."""
        return np.flatnonzero([term[0] == part for term in self.terms])

    def build_matrices(self, data: pd.DataFrame | None = None) -> Matrices:
        """Build each part's design matrix for `data`, or else for the model's rows."""
        designs = {part: self.model.designs[part] for part in self.parts}
        built = {d: d.matrix if data is None else d.evaluate(data) for d in set(designs.values())}
        return {part: built[design] for part, design in designs.items()}

    def refit_weighted(self, counts: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
        """Refit with the weights times each row of `counts`; NaN where there is no maximum.

        The result holds points, which `basis` maps to coefficients. `steps` holds the Newton steps
        of deletions. In a small sample with heavy tails, those refits have a multistart search.
        """
        likelihood, point, is_light = self.likelihood, self.point, self.family.tail_weight == LIGHT
        starts = np.tile(point, (len(counts), 1))
        if isinstance(likelihood, MarginalLikelihood):
            starts += steps if steps is not None and is_light else 0  # else a step may overshoot
            # A standard deviation of 0 is stationary under any weights, so start away from it.
            min_sd = (-self.hessian[-1, -1]) ** -0.5
            starts[:, -1] = np.copysign(np.abs(starts[:, -1]).clip(min_sd), point[-1])
            pairs = zip(counts, starts, strict=True)
            results = [likelihood.reweight(row).maximize(x, _REFIT_TOLERANCE) for row, x in pairs]
            points = np.vstack([result.get_maxima() for result in results])
            return np.c_[points[:, :-1], np.copysign(points[:, -1], point[-1])]
        is_small = self.model.rows_per_coefficient < multistart.MULTIMODAL_RATIO
        if steps is not None and is_small and not is_light:
            return multistart.find_weighted_maxima(likelihood, point, counts)
        return likelihood.maximize(starts, counts).get_maxima()

    def draw_bootstrap(self, generators: Sequence[np.random.Generator]) -> dict[str, np.ndarray]:
        """Resample the independent units and refit, as a task for `replicate`."""
        (codes, labels), weights, nobs = self.model.units, self.model.unit_counts, self.model.nobs
        if weights is None:
            counts = draw_cluster_counts(generators, len(labels))[:, codes]
        else:
            counts = [rng.multinomial(nobs, weights / nobs) for rng in generators] / weights
        return {"estimates": self.refit_weighted(counts) @ self.basis.T + self.offset}


@np.errstate(all="ignore")
def maximize_likelihood(model: ProportionModel, family: Family) -> FittedModel:
    hurdles, codes, notes = model.hurdles, model.hurdle_codes, []
    parts = [*family.parts, *hurdles.parts]
    cutpoints = dict.fromkeys(hurdles.parts if hurdles.is_ordered else (), "cutpoint")
    terms = [(k, cutpoints.get(k, name)) for k in parts for name in model.designs[k].names]
    designs, bases = zip(*(model.orthogonal_designs[part] for part in parts), strict=True)
    logit_y = np.where(codes, 0, compute_finite_logit(model.censored_y))
    response, constants = family.transform_outcome(logit_y)
    fixed = RowLikelihood(
        family, hurdles, designs, logit_y, response, model.weights, codes, model.censoring
    )
    basis = block_diag(*bases)

    interior = multistart.drop_hurdles(fixed)
    result, is_unbounded = multistart.find_best_maximum(interior)
    is_hurdle_suspect = result.converged.any() and not hurdles.is_ordered
    if hurdles.parts and (result.converged.any() or hurdles.is_ordered):
        result = fixed.maximize(_add_hurdle_starts(fixed, result.select_local_maxima()))
    point, hessian, value = result.get_best()
    if not result.converged.any():
        # The largest coefficient, on a scale that does not depend on the regressors' units.
        magnitudes = np.abs(basis @ point) / np.linalg.norm(basis, axis=1)
        magnitudes[: interior.parameter_count * is_hurdle_suspect] = 0
        raise NoMaximum(_explain_failure(model, family, terms[np.argmax(magnitudes)]))
    if is_unbounded:
        notes.append(
            "This is the highest local maximum found. Another start diverged to a higher "
            "likelihood, as happens when the dispersion tends to 0 around a few rows."
        )
    likelihood: RowLikelihood | MarginalLikelihood = fixed
    if model.subject_name is not None:
        likelihood, result = _fit_random_intercept(model, fixed, point, value)
        point, hessian, value = result.get_best()
        # The standard deviation is the point's last coordinate, but precedes a multinomial logit.
        index = len(terms) if hurdles.is_ordered else interior.parameter_count
        basis = block_diag(basis, np.copysign(1, point[-1]))
        basis = np.insert(basis[:-1], index, basis[-1], axis=0)
        terms.insert(index, ("random", "sd"))
        if point[-1] ** 2 * -hessian[-1, -1] < 1e-6:  # within 0.001 standard errors
            notes.append("The random intercept's standard deviation is at its lower bound of 0.")
    llf = float(value + np.sum(model.weights * constants, where=model.is_continuous))
    return FittedModel(model, family, likelihood, terms, basis, point, hessian, llf, notes)


def convert_logistic_fit(fits: Mapping[str, FittedModel], family: Family) -> FittedModel | None:
    """Derive a Burr VII family's fit from that with the logistic, which has twice its scale."""
    name = re.sub("-burr7$", "-logistic", re.sub("^burr7-", "logit-", family.name))
    intercept = "dispersion", "Intercept"
    if (fitted := fits.get(name)) is None or intercept not in (terms := fitted.terms):
        return None
    is_parent, is_child = family.name.startswith("burr7-"), family.child is BURR7
    if is_child and fitted.model.hurdles.is_ordered:  # the location also sets the hurdles' odds
        return None
    scales = np.array([[0.5 if is_child and p in ("location", "random") else 1] for p, _ in terms])
    offset = np.log(2) * (is_parent - is_child) * np.array([term == intercept for term in terms])
    return replace(fitted, family=family, basis=fitted.basis * scales, offset=offset)


def _add_hurdle_starts(likelihood: RowLikelihood, points: np.ndarray) -> np.ndarray:
    """Append 0s for a multinomial logit, or cutpoints that match the shares of 0s and 1s."""
    starts = np.pad(points, [(0, 0), (0, likelihood.parameter_count - points.shape[1])])
    if likelihood.hurdles.is_ordered:
        shares = np.bincount(likelihood.hurdle_codes)[1:] / len(likelihood.weights)
        signs = [CUTPOINT_SIGNS[part] for part in likelihood.hurdles.parts]
        location = likelihood.compute_predictors(starts)[0].mean(axis=1, keepdims=True)
        starts[:, points.shape[1] :] = location + signs * logit(shares)
    return starts


def _fit_random_intercept(
    model: ProportionModel, fixed: RowLikelihood, point: np.ndarray, fixed_value: float
) -> tuple[MarginalLikelihood, OptimizeResult]:
    """Start from the fixed fit. If that gains nothing, try a standard deviation at or near 0."""
    codes, labels = model.factorize_column(model.subject_name)
    # Frequency weights repeat rows within a subject; sampling weights apply to the subject.
    outer = model.weights if model.has_sampling_weights else np.ones(len(codes))
    designs = *fixed.designs, np.ones((1, len(codes)))
    rows = replace(fixed, designs=designs, weights=model.weights / outer)
    rules = np.tile(INITIAL_RULE, (len(labels), 1))
    likelihood = MarginalLikelihood(rows, codes, np.ones(len(labels)), rules).reweight(outer)
    start = _estimate_start(fixed, codes, point)
    scale = np.median(fixed.family.compute_location_scale(fixed.compute_predictors(point)))

    # A rough fit on some of the subjects leaves few steps on all of them. With heavy tails it also
    # comes near enough to the maximum that new rules find every mode.
    stride = min(len(codes) // (_PILOT_ROWS + 20 * len(point)), len(labels) // _PILOT_SUBJECTS)
    if stride > 1 or fixed.family.tail_weight > LIGHT:
        subset = likelihood.take_rows(np.flatnonzero(codes % max(stride, 1) == 0))
        subset.reset_rules(start)
        pilot = subset.maximize(start, tolerance=0.5)
        start = pilot.points[0] if pilot.converged[0] else start
    # The tolerance bounds the relative error of the Hessian, which is that before the last step.
    for each in start, np.append(point, 0.0), np.append(point, 0.05 * scale):
        likelihood.reset_rules(each)
        result = likelihood.maximize(each, 1e-5 * np.clip(stride, 1, 20))
        has_gain = each is start and result.values[0] > fixed_value + 1e-6
        if result.converged[0] and (has_gain or each is not start):
            return likelihood, result
        if has_gain:
            break
    raise NoMaximum(
        f"With random_intercept={model.subject_name!r}, no maximum was found for the family "
        f"{fixed.family.name!r}. This happens when many subjects repeat one value, so that the "
        "dispersion tends to 0. Use cluster= instead, or a family with lighter tails."
    )


def _estimate_start(fixed: RowLikelihood, codes: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Split the spread of the fixed fit by the correlation of its scores within subjects."""
    weights, derivatives = fixed.weights, fixed.compute_derivatives(fixed.compute_predictors(point))
    scores, sizes = derivatives[0,], np.bincount(codes, weights)
    variance = np.average(scores**2, weights=weights)
    products = np.sum(np.bincount(codes, weights * scores) ** 2) - variance * sizes.sum()
    correlation = np.clip(products / (variance * (sizes @ sizes - sizes.sum())), 0.05, 0.8)
    start = np.append(point, np.sqrt(correlation / variance))
    slope = fixed.family.dispersion_by_log_spread
    start[fixed.slices[1]] += slope * np.log1p(-correlation) / 2 * fixed.designs[1].mean(axis=1)
    return start


def _explain_failure(model: ProportionModel, family: Family, diverging_term: Term) -> str:
    part, term = diverging_term
    if part in model.hurdles.parts and not model.hurdles.is_ordered:
        return (
            f"The hurdle at {part} has no maximum: {term!r} separates the rows at {part} from the "
            "rest, as when a group has none. Use hurdle='ordered', or give the hurdle fewer "
            f"regressors, as in hurdle={dict.fromkeys(model.hurdles.parts, '1')}."
        )
    if not family.has_likelihood:
        return f"The term {term!r} has no estimate: it separates rows at 0 or at 1."
    values, counts = np.unique(model.y[model.hurdle_codes == 0], return_counts=True)
    if 0 < values[0] < 1e-20 and not model.censoring.any():
        return (
            f"No maximum was found for the family {family.name!r}: its transform diverges for a "
            f"value as small as {values[0]:.0e}. Use censor=, or a family that ends in '-logistic'."
        )
    cause = "the dispersion can tend to 0 around too few rows, or nearly equal ones"
    if counts.max() > 1:
        cause = (
            f"{counts.max():,} of {counts.sum():,} rows equal {values[counts.argmax()]:g}, and the "
            "dispersion can tend to 0 around tied values, overall or in one group"
        )
    if "skew" in family.parts:
        cause += "; the skew can also diverge, especially if the location has terms too"
    if model.censoring.any() or model.hurdles.is_ordered:
        cause += "; a group whose rows are all censored, all 0 or all 1 has no maximum either"
    return (
        f"The likelihood of the family {family.name!r} has no finite maximum: {cause}. "
        f"The diverging coefficient is {part}: {term}. "
        "Try fewer terms, or a family with lighter tails such as 'logit-logistic'."
    )
