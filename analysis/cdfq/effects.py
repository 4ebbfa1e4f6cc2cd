"""Average marginal effects and average predictions, in the outcome's units."""

from contextlib import suppress
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit

from analysis.cdfq.estimation import Matrices
from analysis.cdfq.families.interpolation import interpolate_columns
from analysis.cdfq.prediction import Estimand, RowDistributions, predict_distributions
from analysis.core.formulas import to_dense
from analysis.core.inference import compute_p_value
from analysis.core.results import format_cell
from analysis.core.validation import check_option

MAX_GROUPS = 1_000
_MAX_PROBES, _MAX_PROBE_ROWS = 1_000, 20  # bound the search for a step function's levels
_RELATIVE_STEP = 1e-6  # of a regressor's interquartile range, for its finite difference
_INTERPOLATION_TOLERANCE = 1e-6  # above the error of the differenced gradients


class GroupAverages:
    """Averages of an estimand over the fit's rows, at each value of `by`.

    The last axis of an array of averages holds the value, and then its gradient.
    """

    def __init__(self, estimand: Estimand, by: str | None) -> None:
        self.estimand, self.fitted, self.by = estimand, estimand.fitted, by
        self.model = model = self.fitted.model
        check_option("by", by, [*model.data.columns, None])
        codes, self.groups = np.zeros(len(model.y), int), pd.Index([0])
        if by is not None:
            codes, self.groups = model.factorize_column(by)
        if (count := len(self.groups)) > MAX_GROUPS:
            raise ValueError(f"by={by!r} has {count:,} values; the limit is {MAX_GROUPS:,}.")
        weights = model.weights / np.bincount(codes, model.weights)[codes]
        self.weights = sparse.csr_array((weights, (codes, np.arange(len(codes)))))  # (group, row)

    @np.errstate(all="ignore")
    def predict(self) -> pd.DataFrame:
        """Tabulate the averages, with delta-method intervals for their logits."""
        value, error = self._add_errors(self._average(self.estimand.build_matrices()))
        margin = np.nan_to_num(self.estimand.critical_value * error / (value * (1 - value)))
        lower, upper = expit(logit(value) + [-margin, margin])
        return self.estimand.tabulate(self.groups, estimate=value, lower=lower, upper=upper)

    @np.errstate(all="ignore")
    def compute_effects(self, is_pairwise: bool, df: float) -> pd.DataFrame:
        """Tabulate each variable's average effects, with delta-method intervals."""
        keys, changes = [], []
        for name, levels in self.model.get_variables().items():
            if name == self.by:
                continue
            labels, averages = self._vary(name, levels)
            pairs = combinations(range(len(labels)), 2)
            for i, j in pairs if is_pairwise else islice(pairs, len(labels) - 1):
                label = labels[j] if labels[i] is None else f"{labels[i]} to {labels[j]}"
                keys += [(name, label, group) for group in self.groups]
                changes.append(averages[j] - averages[i])
        value, error = self._add_errors(changes)
        index = pd.MultiIndex.from_tuples(keys, names=["variable", "change", self.by or "group"])
        margin, p_values = self.estimand.critical_value * error, compute_p_value(value / error, df)
        bounds = {"lower": value - margin, "upper": value + margin, "p_value": p_values}
        table = self.estimand.tabulate(index, estimate=value, std_error=error, **bounds)
        return (table if self.by else table.droplevel("group")).reset_index()

    def _add_errors(self, averages: Any) -> tuple[np.ndarray, np.ndarray]:
        size = 1 + len(self.fitted.terms)
        entries = np.reshape([x[..., :size] for x in averages], (-1, size))
        variances = np.vecdot(entries[:, 1:] @ self.estimand.covariance, entries[:, 1:])
        return entries[:, 0], np.sqrt(variances.clip(0))

    def _average(self, matrices: Matrices, shift: Any = 0.0) -> np.ndarray:
        """Average with each predictor moved by `shift`. Shape (group, statistic, entry).

        After the value and its gradient, the entries are the derivatives by the shifts.
        """
        rows = predict_distributions(self.fitted, matrices).shift(np.reshape(shift, (-1, 1)))
        results, size = [], 1 + len(self.fitted.terms)
        for p in self.estimand.probabilities:
            derivatives = rows.differentiate(RowDistributions.compute_statistic, p)
            result = np.c_[np.zeros((len(self.groups), size)), self.weights @ derivatives.T]
            result[:, 0] = self.weights @ rows.compute_statistic(p)
            for (part, x), derivative in zip(matrices.items(), derivatives, strict=True):
                gradient = (self.weights * derivative) @ x
                result[:, 1 + self.fitted.get_indices(part)] = to_dense(gradient)
            results.append(result)
        return np.stack(results, axis=1)

    def _vary(self, name: str, levels: list[Any]) -> tuple[list[Any], Any]:
        """Label and average each level; for a slope, the baseline (None) and one unit more."""
        if not levels:
            with suppress(ValueError):  # a small change is a new level of a factor like C(x // 2)
                if slope := self._vary_slightly(name):
                    return slope
            levels = self._find_step_levels(name)
        labels = [f"{x:g}" if isinstance(x, float) else format_cell(x) for x in levels]
        getters = [design.get_column_indices for design in self.model.designs.values()]
        others = self.model.get_variables().keys() - {name}
        if any(set(get(name)) & set(get(other)) for get in getters for other in others):
            return labels, [self._average(self._build_matrices(name, level)) for level in levels]
        # Without interactions, a level shifts every row's predictors alike.
        baseline = self._build_matrices(name, levels[0])
        by_level = self._build_matrices(name, levels, rows=[0] * len(levels))
        changes = {part: to_dense(x) - to_dense(x[[0]]) for part, x in by_level.items()}

        def average_shifted(shifts: np.ndarray) -> np.ndarray:
            return np.array([self._average(baseline, shift) for shift in shifts.T])

        shifts = predict_distributions(self.fitted, changes).eta
        averages = interpolate_columns(average_shifted, shifts, _INTERPOLATION_TOLERANCE)
        for k, (part, change) in enumerate(changes.items(), -len(changes)):
            gradient = averages[..., [k]] * change[:, None, None]
            averages[..., 1 + self.fitted.get_indices(part)] += gradient
        return labels, averages

    def _build_matrices(self, name: str, values: Any, rows: Any = slice(None)) -> Matrices:
        data = self.model.data.iloc[rows].copy()
        data[name] = values
        return self.estimand.build_matrices(data)

    def _vary_slightly(self, name: str) -> tuple[list[Any], Any] | None:
        """Take a finite difference along a variable; None if no term changes."""
        values = self.model.data[name]
        if values.dtype.kind in "mM":
            step, unit, label = 1.0, pd.Timedelta(days=1), "per day"
        else:
            values, unit, label = values.to_numpy(float), 1.0, "per unit"
            low, q1, q3, high = np.quantile(values, [0, 0.25, 0.75, 1])
            step = _RELATIVE_STEP * (q3 - q1 or high - low)
        # Steps point inwards, since a spline ends at the extremes. The smaller of two successive
        # differences is used, so that a row at the jump of I(x > 0) has a finite derivative.
        sign = np.where(values + 3 * step * unit < values.max(), 1.0, -1.0)
        steps = step * sign * unit
        base, near, far = (self._build_matrices(name, values + k * steps) for k in range(3))
        shifted = {}
        for part, matrix in base.items():
            first, second = near[part] - matrix, far[part] - near[part]
            is_first = abs(first) < abs(second)
            shifted[part] = matrix + (second - second * is_first + first * is_first) * sign[:, None]
        if not any((shifted[part] != matrix).sum() for part, matrix in base.items()):
            return None
        return [None, label], [self._average(matrices) / step for matrices in (base, shifted)]

    def _find_step_levels(self, name: str) -> list[Any]:
        """For a variable in step functions only: its minimum, and the top of each other step."""
        values = self.model.data[name].drop_duplicates().sort_values()
        values = values.iloc[np.unique(np.linspace(0, len(values) - 1, _MAX_PROBES, dtype=int))]
        rows = np.arange(0, len(self.model.y), max(1, len(self.model.y) // _MAX_PROBE_ROWS))
        probe, designs = values.array.repeat(len(rows)), self.model.designs
        matrices = self._build_matrices(name, probe, np.tile(rows, len(values)))
        columns = [matrices[k][:, designs[k].get_column_indices(name)] for k in self.fitted.parts]
        patterns = np.hstack([to_dense(x).reshape(len(values), -1) for x in columns])
        tops = {row.tobytes(): value for row, value in zip(patterns, values.tolist(), strict=True)}
        return [values.iloc[0], *(sorted(list(tops.values())[1:]) or [values.iloc[-1]])]
