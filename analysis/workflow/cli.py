"""The `reproduce` command: plan the jobs, run the stale ones, and write the report."""

import atexit
import gc
import io
import os
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
lazy from filelock import FileLock, Timeout

from analysis.core import files
from analysis.core.paths import find_study_root
from analysis.workflow import aggregation, backups, dependencies, graph, notebooks, planning, report
from analysis.workflow.ledger import VERDICTS
from analysis.workflow.planning import Job, OutputPaths, get_display_path
lazy from analysis.workflow import comparison, execution, fork_server, package, scaffold, sweeps

_PATH = click.Path(path_type=Path)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", metavar="[NOTEBOOK]...", nargs=-1)
@click.option("-p", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter.")
@click.option("--output", type=_PATH, metavar="DIR", help="Write figures, notebooks, report here.")
@click.option("--quick", is_flag=True, help="Run small versions, under build/quick.")
@click.option("--sweep", type=_PATH, metavar="YAML", help="Run each parameter set in this file.")
@click.option("--force", is_flag=True, help="Run notebooks even if they are up to date.")
@click.option("--check", is_flag=True, help="Run nothing; fail if stored outputs are stale.")
@click.option("--offline", is_flag=True, help="Download nothing.")
@click.option("--jobs", "cores", type=click.IntRange(1), metavar="N", help="Cores; default all.")
@click.option("--scheduler", metavar="ADDRESS", help="Run simulations on this Dask cluster.")
@click.option("--package", "archive", type=_PATH, metavar="ZIP", help="Write a journal deposit.")
@click.option("--init", type=_PATH, metavar="DIR", help="Create a new study in DIR.")
def main(init: Path | None, **options: Any) -> None:
    """Run the notebooks that are out of date, and write their exhibits, ledger and report.

    NOTEBOOK is a name or a unique prefix, such as 03. Only a run with default parameters writes
    to figures/; any other writes under build/.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="replace")
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # a background job ignores SIGINT
        signal.signal(signal_number, signal.default_int_handler)
    # jsonschema's optional IRI parser takes a second to import, and notebooks have no IRI fields.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    gc.set_threshold(100_000)  # most objects come from imports, and are never garbage
    atexit.register(gc.freeze)
    try:
        if init is None:
            sys.exit(0 if _reproduce_study(**options) else 1)
        if any(options.values()):
            raise ValueError("--init takes no notebooks and no other options.")
        scaffold.create_study(init)
    except KeyboardInterrupt:
        click.echo("Interrupted. Finished work is kept, and the next run resumes.", err=True)
        sys.exit(130)
    except (ValueError, OSError) as error:
        raise click.ClickException(str(error)) from None


def _reproduce_study(
    names: Sequence[str],
    pairs: Sequence[tuple[str, str]],
    output: Path | None,
    quick: bool,
    sweep: Path | None,
    check: bool,
    offline: bool,
    archive: Path | None,
    **run_options: Any,
) -> bool:
    """Run or check the selected notebooks, and return whether all succeeded."""
    if repeated := Counter(name for name, _ in pairs) - Counter(dict(pairs).keys()):
        raise ValueError(f"Parameter {min(repeated)} is given twice.")
    if check and any(run_options.values()):
        raise ValueError("--check runs nothing, so --force, --jobs and --scheduler have no effect.")
    if archive and (pairs or output or quick or sweep or check):
        raise ValueError("--package takes none of -p, --output, --quick, --sweep and --check.")
    if archive and archive.suffix.lower() != ".zip":
        raise ValueError(f"--package must name a .zip file, not {archive.name!r}.")
    if offline:
        os.environ["ANALYSIS_OFFLINE"] = "1"
    root, values = find_study_root(Path.cwd()), dict(pairs)
    selected = notebooks.select_notebooks(root, names)
    if names:
        upstream = graph.predict_upstream(OutputPaths(root))
        order = graph.sort_upstream_first([notebook.name for notebook in selected], upstream)
        selected = notebooks.select_notebooks(root, order)
    process_jobs = _check_outputs if check else lambda jobs: _run_isolated(jobs, **run_options)
    if sweep is None:
        succeeded = process_jobs(jobs := planning.plan_jobs(root, selected, values, quick, output))
        if succeeded and archive:
            package.write_deposit(archive, *dependencies.load_statuses(jobs).popitem())
        return succeeded
    output = (output or root / "build" / "sweeps" / sweep.stem).resolve()
    sets = {
        name: planning.plan_jobs(root, selected, values | nodes, quick, output / name, f"{name}: ")
        for name, nodes in sweeps.read_parameter_sets(sweep).items()
    }
    succeeded = process_jobs([job for jobs in sets.values() for job in jobs])
    if succeeded and not check:
        sweeps.stack_tables(output / "tables", sets)
        print(f"\nThe tables of all sets: {get_display_path(output / 'tables')}")
    elif not check and (output / "tables").is_dir():
        print(f"Out of date: {get_display_path(output / 'tables')}, from an earlier sweep")
    return succeeded


def _run_isolated(
    jobs: Sequence[Job], force: bool, cores: int | None, scheduler: str | None
) -> bool:
    """Lock the output directories, update them, and undo a trial run's writes to the study."""
    study, all_paths = OutputPaths(jobs[0].paths.root), [*dict.fromkeys(x.paths for x in jobs)]
    is_trial, groups = all_paths[0].output_directory is not None, [jobs]
    # A trial that may overwrite the study's files excludes other runs, and a sweep's other sets.
    if is_trial and any(graph.may_write_to_study(job.notebook, job.paths) for job in jobs):
        groups = [[job for job in jobs if job.paths is paths] for paths in all_paths]
        all_paths.insert(0, study)
    directory, results = all_paths[0].state / "backups", []
    variables = {"ANALYSIS_SCHEDULER": scheduler} if scheduler else {}
    variables[backups.DIRECTORY_VARIABLE] = str(directory) if is_trial else ""
    with ExitStack() as locks:
        for _, paths in sorted({paths.state: paths for paths in all_paths}.items()):
            locks.enter_context(_acquire_lock(paths))
        backups.restore_files(directory, study.root, study.build / "interrupted")  # after a kill
        for group in groups:
            try:
                results.append(_update_outputs(group, force, cores, variables))
            finally:
                backups.restore_files(directory, study.root, group[0].paths.build / "written")
    return all(results)


def _update_outputs(
    jobs: Sequence[Job], force: bool, cores: int | None, variables: dict[str, str]
) -> bool:
    """Run the stale jobs, update the aggregate files and the report, and return success."""
    failed, published, runnable, stale_count = [], [], [], 0
    statuses = dependencies.load_statuses(jobs)
    for job in jobs:
        status = statuses[job.paths].get(job.notebook.name)
        if not (status and status.withheld_input and not status.stale_reason):
            runnable.append(job)
            stale_count += bool(force or dependencies.get_run_reason(status))
    if stale_count:
        with fork_server.start_server(stale_count) as server:  # it imports while this process does
            runner = execution.JobRunner(server, force, cores, variables)
            runner.run_jobs(runnable)
        failed, published = runner.failed, runner.published
        statuses = dependencies.load_statuses(jobs)
    else:
        print("\n".join(f"{job.label} is up to date" for job in runnable))
    for paths in filter(statuses.get, statuses):
        publications = [(job.label, each) for job, each in published if job.paths is paths]
        aggregates = aggregation.build_aggregate_files(statuses[paths])
        try:
            if publications or not failed:  # if every job failed, figures/ is unchanged
                files.write_files_atomically({paths.figures / n: aggregates[n] for n in aggregates})
        except OSError:  # new tables must not be left beside old macros
            for _, publication in reversed(publications):
                files.write_files_atomically(publication.previous_contents)
            raise
        report.update_report(paths, statuses[paths], aggregates)
        print()
        if publications:
            comparison.print_verdicts({label: x.differences for label, x in reversed(publications)})
        _print_summary(paths, statuses[paths])
    if failed:
        print(f"Failed, with earlier outputs kept: {', '.join(job.label for job in failed)}")
    return not failed


def _check_outputs(jobs: Sequence[Job]) -> bool:
    """Return whether the stored outputs match the present sources. Nothing is run or written."""
    statuses, problems = dependencies.load_statuses(jobs), []
    for job in jobs:
        status = statuses[job.paths].get(job.notebook.name)
        if status is None or status.stale_reason:
            problems.append(f"{job.label} is out of date: {dependencies.get_run_reason(status)}")
        elif reason := dependencies.describe_untraced_access(status):
            problems.append(f"{job.label} cannot be checked without running it: {reason}")
    for paths in () if problems else statuses:
        for name, content in aggregation.build_aggregate_files(statuses[paths]).items():
            if files.hash_path(paths.figures / name) != files.hash_bytes(content):
                problems.append(f"{get_display_path(paths.figures / name)} is out of date")
    print("\n".join([*problems, "Run `reproduce`."]) if problems else "All outputs are up to date.")
    return not problems


def _acquire_lock(paths: OutputPaths) -> Any:
    """Lock the output directories, and return a context manager that releases them."""
    planning.create_writable_directory(paths.state)
    lock = FileLock(paths.state / "lock")
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run that writes to {get_display_path(paths.figures)}")
        return lock.acquire()


def _print_summary(paths: OutputPaths, statuses: dependencies.Statuses) -> None:
    for paper, counts in aggregation.count_verdicts(statuses).items():
        parts = (f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict])
        agreement = f"{counts['True']:,} agree with the published value, {counts['False']:,} do not"
        print(f"{paper}: {', '.join(parts)}; {agreement}")
    for name, status in statuses.items():
        if status.stale_reason:
            print(f"Out of date: {name}, because {status.stale_reason}")
        if reason := (status.simulated or status).record.simulation_reason:
            print(f"{name} ran on simulated data. {reason}")
        if status.simulated or status.withheld_input:
            cause = f"this run lacks {status.withheld_input or 'its real data'}"
            print(f"Not checked: the stored results of {name} were kept, as {cause}.")
    available = notebooks.find_notebooks(paths.root)
    for path in map(get_display_path, sorted(paths.records.glob("*.json"))):
        if path.stem.removesuffix(".simulated") not in available:
            print(f"The record {path} has no notebook. Delete it and the outputs that it lists.")
    print(f"Exhibits: {get_display_path(paths.figures)}")
    print(f"Report: {get_display_path(paths.report / report.INDEX)}")
