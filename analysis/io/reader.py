"""Open a user's file as a table."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from analysis.core import columns, files, validation
from analysis.io import delimited, filters, formats, layout, values
from analysis.io.cells import CellGrid, ContentError, encode_columns
from analysis.io.options import ColumnType, MissingCodes, ReadOptions, format_option

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".psv", ".prn", ".asc", "")
_GRID_OPTIONS = ("header_row", "skip_rows", "keep_all_rows", "decimal")
# For each format: its suffixes, its options besides `missing` and `types`, and its reader.
_FORMATS: dict[str, tuple[Sequence[str], Sequence[str], Any]] = {
    "text": (_TEXT_SUFFIXES, (*_GRID_OPTIONS, "separator", "quote", "encoding"), None),
    "spreadsheet": ((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (*_GRID_OPTIONS, "table"), None),
    "Stata": ((".dta",), ("labels", "encoding"), formats.read_stata),
    "SPSS": ((".sav", ".zsav"), ("labels", "encoding"), formats.read_spss_or_sas),
    "SAS": ((".sas7bdat", ".xpt"), ("encoding",), formats.read_spss_or_sas),
    "Parquet": ((".parquet", ".pq"), (), formats.read_arrow),
    "Feather": ((".feather", ".arrow"), (), formats.read_arrow),
    "R": ((".rds", ".rda", ".rdata"), ("labels", "encoding", "table"), formats.read_r),
}


def read_table(
    path: str | Path,
    *,
    table: str | None = None,
    header_row: int | None = None,
    skip_rows: Sequence[int] = (),
    keep_all_rows: bool = False,
    separator: str | None = None,
    quote: Literal['"', "'", ""] | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    missing: MissingCodes | Mapping[Hashable, MissingCodes] = (),
    labels: bool = True,
    types: Mapping[Hashable, ColumnType] | None = None,
    where: str | None = None,
) -> pd.DataFrame:
    """Read the table in a CSV, TSV, Excel, Stata, SPSS, SAS, Parquet, Feather or R file.

    The layout and the column types are inferred, and each inference has an option that overrides
    it. What is ambiguous is refused. What is left out or converted is listed in the table's
    ``attrs["notice"]``, and in the summary of each result that uses it.

    Parameters
    ----------
    path : str or pathlib.Path
        The file. Its suffix gives the format; a text file may be compressed.
    table : str, optional
        The sheet or R object, in a file with several. "visits.xlsx#2024" says the same.
    header_row : int, optional
        The row that names the columns, counted from 1 as in a spreadsheet; 0 if there is none.
    skip_rows : sequence of int, optional
        The rows to leave out, counted in the same way.
    keep_all_rows : bool, default False
        Whether rows that look like units, headers, totals or footnotes are read as data.
    separator : str, optional
        The character between cells. With it, a file of any unknown suffix is read as text.
    quote : {'"', "'", ""}, optional
        The character around cells that hold separators or line breaks; "" if there is none.
    encoding : str, optional
        Such as "cp1251". By default UTF-8, UTF-16 with a byte-order mark, or Windows-1252.
    decimal : {".", ","}, optional
        The decimal mark.
    missing : float, str, sequence or mapping, optional
        More values that mean missing, such as -99: for all columns, or by column.
    labels : bool, default True
        Whether a Stata or SPSS column whose codes all have distinct labels gives those labels.
    types : mapping, optional
        By column: "number", "text" (as written), "lowercase", "category", or a date's order,
        "ymd", "dmy" or "mdy".
    where : str, optional
        A row filter, such as "age >= 18 and site != 'pilot'". It is never executed as code.

    Returns
    -------
    pandas.DataFrame
        The table, with each column in its own type.

    Examples
    --------
    >>> pd.DataFrame({"age": [17, 30, 41], "pay": [5, -99, 8]}).to_csv("survey.csv", index=False)
    >>> survey = an.read_table("survey.csv", missing=-99, where="age >= 18")
    >>> print(survey.attrs["notice"])
    Column 'pay': '-99' read as missing (cells: 1).
    The filter age >= 18 keeps 2 of 3 rows.
    """
    validation.check_type("path", path, str | Path, "the name of a file")
    file, table_in_path = files.split_table_name(path)
    table = table_in_path if table is None else str(table)
    layout_options = (header_row, skip_rows, keep_all_rows, separator, quote, encoding)
    options = ReadOptions(table, *layout_options, decimal, missing, labels, types)
    _check_file(file)
    notice: list[str] = []
    try:
        data = _read_file(file, options, notice)
        columns.check_table(data)
        if where is not None:
            data = filters.filter_rows(data, where, notice)
    except ValueError as error:
        raise ValueError(f"{file.name}: {error}") from None
    data.attrs = {columns.NOTICE_KEY: "\n".join(notice)} if notice else {}
    return data


def _check_file(file: Path) -> None:
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a directory. Name a file in it.")
    if not file.is_file():
        raise FileNotFoundError(files.describe_missing_file(file))
    if (size := file.stat().st_size) > delimited.MAX_BYTES:
        raise ValueError(f"{file.name} has {size:,} bytes; the limit is {delimited.MAX_BYTES:,}.")
    file.open("rb").close()  # raises the audit event that a compiled reader would not


def _detect_format(file: Path, options: ReadOptions) -> str:
    """Return the format that the suffix names, and refuse options that do not apply to it."""
    is_compressed = file.suffix.lower() in (".gz", ".bz2", ".xz", ".zip")
    suffix = Path(file.stem if is_compressed else file.name).suffix.lower()
    fallback = "text" if options.separator else None
    name = next((name for name, entry in _FORMATS.items() if suffix in entry[0]), fallback)
    if name is None:
        raise ValueError(
            f"The format {suffix} is not supported; these are: {', '.join(_FORMATS)}. If it is "
            f"delimited text, pass its separator, as in {format_option('separator', ',')}."
        )
    if is_compressed and name != "text":
        raise ValueError(f"A compressed {name} file is not supported. Extract it.")
    for option in fields(options):
        is_supported = option.name in (*_FORMATS[name][1], "missing", "types")
        if not is_supported and getattr(options, option.name) not in (option.default, []):
            raise ValueError(f"{option.name} has no effect on a {name} file.")
    return name


def _read_file(file: Path, options: ReadOptions, notice: list[str]) -> pd.DataFrame:
    format_name = _detect_format(file, options)
    if read_stored := _FORMATS[format_name][2]:
        with _wrap_reader_errors(format_name):
            data, value_labels = read_stored(file, options, notice)
        return _convert_stored_table(data, value_labels, options, notice)
    if format_name == "text":
        cells = delimited.split_cells(_read_text(file, options, notice), options, notice)
    else:
        with _wrap_reader_errors(format_name):
            cells = formats.read_sheet(file, options, notice)
    return values.parse_columns(*layout.extract_table(cells, options, notice), options, notice)


def _read_text(file: Path, options: ReadOptions, notice: list[str]) -> str:
    with _wrap_reader_errors("text"):
        content = delimited.read_bytes(file)
    return delimited.decode_text(content, options.encoding, notice)


def _convert_stored_table(
    data: pd.DataFrame, value_labels: formats.ValueLabels, options: ReadOptions, notice: list[str]
) -> pd.DataFrame:
    """Apply `missing`, `labels` and `types` to a table whose file records its column types."""
    has_row_names = any(data.index.names) or data.index.dtype.kind not in "iu"
    data = data.reset_index(drop=not has_row_names, allow_duplicates=True).rename(columns=str)
    converted = []
    requests = options.resolve_columns(list(data.columns))
    for (name, stored), (column_type, codes) in zip(data.items(), requests, strict=True):
        column = columns.normalize_dtype(stored)
        if column.dtype == "str":  # Stata, SPSS and SAS store missing text as ""
            column = column.str.strip()
            column = column.mask(column == "")
        column = _mask_missing(column, codes, notice)
        if options.labels and column_type != "number" and value_labels.get(name):
            column = _mask_missing(_apply_labels(column, value_labels[name], notice), codes, notice)
        if column_type == "category":
            column = column.astype("category")
        elif column_type:
            texts = column.convert_dtypes().astype("str").fillna("")
            cells = CellGrid(*encode_columns([pa.array(texts.tolist(), pa.large_string())]))
            column_options = replace(options, missing=(), types={name: column_type})
            column = values.parse_columns([name], cells, column_options, notice)[name]
        converted.append(column)
    return pd.concat(converted, axis=1) if converted else data


def _mask_missing(column: pd.Series, codes: tuple[Any, ...], notice: list[str]) -> pd.Series:
    spellings: list[Any] = [str(code) for code in codes]
    for code in codes:
        with suppress(TypeError, ValueError):
            spellings.append(float(code))
    if not codes or column.dtype.kind in "bmM" or not (mask := column.isin(spellings)).any():
        return column
    found = validation.format_values(column[mask].unique())
    text = f"{found} read as missing (cells: {mask.sum():,})"
    notice.append(columns.format_column_note(column.name, text))
    masked = column.mask(mask)
    return masked.cat.remove_unused_categories() if masked.dtype == "category" else masked


def _apply_labels(codes: pd.Series, labels: Mapping[Any, str], notice: list[str]) -> pd.Series:
    """Replace codes by their labels, unless a code has none or shares it with another."""
    observed = codes.dropna().unique()
    if len({labels[code] for code in observed if code in labels}) < len(observed):
        text = "codes are kept, as their value labels are incomplete or repeated"
        notice.append(columns.format_column_note(codes.name, text))
        return codes
    notice.append(columns.format_column_note(codes.name, "value labels replace the codes"))
    categories = list(dict.fromkeys(labels[code] for code in sorted(labels)))
    return codes.map(labels).astype(pd.CategoricalDtype(categories))


@contextmanager
def _wrap_reader_errors(format_name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # such as that a tibble is read as a table
            yield
    except MemoryError, PermissionError, ContentError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = str(error).rstrip(".")
        raise ValueError(f"It cannot be read in {format_name} format: {cause}.") from None
