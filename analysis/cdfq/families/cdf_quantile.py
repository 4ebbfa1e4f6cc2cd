"""The CDF-quantile families: G(y) = F((H^-1(y) - mu) / sigma), with or without a skew parameter.

F is the parent and H the child. x denotes H^-1(y), and z the argument of F.
"""

from typing import Any

import numpy as np

from analysis.cdfq.families.base import Derivatives, Family, Predictors, label_derivatives
from analysis.cdfq.families.parents import ARCSINH, LIGHT, LOGISTIC, LOGIT_UPPER_QUARTILE, Parent

SKEW_FORMS = ("inner-v", "inner-w", "outer-v", "outer-w")


class _ComposedFamily(Family):
    def __init__(self, parent: Parent, child: Parent) -> None:
        self.parent, self.child, self.tail_weight = parent, child, parent.tail_weight
        self.name = f"{parent.names[0]}-{child.names[1]}"
        if parent.tail_weight == child.tail_weight:
            self.shape = "logit-logistic" if parent.tail_weight == LIGHT else "finite-tailed"
        else:
            self.shape = "trimodal" if parent.tail_weight > child.tail_weight else "bimodal"

    def estimate_start(self, median: Any, log_mad: Any) -> Predictors:
        return [median, log_mad - np.log(self.parent.compute_quantile(LOGIT_UPPER_QUARTILE))]

    def compute_location_scale(self, eta: Predictors) -> Any:
        return np.exp(eta[1])

    def transform_outcome(self, logit_y: np.ndarray) -> tuple[np.ndarray, Any]:
        x = self.child.compute_quantile(logit_y)
        return x, -self.child.compute_log_density(x)


class LocationScaleFamily(_ComposedFamily):
    """A location-scale model for x."""

    link_description = "Location is mu and dispersion is log(sigma)."

    def __init__(self, parent: Parent, child: Parent) -> None:
        super().__init__(parent, child)
        # The others are log-concave, or Student's t with at least one degree of freedom.
        self.has_unique_maximum = parent is not ARCSINH
        self.is_log_concave = parent.tail_weight == LIGHT

    def compute_kernel(self, response: Any, eta: Predictors) -> Any:
        return self.parent.compute_log_density((response - eta[0]) * np.exp(-eta[1])) - eta[1]

    def compute_logit_cdf(self, logit_y: Any, eta: Predictors) -> Any:
        x = self.child.compute_quantile(logit_y)
        return self.parent.compute_logit_cdf((x - eta[0]) * np.exp(-eta[1]))

    def compute_logit_quantile(self, logit_p: Any, eta: Predictors) -> Any:
        z = self.parent.compute_quantile(logit_p)
        return self.child.compute_logit_cdf(eta[0] + np.exp(eta[1]) * z)

    def compute_derivatives(self, response: Any, eta: Predictors) -> Derivatives:
        precision = np.exp(-eta[1])
        z = (response - eta[0]) * precision
        first, second = self.parent.compute_derivatives(z)
        value, cross = self.parent.compute_log_density(z) - eta[1], z * second + first
        by_location = first * -precision, second * precision**2
        return label_derivatives(value, *by_location, -1 - z * first, cross * precision, cross * z)


class SkewedFamily(_ComposedFamily):
    """A finite-tailed family with a skew transform before (inner) or after (outer) standardising.

    V adds theta to the logit of a probability. W(x) = sinh(asinh(x) + theta) acts on the real line.
    """

    link_description = "Location is mu, dispersion is log(sigma) and skew is theta."
    parts = ("location", "dispersion", "skew")
    supports_boundary = True

    def __init__(self, parent: Parent, child: Parent, form: str) -> None:
        super().__init__(parent, child)
        self.form, self.name = form, f"{self.name}-{form}"

    def transform_outcome(self, logit_y: np.ndarray) -> tuple[np.ndarray, Any]:
        # In the form inner-v, x depends on theta and cannot be computed in advance.
        return (logit_y, 0.0) if self.form == "inner-v" else super().transform_outcome(logit_y)

    def compute_kernel(self, response: Any, eta: Predictors) -> Any:
        z, log_jacobian = self._standardize(response, eta)
        if self.form == "outer-v":
            log_jacobian = log_jacobian + _apply_v(self.parent.compute_logit_cdf(z), eta[2])[1]
        return self.parent.compute_log_density(z) + log_jacobian

    def compute_logit_cdf(self, logit_y: Any, eta: Predictors) -> Any:
        z, _ = self._standardize(self.transform_outcome(logit_y)[0], eta)
        return self.parent.compute_logit_cdf(z) + (eta[2] if self.form == "outer-v" else 0)

    def compute_logit_quantile(self, logit_p: Any, eta: Predictors) -> Any:
        mu, log_sigma, theta = eta
        z = self.parent.compute_quantile(logit_p - theta if self.form == "outer-v" else logit_p)
        x = mu + np.exp(log_sigma) * (_apply_w(z, -theta) if self.form == "outer-w" else z)
        logit_y = self.child.compute_logit_cdf(_apply_w(x, -theta) if self.form == "inner-w" else x)
        return logit_y - theta if self.form == "inner-v" else logit_y

    def _standardize(self, response: Any, eta: Predictors) -> tuple[Any, Any]:
        """Return z, and the log Jacobian of the steps that `transform_outcome` has not taken."""
        mu, log_sigma, theta = eta
        precision = np.exp(-log_sigma)
        if self.form == "inner-v":
            logit_v, log_jacobian = _apply_v(response, theta)
            x, child_log_jacobian = super().transform_outcome(logit_v)
            return (x - mu) * precision, log_jacobian + child_log_jacobian - log_sigma
        if self.form == "outer-v":
            return (response - mu) * precision, -log_sigma
        argument = response if self.form == "inner-w" else (response - mu) * precision
        w = _apply_w(argument, theta)
        log_jacobian = np.log((1 + w * w) / (1 + argument * argument)) / 2 - log_sigma
        return (w - mu) * precision if self.form == "inner-w" else w, log_jacobian


def _apply_w(x: Any, theta: Any) -> Any:
    return np.sinh(np.arcsinh(x) + theta)


def _apply_v(logit_p: Any, theta: Any) -> tuple[Any, Any]:
    """Return logit(V(p)) and log V'(p)."""
    logit_v = logit_p + theta
    return logit_v, LOGISTIC.compute_log_density(logit_v) - LOGISTIC.compute_log_density(logit_p)
