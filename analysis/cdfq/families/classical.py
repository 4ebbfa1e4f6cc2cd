"""The usual alternatives to the CDF-quantile families: beta, Kumaraswamy and fractional logit."""

from typing import Any

import numpy as np
from scipy import special
from scipy.special import expit, log_expit, logit

from analysis.cdfq.families.base import Derivatives, Family, Predictors, label_derivatives
from analysis.cdfq.families.interpolation import interpolate_columns

_MIN_INTERPOLATED_ROWS, _QUANTILE_TOLERANCE = 500, 1e-12
# The Bernoulli numbers B2 to B10, as they enter the series of log gamma and its two derivatives.
_BERNOULLI, _ORDERS = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66]), np.arange(2, 11, 2)
_STIRLING_SERIES = _BERNOULLI / (_ORDERS * (_ORDERS - 1)), _BERNOULLI / _ORDERS, _BERNOULLI


class BetaFamily(Family):
    """Mean mu and precision phi: the shapes are a = mu phi and b = (1 - mu) phi."""

    name = shape = "beta"
    link_description = (
        "Location is logit(mean). Dispersion is log(precision): larger means less spread."
    )
    has_unique_maximum, dispersion_by_log_spread = True, -2.0

    def compute_kernel(self, response: Any, eta: Predictors) -> Any:
        a, b = _compute_shapes(eta)
        phi = np.exp(eta[1])  # constant over the nodes of a random intercept, unlike a + b
        log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(phi)
        return (phi - 2) * log_expit(response) - (b - 1) * response - log_beta

    def compute_logit_cdf(self, logit_y: Any, eta: Predictors) -> Any:
        a, b, y = _reflect_to_lower_half(logit_y, eta)
        cdf = special.betainc(a, b, y)
        survival = np.array(1 - cdf)
        is_imprecise = survival < 1e-3  # betaincc is slow, so only these rows use it
        survival[is_imprecise] = special.betaincc(a[is_imprecise], b[is_imprecise], y[is_imprecise])
        return np.where(logit_y > 0, -1, 1) * (np.log(cdf) - np.log(survival))

    def compute_logit_quantile(self, logit_p: Any, eta: Predictors) -> Any:
        points = np.array(np.broadcast_arrays(logit_p, *eta))
        if points.ndim != 2 or np.size(eta[0]) < _MIN_INTERPOLATED_ROWS:
            return _invert_beta_cdf(points)
        # One quantile of many rows: SciPy takes microseconds for each.
        return interpolate_columns(_invert_beta_cdf, points, _QUANTILE_TOLERANCE)

    def compute_moments(self, eta: Predictors) -> tuple[np.ndarray, np.ndarray]:
        mean = expit(eta[0])
        return mean, mean * expit(-eta[0]) * expit(-eta[1])

    def apply_links(self, mu: Any, sigma: Any, *theta: Any) -> Predictors:
        return [logit(mu), np.log(sigma)]

    def estimate_start(self, median: Any, log_mad: Any) -> Predictors:
        return [median, np.log(1 + np.cosh(median)) - 2 * log_mad]

    def compute_location_scale(self, eta: Predictors) -> Any:
        a, b = _compute_shapes(eta)
        return np.minimum(1, np.sqrt(1 / a + 1 / b))

    def compute_derivatives(self, response: Any, eta: Predictors) -> Derivatives:
        a, b = _compute_shapes(eta)
        phi, log_y = np.exp(eta[1]), log_expit(response)
        log_gamma_a, digamma_a, trigamma_a = differentiate_log_gamma(a)
        log_gamma_b, digamma_b, trigamma_b = differentiate_log_gamma(b)
        log_gamma_phi, digamma_phi, trigamma_phi = differentiate_log_gamma(phi)
        value = log_gamma_phi + (phi - 2) * log_y - (b - 1) * response - log_gamma_a - log_gamma_b
        score_a = digamma_phi + log_y - digamma_a
        score_b = digamma_phi + log_y - response - digamma_b
        slope = a * b / phi  # the derivative of a by the location
        location, dispersion = slope * (score_a - score_b), a * score_a + b * score_b
        second_location = (b - a) / phi * location - slope * slope * (trigamma_a + trigamma_b)
        cross = location - slope * (a * trigamma_a - b * trigamma_b)
        second = dispersion - a * a * trigamma_a - b * b * trigamma_b + phi * phi * trigamma_phi
        return label_derivatives(value, location, second_location, dispersion, cross, second)


