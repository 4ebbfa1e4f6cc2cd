"""Bandwidth selection and the bootstrap of smoothers, against R's np and statsmodels."""

import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from harness import (
    RELEASE,
    Comparison,
    Scaling,
    measure_cpu_seconds,
    measure_first_call,
    measure_scaling,
    run_r,
    run_release,
)
from scipy.special import expit

import analysis as an
from analysis.core.resampling import draw_cluster_counts

DRAWS = 1000
PEER_DRAWS = 100  # that a slow peer is timed on
PAPERS_BANDWIDTHS = {"x": 3.1305, "group": 0.9926, "outcome": 0.0}

# The distinct work of the paper in notebooks 01-04; what two of them repeat counts once.
LEAST_SQUARES_SEARCHES = 10 + 2  # in ten folds, and with either kernel
LIKELIHOOD_SEARCHES = 2  # with either kernel
KERNEL_BOOTSTRAPS = 1  # with fixed bandwidths
PROBIT_BOOTSTRAPS = 2  # without and with interaction

TOPUP = """choices = an.Choices(
    an.load("topup"), outcome="participate", x="crate", group="income", cluster="group_period"
)
"""
RELEASE_PROBIT = 'fit = an.smooth(an.Choices(data, outcome="y", x="x", group="g"), "probit")'
NP = """
options(np.messages = FALSE)
ydat <- data.frame(y = factor(data$y))
xdat <- data.frame(x = data$x, g = ordered(data$g))
bandwidths <- function(...) npcdensbw(xdat = xdat, ydat = ydat, cxkertype = "epanechnikov",
                                      oxkertype = "liracine", uykertype = "aitchisonaitken", ...)
"""


def load_topup() -> pd.DataFrame:
    names = {"participate": "y", "crate": "x", "income": "g", "group_period": "cluster"}
    return an.load("topup").rename(columns=names)


def simulate_data(
    rows: int, *, groups: int = 5, clusters: int | None = None, digits: int | None = None
) -> pd.DataFrame:
    """Simulate a curve that shifts by group, along a skewed x that is untied unless rounded."""
    rng = np.random.default_rng(rows)
    x, g = rng.gamma(4, size=rows), rng.integers(groups, size=rows)
    y = rng.random(rows) < 0.15 + 0.7 * expit(3 * (x - 4 - np.sin(g)))
    data = pd.DataFrame({"y": 1 * y, "x": x if digits is None else x.round(digits), "g": g})
    return data.assign(cluster=rng.integers(clusters, size=rows)) if clusters else data


def make_choices(data: pd.DataFrame) -> Any:
    cluster = "cluster" if "cluster" in data else None
    return an.Choices(data, outcome="y", x="x", group="g", cluster=cluster)


@cache
def get_np_name() -> str:
    peer = run_r(["np"], 'result <- list(version = packageDescription("np")$Version)')
    return f"R np {peer['version']}" if peer else "R np"


def generate_comparisons() -> Iterator[Comparison]:
    with an.workers(jobs=1):
        rows = [compare_least_squares(), *compare_likelihood()]
        rows += [compare_kernel_draws(), compare_probit_draws()]
        rows += [compare_untied_draws(), compare_many_groups()]
    yield from rows


def time_selection(
    data: pd.DataFrame, select: str, np_options: str = ""
) -> tuple[float, float | None, dict[str, Any]]:
    """Return our time from the table to the score, np's time, and the two scores' comparison."""
    ours, score = measure_cpu_seconds(
        lambda: an.smooth(make_choices(data), select=select).cv_score, 10
    )
    code = f"""seconds <- cpu(found <- bandwidths(bwmethod = "cv.{select}"{np_options}))
               result <- list(seconds = seconds, score = found$fval)"""
    if not (peer := run_r(["np"], NP + code, data=data)):
        return ours, None, {}
    agreement = f"score {score:.9g}, against np's {peer['score']:.9g}; higher is better"
    agrees = score >= peer["score"] - 1e-10 * abs(score)
    return ours, peer["seconds"], {"agreement": agreement, "agrees": agrees}


