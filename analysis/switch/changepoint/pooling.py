"""Partial pooling: each group has a common curve with an unknown probability, or else its own."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betainc, expit, logit

from analysis.switch.changepoint.likelihood import LEVEL_PRIOR
from analysis.switch.changepoint.posterior import (
    DRAW_COUNT,
    MAX_PASSES,
    GridFit,
    Posterior,
    ShapeGrid,
    compute_log_sum,
    contract_windows,
    draw_indices,
    make_uniforms,
    normalize,
)

LEVEL_NODE_COUNT = 8
# Quantiles of Beta(2, 1), under which any two groups have even odds of sharing the curve.
SHARING_PROBABILITIES = np.sqrt(np.linspace(0.1, 0.9, 5))


def pool_curves(fits: Sequence[GridFit], *, force: bool, share_shape: bool) -> list[Posterior]:
    """Compute the joint posterior. Draw i of every group belongs to the same joint draw.

    The groups share the levels, and with `share_shape` the width, skew and trend too. Levels are
    gridded as arcsin(sqrt(p)), in which their likelihood is nearly normal even at 0 and 1.
    """
    samples = [fit.sample for fit in fits]
    scales = [np.array([s.median_gap, s.bin_width, 1]) * s.unit for s in samples]
    median_gap, bin_width, unit = np.median(scales, axis=0)
    grid = ShapeGrid.from_scales(median_gap / unit, bin_width / unit)
    fixed = samples[0].fixed_levels
    windows = support = np.arcsin(np.sqrt(np.where(fixed < 0, [[0], [1]], fixed)))
    fractions = (np.indices([LEVEL_NODE_COUNT] * 2).reshape(2, -1).T + 0.5) / LEVEL_NODE_COUNT
    for _ in range(MAX_PASSES):
        angles = windows[0] + (windows[1] - windows[0]) * fractions
        a, b = angles.T
        powers = np.column_stack([np.ones(len(a)), a, b, a * a, a * b, b * b])
        cell_edges = np.sin(np.linspace(windows[0], windows[1], LEVEL_NODE_COUNT + 1)) ** 2
        cell_priors = np.diff(betainc(LEVEL_PRIOR, LEVEL_PRIOR, cell_edges), axis=0)
        level_prior = np.outer(*np.where(fixed < 0, cell_priors, 1 / LEVEL_NODE_COUNT).T).ravel()
        common, prior = list(fits), level_prior[None]
        if share_shape:
            common = [GridFit(f.sample, f.edges, grid, f.power, unit / f.sample.unit) for f in fits]
            prior = level_prior * np.exp(grid.log_prior)
        # Each group's Bayes factor of the common curve against its own: (shape, level node).
        log_factors = [
            compute_log_sum(_expand_likelihood(shared, share_shape) @ powers.T, 1)
            - compute_log_sum(own.log_masses.ravel(), 0)
            for shared, own in zip(common, fits, strict=True)
        ]
        log_joint = np.log(prior) + sum(
            f[None] if force else _compute_log_mixture(f) for f in log_factors
        )
        log_masses = compute_log_sum(log_joint, 0)
        weights = normalize(compute_log_sum(log_masses, 0))
        moments = np.array([weights @ angles, weights @ angles**2])
        windows, converged = contract_windows(windows, support, np.array(LEVEL_NODE_COUNT), moments)
        is_resolved = bool(converged.all())
        if share_shape:
            size = sum(fit.power * fit.sample.size for fit in fits)
            grid, shapes_converged, _ = grid.contract(compute_log_sum(log_masses, 1), size)
            is_resolved &= shapes_converged
        if is_resolved:
            break

    # Outside the windows no group has the common curve. That is one more outcome to draw.
    log_unshared = compute_log_sum(len(fits) * np.log1p(-SHARING_PROBABILITIES), 0)
    log_outside = -np.inf if force else log_unshared + np.log(max(1 - prior.sum(), 1e-300))
    drawn = draw_indices(normalize(np.append(log_joint, log_outside)), make_uniforms(1)[0])
    sharing_nodes, shape_nodes, level_nodes = np.unravel_index(
        drawn % log_joint.size, log_joint.shape
    )
    log_odds = np.inf if force else logit(SHARING_PROBABILITIES)[sharing_nodes]
    memberships = expit(log_odds + np.array(log_factors)[:, shape_nodes, level_nodes])
    memberships *= drawn < log_joint.size
    any_other = 1 - np.prod(1 - memberships + 1e-12, axis=0) / (1 - memberships + 1e-12)
    # The streams follow the data's order, so that the groups' labels cannot change a result.
    streams = np.argsort(np.argsort([own.log_masses.max() for own in fits]))
    _, first_draws, pairs = np.unique(drawn % log_masses.size, True, True)
    posteriors = []
    for own, shared, membership, others, stream in zip(
        fits, common, memberships, any_other, streams, strict=True
    ):
        uniforms = make_uniforms(2 * stream + 2)
        coefficients = _expand_likelihood(shared, share_shape)[shape_nodes[first_draws]]
        log_values = (coefficients @ powers[level_nodes[first_draws], :, None])[..., 0]
        conditional = np.exp(log_values - log_values.max(axis=1, keepdims=True))
        conditional /= conditional.sum(axis=1, keepdims=True)
        masses = np.zeros((len(prior), conditional.shape[1]))
        weights = np.bincount(pairs, membership)[:, None] / DRAW_COUNT
        np.add.at(masses, shape_nodes[first_draws], weights * conditional)
        indices = conditional.cumsum().searchsorted(pairs + uniforms[0]) % masses.shape[1]
        nodes, cells = np.divmod(shape_nodes * masses.shape[1] + indices, len(own.locations))
        shapes = shared.place_shapes(nodes, cells, uniforms[1:])
        curves = np.where(
            (uniforms[3] < membership)[:, None],
            np.hstack([shapes, np.sin(angles[level_nodes]) ** 2]),
            own.draw_curves(2 * stream + 3),
        )
        location_masses = shared.sum_locations(masses.reshape(own.masses.shape))
        location_masses += (1 - membership.mean()) * own.sum_locations(own.masses)
        pooled_weight = float(np.clip(membership @ others / DRAW_COUNT, 0, 1))
        posteriors.append(Posterior(own.edges, location_masses, curves, pooled_weight))
    return posteriors


def _compute_log_mixture(log_factors: np.ndarray) -> np.ndarray:
    """Compute log(1 - s + s * factor) for each sharing probability s, on a new first axis."""
    peak, sharing = np.maximum(log_factors, 0), SHARING_PROBABILITIES[:, None, None]
    return peak + np.log((1 - sharing) * np.exp(-peak) + sharing * np.exp(log_factors - peak))


def _expand_likelihood(fit: GridFit, share_shape: bool) -> np.ndarray:
    """Expand log(prior x likelihood) in the levels' angles, as terms in 1, a, b, aa, ab, bb.

    The result has shape (shape_count, cell_count, 6). Without `share_shape` the shapes join the
    cells on the second axis, and their prior is included.
    """
    a, b = np.arcsin(np.sqrt(fit.levels))
    slopes = 2 * np.sqrt(fit.levels * (1 - fit.levels))
    gradient_a, gradient_b = fit.score * slopes
    curvatures = fit.information[::2] * slopes**2 - fit.score * (2 - 4 * fit.levels)
    (aa, bb), ab = curvatures, fit.information[1] * slopes.prod(axis=0)
    linear_a, linear_b = gradient_a + aa * a + ab * b, gradient_b + ab * a + bb * b
    constant = fit.log_likelihood + fit.log_location_prior
    constant -= ((gradient_a + linear_a) * a + (gradient_b + linear_b) * b) / 2
    if not share_shape:
        constant += fit.grid.log_prior
    coefficients = np.stack([constant, linear_a, linear_b, -aa / 2, -ab, -bb / 2], axis=-1)
    return coefficients if share_shape else coefficients.reshape(1, -1, 6)
