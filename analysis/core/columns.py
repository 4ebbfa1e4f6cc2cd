"""Look up the columns of a user's table, and convert them to the arrays that estimators need."""

import ast
import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import pyarrow.compute as pc

from analysis.core.validation import check_type, format_values, suggest_names

MAX_ROWS = 20_000_000
NOTICE_KEY = "notice"  # in DataFrame.attrs: what read_table left out or converted, a line each
QUOTED_PATTERN = r"""`.*?`|".*?"|'.*?'"""

_TRUE_LABELS = {"1", "true", "t", "yes", "y"}
_FALSE_LABELS = {"0", "false", "f", "no", "n"}
_MAX_OUTCOME_SPELLINGS = 1_000  # bounds the work on a column that is not binary


def check_table(data: Any) -> None:
    """Raise unless `data` is a DataFrame with 1 to MAX_ROWS rows."""
    check_type("data", data, pd.DataFrame, "a DataFrame (an.read_table opens a file)")
    if len(data) == 0:
        raise ValueError("The table has no rows.")
    if len(data) > MAX_ROWS:
        raise ValueError(f"The table has {len(data):,} rows; the limit is {MAX_ROWS:,}.")


def check_column_names(**names: object) -> None:
    """Raise TypeError if a parameter that names a column got several names, or the values."""
    for parameter, name in names.items():
        check_type(parameter, name, Hashable, "the name of one column")


def resolve_column_name(data: pd.DataFrame, name: Hashable) -> Hashable:
    """Return the table's spelling of `name`, ignoring letter case and _ for a space."""
    matches = [label for label in data.columns if label == name] or [
        label for label in data.columns if normalize_name(label) == normalize_name(name)
    ]
    if not matches:
        raise ValueError(f"There is no column {name!r}. {suggest_names(name, data.columns)}")
    if len(matches) > 1:
        raise ValueError(f"{len(matches)} columns are called {name!r}. Rename all but one.")
    return matches[0]


def get_column(data: pd.DataFrame, name: Hashable) -> pd.Series:
    """Return the column that `resolve_column_name` finds."""
    return data[resolve_column_name(data, name)]


def normalize_name(name: object) -> str:
    return str(name).strip().casefold().replace(" ", "_")


def quote_name(name: object) -> str:
    """Spell a column's name as a formula or a row filter needs it."""
    return str(name) if str(name).isidentifier() else f"`{name}`"


