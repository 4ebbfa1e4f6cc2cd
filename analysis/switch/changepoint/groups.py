"""Fit every switch of every group, with covariates, and contrast the groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from analysis.core import inference
from analysis.core.validation import check_option
from analysis.switch.cells import Rule, resolve_cutoffs
from analysis.switch.changepoint import dependence
from analysis.switch.changepoint.estimate import (
    Pool,
    SwitchEstimate,
    compute_posteriors,
    estimate_switches,
)
from analysis.switch.changepoint.posterior import DRAW_COUNT, GridFit, fit_grid
from analysis.switch.changepoint.sample import ChoiceRows, CurveSample, Rates
from analysis.switch.changepoint.steps import MAX_SWITCH_COUNT, split_sample
from analysis.switch.scale import NUMERIC_SCALE, XScale

type Rules = Rule | Sequence[float] | Mapping[Any, Sequence[float]] | None
type Key = tuple[int, int]  # a group's code, and the index of one of its switches
type Estimates = dict[Key, SwitchEstimate]

QUANTITIES = ("location", "width")  # that are contrasted between groups
MAX_SCORING_STEPS = 20
SCORING_TOLERANCE = 0.1  # on a step in the covariates' shifts, in standard errors


@dataclass(frozen=True)
class SwitchModel:
    """The options of `find_switch`, with a number of switches for each group."""

    switch_counts: Sequence[int]
    rates: Rates
    pool: Pool
    level: float

    def __post_init__(self) -> None:
        check_option("pool", self.pool, ("auto", True, False))
        if not (isinstance(self.level, Real) and 0.5 <= self.level <= 0.9999):
            raise ValueError(f"level is the confidence level, 0.5 to 0.9999; not {self.level!r}.")
        rates = [0.0 if rate is None else rate for rate in self.rates]
        if not all(isinstance(rate, Real) and rate >= 0 for rate in rates) or sum(rates) >= 1:
            raise ValueError(
                "guess_rate and lapse_rate must be 0 or more, and sum to less than 1; "
                f"not {self.rates[0]!r} and {self.rates[1]!r}."
            )

    def split_groups(
        self, groups: Sequence[ChoiceRows], shifts: np.ndarray
    ) -> dict[Key, CurveSample]:
        """Return a sample for each pair of group code and switch index, with x less its shift."""
        samples: dict[Key, CurveSample] = {}
        for code, (rows, count) in enumerate(zip(groups, self.switch_counts, strict=True)):
            whole = CurveSample(rows._replace(x=rows.x - rows.covariates @ shifts), self.rates)
            samples |= {(code, i): part for i, part in enumerate(split_sample(whole, count))}
        return samples

    def fit(self, groups: Sequence[ChoiceRows]) -> tuple[Estimates, np.ndarray, np.ndarray]:
        """Return the switches, the covariates' shifts, and the shifts' standard errors.

        The groups' first switches are pooled, then their second, and so on.
        """
        shifts, covariance = self.estimate_shifts(groups)
        samples = self.split_groups(groups, shifts)
        estimates: Estimates = {}
        for switch_index in range(max(self.switch_counts)):
            part = {key: sample for key, sample in samples.items() if key[1] == switch_index}
            fitted = estimate_switches([*part.values()], self.level, self.pool, covariance)
            estimates |= dict(zip(part, fitted, strict=True))
        return dict(sorted(estimates.items())), shifts, np.sqrt(np.diag(covariance))

    def estimate_shifts(self, groups: Sequence[ChoiceRows]) -> tuple[np.ndarray, np.ndarray]:
        """Estimate how far each centred covariate shifts the curves along x, and the covariance.

        The method is Fisher scoring, with a step smoothed as in Seo and Linton (2007).
        """
        shifts = np.zeros(groups[0].covariates.shape[1])
        if not len(shifts):
            return shifts, np.empty((0, 0))
        for _ in range(MAX_SCORING_STEPS):
            samples = [s for s in self.split_groups(groups, shifts).values() if not s.is_degenerate]
            if not samples:
                raise ValueError("covariates cannot shift a curve: no group has both outcomes.")
            scores, information = [], np.zeros((len(shifts), len(shifts)))
            for sample in samples:
                curve = dependence.linearize_curve(sample, fit_grid(sample).draw_curves())
                derivative = dependence.differentiate_shifts(sample, curve)[0]
                probability, rows = curve.probability[sample.row_cells], sample.rows
                weighted = derivative.T / (probability * (1 - probability))
                scores.append((weighted * (rows.events - rows.trials * probability)).T)
                information += (weighted * rows.trials) @ derivative
            covariance = np.linalg.pinv(information)
            influence = np.vstack(scores) @ covariance
            step = influence.sum(axis=0)
            shifts = shifts + step
            if step @ information @ step < SCORING_TOLERANCE**2:
                break
        if any(sample.has_clusters for sample in samples):
            clusters = np.concatenate([sample.rows.clusters for sample in samples])
            covariance = inference.compute_cluster_covariance(influence, clusters)
        return shifts, covariance


def resolve_rules(
    labels: pd.Index, rule: Any, switch_count: int, x_scale: XScale = NUMERIC_SCALE
) -> list[np.ndarray]:
    """Return each group's sorted rules, one for each of its switches; NaN where it has none."""
    rules = [np.full(switch_count, np.nan)] * len(labels)
    if rule is None:
        return rules
    is_mapping = isinstance(rule, Mapping | pd.Series)
    for label, values in rule.items() if is_mapping else [(None, rule)]:
        values = list(values) if np.ndim(values) else [values]
        if not 1 <= len(values) <= MAX_SWITCH_COUNT or switch_count not in (1, len(values)):
            raise ValueError(
                f"rule must have a value for each switch, and at most {MAX_SWITCH_COUNT}, but has "
                f"{len(values)} where switch_count is {switch_count}."
            )
        singles = ({label: value} if is_mapping else value for value in values)
        cutoffs = np.sort([resolve_cutoffs(labels, each, x_scale) for each in singles], axis=0)
        for code in np.flatnonzero(~np.isnan(cutoffs[0])):
            rules[code] = cutoffs[:, code]
    return rules


