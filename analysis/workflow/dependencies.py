"""Decide whether a notebook's outputs are stale, by comparing its record with the present files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
lazy from importlib.metadata import entry_points

from analysis.core import files
from analysis.core.exceptions import DataUnavailable
from analysis.core.paths import PACKAGE_DIRECTORY, get_bundled_directory
from analysis.workflow import graph
from analysis.workflow.environment import get_installed_versions
from analysis.workflow.notebooks import Notebook, find_notebooks, hash_executed, hash_source
from analysis.workflow.planning import Job, OutputPaths
from analysis.workflow.records import DERIVED_PREFIX, PACKAGE_PREFIX, Record, RunLog, load_json

STATEMENT_SUFFIX = ".confidential.md"  # marks the file or directory whose name it extends


@dataclass(frozen=True)
class NotebookStatus:
    """A notebook's latest outputs. `stale_reason` is None if they are up to date."""

    name: str
    notebook: Notebook
    executed_path: Path
    record: Record
    run: RunLog | None  # None if the record was written on another computer
    stale_reason: str | None
    simulated: NotebookStatus | None = None  # a later run without the real data
    withheld_input: str | None = None  # confidential data that are missing, so that it cannot run

    @property
    def inputs(self) -> dict[str, str | None]:
        """The hashes of the files that it read, inside and outside the study."""
        return self.record.inputs | (self.run.outside_inputs if self.run else {})


type Statuses = dict[str, NotebookStatus]  # by notebook name


def load_status(
    notebook: Notebook, paths: OutputPaths, overrides: dict[str, str] | None
) -> NotebookStatus | None:
    """Load the status; None if there is no record. With `overrides=None`, any parameters do."""
    real, simulated = (_load_run(notebook, paths, overrides, flag) for flag in (False, True))
    if real and simulated and not real.stale_reason:
        return replace(real, simulated=simulated)
    return simulated or real


def _load_run(
    notebook: Notebook, paths: OutputPaths, overrides: dict[str, str] | None, is_simulated: bool
) -> NotebookStatus | None:
    record_path = paths.get_record_path(notebook.name, is_simulated)
    if (record := load_json(Record, record_path)) is None:
        return None
    run = load_json(RunLog, paths.get_run_path(notebook.name))
    if run and run.record != files.hash_path(record_path):
        run = None
    executed_path = paths.get_notebook_path(notebook, is_simulated)
    status = NotebookStatus(notebook.name, notebook, executed_path, record, run, None)
    if overrides is not None and (changed := dict(record.overrides.items() ^ overrides.items())):
        return replace(status, stale_reason=f"parameters changed: {', '.join(sorted(changed))}")
    for name in filter(record.inputs.get, record.inputs):
        if not name.startswith(PACKAGE_PREFIX) and _is_withheld(paths.root / name, paths.root):
            status = replace(status, withheld_input=name)
    return replace(status, stale_reason=_find_stale_reason(status, paths))


def load_statuses(jobs: Sequence[Job]) -> dict[OutputPaths, Statuses]:
    """Load the status of every notebook with a record in the jobs' output directories."""
    overrides = {(job.paths, job.notebook.name): job.overrides for job in jobs}
    all_statuses: dict[OutputPaths, Statuses] = {}
    for paths in dict.fromkeys(job.paths for job in jobs):
        statuses = all_statuses[paths] = {}
        for name, notebook in sorted(find_notebooks(paths.root).items()):
            if status := load_status(notebook, paths, overrides.get((paths, name))):
                statuses[name] = status
        if any(status.stale_reason or status.withheld_input for status in statuses.values()):
            _propagate_downstream(statuses, paths)
    return all_statuses


def _propagate_downstream(statuses: Statuses, paths: OutputPaths) -> None:
    upstream = graph.find_upstream(paths)
    for name in graph.sort_upstream_first(statuses, upstream):
        status, parents = statuses[name], [statuses[other] for other in sorted(upstream[name])]
        if withheld := [parent.withheld_input for parent in parents if parent.withheld_input]:
            status = replace(status, withheld_input=withheld[-1])
            status = replace(status, stale_reason=_find_stale_reason(status, paths))
        stale = (f"it depends on {x.name}, which is out of date" for x in parents if x.stale_reason)
        statuses[name] = replace(status, stale_reason=status.stale_reason or next(stale, None))


