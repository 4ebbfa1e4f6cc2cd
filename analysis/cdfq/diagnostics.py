"""Model checks: quantile residuals, influence, and fitted densities beside the histogram."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, kolmogi, ndtr, ndtri

from analysis.cdfq.covariance import compute_quadratic_forms, delete_units, has_refitted_jackknife
from analysis.cdfq.estimation import FittedModel
from analysis.cdfq.prediction import predict_distributions
from analysis.core.columns import get_column
from analysis.core.parallel import Seed

type Densities = tuple[np.ndarray, np.ndarray, pd.Series, pd.DataFrame]

MISFIT_LEVEL = 0.01
MIN_MISFIT_DISTANCE = 0.05  # in probability; a large sample rejects every model by less
MISFIT_SAMPLE_ROWS = 4_000
MIN_INFLUENCE_REFITS, MAX_EXACT_UNITS = 3, 5_000
MAX_QQ_POINTS, MAX_PANELS = 2_000, 12
DENSITY_SAMPLE_ROWS, DENSITY_GRID_SIZE = 500, 241
_MAX_NORMAL_SCORE = 38  # the normal tail probability underflows beyond this
_GOLDEN_RATIO_CONJUGATE = (np.sqrt(5) - 1) / 2


def compute_quantile_residuals(
    fitted: FittedModel, seed: Seed, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Compute normal scores of the marginal cdf, randomised within any point mass."""
    model, distributions = fitted.model, predict_distributions(fitted).take_rows(rows)
    y = model.censored_y[rows]
    nodes = np.zeros(1)
    if fitted.random_sd:  # three nodes to a unit of the smallest scale integrate the cdf to 1e-8
        scale = np.min(fitted.family.compute_location_scale(distributions.family_eta))
        nodes = np.linspace(-6, 6, int(np.clip(36 * fitted.random_sd / scale, 25, 121)))
    node_weights = np.exp(-(nodes**2) / 2)
    tails = np.zeros((2, len(y)))  # the cdf and its complement, each with full precision
    for node, weight in zip(nodes, node_weights / node_weights.sum(), strict=True):
        tails += weight * distributions.shift_location(fitted.random_sd * node).compute_tails(y)
    # A finite tail has no point mass at its boundary, so rows there share a mass of 1 / n.
    tails[(tails == 0) & ((y == 0) | (y == 1))] = 1 / len(y)
    is_low, is_high = model.is_at_boundary[:, rows]
    uniform = 1 - np.random.default_rng(seed).random(len(y))
    lower, upper = np.where([is_low, is_high], tails * uniform, tails)
    scores = np.where(is_low | (~is_high & (lower < upper)), ndtri(lower), -ndtri(upper))
    return np.clip(scores, -_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)


def check_fit(fitted: FittedModel) -> list[str]:
    """Return a note if the data plainly reject the fitted distribution.

    The Kolmogorov-Smirnov test counts each subject or cluster once, and ignores that parameters
    were estimated. Both make it conservative.
    """
    model = fitted.model
    rows = np.random.default_rng(0).permutation(len(model.y))[:MISFIT_SAMPLE_ROWS]
    residuals = compute_quantile_residuals(fitted, 0, rows)
    order, weights = np.argsort(residuals), model.weights[rows] / model.weights[rows].sum()
    differences = np.cumsum(weights[order]) - ndtr(residuals[order])
    distance = max(differences.max(), (weights[order] - differences).max())
    unit_count = 1 / np.sum(np.bincount(model.units[0][rows], weights) ** 2)  # Kish's
    unit_count = unit_count if model.unit_counts is None else model.weights[rows].sum()
    if distance < max(kolmogi(MISFIT_LEVEL) / np.sqrt(unit_count), MIN_MISFIT_DISTANCE):
        return []
    has_boundary = model.is_at_boundary.any() and not model.hurdles.parts
    advice = "hurdle='ordered'" if has_boundary else "more terms"
    return [
        f"The data reject this fit: its cumulative probabilities are off by up to {distance:.2f} "
        f"(Kolmogorov-Smirnov, p < {MISFIT_LEVEL}), so its effects can mislead. Try another "
        f"family, {advice}, or family='fractional-logit', which assumes no distribution."
    ]


