"""Owczarczuk's 160,000 fits beside SciPy and R, and how the smoothed estimators scale."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from harness import Comparison, measure_cpu_seconds, measure_first_call, measure_scaling, run_r
from scipy.optimize import minimize
from scipy.special import ndtr

import analysis as an
from analysis.papers.owczarczuk2015.design import draw_arrays

DESIGN = {
    "sizes": [500, 1500, 3000, 4500],
    "shares": [0.2, 0.4, 0.5, 0.6, 0.8],
    "taus": [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8],
}
REPLICATIONS, PENALTY = 1000, 80
JOB = "Owczarczuk's design, 160,000 fits"

# Both peers search over the two angles of a unit vector, get the analytic gradient, and start each
# fit from the previous solution.
R_FITS = """
to_unit_vector <- function(a) c(sin(a[1]), cos(a[1]) * cos(a[2]), cos(a[1]) * sin(a[2]))
compute_loss <- function(a, x, y, threshold, mu, tau) {
  k <- pnorm(x %*% to_unit_vector(a))
  mu * (mean(k) - tau)^2 - mean((y - threshold) * k)
}
compute_gradient <- function(a, x, y, threshold, mu, tau) {
  b <- to_unit_vector(a); t <- x %*% b
  multiplier <- if (mu > 0) 2 * mu * (mean(pnorm(t)) - tau) else 0
  g <- drop(crossprod(x, (multiplier + threshold - y) * dnorm(t))) / length(y)
  c(sum(g * to_unit_vector(a + c(pi / 2, 0))), g[3] * b[2] - g[2] * b[3])
}
fit_sample <- function(rows) {
  x <- cbind(1, rows$x1, rows$x2)
  b <- qr.solve(x, rows$y - 0.5)
  a <- c(asin(b[1] / sqrt(sum(b^2))), atan2(b[3], b[2]))
  sapply(c(0, taus$tau), function(tau) {
    a <<- optim(a, compute_loss, compute_gradient, x = x, y = rows$y,
                threshold = (tau == 0) / 2, mu = 80 * (tau > 0), tau = tau,
                method = "BFGS", control = control)$par
    tan(a[2])
  })
}
parts <- split(samples, samples$sample)
result <- list(seconds = cpu(ratios <- unlist(lapply(parts, fit_sample))), ratios = unname(ratios))
"""


def draw_samples(replications):
    """Draw the samples that `tau_study` fits first, in the order of its rows."""
    generators = [np.random.default_rng([0, index]) for index in range(replications)]
    return [
        draw_arrays(an.BinaryDesign(share=share), rng, rows)
        for rows, share in product(DESIGN["sizes"], DESIGN["shares"])
        for rng in generators
    ]


def to_unit_vector(latitude, longitude):
    radius = np.cos(latitude)
    return np.array([np.sin(latitude), radius * np.cos(longitude), radius * np.sin(longitude)])


def compute_loss_and_gradient(angles, x, y, tau):
    threshold, penalty = (0, PENALTY) if tau else (0.5, 0)
    b = to_unit_vector(*angles)
    t = b @ x
    kernel = ndtr(t)
    excess = kernel.mean() - tau
    residuals = 2 * penalty * excess + threshold - y
    g = x @ (residuals * np.exp(-t * t / 2)) / (y.size * np.sqrt(2 * np.pi))
    gradient = [g @ to_unit_vector(angles[0] + np.pi / 2, angles[1]), g[2] * b[1] - g[1] * b[2]]
    return penalty * excess**2 - (y - threshold) @ kernel / y.size, np.array(gradient)


def fit_with_scipy(replications, tolerance=None):
    ratios = []
    for x, y in draw_samples(replications):
        b = np.linalg.solve(x @ x.T, x @ (y - 0.5))
        angles = [np.arcsin(b[0] / np.linalg.norm(b)), np.arctan2(b[2], b[1])]
        for tau in [0, *DESIGN["taus"]]:
            angles = minimize(
                compute_loss_and_gradient, angles, (x, y, tau), "BFGS", True, tol=tolerance
            ).x
            ratios.append(np.tan(angles[1]))
    return ratios


def fit_with_r(replications, control=""):
    samples = pd.concat(
        pd.DataFrame({"sample": index, "y": y, "x1": x[1], "x2": x[2]})
        for index, (x, y) in enumerate(draw_samples(replications))
    )
    result = run_r(
        [],
        f"control <- list({control})" + R_FITS,
        samples=samples,
        taus=pd.DataFrame({"tau": DESIGN["taus"]}),
    )
    return result or {"seconds": None, "ratios": None}


def simulate_factor_table(level_count, row_count=50_000):
    rng = np.random.default_rng(0)
    (x1, x2), level = rng.normal(size=(2, row_count)), rng.integers(level_count, size=row_count)
    index = x1 + x2 + rng.normal(0, 0.5, level_count)[level]
    y = index + rng.logistic(size=row_count) > 0
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "level": level})


def compare_level_counts():
    """Ten times the levels may cost three times the time, so the target ratio is a third."""

    def fit_table(data):
        return an.max_score("y ~ x1 + x2 + C(level)", data).tidy().loc["x2"]

    (few_seconds, few), (many_seconds, many) = (
        measure_cpu_seconds(partial(fit_table, simulate_factor_table(count)), repeats=2)
        for count in (15, 150)
    )
    return Comparison(
        "max_score with intervals, a factor of 150 levels, 50,000 rows",
        "the same with 15 levels",
        1 / 3,
        many_seconds,
        few_seconds,
        f"estimates {many.estimate:.2f} and {few.estimate:.2f}; each interval must hold 1",
        bool(many.lower < 1 < many.upper and few.lower < 1 < few.upper),
    )


def generate_comparisons():
    with an.workers(jobs=1):
        yield compare_level_counts()
        an.tau_study(**DESIGN, replications=2)
        seconds, study = measure_cpu_seconds(
            partial(an.tau_study, **DESIGN, replications=REPLICATIONS), 1
        )
    first_call = measure_first_call(f"an.tau_study(**{DESIGN}, replications=2)")

    # A peer is timed at its default tolerance, and its answers are checked at a strict one.
    def build_comparison(peer, replications, sample_seconds, peer_estimates, for_paper):
        if sample_seconds is None:
            return Comparison(JOB, peer, 10, seconds, None)
        estimates = study.estimates.query("replication < 2").to_numpy().ravel()
        max_difference = np.abs(estimates - peer_estimates).max()
        peer_seconds = sample_seconds * REPLICATIONS / replications
        return Comparison(
            JOB,
            peer,
            10,
            seconds,
            peer_seconds,
            agreement=f"{estimates.size} estimates differ by {max_difference:.1g} at most",
            agrees=bool(max_difference < 0.001),
            extrapolated=f"{160 * replications:,} fits, from every cell",
            first_call=first_call,
            paper_seconds=peer_seconds if for_paper else 0.0,
        )

    sample_seconds = measure_cpu_seconds(partial(fit_with_scipy, 10), 1)[0]
    yield build_comparison(
        "SciPy BFGS, analytic gradient", 10, sample_seconds, fit_with_scipy(2, 1e-8), False
    )
    sample_seconds = fit_with_r(5)["seconds"]
    peer_estimates = fit_with_r(2, "reltol = 1e-14, maxit = 1000")["ratios"]
    yield build_comparison(
        "R optim BFGS, analytic gradient", 5, sample_seconds, peer_estimates, True
    )


def simulate_table(rows, regressors=4, clusters=1000):
    """Simulate skewed, tied and binary regressors, and an error whose spread varies."""
    rng = np.random.default_rng(0)
    x = rng.standard_t(5, (rows, regressors))
    x[:, 1::4], x[:, 2::4], x[:, 3::4] = x[:, 1::4] > 0, x[:, 2::4].round(), np.abs(x[:, 3::4])
    index = x[:, 0] + (x[:, 1:] - x[:, 1:].mean(axis=0)).sum(axis=1) / regressors**0.5
    error = rng.logistic(size=rows) * (0.5 + np.abs(x[:, 0]) / 4)
    data = pd.DataFrame(x).add_prefix("x")
    formula = "y ~ " + " + ".join(data.columns)
    return formula, data.assign(y=index + error > 0.4, person=np.arange(rows) % clusters)


def make_fit_job(get_dimensions, method_name="tidy", **options):
    def prepare_job(size):
        formula, data = simulate_table(**get_dimensions(size))
        return lambda: getattr(an.max_score(formula, data, **options), method_name)()

    return prepare_job


def generate_scalings():
    def vary_rows(size):
        return {"rows": size}

    def vary_regressors(size):
        return {"rows": 20_000, "regressors": size}

    def vary_clusters(size):
        return {"rows": 200_000, "clusters": size}

    def prepare_tau_study(size):
        return partial(an.tau_study, sizes=[size], taus=[0.3, 0.5], replications=10)

    def prepare_coverage_study(size):
        return partial(an.coverage_study, {"t3": an.BinaryDesign(errors="t3")}, replications=size)

    bootstrap = {"intervals": "bootstrap", "draws": 99}
    with an.workers(jobs=1):
        yield measure_scaling("max_score, smoothed", make_fit_job(vary_rows), 100_000, "rows")
        yield measure_scaling(
            "max_score, balanced", make_fit_job(vary_rows, method="balanced"), 100_000, "rows"
        )
        yield measure_scaling(
            "max_score, smoothed, 20,000 rows", make_fit_job(vary_regressors), 5, "regressors"
        )
        yield measure_scaling(
            "max_score, clustered, 200,000 rows",
            make_fit_job(vary_clusters, cluster="person"),
            10_000,
            "clusters",
        )
        yield measure_scaling(
            "max_score, bootstrap-t", make_fit_job(vary_rows, **bootstrap), 10_000, "rows"
        )
        yield measure_scaling(
            "max_score and its plot", make_fit_job(vary_rows, "plot"), 10_000, "rows"
        )
        yield measure_scaling(
            "max_score and predict", make_fit_job(vary_rows, "predict"), 10_000, "rows"
        )
        yield measure_scaling("tau_study", prepare_tau_study, 20_000, "rows")
        yield measure_scaling("coverage_study", prepare_coverage_study, 10, "replications")