def get_run_reason(status: NotebookStatus | None) -> str | None:
    """Return why a notebook must run on this computer; None if it need not."""
    if status is None:
        return "it has not run yet"
    status = status.simulated or status
    if status.stale_reason or status.run is None:
        return status.stale_reason or "it has not run on this computer"
    if (reason := status.record.simulation_reason) and _can_fetch_data(reason):
        return "its real data are now available"
    return describe_untraced_access(status)


def describe_untraced_access(status: NotebookStatus) -> str | None:
    routes = " and ".join(status.record.untraced)
    return f"it uses {routes}, so not all of its inputs are known" if routes else None


def find_access_statement(path: Path, root: Path) -> Path | None:
    """Return the statement that marks `path`, or a directory above it, as confidential."""
    candidates = (each for each in (path, *path.parents) if each.parent.is_relative_to(root))
    return next(filter(Path.is_file, (Path(f"{x}{STATEMENT_SUFFIX}") for x in candidates)), None)


def _is_withheld(path: Path, root: Path) -> bool:
    return not path.exists() and find_access_statement(path, root) is not None


def _find_stale_reason(status: NotebookStatus, paths: OutputPaths) -> str | None:
    """Describe the first dependency or output that differs from the record."""
    record, run, inputs = status.record, status.run, status.inputs
    if hash_source(status.notebook.content) != record.source:
        return "its source changed"
    outside = run.outside_outputs if run else {}
    writers = graph.find_writers(paths) if outside or record.derived_hashes else {}
    outside = {name: outside[name] for name in outside if name in writers}
    for name, digest in (inputs | record.written | outside).items():
        actual = hash_path_cached(resolve_portable_name(name, paths))
        if name.startswith(DERIVED_PREFIX):  # not committed, so a clone has only the records
            is_unchanged = name not in inputs or writers.get(name, (None, None))[1] == digest
            is_unchanged &= run is None or run.derived_hashes.get(name) == actual
        else:
            is_unchanged = actual == digest
        if is_unchanged or (actual is None and status.withheld_input):
            continue
        if name not in inputs:
            return f"an output is missing or altered: {name}"
        kind = "code" if name.endswith(".py") else "data"
        return f"{kind} changed: {name.replace(PACKAGE_PREFIX, 'analysis/')}"
    for package, version in run.versions.items() if run else ():
        if (installed := get_installed_versions().get(package, "missing")) != version:
            return f"package version changed: {package} {version} is now {installed}"
    for name, digest in record.outputs.items():
        if (actual := hash_path_cached(paths.figures / name)) != digest:
            return f"an output is {'altered' if actual else 'missing'}: {name}"
    with suppress(OSError, ValueError):
        if hash_executed(Notebook(status.executed_path).content) == record.executed:
            return None
    if status.withheld_input:  # a deposit omits its cell outputs
        return None
    return f"the stored outputs of {status.executed_path.name} are missing or altered"


@cache  # a failing download can be slow, and a run asks several times
def _can_fetch_data(simulation_reason: str) -> bool:
    """Retry the download that the reason names.

    Each entry point maps a file name to a function that fetches it or raises DataUnavailable.
    """
    for entry_point in entry_points(group="analysis.downloads"):
        if entry_point.name in simulation_reason:
            with suppress(DataUnavailable):
                return entry_point.load()().is_file()
    return False


def get_portable_name(path: Path, paths: OutputPaths) -> str | None:
    """Return a file's machine-independent name; None if it is outside the study and the package."""
    is_installed = {"site-packages", "dist-packages"} & {*path.parts}
    for prefix, directory in _get_directories(paths).items():
        if path.is_relative_to(directory) and (prefix or not is_installed):
            return prefix + path.relative_to(directory).as_posix()
    return None


def resolve_portable_name(name: str, paths: OutputPaths) -> Path:
    directories = _get_directories(paths)
    prefix = max(filter(name.startswith, directories), key=len)
    return directories[prefix] / name.removeprefix(prefix)


@cache
def _get_directories(paths: OutputPaths) -> dict[str, Path]:
    """Map the prefixes of portable names to their directories, in order of precedence."""
    directories = {PACKAGE_PREFIX: PACKAGE_DIRECTORY, DERIVED_PREFIX: paths.derived, "": paths.root}
    return directories | {f"{PACKAGE_PREFIX}bundled/data/": get_bundled_directory() / "data"}


def hash_path_cached(path: Path) -> str | None:
    """Hash a path once for as long as it is unmodified, however many notebooks depend on it."""
    return _hash_file_version(path, files.get_signature(path))


@lru_cache(maxsize=10_000)
def _hash_file_version(path: Path, signature: files.Signature | None) -> str | None:
    return files.hash_path(path)
