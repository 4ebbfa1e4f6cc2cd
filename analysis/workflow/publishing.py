"""Move an executed notebook's outputs from the staging directory to their final paths."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nbformat

from analysis.core import files
from analysis.workflow import comparison, environment, graph, notebooks, records, tracing
from analysis.workflow.dependencies import get_portable_name, resolve_portable_name
from analysis.workflow.kernel import NotebookError
from analysis.workflow.parameters import read_parameters
from analysis.workflow.planning import Job
from analysis.workflow.records import DERIVED_PREFIX, Record, RunLog

type Hashes = dict[str, str | None]


@dataclass(frozen=True)
class Publication:
    previous_contents: dict[Path, bytes | None]  # writing these undoes the publication
    differences: list[str] | None  # from the stored results; None if the code or data changed
    writes_data: bool


def publish_outputs(job: Job, stage: Path, executed: Any, **run_fields: Any) -> Publication:
    """Write the exhibits, the notebook and the record; `run_fields` go to the `RunLog`.

    The record is written last, so the outputs of a killed process are stale.
    """
    paths, name = job.paths, job.notebook.name
    journal, trace = _read_journal(stage), json.loads((stage / tracing.TRACE).read_bytes())
    file_names = [file for entry in journal for file in entry.get("files", ())]
    exhibits = {file: (stage / "figures" / file).read_bytes() for file in file_names}
    is_simulated = any(entry["kind"] == "simulated" for entry in journal)
    notebook_path = paths.get_notebook_path(job.notebook, is_simulated)
    record_path = paths.get_record_path(name, is_simulated)
    notebook_bytes = _encode_notebook(job, executed, notebook_path)
    writers = {file: pair for file, pair in graph.find_writers(paths).items() if pair[0] != name}
    inputs, outside_inputs, written, outside_outputs = _classify_accessed_files(job, trace, writers)
    defaults = {key: each.default_source for key, each in read_parameters(job.notebook).items()}
    record = Record(
        source=notebooks.hash_source(job.notebook.content),
        executed="",
        overrides=job.overrides,
        parameters=defaults | job.overrides,
        inputs=inputs,
        written=written,
        outputs={},
        journal=journal,
        untraced=trace["untraced"],
    )
    derived_hashes, differences = record.derived_hashes, None
    inputs |= _get_recorded_hashes(job, inputs, writers)
    stored = records.load_json(Record, record_path)
    stored_run = records.load_json(RunLog, paths.get_run_path(name))
    if stored and _has_same_inputs(record, stored, outside_inputs, stored_run, writers):
        journal, exhibits, differences = comparison.merge_exhibits(journal, exhibits, stored, paths)
        notebook_bytes = comparison.merge_notebook(notebook_bytes, notebook_path, stored)
        written |= {k: v for k, v in stored.derived_hashes.items() if k in written}
    record = replace(
        record,
        executed=notebooks.hash_executed(json.loads(notebook_bytes)),
        outputs={file: files.hash_bytes(content) for file, content in exhibits.items()},
        journal=journal,
    )
    others = (each for each in notebooks.find_notebooks(paths.root).values() if each.name != name)
    loaded = ((each.name, records.load_current_record(paths, each)) for each in others)
    other_records = {key: each for key, each in loaded if each}  # an edited one may write others
    _check_name_collisions(record, other_records)
    run = RunLog(
        record=files.hash_bytes(record.encode_json()),
        computer=environment.describe_computer(),
        versions=environment.get_module_versions(trace["modules"]),
        outside_inputs=outside_inputs,
        outside_outputs=outside_outputs,
        derived_hashes=derived_hashes,
        **run_fields,
    )
    # A real run supersedes a simulated one, but a simulated run keeps the real outputs.
    old_paths = {paths.get_record_path(name, True), record_path}
    old_records = [old for path in old_paths if (old := records.load_json(Record, path))]
    current_files = {file for each in (record, *other_records.values()) for file in each.outputs}
    contents: dict[Path, bytes | None] = dict.fromkeys(old_paths - {record_path})
    for file, digest in (item for old in old_records for item in old.outputs.items()):
        if file not in current_files and files.hash_path(paths.figures / file) == digest:
            contents[paths.figures / file] = None  # obsolete, and not edited by the author
    contents |= {paths.figures / file: content for file, content in exhibits.items()}
    contents |= {notebook_path: notebook_bytes, paths.get_run_path(name): run.encode_json()}
    previous = files.write_files_atomically(contents | {record_path: record.encode_json()})
    previous.pop(job.notebook.path, None)  # the author may edit it from now on
    return Publication(previous, differences, bool(written or outside_outputs))


def _read_journal(stage: Path) -> list[dict[str, Any]]:
    """Read the entries in order. Of several entries with the same key, the last one is kept."""
    entries = map(json.loads, (stage / tracing.JOURNAL).read_bytes().splitlines())
    return list({comparison.get_entry_key(entry): entry for entry in entries}.values())


def _classify_accessed_files(
    job: Job, trace: dict[str, Any], writers: graph.Writers
) -> tuple[Hashes, Hashes, Hashes, Hashes]:
    """Return the hashes of the files read inside and outside the study, then of those written."""
    inputs, outside_inputs, written, outside_outputs = (dict[str, str | None]() for _ in range(4))
    for file in sorted({*trace["read"], *trace["written"]} - {str(job.notebook.path)}):
        path = Path(file)
        name = get_portable_name(path, job.paths)
        if file in trace["written"]:
            digest = files.hash_path(path)  # None for a temporary file
            # An untraced notebook also observes the writes of concurrent notebooks.
            is_foreign = trace["untraced"] and writers.get(name or file, ("", ""))[1] == digest
            if digest and not is_foreign:
                (written if name else outside_outputs)[name or file] = digest
        elif name:
            inputs[name] = trace["read"][file]
        elif path.exists() or trace["read"][file] is None:
            outside_inputs[file] = trace["read"][file]
    return dict(sorted(inputs.items())), outside_inputs, written, outside_outputs


def _get_recorded_hashes(job: Job, inputs: Hashes, writers: graph.Writers) -> Hashes:
    """Return the writers' hashes of derived inputs, which are the same on every computer."""
    names = [name for name in inputs if name.startswith(DERIVED_PREFIX)]
    for name in names:
        is_file = inputs[name] and resolve_portable_name(name, job.paths).is_file()
        if is_file and name not in writers:
            raise NotebookError(f"reads {name}, but no notebook's last run wrote that file.")
    return {name: writers[name][1] if name in writers else None for name in names}


