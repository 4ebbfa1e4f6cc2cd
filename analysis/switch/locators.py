"""The four methods that locate a group's switch-point, vectorised over bootstrap draws."""

from typing import Literal, NamedTuple

import numpy as np

from analysis.switch import roc

type CandidateMethod = Literal["gradient", "youden", "cumulative", "search"]
type Criterion = Literal["adjusted_ccr", "youden_j", "kappa"]
# A mask of shape (draw, x), and for each draw whether it never switches, so that an end is masked.
type _Candidates = tuple[np.ndarray, np.ndarray]

_GRADIENT_TOLERANCE = 1e-9  # relative; gradients that differ by rounding error alone are tied


class GroupSeries(NamedTuple):
    """One group along its ascending x. The other arrays have shape (draw_count, len(x))."""

    x: np.ndarray
    successes: np.ndarray
    trials: np.ndarray
    probability: np.ndarray
    gradient: np.ndarray

    @property
    def is_observed(self) -> np.ndarray:
        return self.trials > 0


class Locator(NamedTuple):
    """A method with its options resolved, which treats the sample and its draws alike."""

    method: CandidateMethod
    is_upward: np.ndarray  # by group
    is_directed: bool  # whether the user set the direction
    threshold: float | None
    criterion: Criterion

    def locate_candidates(self, groups: list[GroupSeries], is_coarse: bool) -> np.ndarray:
        """Return six fields, in shape (field, draw, group); NaN where there is no candidate.

        They are the estimate, the first and last tied x, the gradient, the search's criterion, and
        whether the estimate is an end of the range for want of a switch.
        """
        threshold = find_youden_threshold(groups) if self.method == "youden" else np.empty(0)
        located = []
        for series, is_upward in zip(groups, self.is_upward, strict=True):
            scores, is_boundary = series.gradient, np.zeros(len(series.trials), bool)
            if self.method == "gradient":
                series = _substitute_secants(series, is_coarse)
                mask = _locate_max_gradient(series, (1 if is_upward else -1) * self.is_directed)
            elif self.method == "youden":
                mask, is_boundary = _locate_crossing(series, threshold, is_upward)
            elif self.method == "cumulative":
                mask, is_boundary = _locate_cumulative(series, self.threshold, is_upward)
            else:
                scores = _score_steps(series, self.criterion, is_upward)
                mask = roc.find_maxima(scores)
                is_boundary = roc.break_ties(mask) == _mask_last(series.is_observed).argmax(axis=1)
            at, last = roc.break_ties(mask), -1 - mask[:, ::-1].argmax(axis=1)
            values = [roc.take_last_axis(each, at) for each in (series.gradient, scores)]
            fields = [*series.x[[at, mask.argmax(axis=1), last]], *values, is_boundary]
            located.append(np.where(mask.any(axis=1), fields, np.nan))
        return np.stack(located, axis=2)


def _substitute_secants(series: GroupSeries, is_coarse: bool) -> GroupSeries:
    """Replace gradients by steeper secants to the next x, where the grid could miss a step.

    That happens on a coarse grid, which skips observed values, and under a kernel narrower than
    the gaps in x, whose curve has gradient 0 at every observed value.
    """
    has_gradient = series.is_observed & (np.abs(series.gradient) > 0)
    needs_secants = is_coarse | ~has_gradient.any(axis=1, keepdims=True)
    if not needs_secants.any():
        return series
    next_indices, has_next = _find_next_indices(series.is_observed)
    rise = np.take_along_axis(series.probability, next_indices, axis=1) - series.probability
    secants = roc.divide_or_nan(rise, np.where(has_next, series.x[next_indices] - series.x, 0))
    is_steeper = needs_secants & (np.abs(secants) > np.abs(series.gradient))
    return series._replace(gradient=np.where(is_steeper, secants, series.gradient))


