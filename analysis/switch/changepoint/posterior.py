"""The prior, and the posterior of one curve on a grid that contracts until it resolves it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import expit, logit, ndtri

from analysis.switch.changepoint.likelihood import LEVEL_PRIOR, evaluate_shapes, integrate_levels
from analysis.switch.changepoint.sample import CurveSample

# The prior. docs/find-switch.md gives the reason for each value. Widths are in ranges of x.
FAMILY_PRIORS = (0.3, 0.1, 0.5, 0.1)  # step, narrow curve, wide curve, step on a trend
MAX_WIDTH = 2.0
MIN_TREND_WIDTH = 1 / 8
MIN_JUMP_SHARES = (1 / 4, 3 / 4)  # with the finest x, and with the coarsest
RESOLUTION_GAPS = 2  # a curve narrower than two gaps makes half of its change within one
SKEW_SD, MAX_SKEW = 0.3, 1.5
TAIL_SCALE = 1 / 8  # of the location's prior past the data: a tenth of its mass on each side

# The quadrature. These set its accuracy, and are no part of the model.
NODE_COUNTS = ((1, 1, 1), (3, 1, 1), (7, 5, 1), (3, 3, 4))  # log width, skew, jump share
LOCATION_CELL_COUNT = 32
MAX_CELL_MASS = 0.15
WINDOW_SDS = 3.0
MIN_WINDOW_RATIO = 0.7  # a window that contracts by less than this factor has converged
MIN_FAMILY_MASS = 0.01  # a family with less need not converge
COARSE_SIZE = 500
MAX_PASSES = 16
DRAW_COUNT = 1024

STEP, NARROW, WIDE, TREND = range(4)
FAMILIES = np.repeat(np.arange(4), np.prod(NODE_COUNTS, axis=1))  # of each shape node
_FAMILY_STARTS = FAMILIES.searchsorted(np.arange(4))
_COUNTS = np.array(NODE_COUNTS)
_OFFSETS = np.vstack([np.indices(counts).reshape(3, -1).T + 0.5 for counts in NODE_COUNTS])
_SKEW_NORMALIZER = SKEW_SD * np.sqrt(2 * np.pi)
_EDGE_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, LOCATION_CELL_COUNT + 1))) / 2


@lru_cache(maxsize=32)
def make_uniforms(stream: int) -> np.ndarray:
    """Return a fixed Latin hypercube of shape (5, DRAW_COUNT), so that no result is random."""
    strata = np.tile((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT, (5, 1))
    return np.random.default_rng(stream).permuted(strata, axis=1)


def contract_windows(
    windows: np.ndarray, support: np.ndarray, counts: np.ndarray, moments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Centre each window (low, high) on the posterior; also return whether it has converged.

    `moments` stacks the posterior means of a parameter and of its square.
    """
    lengths = windows[1] - windows[0]
    steps = lengths / counts
    radius = WINDOW_SDS * np.sqrt(np.maximum(moments[1] - moments[0] ** 2, 0) + steps**2 / 12)
    updated = np.clip([moments[0] - radius, moments[0] + radius], *support)
    is_inside = (updated[0] >= windows[0] - steps / 2) & (updated[1] <= windows[1] + steps / 2)
    return updated, is_inside & (updated[1] - updated[0] >= MIN_WINDOW_RATIO * lengths)


@dataclass(frozen=True)
class ShapeGrid:
    """Midpoint rules for the shapes. Both arrays have shape (low or high, family, parameter)."""

    support: np.ndarray
    windows: np.ndarray

    @classmethod
    def from_scales(cls, median_gap: float, bin_width: float) -> ShapeGrid:
        split = min(max(bin_width, median_gap), MAX_WIDTH / 2)
        least, split, trend, most = np.log([median_gap / 2, split, MIN_TREND_WIDTH, MAX_WIDTH])
        # A jump must be twice what a straight line changes across the resolution.
        share = np.clip(2 * max(bin_width, RESOLUTION_GAPS * median_gap), *MIN_JUMP_SHARES)
        low = [(0, 0, 1), (least, 0, 0), (split, -MAX_SKEW, 0), (trend, -0.5, share)]
        high = [(0, 0, 1), (split, 0, 0), (most, MAX_SKEW, 0), (most, 0.5, 2 - share)]
        return cls(np.array([low, high]), np.array([low, high]))

    @cached_property
    def steps(self) -> np.ndarray:
        """The lengths of each node's cell, with shape (node_count, parameter)."""
        return ((self.windows[1] - self.windows[0]) / _COUNTS)[FAMILIES]

    @cached_property
    def nodes(self) -> np.ndarray:
        return self.windows[0, FAMILIES] + self.steps * _OFFSETS

    @cached_property
    def log_prior(self) -> np.ndarray:
        """Uniform, but for a wide curve's skew (normal) and log width (Beta(1, 3))."""
        low, high = self.support[:, FAMILIES]
        masses = np.divide(self.steps, high - low, out=np.ones_like(low), where=high > low)
        wide = FAMILIES == WIDE
        log_width, skew, _ = self.nodes[wide].T
        masses[wide, 0] *= 3 * ((high[wide, 0] - log_width) / (high - low)[wide, 0]) ** 2
        masses[wide, 1] *= 2 * MAX_SKEW * np.exp(-((skew / SKEW_SD) ** 2) / 2) / _SKEW_NORMALIZER
        return np.log(np.take(FAMILY_PRIORS, FAMILIES) * masses.prod(axis=1))[:, None]

    def contract(self, log_masses: np.ndarray, size: float) -> tuple[ShapeGrid, bool, np.ndarray]:
        """Contract each family's windows to its own posterior, given each node's log mass.

        Also return whether they have converged, and the log of each node's weight in refining the
        locations. A coarse grid misjudges a family by an amount that grows with the sample's
        `size`, so the families are compared as if on COARSE_SIZE choices.
        """
        peaks = np.maximum.reduceat(log_masses, _FAMILY_STARTS)
        weights = np.exp(log_masses - peaks[FAMILIES])[:, None]
        powers = self.nodes ** np.arange(3)[:, None, None]
        sums = np.add.reduceat(weights * powers, _FAMILY_STARTS, axis=1)
        windows, converged = contract_windows(
            self.windows, self.support, _COUNTS, sums[1:] / sums[0]
        )
        log_families = peaks + np.log(sums[0, :, 0])
        tempered = log_families * min(COARSE_SIZE / size, 1)
        is_resolved = bool(converged[normalize(tempered) > MIN_FAMILY_MASS].all())
        return ShapeGrid(self.support, windows), is_resolved, (tempered - log_families)[FAMILIES]


