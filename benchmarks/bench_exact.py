"""The exact maximum score search, compared with a tabu search and a mixed-integer solver.

Run as a script, it measures the coverage of the reshaped bootstrap, or solves the public data sets:

    python benchmarks/bench_exact.py coverage [REPLICATIONS [DESIGN ...]]
    python benchmarks/bench_exact.py reach
"""

import ctypes
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import RELEASE, Comparison, measure_cpu_seconds, measure_scaling
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from threadpoolctl import threadpool_limits

import analysis as an
from analysis.maxscore.exact import reshaped_bootstrap, search

TIMEOUT_SECONDS = 10
DEFAULT_TIME_LIMIT = 60
SWISS_OPTIMUM = 623
COEFFICIENT_BOUND = 10  # the peers need bounds on the coefficients, and the first one's sign
SEEDS = range(1, 4)
SWISS_TERMS = "income + age + education + youngkids + oldkids + foreign"
PUBLIC_MODELS = [
    ("horowitz1993.csv", "auto ~ dcost + cars + dovtt + divtt"),
    ("mroz.csv", "inlf ~ nwifeinc + educ + exper + age + kidslt6"),
    ("swisslabor.csv", f"participation ~ {SWISS_TERMS}"),
    ("swisslabor.csv", f"participation ~ {SWISS_TERMS} + I(age**2)"),
]


def read_external_data(name):
    path = Path(os.environ.get("ANALYSIS_DATA_DIR", ""), name)
    return pd.read_csv(path) if path.is_file() else None


def simulate_sample(row_count, regressor_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(5, size=(row_count, regressor_count))
    y = x.sum(axis=1) + rng.logistic(size=row_count) > 1
    return np.column_stack([x, np.ones(row_count)]), y


def run_hitspy(X, y):
    from hitspy import run_tabu_search

    columns, signs = np.ascontiguousarray(X.T), np.where(y, 1, -1).astype(np.int32)
    saved_stdout = os.dup(1)
    try:  # it prints every iteration, from C++
        with threadpool_limits(1), Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), 1)
            return [
                round(run_tabu_search(columns, signs, 1.0, COEFFICIENT_BOUND, s)[2] * len(y))
                for s in SEEDS
            ]
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved_stdout, 1)
        os.close(saved_stdout)


def solve_mixed_integer(X, y):
    """Solve the big-M formulation, with a binary variable for each correctly classified row."""
    signed = X * np.where(y, 1, -1)[:, None]
    row_count, free_count = len(X), X.shape[1] - 1
    big_m = np.abs(signed[:, 0]) + COEFFICIENT_BOUND * np.abs(signed[:, 1:]).sum(axis=1)
    is_binary = np.repeat([0, 1], [free_count, row_count])
    return milp(
        -is_binary,
        constraints=LinearConstraint(
            sparse.hstack([signed[:, 1:], sparse.diags(-big_m)]), -signed[:, 0] - big_m
        ),
        integrality=is_binary,
        bounds=Bounds(
            np.where(is_binary, 0, -COEFFICIENT_BOUND), np.where(is_binary, 1, COEFFICIENT_BOUND)
        ),
        options={"time_limit": TIMEOUT_SECONDS},
    )


def compare_swisslabor(data):
    """Set the time to a proof beside the default time limit. The search may run past it."""
    fit = partial(an.max_score, PUBLIC_MODELS[-1][1], data, method="exact")
    fit(node_limit=1)
    seconds, model = measure_cpu_seconds(partial(fit, time_limit=4 * DEFAULT_TIME_LIMIT), repeats=1)
    return Comparison(
        "Exact maximum score, SwissLabor, 7 free coefficients, with proof",
        "the default time limit",
        1,
        seconds,
        DEFAULT_TIME_LIMIT,
        f"{model.correct}, at most {model.upper_bound}; {RELEASE} proves {SWISS_OPTIMUM}",
        model.correct == model.upper_bound == SWISS_OPTIMUM,
    )


def generate_comparisons():
    if (data := read_external_data("swisslabor.csv")) is not None:
        yield compare_swisslabor(data)
    if (data := read_external_data("horowitz1993.csv")) is None:
        job, (X, y) = "Exact maximum score, simulated data, with proof", simulate_sample(842, 4)
    else:
        job, y = "Exact maximum score, Horowitz data, with proof", data.pop("auto").to_numpy() == 1
        X = ((data - data.mean()) / data.std()).assign(one=1).to_numpy()
    our_seconds, optimum = measure_cpu_seconds(lambda: search(X, y), repeats=5)
    description = (
        f"ours {optimum.correct:.0f} of {len(y)}, {'proven' if optimum.proven else 'no proof'}"
    )
    try:
        seconds, scores = measure_cpu_seconds(lambda: run_hitspy(X, y), repeats=1)
    except ImportError:
        yield Comparison(job, "hitspy, without proof", 10, our_seconds, None)
    else:
        yield Comparison(
            job,
            "hitspy, one run without proof",
            10,
            our_seconds,
            seconds / len(SEEDS),
            f"{description}; hitspy's {len(SEEDS)} seeds give {', '.join(map(str, scores))}",
            optimum.proven and max(scores) <= optimum.correct,
        )
    seconds, solution = measure_cpu_seconds(lambda: solve_mixed_integer(X, y), repeats=1)
    peer_score = (
        0 if solution.x is None else ((X @ [1, *solution.x[: X.shape[1] - 1]] >= 0) == y).sum()
    )
    peer_bound = len(y) if solution.x is None else -solution.mip_dual_bound
    yield Comparison(
        job,
        "HiGHS" if solution.success else f"HiGHS, stopped without proof after {TIMEOUT_SECONDS} s",
        100,
        our_seconds,
        seconds,
        f"{description}; HiGHS {peer_score}, at most {peer_bound:.0f}",
        optimum.proven and peer_score <= optimum.correct <= peer_bound + 1e-6,
    )


