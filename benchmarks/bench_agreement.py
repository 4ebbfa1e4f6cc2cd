"""Agreement and switch-points: against R's pROC, and at ten times the size."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Comparison, measure_cpu_seconds, measure_first_call, measure_scaling, run_r

import analysis as an


def simulate_scores(rows):
    rng = np.random.default_rng(0)
    observed = rng.random(rows) < 0.4
    return pd.DataFrame(
        {
            "observed": observed.astype(int),
            "first": (observed + rng.normal(size=rows)).round(10),
            "second": (observed + 1.01 * rng.normal(size=rows)).round(10),
        }
    )


def compute_interval_and_test(table, cluster=None):
    first, second = (
        an.agreement(table.observed, table[name], cluster=cluster) for name in ("first", "second")
    )
    return [*first.auc_interval(), an.compare_auc(first, second).statistic]


def compute_bootstrap_interval(table, draws):
    bootstrap = an.agreement(table.observed, table["first"]).bootstrap(draws=draws)
    return bootstrap.loc["auc", ["lower", "upper"]].tolist()


def compare_with_proc(job, table, function, r_code, tolerance, **fields):
    """`r_code` evaluates to the same list of numbers as `function(table)`."""
    with an.workers(jobs=1):
        seconds, answer = measure_cpu_seconds(partial(function, table))
    code = f"""
        curve <- function(score) roc(table$observed, score, direction = "<", quiet = TRUE)
        seconds <- cpu(answer <- {{ {r_code} }})
        version <- packageDescription("pROC")$Version
        result <- list(seconds = seconds, answer = unname(answer), version = version)
    """
    peer = run_r(["pROC"], code, table=table)
    if peer is None:
        return Comparison(job, "R pROC", 1, seconds, None, **fields)
    max_difference = np.abs(np.subtract(answer, peer["answer"])).max()
    agreement = f"largest difference {max_difference:.1g}"
    return Comparison(
        job,
        f"R pROC {peer['version']}",
        1,
        seconds,
        peer["seconds"],
        agreement,
        bool(max_difference < tolerance),
        **fields,
    )


def generate_comparisons():
    yield compare_with_proc(
        "AUC interval and paired test, 150,000 rows",
        simulate_scores(150_000),
        compute_interval_and_test,
        """first <- curve(table$first)
        c(ci.auc(first)[c(1, 3)], roc.test(first, curve(table$second))$statistic)""",
        tolerance=1e-8,
        first_call=measure_first_call("an.agreement([0, 1, 0, 1], [0, 1, 1, 1]).auc_interval()"),
    )
    yield compare_with_proc(
        "2,000 bootstrap draws of the AUC, 500 rows",
        simulate_scores(500),
        partial(compute_bootstrap_interval, draws=2000),
        """set.seed(0)
        ci.auc(curve(table$first), method = "bootstrap", boot.stratified = FALSE)[c(1, 3)]""",
        tolerance=0.008,  # four standard errors of the difference of two simulated bounds
    )


def simulate_choices(rows, groups=3, values=None):
    rng = np.random.default_rng(0)
    x = rng.random(rows) if values is None else rng.integers(values, size=rows) / values
    data = pd.DataFrame({"x": x, "y": rng.random(rows) < x, "g": rng.integers(groups, size=rows)})
    return an.Choices(data, outcome="y", x="x", group="g")


def generate_scalings():
    def measure_by_rows(job, prepare, size=100_000):
        return measure_scaling(job, prepare, size, "rows")

    def prepare_clustered(rows):
        return partial(compute_interval_and_test, simulate_scores(rows), np.arange(rows) // 10)

    def prepare_switch_points(method, rows, groups=3):
        return partial(
            an.switch_points, an.smooth(simulate_choices(rows, groups), "probit"), method
        )

    def prepare_bootstrap_points(draws):
        bootstrap = an.bootstrap(
            an.smooth(simulate_choices(3000, values=100), "probit"), draws=draws
        )
        return partial(an.switch_points, bootstrap, "youden")

    yield measure_by_rows(
        "agreement, compare_auc", lambda n: partial(compute_interval_and_test, simulate_scores(n))
    )
    yield measure_by_rows("agreement, compare_auc, clustered", prepare_clustered)
    yield measure_by_rows(
        "agreement, 100 draws",
        lambda n: partial(compute_bootstrap_interval, simulate_scores(n), 100),
        10_000,
    )
    yield measure_by_rows("chi_squared", lambda n: partial(an.chi_squared, simulate_choices(n)))
    yield measure_by_rows("apply_rule", lambda n: partial(an.apply_rule, simulate_choices(n), 0.5))
    for method in ("gradient", "youden", "cumulative", "search"):
        yield measure_by_rows(
            f"switch_points, {method}, untied x", partial(prepare_switch_points, method)
        )
    yield measure_by_rows(
        "strength", lambda n: partial(an.strength, an.smooth(simulate_choices(n), "probit"))
    )
    yield measure_scaling(
        "switch_points", lambda n: prepare_switch_points("youden", 200 * n, n), 20, "groups"
    )
    yield measure_scaling("switch_points of a bootstrap", prepare_bootstrap_points, 500, "draws")
