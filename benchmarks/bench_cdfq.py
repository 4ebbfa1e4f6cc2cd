"""CDF-quantile regression beside R's cdfquantreg, betareg and glmmTMB, and how its cost grows."""

import os
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    RELEASE,
    Comparison,
    measure_cpu_seconds,
    measure_first_call,
    measure_scaling,
    run_r,
    run_release,
)
from scipy.special import expit, logit

import analysis as an
from analysis.cdfq.batch import fit_samples
from analysis.cdfq.families.registry import FAMILIES
from analysis.core.exceptions import DataUnavailable

ESTIMATOR_FAMILIES = [
    *(f"arcsinh-{child}" for child in ("burr8", "cauchy", "t2")),
    *(f"burr8-{child}" for child in ("burr7", "burr8", "cauchy", "t2")),
    *(f"logit-{child}" for child in ("burr8", "cauchy", "logistic", "t2")),
    *(f"t2-{child}" for child in ("burr7", "burr8", "cauchy", "t2")),
]
OUTLIER_FAMILIES = ["logit-logistic", "t2-t2", "t2-cauchy", "t2-burr8"]
OUTLIERS = [0.99, 0.999, 0.9999, 0.01, 0.001, 0.0001]
SAMPLES = 10_000

FIRST_FIT = """
import pandas as pd
an.cdf_quantile("y ~ x | x", pd.DataFrame({"y": [.2, .5, .3, .9, .6, .7], "x": [0, 0, 0, 1, 1, 1]}))
"""
R_STUDY = """
samples <- split(data, data$sample)
fit_sample <- function(s) {
  name <- strsplit(s$family[1], "-")[[1]]
  tryCatch(unname(coef(suppressWarnings(cdfquantreg(y ~ 1 | 1, name[1], name[2], data = s)))),
           error = function(e) c(NA, NA))
}
invisible(lapply(samples[1:5], fit_sample))
seconds <- cpu(estimates <- t(sapply(samples, fit_sample)))
beta <- 0
if (require("betareg", quietly = TRUE)) {
  subset <- samples[round(seq(1, length(samples), length.out = 15))]
  beta <- cpu(for (s in subset) try(suppressWarnings(betareg(y ~ 1, data = s)), silent = TRUE)) / 15
}
result <- list(per_fit = seconds / length(samples), beta = beta, estimates = estimates)
"""
# The same code times a report under the present package and under the release.
REPORT = """
import subprocess, sys, tempfile
with tempfile.TemporaryDirectory() as directory:
    data.to_csv(f"{directory}/data.csv", index=False)
    command = [sys.executable, "-m", "analysis", "your_proportions", "--jobs", "1"]
    command += ["-p", "data", "data.csv", "-p", "formula", "y ~ x + site", *OPTIONS]
    seconds, _ = measure_cpu_seconds(
        lambda: subprocess.run(command, cwd=directory, check=True, capture_output=True), repeats=1
    )
    from pathlib import Path
    table = pd.read_csv(next(Path(directory).rglob("your_proportions/coefficients.csv")))
result = {"seconds": seconds, "estimates": table.estimate.tolist()}
"""


def simulate_sites(rows, level_count, subject_sd=0.0, family="beta"):
    """Simulate a slope, a factor, and subjects with ten rows each."""
    generator, subject = np.random.default_rng(0), np.arange(rows) // 10
    x, site = generator.normal(size=rows), generator.integers(level_count, size=rows)
    location = 0.3 + 0.4 * x + generator.normal(0, 0.3, level_count)[site]
    location += generator.normal(0, subject_sd, rows)[subject]
    parameters = (expit(location), 12) if family == "beta" else (location, 0.4)
    y = an.distribution(family).rvs(*parameters, random_state=generator).clip(1e-6, 1 - 1e-6)
    return pd.DataFrame({"y": y, "x": x, "site": [f"s{k:03}" for k in site], "subject": subject})


def simulate_data(rows, regressors=2, subject_rows=5):
    generator = np.random.default_rng(rows)
    x = generator.normal(size=(rows, regressors))
    subject = np.arange(rows) // subject_rows
    mu = 0.5 + 0.3 * x[:, 0] - 0.2 * x[:, 1] + generator.normal(0, 0.4, rows)[subject]
    y = an.distribution("t2-t2").rvs(mu, np.exp(-0.4 + 0.2 * x[:, 0]), random_state=generator)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, subject=subject)


