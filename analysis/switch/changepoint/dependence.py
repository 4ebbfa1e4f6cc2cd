"""Design effects: by how much clusters and lack of fit inflate the variance of an estimate."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, xlogy

from analysis.core.inference import compute_cluster_covariance
from analysis.switch.changepoint.likelihood import NORMAL_DECILE
from analysis.switch.changepoint.posterior import GridFit
from analysis.switch.changepoint.sample import CurveSample

# Weighted sums of residuals: the sample, each sum's weights by cell, and the fitted curve.
type LinearStatistic = tuple[CurveSample, Iterable[np.ndarray], np.ndarray]

LACK_OF_FIT_LEVEL = 0.01  # only deviance past this upper quantile of chi-squared is dispersion
LOCATION, LOG_WIDTH = 2, 3  # the indices of a linearized curve's parameters, after a and b
_NORMAL_PROBABILITIES = ndtr(np.linspace(-7, 7, 57))
_PRIOR_PRECISIONS = np.array([8.0, 8.0, 12.0, 1.0])  # of those four, to keep the inverse finite


def compute_design_effects(terms: Sequence[LinearStatistic]) -> np.ndarray:
    """Compute (design effects, degrees of freedom) of sums of `terms`, whose clusters may overlap.

    Each is the larger of the sandwich estimate and Kish's (1965), which assumes one correlation
    within clusters and so holds up where few clusters carry the weight. The degrees of freedom are
    the effective number of clusters (Carter, Schnepel and Steigerwald 2017), less one.
    """
    parts = [(fitted[sample.row_cells], *sample.rows[1:4]) for sample, _, fitted in terms]
    probability, events, trials, clusters = map(np.concatenate, zip(*parts, strict=True))
    residuals, variance = events - trials * probability, trials * probability * (1 - probability)
    squares = events @ (1 - probability) ** 2 + (trials - events) @ probability**2
    deviations, sum_clusters = np.sqrt(trials * variance), partial(np.bincount, clusters)
    pair_deviations = max((sum_clusters(deviations) ** 2).sum() - variance.sum(), 1e-9)
    correlation = np.clip(((sum_clusters(residuals) ** 2).sum() - squares) / pair_deviations, 0, 1)
    effects = []
    for cell_weights in zip(*(term[1] for term in terms), strict=True):
        pairs = zip(cell_weights, terms, strict=True)
        weights = np.concatenate([values[term[0].row_cells] for values, term in pairs])
        scores, variances = sum_clusters(weights * residuals), sum_clusters(weights**2 * variance)
        if np.count_nonzero(variances) < 2:
            effects.append((1.0, np.inf))
            continue
        total = variances.sum()
        shares = variances / total
        sandwich = compute_cluster_covariance((scores - shares * scores.sum())[shares > 0]) / total
        kish = 1 + correlation * ((sum_clusters(weights * deviations) ** 2).sum() / total - 1)
        effects.append((max(sandwich, kish, 1), max(1 / float(shares @ shares) - 1, 1)))
    return np.transpose(effects)


class LinearizedCurve(NamedTuple):
    """One probit curve in (a, b, location, log width), by cell."""

    probability: np.ndarray
    jacobian: np.ndarray  # (cell_count, 4)
    influence: np.ndarray  # (cell_count, 4): of a residual on the parameters


def linearize_curve(
    sample: CurveSample, curves: np.ndarray, has_pooled_levels: bool = False
) -> LinearizedCurve:
    """Approximate the posterior by one probit curve, no narrower than the sample resolves."""
    widths = np.where(curves[:, 3] > 0, 0, curves[:, 1])
    location, width, a, b = np.median([curves[:, 0], widths, *curves[:, 4:].T], axis=1)
    gap = np.ptp(sample.find_gaps(location))
    scale = max(width, sample.bin_width, gap) / (2 * NORMAL_DECILE)
    z = np.clip((sample.x - location) / scale, -30, 30)
    shape, density = ndtr(z), (b - a) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    probability = a + (b - a) * shape
    jacobian = np.column_stack([1 - shape, shape, -density / scale, -density * z])
    jacobian[:, :2] *= (sample.fixed_levels < 0) & (not has_pooled_levels)
    scores = jacobian / (probability * (1 - probability))[:, None]
    information = (scores.T * sample.trials) @ jacobian + np.diag(_PRIOR_PRECISIONS)
    return LinearizedCurve(probability, jacobian, scores @ np.linalg.pinv(information))


def differentiate_shifts(sample: CurveSample, curve: LinearizedCurve) -> tuple[np.ndarray, ...]:
    """Differentiate each row's probability in the covariates' shifts, with the curve refitted.

    Also return what the refit absorbs: the derivatives of its parameters, (4, covariate_count).
    """
    jacobian = curve.jacobian[sample.row_cells]
    derivative = jacobian[:, [LOCATION]] * sample.rows.covariates / sample.unit
    absorbed = (curve.influence[sample.row_cells].T * sample.rows.trials) @ derivative
    return derivative - jacobian @ absorbed, absorbed


class Adjustment(NamedTuple):
    """How a posterior allows for clusters, lack of fit and estimated shifts."""

    ratio: float = 1.0  # divides the log-likelihood
    location_stretch: float = 1.0  # then widens the location's posterior
    stretch: float = 1.0  # and this, those of all other quantities
    df: float = np.inf
    has_misfit: bool = False

    def widen_location(
        self, knots: np.ndarray, values: np.ndarray, median: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add normal noise, quantile by quantile, to the distribution function `values`.

        A normal distribution grows by `location_stretch`. Scaling would magnify long tails too.
        """
        if self.location_stretch == 1:
            return knots, values
        spread = np.ptp(np.interp([0.1, 0.9], values, knots)) / (2 * NORMAL_DECILE)
        refined = np.union1d(knots, np.interp(_NORMAL_PROBABILITIES, values, knots))
        values = np.interp(refined, knots, values)
        scores = ndtri(np.clip(values, *_NORMAL_PROBABILITIES[[0, -1]]))
        distances = np.hypot(
            refined - median, scores * spread * np.sqrt(self.location_stretch**2 - 1)
        )
        return np.maximum.accumulate(median + np.sign(refined - median) * distances), values


