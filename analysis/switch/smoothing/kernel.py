"""The kernel estimate of the probability of the event, given x and the group.

    w_j = K((x - x_j) / h) * lambda_group ** distance(group, group_j)
    p   = lambda_y + (1 - 2 lambda_y) * sum(w_j y_j) / sum(w_j)

This is the conditional density of Hall, Racine and Li (2004), as R's np computes it.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import xlogy

from analysis.core.results import Summary
from analysis.core.validation import check_option
from analysis.switch.cells import Cells
from analysis.switch.choices import Choices, get_facts
from analysis.switch.smoothing.bandwidths import Bandwidth, GroupMetric, Selection, select_bandwidth
from analysis.switch.smoothing.base import SmootherResults
from analysis.switch.smoothing.cross_validation import MIN_WEIGHT
from analysis.switch.smoothing.kernel_sums import Kernel, compute_kernel_sums

type Distance = Literal["value", "rank", "unordered"]
type BandwidthLike = Bandwidth | Mapping[str, float] | float

# A smaller total weight means no data nearby. A row of the same group and x weighs 1; these are
# the weights on the edge of the Epanechnikov support, and at 5 Gaussian bandwidths.
_MIN_TOTAL_WEIGHT = {"epanechnikov": 1e-7, "gaussian": math.exp(-12.5)}
_BANDWIDTH_LIMITS = {
    "x": (1e-300, 1e300, "above 0"),
    "group": (0, 1, "from 0 to 1"),
    "outcome": (0, 0.5, "from 0 to 0.5"),
}


@dataclass(frozen=True, repr=False, eq=False)
class KernelResults(SmootherResults):
    """A kernel estimate.

    Attributes
    ----------
    bandwidth : Bandwidth
        The bandwidths in use.
    is_cross_validated : bool
        Whether they were selected, rather than given.
    kernel, select, distance : str
        The options of `smooth`, with their defaults resolved.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
    >>> round(an.smooth(choices, "kernel").bandwidth.x, 4)
    3.1305
    """

    kernel: Kernel
    select: Selection
    distance: Distance
    bandwidth: Bandwidth
    is_cross_validated: bool
    _metric: GroupMetric

    @cached_property
    def _group_weights(self) -> np.ndarray:
        return self._metric.compute_weights(self.bandwidth.group)

    @cached_property
    def cv_score(self) -> float:
        """The leave-one-out score; higher is better.

        With q the probability of the observed outcome, it is the mean of 1 - 2 (1 - q)^2 for
        `select="ls"`, and the sum of log q for `select="ml"`.
        """
        counts, shrinkage = self.choices.cells.counts, self.bandwidth.outcome
        sums = self._sum_at_cells(self.choices.cells, exclude_own=True)
        matching = (sums + (counts - 1))[counts > 0]
        total, weights = matching + (sums + counts)[::-1][counts > 0], counts[counts > 0]
        q = shrinkage + (1 - 2 * shrinkage) * matching / np.where(total > MIN_WEIGHT, total, np.nan)
        if self.select == "ml":
            return float(xlogy(weights, np.nan_to_num(q)).sum())
        return float(np.average(np.nan_to_num(1 - 2 * (1 - q) ** 2), weights=weights))

    def summary(self) -> Summary:
        names, bandwidth, notes = self.choices.names, self.bandwidth, self._get_notes()
        rows = [(names.x, bandwidth.x, np.inf), (names.outcome, bandwidth.outcome, 0.5)]
        if bandwidth.group is not None:
            rows.insert(1, (names.group, bandwidth.group, 1.0))
            weight = np.diagonal(self._group_weights, 1).max()
            notes.append(
                f"In each group's curve, a row of another group weighs {weight:.2g}."
                if self.distance == "unordered"
                else f"The distance between groups is by the {self.distance} of {names.group}; "
                f"the nearest two weigh {weight:.2g} in each other's curve."
            )
        criterion = "likelihood" if self.select == "ml" else "least squares"
        facts = get_facts(self.choices) | {
            "Kernel": self.kernel.capitalize(),
            "Bandwidths": "selected by cross-validation" if self.is_cross_validated else "fixed",
            f"Leave-one-out score ({criterion})": self.cv_score,
        }
        table = pd.DataFrame(rows, columns=["variable", "bandwidth", "upper_bound"])
        return Summary(self._get_title(), table, facts, notes)

    def _reselect_bandwidth(self, copies: np.ndarray | None = None) -> Self:
        cells = self.choices.cells
        bandwidth = select_bandwidth(cells, copies, self._metric, self.kernel, self.select)
        return replace(self, bandwidth=bandwidth)

    def _refit_rows(self, choices: Choices) -> Self:
        fit = replace(self, choices=choices)
        return fit._reselect_bandwidth() if self.is_cross_validated else fit

    def _predict_cells(self, cells: Cells) -> np.ndarray:
        failures, successes = self._sum_at_cells(cells, exclude_own=False)
        shrinkage = self.bandwidth.outcome
        return shrinkage + (1 - 2 * shrinkage) * successes / self._mask_empty(failures + successes)

    def _compute_curves(self, x: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        cells, shrinkage = self.choices.cells, self.bandwidth.outcome
        counts = cells.counts[None] if draws is None else draws
        widths = np.full(len(counts), self.bandwidth.x)
        sums = compute_kernel_sums(
            self.kernel, cells.x, counts, cells.starts, x, widths, derivatives=True
        )
        sums = (self._group_weights @ sums.reshape(*sums.shape[:2], -1)).reshape(sums.shape)
        failures, successes, failures_gradient, successes_gradient = np.unstack(sums, axis=2)
        total, factor = self._mask_empty(failures + successes), 1 - 2 * shrinkage
        share = successes / total
        gradient = ((1 - share) * successes_gradient - share * failures_gradient) / total
        return np.stack([shrinkage + factor * share, factor * gradient], axis=1)

    def _mask_empty(self, total_weight: np.ndarray) -> np.ndarray:
        return np.where(total_weight > _MIN_TOTAL_WEIGHT[self.kernel], total_weight, np.nan)

    def _sum_at_cells(self, targets: Cells, *, exclude_own: bool) -> np.ndarray:
        """Sum the weighted failures and successes at each target. Shape (2, cell_count)."""
        cells, counts = self.choices.cells, self.choices.cells.counts
        widths, sums = np.array([self.bandwidth.x]), np.zeros((2, len(targets.x)))

        def add_sums(sources: np.ndarray, points: np.ndarray, via: int, exclude: bool) -> None:
            """Weigh each source by its distance to the group `via`, and from there to a point."""
            weights = self._group_weights[via]
            values = counts.take(sources, axis=1) * weights[cells.group_codes[sources]]
            problem = cells.x[sources], values[None], np.array([0, len(sources)]), targets.x[points]
            parts = compute_kernel_sums(self.kernel, *problem, widths, exclude_ties=exclude)[0, 0]
            factors = weights[targets.group_codes[points]] if self._metric.is_ordered else 1
            for total, part in zip(sums, parts, strict=True):
                total[points] += part * factors

        def add_groups(low: int, high: int, sources: np.ndarray, points: np.ndarray) -> None:
            """Divide and conquer: weights between the two halves factorise at the boundary."""
            if high - low == 1:  # summed apart, so that leaving a row out cancels no small weights
                return add_sums(sources, points, low, exclude_own)
            middle = (low + high) // 2
            lower_sources, upper_sources = _partition_indices(sources, cells.starts[middle])
            lower_points, upper_points = _partition_indices(points, targets.starts[middle])
            if self.bandwidth.group:
                add_sums(lower_sources, upper_points, middle, False)
                add_sums(upper_sources, lower_points, middle - 1, False)
            add_groups(low, middle, lower_sources, lower_points)
            return add_groups(middle, high, upper_sources, upper_points)

        add_groups(
            0, len(cells.groups), cells.x.argsort(stable=True), targets.x.argsort(stable=True)
        )
        return np.maximum(sums, 0)


def fit_kernel(
    choices: Choices,
    kernel: Kernel | None,
    select: Selection | None,
    bandwidth: BandwidthLike | None,
    distance: Distance | None,
) -> KernelResults:
    check_option("kernel", kernel := "epanechnikov" if kernel is None else kernel, Kernel)
    check_option("select", select := "ls" if select is None else select, Selection)
    distance = _resolve_distance(choices, distance)
    metric = _build_metric(choices.groups, distance)
    if is_selected := bandwidth is None:
        widths = select_bandwidth(choices.cells, None, metric, kernel, select)
    else:
        widths = _parse_bandwidth(bandwidth, len(choices.groups))
    return KernelResults(choices, "kernel", kernel, select, distance, widths, is_selected, metric)


def _partition_indices(indices: np.ndarray, pivot: int) -> tuple[np.ndarray, np.ndarray]:
    is_lower = indices < pivot
    return indices.compress(is_lower), indices.compress(~is_lower)


def _build_metric(groups: pd.Index, distance: Distance) -> GroupMetric:
    if distance != "value" or len(groups) == 1:
        return GroupMetric(np.arange(len(groups), dtype=float), distance != "unordered")
    values = groups.to_numpy(dtype=float)
    min_gap = np.diff(values).min()
    # Outside this range, the weight at distance 1 would round to 0 or to 1.
    return GroupMetric(values if 1 <= min_gap <= 1e6 else (values - values[0]) / min_gap, True)


def _resolve_distance(choices: Choices, distance: Distance | None) -> Distance:
    kind, name = choices.group_kind, choices.names.group
    if distance is None:
        return "value" if kind == "numeric" else "rank" if kind == "ordered" else "unordered"
    check_option("distance", distance, Distance)
    if not choices.grouped:
        raise ValueError("distance has no effect without a group.")
    if distance == "value" and choices.groups.dtype.kind not in "iuf":
        raise ValueError(f"distance='value' needs numbers in column {name!r}.")
    if distance == "value" and not choices.groups.is_monotonic_increasing:
        raise ValueError(f"distance='value' needs the categories of {name!r} in ascending order.")
    if distance == "rank" and kind == "unordered":
        raise ValueError(f"distance='rank' needs an order: make {name!r} an ordered Categorical.")
    return distance


def _parse_bandwidth(bandwidth: Any, group_count: int) -> Bandwidth:
    if isinstance(bandwidth, Bandwidth):
        bandwidth = asdict(bandwidth)
    values: dict[str, Any] = {"x": None, "group": None}
    values |= bandwidth if isinstance(bandwidth, Mapping) else {"x": bandwidth}
    for name in values:
        check_option("A key of bandwidth", name, _BANDWIDTH_LIMITS)
    if group_count == 1 and values.pop("group") is not None:
        raise ValueError("The bandwidth 'group' has no effect without two groups or more.")
    for name, value in values.items():
        low, high, description = _BANDWIDTH_LIMITS[name]
        if isinstance(value, bool) or not (isinstance(value, Real) and low <= float(value) <= high):
            raise ValueError(
                f"The bandwidth {name!r} must be a number {description}, not {value!r}. "
                "For example: bandwidth={'x': 3, 'group': 0.5}."
            )
    return Bandwidth(**{name: float(value) for name, value in values.items()})
