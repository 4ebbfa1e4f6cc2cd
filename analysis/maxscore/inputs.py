"""From a formula and a table to a checked sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.core import columns, formulas
from analysis.core.rows import RowReport
from analysis.core.validation import check_type, format_values
from analysis.maxscore.problem import MIN_DISTINCT_VALUES
from analysis.maxscore.sample import BinarySample

MAX_TERMS = 200
MAX_VALUES = 100_000_000  # rows times terms; each needs about 80 bytes during the fit


@dataclass(frozen=True, eq=False)
class ScoreInputs:
    """A sample, with the labels and the design that describe it and predict on new data."""

    sample: BinarySample
    design: formulas.DesignMatrix
    row_report: RowReport
    row_labels: pd.Index
    outcome_name: str
    event_text: str  # such as "vote = 1"


def prepare_inputs(
    formula: str, data: pd.DataFrame, *, event: Any, weights: Any, cluster: Any, quantile: float
) -> ScoreInputs:
    """Build the sample. Raise ValueError for data that no maximum score estimator can use."""
    check_type("formula", formula, str, 'a string such as "y ~ x1 + x2"')
    outcome_part, parts = formulas.parse_formula(formula)
    if len(parts) > 1:
        raise ValueError(f"formula {formula!r} has a part after |, which max_score does not use.")
    rows = formulas.prepare_formula_rows(
        data, [outcome_part, *parts], weights=weights, cluster=cluster
    )
    outcome = formulas.evaluate_outcome(outcome_part, rows.data)
    if outcome.nunique() == 1:
        raise ValueError(
            f"Column {outcome.name!r} has one outcome only: it is "
            f"{format_values(outcome.iloc[:1])} in every row that is used."
        )
    y, label = columns.encode_events(outcome, event)
    if np.isnan(y).any() or y.min() == y.max():
        raise ValueError(f"The outcome {outcome.name!r} must be one of two values in every row.")
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    design = formulas.build_design(parts[0], rows.data, MAX_TERMS, allow_sparse=True)
    is_intercept = (design.matrix == 1).sum(axis=0) == y.size
    intercept_index = int(is_intercept.argmax()) if is_intercept.any() else None
    sample = BinarySample(
        design.matrix, y, rows.weights, rows.cluster_codes, intercept_index, float(quantile)
    )
    _check_regressors(design.matrix, design.names)
    name = str(outcome.name)
    return ScoreInputs(sample, design, rows.report, rows.data.index, name, f"{name} = {label}")


def _check_regressors(matrix: formulas.Matrix, names: tuple[str, ...]) -> None:
    if (row_count := matrix.shape[0]) * len(names) > MAX_VALUES:
        raise ValueError(
            f"{row_count:,} rows times {len(names)} terms is past the limit of {MAX_VALUES:,}."
        )
    if all(len(pd.unique(formulas.to_dense(column))) < MIN_DISTINCT_VALUES for column in matrix.T):
        raise ValueError(
            f"There is no continuous regressor: no term has {MIN_DISTINCT_VALUES} values or more."
        )
    if len(names) == 1:
        raise ValueError(f"Nothing is left to estimate: the coefficient of {names[0]!r} is ±1.")