def fit_with_errors(formula, data, **options):
    """Fit, and compute the covariance, which is otherwise deferred to its first use."""
    fit = an.cdf_quantile(formula, data, **options)
    assert np.isfinite(fit.covariance).all()
    return fit


def compare_fit(job, target, formula, data, repeats, first_call=None):
    ours, fit = measure_cpu_seconds(partial(fit_with_errors, formula, data), repeats=10 * repeats)
    code = f"""
    time_fit <- function(i) cpu(fit <<- cdfquantreg({formula}, "t2", "t2", data = data))
    times <- sapply(1:{repeats}, time_fit)
    result <- list(seconds = min(times), llf = as.numeric(logLik(fit)), coef = unname(coef(fit)))
    """
    if (peer := run_r(["cdfquantreg"], code, data=data)) is None:
        return Comparison(job, "cdfquantreg", target, ours, None, first_call=first_call)
    difference, llf_gain = np.abs(fit.params - peer["coef"]).max(), fit.llf - peer["llf"]
    agreement = (
        f"coefficients within {difference:.0e}; our log-likelihood less theirs is {llf_gain:.0e}"
    )
    agrees = bool(difference < 1e-3 and llf_gain > -1e-6)
    return Comparison(
        job, "cdfquantreg", target, ours, peer["seconds"], agreement, agrees, first_call=first_call
    )


def compare_beta(job, peer_name, target, call, formula, data, tolerance, **options):
    """Time a beta regression beside `call` in R. Compare the location's coefficients."""
    run = partial(fit_with_errors, formula, data, family="beta", **options)
    ours, fit = measure_cpu_seconds(run)
    code = f"""
    seconds <- cpu(fit <- {call})
    location <- if (inherits(fit, "betareg")) coef(fit, "mean") else fixef(fit)$cond
    result <- list(seconds = seconds, location = unname(location))
    """
    if (peer := run_r([peer_name], code, data=data)) is None:
        return Comparison(job, peer_name, target, ours, None)
    difference = np.abs(fit.params["location"] - peer["location"]).max()
    agreement = f"location coefficients within {difference:.0e}"
    return Comparison(
        job, peer_name, target, ours, peer["seconds"], agreement, bool(difference < tolerance)
    )


def compare_levels():
    """Ten times the levels may cost three times as much, which is a ratio of a third."""
    (few, _), (many, fit) = (
        measure_cpu_seconds(partial(fit_with_errors, "y ~ x + site", data))
        for data in (simulate_sites(50_000, count, family="t2-t2") for count in (49, 490))
    )
    slope, error = fit.params["location", "x"], fit.bse["location", "x"]
    agreement = f"slope {slope:.3f} for a true 0.4"
    job, peer = "CDF-quantile: 490 levels, 50,000 rows", "the same with 49 levels"
    return Comparison(job, peer, 0.33, many, few, agreement, bool(abs(slope - 0.4) < 4 * error))


def compare_report(job, data, *options):
    code = f"OPTIONS = {options!r}{REPORT}"
    namespace = {"data": data, "pd": pd, "measure_cpu_seconds": measure_cpu_seconds}
    exec(code, namespace)
    job, ours = f"`your_proportions`, {job}", namespace["result"]
    if (peer := run_release(code, data=data)) is None:
        return Comparison(job, RELEASE, 5, ours["seconds"], None)
    difference = np.abs(np.subtract(ours["estimates"], peer["estimates"])).max()
    agreement = f"the best family's coefficients within {difference:.0e}"
    return Comparison(
        job, RELEASE, 5, ours["seconds"], peer["seconds"], agreement, bool(difference < 1e-4)
    )


def generate_user_comparisons():
    # glmmTMB uses Laplace's approximation, so its third decimal differs.
    call = "glmmTMB(y ~ x + (1 | subject), data, family = beta_family())"
    job, data = (
        "Beta: random intercept, 50,000 rows, 5,000 subjects",
        simulate_sites(50_000, 1, 0.5),
    )
    yield compare_beta(job, "glmmTMB", 40, call, "y ~ x", data, 5e-3, random_intercept="subject")
    if (path := Path(os.environ.get("ANALYSIS_DATA_DIR", ""), "slider_inferences.csv")).is_file():
        formula, data = "y ~ instruction + inference * type", pd.read_csv(path)
        call = f"glmmTMB({formula} + (1 | id), data, family = ordbeta())"
        job = "Ordered beta: random intercept, slider data, ours with the cluster jackknife"
        options = {"hurdle": "ordered", "random_intercept": "id"}
        yield compare_beta(job, "glmmTMB", 20, call, formula, data, 5e-3, **options)
    job, formula = "Beta: 150 levels, 50,000 rows", "y ~ x + site"
    call = f"betareg({formula}, data)"
    yield compare_beta(job, "betareg", 100, call, formula, simulate_sites(50_000, 150), 1e-5)
    yield compare_levels()
    data, options = simulate_sites(50_000, 2, 0.5), ("-p", "random_intercept", "subject")
    yield compare_report("random intercept, 50,000 rows", data, *options)
    yield compare_report("200 levels, 5,000 rows", simulate_sites(5000, 200, family="t2-t2"))


