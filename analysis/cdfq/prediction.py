"""Each row's fitted distribution, and its mean and quantiles with confidence intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, roots_hermitenorm

from analysis.cdfq.covariance import compute_quadratic_forms
from analysis.cdfq.estimation import FittedModel, Matrices
from analysis.cdfq.families.base import Family
from analysis.cdfq.hurdles import Hurdles
from analysis.cdfq.random_intercept import MarginalLikelihood

_HURDLE_DIFFERENCE_STEP = 1e-5  # near eps ** (1 / 3), the optimum for first differences
_HERMITE_NODE_COUNT = 21  # integrates a logistic mean to 1e-5 at a standard deviation of 2


@dataclass(frozen=True)
class RowDistributions:
    """A distribution for each row: the family's, mixed with any point masses at 0 and 1."""

    family: Family
    hurdles: Hurdles
    # (part_count, row_count): the family's parts, the hurdles, and for a population average the
    # standard deviation of the random intercept.
    eta: np.ndarray

    @property
    def family_eta(self) -> list[np.ndarray]:
        return list(self.eta[: len(self.family.parts)])

    def take_rows(self, rows: np.ndarray | slice) -> Self:
        return replace(self, eta=self.eta[:, rows])

    def shift(self, change: Any) -> Self:
        return replace(self, eta=self.eta + change)

    def shift_location(self, change: Any) -> Self:
        return self.shift(np.eye(len(self.eta), 1) * change)

    def compute_masses(self) -> tuple[Any, Any, Any]:
        """Compute the probabilities of exactly 0, of the family's component, and of exactly 1."""
        masses = self.hurdles.compute_masses(self.eta[0], list(self.eta[len(self.family.parts) :]))
        p_zero, p_one = masses.get("zero", 0.0), masses.get("one", 0.0)
        return p_zero, 1 - p_zero - p_one, p_one

    def compute_family_probability(self, p: float) -> Any:
        """Convert a cumulative probability to the family's; outside (0, 1) at a hurdle."""
        p_zero, p_family, _ = self.compute_masses()
        return (p - p_zero) / p_family

    @np.errstate(all="ignore")
    def compute_tails(self, y: Any) -> np.ndarray:
        """Compute the probabilities below and above `y`. A mass at 0 is below, and at 1 above."""
        logit_y, (p_zero, inside, p_one) = logit(y), self.compute_masses()
        logit_cdf = self.family.compute_logit_cdf(logit_y, self.family_eta)
        logit_cdf = np.where(np.isinf(logit_y), logit_y, logit_cdf)
        return np.array([p_zero + inside * expit(logit_cdf), p_one + inside * expit(-logit_cdf)])

    @np.errstate(all="ignore")
    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute each row's mean and standard deviation."""
        family_mean, family_variance = self.family.compute_moments(self.family_eta)
        p_zero, p_family, p_one = self.compute_masses()
        mean = p_one + p_family * family_mean
        variance = p_family * (family_variance + (family_mean - mean) ** 2)
        return mean, np.sqrt(variance + p_zero * mean**2 + p_one * (1 - mean) ** 2)

    def compute_statistic(self, p: float | None) -> np.ndarray:
        """Compute the quantile at `p`, or the mean if it is None."""
        if p is not None:
            return expit(self.compute_logit_statistic(p))
        if len(self.eta) == len(self.family.parts) + len(self.hurdles.parts):
            return self.compute_moments()[0]
        nodes, weights = roots_hermitenorm(_HERMITE_NODE_COUNT)
        means = [self.shift_location(node * self.eta[-1]).compute_moments()[0] for node in nodes]
        return np.average(means, axis=0, weights=weights)

    @np.errstate(all="ignore")
    def compute_logit_statistic(self, p: float | None) -> np.ndarray:
        if p is None:
            return logit(self.compute_statistic(p))
        logit_p = logit(np.clip(self.compute_family_probability(p), 0, 1))
        logit_y = self.family.compute_logit_quantile(logit_p, self.family_eta)
        return np.where(np.isinf(logit_p), logit_p, logit_y)

    @np.errstate(invalid="ignore")
    def differentiate(self, method: Callable[[Self, Any], Any], p: float | None) -> np.ndarray:
        """Take central differences of a method by `eta`. Shape (part_count, row_count)."""
        steps = self.family.compute_difference_steps(self.family_eta)
        steps += [_HURDLE_DIFFERENCE_STEP] * (len(self.eta) - len(steps))
        derivatives = []
        for axis, step in zip(np.eye(len(steps))[..., None], steps, strict=True):
            forward, backward = (method(self.shift(axis * h), p) for h in (step, -step))
            derivatives.append((forward - backward) / (2 * step))
        return np.array(derivatives)


