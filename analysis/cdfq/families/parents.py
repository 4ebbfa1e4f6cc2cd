"""The six parent distributions on the real line. All are symmetric about 0.

A probability is represented by its logit, which keeps full precision near both 0 and 1.
The derivative functions take arrays, and also scalars when `analysis.core.jit` compiles them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

LIGHT, MEDIUM, HEAVY = range(3)
LOGIT_UPPER_QUARTILE = np.log(3)
_ASYMPTOTE_START = 40.0  # beyond this, an exponential tail equals its asymptote in float64


@dataclass(frozen=True)
class Parent:
    """A distribution with cdf F and density f."""

    names: tuple[str, str]  # as the first and as the second word of a family's name
    tail_weight: int
    compute_logit_cdf: Callable[[Any], Any]
    compute_quantile: Callable[[Any], Any]  # the inverse of compute_logit_cdf
    compute_log_density: Callable[[Any], Any]
    compute_derivatives: Callable[[Any], Any]  # the first and second, of log f

    def __reduce__(self) -> str:
        return self.names[1].upper()  # pickled by its global name, since lambdas cannot be


def _compute_logistic_log_density(z: Any) -> Any:
    magnitude = np.abs(z)
    return -magnitude - 2 * np.log1p(np.exp(-magnitude))


def _differentiate_logistic(z: Any) -> tuple[Any, Any]:
    first = 2 / (1 + np.exp(z)) - 1
    return first, (first * first - 1) / 2


def _differentiate_burr7(z: Any) -> tuple[Any, Any]:
    first, second = _differentiate_logistic(2 * z)
    return 2 * first, 4 * second


def _differentiate_burr8(z: Any) -> tuple[Any, Any]:
    first = 2 / (1 + np.exp(2 * z)) - 1
    return first, first * first - 1


def _differentiate_t2(z: Any) -> tuple[Any, Any]:
    inverse = 1 / (2 + z * z)
    return -3 * z * inverse, 3 * inverse * (1 - 4 * inverse)


def _differentiate_cauchy(z: Any) -> tuple[Any, Any]:
    inverse = 1 / (1 + z * z)
    return -2 * z * inverse, 2 * inverse * (1 - 2 * inverse)


def _differentiate_arcsinh(z: Any) -> tuple[Any, Any]:
    root = np.sqrt(1 + z * z)
    u, v = 1 / root, 1 / (1 + root)
    sine = z * u
    return -sine * (u + v), sine * sine * (u * u + v * v) - u**3 * (u + v)


def _convert_tail_to_logit(z: Any, tail_probability: Any) -> Any:
    return np.sign(z) * (np.log1p(-tail_probability) - np.log(tail_probability))


def _compute_burr8_logit_cdf(z: Any) -> Any:
    clipped = np.clip(z, -_ASYMPTOTE_START, _ASYMPTOTE_START)
    tail_probability = np.arctan(np.exp(-np.abs(clipped))) * 2 / np.pi
    return _convert_tail_to_logit(z, tail_probability) + (z - clipped)


def _compute_burr8_quantile(logit_p: Any) -> Any:
    clipped = np.clip(logit_p, -_ASYMPTOTE_START, _ASYMPTOTE_START)
    lower_quantile = np.log(np.tan(np.pi / 2 * expit(-np.abs(clipped))))
    return -np.sign(logit_p) * lower_quantile + (logit_p - clipped)


def _compute_arcsinh_log_density(z: Any) -> Any:
    root = np.sqrt(1 + z * z)
    return -np.log(2 * root * (1 + root))


LOGISTIC = Parent(
    ("logit", "logistic"),
    LIGHT,
    np.positive,
    np.positive,
    _compute_logistic_log_density,
    _differentiate_logistic,
)
BURR7 = Parent(
    ("burr7", "burr7"),
    LIGHT,
    lambda z: 2 * z,
    lambda logit_p: logit_p / 2,
    lambda z: np.log(2) + _compute_logistic_log_density(2 * z),
    _differentiate_burr7,
)
BURR8 = Parent(
    ("burr8", "burr8"),
    LIGHT,
    _compute_burr8_logit_cdf,
    _compute_burr8_quantile,
    lambda z: np.log(2 / np.pi) - np.abs(z) - np.log1p(np.exp(-2 * np.abs(z))),
    _differentiate_burr8,
)
T2 = Parent(
    ("t2", "t2"),
    MEDIUM,
    lambda z: 2 * np.arcsinh(z / np.sqrt(2)),
    lambda logit_p: np.sqrt(2) * np.sinh(logit_p / 2),
    lambda z: -1.5 * np.log(2 + z * z),
    _differentiate_t2,
)
CAUCHY = Parent(
    ("cauchit", "cauchy"),
    HEAVY,
    lambda z: _convert_tail_to_logit(z, np.arctan2(1, np.abs(z)) / np.pi),
    lambda logit_p: np.sign(logit_p) / np.tan(np.pi * expit(-np.abs(logit_p))),
    lambda z: -np.log(np.pi * (1 + z * z)),
    _differentiate_cauchy,
)
ARCSINH = Parent(
    ("arcsinh", "arcsinh"),
    HEAVY,
    np.arcsinh,
    np.sinh,
    _compute_arcsinh_log_density,
    _differentiate_arcsinh,
)
PARENTS = (LOGISTIC, BURR7, BURR8, T2, CAUCHY, ARCSINH)
