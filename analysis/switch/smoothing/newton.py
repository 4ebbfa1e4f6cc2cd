"""Probit and logit fits to many sets of counts at once, by Newton's method.

Each group has its own intercept, so the Hessian is an arrowhead matrix, solved in linear time.
"""

from enum import IntEnum

import numpy as np
from scipy.special import erfcx, expit, ndtr

from analysis.switch.cells import Cells

MAX_ITERATIONS = 200
SIGNS = np.array([[-1.0], [1.0]])  # of failures and successes
# On the Newton decrement. After a warm start, the last step squares the remaining error.
_COLD_TOLERANCE, _WARM_TOLERANCE = 1e-11, 1e-6
_MIN_INDEX = -30  # below it ndtr nears underflow, and the slower erfcx takes over


class FitStatus(IntEnum):
    """Whether a group has a regular estimate. Users see the names of the others as reasons."""

    REGULAR = 0
    NO_DATA_NEARBY = 1
    SEPARATION = 2
    ONE_OUTCOME_ONLY = 3
    ONE_VALUE_OF_X = 4
    NO_CONVERGENCE = 5
    ONE_CLUSTER_ONLY = 6

    @property
    def reason(self) -> str:
        return self.name.lower().replace("_", " ")


# A group's index is intercept + slope * (x - centre). Under separation the slope is infinite, and
# the step lies from `lower` to `upper`. `share` is the probability where these two are equal, or
# everywhere in a group with one outcome.
LINE_DTYPE = np.dtype(
    [(name, float) for name in ("intercept", "slope", "centre", "lower", "upper", "share")]
    + [("status", np.int64)]
)


