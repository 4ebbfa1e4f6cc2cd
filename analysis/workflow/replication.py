"""Build provenance.json, and the template context of the replication README."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.core.paths import PACKAGE_DIRECTORY, get_bundled_directory
from analysis.workflow import dependencies, graph
from analysis.workflow.dependencies import STATEMENT_SUFFIX, NotebookStatus, Statuses
from analysis.workflow.planning import OutputPaths
from analysis.workflow.records import DERIVED_PREFIX, FORMAT_VERSION, PACKAGE_PREFIX

_CODE_SUFFIXES = (".py", ".r", ".do", ".ado", ".jl", ".m", ".sas", ".sps", ".sh", ".sql", ".stan")
# Besides its code and its notebooks' inputs, a deposit takes these files of a study.
_DEPOSITED = re.compile(
    r"(data|figures|notebooks|paper|tests)/.*|.*\.(tex|bib|mk)"
    r"|(README|LICEN[CS]E).*|REPLICATION\.md|CITATION\.cff|Makefile|\.git(attributes|ignore)"
)

type DataFileRow = tuple[str, str | None, str, str, list[str]]


@dataclass(frozen=True)
class Inventory:
    """What a deposit may contain. File names are relative to the study's root."""

    public_names: list[str]
    private_names: set[str]  # confidential files, their copies, and files derived from them
    public_notebooks: set[str]  # those known to depend on none of these, nor on outside data
    statements: dict[str, str]  # access statements, by the name that each marks


def build_inventory(paths: OutputPaths, statuses: Statuses) -> Inventory:
    root, found = paths.root, _list_study_files(paths.root)
    inputs = {name for status in statuses.values() for name in status.record.inputs}
    recorded = inputs.union(*(status.record.written for status in statuses.values()))
    names = {x for x in found if _DEPOSITED.fullmatch(x) or x.lower().endswith(_CODE_SUFFIXES)}
    names |= {x for x in recorded if ":" not in x and (root / x).is_file() and "/." not in f"/{x}"}
    statements = {}
    for name in (name for name in found if name.endswith(STATEMENT_SUFFIX)):
        target = name.removesuffix(STATEMENT_SUFFIX)
        statements[target] = (root / name).read_text(encoding="utf-8", errors="replace").strip()
        names.add(name)
    private = {x for x in names | inputs if dependencies.find_access_statement(root / x, root)}
    if statements:
        hashes = {name: dependencies.hash_path_cached(root / name) for name in names}
        private_hashes = {hashes[x] for x in private & names if (root / x).stat().st_size}
        private |= {name for name in names if hashes[name] in private_hashes}
    public_notebooks = set()
    for name in graph.sort_upstream_first(statuses, graph.find_upstream(paths)):
        record, run = statuses[name].record, statuses[name].run
        outside = [x for x, digest in run.outside_inputs.items() if digest] if run else []
        reads_outside = any("site-packages" not in x and not x.endswith(".py") for x in outside)
        if private & record.inputs.keys() or reads_outside or (statements and record.untraced):
            private |= record.written.keys()
        else:
            public_notebooks.add(name)
    return Inventory(sorted(names - private), private, public_notebooks, statements)


def _list_study_files(root: Path) -> list[str]:
    """List the files outside build/, environments, hidden directories and this package."""
    names = []
    for directory, subdirectories, file_names in root.walk(follow_symlinks=True):
        is_environment = "pyvenv.cfg" in file_names or "conda-meta" in subdirectories
        is_generated = directory in (root / "build", PACKAGE_DIRECTORY)
        if directory != root and (is_environment or is_generated):
            subdirectories.clear()
            continue
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__"))]
        visible = (x for x in file_names if not x.startswith(".") or x.startswith(".git"))
        names += [(directory / name).relative_to(root).as_posix() for name in visible]
    return sorted(name for name in names if (root / name).is_file())


def encode_provenance(statuses: Statuses) -> bytes:
    notebooks = {}
    for name, status in statuses.items():
        record, run = status.record, vars(status.run) if status.run else {}
        notebooks[name] = {
            "out_of_date": status.stale_reason,
            "simulated": record.simulation_reason or None,
            **{key: run.get(key) for key in ("started", "seconds", "commit", "computer")},
            "seeds": _get_seeds(status),
            "parameters": record.parameters,
            "source": record.source,
            "inputs": _get_input_hashes(status),
            "outputs": record.outputs,
            "other_outputs": record.written,
            "versions": run.get("versions"),
        }
    return json.dumps({"format": FORMAT_VERSION, "notebooks": notebooks}, indent=1).encode()


