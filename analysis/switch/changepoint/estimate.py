"""One switch: its estimate, intervals, tests and verdict, all from one posterior."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from analysis.core.inference import compute_critical_value
from analysis.switch.changepoint.dependence import Adjustment, compute_adjustment
from analysis.switch.changepoint.local_polynomial import fit_jump
from analysis.switch.changepoint.pooling import pool_curves
from analysis.switch.changepoint.posterior import (
    MIN_TREND_WIDTH,
    RESOLUTION_GAPS,
    GridFit,
    Posterior,
    evaluate_curves,
    fit_grid,
)
from analysis.switch.changepoint.sample import PRECISION, CurveSample
from analysis.switch.changepoint.steps import (
    MIN_STEP_RATIO,
    ChangeTest,
    find_step_counts,
    run_change_test,
    split_sample,
)

type Pool = Literal["auto", True, False]

SMALL_STEP = 0.25  # the verdict is "none" only if a step of this size is ruled out
BISECTION_STEPS = 40
NO_ADJUSTMENT, NO_COVARIANCE = Adjustment(), np.empty((0, 0))
COLUMNS = (
    *("estimate", "lower", "upper", "p_change", "p_jump", "verdict", "width", "resolution"),
    *("before", "after", "nobs", "width_lower", "width_upper", "jump", "jump_lower", "jump_upper"),
)


@dataclass(frozen=True, eq=False)
class SwitchEstimate:
    """`posterior` is None without one switch to fit. An interval is (estimate, lower, upper)."""

    sample: CurveSample
    level: float
    change: ChangeTest
    posterior: Posterior | None = None
    adjustment: Adjustment = NO_ADJUSTMENT
    parts: Sequence[SwitchEstimate] = ()  # the switches, if the sample holds several

    @cached_property
    def curves(self) -> np.ndarray:
        assert self.posterior is not None
        return self.posterior.curves

    @cached_property
    def central_curves(self) -> np.ndarray:
        """The draws, with each jump moved to the middle of its gap."""
        curves = self.curves.copy()
        gaps = self.sample.find_gaps(curves[:, 0])
        is_jump = (curves[:, 3] > 0) & (gaps[0] < gaps[1])
        curves[is_jump, 0] = gaps.mean(0)[is_jump]
        return curves

    @cached_property
    def tails(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Knots and values of P(location <= x), and the same for the negated location.

        Nothing places an abrupt change within its gap, so half of its mass counts at each end of
        the gap, as in a mid-p value (Lancaster 1961). An interval then spans whole gaps.
        """
        assert self.posterior is not None
        tails = []
        for sign in (1, -1):
            x, edges = sign * self.sample.x[::sign], sign * self.posterior.edges[::sign]
            padded = np.concatenate([edges[:1], x, edges[-1:]])
            below, above = x.searchsorted(edges[:-1], "right"), x.searchsorted(edges[1:])
            starts = np.concatenate([padded[below], padded[below + 1], edges[:-1]])
            stops = np.concatenate([padded[above], padded[above + 1], edges[1:]])
            is_outside = np.tile(edges[:-1] < x[0], 3)
            starts, stops = np.where(is_outside, edges[0], [starts, stops])
            starts -= PRECISION / 8
            knots = np.union1d(starts, stops)
            lengths = np.maximum(stops - starts, PRECISION / 8)
            fractions = np.clip((knots[:, None] - starts) / lengths, 0, 1)
            abrupt, smooth = self.posterior.location_masses[:, ::sign]
            values = fractions @ np.concatenate([abrupt / 2, abrupt / 2, smooth])
            tails.append(self.adjustment.widen_location(knots, values, sign * self.median))
        return tails

    def compute_p_rule(self, rule: float) -> float:
        """Compute twice the posterior probability on the far side of `rule`, adjusted to t."""
        if np.isnan(rule) or self.posterior is None:
            return np.nan if np.isnan(rule) or self.parts else 1.0
        low, high = self.sample.limits
        x = np.clip(self.sample.scale(rule), low - PRECISION, high + PRECISION)
        if self.step_gap[0] <= x <= self.step_gap[1]:
            return 1.0
        tail = min(np.interp(x, *self.tails[0]), np.interp(-x, *self.tails[1]), 0.5)
        return float(2 * stdtr(self.adjustment.df, ndtri(tail)))

    @cached_property
    def location(self) -> tuple[float, float, float]:
        if self.parts:
            return np.nan, self.parts[0].location[1], self.parts[-1].location[2]
        if self.posterior is None:
            return np.nan, -np.inf, np.inf
        tail = ndtr(-compute_critical_value(self.level, self.adjustment.df))
        lower, upper = (np.interp(tail, values, knots) for knots, values in self.tails)
        low, high = self.sample.limits
        lower, upper = min(lower, high, self.step_gap[0]), max(-upper, low, self.step_gap[1])
        estimate, lower, upper = self.sample.unscale(np.array([self.median, lower, upper]))
        return float(np.clip(estimate, lower, upper)), float(lower), float(upper)

    @cached_property
    def median(self) -> float:
        return np.clip(np.median(self.central_curves[:, 0]), *self.sample.limits)

    @cached_property
    def step_gap(self) -> np.ndarray:
        """The gap at the estimate, if the curve probably changes within it; else an empty range."""
        gap = self.sample.find_gaps(self.median)
        return gap if np.median(self.widths) < gap[1] - gap[0] else np.array([np.inf, -np.inf])

    @cached_property
    def resolution(self) -> float:
        """The least width, in scaled x, that counts as gradual."""
        sample, gap = self.sample, np.ptp(self.sample.find_gaps(self.median))
        # Where x is sparse, a bin must be wider to hold its share of the choices.
        ranks = np.cumsum(sample.trials) - sample.trials / 2
        rank, half_bin = np.interp(self.median, sample.x, ranks), sample.size ** (2 / 3) / 2
        ends = rank - half_bin, rank + half_bin
        local_width = min(np.ptp(np.interp(ends, ranks, sample.x)), MIN_TREND_WIDTH)
        return max(sample.bin_width, local_width, RESOLUTION_GAPS * max(gap, sample.median_gap))

    @cached_property
    def widths(self) -> np.ndarray:
        """The draws of the width, in scaled x. That of a step on a trend is 0."""
        return np.where(self.curves[:, 3] > 0, 0, self.curves[:, 1])

    def compute_interval(self, draws: np.ndarray) -> np.ndarray:
        """Compute the median and the limits over the first axis, widened for clusters."""
        tail = (1 - self.level) / 2
        quantiles = np.quantile(draws, [0.5, tail, 1 - tail], axis=0, method="inverted_cdf")
        critical_value = compute_critical_value(self.level, self.adjustment.df)
        factor = self.adjustment.stretch * max(critical_value / -ndtri(tail), 1)
        with np.errstate(invalid="ignore"):  # a threshold may be infinite
            excess = np.nan_to_num(quantiles - quantiles[0], posinf=0, neginf=0)
        return quantiles + (factor - 1) * excess

    def predict(self, raw_x: np.ndarray) -> np.ndarray:
        """Compute the pointwise median curve and its band, with shape (3, len(raw_x))."""
        if self.parts:
            return predict_switches(self.parts, raw_x)
        x = self.sample.scale(raw_x)
        is_inside = (x >= self.sample.x[0]) & (x <= self.sample.x[-1])
        if self.posterior is None:
            return np.where(is_inside, [[self.sample.share], [np.nan], [np.nan]], np.nan)
        centre = self.sample.scale(self.location[0]) + PRECISION * np.array([-1, 1])
        knots = np.unique([*np.linspace(0, 1, 257), *self.posterior.edges, *centre])
        knots = x if len(x) < len(knots) else knots  # long inputs are interpolated
        band = self.compute_interval(evaluate_curves(self.sample, self.curves, knots[None]))
        band[0] = np.median(evaluate_curves(self.sample, self.central_curves, knots[None]), axis=0)
        band = band if knots is x else np.array([np.interp(x, knots, row) for row in band])
        return np.where(is_inside, np.clip(band, 0, 1), np.nan)

    def estimate_threshold(self, probability: float) -> np.ndarray:
        """Find the x at which the curve reaches `probability`; infinite past the data."""
        if self.posterior is None:
            return np.full(3, np.nan)
        curves, sample = self.curves, self.sample
        direction = np.sign(np.median(curves[:, 5] - curves[:, 4]))
        low, high = np.repeat(sample.limits[:, None] + [[-1e-6], [1e-6]], len(curves), axis=1)
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            excess = evaluate_curves(sample, curves, middle[:, None])[:, 0] - probability
            low, high = np.where(direction * excess < 0, [middle, high], [low, middle])
        gaps = sample.find_gaps(low)
        is_abrupt = self.widths < gaps[1] - gaps[0]
        estimate, lower, upper = (
            self.compute_interval(sample.unscale(np.where(is_abrupt, end, low)))[index]
            for index, end in enumerate([gaps.mean(axis=0), *gaps])
        )
        lower, upper = min(lower, sample.raw_x[-1]), max(upper, sample.raw_x[0])
        return np.array([estimate if np.isfinite(estimate) else np.nan, lower, upper])

    def _evaluate_sides(self, widths: np.ndarray) -> np.ndarray:
        """Evaluate each draw two `widths` to either side of its location, where it has levelled."""
        sides = self.curves[:, :1] + np.outer(2 * widths + PRECISION, [-1, 1])
        return evaluate_curves(self.sample, self.curves, np.clip(sides, *self.sample.limits))

    @cached_property
    def row(self) -> dict[str, Any]:
        """The columns of the result's table that do not depend on the rule."""
        alpha, p_change, sample = 1 - self.level, self.change.p_value, self.sample
        row: dict[str, Any] = dict.fromkeys(COLUMNS, np.nan)
        row |= zip(("estimate", "lower", "upper"), self.location, strict=True)
        row.update(p_change=p_change, p_jump=1.0, verdict="undecided", nobs=int(sample.size))
        row["pooled"] = self.posterior.pooled_weight if self.posterior else 0.0
        if p_change >= alpha and self.change.max_step < SMALL_STEP and not self.parts:
            return row | {"estimate": np.nan, "verdict": "none"}
        if self.posterior is None:
            return row
        levels = self._evaluate_sides(self.widths)
        is_wide = self.widths >= self.resolution
        jump = np.clip(self.compute_interval(np.diff(levels)[:, 0] * ~is_wide), -1, 1)
        p_wide = max(is_wide.mean(), 0.5 / len(is_wide))
        p_jump = max(stdtr(self.adjustment.df, ndtri(p_wide)), p_change)
        if p_jump < alpha and self.adjustment.has_misfit:
            # A model that does not fit may invent a jump. A local estimate can overrule it.
            cuts = np.quantile(self.central_curves[:, 0], [0.25, 0.5, 0.75], method="nearest")
            rows = sample.rows._replace(x=sample.x[sample.row_cells])
            jumps = [fit_jump(rows, cutoff, self.level) for cutoff in set(cuts)]
            local = min(jumps, key=lambda each: each.p_value)
            if jump[0] < local.lower or jump[0] > local.upper:
                p_jump = max(p_jump, min(local.p_value, 0.5))
        width = np.maximum(self.compute_interval(self.widths), 0) * sample.unit
        if p_change < alpha and (p_jump < alpha or sample.is_separated):
            row["verdict"], width[0] = "step", width[0] * (width[1] > 0)
        elif p_change < alpha and p_jump > 1 - alpha / 2:  # the width's whole interval is wide
            row["verdict"] = "gradual"
        if row["verdict"] != "step":  # then a trend is part of the change
            levels = self._evaluate_sides(self.curves[:, 1])
        row |= zip(("before", "after"), np.median(levels, axis=0), strict=True)
        row |= zip(("width", "width_lower", "width_upper"), width, strict=True)
        row |= zip(("jump", "jump_lower", "jump_upper"), jump, strict=True)
        return row | {"p_jump": float(p_jump), "resolution": self.resolution * sample.unit}


