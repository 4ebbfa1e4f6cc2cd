"""The dependencies between notebooks: one is upstream of another that reads a file it writes."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from analysis.workflow.notebooks import Notebook, find_notebooks, get_source
from analysis.workflow.planning import OutputPaths
from analysis.workflow.records import RunLog, load_current_record, load_json, load_latest_record

_FILE_LITERAL = re.compile(r"""["']([\w./ -]*\w\.[A-Za-z]\w*)["']""")

type Writers = dict[str, tuple[str, str | None]]  # by file name: the notebook and its recorded hash
type Upstream = dict[str, set[str]]  # by notebook name


def find_writers(paths: OutputPaths) -> Writers:
    """Find the files' writers. Outside the study, only the files that a notebook reads count."""
    runs = {x: load_json(RunLog, paths.get_run_path(x)) for x in find_notebooks(paths.root)}
    outside_inputs = {file for run in runs.values() if run for file in run.outside_inputs}
    writers: Writers = {}
    for name, run in runs.items():
        if record := load_latest_record(paths, name):
            hashes = {f"figures/{x}": record.outputs[x] for x in record.outputs} | record.written
            outside = run.outside_outputs if run else {}
            hashes |= {file: outside[file] for file in outside_inputs & outside.keys()}
            writers |= {file: (name, digest) for file, digest in hashes.items()}
    return writers


def find_upstream(paths: OutputPaths) -> Upstream:
    """Return the notebooks that each notebook's record shows to be directly upstream of it."""
    writers, upstream = find_writers(paths), {}
    for name in find_notebooks(paths.root):
        record, run = load_latest_record(paths, name), load_json(RunLog, paths.get_run_path(name))
        inputs = (record.inputs if record else {}) | (run.outside_inputs if run else {})
        upstream[name] = {writers[file][0] for file in inputs if file in writers} - {name}
        if record and record.untraced:  # it may read whatever an earlier notebook writes
            data_files = (file for file in writers if not file.startswith("figures/"))
            upstream[name] |= {writers[file][0] for file in data_files if writers[file][0] < name}
    return upstream


def predict_upstream(paths: OutputPaths) -> Upstream:
    """Add the study's own dependencies, and a prediction for each new or edited notebook.

    Two notebooks that name the same file, other than raw data, are predicted to run in name order.
    """
    study = OutputPaths(paths.root)
    upstream, recorded = find_upstream(paths), find_upstream(study)
    own = {name: each for name, each in find_notebooks(paths.root).items() if not each.is_bundled}
    raw_names = {path.name for path in (*paths.root.glob("*"), *paths.root.glob("data/**"))}
    raw_names -= {Path(file).name for file in find_writers(study)}
    mentions = {name: _list_file_names(notebook) - raw_names for name, notebook in own.items()}
    edited = {name for name in own if mentions[name] and not load_current_record(study, own[name])}
    for name in own:
        earlier = (other for other in own if other < name and {name, other} & edited)
        upstream[name] |= recorded[name] | {x for x in earlier if mentions[x] & mentions[name]}
    return upstream


def sort_upstream_first(names: Iterable[str], upstream: Mapping[str, set[str]]) -> list[str]:
    """Sort `names` and all that is upstream of them topologically. A cycle is cut at one edge."""
    order, visited = [], set()

    def visit_notebook(name: str) -> None:
        if name not in visited:
            visited.add(name)
            for other in sorted(upstream[name]):
                visit_notebook(other)
            order.append(name)

    for name in names:
        visit_notebook(name)
    return order


def may_write_to_study(notebook: Notebook, paths: OutputPaths) -> bool:
    """Return False if a record shows that the notebook writes only exhibits and derived files."""
    for candidate in (OutputPaths(paths.root), paths):
        if record := load_current_record(candidate, notebook):
            return bool(record.untraced or record.written.keys() - record.derived_hashes.keys())
    return not notebook.is_bundled


def _list_file_names(notebook: Notebook) -> set[str]:
    cells = (cell for cell in notebook.content["cells"] if cell["cell_type"] == "code")
    literals = _FILE_LITERAL.findall("\n".join(map(get_source, cells)))
    return {Path(literal).name for literal in literals}
