"""Run the stale jobs concurrently, and publish the outputs of those that succeed."""

import os
import shutil
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import psutil

from analysis.core import dask_client, parallel
from analysis.core.paths import DERIVED_VARIABLE
from analysis.workflow import dependencies, environment, graph, records, tracing
from analysis.workflow.fork_server import Server
from analysis.workflow.kernel import NotebookError, execute_notebook
from analysis.workflow.planning import Job, OutputPaths, create_writable_directory
from analysis.workflow.publishing import Publication, publish_outputs

_BASE_PASS_COUNT = 3  # a notebook whose inputs keep changing then fails
_REPORT_MODULES = ("nbconvert", "docx", "latex2mathml.converter")


class JobRunner:
    """Divides `core_count` among the notebooks first, and then among each notebook's threads.

    A job waits for its upstream jobs. Where a dependency was not known in advance, the downstream
    job fails or becomes stale, and runs again in the next pass.
    """

    def __init__(
        self, server: Server, force: bool, cores: int | None, variables: dict[str, str]
    ) -> None:
        """`variables` are set in every kernel, and `server` is from `fork_server.start_server`."""
        self._server, self._force, self._variables = server, force, variables
        self._core_count = cores or os.process_cpu_count() or 1
        self._lock, self._interrupted = threading.Lock(), threading.Event()
        self._start_indices: dict[str, int] = {}  # by label: len(published) when the job started
        self._deferred_messages: dict[str, str] = {}  # by label
        self.failed: list[Job] = []
        self.published: list[tuple[Job, Publication]] = []

    def run_jobs(self, jobs: Sequence[Job]) -> None:
        """Run until no job is stale, and append each job that ran to `failed` or `published`."""
        _prepare_output_directories(jobs)
        if scheduler := self._variables.get("ANALYSIS_SCHEDULER"):
            dask_client.get_client(scheduler).close()  # fail now if it is unreachable
        self._thread_count_path = jobs[0].paths.state / "threads"
        self._commit = environment.get_commit(jobs[0].paths.root)
        pending, pass_count = list(jobs), 0
        # Each notebook that writes data may reveal one more dependency.
        while pending and pass_count < _BASE_PASS_COUNT + len(self._list_writers()):
            self.failed = [job for job in self.failed if job not in pending]
            self._run_pass(pending)
            self._force, pass_count = False, pass_count + 1
            pending = list(filter(self._needs_rerun, jobs))
        self.failed += [job for job in pending if job not in self.failed]
        for job in self.failed:
            if message := self._deferred_messages.get(job.label):
                print(message)

    def _list_writers(self, start: int = 0) -> set[tuple[OutputPaths, str]]:
        return {(x.paths, x.notebook.name) for x, y in self.published[start:] if y.writes_data}

    def _needs_rerun(self, job: Job) -> bool:
        concurrent = self._list_writers(self._start_indices[job.label])
        writers = {name for paths, name in concurrent if paths is job.paths}
        if job in self.failed or (status := _load_status(job)) is None:
            return bool(writers)
        if status.record.untraced and writers & graph.find_upstream(job.paths)[job.notebook.name]:
            return True
        return bool((status.simulated or status).stale_reason)

    def _run_pass(self, jobs: list[Job]) -> None:
        if self._core_count > 1:
            jobs = sorted(jobs, key=_get_previous_seconds, reverse=True)
        self._set_unfinished_count(len(jobs))
        cell_count = sum(map(_count_cells, jobs))
        self._progress = parallel.create_progress_bar(cell_count, "Running", unit="cell")
        futures: list[Future[None]] = []
        with self._progress, ThreadPoolExecutor(self._core_count) as pool:
            try:
                for paths in dict.fromkeys(job.paths for job in jobs):
                    futures += self._submit_jobs(pool, [job for job in jobs if job.paths is paths])
                for name in _REPORT_MODULES:  # this thread is otherwise idle
                    import_module(name)
                while wait(futures, timeout=0.5).not_done:
                    pass  # on Windows, a wait without a timeout blocks Ctrl-C
            except KeyboardInterrupt:
                self._interrupted.set()
                _kill_kernels()
                raise
        for future in futures:
            future.result()

    def _submit_jobs(self, pool: ThreadPoolExecutor, jobs: list[Job]) -> list[Future[None]]:
        """Submit the jobs of one output directory in topological order, which cannot deadlock."""
        by_name = {job.notebook.name: job for job in jobs}
        upstream = graph.predict_upstream(jobs[0].paths)
        futures: dict[str, Future[None]] = {}
        for name in filter(by_name.get, graph.sort_upstream_first(by_name, upstream)):
            parents = [futures[other] for other in upstream[name] if other in futures]
            futures[name] = pool.submit(self._run_if_stale, by_name[name], parents)
        return list(futures.values())

    def _run_if_stale(self, job: Job, parents: list[Future[None]]) -> None:
        wait(parents)
        if self._interrupted.is_set():
            return
        self._start_indices[job.label] = len(self.published)
        stage, status = job.paths.state / "stage" / job.notebook.name, None
        try:
            failed = {other.notebook.name for other in self.failed if other.paths is job.paths}
            if failed and (names := failed & graph.find_upstream(job.paths)[stage.name]):
                raise NotebookError(f"was skipped, because {min(names)} failed")
            status = _load_status(job)
            if reason := "it was forced" if self._force else dependencies.get_run_reason(status):
                self._progress.write(f"{job.label} runs because {reason}")
                self._progress.write(f"{job.label} took {self._run_job(job, stage):.1f} s")
            else:
                self._progress.write(f"{job.label} is up to date")
                self._progress.update(_count_cells(job))
        except (NotebookError, OSError, RuntimeError, ValueError) as error:
            self.failed.append(job)
            message = f"{job.label} {'' if isinstance(error, NotebookError) else 'failed: '}{error}"
            # A first run may have failed only because an unknown upstream job has yet to finish.
            self._deferred_messages[job.label] = "" if status else message
            if status and not self._interrupted.is_set():
                self._progress.write(message)
        finally:
            with self._lock:
                self._set_unfinished_count(self._unfinished_count - 1)
            shutil.rmtree(stage, ignore_errors=True)

    def _run_job(self, job: Job, stage: Path) -> float:
        """Execute and publish the job, and return its duration in seconds."""
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        (stage / tracing.JOURNAL).touch()
        _delete_derived_files(job)
        checkpoint_directory = job.paths.state / "chunks" / job.notebook.name
        variables = self._variables | {"ANALYSIS_RESUME_DIR": str(checkpoint_directory)}
        variables[DERIVED_VARIABLE] = str(job.paths.derived)
        variables[tracing.THREAD_COUNT_VARIABLE] = str(self._thread_count_path)
        variables[tracing.TRACED_MODULES_VARIABLE] = " ".join(environment.list_dependency_modules())
        started, start_time = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()
        executed = execute_notebook(job, stage, variables, self._server, self._handle_cell_start)
        seconds = round(time.monotonic() - start_time, 1)
        with self._lock:
            run_fields = {"started": started, "seconds": seconds, "commit": self._commit}
            self.published.append((job, publish_outputs(job, stage, executed, **run_fields)))
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
        return seconds

    def _handle_cell_start(self) -> None:
        if self._interrupted.is_set():
            raise NotebookError("was interrupted")
        self._progress.update()

    def _set_unfinished_count(self, count: int) -> None:
        self._unfinished_count = count
        self._thread_count_path.write_text(str(max(1, self._core_count // max(1, count))))


def _prepare_output_directories(jobs: Sequence[Job]) -> None:
    directories = {job.paths.get_notebook_path(job.notebook).parent for job in jobs}
    directories |= {path for job in jobs for path in (job.paths.figures, job.paths.report)}
    for directory in sorted(directories):
        create_writable_directory(directory)
        for temporary_path in directory.rglob(".*.partial"):
            temporary_path.unlink()  # left by a killed run


def _delete_derived_files(job: Job) -> None:
    """Delete the files of the job's last run, which it could otherwise reuse or append to."""
    record = records.load_latest_record(job.paths, job.notebook.name)
    for name in record.written.keys() & record.derived_hashes.keys() if record else ():
        if (path := dependencies.resolve_portable_name(name, job.paths)).is_file():
            path.unlink()


def _kill_kernels() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def _load_status(job: Job) -> dependencies.NotebookStatus | None:
    return dependencies.load_status(job.notebook, job.paths, job.overrides)


def _count_cells(job: Job) -> int:
    return len(job.notebook.content["cells"]) + bool(job.overrides)


def _get_previous_seconds(job: Job) -> float:
    run = records.load_json(records.RunLog, job.paths.get_run_path(job.notebook.name))
    return run.seconds if run else 0.0
