"""Locate the header and the data rows in a grid of cells.

Rows are indices from 0 here, and numbers from 1 in messages, as a spreadsheet shows them.
"""

import numpy as np

from analysis.core.validation import format_values
from analysis.io.cells import PLACEHOLDER_PATTERN, CellGrid, Vocabulary
from analysis.io.options import ReadOptions, format_option

_SAMPLE_ROWS = 200
# Dates and values such as "3+" count as numerals: they are data, not column names.
_NUMERAL = r"[-+−(<>~≤≥$€£¥., ]{0,3}[\d０-９].*"
_UNIT = r"|\(\D*\)|\[\D*\]|-+|[%$€£¥]"
_QUALTRICS_HEADER = r'\{"ImportId".*|Response ID|Start Date'
_FOOTNOTE = r"(?is)([*#†`]|(source|note)s?\s*:).*"
_TOTAL = r"(?i)(.* |sub-?)?totals?:?|(sum|mean|average|overall|gesamt|summe):?"
_SUM_TOLERANCE = 1e-3  # relative; a total may be the sum of unrounded values


def extract_table(
    cells: CellGrid, options: ReadOptions, notice: list[str]
) -> tuple[list[str], CellGrid]:
    """Return the column names and the data cells, and list the other rows in `notice`."""
    layout = _Layout(cells, options, notice)
    header = layout.split_header()
    if not options.keep_all_rows:
        layout.drop_extra_headers(header)
        layout.drop_footnotes()
        layout.drop_totals()
    codes = cells.codes[layout.rows]
    if not len(codes):
        raise ValueError("It needs a header and at least one row.")
    is_used = (header != 0) | codes.any(axis=0)
    layout.check_row_lengths(header, int(np.flatnonzero(is_used)[-1]))
    texts = cells.vocabulary.get_texts(header[is_used])
    names = [" ".join(text.split()) or f"column_{index + 1}" for index, text in enumerate(texts)]
    return names, CellGrid(np.asfortranarray(codes[:, is_used]), cells.vocabulary, cells.separator)


