"""The global search for the bandwidths with the best leave-one-out score."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from analysis.switch.cells import Cells
from analysis.switch.smoothing import cross_validation, kernel_sums
from analysis.switch.smoothing.kernel_sums import EPANECHNIKOV_RADIUS, GAUSSIAN_RADIUS, Kernel

type Selection = Literal["ls", "ml"]

# Sizes are groups times distinct values of x.
MAX_EXACT_SIZE = 65_536  # past it, the search runs on bins of x
_MAX_BINNED_SIZE = 4_000_000
_MIN_BIN_COUNT = 256
_MAX_RANGE_MULTIPLE = 100  # at this bandwidth the curve is flat
_KINK_MARGIN = 1 + 1e-9  # at a kink, the choices on the edge of the support count as inside
_MAX_KINKS = 500
_MAX_EVALUATIONS = 2_000


@dataclass(frozen=True, kw_only=True)
class Bandwidth:
    """The three bandwidths of a kernel estimate.

    Parameters
    ----------
    x : float
        In the units of x.
    group : float, optional
        The weight of a group at distance 1, from 0 (separate) to 1 (pooled). None for one group.
    outcome : float
        The shrinkage of every probability towards 1/2, from 0 (none) to 0.5 (complete).

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
    >>> an.smooth(choices, "kernel", bandwidth=an.Bandwidth(x=5)).bandwidth
    Bandwidth(x=5.0, group=None, outcome=0.0)
    """

    x: float
    group: float | None = None
    outcome: float = 0.0


class GroupMetric(NamedTuple):
    """The groups' coordinates on a line. Unordered groups are all at distance 1 instead."""

    coordinates: np.ndarray
    is_ordered: bool

    @property
    def diameter(self) -> float:
        return float(np.ptp(self.coordinates)) if self.is_ordered else 1.0

    def compute_weights(self, bandwidth: float | None) -> np.ndarray:
        """Compute the weight of each group in the curve of each other."""
        distances = np.abs(self.coordinates[:, None] - self.coordinates)
        return (bandwidth or 0.0) ** (distances if self.is_ordered else np.sign(distances))


