"""Display a notebook's figures, tables and numbers, and save them."""

import base64
import json
import os
import re
from collections.abc import Mapping
from html import escape
from numbers import Integral
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from IPython.display import display

from analysis import style
from analysis.core import paths
from analysis.core.results import wrap_html
from analysis.core.validation import check_option, check_type
from analysis.workflow import figures, ledger, markup, table_layout, tables
from analysis.workflow.tracing import JOURNAL, STAGE_VARIABLE


class Exhibits:
    """Display a notebook's figures, tables and numbers, and save them under figures/PAPER/.

    Outside `reproduce` the files go to build/interactive/figures/, so an interactive session
    never overwrites the study's exhibits.

    Parameters
    ----------
    paper : str
        The name of the exhibits' directory, and the prefix of their LaTeX macros. Letters,
        digits, _ and - are allowed.
    stamp : str, optional
        A label added to every exhibit, such as "Stand-in data". The attribute `stamp` can be set
        later.
    published : bool
        Whether to compare with data/published/PAPER.csv. Pass False when the data are not the
        paper's.
    simulated : str, optional
        Why simulated data replace the real data, and how to obtain those. The exhibits are then
        stamped and saved under figures/PAPER/simulated/, and their verdict is `no data`.

    Examples
    --------
    >>> exhibits = an.Exhibits("pilot", stamp="Stand-in data")
    >>> exhibits.number("share", 0.125, ".1%")
    '12.5%'
    """

    def __init__(
        self,
        paper: str,
        *,
        stamp: str | None = None,
        published: bool = True,
        simulated: str | None = None,
    ) -> None:
        _check_file_name("paper", paper)
        _check_strings(stamp=stamp or "", simulated=simulated or "")
        check_type("published", published, bool | np.bool_, "True or False")
        matplotlib.rcParams.update(style.SETTINGS)
        root, stage = paths.find_study_root(Path.cwd()), os.environ.get(STAGE_VARIABLE)
        self.stamp = stamp or ("Simulated data, not the paper's" if simulated else None)
        self._paper, self._is_simulated = paper, bool(simulated)
        self._directory = f"{paper}/simulated" if simulated else paper
        self._journal_path = Path(stage) / JOURNAL if stage else None
        self._figures_directory = Path(stage or root / "build" / "interactive") / "figures"
        self._ledger_rows: dict[tuple[str, str], dict[str, str]] = {}
        self._published_values = _find_published_values(root, paper) if published else {}
        if simulated:
            self._append_to_journal("simulated", reason=simulated)
            self.say(simulated)

    def figure(self, name: str, figure: Any, caption: str) -> None:
        """Display a figure, and save it as PNG, as PDF and as a LaTeX float.

        Parameters
        ----------
        name : str
            The file name, without a suffix. It also gives the title: `figure_06` is Figure 6.
        figure : matplotlib.figure.Figure, Axes, array of Axes or seaborn grid
            The whole figure is saved. `analysis.style.subplots` creates one in the package's style.
        caption : str
            Plain text, displayed below the figure and in the report.

        Examples
        --------
        >>> from analysis import style
        >>> figure, axes = style.subplots()
        >>> lines = axes.plot([1, 2, 3], [2, 4, 8])
        >>> an.Exhibits("pilot").figure("figure_01", figure, "Growth.")
        {...}
        """
        _check_file_name("name", name)
        _check_strings(caption=caption)
        figure = figures.get_root_figure(figure)
        png, pdf = figures.encode_figure(figure, self.stamp)
        layout = {"caption": markup.normalize_text(f"{caption} {self._format_stamp()}")}
        path, label = f"{self._directory}/{name}", f"{self._paper}:{name}"
        tex = markup.render_template("figure.tex", path=path, label=label, figure=figure, **layout)
        contents = {".png": png, ".pdf": pdf, "_float.tex": tex.encode()}
        html = self._save_exhibit("figure", name, caption, layout, contents)
        display(
            {"image/png": base64.b64encode(png).decode(), "text/plain": f"<{name}>"},
            metadata={"image/png": {"width": round(100 * figure.get_figwidth()), "alt": caption}},
            raw=True,
        )
        _display_html(html, caption)

    def table(
        self,
        name: str,
        table: Any,
        caption: str,
        *,
        digits: int | Mapping[Any, int] | None = None,
        labels: Mapping[Any, str] | None = None,
        notes: str = "",
        math: bool = False,
    ) -> None:
        """Display a table, and save it as CSV, as a booktabs `tabular` and as a LaTeX float.

        Parameters
        ----------
        name : str
            The file name, without a suffix. It also gives the title: `table_j1` is Table J.1.
        table : pandas.DataFrame, Series or Styler, result, or statsmodels result or summary
            A result, such as a fit or a test, is converted by its `tidy()`. The upper levels of a
            MultiIndex header become spanners.
        caption : str
            Plain text, displayed above the table and in the report.
        digits : int or mapping, optional
            The number of decimals, for all columns or by column. By default a column's median has
            three significant digits. The CSV always has eight significant digits.
        labels : mapping, optional
            The text to print for a header or a text cell, by its value. The CSV keeps the value.
        notes : str
            Plain text, displayed below the table.
        math : bool
            Whether `$...$` is LaTeX maths in the headers, cells, caption and notes.

        Examples
        --------
        >>> means = pd.DataFrame({"arm": ["control", "treated"], "mean": [0.412, 0.587]})
        >>> an.Exhibits("pilot").table("table_01", means, "Means by arm.", digits=2)
        {...}
        """
        _check_file_name("name", name)
        check_type("digits", digits, Integral | Mapping | None, "an integer or a dict of integers")
        check_type("labels", labels, Mapping | None, "a dict of strings")
        check_type("math", math, bool, "True or False")
        _check_strings(caption=caption, notes=notes)
        values, printed = tables.convert_table(table)
        frame = tables.flatten_table(values)
        stamped = frame.assign(data_source=self.stamp) if self.stamp else frame
        csv = tables.encode_csv(stamped.columns, stamped.astype(object).to_numpy(na_value=None))
        notes = f"{values.attrs.get('notes', '')} {notes} {self._format_stamp()}"
        layout = table_layout.build_layout(printed, digits, labels or {}, math)
        layout["caption"] = markup.normalize_text(caption, math)
        layout["notes"] = markup.normalize_text(notes, math)
        contents = {".csv": csv}
        for suffix, label in ((".tex", None), ("_float.tex", f"{self._paper}:{name}")):
            contents[suffix] = markup.render_template("table.tex", label=label, **layout).encode()
        _display_html(self._save_exhibit("table", name, caption, layout, contents), caption)

    def say(self, text: str) -> None:
        """Display a conclusion built from computed values, so that it follows the parameters.

        Parameters
        ----------
        text : str
            Plain text. A blank line starts a new paragraph.

        Examples
        --------
        >>> an.Exhibits("pilot").say(f"The mean is {np.mean([1, 2]):.1f}.")
        {...'The mean is 1.5.'}
        """
        _check_strings(text=text)
        _display_html("".join(f"<p>{escape(part)}</p>" for part in text.split("\n\n")), text)

    def number(self, name: str, value: Any, spec: str = "") -> str:
        """Format an in-text number, and define a macro for it in figures/numbers.tex.

        Parameters
        ----------
        name : str
            Letters and underscores. For the paper `pilot2024`, `mean_age` gives `\\pilotMeanAge`.
        value : number or str
            The value to format.
        spec : str
            A format specification, as in an f-string.

        Returns
        -------
        str
            The formatted value.

        Examples
        --------
        >>> an.Exhibits("pilot").number("mean_age", 41.267, ".1f")
        '41.3'
        """
        _check_strings(name=name, spec=spec)
        if not re.fullmatch(r"[A-Za-z]+(_[A-Za-z]+)*", name):
            raise ValueError(f"name={name!r} names a LaTeX macro: use only letters and _.")
        try:
            text = format(value, spec)
        except TypeError:
            raise TypeError(f"value must be a number, not {type(value).__name__}.") from None
        words = re.findall("[A-Za-z]+", f"{self._paper}_{name}")
        macro = words[0] + "".join(word[0].upper() + word[1:] for word in words[1:])
        latex = markup.escape_latex(markup.replace_numeric_symbols(markup.normalize_text(text)))
        latex += " (simulated)" if self._is_simulated else ""
        self._append_to_journal("number", macro=macro, latex=latex, stamp=self.stamp)
        return text

    def erratum(self, title: str, text: str) -> None:
        """Display a mistake of the paper, and list it in the report.

        Parameters
        ----------
        title : str
            A short name for the mistake, without a full stop.
        text : str
            What the paper prints, and what is correct.

        Examples
        --------
        >>> an.Exhibits("pilot").erratum("Table 2", "The two columns are swapped.")
        {...'Erratum: Table 2. The two columns are swapped.'}
        """
        self._add_remark("erratum", title, text)

    def critique(self, title: str, text: str) -> None:
        """Display an objection to the paper's method, and list it in the report.

        An erratum is a printed number that the paper's own method does not give; in a critique,
        the method gives it, but is open to question.

        Parameters
        ----------
        title : str
            A short name for the objection, without a full stop.
        text : str
            What the paper does, and what follows from it.

        Examples
        --------
        >>> an.Exhibits("pilot").critique("Table 3", "The paired scores get an unpaired test.")
        {...'Critique: Table 3. The paired scores get an unpaired test.'}
        """
        self._add_remark("critique", title, text)

    def compare(
        self,
        exhibit: str,
        values: Any,
        *,
        error: Any = None,
        as_printed: Any = None,
        note: str = "",
    ) -> None:
        """Add a ledger row for each value that data/published/PAPER.csv lists for the exhibit.

        Parameters
        ----------
        exhibit : str
            A value of that file's `exhibit` column.
        values : dict, pandas.Series or pandas.DataFrame
            The regenerated values. A cell's item is its row and column labels, joined with " | ".
        error : dict, pandas.Series or pandas.DataFrame, optional
            For simulated values, the standard error of the difference from the published value.
            The tolerance is the printed rounding plus three times `error`.
        as_printed : dict, pandas.Series or pandas.DataFrame, optional
            The values that the paper's mistake gives. The verdict is `erratum` where these agree
            with the published value and `values` do not.
        note : str
            Text for the rows' `note` column.

        Examples
        --------
        >>> an.Exhibits("pilot").compare("table_01", {"slope": 0.503}, error={"slope": 0.01})
        """
        _check_strings(exhibit=exhibit, note=note)
        errors = {} if error is None else ledger.flatten_items("error", error)
        mistakes = {} if as_printed is None else ledger.flatten_items("as_printed", as_printed)
        for item, value in ledger.flatten_items("values", values).items():
            if (published := self._published_values.get((exhibit, item))) is None:
                continue
            self._add_ledger_row(
                published.build_row("no data", "The data could not be had for this run.")
                if self._is_simulated
                else published.compare_value(value, errors.get(item, 0), mistakes.get(item), note)
            )

    def no_data(self, exhibit: str, note: str) -> None:
        """Give the verdict `no data` to the exhibit's items that have not been compared.

        Parameters
        ----------
        exhibit : str
            A value of the `exhibit` column of data/published/PAPER.csv.
        note : str
            Why the data are unavailable.

        Examples
        --------
        >>> an.Exhibits("pilot").no_data("table_02", "The survey is confidential.")
        """
        _check_strings(exhibit=exhibit, note=note)
        for key, published in self._published_values.items():
            if published.exhibit == exhibit and key not in self._ledger_rows:
                self._add_ledger_row(published.build_row("no data", note))

    def ledger(self, exhibit: str | None = None) -> None:
        """Display published values beside the regenerated ones.

        Parameters
        ----------
        exhibit : str, optional
            The exhibit whose rows to display. By default, display the counts of verdicts and of
            agreements for each exhibit, and all rows in a collapsed table.

        Examples
        --------
        >>> an.Exhibits("pilot").ledger()
        {...'No published numbers apply to this run.'}
        """
        if not self._ledger_rows:
            self.say("No published numbers apply to this run.")
            return
        rows = pd.DataFrame(list(self._ledger_rows.values()))
        if exhibit is not None:
            check_option("exhibit", exhibit, rows.exhibit.unique())
            rows = rows[rows.exhibit == exhibit].drop(columns=["exhibit", "note"])
            _display_html(rows.to_html(index=False, border=0), rows.to_string(index=False))
            return
        counts = pd.crosstab(rows.exhibit, rows.verdict).rename_axis(columns=None)
        counts["agrees"] = (rows.agrees == "True").groupby(rows.exhibit).sum()
        counts["disagrees"] = (rows.agrees == "False").groupby(rows.exhibit).sum()
        counts = counts.reset_index()
        _display_html(
            f"{counts.to_html(index=False, border=0)}<details><summary>All {len(rows)} rows"
            f"</summary>{rows.to_html(index=False, border=0)}</details>",
            counts.to_string(index=False),
        )

    def _add_remark(self, kind: str, title: str, text: str) -> None:
        _check_strings(title=title, text=text)
        self._append_to_journal(kind, title=title, text=text)
        heading = f"{kind.capitalize()}: {title}."
        html = f"<blockquote><p><strong>{escape(heading)}</strong> {escape(text)}</p></blockquote>"
        _display_html(html, f"{heading} {text}")

    def _add_ledger_row(self, row: dict[str, str]) -> None:
        self._ledger_rows[row["exhibit"], row["item"]] = row
        self._append_to_journal("ledger", **row)

    def _format_stamp(self) -> str:
        return f"{self.stamp.rstrip('.')}." if self.stamp else ""

    def _save_exhibit(
        self, kind: str, name: str, caption: str, layout: dict[str, Any], contents: dict[str, bytes]
    ) -> str:
        """Write `contents`, keyed by file name suffix, and return the exhibit's HTML."""
        files = [f"{self._directory}/{name}{suffix}" for suffix in contents]
        (self._figures_directory / self._directory).mkdir(parents=True, exist_ok=True)
        for file, content in zip(files, contents.values(), strict=True):
            (self._figures_directory / file).write_bytes(content)
        labels = {"name": name, "title": _format_title(name), "caption": caption}
        self._append_to_journal(kind, **labels, stamp=self.stamp, files=files, layout=layout)
        return markup.render_template("exhibit.html", **labels | layout)

    def _append_to_journal(self, kind: str, **entry: Any) -> None:
        if self._journal_path:
            with self._journal_path.open("a", encoding="utf-8") as journal:
                print(json.dumps({"kind": kind, "paper": self._paper, **entry}), file=journal)


def _format_title(name: str) -> str:
    """Convert `figure_06` to Figure 6, `table_j1` to Table J.1, and `by_site` to By site."""
    if match := re.fullmatch(r"(figure|table)_([a-z]?)0*(\d+)", name):
        kind, appendix, number = match.groups()
        return f"{kind.title()} {appendix.upper() + '.' if appendix else ''}{number}"
    return name[0].upper() + name[1:].replace("_", " ")


def _find_published_values(root: Path, paper: str) -> dict[tuple[str, str], ledger.PublishedValue]:
    for directory in (root, paths.get_bundled_directory()):
        if (path := directory / "data" / "published" / f"{paper}.csv").is_file():
            return ledger.read_published_values(path)
    return {}


def _display_html(html: str, plain_text: str) -> None:
    display({"text/html": wrap_html(html), "text/plain": plain_text}, raw=True)


def _check_strings(**arguments: object) -> None:
    for parameter, value in arguments.items():
        check_type(parameter, value, str, "a string")


def _check_file_name(parameter: str, name: str) -> None:
    check_type(parameter, name, str, "a string")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name):
        raise ValueError(f"{parameter}={name!r} names a file: use only letters, digits, _ and -.")
