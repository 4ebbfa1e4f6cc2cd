"""`find_switch` and `estimate_jump` beside their peers, and at ten times the size."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
from harness import Comparison, Scaling, measure_cpu_seconds, measure_scaling
lazy import psignifit
lazy import rdrobust

import analysis as an

STEP = {"x_range": (0, 100), "switch": 41.3}
GRADUAL = STEP | {"width": 25}


def generate_comparisons() -> Iterator[Comparison]:
    yield _compare_psignifit()
    data = an.SwitchDesign(**STEP, slope=0.002).sample(500_000, seed=1)
    yield _compare_rdrobust("500,000 untied rows", data, "choice", "x", 41.3)
    yield _compare_rdrobust("mortgages", an.load("mortgages"), "vet_wwko", "qob_minus_kw", 0)


def _compare_psignifit() -> Comparison:
    design = an.SwitchDesign(x_values=range(1, 10), switch=5.2, width=4, before=0.02, after=0.98)
    counts = design.sample(360, seed=1).groupby("x").choice.agg(["sum", "size"]).reset_index()

    def fit() -> Any:
        return an.find_switch(an.Choices(counts, outcome="sum", x="x", trials="size")).tidy()

    fit()
    ours, table = measure_cpu_seconds(fit)
    theirs, expected, row = None, np.full(3, np.nan), table.iloc[0]
    if find_spec("psignifit"):
        fit_peer = psignifit.psignifit  # resolves the import outside the timing
        theirs, peer = measure_cpu_seconds(
            lambda: fit_peer(counts.to_numpy(), experiment_type="yes/no"), repeats=1
        )
        # The posterior mean, as ours is the median; psignifit's default is the mode.
        expected[0] = peer.parameter_estimate_mean["threshold"]
        expected[1:] = peer.confidence_intervals["threshold"]["0.95"]
    return _build_comparison(
        "One psychometric curve, 9 levels of 40 trials",
        "psignifit",
        100,
        ours,
        theirs,
        row,
        expected,
    )


def _compare_rdrobust(label: str, data: Any, outcome: str, x: str, cutoff: float) -> Comparison:
    ours, table = measure_cpu_seconds(
        lambda: an.estimate_jump(an.Choices(data, outcome=outcome, x=x), cutoff=cutoff).tidy(), 5
    )
    theirs, expected = None, np.full(3, np.nan)
    if find_spec("rdrobust"):
        theirs, peer = measure_cpu_seconds(
            lambda: rdrobust.rdrobust(data[outcome], data[x], cutoff)
        )
        expected[:] = peer.coef.iloc[0, 0], *peer.ci.iloc[2]
    job = f"A jump at a known cutoff, {label}"
    return _build_comparison(job, "rdrobust", 50, ours, theirs, table.iloc[0], expected)


def _build_comparison(
    job: str, peer: str, target: int, ours: float, theirs: float | None, row: Any, expected: Any
) -> Comparison:
    """The answers agree if the estimates are within a third of the peer's standard error."""
    template = "{:.3f} ({:.3f} to {:.3f}) against {:.3f} ({:.3f} to {:.3f})"
    return Comparison(
        job=job,
        peer=peer,
        target=target,
        ours=ours,
        theirs=theirs,
        agreement=template.format(row.estimate, row.lower, row.upper, *expected),
        agrees=not abs(row.estimate - expected[0]) > (expected[2] - expected[1]) / 3.92 / 3,
    )


def _prepare_fit(participants: int, groups: int = 1, **design: Any) -> Callable[[], Any]:
    data = an.SwitchDesign(**design).sample(participants, seed=2)
    data["site"] = data.participant % groups
    cluster = "participant" if "rows_each" in design else None
    roles = {"outcome": "choice", "x": "x", "group": "site", "cluster": cluster}
    return lambda: an.find_switch(an.Choices(data, **roles), rule=40).tidy()


def _prepare_jump(participants: int) -> Callable[[], Any]:
    data = an.SwitchDesign(**STEP, rows_each=10, covariate_shift=3).sample(participants, seed=2)
    roles = {"cluster": "participant", "covariates": ["covariate"]}
    return lambda: an.estimate_jump(an.Choices(data, outcome="choice", x="x", **roles), cutoff=41.3)


def _prepare_extras(row_count: int) -> Callable[[], Any]:
    data = an.SwitchDesign(**GRADUAL, covariate_shift=3).sample(row_count, seed=2)
    data["site"] = data.participant % 2

    def fit() -> Any:
        choices = an.Choices(data, outcome="choice", x="x", group="site", covariates=["covariate"])
        result = an.find_switch(choices)
        return result.compare_groups(), result.estimate_threshold(0.75)

    return fit


def _prepare_price_lists(participants: int) -> Callable[[], Any]:
    data = an.SwitchDesign(**GRADUAL, rows_each=100).sample(participants, seed=2)
    roles = {"outcome": "choice", "x": "x", "group": "participant"}
    return lambda: an.summarize_switches(an.Choices(data, **roles), rule=40).summary()


def generate_scalings() -> Iterator[Scaling]:
    tied = {"x_values": range(20), "switch": 7.5}
    people = STEP | {"rows_each": 10, "threshold_sd": 5}
    for job, design, size, unit in [
        ("a step, untied x", STEP, 100_000, "rows"),
        ("a perfect step, untied x", STEP | {"before": 0, "after": 1}, 100_000, "rows"),
        ("a gradual curve, untied x", GRADUAL, 100_000, "rows"),
        ("20 values of x", tied, 100_000, "rows"),
        ("10 rows a cluster", people, 10_000, "clusters"),
    ]:
        yield measure_scaling(
            f"find_switch, {job}", lambda n, d=design: _prepare_fit(n, **d), size, unit
        )
    yield measure_scaling(
        "find_switch, 500 rows a group", lambda n: _prepare_fit(500 * n, n, **STEP), 20, "groups"
    )
    for job, prepare, size, unit in [
        ("estimate_jump, clustered, with a covariate", _prepare_jump, 5_000, "clusters"),
        ("find_switch with a covariate, contrasts and thresholds", _prepare_extras, 20_000, "rows"),
        ("summarize_switches", _prepare_price_lists, 100, "people"),
    ]:
        yield measure_scaling(job, prepare, size, unit)
    planned = an.SwitchDesign(**people)
    yield measure_scaling(
        "plan_switch, 50 participants",
        lambda n: lambda: an.plan_switch(planned, 50, samples=n),
        20,
        "samples",
    )
