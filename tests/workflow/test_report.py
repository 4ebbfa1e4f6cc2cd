"""The report in a real browser and the tables in LaTeX, with special characters in labels."""

import base64
import csv
import shutil
import subprocess

import docx
import nbformat
import pytest
from bs4 import BeautifulSoup

from analysis import style
from analysis.workflow.notebook_html import NotebookConverter

pytestmark = pytest.mark.slow

LABELS = [
    "<b>",
    "50%_a",
    "$x",
    "=1+1",
    "$a$ & {b} #1 ~^\\",
    "[é] <script>document.title=1</script>",
]
MARKDOWN_CELL = r"""# A title

Inline $a<b$ and $\text{<i>}$, [the other](other.ipynb), and

$$\begin{aligned} G(y) &= F\left(\frac{x - \mu}{\sigma}\right) \\
z &= \sum_{i=1}^n x_i \end{aligned}$$
"""
EXHIBITS_CELL = """
import pandas as pd
import analysis as an
from analysis import style
exhibits = an.Exhibits("mine", stamp=labels[1])
table = pd.DataFrame([labels, [-1.5] * len(labels)], columns=labels)
exhibits.table("table_01", pd.concat([table] * 3, axis=1), " ".join(labels))
figure, axes = style.subplots()
axes.bar([style.literal(label) for label in labels], 1)
exhibits.figure("figure_01", figure, " ".join(labels))
exhibits.say(" ".join(labels))
exhibits.erratum(labels[0], labels[-1])
exhibits.number("share", -0.125, ".1%")
exhibits.number("label", labels[4])
"""


@pytest.fixture(scope="module")
def output_directory(module_study):
    module_study.write_notebook(
        "special", f"labels = {LABELS!r}\nnote = ''", MARKDOWN_CELL, EXHIBITS_CELL
    )
    module_study.write_notebook("other", "", "# <b>Other</b>")
    module_study.run_command("-p", "note", LABELS[-1], "--output", "out")
    return module_study.root / "out"


@pytest.mark.parametrize("width", [1280, 375])
def test_report_renders_offline_with_escaped_labels(output_directory, browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def check_page():
        assert page.locator("main b, main i, script").count() == 0
        assert all(label in page.inner_text("main") for label in LABELS)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.locator("img").scroll_into_view_if_needed()
        page.wait_for_function("[...document.images].every(image => image.naturalWidth > 0)")

    page.goto((output_directory / "report" / "index.html").as_uri())
    check_page()
    page.click("figure a")
    assert page.url.endswith("special.html#figure_01")
    page.uncheck("#show-code")
    assert not page.locator(".code").first.is_visible()
    check_page()
    numerator, denominator = (part.bounding_box() for part in page.locator("mfrac > *").all())
    assert numerator["y"] + numerator["height"] <= denominator["y"]
    assert "\\frac" not in page.inner_text("main") and "&=" not in page.inner_text("main")
    page.click("text=the other")
    assert page.url.endswith("other.html")
    assert requests and all(url.startswith(("file:", "data:")) for url in requests)


def test_word_document_holds_every_exhibit_with_its_caption(output_directory):
    document = docx.Document(output_directory / "report" / "exhibits.docx")
    captions = [p.text for p in document.paragraphs if p.style.name == "Caption"]
    text = " ".join(LABELS)
    assert captions == [f"Table 1. {text}", f"Figure 1. {text} {LABELS[1]}."]
    assert len(document.inline_shapes) == 1
    assert [cell.text for table in document.tables for cell in table.rows[1].cells[1:]] == (
        LABELS * 3
    )[1:]


def test_word_document_is_byte_reproducible(module_study, output_directory):
    path = output_directory / "report" / "exhibits.docx"
    expected = path.read_bytes()
    path.unlink()
    module_study.run_command("-p", "note", LABELS[-1], "--output", "out")
    assert path.read_bytes() == expected


def render_cells(directory, *cells, has_user_data=False):
    nbformat.write(nbformat.v4.new_notebook(cells=[*cells]), directory / "a.ipynb")
    html = NotebookConverter({}).render_cells(directory / "a.ipynb", directory, has_user_data)
    return BeautifulSoup(html, "html.parser")


def test_anchors_are_closed(tmp_path):
    cell = nbformat.v4.new_markdown_cell('# Title\n\n<a id="here"/>Text')
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "a.ipynb")
    html = NotebookConverter({}).render_cells(tmp_path / "a.ipynb", tmp_path)
    assert html.count("<a ") == html.count("</a>") == 2


def test_tags_remove_and_move_cells(tmp_path):
    output = nbformat.v4.new_output("stream", text="Finding")
    page = render_cells(
        tmp_path,
        nbformat.v4.new_markdown_cell("# Title"),
        nbformat.v4.new_markdown_cell("Usage", metadata={"tags": ["remove-cell"]}),
        nbformat.v4.new_markdown_cell("Details"),
        nbformat.v4.new_code_cell(
            "code", outputs=[output], metadata={"tags": ["finding", "remove-input"]}
        ),
    )
    assert [*page.stripped_strings] == ["Title", "Finding", "Details"]


def test_solutions_are_folded_and_paper_only_cells_follow_the_data(tmp_path):
    tagged = {"Question": [], "Answer": ["solution"], "More": ["solution"], "Toy": ["paper-only"]}
    cells = [
        nbformat.v4.new_markdown_cell(text, metadata={"tags": tagged[text]}) for text in tagged
    ]
    cells[2] = nbformat.v4.new_code_cell("More", metadata=cells[2].metadata)
    cells[2].metadata["jupyter"] = {"source_hidden": True}
    page = render_cells(tmp_path, *cells)
    (details,) = page.find_all("details")
    assert [*details.stripped_strings] == ["Solution", "Answer", "More"]
    assert "Toy" in page.text
    assert "Toy" not in render_cells(tmp_path, *cells, has_user_data=True).text


@pytest.mark.parametrize("source", ["attachment:a b.png", "attachment:a%20b.png"])
def test_attachment_in_img_element_is_embedded(tmp_path, source):
    png = base64.b64encode(style.Figure()._repr_png_()[0]).decode()
    cell = nbformat.v4.new_markdown_cell(f'<img src="{source}" width="50">')
    cell.attachments = {"a b.png": {"image/png": png}}
    assert render_cells(tmp_path, cell).img["src"] == f"data:image/png;base64,{png}"


def test_csv_cells_are_not_formulas(output_directory):
    with (output_directory / "figures/mine/table_01.csv").open(encoding="utf-8") as file:
        header, labels, numbers = csv.reader(file)
    assert header[:4] == labels[:4] == ["<b>", "50%_a", "$x", "'=1+1"]
    assert numbers[0] == "-1.5"


def test_tables_and_macros_compile_with_escaped_labels(output_directory, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdflatex and pdftotext are not on the PATH")
    shutil.copytree(output_directory / "figures", tmp_path / "figures")
    (tmp_path / "paper.tex").write_text(
        r"""\documentclass{article}\usepackage{booktabs,graphicx}\pdfpagewidth=100cm
        \input{figures/numbers}\begin{document}Share \mineShare. \mineLabel\par
        \input{figures/mine/table_01}\end{document}"""
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, input=b"")

    def extract_text(pdf):
        return subprocess.check_output(["pdftotext", pdf, "-"], cwd=tmp_path, encoding="utf-8")

    assert all(
        text in extract_text("paper.pdf") for text in ("−12.5%", "<b>", "$x", "=1+1", "$a$ & {b}")
    )
    assert all(label in extract_text("figures/mine/figure_01.pdf") for label in LABELS[:4])