def select_bandwidth(
    cells: Cells, copies: np.ndarray | None, metric: GroupMetric, kernel: Kernel, select: Selection
) -> Bandwidth:
    """Maximise the leave-one-out score of the cells' choices, or of a bootstrap draw's.

    Each column of `copies` is a set of identical choices: their outcome, their cell, their number,
    and how often the draw repeats each. A choice is left out together with its repetitions.
    """
    if copies is None:
        at = np.nonzero(cells.counts)
        copies = np.array([*at, cells.counts[at], np.ones_like(at[0])], dtype=np.int64)
    outcomes, cell_indices, counts, repeats = copies
    values, x_codes = np.unique(cells.x[cell_indices], return_inverse=True)
    if len(values) == 1:
        return Bandwidth(x=np.nan, group=np.nan, outcome=np.nan)
    group_count, choice_count = len(metric.coordinates), counts.sum()
    # The row of each set in a table of shape (repeats, group, outcome).
    rows = 2 * (group_count * (repeats - 1) + cells.group_codes[cell_indices]) + outcomes
    create_search = partial(_BandwidthSearch, rows, counts * repeats, metric, kernel, select)
    lower = _compute_lower_bound(values, x_codes, copies, kernel, select)
    upper = _MAX_RANGE_MULTIPLE * (values[-1] - values[0])
    bin_count = max(_MIN_BIN_COUNT, MAX_EXACT_SIZE // 16 // group_count)
    while len(values) > max(2 * bin_count, MAX_EXACT_SIZE // group_count):
        centres, bin_codes, bin_width = _bin_values(values, bin_count)
        search = create_search(centres, bin_codes[x_codes])
        best = search.maximize_score(max(lower, bin_width / 2), upper, 0.01 / choice_count, 0.02)
        if best.x > 3 * bin_width or 8 * bin_count * group_count > _MAX_BINNED_SIZE:
            # Without shrinkage, a choice that its bin predicts may have likelihood 0 unbinned.
            min_shrinkage = 0.5 / choice_count if select == "ml" else 0.0
            return replace(best, outcome=max(best.outcome, min_shrinkage))
        # The bins are too wide for that bandwidth: search near it on finer ones.
        bin_count, upper = 4 * bin_count, max(1.5 * best.x, 2 * bin_width)
        if best.x > bin_width:
            lower = max(lower, best.x / 2)
    return create_search(values, x_codes).maximize_score(lower, upper, 1e-11, 1e-7)


def _compute_lower_bound(
    values: np.ndarray, x_codes: np.ndarray, copies: np.ndarray, kernel: Kernel, select: Selection
) -> float:
    """Compute the bandwidth below which the score is constant, or too many choices are isolated."""
    gaps, (counts, repeats) = np.diff(values), copies[2:]
    nearest_gaps = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    nearest_gaps[np.bincount(x_codes, counts) > 1] = 0
    distances, min_gap = nearest_gaps[x_codes], max(gaps.min(), 1e-30 * gaps.sum(), 1e-200)
    # With half of the choices isolated, least squares scores less than the constant 1/2 does.
    if np.average(distances > 0, weights=counts * repeats) > 0.5:
        min_gap = max(min_gap, np.partition(distances, len(distances) // 4)[len(distances) // 4])
    required_radius = nearest_gaps.max() if select == "ml" else 0.0
    if kernel == "gaussian":
        return max(min_gap / 8, required_radius / GAUSSIAN_RADIUS)
    return max(0.99 * min_gap, _KINK_MARGIN * required_radius) / EPANECHNIKOV_RADIUS


def _bin_values(values: np.ndarray, bin_count: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Cut at even ranks and even distances. Return the bins' means, codes and typical width."""
    by_rank = np.arange(len(values)) * bin_count // len(values)
    by_distance = np.floor((values - values[0]) * (bin_count / (values[-1] - values[0])))
    is_first = np.append(True, (np.diff(by_rank) > 0) | (np.diff(by_distance) > 0))
    codes, minima = np.cumsum(is_first) - 1, values[is_first]
    offsets = values - minima[codes]
    centres = minima + np.bincount(codes, offsets) / np.bincount(codes)
    return centres, codes, 4 * float(np.median(offsets))


class _BandwidthSearch:
    """The score as a function of the bandwidth of x, where the choices lie at `values[x_codes]`."""

    def __init__(
        self,
        rows: np.ndarray,
        sizes: np.ndarray,
        metric: GroupMetric,
        kernel: Kernel,
        select: Selection,
        values: np.ndarray,
        x_codes: np.ndarray,
    ) -> None:
        group_count, x_count = len(metric.coordinates), len(values)
        grid_size, weights = 2 * group_count * x_count, np.bincount(rows * x_count + x_codes, sizes)
        entries = np.flatnonzero(weights)
        entries = entries[np.argsort(weights[entries], kind="stable")]
        repeats, own = np.divmod(entries, grid_size)
        opposite = np.where(own // x_count % 2, own - x_count, own + x_count)
        counts = np.bincount(own, weights[entries], grid_size)
        self.table = cross_validation.LeaveOneOutTable(
            counts=counts,
            gaps=np.diff(metric.coordinates) / metric.diameter * metric.is_ordered,
            own_indices=own.astype(np.uint64),  # unsigned, so Numba emits no wraparound check
            opposite_indices=opposite.astype(np.uint64),
            remaining_ties=counts[own] - (repeats + 1),
            weights=weights[entries] / weights.sum(),
            prefix_sums=np.zeros((2, grid_size)),
            q=np.zeros(len(entries)),
        )
        grid_counts = counts.reshape(group_count, 2, x_count)
        cell_groups, cell_x_codes = np.nonzero(grid_counts.any(axis=1))
        self.sources = (
            values[cell_x_codes],
            np.ascontiguousarray(grid_counts[cell_groups, :, cell_x_codes].T)[None],
            np.searchsorted(cell_groups, np.arange(group_count + 1)),
        )
        self.values, self.metric, self.kernel, self.select = values, metric, kernel, select
        self.decay_grid = cross_validation.build_decay_grid(self.table.gaps)

    def maximize_score(
        self, lower: float, upper: float, score_tolerance: float, log_tolerance: float
    ) -> Bandwidth:
        """Scan, then bisect each interval whose upper bound exceeds the best score.

        The bound takes a multiple of the adjacent secant slopes as a Lipschitz constant. Of equally
        good bandwidths, the widest is selected.
        """
        kinks = self._find_kinks(lower)
        widths = np.unique(np.concatenate([self._build_grid(lower, upper), kinks]))
        profile = self._scan_grid(widths)
        scores, decays, shrinkages = profile
        while 1 < len(widths) <= _MAX_EVALUATIONS:
            finite, lengths = np.maximum(scores, -1e3), np.log(widths[1:] / widths[:-1])
            slopes = np.abs(finite[1:] - finite[:-1]) / np.maximum(lengths, 1e-7)
            lipschitz = slopes.copy()
            np.maximum(lipschitz[1:], slopes[:-1], out=lipschitz[1:])
            np.maximum(lipschitz[:-1], slopes[1:], out=lipschitz[:-1])
            upper_bounds = (finite[1:] + finite[:-1]) / 2 + 1.5 * lipschitz * lengths
            is_open = (upper_bounds > finite.max() + score_tolerance) & (lengths > log_tolerance)
            if len(left := np.flatnonzero(is_open)) == 0:
                break
            left = left[np.argsort(-upper_bounds[left], kind="stable")[:32]]
            midpoints = widths[left] * np.exp(lengths[left] / 2)
            added = self._compute_profile(midpoints, decays[left[:, None] + [0, 1]])
            widths = np.concatenate([widths, midpoints])
            order = np.argsort(widths)
            widths, profile = widths[order], np.concatenate([profile, added], 1).take(order, 1)
            scores, decays, shrinkages = profile
        best = np.flatnonzero(scores >= scores.max() - cross_validation.MIN_IMPROVEMENT)[-1]
        # The gradient is discontinuous at a kink, so rounding must not decide the side.
        for kink in np.searchsorted(widths, kinks[np.abs(kinks / widths[best] - 1) < 1e-6]):
            if scores[kink] > scores[best] - 1e-9:
                best = kink
        rate, diameter = math.sinh(decays[best]), self.metric.diameter
        group = math.exp(-rate / diameter) if len(self.table.gaps) else None
        return Bandwidth(x=float(widths[best]), group=group, outcome=float(shrinkages[best]))

    def _build_grid(self, lower: float, upper: float) -> np.ndarray:
        """Space bandwidths geometrically; more densely for a small table, whose score is rough."""
        end, size = max(min(np.ptp(self.values), upper), lower), self.table.counts.size // 2
        is_exact = size <= MAX_EXACT_SIZE
        ratio = 1.05 if size <= 500 else 1.12 if size <= 4000 else 1.25 if is_exact else 1.4
        count = min(math.ceil(math.log(end / lower) / math.log(ratio)), 200) + 1
        tail = end * np.array([1.4, 2, 4, 10])  # past the range of x, the score is smooth
        grid = lower * (end / lower) ** np.linspace(0, 1, count)
        return np.concatenate([grid, tail[tail < upper], [max(upper, end)]])

    def _find_kinks(self, lower: float) -> np.ndarray:
        """Find the bandwidths at which the support reaches another x, if there are few."""
        if self.kernel != "epanechnikov" or len(self.values) > 300:
            return np.empty(0)
        distances = self.values[:, None] - self.values
        distances = np.unique(distances[distances > 0])
        distances = distances[np.append(distances[1:] > distances[:-1] * _KINK_MARGIN, True)]
        kinks = distances * _KINK_MARGIN / EPANECHNIKOV_RADIUS
        return kinks[kinks >= lower] if len(kinks) <= _MAX_KINKS else np.empty(0)

    def _scan_grid(self, widths: np.ndarray) -> np.ndarray:
        """Try all decays at every fourth bandwidth, and warm-start the others from those."""
        indices, profile = np.arange(len(widths)), np.empty((3, len(widths)))
        scores, decays, _ = profile
        is_cold = (indices % 4 == 0) | (indices == indices[-1])
        all_decays = np.tile(self.decay_grid, (len(widths), 1))
        profile[:, is_cold] = self._compute_profile(widths[is_cold], all_decays[is_cold])
        if len(warm := indices[~is_cold]):
            neighbours = np.minimum((warm - warm % 4)[:, None] + [0, 4], indices[-1])
            profile[:, warm] = self._compute_profile(widths[warm], decays[neighbours])
            # A warm start can stall on a plateau, so the best four get all decays too.
            top = warm[np.argsort(-scores[warm].round(12), kind="stable")[:4]]
            initial_decays = np.column_stack([decays[top], all_decays[top]])
            profile[:, top] = self._compute_profile(widths[top], initial_decays)
        return profile

    def _compute_profile(self, widths: np.ndarray, initial_decays: np.ndarray) -> np.ndarray:
        table, max_decay = self.table, self.decay_grid[max(len(self.decay_grid) - 2, 0)]
        batch_size, profile = max(1, 100_000 // table.counts.size), np.empty((len(widths), 3))
        options = max_decay, self.select == "ml"
        for start in range(0, len(widths), batch_size):
            at = slice(start, start + batch_size)
            sums = kernel_sums.compute_kernel_sums(
                self.kernel, *self.sources, self.values, widths[at], exclude_ties=True
            ).reshape(-1, table.counts.size)
            cross_validation.profile_scores(table, sums, initial_decays[at], *options, profile[at])
        return profile.T
