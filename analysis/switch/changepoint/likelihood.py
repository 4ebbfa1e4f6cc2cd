"""The curve p(x) = a + (b - a) F(x), and its likelihood integrated over the levels a and b.

A shape F is a row (location, width, skew, jump share). A jump share of 0 is a smooth curve, and 1
is a step. Other values are a step on a trend: with the trend below 1, and against it above 1. The
width is then the trend's, and the skew is the offset of its midpoint from the step, in widths.
"""

import math

import numpy as np

from analysis.core.jit import jit

NORMAL_DECILE = 1.2815515655446004  # the width is the span from 10% to 90% of the change
LEVEL_PRIOR = 1 / 4  # both parameters of the levels' beta prior
MIN_SKEW = 1e-6  # below this, dividing by the skew would magnify rounding error
NEWTON_TOLERANCE = 0.02  # on the Newton decrement, half of which is then added to the optimum
MAX_NEWTON_STEPS = 60
MAX_BOUNDARY_FRACTION = 0.8  # of the distance to 0 or 1 that one Newton step may cover

# Abramowitz and Stegun (1964), formula 26.2.19, highest power first. The error is under 1.5e-7.
_NORMAL_COEFFICIENTS = (5.383e-6, 4.88906e-5, 3.80036e-5, 3.2776263e-3, 0.0211410061, 0.049867347)
_LOG_NORMALIZER = (
    math.log(2 * math.pi) / 2 + math.lgamma(2 * LEVEL_PRIOR) - 2 * math.lgamma(LEVEL_PRIOR)
)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "nnan", "ninf"}
# Reference counting, and a wrapper for Python, take time to compile. Nothing here allocates.
_jit_kernel = jit(fastmath=_FAST_MATH, _nrt=False)
_jit_internal = jit(fastmath=_FAST_MATH, no_cpython_wrapper=True)


# LLVM cannot vectorise calls to math.log and math.erf, which would take most of the time.
@_jit_internal
def _compute_log(value: float) -> float:
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in (2 / 13, 2 / 11, 2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0):  # of 2 artanh(ratio)
        series = series * ratio * ratio + coefficient
    return np.int32(exponent) * math.log(2) + ratio * series


@_jit_internal
def _compute_normal_cdf(z: float) -> float:
    distance, series = abs(z) if abs(z) < 10 else 10.0, 0.0
    for coefficient in _NORMAL_COEFFICIENTS:
        series = (series + coefficient) * distance
    tail = 0.5 / (1 + series) ** 16
    return 1 - tail if z > 0 else tail


@_jit_kernel
def _fill_shapes(out: np.ndarray, x: np.ndarray, shapes: np.ndarray, limits: np.ndarray) -> None:
    for index in range(len(shapes)):
        shape = shapes[index]
        location, width, skew, share = shape[0], shape[1], shape[2], shape[3]
        row = index if len(x) > 1 else 0
        if abs(skew) > MIN_SKEW and share == 0:
            rate = 2 * math.sinh(NORMAL_DECILE * skew) / width
            for i in range(out.shape[1]):
                z = _compute_log(max(1 + rate * (x[row, i] - location), 1e-300)) / skew
                out[index, i] = _compute_normal_cdf(z)
            continue
        rate = 2 * NORMAL_DECILE / max(width, 1e-100)
        jump, trend, offset = 1 - abs(1 - share), 1 - share, 0.0
        centre = location + skew * width
        if share != 0 and share != 1:
            first = _compute_normal_cdf(rate * (limits[0] - centre))
            middle = _compute_normal_cdf(rate * (location - centre))
            last = _compute_normal_cdf(rate * (limits[1] - centre))
            trend /= max(last - first, 1e-9)
            offset = min(min(trend * first, trend * middle), trend * last + jump)
            span = max(max(trend * first, trend * middle + jump), trend * last + jump) - offset
            jump, trend, offset = jump / span, trend / span, offset / span
        for i in range(out.shape[1]):
            value = trend * _compute_normal_cdf(rate * (x[row, i] - centre)) - offset
            out[index, i] = min(max(value + (jump if x[row, i] > location else 0.0), 0.0), 1.0)


