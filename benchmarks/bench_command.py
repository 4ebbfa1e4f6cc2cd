"""Compare the `reproduce` command with papermill and with the last release."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
from harness import RELEASE, Comparison, extract_release, measure_cpu_seconds

import analysis as an
from analysis.core import paths

PAPER_NOTEBOOKS = ["01", "02", "03", "04", "05", "06", "07"]
QUICK_COMMAND = ("-m", "analysis", "--quick", "--jobs", 1)
PLOT_CELL = """
import matplotlib.pyplot as plt, pandas as pd
pd.read_csv("visits.csv").plot.scatter("score", "trust")
plt.savefig("plot.png")
"""
# For each notebook: its parameters, the table to check, and the call that gives that table.
REPORTS = {
    "your_switch_points": (
        {"outcome": "treated", "x": "score"},
        "switches",
        lambda data: an.find_switch(an.Choices(data, outcome="treated", x="score")),
    ),
    "your_proportions": (
        {"formula": "trust ~ score + age", "family": "t2-t2"},
        "coefficients",
        lambda data: an.cdf_quantile("trust ~ score + age", data, family="t2-t2"),
    ),
    "your_maximum_score": (
        {"formula": "treated ~ score + age"},
        "estimates",
        lambda data: an.max_score("treated ~ score + age", data),
    ),
}
# Each prints its answer. They use only what the release's documentation has too.
FIRST_CALLS = {
    "`find_switch`": """
import numpy as np, pandas as pd, analysis as an
x = np.arange(400) // 20
data = pd.DataFrame({"x": x, "y": np.random.default_rng(0).random(400) < 0.05 + 0.9 * (x >= 10)})
choices = an.Choices(data, outcome="y", x="x")
print(f"{an.find_switch(choices).tidy().estimate.iloc[0]:.1f}")
""",
    "the exact search": """
import numpy as np
from analysis.maxscore.exact import search
x = np.random.default_rng(0).normal(size=(100, 4))
print(search(x[:, 1:], x[:, 0] < x[:, 1]).correct)
""",
}


def run_python(directory, *arguments, **variables):
    """Return the CPU seconds, the wall seconds and the output of a new Python."""
    command, start = [sys.executable, *map(str, arguments)], time.monotonic()
    env = os.environ | {name: str(value) for name, value in variables.items()}
    cpu_seconds, output = measure_cpu_seconds(
        lambda: subprocess.check_output(command, cwd=directory, env=env, stderr=subprocess.PIPE), 1
    )
    return cpu_seconds, time.monotonic() - start, output.decode().strip()


def run_papermill(directory, *cells):
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "", "language": "python"}
    nbformat.write(notebook, Path(directory, "peer.ipynb"))
    return run_python(directory, "-m", "papermill", "peer.ipynb", "out.ipynb")


@functools.cache
def create_study():
    return tempfile.TemporaryDirectory()  # deleted at exit


def get_study_path(name=""):
    return Path(create_study().name, name)


def run_in_study(*arguments):
    """The first runs fill the study's cache of compiled code, as `make` does."""
    return run_python(get_study_path(), *arguments, ANALYSIS_CACHE_DIR=get_study_path("cache"))


def read_first_outputs(output_directory):
    """Return the hashes of notebook 01's exhibits, which have no quick sizes."""
    (path,) = get_study_path(output_directory).glob("figures/records/01_*.json")
    return json.loads(path.read_bytes())["outputs"]


def compare_quick_run():
    notebook_count = len([*(paths.get_bundled_directory() / "notebooks").glob("*.ipynb")])
    imports = "import pandas, seaborn, statsmodels.api"
    peer_seconds = min(run_papermill(get_study_path(), imports)[0] for _ in range(2))
    seconds = run_in_study(*QUICK_COMMAND)[0]
    agrees = read_first_outputs("build/quick") == read_first_outputs("full")
    return Comparison(
        "`reproduce --quick`",
        f"papermill on {notebook_count} notebooks that import pandas, seaborn and statsmodels",
        target=1.33,
        ours=seconds,
        theirs=notebook_count * peer_seconds,
        agreement=f"notebook 01's files {'equal' if agrees else 'differ from'} the whole run's",
        agrees=agrees,
        extrapolated="one notebook",
    )


