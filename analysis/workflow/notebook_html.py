"""Convert a notebook to HTML with nbconvert. Maths becomes MathML, which needs no script."""

from collections.abc import Mapping
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from xml.etree.ElementTree import tostring

import nbformat
from jinja2 import pass_context
from latex2mathml.converter import convert_to_element
from nbconvert.exporters.templateexporter import TemplateExporter
from nbconvert.filters import DataTypeFilter, Highlight2HTML
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

from analysis.workflow.markup import TEMPLATE_DIRECTORY

_MEDIA_TYPES = ["text/html", "text/markdown", "image/svg+xml", "text/latex", "image/png"]
_MEDIA_TYPES += ["image/jpeg", "text/plain"]  # in order of preference


class NotebookConverter:
    """Rewrites links to notebooks with `page_names`, which maps a notebook's name to its page."""

    def __init__(self, page_names: Mapping[str, str]) -> None:
        @pass_context
        def render_markdown(context: Any, source: str) -> str:
            renderer = _MarkdownRenderer(
                escape=False,
                embed_images=True,
                path=context["resources"]["metadata"]["path"],
                attachments=context.get("cell", {}).get("attachments", {}),
                anchor_link_text=" ",  # an empty one is written as <a/>, which HTML leaves open
            )
            renderer.page_names = page_names
            return MarkdownWithMath(renderer=renderer).render(source)

        filters = {"render_markdown": render_markdown, "highlight_code": Highlight2HTML("python")}
        filters["filter_data_type"] = DataTypeFilter(display_data_priority=_MEDIA_TYPES)
        # HTMLExporter would parse each page again, which takes longer than rendering it.
        self._exporter = TemplateExporter(
            template_name="basic",
            template_file="cells.j2",
            extra_template_paths=[str(TEMPLATE_DIRECTORY)],
            filters=filters,
        )

    def render_cells(self, path: Path, image_directory: Path, has_user_data: bool = False) -> str:
        notebook = nbformat.read(path, as_version=4)
        removed_tags = ("remove-cell", "paper-only") if has_user_data else ("remove-cell",)
        cells = [cell for cell in notebook.cells if not _has_tag(cell, *removed_tags)]
        title_count = next((i + 1 for i, c in enumerate(cells) if c.cell_type == "markdown"), 0)
        body = sorted(cells[title_count:], key=lambda cell: not _has_tag(cell, "finding"))
        notebook.cells = cells[:title_count] + body
        for is_solution, group in groupby(body, lambda cell: _has_tag(cell, "solution")):
            run = list(group)
            run[0].metadata["opens_solution"] = run[-1].metadata["closes_solution"] = is_solution
        resources = {"metadata": {"path": str(image_directory)}}
        return self._exporter.from_notebook_node(notebook, resources)[0]


def _has_tag(cell: Any, *tags: str) -> bool:
    return not set(tags).isdisjoint(cell.metadata.get("tags", ()))


class _MarkdownRenderer(IPythonRenderer):
    """The method names are those that mistune calls."""

    page_names: Mapping[str, str]

    def _src_to_base64(self, src: str) -> str | None:
        # nbconvert calls this for an <img>, and resolves attachments only in Markdown's syntax.
        if src.startswith("attachment:") and unquote(src).partition(":")[2] in self.attachments:
            return self._embed_image_or_attachment(unquote(src))
        return super()._src_to_base64(src)

    def inline_math(self, body: str) -> str:
        return _render_mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return f'<span class="equation">{_render_mathml(body, "block")}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        is_equation = name.startswith("equation")
        return self.block_math(body if is_equation else rf"\begin{{{name}}}{body}\end{{{name}}}")

    def link(self, text: str, url: str, title: str | None = None) -> str:
        parts = urlsplit(url)
        if parts.scheme or not parts.path:
            return super().link(text, url, title)
        target = Path(unquote(parts.path))
        if target.suffix != ".ipynb" or target.stem not in self.page_names:
            return text  # the target is not copied into the report
        anchor = f"#{parts.fragment}" if parts.fragment else ""
        return super().link(text, quote(self.page_names[target.stem]) + anchor, title)


def _render_mathml(latex: str, display: str) -> str:
    try:
        # latex2mathml supports `align*` but not `aligned`.
        tree = convert_to_element(latex.replace("{aligned}", "{align*}"), display=display)
    except Exception:  # its exceptions have no common base class
        return f"<code>{escape(latex)}</code>"
    # Its own `convert` would unescape the < in \text{<b>} along with these character references.
    return tostring(tree, encoding="unicode").replace("&amp;#x", "&#x")
