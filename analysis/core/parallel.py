"""The parallel map behind every bootstrap and Monte Carlo study, and its progress bar."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
lazy from threadpoolctl import threadpool_limits
lazy from tqdm import tqdm

from analysis.core import dask_client
from analysis.core.checkpoints import Arrays, Checkpoints
from analysis.core.validation import check_integer

type Seed = int | np.random.Generator
type Task = Callable[[Sequence[np.random.Generator]], Arrays]

MAX_REPLICATIONS = 10_000_000
DISPLAY_DELAY_SECONDS = 1.0  # before a progress bar appears


@dataclass(frozen=True)
class _WorkerSettings:
    jobs: int | None
    scheduler: str | None
    resume: str | Path | None


_block_settings: ContextVar[_WorkerSettings | None] = ContextVar("workers", default=None)
_is_in_task: ContextVar[bool] = ContextVar("is_in_task", default=False)


@contextmanager
def workers(
    *, jobs: int | None = None, scheduler: str | None = None, resume: str | Path | None = None
) -> Iterator[None]:
    """Choose where the simulations inside a `with` block run. Results do not depend on it.

    Parameters
    ----------
    jobs : int, optional
        The number of threads on this computer; one for each core by default.
    scheduler : str, optional
        The address of a Dask scheduler. An active Dask client is used without being named.
    resume : str or Path, optional
        A directory for finished chunks, from which an interrupted simulation resumes.

    Yields
    ------
    None
        The settings apply until the block ends.

    Examples
    --------
    >>> with an.workers(jobs=1):
    ...     study = an.estimator_study(["t2-t2"], sizes=[20], samples=10)
    """
    settings = _get_settings()
    if jobs is not None:
        check_integer("jobs", jobs)
        if scheduler is not None:
            raise ValueError("jobs has no effect with a scheduler, whose workers do the work.")
    if jobs or scheduler:
        settings = replace(settings, jobs=jobs, scheduler=scheduler)
    with _block_settings.set(replace(settings, resume=resume or settings.resume)):
        yield


def replicate(
    task: Task, count: int, *, seed: Seed, chunk: int = 50, label: str = "draws"
) -> Arrays:
    """Run independent replications in parallel, and concatenate their results in order.

    Parameters
    ----------
    task : callable
        Takes one random generator for each replication of a chunk, and returns a dict of arrays
        whose first axis is the replication.
    count : int
        The number of replications, at most 10,000,000.
    seed : int or numpy.random.Generator
        The generator of replication i depends on `seed` and i alone.
    chunk : int
        The number of replications in one call of `task`.
    label : str
        What the progress bar and error messages call the replications.

    Returns
    -------
    dict of numpy.ndarray
        The arrays of `task`, each with `count` rows.

    Examples
    --------
    >>> def draw_means(generators):
    ...     return {"mean": np.array([rng.normal(size=10).mean() for rng in generators])}
    >>> an.replicate(draw_means, 200, seed=0)["mean"].shape
    (200,)
    """
    if not callable(task):
        raise TypeError(f"task must be a function, not {type(task).__name__}.")
    check_integer(f"The number of {label}", count, maximum=MAX_REPLICATIONS)
    check_integer("chunk", chunk)
    seed = resolve_seed(seed)
    chunks = {start: range(start, min(start + chunk, count)) for start in range(0, count, chunk)}
    if _is_in_task.get():
        results = {start: _run_chunk(task, seed, indices) for start, indices in chunks.items()}
    else:
        results = _run_chunks(task, seed, chunks, label)
    return {name: np.concatenate([results[start][name] for start in chunks]) for name in results[0]}


def resolve_seed(seed: Seed) -> int:
    """Check an integer seed, or draw one from a generator."""
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    check_integer("seed", seed, minimum=0)
    return seed


def create_progress_bar(total: float | None, label: str, **options: Any) -> tqdm:
    """Create a transient bar that appears only after a delay, and only in interactive use."""
    options |= {"delay": DISPLAY_DELAY_SECONDS, "leave": False, "disable": not _is_interactive()}
    return tqdm(total=total, desc=label, **options)


def _is_interactive() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if kernel := getattr(shell, "kernel", None):
        # JupyterLab allows keyboard input; papermill and nbconvert do not.
        return bool(kernel.get_parent().get("content", {}).get("allow_stdin"))
    return sys.stderr is not None and sys.stderr.isatty()


def _run_chunks(task: Task, seed: int, chunks: dict[int, range], label: str) -> dict[int, Arrays]:
    settings, count = _get_settings(), sum(map(len, chunks.values()))
    checkpoints, results = None, {}
    if settings.resume:
        checkpoints = Checkpoints(Path(settings.resume), task, (seed, count, len(chunks[0])))
        results = checkpoints.load_chunks(lambda start: _run_chunk(task, seed, chunks[start]))
    pending = [indices for start, indices in chunks.items() if start not in results]
    with ExitStack() as stack:
        done_count = count - sum(map(len, pending))
        bar = stack.enter_context(create_progress_bar(count, label, initial=done_count))
        map_chunks, task = _start_workers(task, len(pending), settings, stack)
        finished = map_chunks(_run_chunk, [task] * len(pending), [seed] * len(pending), pending)
        for indices, arrays in zip(pending, finished, strict=True):
            results[indices.start] = arrays
            bar.update(len(indices))
            if checkpoints:
                checkpoints.add_chunk(indices.start, arrays)
    return results


def _start_workers(
    task: Task, chunk_count: int, settings: _WorkerSettings, stack: ExitStack
) -> tuple[Callable[..., Iterator[Arrays]], Any]:
    """Return a `map` function, and the task as it is passed to it. `stack` stops the threads."""
    thread_count = min(settings.jobs or os.process_cpu_count() or 1, chunk_count)
    if chunk_count and (client := _select_client(settings)):
        sys.audit("analysis.submit", task)  # `reproduce` cannot trace what a worker reads
        # Submitted, not scattered: the scheduler can then recompute it if its worker dies.
        return client.get_executor(pure=False).map, client.submit(lambda: task, pure=False)
    if thread_count <= 1:
        return map, task
    stack.enter_context(threadpool_limits(1))
    stack.callback((pool := ThreadPoolExecutor(thread_count)).shutdown, cancel_futures=True)
    return pool.map, task


def _run_chunk(task: Task, seed: int, indices: range) -> Arrays:
    with _is_in_task.set(True):
        return task([np.random.default_rng([seed, index]) for index in indices])


def _get_settings() -> _WorkerSettings:
    """Return the enclosing `workers` block's settings, or else those that `reproduce` sets."""
    return _block_settings.get() or _WorkerSettings(
        int(os.environ.get("ANALYSIS_JOBS") or 0) or None,
        os.environ.get("ANALYSIS_SCHEDULER"),
        os.environ.get("ANALYSIS_RESUME_DIR"),
    )


def _select_client(settings: _WorkerSettings) -> Any:
    if settings.scheduler:
        return dask_client.get_client(settings.scheduler)
    return None if _block_settings.get() and settings.jobs else dask_client.get_active_client()