def compare_report(name, parameters, table_name, fit_model):
    rng, row_count = np.random.default_rng(0), 300
    data = pd.DataFrame(rng.normal(size=(row_count, 2)).round(2), columns=["score", "age"])
    index = 2 * data.score + data.age + rng.logistic(size=row_count)
    data = data.assign(treated=(index > 0).astype(int), trust=1 / (1 + np.exp(-index / 4)))
    data.to_csv(get_study_path("visits.csv"), index=False)
    options = [part for pair in parameters.items() for part in ("-p", *pair)]
    command = ("-m", "analysis", name, "-p", "data", "visits.csv", *options, "--output")
    runs = [
        (run_in_study(*command, f"{name}_{repeat}"), run_papermill(get_study_path(), PLOT_CELL))
        for repeat in range(2)
    ]
    ours, theirs = (np.min([run[:2] for run in side], axis=0) for side in zip(*runs, strict=True))
    saved = pd.read_csv(get_study_path(f"{name}_0/figures/{name}/{table_name}.csv"))
    difference = np.abs(saved.estimate - fit_model(data).tidy().estimate.to_numpy()).max()
    return Comparison(
        f"A `{name}` report on {row_count} rows, in wall time",
        "papermill on a notebook that reads the file and saves one plot",
        target=1,
        ours=ours[1],
        theirs=theirs[1],
        agreement=f"estimates within {difference:.0e} of the function's; "
        f"CPU seconds {ours[0]:.2g} against {theirs[0]:.2g}",
        agrees=difference < 1e-6,
    )


def time_papers():
    """Time notebooks 01 to 07. Thomas did not reselect bandwidths, so R's time has no such draws.

    Notebook 04 needs a few for its exhibits, and those count against us.
    """
    command = ("-m", "analysis", *PAPER_NOTEBOOKS, "-p", "reselected_draws", 20, "--jobs", 1)
    with tempfile.TemporaryDirectory() as directory:
        return run_python(directory, *command, ANALYSIS_CACHE_DIR=Path(directory, "cache"))[0]


def compare_whole_run():
    ours = run_in_study("-m", "analysis", "--jobs", 1, "--output", "full")[0]
    job = "The whole run after installing, compilation included"
    if (release := extract_release()) is None:
        return Comparison(job, RELEASE, target=1, ours=ours, theirs=None)
    with tempfile.TemporaryDirectory() as directory:
        variables = {"PYTHONPATH": release, "ANALYSIS_CACHE_DIR": Path(directory, "cache")}
        theirs = run_python(directory, "-m", "analysis", "--jobs", 1, **variables)[0]
        old = pd.read_csv(Path(directory, "figures/ledger.csv"))
    shared = old.merge(pd.read_csv(get_study_path("full/figures/ledger.csv")), on=[*old][:3])
    matches = shared[shared.verdict_x == "match"]
    kept_count = (matches.verdict_y != "differs").sum()
    return Comparison(
        job,
        RELEASE,
        target=1,
        ours=ours,
        theirs=theirs,
        agreement=f"{kept_count:,} of the {len(matches):,} numbers that it matched still agree",
        agrees=kept_count == len(matches),
    )


def time_compilation(code, **variables):
    """Return the CPU seconds of a first call beyond those of a second, and the answer."""
    with tempfile.TemporaryDirectory() as directory:
        variables["ANALYSIS_CACHE_DIR"] = directory
        first, second = (run_python(directory, "-c", code, **variables) for _ in range(2))
    return first[0] - second[0], second[2]


def compare_first_call(name, code):
    ours, answer = time_compilation(code)
    release = extract_release()
    theirs, expected = time_compilation(code, PYTHONPATH=release) if release else (None, answer)
    before = {*get_study_path("cache").rglob("*.nbc")}
    run_in_study("-c", code)
    compiled_count = len({*get_study_path("cache").rglob("*.nbc")} - before)
    return Comparison(
        f"The first call of {name} after installing, beyond a warm one",
        RELEASE,
        target=2,
        ours=max(ours, 0.01),  # the resolution of a difference between two processes
        theirs=theirs,
        agreement=f"{answer} against {expected}; after `make`, {compiled_count} compilations",
        agrees=answer == expected and not compiled_count,
    )


def generate_comparisons():
    yield compare_whole_run()
    for name, code in FIRST_CALLS.items():
        yield compare_first_call(name, code)
    yield compare_quick_run()
    yield Comparison(
        "`reproduce` with nothing changed",
        "papermill on an empty notebook",
        target=3,
        ours=min(run_in_study(*QUICK_COMMAND)[0] for _ in range(3)),
        theirs=run_papermill(get_study_path())[0],
    )
    for name, arguments in REPORTS.items():
        yield compare_report(name, *arguments)


def compare_full_papers(peers):
    """The papers' own work, with its figures and report, beside the fits alone in R."""
    paper_rows = [each for each in peers if each.paper_seconds]
    is_peer_missing = not paper_rows or any(each.theirs is None for each in peers)
    peer_seconds = "; ".join(f"{row.job}: {row.paper_seconds:,.0f}" for row in paper_rows)
    return Comparison(
        "All three papers, full size, with figures, report and compilation",
        "the R tools on the fits alone",
        target=100,
        ours=time_papers(),
        theirs=None if is_peer_missing else sum(each.paper_seconds for each in paper_rows),
        extrapolated="from the rows above",
        agreement=f"R's seconds: {peer_seconds}",
    )