def predict_switches(estimates: Sequence[SwitchEstimate], raw_x: np.ndarray) -> np.ndarray:
    """Join the curves of consecutive switches, each within its own range of x."""
    indices = np.searchsorted([found.sample.raw_x[-1] for found in estimates[:-1]], raw_x)
    return np.choose(indices, [found.predict(raw_x) for found in estimates])


def compute_posteriors(
    fits: Mapping[int, GridFit], pool: Pool, share_shape: bool = True
) -> Iterator[tuple[int, Posterior]]:
    """Pool the fits, apart for each set of fixed levels, or take each one's own posterior."""
    sets: dict[Any, dict[int, GridFit]] = {}
    for index, fit in fits.items():
        sets.setdefault(tuple(fit.sample.fixed_levels) if pool else index, {})[index] = fit
    for members in sets.values():
        if len(members) > 1:
            pooled = pool_curves([*members.values()], force=pool != "auto", share_shape=share_shape)
            yield from zip(members, pooled, strict=True)
        else:
            [(index, fit)] = members.items()
            yield index, Posterior(fit.edges, fit.sum_locations(fit.masses), fit.draw_curves())


def estimate_switches(
    samples: Sequence[CurveSample],
    level: float,
    pool: Pool,
    shift_covariance: np.ndarray = NO_COVARIANCE,
    search: bool = True,
) -> list[SwitchEstimate]:
    """Fit one switch to each sample or, with `search`, find that it holds several."""
    estimates = [SwitchEstimate(s, level, run_change_test(s, level)) for s in samples]
    fits = {}
    for index, (sample, found) in enumerate(zip(samples, estimates, strict=True)):
        if sample.is_degenerate:
            continue
        fit = fit_grid(sample)
        found = replace(found, adjustment=compute_adjustment(fit, shift_covariance))
        estimates[index] = replace(found, parts=_find_parts(fit, found) if search else ())
        if not estimates[index].parts:
            ratio = found.adjustment.ratio
            fits[index] = fit if ratio == 1 else fit_grid(sample, 1 / ratio, fit)
    for index, posterior in compute_posteriors(fits, pool):
        estimates[index] = replace(estimates[index], posterior=posterior)
    return estimates


def _find_parts(fit: GridFit, found: SwitchEstimate) -> list[SwitchEstimate]:
    """Fit each switch of a sample that holds several. Return none if it holds one."""
    adjustment = found.adjustment
    effect = adjustment.ratio * adjustment.stretch**2 if fit.sample.has_clusters else 1
    counts = find_step_counts(fit, max(effect, found.change.design_effect))
    if adjustment.has_misfit and len(fit.sample.x) > 2:  # steps cannot stand for two smooth curves
        counts.setdefault(2, True)
    for count, is_monotonic in sorted(counts.items(), reverse=True):
        parts = estimate_switches(split_sample(fit.sample, count), found.level, False, search=False)
        if not is_monotonic:
            return parts
        # Steps also approximate a steady trend, but then lack a plateau on either side.
        if all(np.isfinite(p.location).all() and not p.adjustment.has_misfit for p in parts):
            locations, widths = np.transpose([(p.row["estimate"], p.row["width"]) for p in parts])
            sizes = abs(np.median([np.diff(p.curves[:, 4:]) for p in parts], axis=1))
            are_apart = (np.diff(locations) > widths[1:] + widths[:-1]).all()
            if are_apart and sizes.min() >= MIN_STEP_RATIO * sizes.max():
                return parts
    return []