class _Layout:
    """`rows` starts as all non-empty rows, and each step removes those that are not data."""

    def __init__(self, cells: CellGrid, options: ReadOptions, notice: list[str]) -> None:
        self.cells, self.options, self.notice = cells, options, notice
        self.codes, self.match = cells.codes, cells.vocabulary.match_cells
        self.is_empty_row = ~self.codes.any(axis=1)
        self.rows = np.flatnonzero(~self.is_empty_row)
        if max([*options.skip_rows, options.header_row or 0]) > len(self.codes):
            raise ValueError(f"skip_rows or header_row is past the last row, {len(self.codes):,}.")
        self._drop(np.isin(self.rows + 1, options.skip_rows), "skip_rows")
        if not len(self.rows):
            raise ValueError("It needs a header and at least one row.")
        sample = self.codes[self.rows[:_SAMPLE_ROWS]]
        lower_half = sample[len(sample) // 2 :]
        numeral_counts = self.match(_NUMERAL, lower_half).sum(axis=0)
        # Only the columns that hold a numeral are searched for words.
        word_counts = self._is_word(lower_half * (numeral_counts > 0)).sum(axis=0)
        self.is_numeric_column = numeral_counts > word_counts

    def split_header(self) -> np.ndarray:
        """Remove the header and the rows above it from `rows`, and return the header's codes."""
        if self.options.header_row == 0:
            return np.zeros_like(self.codes[0])
        row = self.options.header_row - 1 if self.options.header_row else self._detect_header()
        header = self.codes[row]
        names = Vocabulary(self.cells.vocabulary.texts[header[header != 0]].reset_index(drop=True))
        if self.options.header_row is None and not np.isnan(names.numbers["."]).any():
            raise ValueError(
                f"{self._describe_row(row)} must name the columns. If it does, pass "
                f"{format_option('header_row', row + 1)}; 0 means that there is no header."
            )
        self._drop(self.rows < row, "above the header")
        self.rows = self.rows[self.rows > row]
        if count := self.is_empty_row[row : self.rows.max(initial=row)].sum():
            self.notice.append(f"Empty rows left out: {count:,}.")
        return header

    def _detect_header(self) -> int:
        rows = self.rows[:_SAMPLE_ROWS]
        sample = self.codes[rows]
        is_filled = sample != 0
        # Titles are shorter than the header, which names each populated column but row names.
        populated = np.flatnonzero(is_filled.mean(axis=0) > 0.5)
        is_full = is_filled[:, populated[1:] if len(populated) > 1 else populated].all(axis=1)
        index = int(is_full.argmax())
        # Export details may be as wide as the table; an empty row or their "#" sets them apart.
        is_comment = self.match("#.*", sample[:-1, 0]) & (self.is_numeric_column.sum() > 1)
        is_set_apart = np.append(False, self.is_empty_row[rows[1:] - 1] | is_comment)
        is_candidate = is_full & is_set_apart & self._is_header_like(sample)
        is_candidate &= (sample != sample[index]).any(axis=1)
        if is_candidate.any():
            numbers = self.cells.vocabulary.numbers["."][sample[:, self.is_numeric_column]]
            is_candidate &= np.isnan(numbers).all(axis=1).cumprod().astype(bool)
        if is_candidate.any():
            return int(rows[is_candidate][-1])
        has_numeral = self.match(_NUMERAL, sample[: index + 1]).any(axis=1)
        if index and len(populated) and not has_numeral[index - 1]:  # perhaps a header with gaps
            is_named = is_filled[index - 1, populated]
            is_data = has_numeral[index] or not self._is_header_like(sample[[index]])[0]
            index -= is_data and is_named[1:].any() and (is_named[-1] or is_named.mean() > 0.5)
        return int(rows[index])

    def drop_extra_headers(self, header: np.ndarray) -> None:
        """Drop repeated headers, Qualtrics' descriptions and units; refuse other such rows."""
        is_repeat = self.codes[self.rows, header.argmax()] == header.max()
        is_repeat[is_repeat] = (self.codes[self.rows[is_repeat]] == header).all(axis=1)
        self._drop(is_repeat & ((header != 0).sum() > 1), "repeated header")
        is_qualtrics = self.match(_QUALTRICS_HEADER, self.codes[self.rows[:2]]).any(axis=1)
        if is_qualtrics.any() and self.is_numeric_column.any():
            self._drop(self.rows <= self.rows[:2][is_qualtrics][-1], "Qualtrics header")
        for first in self.codes[self.rows[:1]]:
            if (
                self.match(_UNIT, first).all()
                and self._is_word(first[self.is_numeric_column]).any()
            ):
                self._drop(self.rows == self.rows[0], "units")
        sample = self.codes[self.rows[:_SAMPLE_ROWS]]
        for row in self.rows[:_SAMPLE_ROWS][self._is_header_like(sample)]:
            words = self.cells.vocabulary.get_texts(self.codes[row, self.is_numeric_column])
            if len(set(words)) > 1:  # not "refused" throughout
                header_advice = format_option("header_row", int(row) + 1)
                raise self._make_error([row], f"may be the header: then pass {header_advice}")

    def drop_footnotes(self) -> None:
        """Drop final rows that have only a first cell, which is text and marked as a note."""
        rows = self.rows[-_SAMPLE_ROWS:]
        column = int(self.codes[rows].any(axis=0).argmax())
        texts = self.codes[rows, column]
        is_lone = self._is_word(texts) & ~self.codes[rows, column + 1 :].any(axis=1)
        is_final = is_lone[::-1].cumprod()[::-1].astype(bool) & ~is_lone.all()
        is_marked = self.is_empty_row[rows - 1] | self.match(_FOOTNOTE, texts)
        is_marked |= self.is_numeric_column[column] & self.match(".* .*", texts)
        is_note = is_final & is_marked
        if is_note.any() and self.codes[rows, column + 1 :].any():
            self._drop(self.rows >= rows[is_note][0], "notes below the table")

    def drop_totals(self) -> None:
        """Drop final rows that are labelled as totals and add up; refuse doubtful ones."""
        if len(self.rows) < 3:
            return
        is_labelled = self.match(_TOTAL, self.codes[self.rows, :3]).any(axis=1)
        index = int(is_labelled.argmax()) if is_labelled.any() else len(self.rows) - 1
        codes = self.codes[:, self.is_numeric_column][self.rows[: index + 1]]
        sum_count = 0
        for numbers in self.cells.vocabulary.numbers.values() if codes.size else ():
            above = np.nan_to_num(numbers[codes[:-1]], copy=False, posinf=0, neginf=0)
            total = numbers[codes[-1]]
            is_sum = np.isclose(above.sum(axis=0), total, rtol=_SUM_TOLERANCE, atol=0)
            sum_count = max(sum_count, (is_sum & (total > above.max(axis=0, initial=0))).sum())
        is_final = index > 0 and is_labelled[index:].all()
        if is_final and sum_count:
            self._drop(is_labelled, "totals")
        elif is_labelled.any() and (is_final or sum_count):
            raise self._make_error(self.rows[is_labelled].tolist(), "may hold totals")
        elif index > 3 and sum_count > max(1, self.is_numeric_column.sum() / 2):
            raise self._make_error([self.rows[-1]], "is the sum of the rows above it")

    def check_row_lengths(self, header: np.ndarray, last_column: int) -> None:
        """Refuse a row with more cells than the header, and list those with fewer."""
        if header.any() and not header[last_column]:
            row = self.rows[self.codes[self.rows, last_column] != 0][0]
            raise ValueError(
                f"{self._describe_row(row)} has more values than the header has names. Name every "
                "column, and quote values that hold the separator. If the header is another row, "
                f"pass its number, as in {format_option('header_row', int(row) + 1)}."
            )
        if self.cells.row_lengths is not None:
            rows = self.rows[self.cells.row_lengths[self.rows] <= last_column]
            if len(rows) and self.cells.separator == " " and not self.options.keep_all_rows:
                raise self._make_error(rows.tolist(), "is short, and spaces do not show the gap")
            if len(rows):
                self.notice.append(f"Short rows padded with missing values: {_format_rows(rows)}.")

    def _is_word(self, codes: np.ndarray) -> np.ndarray:
        return ~self.match(f"{_NUMERAL}|{PLACEHOLDER_PATTERN}", codes)

    def _is_header_like(self, codes: np.ndarray) -> np.ndarray:
        """Test each row for having a word in every numeric column."""
        is_word = self._is_word(codes[:, self.is_numeric_column])
        return is_word.all(axis=1) & self.is_numeric_column.any()

    def _drop(self, is_dropped: np.ndarray, reason: str) -> None:
        if is_dropped.any():
            self.notice.append(f"Rows left out ({reason}): {_format_rows(self.rows[is_dropped])}.")
            self.rows = self.rows[~is_dropped]

    def _describe_row(self, row: int) -> str:
        texts = self.cells.vocabulary.texts.iloc[np.trim_zeros(self.codes[row], "b")]
        return f"Row {row + 1:,} ({format_values(texts.str.slice(0, 40), 12)})"

    def _make_error(self, rows: list[int], problem: str) -> ValueError:
        skipped = sorted([*self.options.skip_rows, *(int(row) + 1 for row in rows[:50])])
        return ValueError(
            f"{self._describe_row(rows[0])} {problem}. To leave it out, pass "
            f"{format_option('skip_rows', skipped)}. If it is data, pass "
            f"{format_option('keep_all_rows', True)}."
        )


def _format_rows(rows: np.ndarray) -> str:
    return format_values((rows + 1).tolist())