def compare_study(job, run, samples, families, first_call=None):
    """Time the whole study, sampling included, against R's time per fit on `samples`."""
    run(samples=10)
    ours, table = measure_cpu_seconds(lambda: run(samples=SAMPLES), repeats=1)
    job = f"{job}, {len(table):,} fits"
    data = pd.concat(
        pd.DataFrame({"sample": number, "family": name, "y": y})
        for number, (name, y) in enumerate(samples)
    )
    if (peer := run_r(["cdfquantreg"], R_STUDY, data=data)) is None:
        return Comparison(job, "cdfquantreg", 300, ours, None, first_call=first_call)
    differences, llf_gains = [], []
    for (name, y), estimates in zip(samples, peer["estimates"], strict=True):
        family, logit_y = FAMILIES[name], logit(y)
        our_estimates = fit_samples(family, family.child.compute_quantile(logit_y)[None])[0]
        peer_estimates = pd.to_numeric(estimates, errors="coerce")
        differences.append(np.abs(our_estimates - peer_estimates).max())
        llf, peer_llf = (
            family.compute_log_density(logit_y, eta).sum()
            for eta in (our_estimates, peer_estimates)
        )
        llf_gains.append(llf - peer_llf)
    return Comparison(
        job,
        "cdfquantreg",
        300,
        ours,
        peer["per_fit"] * len(table),
        f"median gap in estimates {np.nanmedian(differences):.0e}; R's likelihood is higher in "
        f"{np.sum(np.array(llf_gains) < -1e-6)} of {len(llf_gains)} samples",
        bool(np.nanmedian(differences) < 1e-3 and np.nanmin(llf_gains) > -1e-6),
        extrapolated=f"{len(samples)} fits",
        # The paper fits the beta as well, for which R has betareg.
        paper_seconds=len(table) * (peer["per_fit"] + peer["beta"] / len(families)),
        first_call=first_call,
    )


def generate_comparisons():
    try:
        ipcc, label = an.load("ipcc").query("mid == 1 and high == 0"), "IPCC fit"
    except DataUnavailable:
        ipcc = simulate_data(1338).assign(probm=lambda t: t.y, valence=lambda t: 1 * (t.x0 > 0))
        label = "simulated stand-in for the IPCC fit"
    generator = np.random.default_rng(0)
    with an.workers(jobs=1):
        first_seconds = measure_first_call(FIRST_FIT)
        formula = "probm ~ valence | valence"
        yield compare_fit(f"CDF-quantile: {label}", 20, formula, ipcc, 10, first_call=first_seconds)
        yield compare_fit(
            "CDF-quantile: 100,000 rows", 100, "y ~ x0 + x1 | x0", simulate_data(100_000), 1
        )

        # R takes y itself, so draws that round to 0 or 1 are moved just inside.
        samples = [
            (name, an.distribution(name)(0, 1.5).rvs(size, generator).clip(1e-12, 1 - 1e-12))
            for name, size, _ in product(ESTIMATOR_FAMILIES, (20, 100, 200), range(2))
        ]
        run = partial(an.estimator_study, ESTIMATOR_FAMILIES)
        first_seconds = measure_first_call("an.estimator_study(['t2-t2'], samples=10)")
        job = "CDF-quantile: estimator study"
        yield compare_study(job, run, samples, ESTIMATOR_FAMILIES, first_call=first_seconds)

        samples = []
        cases = [(0, 0.5), *product((1, 3, 5), OUTLIERS)]
        for name, size, (count, outlier) in product(OUTLIER_FAMILIES, (40, 100), cases[::2]):
            y = np.sort(expit(generator.normal(0, 1.5, size)))[:: -1 if outlier > 0.5 else 1]
            samples.append((name, np.r_[[outlier] * count, y[count:]]))
        run = partial(an.outlier_study, OUTLIER_FAMILIES, outliers=OUTLIERS)
        yield compare_study("CDF-quantile: outlier study", run, samples, OUTLIER_FAMILIES)
        yield from generate_user_comparisons()