def tabulate_influence(fitted: FittedModel, covariance: np.ndarray, exact: bool) -> pd.DataFrame:
    """Compute Cook's distance and DFBETAS for each independent unit."""
    codes, labels = fitted.model.units
    if (count := len(labels)) > MAX_EXACT_UNITS and exact:
        raise ValueError(f"exact=True needs {count:,} refits; the limit is {MAX_EXACT_UNITS:,}.")
    refit_count = count if exact or has_refitted_jackknife(fitted.model) else MIN_INFLUENCE_REFITS
    scores = delete_units(fitted, codes, np.ones(count), refit_count)
    errors = np.sqrt(np.diag(covariance))
    to_dfbetas = fitted.inverse_information @ fitted.basis.T / np.where(errors > 0, errors, np.inf)
    precision = np.linalg.pinv(covariance / np.outer(errors, errors).clip(1e-300), hermitian=True)
    metric = to_dfbetas @ precision @ to_dfbetas.T / len(errors)
    table = pd.DataFrame(scores @ to_dfbetas, labels, [*map(": ".join, fitted.terms)], copy=False)
    table.insert(0, "cooks_distance", compute_quadratic_forms(scores, metric, scores))
    return table


def tabulate_qq(fitted: FittedModel) -> pd.DataFrame:
    """Return `expected` and `observed` residuals, with a pointwise 95% band: `lower`, `upper`."""
    residuals, nobs = compute_quantile_residuals(fitted, seed=0), fitted.model.nobs
    order = np.argsort(residuals)
    weights = fitted.model.weights[order]
    probabilities = (np.cumsum(weights) - weights / 2) / weights.sum()
    expected = ndtri(probabilities)
    # Evenly spaced values keep every point of a sparse tail.
    kept = np.unique(expected.searchsorted(np.linspace(expected[0], expected[-1], MAX_QQ_POINTS)))
    ranks = probabilities[kept] * nobs + 0.5
    lower, upper = ndtri(betaincinv(ranks, nobs + 1 - ranks, [[0.025], [0.975]]))
    points = {"expected": expected[kept], "observed": residuals[order[kept]]}
    return pd.DataFrame(points).assign(lower=lower, upper=upper)


def compute_densities(fitted: FittedModel, by: str | None, bin_count: int) -> dict[str, Densities]:
    """Compute a panel for each value of `by`, or one for all rows."""
    panel_rows = {"": np.arange(len(fitted.model.y))}
    if by is not None:
        values = get_column(fitted.model.data, by)
        panel_rows = {f"{by}: {key}": rows for key, rows in values.groupby(values).indices.items()}
    if len(panel_rows) > MAX_PANELS:
        raise ValueError(f"by={by!r} has {len(panel_rows):,} values; the limit is {MAX_PANELS}.")
    return {title: _compute_panel(fitted, rows, bin_count) for title, rows in panel_rows.items()}


def _compute_panel(fitted: FittedModel, rows: np.ndarray, bin_count: int) -> Densities:
    """Return the histogram's heights and edges for `rows`, the fitted density, and the masses.

    The masses have a row for each boundary, with the data's share and then the fit's.
    """
    model, count = fitted.model, DENSITY_SAMPLE_ROWS
    is_boundary, weights = model.is_at_boundary, model.weights[rows] / model.weights[rows].sum()
    margin = 0.15 * np.ptp(model.y)
    low = max(model.censor[0] or 0, model.y.min() - margin)
    high = min(model.censor[1] or 1, model.y.max() + margin)
    inside_weights = weights * ~is_boundary[:, rows].any(axis=0)
    counts, edges = np.histogram(model.y[rows], bin_count, (low, high), weights=inside_weights)
    grid = np.linspace(low, high, DENSITY_GRID_SIZE)
    # The cdf is averaged over a systematic sample of the rows, and over the random intercept.
    distributions = predict_distributions(fitted).take_rows(rows)
    order = np.lexsort(distributions.eta[::-1])
    sample = order[np.searchsorted(np.cumsum(weights[order]), (np.arange(count) + 0.5) / count)]
    intercepts = fitted.random_sd * ndtri(generate_quasi_random(count))
    tails = distributions.take_rows(sample).shift_location(intercepts).compute_tails(grid[:, None])
    cdf, midpoints = tails[0].mean(axis=1), (grid[1:] + grid[:-1]) / 2
    curve = pd.Series(np.diff(cdf) / np.diff(grid), midpoints, name=fitted.family.name)
    labels = [f"≤ {low:g}" if low else "= 0", f"≥ {high:g}" if high < 1 else "= 1"]
    masses = {"observed": is_boundary[:, rows] @ weights, "fitted": [cdf[0], 1 - cdf[-1]]}
    return counts / np.diff(edges), edges, curve, pd.DataFrame(masses, labels)


def generate_quasi_random(count: int) -> np.ndarray:
    """Generate the golden-ratio sequence, which fills (0, 1) evenly without a seed."""
    return (0.5 + np.arange(count) * _GOLDEN_RATIO_CONJUGATE) % 1
