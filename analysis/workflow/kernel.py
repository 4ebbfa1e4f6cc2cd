"""Execute one notebook with papermill, in a kernel of the interpreter that runs `reproduce`."""

import json
import logging
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient.exceptions import DeadKernelError
from papermill.engines import NBClientEngine
from papermill.iorw import load_notebook_node

from analysis.core.exceptions import AnalysisError
from analysis.workflow import tracing
from analysis.workflow.fork_server import KERNEL_VARIABLES, ForkedKernel, Server
from analysis.workflow.notebooks import INJECTED_TAG, PARAMETERS_TAG
from analysis.workflow.parameters import build_override_source
from analysis.workflow.planning import Job, get_working_directory

_MAX_SOCKET_DIRECTORY_LENGTH = 90  # a Unix socket's path is limited to about 104 bytes

logging.getLogger("papermill").setLevel(logging.CRITICAL)  # `reproduce` reports each failure


class NotebookError(AnalysisError):
    """A notebook failed, or its outputs were rejected. The message follows the notebook's name."""


def execute_notebook(
    job: Job, stage: Path, env: dict[str, str], server: Server, on_cell_start: Callable[[], None]
) -> Any:
    """Return the job's notebook with its outputs, and without run-dependent metadata."""
    notebook = _inject_overrides(job)
    started_cells: list[tuple[int, Any]] = []
    errors: dict[int, dict[str, Any]] = {}  # the kernel's replies, by cell index

    def handle_cell_start(cell: Any, cell_index: int) -> None:
        started_cells.append((cell_index, cell))
        on_cell_start()

    def handle_cell_error(cell: Any, cell_index: int, execute_reply: Any) -> None:
        errors[cell_index] = execute_reply["content"]

    env = KERNEL_VARIABLES | env | {tracing.STAGE_VARIABLE: str(stage)}
    log_path, executed = stage.with_suffix(".log"), None
    log_path.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as sockets, log_path.open("a", encoding="utf-8") as log:
        cwd = str(get_working_directory(job.notebook, job.paths.root))
        manager_class = _create_manager_class(sockets, server, env, cwd, log)
        with suppress(DeadKernelError):
            # Unlike papermill.execute_notebook, its engine honours the tag `raises-exception`.
            executed = NBClientEngine.execute_notebook(
                load_notebook_node(notebook),  # a copy
                kernel_name="python3",  # required, but the manager ignores installed kernels
                kernel_manager_class=manager_class,
                progress_bar=False,
                start_timeout=300,
                record_timing=False,
                coalesce_streams=True,
                on_cell_start=handle_cell_start,
                on_cell_error=handle_cell_error,
            )
        if executed is None or started_cells and started_cells[-1][1].metadata.papermill.exception:
            index, cell = started_cells[-1]
            raise NotebookError(_describe_failure(job, index, cell, errors.get(index), log))
    for cell, executed_cell in zip(notebook.cells, executed.cells, strict=True):
        if cell.cell_type == "code":
            cell.outputs = executed_cell.outputs if cell.source.strip() else []
            cell.execution_count = executed_cell.execution_count if cell.source.strip() else None
    return notebook


def _inject_overrides(job: Job) -> Any:
    notebook = nbformat.reads(json.dumps(job.notebook.content), as_version=4)
    if job.overrides:
        cell = nbformat.v4.new_code_cell(build_override_source(job.notebook, job.overrides))
        cell.id, cell.metadata.tags = INJECTED_TAG, [INJECTED_TAG]
        if notebook.nbformat_minor < 5:  # cell ids were added in format 4.5
            del cell["id"]
        notebook.cells.insert(job.notebook.find_tagged_cells(PARAMETERS_TAG)[0] + 1, cell)
    return notebook


def _create_manager_class(
    socket_directory: str, server: Server, env: dict[str, str], cwd: str, log: TextIO
) -> type:
    class KernelManager(AsyncKernelManager):
        @property
        def kernel_spec(self) -> KernelSpec:
            command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            return KernelSpec(argv=[*command, f"--ext={tracing.__name__}"], language="python")

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            self.connection_file = str(Path(socket_directory, "kernel.json"))
            # Unix sockets avoid a race for TCP ports between concurrent kernels.
            if os.name == "posix" and len(socket_directory) < _MAX_SOCKET_DIRECTORY_LENGTH:
                self.transport, self.ip = "ipc", str(Path(socket_directory, "kernel"))
            options |= {"env": os.environ | env, "cwd": cwd, "stdout": log, "stderr": log}
            await super().start_kernel(**options)

        async def _async_launch_kernel(self, kernel_cmd: list[str], **options: Any) -> None:
            if server is None:
                return await super()._async_launch_kernel(kernel_cmd, **options)
            process = ForkedKernel(server, kernel_cmd[3:], env, cwd, log.name)
            vars(self.provisioner).update(process=process, pid=process.pid, pgid=process.pid)
            return None

    return KernelManager


def _describe_failure(job: Job, index: int, cell: Any, error: Any, log: TextIO) -> str:
    """Describe the failed cell, and write its traceback to `log`."""
    if job.overrides and index > job.notebook.find_tagged_cells(PARAMETERS_TAG)[0]:
        index -= 1  # the author's notebook has no injected cell
    cause = "The kernel died: compiled code crashed, it ran out of memory, or the cell ended it."
    if error:
        cause = f"{error['ename']}: {error['evalue']}"
        if "Line magic function `%%" in cause:
            cause += " A cell magic must be the first line of its cell, above any comment."
        print(re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error["traceback"]) or cause), file=log)
    line = cell.source.strip().partition("\n")[0]
    return f"failed in cell {index + 1} (`{line}`):\n  {cause}\n  The traceback is in {log.name}"
