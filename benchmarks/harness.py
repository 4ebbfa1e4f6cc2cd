"""What a benchmark needs: timers, a way to call R, and the rows that it reports.

A file benchmarks/bench_*.py defines `generate_comparisons()`, `generate_scalings()` or both.
"""

import functools
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RELEASE, RELEASE_COMMIT = "release 0.1.0", "9f19f1c"


@dataclass(frozen=True)
class Comparison:
    """One job done by us and by a peer, in CPU seconds on one thread."""

    job: str
    peer: str
    target: float  # the least ratio of the peer's time to ours
    ours: float
    theirs: float | None  # None where the peer is not installed
    agreement: str = ""  # how the two answers compare, in figures
    agrees: bool = True
    extrapolated: str = ""  # the sample that was timed, where the peer would take too long
    first_call: float | None = None  # from `measure_first_call`
    paper_seconds: float = 0.0  # the peer's time for as much of this job as the papers need


@dataclass(frozen=True)
class Scaling:
    """One job at some size and at ten times that size."""

    job: str
    size: int
    unit: str
    seconds: tuple[float, float]
    megabytes: tuple[float, float]


def measure_cpu_seconds(job: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The least CPU time of some calls, child processes included, and the last answer."""

    def read_clock() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    times = []
    for _ in range(repeats):
        start = read_clock()
        answer = job()
        times.append(read_clock() - start)
    return min(times), answer


def measure_first_call(code: str) -> float:
    """CPU time of `code` in a new Python with nothing compiled yet, imports included."""
    with tempfile.TemporaryDirectory() as cache:
        setup = f"import os; os.environ['ANALYSIS_CACHE_DIR'] = {cache!r}; import analysis as an\n"
        command = [sys.executable, "-c", setup + code]
        return measure_cpu_seconds(lambda: subprocess.run(command, check=True), repeats=1)[0]


@functools.cache
def extract_release() -> Path | None:
    """A directory with the files of `RELEASE`; None in a copy without the git history."""
    directory = ROOT / "build" / RELEASE_COMMIT
    if not directory.exists():
        archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
        if archive.returncode:
            return None
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(directory)
    return directory


def run_release(code: str, **tables: Any) -> dict[str, Any] | None:
    """The dict that `code` assigns to `result`, under `RELEASE` with today's libraries.

    Each DataFrame arrives under its keyword, beside `an` and `measure_cpu_seconds`.
    """
    release = extract_release()
    if release is None:
        return None
    lines = ["import json, pandas as pd, analysis as an", "from harness import measure_cpu_seconds"]
    search_path = os.pathsep.join(map(str, [release, ROOT / "benchmarks"]))
    with tempfile.TemporaryDirectory() as directory:
        for name, table in tables.items():
            table.to_pickle(Path(directory, name))
            lines.append(f"{name} = pd.read_pickle({name!r})")
        lines += [code, "with open('result.json', 'w') as file: json.dump(result, file)"]
        command = [sys.executable, "-c", "\n".join(lines)]
        subprocess.run(
            command, cwd=directory, env=os.environ | {"PYTHONPATH": search_path}, check=True
        )
        return json.loads(Path(directory, "result.json").read_text())


def measure_scaling(
    job: str, prepare: Callable[[int], Callable[[], Any]], size: int, unit: str
) -> Scaling:
    """Time the call that `prepare(n)` returns at `size` and at ten times `size`."""
    seconds, megabytes = [], []
    for n in (size, 10 * size):
        call = prepare(n)
        tracemalloc.start()  # this first call also compiles
        call()
        megabytes.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        seconds.append(measure_cpu_seconds(call, repeats=2)[0])
    return Scaling(job, size, unit, (seconds[0], seconds[1]), (megabytes[0], megabytes[1]))


def run_r(packages: list[str], code: str, **tables: Any) -> dict[str, Any] | None:
    """The list that `code` assigns to `result`; None if R or one of the packages is missing.

    Each DataFrame arrives under its keyword. `cpu(expression)` gives CPU seconds.
    """
    if shutil.which("Rscript") is None:
        return None
    lines = [
        f'if (!suppressMessages(require("{name}", quietly = TRUE))) quit(status = 3)'
        for name in ["jsonlite", *packages]
    ]
    lines.append("cpu <- function(work) sum(system.time(work)[1:2])")
    with tempfile.TemporaryDirectory() as directory:
        for name, table in tables.items():
            table.to_csv(Path(directory, f"{name}.csv"), index=False)
            lines.append(f'{name} <- read.csv("{name}.csv")')
        lines += [code, 'write_json(result, "result.json", auto_unbox = TRUE, digits = NA)']
        Path(directory, "job.R").write_text("\n".join(lines))
        process = subprocess.run(
            ["Rscript", "job.R"], cwd=directory, capture_output=True, text=True
        )
        if process.returncode == 3:
            return None
        if process.returncode:
            raise RuntimeError(f"R failed:\n{process.stderr}")
        return json.loads(Path(directory, "result.json").read_text())