def _locate_max_gradient(series: GroupSeries, sign: int) -> np.ndarray:
    """Locate the steepest rise (`sign` 1), fall (-1), or either (0)."""
    steepness = sign * series.gradient if sign else np.abs(series.gradient)
    steepness = np.where(series.is_observed & (steepness > 0), steepness, np.nan)
    return roc.find_maxima(steepness, _GRADIENT_TOLERANCE)


def find_youden_threshold(groups: list[GroupSeries]) -> np.ndarray:
    """Find each draw's probability that maximises J over all groups; NaN if all are equal."""
    _, successes, trials, scores, _ = map(np.hstack, zip(*groups, strict=True))
    is_valid = (trials > 0) & ~np.isnan(scores)
    scores = np.where(is_valid, scores, np.nan)
    order = np.argsort(scores, axis=1)
    arrays = scores, is_valid * (trials - successes), is_valid * successes
    best = roc.find_best_threshold(*(np.take_along_axis(array, order, axis=1) for array in arrays))
    return np.where(np.fmax.reduce(scores, axis=1) > np.fmin.reduce(scores, axis=1), best, np.nan)


def _locate_crossing(series: GroupSeries, threshold: np.ndarray, is_upward: bool) -> _Candidates:
    """Locate the last x before the curve crosses each draw's threshold in the given direction."""
    is_valid = series.is_observed & ~np.isnan(series.probability + threshold[:, None])
    is_past = (series.probability >= threshold[:, None]) == is_upward
    next_indices, has_next = _find_next_indices(is_valid)
    mask = is_valid & has_next & ~is_past & np.take_along_axis(is_past, next_indices, axis=1)
    is_boundary = ~mask.any(axis=1)
    is_mostly_past = (is_valid * series.trials * np.where(is_past, 1, -1)).sum(axis=1) >= 0
    ends = np.where(is_mostly_past[:, None], _mask_first(is_valid), _mask_last(is_valid))
    return np.where(is_boundary[:, None], ends, mask), is_boundary


def _locate_cumulative(
    series: GroupSeries, threshold: float | None, is_upward: bool
) -> _Candidates:
    """Locate the first x at which post-switch outcomes so far outnumber pre-switch ones beyond it.

    With a `threshold`, the curve's predictions replace the observed outcomes.
    """
    successes, trials = series.successes, series.trials
    if threshold is not None:
        trials = np.where(np.isnan(series.probability), 0, trials)
        successes = trials * (series.probability >= threshold)
    # Adding the pre-switch outcomes so far to both sides leaves only their total.
    total = (trials - successes if is_upward else successes).sum(axis=1, keepdims=True)
    is_past = np.cumsum(trials, axis=1) > total
    is_constant = ~successes.any(axis=1) | (successes == trials).all(axis=1)
    return np.where(is_past[:, -1:], _mask_first(is_past), _mask_last(trials > 0)), is_constant


def _score_steps(series: GroupSeries, criterion: str, is_upward: bool) -> np.ndarray:
    """Compute `criterion` for the step function after each observed x."""
    before = series.trials - series.successes if is_upward else series.successes
    correct, incorrect = np.cumsum(before, axis=1), np.cumsum(series.trials - before, axis=1)
    criteria = roc.compute_matrix_criteria(incorrect, correct, incorrect[:, -1:], correct[:, -1:])
    return np.where(series.is_observed, criteria[criterion], np.nan)


def _mask_first(mask: np.ndarray) -> np.ndarray:
    return mask & (np.cumsum(mask, axis=1) == 1)


def _mask_last(mask: np.ndarray) -> np.ndarray:
    return _mask_first(mask[:, ::-1])[:, ::-1]


def _find_next_indices(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each index, return the next true index along the row, and whether there is one."""
    size = mask.shape[1]
    indices = np.full(mask.shape, size)
    indices[:, :-1] = np.where(mask, np.arange(size), size)[:, 1:]
    next_indices = np.minimum.accumulate(indices[:, ::-1], axis=1)[:, ::-1]
    return np.minimum(next_indices, size - 1), next_indices < size