def compute_adjustment(fit: GridFit, shift_covariance: np.ndarray) -> Adjustment:
    """Temper by the design effect that location and width have in common, and stretch by the rest.

    Tempering by the location's alone would discard what clusters do show about the shape.
    """
    sample = fit.sample
    dispersion = 1.0 if sample.has_clusters else _compute_dispersion(fit)
    # Lack of fit biases a smooth curve's midpoint, but does not move a jump.
    ratio = dispersion if fit.masses[fit.shapes[..., 3] == 0].sum() > 0.5 else 1.0
    if not sample.has_clusters and not shift_covariance.size:
        return Adjustment(ratio, has_misfit=dispersion > 1)
    curves, ratios, df = fit.draw_curves(), np.full(4, ratio), np.full(4, np.inf)
    curve, fitted = linearize_curve(sample, curves), fit.predict_mode()
    if sample.has_clusters:
        ratios, df = compute_design_effects([(sample, curve.influence.T, fitted)])
    if shift_covariance.size:
        gradient = differentiate_shifts(sample, curve)[1][LOCATION]
        ratios += gradient @ shift_covariance @ gradient / curves[:, 0].var()
    ratio = min(ratios[LOCATION], ratios[LOG_WIDTH])
    location_stretch, stretch = np.sqrt([ratios[LOCATION], ratios.max()] / ratio)
    return Adjustment(ratio, location_stretch, stretch, df[LOCATION], dispersion > 1)


def _compute_dispersion(fit: GridFit) -> float:
    """Compute the factor, at least 1, by which the bins' deviance exceeds what chance allows."""
    sample = fit.sample
    trials, events, expected = np.add.reduceat(
        [sample.trials, sample.events, sample.trials * fit.predict_mode()],
        sample.bin_starts,
        axis=1,
    )
    observed, fitted = np.array([events, trials - events]), [expected, trials - expected]
    deviance = 2 * xlogy(observed, observed / fitted).sum()
    return max(deviance / chdtri(len(trials), LACK_OF_FIT_LEVEL), 1.0)