def compare_least_squares() -> Comparison:
    ours, theirs, agreement = time_selection(load_topup(), "ls")
    return Comparison(
        "Least-squares bandwidths on topup",
        get_np_name(),
        1000,
        ours,
        theirs,
        first_call=measure_first_call(TOPUP + "an.smooth(choices).cv_score"),
        paper_seconds=LEAST_SQUARES_SEARCHES * (theirs or 0),
        **agreement,
    )


def compare_likelihood() -> Iterator[Comparison]:
    """Compare with the faster peer. statsmodels has other kernels, so only np's score compares."""
    from statsmodels.nonparametric.kernel_density import KDEMultivariateConditional

    evaluations = []

    class CountingDensity(KDEMultivariateConditional):
        def loo_likelihood(self, *arguments: Any) -> float:
            evaluations.append(arguments)
            return super().loo_likelihood(*arguments)

    def fit_density(data: pd.DataFrame, bandwidth: str) -> Any:
        ranks = data.g.rank(method="dense")
        with warnings.catch_warnings(action="ignore"):
            return CountingDensity([data.y], [data.x, ranks], "u", "co", bw=bandwidth)

    def compare_with_faster_peer(
        job: str, times: tuple[Any, ...], other: float, **fields: Any
    ) -> Comparison:
        ours, np_seconds, agreement = times
        if np_seconds is not None and np_seconds < other:
            fields.pop("extrapolated", None)
            return Comparison(
                job,
                f"{get_np_name()}, the faster peer",
                100,
                ours,
                np_seconds,
                **agreement,
                **fields,
            )
        peer = f"statsmodels {version('statsmodels')}" + ", the faster peer" * bool(np_seconds)
        return Comparison(job, peer, 100, ours, other, **agreement, **fields)

    times = time_selection(load_topup(), "ml")
    yield compare_with_faster_peer(
        "Likelihood bandwidths on topup",
        times,
        measure_cpu_seconds(lambda: fit_density(load_topup(), "cv_ml"), 1)[0],
        paper_seconds=LIKELIHOOD_SEARCHES * (times[1] or 0),
    )
    untied, count = simulate_data(1000), len(evaluations)
    model = fit_density(untied, "normal_reference")
    yield compare_with_faster_peer(
        "Likelihood bandwidths on 1,000 untied rows in 5 groups (np from one start)",
        time_selection(untied, "ml", ", nmulti = 1"),
        count * measure_cpu_seconds(lambda: model.loo_likelihood(model.bw, np.log))[0],
        extrapolated=f"one evaluation, times the {count} that it needs on topup",
    )


def count_row_copies(data: pd.DataFrame, draws: int) -> np.ndarray:
    """Count each row's copies in each draw, so that the peer fits the same resamples."""
    choices = make_choices(data)
    generators = [np.random.default_rng([0, draw]) for draw in range(draws)]
    return draw_cluster_counts(generators, choices.n_clusters)[:, choices.cluster_codes].astype(int)


def compare_kernel_draws() -> Comparison:
    data = load_topup()
    fit = an.smooth(make_choices(data), bandwidth=PAPERS_BANDWIDTHS)
    ours, bootstrap = measure_cpu_seconds(lambda: an.bootstrap(fit, draws=DRAWS), 5)
    code = """
    fixed <- bandwidths(bws = c({outcome}, {x}, {group}), bandwidth.compute = FALSE)
    at <- data.frame(x = grid$x, g = ordered(grid$group))
    yes <- data.frame(y = factor(rep(1, nrow(at)), levels = 0:1))
    seconds <- cpu(curves <- apply(as.matrix(copies), 1, function(counts) {{
        rows <- rep(seq_along(counts), counts)
        fit <- npcdens(fixed, txdat = xdat[rows, ], tydat = ydat[rows, , drop = FALSE],
                       exdat = at, eydat = yes, gradients = TRUE)
        c(fitted(fit), fit$congrad[, 1])
    }}))
    result <- list(seconds = seconds, curves = t(curves))
    """.format(**PAPERS_BANDWIDTHS)
    copies = pd.DataFrame(count_row_copies(data, PEER_DRAWS))
    tables = {"data": data, "grid": fit.predict(), "copies": copies}
    row = partial(Comparison, "1,000 kernel draws at fixed bandwidths", get_np_name(), 100, ours)
    if not (peer := run_r(["np"], NP + code, **tables)):
        return row(None)
    curves = np.stack([bootstrap.probability, bootstrap.gradient], axis=1)
    curves, theirs = curves.reshape(DRAWS, -1)[:PEER_DRAWS], peer["seconds"] * DRAWS / PEER_DRAWS
    max_difference = float(
        np.nanmax(np.abs(curves - np.array(peer["curves"], float)) / (1 + np.abs(curves)))
    )
    first = f"an.bootstrap(an.smooth(choices, bandwidth={PAPERS_BANDWIDTHS}))"
    return row(
        theirs,
        f"curves and gradients within {max_difference:.0e}; {bootstrap.failed.sum()} draws have "
        "an x with no data nearby, which np reads as probability 0",
        max_difference < 1e-6,  # rows on the kernel's edge weigh 3e-6, which magnifies rounding
        first_call=measure_first_call(TOPUP + first),
        extrapolated=f"{PEER_DRAWS} draws",
        paper_seconds=KERNEL_BOOTSTRAPS * theirs,
    )