def generate_scalings():
    def prepare_search(row_count):
        return partial(search, *simulate_sample(row_count, 2))

    def prepare_bootstrap(row_count, draws=100, cluster_size=1):
        X, y = simulate_sample(row_count, 2)
        estimate, clusters = search(X, y).coefficients, np.arange(row_count) // cluster_size
        return partial(reshaped_bootstrap, X, y, estimate, clusters=clusters, draws=draws)

    def prepare_clustered_bootstrap(cluster_count):
        return prepare_bootstrap(5 * cluster_count, cluster_size=5)

    yield measure_scaling("Exact search, 2 free coefficients", prepare_search, 10_000, "rows")
    yield measure_scaling("Reshaped bootstrap", prepare_bootstrap, 10_000, "rows")
    yield measure_scaling("Reshaped bootstrap", prepare_clustered_bootstrap, 1000, "clusters")
    yield measure_scaling("Reshaped bootstrap", partial(prepare_bootstrap, 1000), 200, "draws")


DESIGNS = [
    *("CJN 1", "CJN 2", "CJN 3", "normal", "heavy tails", "heteroskedastic", "skewed regressor"),
    *("20% events", "200 rows", "50 clusters", "8 clusters", "5 clusters"),
    *("weights, quantile 0.25", "tau 0.5", "4 free", "4 free, weak first regressor"),
]


def simulate_design(name, rng):
    """Return X, y, the true coefficients, the options of `search`, and the cluster labels."""
    row_count = 200 if name == "200 rows" else 1000
    X = np.column_stack(
        [rng.normal(size=(row_count, 4 if "4 free" in name else 2)), np.ones(row_count)]
    )
    true_values = np.append(np.ones(X.shape[1] - 1), 0)
    error, options, clusters = rng.normal(size=row_count), {}, None
    if name.startswith("CJN"):  # the designs of Cattaneo, Jansson and Nagasawa (2020)
        X, true_values = X[:, :2] + [0, 1], true_values[:2]
        logistic = rng.logistic(size=row_count) * np.sqrt(3) / np.pi
        error = {
            "CJN 1": logistic / np.sqrt(2),
            "CJN 2": rng.standard_t(3, row_count) / np.sqrt(3),
            "CJN 3": logistic * (1 + (X @ true_values) ** 2) ** 2 / 4,
        }[name]
    elif name == "heavy tails":
        error = rng.standard_t(2, row_count)
    elif name == "heteroskedastic":
        error *= np.exp(X[:, 1] / 2)
    elif name == "skewed regressor":
        X[:, 1] = rng.exponential(size=row_count) - 1
    elif name == "20% events":
        true_values[-1] = -1.458
    elif name.endswith("clusters"):
        cluster_count = int(name.split()[0])
        clusters = np.arange(row_count) * cluster_count // row_count
        X[:, 1], cluster_error = rng.normal(size=(2, cluster_count))[:, clusters]
        error = (error + cluster_error) / np.sqrt(2)
    elif name == "weights, quantile 0.25":
        options = {"weights": rng.lognormal(0, 0.6, row_count), "quantile": 0.25}
        error += 0.6745
    elif name == "tau 0.5":
        options, error = {"tau": 0.5}, error - 1
    elif name == "4 free, weak first regressor":  # like the Horowitz data: a count dominates
        X[:, 1:4] = np.column_stack(
            [rng.binomial(4, 0.37, row_count), *rng.gamma(2, 0.7, (2, row_count))]
        )
        true_values, error = np.array([1, 3.5, 1, 0.4, -2.2]), 2.7 * error
    return X, X @ true_values + error >= 0, true_values, options, clusters


def simulate_intervals(name, generators):
    """Return the bounds of each 95% interval less the true value, or NaN if there is none."""
    bounds = []
    for rng in generators:
        X, y, true_values, options, clusters = simulate_design(name, rng)
        estimate = search(X, y, **options).coefficients
        try:
            interval = reshaped_bootstrap(
                X, y, estimate, clusters=clusters, draws=199, seed=rng, **options
            ).interval()
        except ValueError:
            interval = np.full((len(true_values), 2), np.nan)
        bounds.append((interval - true_values[:, None])[1:])
    return {"bounds": np.array(bounds)}


def print_coverage(replications="400", *names):
    for name in names or DESIGNS:
        count = int(replications) // (2 if "4 free" in name else 1)
        bounds = an.replicate(partial(simulate_intervals, name), count, seed=1, chunk=10)["bounds"]
        covered = ((bounds[..., 0] <= 0) & (bounds[..., 1] >= 0)).mean(axis=0)
        widths = np.nanmedian(bounds[..., 1] - bounds[..., 0], axis=0)
        print(
            f"{name}: {count} samples, cover {covered.round(3)}, width {widths.round(2)}",
            flush=True,
        )


def solve_public_data():
    for name, formula in PUBLIC_MODELS:
        if (data := read_external_data(name)) is None:
            print(f"{name} is not in the directory ANALYSIS_DATA_DIR")
            continue
        fit = partial(an.max_score, formula, data, method="exact", time_limit=3600)
        seconds, model = measure_cpu_seconds(fit, repeats=1)
        print(f"{formula}: {model.correct:.0f}, at most {model.upper_bound:.0f}; {seconds:.2f} s")


if __name__ == "__main__":
    {"coverage": print_coverage, "reach": solve_public_data}[sys.argv[1]](*sys.argv[2:])
