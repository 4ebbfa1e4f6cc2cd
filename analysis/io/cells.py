"""The cells of a text file or sheet, dictionary-encoded so that each text is parsed once."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis.core.columns import MAX_ROWS
from analysis.core.exceptions import AnalysisError

# As many cells as a file of 2 GB has, at 4 bytes each.
_LIMITS = {"rows": MAX_ROWS, "columns": 50_000, "cells": 500_000_000}
STORED_NUMBER_PREFIX = "\0"  # marks a sheet's numeric cell, to which `decimal` does not apply
MISSING_PATTERN = "|NA|N/A|n/a|#N/A|NaN|nan|NULL|<NA>"
# Among numbers or dates these can only mean "missing". Among labels they may be labels.
PLACEHOLDER_PATTERN = rf"{MISSING_PATTERN}|(?i:n/?a|n\.a\.|nan|null|none)|[-.–—?]|#[A-Z/0]+[!?]"
CURRENCIES = "$€£¥"

# Numbers that need no further check, and are the bulk of a large file: no unit, no zero that
# could tell identifiers apart, and no decimals that could be thousands or a second answer.
_PLAIN_NUMBER = (
    r"-?(0|[1-9]\d{0,14})(\.\d?[1-9]|[.,]\d{4,}([eE][-+]?\d\d?)?)?|-?[1-9]\d{3,14}(,\d+|\.\d{3})"
)
_NUMERAL = r"[^A-Za-z]*[\d０-９][^A-Za-z]*([eE][-+]?\d+)?|[-+]?[iI]nf"
_GROUP_SEPARATORS = " '’\u00a0\u202f"
_UNIT = f"[{CURRENCIES}][ \u00a0]?|[ \u00a0\u202f]?[{CURRENCIES}%]$"
_TO_ASCII = {0x2212: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_TIME = r"([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?Z?)?"
_YEAR_LAST = r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})"


class ContentError(AnalysisError, ValueError):
    """The file is intact, but is past a limit or does not hold the requested table."""


class Vocabulary:
    """The distinct texts of each column of a table. Each array has an entry for each; 0 is ""."""

    def __init__(self, texts: pd.Series) -> None:
        self._is_stored = texts.str.startswith(STORED_NUMBER_PREFIX).to_numpy()
        self.texts = texts.str.lstrip(STORED_NUMBER_PREFIX) if self._is_stored.any() else texts
        self._matches: dict[object, np.ndarray] = {}

    @cached_property
    def is_plain(self) -> np.ndarray:
        return _match(self.texts, _PLAIN_NUMBER)

    def match(self, pattern: str) -> np.ndarray:
        """Test each text for a full match of an RE2 pattern. Plain numbers never match."""
        if pattern not in self._matches:
            self._matches[pattern] = np.zeros(len(self.texts), bool)
            self._matches[pattern][~self.is_plain] = _match(self.texts[~self.is_plain], pattern)
        return self._matches[pattern]

    def match_cells(self, pattern: str, codes: np.ndarray) -> np.ndarray:
        """Test the texts at `codes` alone, plain numbers included."""
        is_used = np.zeros(len(self.texts), bool)
        is_used[codes] = True
        is_used[is_used] = _match(self.texts[is_used], pattern)
        return is_used[codes]

    def get_texts(self, codes: Any) -> list[str]:
        return self.texts.array.take(np.asarray(codes, int)).tolist()

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """For each decimal mark, the number that each text spells, or NaN."""
        plain = np.full(len(self.texts), np.nan)
        plain[self.is_plain] = _cast_to_floats(self.texts[self.is_plain])
        numerals = self.texts[self.match(_NUMERAL)]
        is_decorated = ~_match(numerals, r"[-+]?[\d.,]+([eE].*)?")
        decorated = numerals[is_decorated].str.translate(_TO_ASCII)
        percentage_indices = decorated.index[_match(decorated, r".*%\)?")]
        decorated = decorated.str.replace(r"^\((.*)\)$|^(.*[0-9])-$", r"-\1\2", regex=True)
        numerals[is_decorated] = decorated.str.replace(_UNIT, "", regex=True)
        numbers = {}
        for mark, other_mark in ".,", ",.":
            values = np.where(self.texts.str.contains(other_mark, regex=False), np.nan, plain)
            grouping = f"[{_GROUP_SEPARATORS}{other_mark}]"
            grouped = rf"[1-9]\d{{0,2}}({grouping}\d{{3}})+([{mark}]\d*)?"
            ungrouped = rf"(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d{{1,3}})?"
            valid = numerals[_match(numerals, f"[-+]?({grouped}|{ungrouped}|[iI]nf)")]
            valid = valid.str.replace(grouping, "", regex=True)
            values[valid.index] = _cast_to_floats(valid)
            # Shifting the exponent rounds once, where dividing by 100 would round twice.
            for index in valid.index.intersection(percentage_indices):
                values[index] = Decimal(repr(float(values[index]))).scaleb(-2)
            numbers[mark] = values
        numbers[","][self._is_stored] = numbers["."][self._is_stored]
        return numbers

    @cached_property
    def dates(self) -> dict[str, np.ndarray]:
        """For each order of year, month and day, the date that each text spells, or NaT."""
        numeric = self.texts[self.match(rf"(\d{{4}}[-/]\d\d?[-/]\d\d?|{_YEAR_LAST}){_TIME}")]
        named = self.texts[self.match(r"(\d\d?[- ]?[A-Za-z]{3,9}[- ]?|[A-Za-z]{3,9} \d\d?, )\d{4}")]
        named = pd.to_datetime(named, format="mixed", errors="coerce", utc=True)
        dates = {}
        for order, template in {"ymd": "", "dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2"}.items():
            iso = numeric.str.replace(_YEAR_LAST, template or "invalid", regex=True)
            dates[order] = np.full(len(self.texts), np.datetime64("NaT", "us"))
            for parsed in pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True), named:
                dates[order][parsed.index] = parsed.dt.tz_localize(None)
        return dates

    def match_codes(self, codes: tuple[object, ...]) -> np.ndarray:
        """Test each text for being one of the missing-value `codes`; -99 is also -99.0."""
        if codes not in self._matches:
            texts = [str(code).removesuffix(".0") for code in codes]
            spellings = [text + zeros for text in texts for zeros in ("", ".0", ".00", ",0", ",00")]
            self._matches[codes] = self.texts.isin(spellings).to_numpy()
        return self._matches[codes]


@dataclass(frozen=True, eq=False)
class CellGrid:
    """A grid of cells, as indices into a vocabulary."""

    codes: np.ndarray  # shape (row_count, column_count); 0 is an empty cell
    vocabulary: Vocabulary
    separator: str = ""
    row_lengths: np.ndarray | None = None  # cells written in each row, if they vary


def encode_columns(columns: Iterable[pa.Array]) -> tuple[np.ndarray, Vocabulary]:
    """Trim and dictionary-encode columns of type large_string; return `CellGrid`'s first fields."""
    # One hash table for all columns would outgrow the processor's cache.
    dictionaries, codes, offset = [pa.array([""], pa.large_string())], [], 1
    for column in columns:
        encoded = pc.utf8_trim_whitespace(column).dictionary_encode()
        dictionaries.append(encoded.dictionary)
        codes.append(encoded.indices.to_numpy() + offset)
        offset += len(encoded.dictionary)
    texts, grid = pa.concat_arrays(dictionaries), np.array(codes).T
    pa.default_memory_pool().release_unused()  # the hash tables
    grid[np.asarray(pc.equal(texts, ""))[grid]] = 0
    return grid, Vocabulary(pd.Series(texts, dtype="str"))


def check_shape(row_count: int, column_count: int) -> None:
    """Raise if a table is past a limit. Call this before allocating it."""
    counts = {"rows": row_count, "columns": column_count, "cells": row_count * column_count}
    for unit, count in counts.items():
        if count > (limit := _LIMITS[unit]):
            raise ContentError(f"It has {count:,} {unit} or more; the limit is {limit:,}.")


def _match(texts: pd.Series, pattern: str) -> np.ndarray:
    # pandas would switch to Python's re for some texts, in which \d matches more than 0-9.
    return np.asarray(pc.match_substring_regex(pa.array(texts), f"^(?:{pattern})$"), dtype=bool)


def _cast_to_floats(numerals: pd.Series) -> np.ndarray:
    return np.asarray(pc.replace_substring(pa.array(numerals), ",", ".").cast(pa.float64()))