def compare_probit_draws() -> Comparison:
    from statsmodels.discrete.discrete_model import Probit

    def build_design(group: pd.Series, x: pd.Series) -> np.ndarray:
        return np.column_stack([pd.get_dummies(group).to_numpy(float), x])

    data = load_topup()
    fit, counts = an.smooth(make_choices(data), "probit"), count_row_copies(data, DRAWS)
    ours, bootstrap = measure_cpu_seconds(lambda: an.bootstrap(fit, draws=DRAWS), 10)
    y, matrix = data.y.to_numpy(), build_design(data.g, data.x)
    grid = build_design(fit.predict().group, fit.predict().x)

    def fit_draws() -> np.ndarray:
        fits = (Probit(y.repeat(n), matrix.repeat(n, axis=0)).fit(disp=False) for n in counts)
        return np.array([one.predict(grid) for one in fits])

    theirs, curves = measure_cpu_seconds(fit_draws, 2)
    max_difference = float(np.abs(bootstrap.probability.reshape(DRAWS, -1) - curves).max())
    code = """
    refit <- function(counts)
        coef(glm(y ~ x + factor(g), binomial("probit"), data[rep(seq_along(counts), counts), ]))
    result <- list(seconds = cpu(apply(as.matrix(copies), 1, refit)))
    """
    r_result = run_r([], code, data=data, copies=pd.DataFrame(counts))
    return Comparison(
        "1,000 probit draws",
        f"a loop of statsmodels {version('statsmodels')}",
        30,
        ours,
        theirs,
        f"curves within {max_difference:.0e}",
        max_difference < 1e-7,
        first_call=measure_first_call(TOPUP + "an.bootstrap(an.smooth(choices, 'probit'))"),
        paper_seconds=PROBIT_BOOTSTRAPS * r_result["seconds"] if r_result else 0,
    )


def compare_untied_draws() -> Comparison:
    data = simulate_data(50_000)
    fit = an.smooth(make_choices(data), "probit")
    ours, bootstrap = measure_cpu_seconds(lambda: an.bootstrap(fit, draws=DRAWS), 2)
    code = (
        RELEASE_PROBIT
        + f"""
an.bootstrap(fit, draws=2)
seconds, drawn = measure_cpu_seconds(lambda: an.bootstrap(fit, draws={DRAWS}), 1)
result = {{"value": seconds, "curve": drawn.probability[-1].tolist()}}
"""
    )
    job = "1,000 probit draws of 50,000 untied rows"
    return compare_with_release(job, ours, bootstrap, run_release(code, data=data))


def compare_many_groups() -> Comparison:
    data = simulate_data(5000, groups=200)
    fit = an.smooth(make_choices(data), "probit")
    tracemalloc.start()
    bootstrap = an.bootstrap(fit, draws=DRAWS)
    ours = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    code = (
        RELEASE_PROBIT
        + f"""
import tracemalloc
an.bootstrap(fit, draws=2)
tracemalloc.start()
drawn = an.bootstrap(fit, draws={DRAWS})
megabytes = tracemalloc.get_traced_memory()[1] / 1e6
result = {{"value": megabytes, "curve": drawn.probability[-1].tolist()}}
"""
    )
    job = "1,000 probit draws of 5,000 rows in 200 groups: peak megabytes, not seconds"
    return compare_with_release(job, ours, bootstrap, run_release(code, data=data))