class KumaraswamyFamily(Family):
    """G(y) = 1 - (1 - y^a)^b."""

    name = shape = "kumaraswamy"
    link_description = "Location is log(a) and dispersion is log(b), in G(y) = 1 - (1 - y^a)^b."
    dispersion_by_log_spread = 0.0  # the location moves too, so there is no such derivative

    def compute_kernel(self, response: Any, eta: Predictors) -> Any:
        log_y = log_expit(response)
        log_power = np.exp(eta[0]) * log_y
        log_complement = _compute_log1mexp(log_power)
        return eta[0] + eta[1] + log_power - log_y + np.expm1(eta[1]) * log_complement

    def compute_logit_cdf(self, logit_y: Any, eta: Predictors) -> Any:
        log_survival = np.exp(eta[1]) * _compute_log1mexp(np.exp(eta[0]) * log_expit(logit_y))
        return _compute_log1mexp(log_survival) - log_survival

    def compute_logit_quantile(self, logit_p: Any, eta: Predictors) -> Any:
        log_y = _compute_log1mexp(log_expit(-logit_p) * np.exp(-eta[1])) * np.exp(-eta[0])
        return log_y - _compute_log1mexp(log_y)

    def apply_links(self, mu: Any, sigma: Any, *theta: Any) -> Predictors:
        return [np.log(mu), np.log(sigma)]

    def estimate_start(self, median: Any, log_mad: Any) -> Predictors:
        # a sets the scale of log(y), as in a Weibull distribution; b then matches the median.
        log_a = -log_mad - log_expit(-median) - 0.3
        log_power = np.clip(np.exp(log_a) * log_expit(median), -300, -1e-10)
        return [log_a, np.log(np.log(0.5) / _compute_log1mexp(log_power))]

    def compute_derivatives(self, response: Any, eta: Predictors) -> Derivatives:
        b, log_power = np.exp(eta[1]), np.exp(eta[0]) * log_expit(response)
        log_survival, ratio = b * _compute_log1mexp(log_power), log_power / np.expm1(-log_power)
        first = log_power - (b - 1) * ratio
        by_location = 1 + first, first - (b - 1) * ratio * (log_power + ratio)
        value = self.compute_kernel(response, eta)
        return label_derivatives(value, *by_location, 1 + log_survival, -b * ratio, log_survival)


class FractionalLogit(Family):
    """The Bernoulli quasi-likelihood of Papke and Wooldridge (1996), which models only the mean."""

    name = shape = "fractional-logit"
    link_description = "Location is logit(mean). No distribution is assumed."
    parts = ("location",)
    supports_boundary, has_likelihood = True, False

    def compute_logit_cdf(self, logit_y: Any, eta: Predictors) -> Any:
        raise ValueError(
            "The family 'fractional-logit' has no quantiles or density. Use statistic='mean', "
            "plot('mean') or residuals('response'), or fit a family such as 'beta'."
        )

    def compute_logit_quantile(self, logit_p: Any, eta: Predictors) -> Any:
        return self.compute_logit_cdf(logit_p, eta)

    def compute_moments(self, eta: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """Compute the mean, and the Bernoulli variance that the quasi-likelihood works with."""
        return expit(eta[0]), expit(eta[0]) * expit(-eta[0])

    def compute_derivatives(self, response: Any, eta: Predictors) -> Derivatives:
        y, (mean, variance) = expit(response), self.compute_moments(eta)
        return label_derivatives(y * eta[0] + log_expit(-eta[0]), y - mean, -variance)


def differentiate_log_gamma(x: Any) -> tuple[Any, Any, Any]:
    """Compute log gamma, digamma and trigamma to ten digits, from Stirling's series at x + 6."""
    # SciPy's three functions share no work, and would take most of the time of a beta fit.
    z = x + 6
    log_z, inverse = np.log(z), 1 / z
    square = inverse * inverse
    series = [coefficients[-1] * square for coefficients in _STIRLING_SERIES]
    for total, coefficients in zip(series, _STIRLING_SERIES, strict=True):
        for coefficient in coefficients[-2::-1]:  # Horner's rule, in place
            total += coefficient
            total *= square
    # Gamma(z) / Gamma(x) is the product of t, t + 4 and t + 6.
    t, slope = x * (x + 5), 2 * x + 5
    u, v, w = 1 / t, 1 / (t + 4), 1 / (t + 6)
    total = u + v + w
    return (
        (z - 0.5) * log_z + z * (series[0] - 1) + np.log(np.sqrt(2 * np.pi) * u * v * w),
        log_z - 0.5 * inverse - series[1] - slope * total,
        inverse * (1 + series[2]) + 0.5 * square + slope**2 * (u * u + v * v + w * w) - 2 * total,
    )


def _compute_shapes(eta: Predictors) -> tuple[Any, Any]:
    precision, odds = np.exp(eta[1]), np.exp(eta[0])
    return precision / (1 + 1 / odds), precision / (1 + odds)


def _invert_beta_cdf(points: np.ndarray) -> np.ndarray:
    logit_p, *eta = points
    a, b, p = _reflect_to_lower_half(logit_p, eta)
    logit_y = np.array(logit(special.betaincinv(a, b, p)))
    is_near_one = logit_y > 10
    complement = special.betainccinv(b[is_near_one], a[is_near_one], p[is_near_one])
    logit_y[is_near_one] = -logit(complement)
    return np.where(logit_p > 0, -logit_y, logit_y)


def _reflect_to_lower_half(logit_p: Any, eta: Predictors) -> tuple[np.ndarray, ...]:
    """Return the shapes and min(p, 1 - p), which has full precision, as arrays of one shape."""
    a, b = _compute_shapes(eta)
    a, b = np.where(logit_p > 0, b, a), np.where(logit_p > 0, a, b)
    return np.broadcast_arrays(a, b, expit(-np.abs(logit_p)))


def _compute_log1mexp(x: Any) -> Any:
    """Compute log(1 - exp(x)) for x < 0, switching formulas near -log(2) for precision."""
    return np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))