def build_readme_context(paths: OutputPaths, statuses: Statuses) -> dict[str, Any]:
    runs = [status.run for status in statuses.values() if status.run]
    exhibits = [paths.figures / file for each in statuses.values() for file in each.record.outputs]
    inventory = build_inventory(paths, statuses)
    return {
        "inventory": inventory,
        "data_files": list_data_files(paths, statuses, inventory),
        "code_files": [x for x in inventory.public_names if x.lower().endswith(_CODE_SUFFIXES)],
        "order": graph.sort_upstream_first(statuses, graph.find_upstream(paths)),
        "data_notes": _read_data_notes(paths.root, statuses),
        "versions": sorted({item for run in runs for item in run.versions.items()}),
        "computers": sorted({run.computer for run in runs}),
        "commits": sorted({run.commit for run in runs if run.commit}),
        "total_seconds": sum(run.seconds for run in runs),
        "exhibit_bytes": sum(path.stat().st_size for path in exhibits if path.is_file()),
        "seeds": {name: _get_seeds(status) for name, status in statuses.items()},
        "has_overrides": any(status.record.overrides for status in statuses.values()),
    }


def escape_markdown(text: object) -> str:
    """Escape text for one cell of a Markdown table."""
    return re.sub(r"([\\`*\[\]<>|$&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(text).split()))


def _get_seeds(status: NotebookStatus) -> dict[str, str]:
    return {name: value for name, value in status.record.parameters.items() if "seed" in name}


def _get_input_hashes(status: NotebookStatus) -> dict[str, str | None]:
    """Omit the directories of files outside the study, since the report is published."""
    outside = status.run.outside_inputs.items() if status.run else ()
    return status.record.inputs | {f"outside:{Path(x).name}": sha for x, sha in outside if sha}


def list_data_files(
    paths: OutputPaths, statuses: Statuses, inventory: Inventory
) -> list[DataFileRow]:
    """List each data file's name, writer (None if it is raw), hash, availability and readers."""
    writers = graph.find_writers(paths)
    rows: dict[str, DataFileRow] = {}
    for status in statuses.values():
        for name, digest in (status.inputs | status.record.written).items():
            path = dependencies.resolve_portable_name(name, paths)
            is_ours = name.startswith(PACKAGE_PREFIX) and "bundled/data/" not in name
            if digest and not (is_ours or path.is_dir() or path.suffix.lower() in _CODE_SUFFIXES):
                label, availability = _describe_availability(name, name in writers, inventory)
                row = (label, writers.get(name, (None,))[0], digest, availability, list[str]())
                rows.setdefault(name, row)[-1].extend([status.name] * (name in status.inputs))
    return sorted(rows.values(), key=lambda row: row[0])


def _describe_availability(name: str, is_derived: bool, inventory: Inventory) -> tuple[str, str]:
    """Return a file's name without this computer's directories, and whether a deposit has it."""
    if name.startswith(PACKAGE_PREFIX):
        return name.removeprefix(PACKAGE_PREFIX).removeprefix("bundled/"), "yes, in the wheel"
    label = Path(name).name if Path(name).is_absolute() else name
    if name in inventory.public_names:
        return label, "yes"
    if is_derived:
        return label.replace(DERIVED_PREFIX, "build/derived/"), "rebuilt by `make`"
    if "site-packages" in Path(name).parts:
        return label, "installed with a library"
    is_private = name in inventory.private_names
    return label, "no: confidential" if is_private else "no: hidden, or outside the study"


def _read_data_notes(root: Path, statuses: Statuses) -> str:
    """Read the sources and rights in data/README.md, without its title."""
    roots = {get_bundled_directory() if s.notebook.is_bundled else root for s in statuses.values()}
    readmes = filter(Path.is_file, sorted(directory / "data" / "README.md" for directory in roots))
    text = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in readmes)
    return re.sub(r"(?m)^##", "####", re.sub(r"(?m)^# .*\n", "", text)).strip()
