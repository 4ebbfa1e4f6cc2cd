"""Describe a switch in plain words."""

import math
from functools import partial

import numpy as np

from analysis.switch.changepoint.estimate import Pool, SwitchEstimate
from analysis.switch.choices import Choices
from analysis.switch.scale import XScale

_REFERENCES = (  # each is listed if the methods paragraph cites its first author
    "Calonico, Cattaneo and Titiunik (2014). Robust nonparametric confidence intervals for "
    "regression-discontinuity designs. Econometrica, 82, 2295-2326.",
    "Kish (1965). Survey Sampling. Wiley.",
    "Schütt, Harmeling, Macke and Wichmann (2016). Painfree and accurate Bayesian estimation of "
    "psychometric functions for (potentially) overdispersed data. Vision Research, 122, 105-123.",
    "Seo and Linton (2007). A smoothed least squares estimator for threshold regression models. "
    "Journal of Econometrics, 141, 704-735.",
    "Yu (2014). The bootstrap in threshold regression. Econometric Theory, 30, 676-714.",
)


def describe_switch(
    found: SwitchEstimate, subject: str, x_name: str, scale: XScale, rule: float
) -> str:
    """Say what one fit shows. `subject` is text such as "The share of treated"."""
    sample, row, format_x = found.sample, found.row, partial(_format_x, found, scale)
    if len(sample.x) == 1:
        return f"{subject} is seen only where {x_name} is {format_x(sample.raw_x[0])}."
    if sample.is_degenerate:
        return f"{subject} is {sample.share:.0%} throughout: only one outcome occurs."
    if found.parts:
        changes = " It then ".join(_describe_change(part, x_name, scale) for part in found.parts)
        return (
            f"{subject} changes in a way that one switch does not describe. It {changes} "
            "Raise switch_count, or give a list of rules, for a row on each."
        )
    length = row["upper"] - row["lower"]
    text = f"{subject} shows no clear change along {x_name} ({format_p(row['p_change'])}), and "
    if row["verdict"] == "none":
        points = math.ceil(100 * found.change.max_step)
        text += f"a step of more than {points} points among the middle values is ruled out."
    elif np.isinf(length) and row["p_change"] >= 1 - found.level:
        text += "the data are too few to rule one out."
    else:
        text = f"{subject} {_describe_change(found, x_name, scale)} {_describe_shape(found, scale)}"
        low, high = sample.unscale(sample.find_gaps(found.median))
        if high - low >= max(length / 3, 1.5 * sample.median_gap * sample.unit):
            text += f" Nothing was observed between {format_x(low)} and {format_x(high)}."
    if found.adjustment.has_misfit:
        text += " The shares stray from the curve by more than chance allows; see the plot."
    if not np.isnan(rule):
        decision = describe_decision(found.compute_p_rule(rule), found.level)
        value = scale.format_value(rule) if scale.is_date else f"{rule:.10g}"
        text += f" A switch at the rule, {value}, {decision}."
    return text


def describe_method(choices: Choices, found: SwitchEstimate, pool: Pool) -> str:
    names, (guess_rate, lapse_rate) = choices.names, found.sample.rates
    sharing = "with a probability that was integrated over" if pool == "auto" else "fully"
    parts = {
        f"The probability of {choices.cells.event_label} was modelled as moving between two levels "
        f"along {names.x}: in a step, along a possibly skewed normal ogive, or in a step on a "
        "trend. The posterior was integrated on a grid (Schütt et al. 2016). Estimates are "
        f"posterior medians, with equal-tailed {100 * found.level:g}% intervals (Yu 2014).": True,
        f"The guess rate was fixed at {guess_rate}.": guess_rate is not None,
        f"The lapse rate was fixed at {lapse_rate}.": lapse_rate is not None,
        f"Groups by {names.group} shared their levels and shape {sharing}.": pool
        and choices.grouped,
        f"The posterior was widened by the design effect of clustering by {names.cluster} (Kish "
        "1965), and referred to Student's t.": choices.clustered,
        f"The curve shifted linearly with {', '.join(choices.covariate_names)}, as estimated by "
        "smoothed maximum likelihood (Seo and Linton 2007).": choices.covariate_names,
    }
    return _join_methods(parts)