def evaluate_shapes(x: np.ndarray, shapes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Compute F for each row of `shapes`. `x` has one row, or a row for each shape.

    A step on a trend is scaled to span 0 to 1 within `limits`.
    """
    values = np.empty((len(shapes), x.shape[1]))
    _fill_shapes(values, np.ascontiguousarray(x), np.ascontiguousarray(shapes), limits)
    return values


@_jit_internal
def _add_prior(level: float, score: float, information: float) -> tuple[float, float]:
    """Add LEVEL_PRIOR events and as many non-events at `level`, which is its logit's prior."""
    inverse_p, inverse_q = 1 / level, 1 / (1 - level)
    information += LEVEL_PRIOR * (inverse_p * inverse_p + inverse_q * inverse_q)
    return score + LEVEL_PRIOR * (inverse_p - inverse_q), information


@_jit_kernel
def _maximize_levels(
    out: np.ndarray, values: np.ndarray, bins: np.ndarray, fixed_levels: np.ndarray
) -> None:
    """Run Newton's method for each row of `values`, from the optimum of the previous row."""
    free_a, free_b = fixed_levels[0] < 0, fixed_levels[1] < 0
    a, b = 0.5 if free_a else fixed_levels[0], 0.5 if free_b else fixed_levels[1]
    for index in range(len(values)):
        for _ in range(MAX_NEWTON_STEPS):
            score_a = score_b = info_aa = info_ab = info_bb = 0.0
            for i in range(values.shape[1]):
                f = values[index, i]
                p = a + (b - a) * f
                inverse_variance = 1 / (p * (1 - p))
                inverse_p, inverse_q = (1 - p) * inverse_variance, p * inverse_variance
                score = bins[1, i] * inverse_p - bins[2, i] * inverse_q
                info = bins[1, i] * inverse_p * inverse_p + bins[2, i] * inverse_q * inverse_q
                score_a += score * (1 - f)
                score_b += score * f
                info_aa += info * (1 - f) * (1 - f)
                info_ab += info * (1 - f) * f
                info_bb += info * f * f
            gradient_a, hessian_aa = _add_prior(a, score_a, info_aa) if free_a else (0.0, 1.0)
            gradient_b, hessian_bb = _add_prior(b, score_b, info_bb) if free_b else (0.0, 1.0)
            hessian_ab = info_ab if free_a and free_b else 0.0
            determinant = hessian_aa * hessian_bb - hessian_ab * hessian_ab
            step_a = (hessian_bb * gradient_a - hessian_ab * gradient_b) / determinant
            step_b = (hessian_aa * gradient_b - hessian_ab * gradient_a) / determinant
            decrement = step_a * gradient_a + step_b * gradient_b
            if decrement < NEWTON_TOLERANCE:
                break
            reach = max(max(step_a / (1 - a), -step_a / a), max(step_b / (1 - b), -step_b / b))
            divisor = max(reach / MAX_BOUNDARY_FRACTION, 1.0)
            a, b = a + step_a / divisor, b + step_b / divisor
        log_likelihood = 0.0
        for i in range(values.shape[1]):
            p = a + (b - a) * values[index, i]
            log_likelihood += bins[1, i] * _compute_log(p) + bins[2, i] * _compute_log(1 - p)
        row = (decrement, determinant, hessian_aa, hessian_bb, log_likelihood, a, b)
        for column, value in enumerate((*row, score_a, score_b, info_aa, info_ab, info_bb)):
            out[column, index] = value


def integrate_levels(
    bins: np.ndarray, shapes: np.ndarray, limits: np.ndarray, fixed_levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Integrate over the priors on a and b, by Laplace's method in their logits.

    `bins` has the rows x, events and non-events. A negative entry of `fixed_levels` is free.
    Return each shape's log evidence, and its optimum with shape (8, shape_count): the
    log-likelihood, a, b, and there the gradient (a, b) and negative Hessian (aa, ab, bb).
    """
    out = np.empty((12, len(shapes)))
    _maximize_levels(out, evaluate_shapes(bins[:1], shapes, limits), bins, fixed_levels)
    decrement, determinant, hessians, log_likelihood, levels = *out[:2], out[2:4], out[4], out[5:7]
    variances = levels * (1 - levels)
    log_priors = (LEVEL_PRIOR - 1) * np.log(variances) + _LOG_NORMALIZER
    # Robbins's (1955) term of Stirling's series corrects Laplace's method near 0 and 1.
    log_priors += 1 / (12 * hessians * variances**2 + 1)
    log_volume = (np.minimum(decrement, NEWTON_TOLERANCE) - np.log(determinant)) / 2
    return log_likelihood + log_volume + (fixed_levels < 0) @ log_priors, out[4:]
