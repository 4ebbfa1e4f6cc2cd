"""Classification criteria and ROC curves, from counts of outcomes by score.

`successes` and `failures` count the outcomes at each distinct score, ascending along the last axis.
Leading axes, such as bootstrap draws, broadcast. Scores are compared, never subtracted or averaged,
so adjacent floating-point values stay distinct.
"""

import numpy as np


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator == 0, np.nan, denominator)


def compute_matrix_criteria(*counts: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the criteria of a confusion matrix, from its false and true positives and totals.

    Each is one division of integers, so criteria that are equal compare as equal.
    """
    false_positives, true_positives, negatives, positives = counts
    total, predicted = positives + negatives, true_positives + false_positives
    correct = true_positives + negatives - false_positives
    majority = np.maximum(positives, negatives)
    determinant = true_positives * negatives - false_positives * positives
    chance_errors = predicted * negatives + (total - predicted) * positives
    return {
        "ccr": divide_or_nan(correct, total),
        "adjusted_ccr": divide_or_nan(correct - majority, total - majority),
        "kappa": divide_or_nan(2 * determinant, chance_errors),
        "youden_j": divide_or_nan(determinant, positives * negatives),
    }


def compute_auc(failures: np.ndarray, successes: np.ndarray) -> np.ndarray:
    """Compute the probability that a success outscores a failure; a tie counts as half."""
    pair_count = successes.sum(axis=-1) * failures.sum(axis=-1)
    return divide_or_nan(np.vecdot(successes, _count_below(failures)), pair_count)


def compute_auc_influence(failures: np.ndarray, successes: np.ndarray) -> list[np.ndarray]:
    """Compute the AUC's influence function for a failure, and for a success, at each score."""
    auc, negatives, positives = compute_auc(failures, successes), failures.sum(), successes.sum()
    scale = divide_or_nan(np.ones(()), negatives * positives)
    by_failure = scale * ((1 - auc) * positives - _count_below(successes))
    return [by_failure, scale * (_count_below(failures) - auc * negatives)]


def find_best_threshold(
    scores: np.ndarray, failures: np.ndarray, successes: np.ndarray
) -> np.ndarray:
    """Find the lowest score that predicts a success, so as to maximise Youden's J.

    A score may repeat, and NaN scores with no counts may follow the rest.
    """
    negatives, positives = (counts.sum(axis=-1, keepdims=True) for counts in (failures, successes))
    gains = failures * positives - successes * negatives  # in J times both, past each score
    scaled_j = np.cumsum(gains, axis=-1) - gains
    is_valid = ~np.isnan(scores)
    is_valid[..., 1:] &= scores[..., 1:] != scores[..., :-1]
    return take_last_axis(scores, break_ties(find_maxima(np.where(is_valid, scaled_j, np.nan))))


def find_maxima(values: np.ndarray, relative_tolerance: float = 0.0) -> np.ndarray:
    """Return a mask of the maxima along the last axis, ignoring NaN."""
    maximum = np.fmax.reduce(values, axis=-1, keepdims=True)
    return values >= maximum * (1 - relative_tolerance * np.sign(maximum))


def break_ties(mask: np.ndarray) -> np.ndarray:
    """Return the lower median of the true indices along the last axis."""
    cumulative_count = np.cumsum(mask, axis=-1)
    return np.argmax(2 * cumulative_count >= cumulative_count[..., -1:], axis=-1)


def take_last_axis(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, indices[..., None], axis=-1)[..., 0]


def _count_below(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts, axis=-1) - counts / 2
