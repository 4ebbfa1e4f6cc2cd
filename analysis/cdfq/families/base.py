"""The interface between a distribution on (0, 1) and the solvers.

Outcomes and probabilities are represented by their logits. `eta` holds one linear predictor for
each part of the model. All arguments broadcast.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from analysis.cdfq.families.parents import LIGHT, LOGISTIC

type Predictors = Sequence[Any]
# By row: a function under the key (), and its derivatives by predictors under (k,) and (k, j <= k).
type Derivatives = dict[tuple[int, ...], Any]

BOUNDARY_LOGIT = 90.0  # represents y = 1: a finite tail equals its limit there in float64
_DIFFERENCE_STEP = 2.5e-4  # near eps ** (1 / 4), the optimum for second differences

# A trapezoid rule over logit(p), for integrals of the quantile function.
QUADRATURE_NODES = np.linspace(-20, 20, 641)
QUADRATURE_WEIGHTS = expit(QUADRATURE_NODES) * expit(-QUADRATURE_NODES)
QUADRATURE_WEIGHTS /= QUADRATURE_WEIGHTS.sum()
_MOMENT_STRIDE = 4  # a mean needs fewer nodes than the fourth L-moment
QUADRATURE_BLOCK_ROWS = 100  # keeps the array of rows by nodes in the CPU cache


def compute_finite_logit(y: np.ndarray) -> np.ndarray:
    """Compute logit(y), with -BOUNDARY_LOGIT at 0 and BOUNDARY_LOGIT at 1."""
    logit_y = logit(y)
    return np.where(np.isinf(logit_y), np.sign(logit_y) * BOUNDARY_LOGIT, logit_y)


def label_derivatives(*values: Any) -> Derivatives:
    """Key a value, its two derivatives by location, and the three that involve the dispersion."""
    return dict(zip([(), (0,), (0, 0), (1,), (1, 0), (1, 1)], values, strict=False))


class Family:
    """A distribution on (0, 1) with one linear predictor for each of its `parts`."""

    name: str
    shape: str
    link_description: str
    parts: tuple[str, ...] = ("location", "dispersion")
    child = LOGISTIC  # H, whose quantile function maps the outcome to the real line
    supports_boundary = False  # whether exact 0s and 1s have a finite density
    has_likelihood = True  # False for a model of the mean alone
    tail_weight = LIGHT  # of F; the log-likelihood is not concave in the location if it is heavier
    has_unique_maximum = False  # of the likelihood of a sample without regressors
    dispersion_by_log_spread = 1.0  # the derivative, at a fixed location
    is_log_concave = False  # whether it is a location-scale model with a log-concave density

    def transform_outcome(self, logit_y: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the response that `compute_kernel` takes, and the constant that it omits."""
        return logit_y, 0.0

    def compute_kernel(self, response: Any, eta: Predictors) -> Any:
        """Compute the log density, up to a term that does not depend on `eta`."""
        raise NotImplementedError

    def compute_logit_cdf(self, logit_y: Any, eta: Predictors) -> Any:
        raise NotImplementedError

    def compute_logit_quantile(self, logit_p: Any, eta: Predictors) -> Any:
        raise NotImplementedError

    def estimate_start(self, median: Any, log_mad: Any) -> Predictors:
        """Approximate `eta` from the median and log median absolute deviation of H^-1(y)."""
        raise NotImplementedError

    def apply_links(self, mu: Any, sigma: Any, *theta: Any) -> Predictors:
        """Convert the distribution's parameters to `eta`."""
        return [mu, np.log(sigma), *theta]

    def compute_log_density(self, logit_y: Any, eta: Predictors) -> Any:
        """Compute the log density of y (not of its logit)."""
        response, constant = self.transform_outcome(logit_y)
        return self.compute_kernel(response, eta) + constant

    def compute_moments(self, eta: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """Compute each row's mean and variance, as integrals of the quantile function."""
        unique, inverse_indices = np.unique(np.array(eta), axis=1, return_inverse=True)
        nodes, weights = QUADRATURE_NODES[::_MOMENT_STRIDE], QUADRATURE_WEIGHTS[::_MOMENT_STRIDE]
        moments, weights = [], weights / weights.sum()
        for block in np.array_split(unique, 1 + unique.shape[1] // QUADRATURE_BLOCK_ROWS, axis=1):
            y = expit(self.compute_logit_quantile(nodes, list(block[..., None])))
            mean = y @ weights
            moments.append([mean, (y - mean[:, None]) ** 2 @ weights])
        return tuple(np.hstack(moments)[:, inverse_indices.ravel()])

    def compute_location_scale(self, eta: Predictors) -> Any:
        """Compute the change in location that is comparable to a change of 1 in other parts."""
        return 1.0

    def compute_difference_steps(self, eta: Predictors) -> list[Any]:
        scales = [self.compute_location_scale(eta), *[1.0] * (len(eta) - 1)]
        return [_DIFFERENCE_STEP * scale for scale in scales]

    def compute_derivatives(self, response: Any, eta: Predictors) -> Derivatives:
        """Differentiate `compute_kernel`. Families with closed forms override this."""
        return self.differentiate(lambda shifted: self.compute_kernel(response, shifted), eta)

    def differentiate(self, function: Callable[[Predictors], Any], eta: Predictors) -> Derivatives:
        """Take central differences by predictor, so the cost is independent of the term count."""
        steps = self.compute_difference_steps(eta)

        def evaluate_shifted(*parts: int) -> list[Any]:
            return [
                function([x + sign * steps[k] if k in parts else x for k, x in enumerate(eta)])
                for sign in (1, -1)
            ]

        result: Derivatives = {(): (value := function(eta))}
        diagonal = []
        for k, step in enumerate(steps):
            forward, backward = evaluate_shifted(k)
            diagonal.append(forward + backward - 2 * value)
            result[k,], result[k, k] = (forward - backward) / (2 * step), diagonal[k] / step**2
            for j in range(k):
                difference = sum(evaluate_shifted(j, k)) - 2 * value - diagonal[j] - diagonal[k]
                result[k, j] = difference / (2 * steps[j] * step)
        return result