def contrast_groups(estimates: Estimates, reference: int, pool: Pool) -> dict[Key, np.ndarray]:
    """Contrast each switch with the reference group's of that index, in each quantity."""
    contrasts: dict[Key, np.ndarray] = {}
    for index in (index for code, index in estimates if code == reference):
        part = {key[0]: found for key, found in estimates.items() if key[1] == index}
        fits = {
            code: fit_grid(
                found.sample, 1 if found.sample.has_clusters else 1 / found.adjustment.ratio
            )
            for code, found in part.items()
            if found.posterior
        }
        rows = [_contrast_switches(part, fits, reference, pool, name) for name in QUANTITIES]
        contrasts |= {(code, index): np.array([each[code] for each in rows]) for code in part}
    return contrasts


def _contrast_switches(
    estimates: Mapping[int, SwitchEstimate],
    fits: Mapping[int, GridFit],
    reference: int,
    pool: Pool,
    quantity: str,
) -> dict[int, Any]:
    """Compute (estimate, lower, upper, p-value) of each group's `quantity` less the reference's.

    The joint posterior is that of independent rows. Each contrast then gains the variance that
    clusters add, in which what a cluster does to both groups cancels, with Satterthwaite's (1946)
    degrees of freedom. An undetected difference in levels would pass for one in width, or in a
    gradual curve's location, so for those the groups are pooled only if `pool` is True.
    """
    contrasts: dict[int, Any] = dict.fromkeys(estimates, (np.nan,) * 4)
    base = estimates[reference]
    if base.posterior is None:
        return contrasts
    is_location, draws, terms = quantity == "location", {}, {}
    is_abrupt = all(np.median(estimates[i].widths) < estimates[i].resolution for i in fits)
    if pool == "auto" and not (is_location and is_abrupt):
        pool = False
    for index, posterior in compute_posteriors(fits, pool, share_shape=is_location):
        sample, curves = fits[index].sample, posterior.curves
        curve = dependence.linearize_curve(sample, curves, posterior.pooled_weight > 0.5)
        if is_location:
            draws[index] = sample.origin + sample.unit * curves[:, 0]
            weights = sample.unit * curve.influence[:, dependence.LOCATION]
        else:
            draws[index] = sample.unit * curves[:, 1] * (curves[:, 3] == 0)
            width = max(np.median(draws[index]), sample.unit * sample.bin_width)
            weights = width * curve.influence[:, dependence.LOG_WIDTH]
        weights *= -1 if index == reference else 1
        terms[index] = sample, weights, fits[index].predict_mode()
    for index in fits.keys() - {reference}:
        # Separate posteriors are drawn from the same uniforms; an offset makes them independent.
        levels = fits[index].sample.fixed_levels, base.sample.fixed_levels
        offset = 0 if pool and np.array_equal(*levels) else DRAW_COUNT // 2
        differences, tail = np.roll(draws[index], offset) - draws[reference], (1 - base.level) / 2
        median, df = np.median(differences), np.array([np.inf, np.inf])
        errors = (np.quantile(differences, [tail, 1 - tail]) - median) / -ndtri(tail)
        if fits[index].sample.has_clusters or base.sample.has_clusters:
            pair = [terms[index], terms[reference]]
            ratio, cluster_df = dependence.compute_design_effects([(s, [w], p) for s, w, p in pair])
            variance = sum(weights**2 @ (s.trials * p * (1 - p)) for s, weights, p in pair)
            share = variance / np.maximum(errors**2, variance)  # that is due to sampling
            inflation = 1 + (ratio - 1) * share
            errors, df = errors * inflation**0.5, cluster_df * (inflation / (ratio * share)) ** 2
        limits = median + inference.compute_critical_value(base.level, df) * errors
        # The normal tail resolves small p-values; the draws allow for a mass at exactly 0.
        side = int(median < 0)
        p_value = inference.compute_p_value(median / (errors[side] or 1e-300), df[side])
        p_value = max(p_value, min(2 * np.mean(differences * median <= 0), 1))
        ends = np.subtract(estimates[index].location[1:], base.location[:0:-1])
        contrasts[index] = median, *np.where(np.isinf(ends) & is_location, ends, limits), p_value
    return contrasts
