"""The probabilities of exact 0s and 1s. `eta` starts with the location and ends with hurdles."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from analysis.cdfq.families.base import Derivatives, Predictors

HURDLE_VALUES = {"zero": 0.0, "one": 1.0}
CUTPOINT_SIGNS = {"zero": 1, "one": -1}  # logit(P(boundary)) = sign * (cutpoint - location)
_MAX_EXPONENT = 700  # exp overflows above 709


@dataclass(frozen=True)
class Hurdles:
    """A multinomial logit for the boundaries in `parts`, or an ordered logit on the location."""

    parts: tuple[str, ...] = ()
    is_ordered: bool = False

    def compute_masses(self, location: Any, eta: Predictors) -> dict[str, Any]:
        """Compute the probability of each hurdle. Here `eta` starts with the hurdles."""
        own = dict(zip(self.parts, eta, strict=False))
        if self.is_ordered:
            return {part: expit(CUTPOINT_SIGNS[part] * (x - location)) for part, x in own.items()}
        odds = {part: np.exp(np.minimum(x, _MAX_EXPONENT)) for part, x in own.items()}
        return {part: value / (1 + sum(odds.values())) for part, value in odds.items()}

    def compute_derivatives(self, codes: np.ndarray, eta: Predictors) -> Derivatives:
        """Differentiate the log probability of `codes`: 0 inside (0, 1), k at the k-th hurdle."""
        derivatives: Derivatives = defaultdict(float)
        offset, is_inside = len(eta) - len(self.parts), codes == 0
        if not self.is_ordered:
            masses = self.compute_masses(eta[0], eta[offset:])
            derivatives[()] = -np.log1p(sum(map(np.exp, eta[offset:])))
            for k, part in enumerate(self.parts, offset):
                is_observed = codes == k - offset + 1
                derivatives[()] += is_observed * eta[k]
                derivatives[k,] = is_observed - masses[part]
                for j, other in enumerate(self.parts[: k - offset + 1], offset):
                    derivatives[k, j] = masses[part] * (masses[other] - (j == k))
            return derivatives
        # P(inside) = (1 - P(0)) (1 - P(1)) (1 - exp(lower cutpoint - upper cutpoint)).
        for k, part in enumerate(self.parts, offset):
            sign, is_observed = CUTPOINT_SIGNS[part], codes == k - offset + 1
            log_odds = np.minimum(sign * (eta[k] - eta[0]), _MAX_EXPONENT)
            odds = np.exp(log_odds) * (is_observed | is_inside)
            p = odds / (1 + odds)
            derivatives[()] += is_observed * log_odds - np.log1p(odds)
            derivatives[k,], derivatives[k, 0] = sign * (is_observed - p), p * (1 - p)
            derivatives[k, k] = -derivatives[k, 0]
            derivatives[0,] -= derivatives[k,]
            derivatives[0, 0] -= derivatives[k, 0]
        if len(self.parts) == 2:
            gradient = is_inside / np.expm1(eta[-1] - eta[-2])
            derivatives[offset + 1, offset] = curvature = gradient * (1 + gradient)
            for k, sign in (offset, -1), (offset + 1, 1):
                derivatives[k,] += sign * gradient
                derivatives[k, k] -= curvature
            derivatives[()] += is_inside * np.log(-np.expm1(eta[-2] - eta[-1]))
        return derivatives