def parse_expression(text: str) -> ast.expr:
    """Parse a Python expression in which a name may be in backticks."""
    names: dict[str, str] = {}

    def replace_name(match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            return match[0]
        names[alias := f"_quoted_{len(names)}"] = match[0][1:-1]
        return f" {alias} "

    tree = ast.parse(re.sub(QUOTED_PATTERN, replace_name, text).strip(), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return tree


def get_dotted_name(node: ast.expr) -> str | None:
    """Return the text of a name such as `age` or `leaf.len`; None for any other expression."""
    if isinstance(node, ast.Attribute) and (owner := get_dotted_name(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def format_column_note(name: Hashable, text: str) -> str:
    """Format a line of the notice that concerns one column."""
    return f"Column {name!r}: {text}."


def get_notice(used_columns: Iterable[pd.Series], rows: bool = True) -> str:
    """Return what read_table noted about these columns and, with `rows`, about the whole file."""
    lines: dict[str, None] = {}
    for column in used_columns:
        for line in str(column.attrs.get(NOTICE_KEY, "")).splitlines():
            is_about_file = not line.startswith("Column ")
            if (rows and is_about_file) or line.startswith(f"Column {column.name!r}: "):
                lines[line] = None
    return " ".join(lines)


def restore_decimals(values: np.ndarray) -> np.ndarray:
    """Return float64 values in which a float32 equals the decimal that was typed, such as 2.3.

    That is its shortest decimal. A float64 array is changed only if it was widened from float32
    by another program: each value is then exactly a float32 of at most 7 significant digits.
    """
    is_single = values.dtype.itemsize < 8
    with np.errstate(over="ignore", invalid="ignore"):
        for part in () if is_single else (values[:16], values):  # most arrays fail on the head
            if not np.array_equal(part.astype(np.float32), part, equal_nan=True):
                return values
        is_fraction = np.abs(values - np.rint(2 * values) / 2) > 0  # halves are exact
    if not is_fraction.any():
        return values.astype(float, copy=False)
    codes, distinct = pd.factorize(values[is_fraction].astype(np.float32))
    decimals = pa.array(distinct).cast(pa.string())
    if not is_single and pc.any(pc.match_substring_regex(decimals, r"[1-9](\.?\d){7}")).as_py():
        return values
    restored = values.astype(float)
    restored[is_fraction] = decimals.cast(pa.float64()).to_numpy()[codes]
    return restored


def normalize_dtype(values: pd.Series) -> pd.Series:
    """Give numbers, booleans, dates and text one dtype each, however they are stored."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        if dtype.categories.dtype.kind != "f":
            return values
        return values.cat.rename_categories(restore_decimals(dtype.categories.to_numpy()))
    if dtype.kind == "f":
        stored = values.to_numpy(f"f{getattr(dtype, 'itemsize', 8)}", na_value=np.nan)
        restored = restore_decimals(stored)
        if restored is stored and isinstance(dtype, np.dtype):
            return values
        return pd.Series(restored, values.index).__finalize__(values)
    if dtype.kind in "iu" and dtype != np.int64:
        if values.abs().max() > 2**53 if values.count() else False:
            return values  # identifiers that float64 would merge
        return values.astype(float if values.hasnans else np.int64)
    if dtype.kind == "M" and isinstance(dtype, pd.ArrowDtype):
        return values.astype(object).pipe(pd.to_datetime)
    if dtype.kind not in "OU" or dtype == "str":
        return values
    match pd.api.types.infer_dtype(values.astype(object).dropna()):
        case "integer":
            return normalize_dtype(values.astype("Int64"))
        case "floating" | "mixed-integer-float" | "decimal":
            return normalize_dtype(values.astype(object).fillna(np.nan).astype(float))
        case "boolean":
            return values.astype("boolean")
        case "date" | "datetime" | "datetime64":
            return pd.to_datetime(values)
        case "string":
            return values.astype("str")
    return values


def to_floats(values: pd.Series) -> np.ndarray:
    """Convert a column to floats, with NaN for missing values. Text and infinities raise."""
    values = normalize_dtype(values)
    if values.dtype.kind in "mM":
        name = quote_name(values.name)
        raise ValueError(
            f"Column {values.name!r} holds dates or times. Turn it into a number; in a formula, "
            f"write I(({name} - {name}.min()).dt.days), or C({name}) for a factor."
        )
    if not pd.api.types.is_numeric_dtype(values):
        parsed = pd.to_numeric(values.astype(object), errors="coerce")
        if len(text := values[parsed.isna() & values.notna()]):
            raise ValueError(
                f"Column {values.name!r} must hold numbers, but holds "
                f"{format_values(text.unique())} (rows with text: {len(text):,}). "
                f"{get_notice([values], rows=False)}".rstrip()
            )
        values = parsed
    floats = values.to_numpy(dtype=float, na_value=np.nan)
    if infinite_count := np.isinf(floats).sum():
        raise ValueError(f"Column {values.name!r} is infinite in {infinite_count:,} of its rows.")
    return floats


def to_counts(values: pd.Series) -> np.ndarray:
    """Convert a column of non-negative integers to floats, with NaN for missing values."""
    counts = to_floats(values)
    if (is_invalid := (counts < 0) | (counts % 1 > 0)).any():
        raise ValueError(
            f"Column {values.name!r} must hold counts (0, 1, 2, ...), "
            f"but holds {format_values(np.unique(counts[is_invalid]))}."
        )
    return counts


def encode_events(values: pd.Series, event: Any = None) -> tuple[np.ndarray, Any]:
    """Encode a binary column as 1.0, 0.0 and NaN (missing); also return the label encoded as 1.

    1, True and yes are the event. Any other two labels need `event`; their order never decides.
    Letter case and surrounding spaces are ignored.
    """
    codes, labels = pd.factorize(values)
    if len(labels) == 0:
        raise ValueError(f"Column {values.name!r} has no values.")
    keys = [_normalize_outcome(label) for label in labels[:_MAX_OUTCOME_SPELLINGS]]
    if len(set(keys)) > 2 or len(labels) > len(keys):
        raise ValueError(
            f"Column {values.name!r} must hold two outcomes, but holds {format_values(labels)}."
        )
    event_key = "1" if event is None else _normalize_outcome(event)
    is_boolean = {*keys, event_key} <= {"1", "0"}
    if event is None and not is_boolean:
        raise ValueError(
            f"Column {values.name!r} holds {format_values(labels)}. "
            f"Say which is the event, such as event={format_values(labels[-1:])}."
        )
    if event_key not in keys and not is_boolean:
        raise ValueError(
            f"event={event!r} does not occur in column {values.name!r}, "
            f"which holds {format_values(labels)}."
        )
    label = labels[keys.index(event_key)] if event_key in keys else (1 if event is None else event)
    # The last entry is for the code -1, which marks a missing value.
    encoded = np.array([*(float(key == event_key) for key in keys), np.nan])[codes]
    return encoded, label.item() if isinstance(label, np.generic) else label


def _normalize_outcome(label: object) -> str:
    text = str(label).strip().casefold().removesuffix(".0")
    return "1" if text in _TRUE_LABELS else "0" if text in _FALSE_LABELS else text
