"""Convert columns of cells to numbers, dates, booleans or labels."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis.core.columns import format_column_note
from analysis.core.validation import format_values
from analysis.io.cells import CURRENCIES, MISSING_PATTERN, PLACEHOLDER_PATTERN, CellGrid, Vocabulary
from analysis.io.options import ReadOptions, format_option

_ANSWER_LIST = r"0,\d|[1-9]\d{0,2},[1-9]\d{0,2}"  # "1,3" may be two answers to one question
_DATE_ORDERS = ("ymd", "dmy", "mdy")
_KEYWORD = f"{PLACEHOLDER_PATTERN}|(?i:true|false|[-+]?inf)"
_SAMPLE_ROWS = 20
# Codes such as Aa, k7Q or aBc are not words: there, letter case carries meaning.
_WORD, _MIXED_CASE = r"[^\d_]{3,}", r".*([a-z][A-Z]|[A-Z]{2}[a-z]).*"
# Spellings of a label are merged only if the rarer ones fill at most this many cells, or share.
_MAX_STRAY_COUNT, _MAX_STRAY_SHARE = 2, 0.1


def parse_columns(
    names: list[str], cells: CellGrid, options: ReadOptions, notice: list[str]
) -> pd.DataFrame:
    """Return the table with each column in its requested or inferred type."""
    vocabulary, requests = cells.vocabulary, options.resolve_columns(names)
    # Columns with words in one spelling need no parser, which matters where there are thousands.
    sample = cells.codes[:_SAMPLE_ROWS]
    is_word = vocabulary.match_cells(r"[A-Za-z][^,]*|\D*[A-Za-z]\D*", sample)
    is_text = (is_word & ~vocabulary.match_cells(_KEYWORD, sample)).any(axis=0)
    is_text &= [request == (None, ()) for request in requests]
    is_text[is_text] = ~_find_variant_columns(vocabulary, cells.codes[:, is_text])
    parsers = {
        index: _ColumnParser(names[index], cells.codes[:, index], cells, *requests[index], notice)
        for index in np.flatnonzero(~is_text).tolist()
    }
    # A column that only one decimal mark can explain is evidence for the other columns.
    evidence = {p.marks[0] for p in parsers.values() if len(p.marks) == 1 and not p.is_answer_list}
    if cells.separator == ";" and not evidence and any(p.is_answer_list for p in parsers.values()):
        evidence = {","}
    arrays = {index: parser.parse(options.decimal, evidence) for index, parser in parsers.items()}
    codes = cells.codes[:, is_text].T
    is_missing = vocabulary.texts.isin(MISSING_PATTERN.split("|")).to_numpy()[codes]
    labels = _take_texts(vocabulary, np.where(is_missing, 0, codes).ravel())
    missing_counts = (is_missing & (codes != 0)).sum(axis=1).tolist()
    for position, index in enumerate(np.flatnonzero(is_text).tolist()):
        arrays[index] = labels[position * len(cells.codes) : (position + 1) * len(cells.codes)]
        if count := missing_counts[position]:
            text = f"NA and the like read as missing (cells: {count:,})"
            notice.append(format_column_note(names[index], text))
    return pd.DataFrame(dict(sorted(arrays.items())), copy=False).set_axis(names, axis=1)


def _find_variant_columns(vocabulary: Vocabulary, codes: np.ndarray) -> np.ndarray:
    """Test each column for texts that may differ only in letter case or a final stop."""
    is_used = np.zeros(len(vocabulary.texts), bool)
    is_used[codes] = codes > 0
    keys = pc.ascii_rtrim(pc.utf8_lower(pa.array(vocabulary.texts).filter(is_used)), ".")
    stops = is_used.cumsum()[codes.max(axis=0)]  # a column's texts are adjacent in the vocabulary
    parts = (keys[start:stop] for start, stop in pairwise([0, *stops.tolist()]))
    return np.array([len(part.unique()) < len(part) for part in parts], bool)


def _take_texts(vocabulary: Vocabulary, codes: np.ndarray) -> Any:
    return vocabulary.texts.array.take(np.where(codes == 0, -1, codes), allow_fill=True)


class _ColumnParser:
    def __init__(
        self,
        name: str,
        codes: np.ndarray,
        cells: CellGrid,
        column_type: str | None,
        missing_codes: tuple[Any, ...],
        notice: list[str],
    ) -> None:
        self.name, self.codes, self.type, self.notice = name, codes, column_type, notice
        self.vocabulary, self.separator = cells.vocabulary, cells.separator
        self.match, self.get_texts = cells.vocabulary.match, cells.vocabulary.get_texts
        if missing_codes:
            self._set_missing(self.vocabulary.match_codes(missing_codes))
        self.present = self.codes[~self.match(PLACEHOLDER_PATTERN)[self.codes]]
        readings = self.vocabulary.numbers if column_type in (None, "number", "category") else {}
        self.marks = [mark for mark in readings if not np.isnan(readings[mark][self.present]).any()]
        self.is_answer_list = self.marks == [","] and bool(
            self.match(_ANSWER_LIST)[self.present[np.isnan(readings["."][self.present])]].all()
        )

    def parse(self, decimal: str | None, evidence: set[str]) -> Any:
        if self.type in ("text", "lowercase"):
            labels = _take_texts(self.vocabulary, self.codes)
            return labels if self.type == "text" else pd.Series(labels).str.lower()
        if self.type == "number" or not self.codes.any() or (self.marks and len(self.present)):
            values = self._parse_numbers(decimal, evidence)
        elif self.type in _DATE_ORDERS or self.match(r".*\d{4}.*")[self.present[:1]].any():
            values = self._parse_dates()
        else:
            values = self._parse_booleans()
        values = self._parse_labels() if values is None else values
        return pd.Categorical(values) if self.type == "category" else values

    def _parse_numbers(self, decimal: str | None, evidence: set[str]) -> np.ndarray | None:
        marks = [mark for mark in self.marks if decimal in (None, mark)]
        if not marks and self.type == "number":
            raise self._make_type_error(np.isnan(self.vocabulary.numbers[decimal or "."]))
        is_list = self.is_answer_list and not decimal and evidence != {","}
        if self.type != "number" and (not marks or is_list):
            advice = format_option("decimal", self.marks[0])
            self._add_note(f"kept as text; to read it as numbers, pass {advice}")
            return None
        mark = marks[0] if len(self.marks) == 1 else self._choose_mark(decimal, evidence)
        numbers = self.vocabulary.numbers[mark]
        irregular = self.present[~self.vocabulary.is_plain[self.present]]
        if len(irregular) and self.type != "number" and self._is_identifier(numbers, irregular):
            advice = format_option("types", {self.name: "number"})
            self._add_note(f"kept as text, as numbers would lose distinctions; else pass {advice}")
            return None
        if len(irregular):
            self._check_notation(numbers, irregular, mark)
        if mark == ",":
            self._add_note("read with a decimal comma")
        self._set_missing(self.match(PLACEHOLDER_PATTERN))
        values = numbers[self.codes]
        is_integer = (values == values.round()).all() and np.abs(values).max() < 2**53
        has_decimals = len(irregular) and self.match(f".*[{mark}eE%].*")[irregular].any()
        return values.astype(np.int64) if is_integer and not has_decimals else values

    def _choose_mark(self, decimal: str | None, evidence: set[str]) -> str:
        """Choose the decimal mark for a column that both marks can explain, such as 1,234."""
        point, comma = (numbers[self.present] for numbers in self.vocabulary.numbers.values())
        if not len(ambiguous := self.present[point != comma]):
            return "."
        if decimal:
            return decimal
        example = self.get_texts(ambiguous[:1])[0]
        default = "," if self.separator == ";" else "."
        mark = min(evidence) if evidence else default
        is_supported = len(evidence) == 1 if evidence else default in example
        # No program writes the decimals 25,000 and 950 in one column.
        is_padded = self.match(r".*,\d\d0")[ambiguous].any() and len(ambiguous) < len(point)
        if is_supported and not (mark == "," and (self.separator == "," or is_padded)):
            return mark
        raise ValueError(
            f"In column {self.name!r}, {example!r} could have a decimal mark or a thousands mark. "
            f"Pass {format_option('decimal', '.')} or {format_option('decimal', ',')}."
        )

    def _is_identifier(self, numbers: np.ndarray, irregular: np.ndarray) -> bool:
        """Test for codes such as 07 and 7, 1.1 and 1.10, (1) and (2), or $5 and €5."""
        if self.match(r"\d{16,}")[irregular].any() or self.match(r".*[)-]")[self.present].all():
            return True
        if sum(self.match(f".*[{s}].*")[irregular].any() for s in CURRENCIES) > 1:
            return True
        if not self.match(r"0\d+|\d+\.\d*0|0\d+\.\d+")[irregular].any():
            return False
        distinct = pd.unique(self.present)
        if len(pd.unique(numbers[distinct])) == len(distinct):
            return False
        texts = self.vocabulary.texts.iloc[distinct]
        is_uniform = texts.str.fullmatch(r"\d+").all() or texts.str.fullmatch(r"\d+\.\d+").all()
        return is_uniform and texts.nunique() > len(pd.unique(numbers[distinct]))

    def _check_notation(self, numbers: np.ndarray, irregular: np.ndarray, mark: str) -> None:
        """Refuse percentages among plain numbers, and note any other notation."""
        is_percentage = self.match(r".*%\)?")[self.present]
        if is_percentage.any() and len(plain := self.present[~is_percentage]):
            for code in plain[numbers[plain] != 0][:1]:
                raise ValueError(
                    f"Column {self.name!r} mixes percentages with numbers such as "
                    f"{self.get_texts([code])[0]!r}. Correct it, or pass "
                    f"{format_option('types', {self.name: 'text'})}."
                )
        for code in irregular[~self.match(rf"[-+\d{mark}eE]+\d")[irregular]][:1]:
            self._add_note(f"{self.get_texts([code])[0]!r} is read as {numbers[code]:.15g}")

    def _parse_dates(self) -> np.ndarray | None:
        dates = self.vocabulary.dates
        orders = [self.type] if self.type in _DATE_ORDERS else _DATE_ORDERS
        valid = [order for order in orders if not np.isnat(dates[order][self.present]).any()]
        if not valid and self.type in _DATE_ORDERS:
            raise self._make_type_error(np.isnat(dates[self.type]))
        if not valid:
            return None
        if (dates[valid[0]][self.present] != dates[valid[-1]][self.present]).any():
            advice = format_option("types", {self.name: "dmy"})
            self._add_note(f"kept as text, as day or month may be first; pass {advice} or 'mdy'")
            return None
        if valid[0] != "ymd":
            self._add_note(f"read as dates in the order {valid[0]}")
        self._set_missing(self.match(PLACEHOLDER_PATTERN))
        return dates[valid[0]][self.codes]

    def _parse_booleans(self) -> Any:
        if not (len(self.present) and self.match("(?i)true|false")[self.present].all()):
            return None
        self._set_missing(self.match(PLACEHOLDER_PATTERN))
        values = self.match("(?i)true")[self.codes]
        return values if self.codes.all() else pd.arrays.BooleanArray(values, self.codes == 0)

    def _parse_labels(self) -> Any:
        self._set_missing(self.match(MISSING_PATTERN))
        is_word = self.match(_WORD)[self.codes] & ~self.match(_MIXED_CASE)[self.codes]
        counts = Counter(self.codes[is_word].tolist())
        ranked = [code for code, _ in counts.most_common()]
        modal_codes: dict[str, int] = {}
        strays = {}
        for code, text in zip(ranked, self.get_texts(ranked), strict=True):
            if (modal := modal_codes.setdefault(text.lower().rstrip("."), code)) != code:
                strays[code] = modal
        if strays:
            stray_count = sum(counts[code] for code in strays)
            is_few = stray_count <= max(_MAX_STRAY_COUNT, _MAX_STRAY_SHARE * len(self.codes))
            # The note reaches reports, and the labels may be people's names, so it quotes none.
            cells = f"(cells: {stray_count:,})"
            if is_few and all(2 * counts[code] <= counts[modal] for code, modal in strays.items()):
                self._add_note(f"variants merged with the usual spelling {cells}")
                self.codes = np.array([strays.get(code, code) for code in self.codes.tolist()])
            else:
                self._add_note(f"words that differ only in letter case kept apart {cells}")
        return _take_texts(self.vocabulary, self.codes)

    def _set_missing(self, is_missing: np.ndarray) -> None:
        if (mask := is_missing[self.codes] & (self.codes != 0)).any():
            texts = format_values(self.get_texts(np.unique(self.codes[mask])))
            self._add_note(f"{texts} read as missing (cells: {mask.sum():,})")
            self.codes = np.where(mask, 0, self.codes)

    def _add_note(self, text: str) -> None:
        self.notice.append(format_column_note(self.name, text))

    def _make_type_error(self, is_invalid: np.ndarray) -> ValueError:
        texts = self.get_texts(pd.unique(self.present[is_invalid[self.present]])[:6])
        return ValueError(
            f"Column {self.name!r} has the type {self.type!r}, but holds {format_values(texts)}. "
            f"If these mean missing, pass {format_option('missing', texts)}."
        )