def _has_same_inputs(
    record: Record, stored: Record, outside: Hashes, run: RunLog | None, writers: graph.Writers
) -> bool:
    """Return whether the stored results came from the same code, parameters and raw data."""
    old, new = stored.inputs | (run.outside_inputs if run else {}), record.inputs
    # A first run on this computer has no outside hashes, and regenerates the intermediate files.
    new, ignored = (new | outside, {}) if run else (new, writers)
    hashes = [{x[name] for name in x if name not in ignored} - {None} for x in (old, new)]
    is_same_code = (stored.source, stored.overrides) == (record.source, record.overrides)
    return is_same_code and hashes[0] == hashes[1]


def _encode_notebook(job: Job, executed: Any, target: Path) -> bytes:
    if target == job.notebook.path:
        executed.metadata.pop(notebooks.COPY_METADATA_KEY, None)
        saved_content = notebooks.Notebook(target).content
        if notebooks.hash_source(saved_content) != notebooks.hash_source(job.notebook.content):
            raise NotebookError("was edited while it ran. The edit is kept; run it again.")
    else:
        executed.metadata[notebooks.COPY_METADATA_KEY] = True
    return f"{nbformat.writes(executed)}\n".encode()


def _check_name_collisions(record: Record, other_records: dict[str, Record]) -> None:
    names = _list_output_names(record)
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            cause = "Macro names omit digits, and some file systems ignore case."
            raise NotebookError(f"writes {name} twice. {cause}")
    for other_name, other_record in other_records.items():
        if shared := set(names).intersection(_list_output_names(other_record)):
            raise NotebookError(f"writes {min(shared)}, and so does {other_name}. Rename one.")


def _list_output_names(record: Record) -> list[str]:
    return [*record.outputs, *(f"the macro {e['macro']}" for e in record.get_entries("number"))]
