"""Write the self-contained HTML report, unless its inputs and its files are unchanged."""

import json
from pathlib import Path

lazy from pygments.formatters import HtmlFormatter

from analysis.core import files
from analysis.workflow import aggregation, ledger, markup, replication
from analysis.workflow.dependencies import NotebookStatus, Statuses, hash_path_cached
from analysis.workflow.planning import OutputPaths
lazy from analysis.workflow import word
lazy from analysis.workflow.notebook_html import NotebookConverter

INDEX, README = "index.html", "REPLICATION.md"


def update_report(paths: OutputPaths, statuses: Statuses, aggregates: dict[str, bytes]) -> None:
    """Update the report. `aggregates` is the result of `build_aggregate_files`."""
    manifest_path = paths.state / "manifest.json"  # the inputs' hash, and each file's
    try:
        previous_key, hashes = json.loads(manifest_path.read_bytes())
    except OSError, ValueError:
        previous_key, hashes = None, {}
    key = _hash_inputs(paths, statuses)
    if key == previous_key and all(files.hash_path(paths.report / x) == hashes[x] for x in hashes):
        return
    contents = _render_files(paths, statuses, aggregates)
    manifest = [key, {name: files.hash_bytes(content) for name, content in contents.items()}]
    changes = {paths.report / name: contents.get(name) for name in {*hashes, *contents}}
    files.write_files_atomically(changes | {manifest_path: json.dumps(manifest).encode()})


def _hash_inputs(paths: OutputPaths, statuses: Statuses) -> str:
    inputs = sorted([*Path(__file__).parent.glob("*.py"), *markup.TEMPLATE_DIRECTORY.glob("*.*")])
    inputs += [paths.root / "data", paths.root / "data" / "README.md"]
    for status in statuses.values():
        inputs += [status.executed_path, *(paths.figures / name for name in status.record.outputs)]
    runs = [(each.name, each.stale_reason, each.record, each.run) for each in statuses.values()]
    values = [runs, *map(hash_path_cached, inputs)]
    return files.hash_bytes(json.dumps(values, default=vars).encode())


def _render_files(
    paths: OutputPaths, statuses: Statuses, aggregates: dict[str, bytes]
) -> dict[str, bytes]:
    page_names = {x: "index_notebook.html" if x == "index" else f"{x}.html" for x in statuses}
    markup.load_templates().filters["escape_markdown"] = replication.escape_markdown
    markup.load_templates().globals.update(
        statuses=list(statuses.values()),
        page_names=page_names,
        verdicts=ledger.VERDICTS,
        verdict_counts=aggregation.count_verdicts(statuses),
        ledger_rows=aggregation.get_ledger_rows(statuses),
        syntax_css=HtmlFormatter(style="default", nobackground=True).get_style_defs(".highlight"),
    )
    converter = NotebookConverter(page_names)
    pages = {page_names[name]: _render_page(converter, status) for name, status in statuses.items()}
    pages[INDEX] = [*pages.values()][0] if len(pages) == 1 else markup.render_template(INDEX)
    context = replication.build_readme_context(paths, statuses)
    pages[README] = markup.render_template(README, **context)
    contents = {name: page.encode() for name, page in pages.items()}
    contents["provenance.json"] = replication.encode_provenance(statuses)
    contents["exhibits.docx"] = word.encode_document(statuses, paths.figures)
    for name in (name for status in statuses.values() for name in status.record.outputs):
        if (paths.figures / name).is_file():
            contents[f"figures/{name}"] = (paths.figures / name).read_bytes()
    return contents | {f"figures/{name}": content for name, content in aggregates.items()}


def _render_page(converter: NotebookConverter, status: NotebookStatus) -> str:
    directory = status.notebook.path.parent
    has_user_data = status.record.overrides.get("data", "None") != "None"
    try:
        body = converter.render_cells(status.executed_path, directory, has_user_data)
    except OSError, ValueError:
        if not status.stale_reason:
            raise
        body = ""  # the executed copy is missing or corrupt, as the page says
    return markup.render_template("notebook.html", status=status, body=body)
