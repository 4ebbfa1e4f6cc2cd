"""Time every job beside its peer, and write docs/benchmarks.md and docs/scaling.csv.

With names, such as `run.py cdfq`, only those files run and the page is printed, not written.
"""

import os

# Equal threads for us and the peers; set before NumPy loads.
for variable in ("ANALYSIS_JOBS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

import datetime
import importlib
import platform
import re
import sys
from pathlib import Path

import pandas as pd
from harness import run_r

from analysis.workflow import environment

HERE = Path(__file__).parent
MAX_TIME_GROWTH, MAX_MEMORY_GROWTH = 15, 12

METHOD = """\
## Where the time goes in the slowest rows

| Job | Profile |
| --- | --- |
| Ordered beta | Half is the fit, and half the cluster jackknife, which glmmTMB omits. |
| SwissLabor | 4.6 million cones, 82% in two orthants. The conflict bound takes three quarters. |
| The exact search's first call | Numba compiles the search tree for 80%, and the heuristic. |
| The first call of `find_switch` | Numba compiles the shapes, and the Newton solver. |
| The whole run | Notebooks 05 and 08 take two thirds, in thousands of fits of about 10 ms each. |
| A jump in untied rows | Checking the rows takes nearly half, and binning them a quarter. |
| `--quick` and the reports | Matplotlib's layout, PNG and PDF take about 0.3 s for each figure. |
| `distribution` | SciPy's generic wrappers around each method. |

## Method

`make bench` wrote this page on {date}, timing both sides of each row in one run.

- Times are CPU seconds on one thread, child processes included, unless a row says wall time; of
  repeated calls, the least.
- "First call" is a new Python with nothing compiled yet, imports included.
- Where a peer would take too long, a sample is timed and the rest extrapolated, as the row says.
- The row for all three papers scales each R timing to the papers' own work in notebooks 01 to 07.
  Both sides leave out notebook 04's 1,000 draws with reselected bandwidths, which no paper ran.
- Memory is the peak that `tracemalloc` sees, which leaves out Arrow's buffers.
- A peer that is not installed is named as skipped. The R peers need `Rscript` on the PATH with
  jsonlite, np, pROC, cdfquantreg, betareg and glmmTMB. "release 0.1.0" is taken from the git
  history, and runs with today's libraries.

Hardware: {processor}; {computer}. Software: {software}.
"""


def format_seconds(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def format_comparison(each):
    if each.theirs is None:
        theirs, ratio = "skipped", ""
    else:
        sample = f" (extrapolated: {each.extrapolated})" if each.extrapolated else ""
        theirs, times = format_seconds(each.theirs) + sample, each.theirs / each.ours
        ratio = f"**{format_seconds(times)}×**" + (" (missed)" if times < each.target else "")
    answers = each.agreement if each.agrees else f"**Disagree:** {each.agreement}"
    target = f"{each.target:,.4g}×" if each.target else ""
    return [
        each.job,
        each.peer,
        format_seconds(each.ours),
        theirs,
        ratio,
        target,
        format_seconds(each.first_call),
        answers,
    ]


def tabulate_scaling(each):
    time_growth, memory_growth = (
        large / max(small, 1e-9) for small, large in (each.seconds, each.megabytes)
    )
    return {
        "job": each.job,
        "unit": each.unit,
        "small_size": each.size,
        "large_size": 10 * each.size,
        "small_seconds": each.seconds[0],
        "large_seconds": each.seconds[1],
        "time_growth": time_growth,
        "small_megabytes": each.megabytes[0],
        "large_megabytes": each.megabytes[1],
        "memory_growth": memory_growth,
        "meets_target": time_growth <= MAX_TIME_GROWTH and memory_growth <= MAX_MEMORY_GROWTH,
    }


def describe_scaling(table):
    misses = [
        f"- {row.job}: {row.time_growth:.1f} times the time and {row.memory_growth:.1f} times the "
        f"memory, from {row.small_size:,} {row.unit}."
        for row in table.itertuples()
        if not row.meets_target
    ]
    return "\n".join(
        [
            f"The target is at most {MAX_TIME_GROWTH} times the time and {MAX_MEMORY_GROWTH} times "
            f"the memory. Of the {len(table)} jobs in [scaling.csv](scaling.csv), "
            f"{len(table) - len(misses)} meet it.",
            *["\nThese do not:\n"] * bool(misses),
            *misses,
        ]
    )


def describe_method():
    about = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.*)", about)
    names = ("python", "numpy", "numba", "scipy", "statsmodels", "papermill")
    names += ("hitspy", "psignifit", "rdrobust")
    versions = {name: environment.get_installed_versions().get(name) for name in names}
    for name in ("base", "np", "pROC", "cdfquantreg", "betareg", "glmmTMB"):
        result = run_r([name], f'result <- list(version = packageDescription("{name}")$Version)')
        versions["R" if name == "base" else name] = result and result["version"]
    return METHOD.format(
        date=datetime.date.today(),
        processor=model[1] if model else platform.processor(),
        computer=environment.describe_computer(),
        software=", ".join(f"{name} {version}" for name, version in versions.items() if version),
    )


def main(areas):
    comparisons, scalings = [], []
    methods = sorted({path.stem[6:] for path in HERE.glob("bench_*.py")} - {"command"})
    for area in areas or [*methods, "command"]:
        module = importlib.import_module(f"bench_{area}")
        for name, result in (
            ("generate_comparisons", comparisons),
            ("generate_scalings", scalings),
        ):
            for row in getattr(module, name, tuple)():
                print(row, file=sys.stderr, flush=True)
                result.append(row)
    if not areas:
        comparisons.append(
            importlib.import_module("bench_command").compare_full_papers(comparisons)
        )
    scaling_table = pd.DataFrame(map(tabulate_scaling, scalings))
    scaling_csv = scaling_table.to_csv(index=False, float_format="%.3g", lineterminator="\n")
    header = ["Job", "Peer", "Ours, s", "Peer, s", "Ratio", "Target", "First call, s", "Answers"]
    parts = [
        "# Speed\n\n## Beside the peers\n\nThe ratio is the peer's time over ours.",
        format_markdown_table(header, map(format_comparison, comparisons)),
        "## Ten times the input",
        describe_scaling(scaling_table),
        describe_method(),
    ]
    page = "\n\n".join(parts)
    if areas:
        print(page, scaling_csv, sep="\n")
    else:
        (HERE.parent / "docs" / "benchmarks.md").write_text(page, encoding="utf-8")
        (HERE.parent / "docs" / "scaling.csv").write_text(scaling_csv, encoding="utf-8")
    return 0 if all(each.agrees for each in comparisons) else "Some answers disagree."


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
