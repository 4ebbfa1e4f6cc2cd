"""Write all tables and figures, with their captions, as one Word document."""

import copy
import io
import zipfile
from pathlib import Path

import docx
from docx.oxml import parse_xml
from docx.shared import Inches

from analysis.workflow import markup
from analysis.workflow.dependencies import Statuses

_MAX_WIDTH, _MAX_HEIGHT = Inches(6), Inches(8)  # of a figure, within the default margins


def encode_document(statuses: Statuses, figures_directory: Path) -> bytes:
    """Encode the document. It omits the exhibits of stale notebooks, and says so."""
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    for status in statuses.values():
        title = markup.normalize_text(status.notebook.title)
        document.add_heading(f"{title} (out of date, omitted)" if status.stale_reason else title)
        entries = [] if status.stale_reason else status.record.journal
        for exhibit in (entry for entry in entries if "layout" in entry):
            if exhibit["kind"] == "figure":
                picture = document.add_picture(str(figures_directory / exhibit["files"][0]))
                document.paragraphs[-1].paragraph_format.keep_with_next = True
                width, height = picture.width, picture.height
                scale = min(1, _MAX_WIDTH / width, _MAX_HEIGHT / height)
                picture.width, picture.height = int(width * scale), int(height * scale)
            # A template, because python-docx has no API for borders and is slow on many cells.
            xml = markup.render_template("exhibit.xml", title=exhibit["title"], **exhibit["layout"])
            for element in parse_xml(xml):  # lxml moves a large table far more slowly than its copy
                document.element.body.sectPr.addprevious(copy.deepcopy(element))
    saved, reproducible = io.BytesIO(), io.BytesIO()
    document.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(reproducible, "w") as target:
        for name in source.namelist():  # a new ZipInfo has a constant timestamp
            target.writestr(zipfile.ZipInfo(name), source.read(name))
    return reproducible.getvalue()