def generate_scalings():
    formula = "y ~ x0 + x1 | x0"

    def prepare_fit(**options):
        return lambda rows: partial(fit_with_errors, formula, simulate_data(rows), **options)

    def prepare_method(method, **options):
        return lambda rows: partial(
            method, an.cdf_quantile(formula, simulate_data(rows), **options)
        )

    def prepare_hurdle_fit(rows, hurdle="both"):
        data = simulate_data(rows).assign(y=lambda table: table.y.round(1))
        return partial(fit_with_errors, formula, data, hurdle=hurdle)

    def prepare_wide_fit(count):
        terms = " + ".join(f"x{k}" for k in range(count))
        return partial(fit_with_errors, f"y ~ {terms}", simulate_data(20_000, count))

    def prepare_mixed_fit(subjects, subject_rows):
        data = simulate_data(subjects * subject_rows, subject_rows=subject_rows)
        return partial(fit_with_errors, formula, data, random_intercept="subject")

    def prepare_lr_test(rows):
        data = simulate_data(rows)
        return partial(an.lr_test, an.cdf_quantile("y ~ x0", data), an.cdf_quantile(formula, data))

    def prepare_distribution(rows):
        distribution = an.distribution("cauchit-burr8")(0.3, 0.7)
        y = np.linspace(0.001, 0.999, rows)
        return lambda: (distribution.logpdf(y), distribution.cdf(y), distribution.ppf(y))

    by_rows = {
        "cdf_quantile": (prepare_fit(), 30_000),
        "cdf_quantile, beta": (prepare_fit(family="beta"), 20_000),
        "cdf_quantile, skewed family": (prepare_fit(family="t2-t2-outer-w"), 5000),
        "cdf_quantile, censored": (prepare_fit(censor=(0.1, 0.9)), 20_000),
        "cdf_quantile, hurdles and tied answers": (prepare_hurdle_fit, 20_000),
        "cdf_quantile, ordered hurdles": (partial(prepare_hurdle_fit, hurdle="ordered"), 20_000),
        "cdf_quantile, clustered": (prepare_fit(cluster="subject"), 20_000),
        "compare_families": (
            lambda n: partial(an.compare_families, formula, simulate_data(n)),
            3000,
        ),
        "Proportions: predict": (
            prepare_method(lambda fit: fit.predict(quantiles=[0.1, 0.9])),
            20_000,
        ),
        "Proportions: predict_parameters": (
            prepare_method(lambda fit: fit.predict_parameters()),
            5000,
        ),
        "Proportions: effects": (prepare_method(lambda fit: fit.effects()), 20_000),
        "Proportions: effects on the mean": (
            prepare_method(lambda fit: fit.effects(statistic="mean")),
            500,
        ),
        "Proportions: residuals": (prepare_method(lambda fit: fit.residuals()), 20_000),
        "Proportions: influence": (prepare_method(lambda fit: replace(fit).influence()), 20_000),
        "Proportions: 50 bootstrap draws": (
            prepare_method(lambda fit: fit.bootstrap(draws=50)),
            5000,
        ),
        "Proportions: plot": (prepare_method(lambda fit: fit.plot()), 20_000),
        "lr_test": (prepare_lr_test, 20_000),
        # Both sizes exceed the CPU cache. Across its size, SciPy's own `norm` takes over 30 times.
        "distribution: logpdf, cdf, ppf": (prepare_distribution, 200_000),
        "squeeze": (lambda n: partial(an.squeeze, simulate_data(n).y), 50_000),
    }
    with an.workers(jobs=1):
        for job, (prepare, rows) in by_rows.items():
            yield measure_scaling(job, prepare, rows, "rows")
        yield measure_scaling("cdf_quantile, 20,000 rows", prepare_wide_fit, 10, "regressors")
        job = "cdf_quantile, random intercept"
        yield measure_scaling(job, lambda n: prepare_mixed_fit(n, 5), 500, "subjects")
        yield measure_scaling(
            f"{job}, 20 subjects", lambda n: prepare_mixed_fit(20, n), 100, "rows a subject"
        )
        yield measure_scaling(
            "shape_measures",
            lambda n: partial(an.shape_measures, "t2-cauchy", np.linspace(-5, 5, n), 1),
            2000,
            "points",
        )
        for run in (an.estimator_study, an.outlier_study):
            yield measure_scaling(
                run.__name__,
                lambda n, run=run: partial(run, ["arcsinh-t2", "beta"], samples=n),
                200,
                "samples",
            )