class LineSolver:
    """Fits a line for each group to counts at the points `x`, which ascend within each group."""

    def __init__(self, cells: Cells, interaction: bool, is_logit: bool) -> None:
        self.x, self.group_codes, self.starts = cells.x, cells.group_codes, cells.starts
        self.interaction, self.is_logit = interaction, is_logit
        self.block_size = 1 if interaction else len(cells.groups)  # the groups that share a slope

    @np.errstate(all="ignore")
    def fit_counts(self, counts: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Fit `counts` of shape (draw, outcome, cell). Return lines of shape (draw, group).

        The iteration begins at the lines `start`, where these are regular, or else at 0.
        """
        lines = self._classify_groups(counts)
        if start is not None:
            self._take_first_step(lines, counts, start)
        self._maximize_newton(lines, counts, _COLD_TOLERANCE if start is None else _WARM_TOLERANCE)
        return lines

    def _take_first_step(self, lines: np.ndarray, counts: np.ndarray, start: np.ndarray) -> None:
        """Set `lines` to one Newton step from `start`, where all draws share the derivatives."""
        is_warm = np.isfinite(lines["intercept"] + start["intercept"])
        own = start[self.group_codes]
        g, h = compute_derivatives(compute_index(own, self.x), SIGNS, np.ones(1), self.is_logit)
        terms = np.array(_list_moments(g, h, self.x - own["centre"]))
        by_cell = np.einsum("mop,dop->mdp", terms, counts)
        sums = np.where(is_warm, np.add.reduceat(by_cell, self.starts[:-1], axis=2), 0)
        steps = _solve_arrowhead(*sums.reshape(5, -1, self.block_size)).reshape(2, *lines.shape)
        for name, step in ("intercept", steps[0]), ("slope", steps[1]), ("centre", 0):
            np.copyto(lines[name], start[name] + step, where=is_warm)

    def _classify_groups(self, counts: np.ndarray) -> np.ndarray:
        """Return lines that are 0 where the estimate is finite, and else describe its limit."""
        first, last = find_outcome_ranges(counts, self.starts)
        is_mixed, lower, upper = (last >= 0).all(axis=0), last.min(axis=0), first.max(axis=0)
        # Whether a step in that direction separates every group that shares the slope.
        is_step = (last <= first[::-1]).reshape(2, len(counts), -1, self.block_size).all(axis=3)
        is_rising, is_falling = is_step.repeat(self.block_size, axis=2)
        lines = np.zeros(is_mixed.shape, LINE_DTYPE)
        lines["status"][is_rising | is_falling] = FitStatus.SEPARATION
        lines["status"][is_rising & is_falling] = FitStatus.ONE_VALUE_OF_X
        lines["status"][~is_mixed] = FitStatus.ONE_OUTCOME_ONLY
        lines["status"][(last < 0).all(axis=0)] = FitStatus.NO_DATA_NEARBY
        lines["lower"], lines["upper"] = self.x.take([lower, upper], mode="clip")
        # The midpoint of the outcomes' overlap; unlike the mean, it is robust to outlying x.
        lines["centre"] = (lines["lower"] + lines["upper"]) / 2
        tied = np.take_along_axis(counts, lower[:, None], axis=2)
        lines["share"] = np.where(is_mixed, tied[:, 1] / tied.sum(axis=1), last[1] >= 0)
        is_irregular = lines["status"] != FitStatus.REGULAR
        lines["intercept"][is_irregular] = np.nan
        lines["slope"] = np.where(is_irregular, np.inf * is_mixed * (1 * is_rising - is_falling), 0)
        return lines

    def _maximize_newton(self, lines: np.ndarray, counts: np.ndarray, tolerance: float) -> None:
        """Fit the regular `lines` in place, from their values. A step that overshoots is halved."""
        is_regular = lines["status"] == FitStatus.REGULAR
        counts = counts.transpose(0, 2, 1).copy()  # so that each line's counts are adjacent
        used = np.flatnonzero((counts != 0) & is_regular[:, self.group_codes, None])
        draws = used // counts[0].size
        cells, signs = (used >> 1) - draws * len(self.x), 2.0 * (used & 1) - 1
        codes, weights = draws * lines.shape[1] + self.group_codes[cells], counts.take(used)
        u = self.x[cells] - lines["centre"].take(codes)
        blocks = lines.reshape(-1, self.block_size)
        # Shape (2, block, group): the steps of the intercepts, and those of the slopes.
        steps, decrements = np.zeros((2, *blocks.shape)), np.full((len(blocks), 1), np.inf)
        is_active = is_regular.reshape(blocks.shape).copy()
        for _ in range(MAX_ITERATIONS):
            if len(codes) == 0:
                break
            index = blocks["intercept"].take(codes) + blocks["slope"].take(codes) * u
            g, h = compute_derivatives(index, signs, weights, self.is_logit)
            sums, at = np.zeros((5, *blocks.shape)), codes.searchsorted(np.flatnonzero(is_active))
            sums[:, is_active] = [np.add.reduceat(v, at) for v in _list_moments(g, h, u)]
            has_overshot = ~((sums[:2] * steps).sum(axis=(0, 2))[:, None] > -0.5 * decrements)
            steps = np.where(has_overshot, steps / 2, _solve_arrowhead(*sums))
            new_decrements = (sums[:2] * steps).sum(axis=(0, 2))[:, None]
            decrements = np.where(has_overshot, decrements / 2, new_decrements)
            for name, step in zip(("intercept", "slope"), steps, strict=True):
                blocks[name] += np.where(is_active, np.where(has_overshot, -step, step), 0)
            if (is_done := is_active & ~has_overshot & (np.abs(decrements) <= tolerance)).any():
                is_active &= ~is_done
                is_kept = is_active.take(codes)
                codes, u, signs, weights = (each[is_kept] for each in (codes, u, signs, weights))
        blocks["intercept"][is_active] = blocks["slope"][is_active] = np.nan
        blocks["status"][is_active] = FitStatus.NO_CONVERGENCE


def compute_index(lines: np.ndarray, x: np.ndarray | float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return lines["intercept"] + lines["slope"] * (x - lines["centre"])


def compute_derivatives(
    index: np.ndarray, signs: np.ndarray, weights: np.ndarray, is_logit: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first, and the negated second, derivative of weights * log F(signs * index)."""
    z = signs * index
    if is_logit:
        ratio = expit(-z)  # F' / F
    elif z.min() > _MIN_INDEX:
        ratio = np.exp(-0.5 * z * z - np.log(2 * np.pi) / 2) / ndtr(z)
    else:
        ratio = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
    weighted = weights * ratio
    return signs * weighted, weighted * (1 - ratio if is_logit else ratio + z)


def find_outcome_ranges(counts: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the first and last cell with a positive count, each of shape (outcome, draw, group).

    `counts` has shape (draw, outcome, cell). Without such a cell, they are cell_count and -1.
    """
    cell_count = counts.shape[2]
    observed = np.flatnonzero(np.append(counts > 0, True))
    offsets = np.arange(0, counts.size, cell_count).reshape(-1, 2).T[..., None]
    bounds = np.searchsorted(observed, offsets + starts)
    first, last = observed[bounds[..., :-1]] - offsets, observed[bounds[..., 1:] - 1] - offsets
    is_empty = np.diff(bounds) == 0
    return np.where(is_empty, cell_count, first), np.where(is_empty, -1, last)


def _list_moments(g: np.ndarray, h: np.ndarray, u: np.ndarray) -> list[np.ndarray]:
    return [g, g * u, h, first := h * u, first * u]


def _solve_arrowhead(*sums: np.ndarray) -> np.ndarray:
    """Compute the Newton steps, from each group's moments in x of the derivatives g and h."""
    g0, g1, h0, h1, h2 = sums
    h0 = h0 + 1e-300  # an irregular group has only zeros
    # The Schur complement eliminates the intercepts.
    slope_steps = ((g1 - g0 * h1 / h0).sum(axis=1) / (h2 - h1 * h1 / h0).sum(axis=1))[:, None]
    return np.array(np.broadcast_arrays((g0 - h1 * slope_steps) / h0, slope_steps))
