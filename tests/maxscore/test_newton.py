import numpy as np
import pytest
from scipy import optimize, stats

import analysis as an
from analysis.maxscore import newton
from analysis.maxscore.newton import ScoreData, ScoreSpec
from analysis.papers.owczarczuk2015.design import draw_arrays

SPECS = [
    ScoreSpec(1.0),
    ScoreSpec(0.4, 0.3, kernel_order=4),
    ScoreSpec(1.0, 0.0, 0.3, 80.0),
    ScoreSpec(0.5, 0.0, 0.5, 80.0, 4),
]


def build_data(columns, y, weights, norm_mask):
    return ScoreData(y, weights, norm_mask, columns)


def compute_reference_score(beta, columns, y, weights, norm_mask, spec):
    beta = np.where(norm_mask > 0, beta / np.linalg.norm(norm_mask * beta), beta)
    t = beta @ columns / spec.bandwidth
    kernel = stats.norm.cdf(t) + (spec.kernel_order == 4) * t * stats.norm.pdf(t) / 2
    penalty = spec.penalty * (weights @ kernel - spec.tau) ** 2
    return weights @ ((y - spec.threshold) * kernel) - penalty


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    columns, y = draw_arrays(an.BinaryDesign(share=0.4), rng, 1500)  # several blocks of rows
    return columns, y, rng.dirichlet(np.full(y.size, 5.0))


@pytest.mark.parametrize("order", [2, 4])
def test_kernel_and_derivatives_match_scipy(order):
    t, kernel = np.linspace(-40, 40, 8001), np.empty((3, 8001))
    spec = ScoreSpec(1.0, kernel_order=order)
    newton.evaluate_score(build_data(t[None], t * 0, t * 0, np.ones(1)), np.ones(1), spec, kernel)
    density = stats.norm.pdf(t)
    expected = {
        2: [stats.norm.cdf(t), density, -t * density],
        4: [
            stats.norm.cdf(t) + t * density / 2,
            (3 - t**2) * density / 2,
            (t**3 - 5 * t) * density / 2,
        ],
    }
    np.testing.assert_allclose(kernel, expected[order], rtol=0, atol=1e-12)


@pytest.mark.parametrize("norm_mask", [(1.0, 1.0, 1.0), (0.0, 1.0, 1.0), (0.0, 1.0, 0.0)])
@pytest.mark.parametrize("spec", SPECS)
def test_maximum_matches_scipy_bfgs(sample, spec, norm_mask):
    norm_mask, beta = np.array(norm_mask), np.array([0.0, 0.9, 0.3])
    expected = optimize.minimize(
        lambda beta: -compute_reference_score(beta, *sample, norm_mask, spec),
        beta,
        method="BFGS",
        tol=1e-9,
    )
    value, converged = newton.maximize_newton(build_data(*sample, norm_mask), beta, spec)
    assert converged
    assert value == pytest.approx(-expected.fun, abs=1e-6)
    assert compute_reference_score(beta, *sample, norm_mask, spec) >= -expected.fun - 1e-11
    scaled = np.where(
        norm_mask > 0, expected.x / np.linalg.norm(norm_mask * expected.x), expected.x
    )
    np.testing.assert_allclose(beta, scaled, atol=1e-4)


@pytest.mark.parametrize("spec", SPECS)
def test_curvature_at_a_maximum_matches_finite_differences(sample, spec):
    norm_mask, beta = np.array([0.0, 1.0, 1.0]), np.array([0.0, 0.9, 0.3])
    newton.maximize_newton(build_data(*sample, norm_mask), beta, spec)
    kernel = np.empty((3, 1500))
    kernel_mean = newton.evaluate_score(build_data(*sample, norm_mask), beta, spec, kernel)[1]
    curvature = newton.compute_derivatives(
        build_data(*sample, norm_mask), beta, spec, kernel_mean, kernel
    )[2]
    for step in 1e-4 * np.array([[1, 0, 0], [0, beta[2], -beta[1]], [1, beta[2], -beta[1]]]):
        low, middle, high = (
            compute_reference_score(beta + i * step, *sample, norm_mask, spec) for i in (-1, 0, 1)
        )
        assert step @ curvature @ step == pytest.approx(2 * middle - low - high, rel=1e-3)


def test_score_without_a_finite_maximum_does_not_converge(sample):
    columns, y, weights = sample
    norm_mask, beta = np.array([0.0, 1.0, 1.0]), np.array([0.0, 1.0, 1.0])
    assert not newton.maximize_newton(
        build_data(columns, y * 0, weights, norm_mask), beta, ScoreSpec(1.0)
    )[1]