def predict_distributions(
    fitted: FittedModel, matrices: Matrices | None = None
) -> RowDistributions:
    """Predict each row's distribution at a random intercept of 0; NaN if a regressor is missing."""
    items = (matrices or fitted.build_matrices()).items()
    eta = np.array([matrix @ fitted.estimates[fitted.get_indices(part)] for part, matrix in items])
    eta[:, np.isnan(eta).any(axis=0)] = np.nan
    return RowDistributions(fitted.family, fitted.model.hurdles, eta)


def predict_conditional_distributions(fitted: FittedModel) -> RowDistributions:
    """Predict the distributions of the model's rows, given their subjects' predicted intercepts."""
    distributions = predict_distributions(fitted)
    if not isinstance(likelihood := fitted.likelihood, MarginalLikelihood):
        return distributions
    intercepts = fitted.random_sd * likelihood.predict_intercepts(fitted.point)[:, 0]
    return distributions.shift_location(intercepts[likelihood.codes])


@dataclass(frozen=True)
class Estimand:
    """What a prediction or an effect describes, and the inference for it."""

    fitted: FittedModel
    covariance: np.ndarray
    critical_value: float
    probabilities: Sequence[float | None]  # of the quantiles; None is the mean
    population_averaged: bool

    def build_matrices(self, data: pd.DataFrame | None = None) -> Matrices:
        matrices = self.fitted.build_matrices(data)
        ones = np.ones((matrices["location"].shape[0], 1))
        return matrices | {"random": ones} if self.population_averaged else matrices

    def tabulate(self, index: pd.Index, **columns: np.ndarray) -> pd.DataFrame:
        """Label `columns`, which have an entry for each statistic within each of `index`."""
        values = {"quantile": np.tile(np.array(self.probabilities, float), len(index))} | columns
        table = pd.DataFrame(values, index.repeat(len(self.probabilities)))
        return table.drop(columns="quantile") if None in self.probabilities else table

    def predict_rows(self, data: pd.DataFrame | None) -> pd.DataFrame:
        """Predict each row, with bounds at the extremes of the predictors' confidence ellipsoid.

        To first order that is the delta method, but it is scale invariant and stays within [0, 1].
        """
        matrices, results = self.build_matrices(data), []
        rows = predict_distributions(self.fitted, matrices)
        blocks = [(matrix, self.fitted.get_indices(part)) for part, matrix in matrices.items()]
        eta_covariance = [
            [compute_quadratic_forms(a, self.covariance[np.ix_(i, j)], b) for b, j in blocks]
            for a, i in blocks
        ]
        for p in self.probabilities:
            gradient = rows.differentiate(RowDistributions.compute_logit_statistic, p)
            if rows.hurdles.parts and p is not None:  # a quantile at 0 or 1 depends on the masses
                fallback = rows.differentiate(RowDistributions.compute_family_probability, p)
                gradient = np.where(np.isfinite(gradient).all(axis=0), gradient, fallback)
            shift = np.einsum("abn,bn->an", eta_covariance, gradient)
            shift *= self.critical_value / np.sqrt((shift * gradient).sum(axis=0).clip(1e-300))
            results.append([rows.shift(k * shift).compute_statistic(p) for k in (0, -1, 1)])
        estimate, lower, upper = np.stack(results, axis=-1).reshape(3, -1)
        index = (self.fitted.model.data if data is None else data).index
        lower, upper = np.minimum(lower, estimate), np.maximum(upper, estimate)
        return self.tabulate(index, estimate=estimate, lower=lower, upper=upper)