def compare_with_release(job: str, ours: float, bootstrap: Any, peer: Any) -> Comparison:
    if peer is None:
        return Comparison(job, RELEASE, 3, ours, None)
    max_difference = float(np.nanmax(np.abs(bootstrap.probability[-1] - peer["curve"])))
    agreement = f"the last draw's curves within {max_difference:.0e}"
    return Comparison(job, RELEASE, 3, ours, peer["value"], agreement, max_difference < 1e-6)


def generate_scalings() -> Iterator[Scaling]:
    def prepare_smoothing(
        data: pd.DataFrame, method: str = "kernel", **options: Any
    ) -> Callable[[], Any]:
        def run_job() -> Any:
            fit = an.smooth(make_choices(data), method, **options)
            return fit.summary(), fit.predict(), fit.fittedvalues

        return run_job

    def prepare_bootstrap(data: pd.DataFrame, method: str, **options: Any) -> Callable[[], Any]:
        fit = an.smooth(make_choices(data), method)
        return lambda: an.bootstrap(fit, **options).tidy()

    def prepare_tests(data: pd.DataFrame) -> Callable[[], Any]:
        def run_job() -> Any:
            fit = an.smooth(make_choices(data), "probit", interaction=True)
            return fit.wald(), fit.reset(), fit.pseudo_r2

        return run_job

    def prepare_held_out(data: pd.DataFrame) -> Callable[[], Any]:
        return partial(an.held_out, an.smooth(make_choices(data)), folds=5)

    jobs: dict[tuple[str, int, str], Callable[[int], Callable[[], Any]]] = {
        ("smooth: kernel, untied x", 500, "rows"): lambda n: prepare_smoothing(simulate_data(n)),
        ("smooth: kernel, untied x", 100_000, "rows"): lambda n: prepare_smoothing(
            simulate_data(n)
        ),
        ("smooth: kernel, tied x", 100_000, "rows"): lambda n: prepare_smoothing(
            simulate_data(n, digits=0)
        ),
        ("smooth: Gaussian kernel by likelihood", 100_000, "rows"): lambda n: prepare_smoothing(
            simulate_data(n, groups=1), kernel="gaussian", select="ml"
        ),
        ("smooth: kernel, 20,000 rows", 20, "groups"): lambda n: prepare_smoothing(
            simulate_data(20_000, groups=n)
        ),
        ("smooth: kernel, 500 rows a group", 20, "groups"): lambda n: prepare_smoothing(
            simulate_data(500 * n, groups=n)
        ),
        ("smooth: empirical", 100_000, "rows"): lambda n: prepare_smoothing(
            simulate_data(n), "empirical"
        ),
        ("smooth: logit, 200 groups", 100_000, "rows"): lambda n: prepare_smoothing(
            simulate_data(n, groups=200), "logit"
        ),
        ("smooth: probit with Wald and RESET", 10_000, "clusters"): lambda n: prepare_tests(
            simulate_data(3 * n, clusters=n)
        ),
        ("bootstrap: kernel, 100 draws", 10_000, "clusters"): lambda n: prepare_bootstrap(
            simulate_data(2 * n, clusters=n), "kernel", draws=100
        ),
        ("bootstrap: kernel, 10 draws with reselection", 300, "rows"): lambda n: prepare_bootstrap(
            simulate_data(n, clusters=10), "kernel", draws=10, reselect=True
        ),
        ("bootstrap: probit, 100 draws of 5,000 rows", 20, "groups"): lambda n: prepare_bootstrap(
            simulate_data(5000, groups=n), "probit", draws=100
        ),
        ("held_out: kernel, 5 folds", 10_000, "rows"): lambda n: prepare_held_out(simulate_data(n)),
    }
    for (job, size, unit), prepare in jobs.items():
        with an.workers(jobs=1):
            measured = measure_scaling(job, prepare, size, unit)
        yield measured
