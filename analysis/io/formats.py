"""Read spreadsheets and the files of statistics programs, each through its library."""

import unicodedata
import zipfile
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import pyreadstat
lazy import python_calamine
lazy import rdata
lazy from pyarrow import dataset

from analysis.core import columns, validation
from analysis.io import cells
from analysis.io.cells import CellGrid, ContentError, check_shape
from analysis.io.options import ReadOptions

MAX_UNPACKED_BYTES = 4 * 10**9

type ValueLabels = dict[str, Mapping[Any, str]]  # by column, then by code
type StoredTable = tuple[pd.DataFrame, ValueLabels]


def read_sheet(file: Path, options: ReadOptions, notice: list[str]) -> CellGrid:
    """Read the named sheet, or the only one that holds a table."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ContentError(f"It unpacks to over {MAX_UNPACKED_BYTES:,} bytes, the limit.")
    has_merges = file.suffix.lower() != ".ods"  # calamine cannot list those of OpenDocument
    with python_calamine.load_workbook(file) as book:
        names = [options.table] if options.table in book.sheet_names else book.sheet_names
        sheets = {n: book.get_sheet_by_name(str(n), load_merged_cells=has_merges) for n in names}
    tables = {name: sheet for name, sheet in sheets.items() if min(sheet.height, sheet.width) > 1}
    sheet = _select_table(sheets if options.table else tables or sheets, options.table, file)
    if len(sheets) > 1:
        notice.append(f"Only the sheet {sheet.name!r} is read; the others hold no table.")
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True) or [[""]]
    texts = ([*map(_format_cell, column)] for column in zip(*rows, strict=True))
    grid, vocabulary = cells.encode_columns(pa.array(each, pa.large_string()) for each in texts)
    merges = [m for m in (sheet.merged_cell_ranges if has_merges else ()) if m[1][0] > m[0][0]]
    for (top, left), (bottom, _) in merges:
        grid[top : bottom + 1, left : left + 1] = grid[top : top + 1, left : left + 1]
    if merges:
        notice.append(f"Merged ranges whose value is repeated in each row: {len(merges):,}.")
    return CellGrid(grid, vocabulary)


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        is_integer = cell.is_integer() and abs(cell) < 1e15
        return str(int(cell)) if is_integer else f"{cells.STORED_NUMBER_PREFIX}{cell!r}"
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", str(cell))


def read_stata(file: Path, options: ReadOptions, notice: list[str]) -> StoredTable:
    # pandas has no public access to the row count, encoding, formats or each column's label set.
    with pd.read_stata(file, iterator=True, convert_categoricals=False) as reader:
        names = list(reader.variable_labels())
        check_shape(reader._nobs, len(names))
        reader._encoding = options.encoding or reader._encoding.replace("latin-1", "cp1252")
        reader._fmtlist = [text.replace("%ty", "") for text in reader._fmtlist]  # years as numbers
        data, label_sets = reader.read(), reader.value_labels()
        pairs = zip(names, reader._lbllist, strict=True)
    return data, {name: label_sets[key] for name, key in pairs if key in label_sets}


def read_spss_or_sas(file: Path, options: ReadOptions, notice: list[str]) -> StoredTable:
    readers: dict[str, Any] = {".sas7bdat": pyreadstat.read_sas7bdat, ".xpt": pyreadstat.read_xport}
    read = readers.get(file.suffix.lower(), pyreadstat.read_sav)
    declared = {"user_missing": True} if read is pyreadstat.read_sav else {}
    _, metadata = read(file, metadataonly=True, encoding=options.encoding, **declared)
    check_shape(metadata.number_rows or 0, metadata.number_columns)
    for name in metadata.missing_ranges:
        notice.append(columns.format_column_note(name, "its declared missing codes are missing"))
    data, _ = read(file, encoding=options.encoding, dates_as_pandas_datetime=True)
    return data, metadata.variable_value_labels


def read_arrow(file: Path, options: ReadOptions, notice: list[str]) -> StoredTable:
    is_parquet = file.suffix.lower() in (".parquet", ".pq")
    source = dataset.dataset(file, format="parquet" if is_parquet else "feather")
    check_shape(source.count_rows(), len(source.schema))
    # Floats could not hold long identifiers among which one is missing.
    return source.to_table().to_pandas(integer_object_nulls=True, date_as_object=False), {}


def read_r(file: Path, options: ReadOptions, notice: list[str]) -> StoredTable:
    defaults = rdata.conversion.DEFAULT_CLASS_MAP

    def convert_frame(parts: Any, attributes: Any) -> StoredTable:
        arrays, labels = {}, {}
        for name, part in parts.items():
            if isinstance(part, tuple):
                part, labels[str(name)] = part
            arrays[name] = np.ravel(part) if np.shape(part)[1:] == (1,) else part  # from scale()
        return defaults["data.frame"](arrays, attributes), labels

    constructors: Any = {
        **defaults,
        "data.frame": convert_frame,
        "haven_labelled": _convert_haven_column,
        "integer64": _convert_integer64,
        "Date": lambda days, _: pd.to_datetime(_fill_masked(days), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(_fill_masked(seconds), unit="s"),
    }
    encoding = options.encoding or "utf-8"
    try:  # read_rds reads .rda too, as a dict
        stored = rdata.read_rds(file, default_encoding=encoding, constructor_dict=constructors)
    except AssertionError, NotImplementedError:
        raise ValueError("it holds a function or the like. Save the table alone") from None
    objects = stored if isinstance(stored, dict) else {file.stem: stored}
    pairs = {str(name): item for name, item in objects.items() if isinstance(item, tuple)}
    tables = {name: pair for name, pair in pairs.items() if isinstance(pair[0], pd.DataFrame)}
    return _select_table(tables, options.table, file)


def _convert_haven_column(stored: Any, attributes: Mapping[str, Any]) -> tuple[Any, dict[Any, str]]:
    """Return the codes and labels of a Stata or SPSS column that was saved from R."""
    codes = pd.Series(stored)
    codes = codes.mask(codes.isin(np.asarray(attributes.get("na_values", []))))
    if "na_range" in attributes:
        codes = codes.mask(codes.between(*attributes["na_range"]))
    labels: Any = attributes.get("labels")
    if not hasattr(labels, "coords"):
        return codes.array, {}
    texts = map(str, labels.coords[labels.dims[0]].values)
    return codes.array, dict(zip(labels.values.tolist(), texts, strict=True))


def _convert_integer64(stored: Any, attributes: Any) -> Any:
    """R's bit64 keeps integers in the bits of doubles, with the smallest one as NA."""
    integers = np.asarray(stored, dtype=float).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)


def _fill_masked(values: Any) -> np.ndarray:
    return np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)


def _select_table[T](tables: Mapping[Any, T], name: str | None, file: Path) -> T:
    if name in tables or (name is None and len(tables) == 1):
        return tables[name or next(iter(tables))]
    if not tables:
        raise ContentError("It holds no table.")
    problem = "It holds several tables" if name is None else f"table={name!r} is not known"
    raise ContentError(
        f"{problem}. Name one of {validation.format_values(tables, max_count=20)}, "
        f"as in '{file.name}#{next(iter(tables))}'."
    )