def describe_jump_method(choices: Choices, level: float, bandwidth: float | None) -> str:
    chosen = f"a bandwidth of {bandwidth}" if bandwidth else "the bandwidth of least squared error"
    parts = {
        f"The jump in the probability of {choices.cells.event_label} was estimated by local linear "
        f"regression on {choices.names.x}, with a triangular kernel, {chosen}, and a robust "
        f"bias-corrected {100 * level:g}% interval (Calonico et al. 2014).": True,
        f"It was adjusted for {', '.join(choices.covariate_names)}.": choices.covariate_names,
        f"The variance was clustered by {choices.names.cluster}.": choices.clustered,
    }
    return _join_methods(parts)


def _join_methods(parts: dict[str, object]) -> str:
    text = " ".join(part for part, applies in parts.items() if applies)
    cited = [entry for entry in _REFERENCES if f"({entry.split()[0].strip(',')} " in text]
    return "\n\n".join([text, *cited])


def describe_decision(p_value: float, level: float) -> str:
    return f"is {'' if p_value < 1 - level else 'not '}rejected ({format_p(p_value)})"


def format_p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.{3 if p_value < 0.1 else 2}f}"


def _describe_change(found: SwitchEstimate, x_name: str, scale: XScale) -> str:
    row, format_x = found.row, partial(_format_x, found, scale)
    if np.isnan(row["estimate"]):
        return f"is level up to {x_name} {format_x(found.sample.raw_x[-1])}."
    before, after, verdict = row["before"], row["after"], row["verdict"]
    decimals = sum(abs(after - before) < size for size in (0.05, 0.005, 0.0005))  # for rare events
    manner = {"step": " in a step", "gradual": " gradually"}.get(verdict, "")
    lower, upper = format_x(row["lower"]), format_x(row["upper"])
    interval = {
        (True, True): f"{lower} to {upper}",
        (True, False): f"from {lower}, and open above the data",
        (False, True): f"up to {upper}, and open below the data",
        (False, False): "open at both ends, as the switch may lie outside the data",
    }[math.isfinite(row["lower"]), math.isfinite(row["upper"])]
    return (
        f"{'rises' if after > before else 'falls'}{manner} from {before:.{decimals}%} to "
        f"{after:.{decimals}%} {'at' if verdict == 'step' else 'around'} {x_name} "
        f"{format_x(row['estimate'])} ({100 * found.level:g}% interval: {interval})."
    )


def _describe_shape(found: SwitchEstimate, scale: XScale) -> str:
    row, unit = found.row, " days" * scale.is_date
    width, lower, upper, resolution = (
        np.format_float_positional(row[name], precision=2, fractional=False, trim="-") + unit
        for name in ("width", "width_lower", "width_upper", "resolution")
    )
    if row["verdict"] == "gradual":
        text = f"Most of the change is spread over a span of {width} ({lower} to {upper})."
        caution = " That is wider than the data, so the midpoint rests on the curve's shape."
        return text + caution if row["width"] > np.ptp(found.sample.raw_x) else text
    if row["p_jump"] < 1 - found.level:
        return f"A spread of {resolution} or more is ruled out ({format_p(row['p_jump'])})."
    return f"It may be a step, or be spread over a span of up to {upper}."


def _format_x(found: SwitchEstimate, scale: XScale, x: float) -> str:
    """Round x to about a hundredth of the interval's length."""
    if scale.is_date:
        return scale.format_value(x)
    length = min(found.location[2] - found.location[1], found.sample.unit) or found.sample.unit
    decimals = 1 - math.floor(math.log10(length / 2))
    return np.format_float_positional(round(x, decimals) + 0.0, trim="-")