def normalize(log_masses: np.ndarray) -> np.ndarray:
    masses = np.exp(log_masses - log_masses.max())
    return masses / masses.sum()


def compute_log_sum(log_values: np.ndarray, axis: int) -> np.ndarray:
    # Single precision makes this several times faster than scipy.special.logsumexp.
    peak = log_values.max(axis, keepdims=True)
    terms = np.subtract(log_values, peak, out=np.empty(log_values.shape, np.float32))
    np.exp(np.maximum(terms, -80, out=terms), out=terms)  # exp is slow where it underflows
    return np.log(terms.sum(axis)) + peak.squeeze(axis)


def draw_indices(masses: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    cumulative = np.cumsum(masses)
    return cumulative.searchsorted(uniforms * cumulative[-1])


def compute_location_prior(edges: np.ndarray) -> np.ndarray:
    """Return the cells' prior masses: uniform from 0 to 1, with inverse-square tails outside."""
    inside = np.clip(edges, 0, 1)
    outside = edges - inside
    return np.diff(inside + outside / (1 + abs(outside) / TAIL_SCALE)) / (1 + 2 * TAIL_SCALE)


class GridFit:
    """The likelihood to the given `power`, at each pair of a shape node and a location cell.

    Arrays have shape (shape_count, cell_count). `width_unit` is the grid's unit of width, in
    units of the sample's scaled x.
    """

    def __init__(
        self,
        sample: CurveSample,
        edges: np.ndarray,
        grid: ShapeGrid,
        power: float,
        width_unit: float = 1.0,
    ) -> None:
        self.sample, self.edges, self.grid, self.power = sample, edges, grid, power
        self.locations = (edges[1:] + edges[:-1]) / 2
        self.bins = sample.sum_bins(self.locations)
        self.shapes = np.empty((len(FAMILIES), len(self.locations), 4))
        self.shapes[..., 0], self.shapes[..., 1:] = self.locations, grid.nodes[:, None]
        self.shapes[..., 1] = (np.exp(grid.nodes[:, 0]) * width_unit * (FAMILIES != STEP))[:, None]
        tempered = self.bins * [[1], [power], [power]]
        log_evidence, optima = integrate_levels(
            tempered, self.shapes.reshape(-1, 4), sample.limits, sample.fixed_levels
        )
        optima = optima.reshape(8, len(FAMILIES), -1)
        self.log_likelihood, self.levels = optima[0], optima[1:3]
        self.score, self.information = optima[3:5], optima[5:]
        # A step on a trend lies within the data: outside, it would be a trend with no switch.
        is_inside = (self.locations > sample.x[0]) & (self.locations < sample.x[-1])
        prior = compute_location_prior(edges)
        prior = np.where(FAMILIES[:, None] == TREND, prior * is_inside / (prior @ is_inside), prior)
        self.log_location_prior = np.log(np.maximum(prior, np.finfo(float).tiny))
        self.log_masses = (
            log_evidence.reshape(prior.shape) + self.log_location_prior + grid.log_prior
        )

    @cached_property
    def masses(self) -> np.ndarray:
        return normalize(self.log_masses)

    def predict_mode(self) -> np.ndarray:
        """Compute the probability in each cell of the sample under the best-fitting node."""
        index = np.unravel_index(self.log_likelihood.argmax(), self.log_likelihood.shape)
        mode = np.append(self.shapes[index], self.levels[:, *index])
        return evaluate_curves(self.sample, mode[None], self.sample.x[None])[0]

    def place_shapes(
        self, nodes: np.ndarray, cells: np.ndarray, uniforms: np.ndarray
    ) -> np.ndarray:
        """Return shapes whose location and log width are uniform within the given grid cells."""
        shapes = self.shapes[nodes, cells]
        shapes[:, 0] += (uniforms[0] - 0.5) * np.diff(self.edges)[cells]
        shapes[:, 1] *= np.exp((uniforms[1] - 0.5) * self.grid.steps[nodes, 0])
        return shapes

    def draw_curves(self, stream: int = 0) -> np.ndarray:
        """Draw rows (location, width, skew, jump share, a, b) from the posterior."""
        uniforms = make_uniforms(stream)
        cells, nodes = np.divmod(draw_indices(self.masses.T, uniforms[0]), len(FAMILIES))
        levels, is_free = self.levels[:, nodes, cells], self.sample.fixed_levels[:, None] < 0
        info_aa, info_ab, info_bb = self.information[:, nodes, cells]
        variances = levels * (1 - levels)
        # The Cholesky factor of the logits' posterior precision turns normal draws into theirs.
        prior_precisions = LEVEL_PRIOR * (1 - 2 * variances)
        precision_a, precision_b = [info_aa, info_bb] * variances**2 + prior_precisions
        coupling = info_ab * variances.prod(axis=0) * is_free.all() / precision_a
        shift_b = ndtri(uniforms[3]) / np.sqrt(precision_b - coupling**2 * precision_a)
        shift_a = ndtri(uniforms[4]) / np.sqrt(precision_a) - coupling * shift_b
        levels = expit(logit(levels) + is_free * [shift_a, shift_b])
        return np.hstack([self.place_shapes(nodes, cells, uniforms[1:]), levels.T])

    def sum_locations(self, masses: np.ndarray) -> np.ndarray:
        """Sum `masses` by cell: first of the curves that change within one gap, then the rest."""
        gaps = np.diff(self.sample.find_gaps(self.locations), axis=0)
        is_abrupt = (self.shapes[..., 3] > 0) | (self.shapes[..., 1] < gaps)
        return np.array([(masses * is_abrupt).sum(axis=0), (masses * ~is_abrupt).sum(axis=0)])


@dataclass(frozen=True)
class Posterior:
    """What is kept of one curve's fit, on the sample's scaled x."""

    edges: np.ndarray  # of the location cells
    location_masses: np.ndarray  # from `GridFit.sum_locations`
    curves: np.ndarray  # from `GridFit.draw_curves`
    pooled_weight: float = 0.0  # the probability that the curve has the shape of other groups


def evaluate_curves(sample: CurveSample, curves: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Compute each curve's probability at `x`, which has one row or a row for each curve."""
    shapes = evaluate_shapes(x, curves[:, :4], sample.limits)
    return curves[:, 4:5] + (curves[:, 5:] - curves[:, 4:5]) * shapes


def fit_grid(sample: CurveSample, power: float = 1.0, start: GridFit | None = None) -> GridFit:
    """Evaluate the posterior on finer and finer grids, from that of `start` or the prior's."""
    if start is None:
        tails = np.array([1 / 16, 1 / 4, 1])
        inside = _snap_edges(np.linspace(0, 1, LOCATION_CELL_COUNT - 7), sample.x)
        edges = np.union1d(inside, [*(sample.x[0] - tails), *(sample.x[-1] + tails)])
        grid = ShapeGrid.from_scales(sample.median_gap, sample.bin_width)
    else:
        edges, grid = start.edges, start.grid
    for _ in range(MAX_PASSES):
        fit = GridFit(sample, edges, grid, power)
        log_masses = compute_log_sum(fit.log_masses, axis=1)
        grid, converged, log_weights = grid.contract(log_masses, power * sample.size)
        masses = normalize(fit.log_masses + log_weights[:, None]).sum(axis=0)
        if converged and masses.max() < MAX_CELL_MASS:
            break
        # Cells follow the square root of the density, blurred since a peak may lie off its node.
        blurred = np.convolve(masses, [0.05, 0.9, 0.05], "same") + 1e-12
        cumulative = np.append(0, np.cumsum(np.sqrt(blurred * compute_location_prior(edges))))
        edges = _snap_edges(
            np.interp(_EDGE_QUANTILES * cumulative[-1], cumulative, edges), sample.x
        )
    return fit


def _snap_edges(edges: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Move each inner edge to an observed x close to it, where a step's likelihood changes."""
    middles = (edges[1:] + edges[:-1]) / 2
    first, stop = x.searchsorted(middles[:-1]), x.searchsorted(middles[1:])
    nearest = x[np.clip(x.searchsorted(edges[1:-1]), first, stop - 1)]
    inner = np.where(stop > first, nearest, edges[1:-1])
    return np.union1d(inner, [edges[0], edges[-1], x[0], x[-1]])
