"""Split a delimited text file, compressed or not, into cells."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from pandas.io.common import get_handle
from pyarrow import csv as arrow_csv
lazy from bs4 import UnicodeDammit

from analysis.io.cells import CellGrid, ContentError, check_shape, encode_columns
from analysis.io.options import ReadOptions, format_option

MAX_BYTES = 2 * 10**9

_SEPARATORS = "\t;|, "  # of two that fit equally, the first is less likely inside a value
_SAMPLE_CHARACTERS = 250_000
_SAMPLE_ROWS = 200
_BLOCK_BYTES = 2**24
_BATCH_ROWS = 250  # few enough live lists not to trigger the garbage collector


def read_bytes(file: Path) -> bytes:
    """Return the decompressed content, after a pass in constant memory has checked its size."""
    line_count = 0
    with get_handle(file, "rb", compression="infer", is_text=False) as handles:
        while block := handles.handle.read(_BLOCK_BYTES):
            line_count += block.count(b"\n") or block.count(b"\r")
            check_shape(line_count - 1, 1)
            if handles.handle.tell() > MAX_BYTES:
                raise ContentError(f"It decompresses to over {MAX_BYTES:,} bytes, the limit.")
        handles.handle.seek(0)
        return handles.handle.read()


def split_cells(text: str, options: ReadOptions, notice: list[str]) -> CellGrid:
    """Detect the text's separator and split it."""
    text = unicodedata.normalize("NFC", text)
    sample = text[:_SAMPLE_CHARACTERS]
    if not text or text.isspace():
        raise ValueError("The file is empty.")
    if "\0" in text:
        advice = format_option("encoding", "utf-16-le")
        raise ValueError(f"It holds NUL bytes, so it is not text, or it needs {advice}.")
    if re.match(r'\s*(\[?\s*\{\s*"|<(\?xml|!doctype|html|table))', sample, re.IGNORECASE):
        raise ValueError("It holds JSON, XML or HTML, which is not supported. Save it as CSV.")
    separator = options.separator or _detect_separator(sample)
    quote = '"' if options.quote is None else options.quote
    width = max(_count_fields(sample, separator), default=1)
    check_shape(0, width)
    content, has_padding = text.encode(), f"{separator} {quote}" in text
    del text
    # Arrow is several times faster, but needs one row a line, equal lengths and no padding.
    if separator != " " and not (quote and has_padding):
        with suppress(pa.ArrowInvalid):
            names = [str(index) for index in range(width)]
            dialect = {"delimiter": separator, "quote_char": quote or False}
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=_BLOCK_BYTES
                ),
                arrow_csv.ParseOptions(**dialect, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
            if len(table) == content.count(b"\n") + (not content.endswith(b"\n")):
                columns = table.columns
                del content, table  # each column is then freed once it is encoded
                arrays = (columns.pop(0).combine_chunks() for _ in names)
                return CellGrid(*encode_columns(arrays), separator)
    rows = _parse_rows(content, separator, quote, check_quotes=options.quote is None)
    batches = batched(rows, _BATCH_ROWS, strict=False)
    lists = pa.concat_arrays([pa.array(each, pa.large_list(pa.large_string())) for each in batches])
    starts, lengths = np.asarray(lists.offsets[:-1]), np.diff(lists.offsets)
    check_shape(len(lengths) - 1, width := int(lengths.max()))
    indices = (pa.array(starts + index, mask=lengths <= index) for index in range(width))
    grid, vocabulary = encode_columns(lists.values.take(each).fill_null("") for each in indices)
    # R's write.table gives the column of row names no cell in the header.
    is_header_short = lengths[0] > 1 and np.isin(lengths[1:], (0, lengths[0] + 1)).all()
    if is_header_short and separator != "," and grid[1:, -1].any():
        grid[0] = np.roll(grid[0], 1)
        notice.append("The header is one name short, so the first column is read as row names.")
    return CellGrid(grid, vocabulary, separator, lengths)


def decode_text(content: bytes, encoding: str | None, notice: list[str]) -> str:
    if encoding or content.isascii():
        try:
            return content.decode(encoding or "utf-8").removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"encoding={encoding!r} cannot decode it: {error}.") from None
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"])
    if not str(decoded.original_encoding).startswith("utf"):
        notice.append(f"The text is not UTF-8, and is decoded as {decoded.original_encoding}.")
    return decoded.unicode_markup or ""


def _parse_rows(
    content: bytes, separator: str, quote: str, check_quotes: bool
) -> Iterator[list[str]]:
    """Yield each row's cells. Refuse a quoted cell that seems to have absorbed whole rows."""
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote or None, skipinitialspace=True, strict=True
    )
    line_number = 1
    try:
        for row in reader:
            if check_quotes and reader.line_num > line_number:
                parts = separator.join(row).split("\n")
                is_full = [part.count(separator) >= max(len(row) - 1, 1) for part in parts if part]
                if is_full and all(is_full):
                    raise csv.Error(f"it joins the rows up to line {reader.line_num:,}")
            yield row
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line_number:,} has a stray or unclosed quote ({error}). Correct it, or pass "
            f"{format_option('quote', '')} to read quotes as text. If a cell does span these "
            "lines, set quote to the double quote."
        ) from None


def _count_fields(sample: str, separator: str) -> list[int]:
    rows = csv.reader(io.StringIO(sample, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        return [len(row) for row in islice(filter(None, rows), _SAMPLE_ROWS)]
    except csv.Error:
        return []


def _detect_separator(sample: str) -> str:
    """Return the separator that gives most rows one length above 1; a tab for a single column."""
    scores = {"\t": 0.0}
    for separator in filter(sample.__contains__, _SEPARATORS):
        lengths = _count_fields(sample, separator)
        counts = Counter(lengths)
        modal_count = max((count for length, count in counts.items() if length > 1), default=0)
        if separator == " ":  # spaces also occur in labels, so they must split nearly every row
            is_regular = modal_count >= 0.9 * (len(lengths) - 1) and counts[1] < 0.3 * modal_count
            scores[separator] = 0.5 * (is_regular and modal_count > 1)
        elif separator == "," and lengths[:1] == [1] and counts[1] + counts[2] == len(lengths):
            # Two columns below a title, or else one column with decimal commas.
            scores[separator] = modal_count * (counts[1] < len(lengths) / 2 and modal_count > 1)
        else:
            scores[separator] = modal_count * (modal_count > counts[1] / 4)
    return max(scores, key=scores.__getitem__)
