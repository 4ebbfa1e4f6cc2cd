"""However a run ends, outputs stay intact, no kernel is left running, and the next run resumes."""

import os
import signal
import socket
import time

import nbformat
import psutil
import pytest

pytestmark = pytest.mark.slow

# Writes its process ID, and then blocks while the file `block` exists.
BLOCKING_CELL = """
import os, pathlib, time
if os.path.exists("../block"):
    pathlib.Path("../pid.new").write_text(str(os.getpid()))
    os.replace("../pid.new", "../pid")
while os.path.exists("../block"):
    time.sleep(0.05)
print("finished")
"""
TABLE_CELL = """
import pandas as pd, analysis as an
an.Exhibits("mine").table("table_01", pd.DataFrame({"n": [n]}), "A number.")
"""
BARRIER_CELL = """
import os, time
open("../{0}", "w").close()
while not os.access("../{1}", os.F_OK):  # os.path.exists would make the file an input
    time.sleep(0.05)
print("threads", os.environ["ANALYSIS_JOBS"], os.environ["OPENBLAS_NUM_THREADS"])
"""
SIMULATION_CELL = """
import os
import numpy as np
import analysis as an
from analysis.core import checkpoints
checkpoints.SAVE_INTERVAL_SECONDS = 0
calls = []

def run_task(generators):
    calls.append(1)
    if len(calls) > 7 and os.path.exists("../crash"):
        os._exit(1)
    return {"pid": np.full(len(generators), os.getpid() if report_pid else 0)}

pids = an.replicate(run_task, 10, seed=0, chunk=1)["pid"]
print(f"rows {len(pids)}, calls {len(calls)}, in {pids[0]}.")
"""


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start_blocked_run(study):
    """Return the command's process and its kernel's, once the kernel is blocked."""
    (study.root / "block").touch()
    process = study.start_command()
    wait_until((study.root / "pid").exists)
    return process, psutil.Process(int(study.read_text("pid")))


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_failing_cell_is_reported_and_earlier_outputs_are_unchanged(study):
    study.write_notebook("a", "n = 1", TABLE_CELL)
    study.run_command()
    study.write_notebook("a", "n = 2", TABLE_CELL, "raise ValueError('invalid')")
    before = study.read_files("figures", "notebooks")
    output = study.run_command(expect_failure=True)
    assert "a failed in cell 3" in output and "ValueError: invalid" in output
    assert study.read_files("figures", "notebooks") == before


def test_exit_and_kernel_death_fail_without_stopping_other_notebooks(study):
    study.write_notebook("exits", "", "import sys; sys.exit(0)", "print('unreachable')")
    study.write_notebook("dies", "", "import os; os._exit(0)")
    study.write_notebook("succeeds", "", "import warnings; warnings.warn('text')")
    output = study.run_command(expect_failure=True)
    assert "exits failed in cell 2" in output and "dies failed in cell 2" in output
    assert [path.stem for path in (study.root / "figures/records").iterdir()] == ["succeeds"]
    assert '"UserWarning: text\\n"' in study.read_text("notebooks/succeeds.ipynb")


def test_failure_without_an_error_output_names_its_cause(study):
    study.write_notebook("misspelt", "", "%tiem 1")
    study.write_notebook("comment", "", "#comment\n%%time\n1")
    output = study.run_command(expect_failure=True)
    assert "`%tiem` not found" in output and "must be the first line" in output
    assert "kernel died" not in output


def test_cell_tagged_raises_exception_may_raise(study):
    path = study.write_notebook("a", "", "1 / 0", "print(6 * 7)")
    notebook = nbformat.read(path, 4)
    notebook.cells[1].metadata.tags = ["raises-exception"]
    nbformat.write(notebook, path)
    study.run_command()
    assert "ZeroDivisionError" in path.read_text() and '"42\\n"' in path.read_text()


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_terminates_kernel_and_next_run_completes(study, signal_name):
    path = study.write_notebook("a", "", BLOCKING_CELL)
    before = path.read_bytes()
    process, kernel = start_blocked_run(study)
    process.send_signal(getattr(signal, signal_name))
    output = process.communicate(timeout=120)[0]
    assert process.returncode and "Traceback" not in output
    wait_until(lambda: has_exited(kernel))
    assert path.read_bytes() == before
    (study.root / "block").unlink()
    study.run_command()
    assert '"finished\\n"' in path.read_text()


def test_second_run_waits_for_lock(study):
    study.write_notebook("a", "", BLOCKING_CELL)
    first, _ = start_blocked_run(study)
    second = study.start_command()
    assert "Waiting for another run" in second.stdout.readline()
    (study.root / "block").unlink()
    assert "a took" in first.communicate(timeout=120)[0]
    assert "a is up to date" in second.communicate(timeout=120)[0]


def test_edit_during_run_is_not_overwritten(study):
    study.write_notebook("a", "", BLOCKING_CELL)
    process, _ = start_blocked_run(study)
    edited = study.write_notebook("a", "", "print('edited')").read_bytes()
    (study.root / "block").unlink()
    assert "was edited while it ran" in process.communicate(timeout=120)[0]
    assert (study.root / "notebooks/a.ipynb").read_bytes() == edited


def test_unwritable_directory_is_reported_before_execution(study):
    study.write_notebook("a", "", "print(1)")
    (study.root / "figures").write_text("a file instead of a directory")
    output = study.run_command(expect_failure=True)
    assert "figures is not writable" in output and "runs because" not in output


def test_concurrent_kernels_divide_cores(study):
    paths = [study.write_notebook(a, "", BARRIER_CELL.format(a, b)) for a, b in ("ab", "ba")]
    study.run_command("--jobs", 4)
    assert all("threads 2 1" in path.read_text() for path in paths)


def test_next_run_resumes_from_checkpoints(study):
    path = study.write_notebook("a", "report_pid = False", SIMULATION_CELL)
    (study.root / "crash").touch()
    study.run_command("--jobs", 1, expect_failure=True)
    (study.root / "crash").unlink()
    study.run_command("--jobs", 1)
    assert "rows 10, calls 4," in path.read_text()  # three remaining chunks, and one to verify


def test_scheduler_option_submits_tasks_to_cluster(study):
    distributed = pytest.importorskip("distributed")
    path = study.write_notebook("a", "report_pid = True", SIMULATION_CELL)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        study.run_command("--scheduler", cluster.scheduler_address)
    assert f"rows 10, calls 0, in {os.getpid()}." in path.read_text()


def test_unreachable_scheduler_is_reported_before_execution(study):
    pytest.importorskip("distributed")
    study.write_notebook("a", "", "print(1)")
    with socket.socket() as bound_socket:  # it never listens
        bound_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        output = study.run_command("--scheduler", address, expect_failure=True)
    assert "No Dask scheduler answered" in output and "runs because" not in output
