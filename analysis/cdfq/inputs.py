"""Validate a formula, a table and options, and build the model from them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from analysis.cdfq.families.base import Family
from analysis.cdfq.hurdles import HURDLE_VALUES, Hurdles
from analysis.cdfq.model import CensorLimits, ProportionModel
from analysis.core import columns, formulas
from analysis.core.validation import check_option, check_type

MAX_COEFFICIENTS = 500

type HurdleName = Literal["zero", "one", "both", "ordered"]
type Hurdle = HurdleName | Mapping[Literal["zero", "one"], str] | None
type Cluster = Hashable | list[Hashable] | None


def parse_parts(formula: str) -> tuple[Any, list[Any]]:
    """Split "y ~ location | dispersion | skew" into the outcome and the parts that it has."""
    check_type("formula", formula, str, 'a string such as "y ~ x | z"')
    if match := re.search(r"\(\s*1\s*\|\s*(\w+)\s*\)", formula):
        raise ValueError(f"Remove {match[0]} from formula, and pass random_intercept={match[1]!r}.")
    return formulas.parse_formula(formula)


def build_model(
    formula: str,
    data: pd.DataFrame,
    families: Sequence[Family],
    weights: Hashable | None,
    frequency_weights: Hashable | None,
    hurdle: Hurdle,
    censor: CensorLimits | None,
    subject: Hashable | None,
    cluster: Cluster,
) -> ProportionModel:
    """Build a model that all `families` can fit. Parts that `formula` omits are constants."""
    left_side, right_sides = parse_parts(formula)
    for family in families:
        if len(right_sides) > len(family.parts):
            raise ValueError(
                f"formula {formula!r} has {len(right_sides)} parts, but the family "
                f"{family.name!r} has only {' | '.join(family.parts)}."
            )
        if len(right_sides) == len(family.parts) and not any(map(len, right_sides)):
            raise ValueError(f"formula {formula!r} has no terms to estimate.")
        if not family.has_likelihood and (hurdle or censor or subject is not None):
            raise ValueError(
                f"The family {family.name!r} takes no hurdle, censor or random_intercept. It fits "
                "0s and 1s as they are; for repeated measures, use cluster=."
            )
    parts = max((family.parts for family in families), key=len)
    terms = dict.fromkeys(parts, _parse_terms("1"))
    terms |= dict(zip(terms, right_sides, strict=False)) | _parse_hurdle(hurdle, right_sides[0])
    clusters = _parse_cluster(cluster)
    columns.check_column_names(weights=weights, frequency_weights=frequency_weights)
    if weights is not None and frequency_weights is not None:
        raise ValueError("Pass weights (sampling weights) or frequency_weights (counts), not both.")
    column_names = dict(zip(("cluster", "second_cluster"), clusters, strict=False))
    column_names["weights"] = frequency_weights if weights is None else weights
    sides = [left_side, *terms.values()]
    rows = formulas.prepare_formula_rows(data, sides, random_intercept=subject, **column_names)
    outcome = formulas.evaluate_outcome(left_side, rows.data)
    y = _convert_outcome(outcome)
    if hurdle == "ordered":
        terms |= {part: _parse_terms("1") for part, value in HURDLE_VALUES.items() if value in y}
    unique_terms = {str(side): side for side in terms.values()}
    built = {
        text: formulas.build_design(side, rows.data, MAX_COEFFICIENTS, allow_sparse=True)
        for text, side in unique_terms.items()
    }
    designs = {part: built[str(side)] for part, side in terms.items()}
    if (count := sum(len(design.names) for design in designs.values())) > MAX_COEFFICIENTS:
        raise ValueError(
            f"The model has {count:,} coefficients; the limit is {MAX_COEFFICIENTS}. "
            "For a factor with many levels, use random_intercept."
        )
    row_weights = np.ones(len(y)) if rows.weights is None else rows.weights
    if frequency_weights is not None:
        columns.to_counts(rows.data[frequency_weights])
    model = ProportionModel(
        formula=formula,
        data=rows.data,
        row_report=rows.report,
        y=y,
        outcome_name=outcome.name,
        designs=designs,
        weights=row_weights if weights is None else row_weights / row_weights.mean(),
        has_sampling_weights=weights is not None,
        hurdles=Hurdles(tuple(p for p in HURDLE_VALUES if p in designs), hurdle == "ordered"),
        censor=(None, None) if censor is None else _parse_censor(censor),
        subject_name=subject,
        cluster_names=clusters,
    )
    if len(clusters) == 2 and rows.data[clusters[1]].nunique() == 1:
        raise ValueError(f"Column {clusters[1]!r} has one cluster only; at least two are needed.")
    _check_boundary_options(model)
    if subject is not None:
        _check_subjects(model)
    _check_support(model, families)
    return model


def _parse_terms(text: str) -> Any:
    _, sides = formulas.parse_formula(f"y ~ {str(text).strip().removeprefix('~')}")
    if len(sides) > 1:
        raise ValueError(f"The regressors of a hurdle, {text!r}, may not contain '|'.")
    return sides[0]


def _parse_hurdle(hurdle: Any, location_terms: Any) -> dict[str, Any]:
    check_type("hurdle", hurdle, str | Mapping | None, "a name such as 'ordered', or a mapping")
    if isinstance(hurdle, Mapping):
        for part in hurdle:
            check_option("hurdle", part, HURDLE_VALUES)
        terms = {part: _parse_terms(hurdle[part]) for part in HURDLE_VALUES if part in hurdle}
    else:
        check_option("hurdle", hurdle, [*HURDLE_VALUES, "both", "ordered", None])
        terms = {part: location_terms for part in HURDLE_VALUES if hurdle in (part, "both")}
    return {part: side if len(side) else _parse_terms("1") for part, side in terms.items()}


def _parse_cluster(cluster: Any) -> list[Hashable]:
    names = [] if cluster is None else cluster if isinstance(cluster, list | tuple) else [cluster]
    if len(names) > 2 or not all(isinstance(name, Hashable) for name in names):
        raise TypeError("cluster must be the name of one column, or a list of two names.")
    return list(dict.fromkeys(names))


def _parse_censor(censor: Any) -> CensorLimits:
    check_type("censor", censor, tuple | list, "a pair of limits such as (0.005, 0.995)")
    limits = [limit for limit in censor if limit is not None]
    is_in_range = all(isinstance(limit, Real) and 0 < float(limit) < 1 for limit in limits)
    if len(censor) != 2 or not limits or not is_in_range or limits != sorted(set(limits)):
        raise ValueError(
            "censor must be a lower and an upper limit strictly between 0 and 1, either of which "
            f"may be None, such as (0.005, 0.995); not {censor!r}."
        )
    lower, upper = (x and float(columns.restore_decimals(np.array([x]))[0]) for x in censor)
    return lower, upper


def _convert_outcome(outcome: pd.Series) -> np.ndarray:
    y, name = columns.to_floats(outcome), outcome.name
    low, high = y.min(), y.max()
    if np.isnan(low):
        raise ValueError(f"The outcome {name} is undefined in {np.isnan(y).sum():,} of the rows.")
    if low < 0 or high > 1:
        outside_count = np.count_nonzero((y < 0) | (y > 1))
        advice = "Correct those rows"
        if low >= 0 and 1.5 < high <= 100 and outside_count > len(y) / 10:
            term = columns.quote_name(name)
            advice = f"If these are percentages from 0 to 100, write I({term} / 100) before the ~"
        raise ValueError(
            f"The outcome {name!r} must lie from 0 to 1, but ranges from {low:g} to {high:.12g} "
            f"(rows outside: {outside_count:,}). {advice}, or rescale a bounded scale with "
            "an.squeeze(column, low=, high=)."
        )
    return y


def _check_boundary_options(model: ProportionModel) -> None:
    if model.hurdles.is_ordered and (any(model.censor) or not model.hurdles.parts):
        raise ValueError("hurdle='ordered' needs an outcome with exact 0s or 1s, and no censor.")
    for (part, value), limit in zip(HURDLE_VALUES.items(), model.censor, strict=True):
        if part in model.hurdles.parts and limit is not None:
            raise ValueError(f"The boundary {value:g} has both a hurdle and censoring. Choose one.")
        if part in model.hurdles.parts and value not in model.y:
            raise ValueError(f"A hurdle at {part} has no effect: no outcome equals {value:g}.")
    if any(model.censor) and not model.censoring.any():
        raise ValueError(f"censor={model.censor} has no effect: no row reaches a limit.")


def _check_subjects(model: ProportionModel) -> None:
    subject, clusters = model.subject_name, model.cluster_names
    if not 1 < (subject_count := model.data[subject].nunique()) < model.nobs:
        raise ValueError(
            f"random_intercept={subject!r} needs two or more subjects and repeated observations, "
            f"but has {subject_count:,} subjects in {model.nobs:,} rows."
        )
    if subject in model.designs["location"].get_levels():
        raise ValueError(f"{subject!r} is both a factor and a random intercept. Choose one.")
    by_subject = model.data.groupby(subject)
    if model.has_sampling_weights and by_subject[model.row_report.weights_name].nunique().max() > 1:
        raise ValueError(
            f"With random_intercept, weights must be constant for each value of {subject!r}. "
            "If they count repeated rows, pass them as frequency_weights."
        )
    if clusters and all(by_subject[name].nunique().max() > 1 for name in clusters):
        raise ValueError(
            f"Each value of {subject!r} must lie in one cluster of {clusters[0]!r}. "
            f"For crossed columns, pass cluster={[subject, clusters[0]]}."
        )


def _check_support(model: ProportionModel, families: Sequence[Family]) -> None:
    y, name = model.y[model.is_continuous], model.outcome_name
    zero_count, one_count = np.count_nonzero(y == 0), np.count_nonzero(y == 1)
    if zero_count + one_count == len(model.y):
        raise ValueError(
            f"{name!r} holds only 0s and 1s ({zero_count:,} and {one_count:,}). "
            "For a binary outcome, use a logit, a probit or an.max_score."
        )
    open_families = [family.name for family in families if not family.supports_boundary]
    if (zero_count or one_count) and open_families:
        has_zero = zero_count or "zero" in model.hurdles.parts
        has_one = one_count or "one" in model.hurdles.parts
        hurdle = "both" if has_zero and has_one else "zero" if has_zero else "one"
        raise ValueError(
            f"{name!r} is exactly 0 in {zero_count:,} rows and exactly 1 in {one_count:,}, but the "
            f"family {open_families[0]!r} describes values strictly between. Use "
            "hurdle='ordered', with family='beta' or in an.compare_families; or "
            "family='fractional-logit', which models only the mean; or "
            f"hurdle={hurdle!r} if a separate process generates those values."
        )
    if len(y) == 0 or y.min() == y.max():
        raise ValueError(f"{name!r} needs two different values, neither censored nor at a hurdle.")
    if model.hurdles.parts and not model.hurdles.is_ordered:
        for design in (model.designs[part] for part in model.designs if part not in HURDLE_VALUES):
            try:
                formulas.check_rank(design.matrix[model.hurdle_codes == 0], design.names)
            except ValueError as error:
                raise ValueError(f"Among the rows that are not at a hurdle: {error}") from None
