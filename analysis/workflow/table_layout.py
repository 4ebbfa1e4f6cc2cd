"""Lay out a table for print, once for LaTeX, HTML and Word: numbers, headers and panels.

Widths are in units of a digit's width. A layout holds only JSON types, since records store it.
"""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from analysis.core.coefficients import count_decimals, format_term
from analysis.workflow import markup, tables

# At \scriptsize, LaTeX's article class is 84 to 91 digits wide, depending on its type size.
_PAGE_WIDTH, _COLUMN_GAP = 84, 1.5
_MIN_LINE_LENGTH, _MAX_LINE_LENGTH = 9, 28  # characters, at which headers and text wrap
# From Computer Modern. Capitals, symbols, m and w are about 1.6 wide.
_WIDTH_CLASSES = {".,:'[]ijl ": 0.56, "()-frst": 0.8, "0123456789*acego": 1.0, "bdhknpquvxyz": 1.1}
_WIDTHS = {character: width for group, width in _WIDTH_CLASSES.items() for character in group}
_NUMERIC_CELL = re.compile(r"([-+\d.,()\[\]<% *–−∞]|inf|(?<=\d)e|(?<=\d)\x1f[^\x1f]*\x1f)*")
_ESTIMATE_AND_INTERVAL = re.compile(r"([-+\d.,e–]*)(?: (\[[-+\d., einf–]+\]))?")
_P_VALUE_LABEL = re.compile(r"(?i)(\b|_)p[ _-]?val(ue)?s?(\b|_)|^pr\(>|^p_(change|jump|rule)\b")
_HEADERS = {"p_value": "p", "std_error": "SE", "nobs": "N"}

type Column = dict[str, Any]


def build_layout(
    table: pd.DataFrame, digits: Any, labels: Mapping[Any, str], has_math: bool
) -> dict[str, Any]:
    """Format the table, and split it into panels that fit a page and repeat the row labels."""
    table = table if table.columns.size else table.reindex(columns=[""])
    frame, names = tables.reset_row_labels(table), tables.flatten_table(table).columns
    index_count = frame.shape[1] - table.shape[1]
    if not isinstance(digits, Mapping):
        digits = dict.fromkeys(names[index_count:], digits)
    columns: list[Column] = []
    for name, (key, values) in zip(names, frame.items(), strict=True):
        levels = [level for level in (key if isinstance(key, tuple) else [key]) if level != ""]
        *spanners, header = (labels.get(level, _format_header(level)) for level in levels or [""])
        spanner, header = (markup.normalize_text(t, has_math) for t in (" ".join(spanners), header))
        format_label = format_term if str(name).lower() == "term" else str
        cells = [
            markup.normalize_text(labels.get(value, format_label(value)), has_math)
            if isinstance(value, str)
            else value
            for value in values
        ]
        cell_labels = [f"{name} {row_label}" for row_label in table.index]
        cells = _format_numbers(cells, digits.get(key, digits.get(name)), cell_labels)
        if columns and _is_upper_bound(columns[-1], spanner, header):
            bounds = zip(columns.pop()["cells"], cells, strict=True)
            cells = [
                low if low == high in ("–", "") else f"[{low}, {high}]" for low, high in bounds
            ]
            header = header.replace("upper", "interval").replace("Upper", "Interval")
        matches = [*map(_ESTIMATE_AND_INTERVAL.fullmatch, cells)]
        if all(matches) and any(match and match[2] for match in matches):  # align each by itself
            spanner, header = f"{spanner} {header}".strip(), "Interval"
            estimates, cells = ([match[i] or "" for match in matches if match] for i in (1, 2))
            columns.append(_build_column(spanner, "Estimate", estimates))
        columns.append(_build_column(spanner, header, cells))
    return {"row_count": len(frame), "panels": [*map(_build_panel, _split_columns(columns))]}


def _split_columns(columns: list[Column]) -> list[list[Column]]:
    """Split evenly into the fewest panels that fit. Each has the columns that identify a row."""
    stub = columns[:1]
    for column in columns[1:]:
        rows = [*zip(*(each["cells"] for each in stub), strict=True)]
        if len(set(rows)) == len(rows) or _measure_columns([*stub, column]) > _PAGE_WIDTH * 2 / 3:
            break
        stub.append(column)
    units: list[list[Column]] = []  # an interval stays beside its estimate
    for column in columns[len(stub) :]:
        is_paired = units and column["spanner"] and column["header"] == "Interval"
        units.append([*units.pop(), column] if is_paired else [column])
    for count in range(1, len(columns) + 1):
        parts = np.array_split(np.arange(len(units)), count)
        panels = [stub + [column for index in part for column in units[index]] for part in parts]
        if max(map(_measure_columns, panels)) <= _PAGE_WIDTH or len(parts[0]) <= 1:
            break
    return panels


def _format_numbers(values: list[Any], digits: int | None, labels: list[str]) -> list[str]:
    """Format a column with common decimals; docs/exhibits.md states the rules."""
    numbers = np.array([v for v in values if pd.api.types.is_float(v) and v and np.isfinite(v)])
    median = np.median(np.abs(numbers)) if numbers.size else 1
    decimals = max(count_decimals(median, 3), 3 if median < 10 else 2 if median < 1e4 else 0)
    exact_decimals = (d for d in range(max(decimals, 5)) if all(numbers.round(d) == numbers))
    decimals = next(exact_decimals, decimals)
    is_positive = all(numbers > 0)

    def format_number(value: Any, label: str) -> str:
        if not pd.api.types.is_float(value) or np.isnan(value):
            return "–" if pd.isna(value) is True else str(value).removesuffix(" 00:00:00")
        is_p_value = _P_VALUE_LABEL.search(label) and 0 <= value <= 1
        fixed = digits or 3 if is_p_value else digits
        if fixed and (is_p_value or is_positive and value) and abs(value) < 10**-fixed:
            return f"< {10**-fixed:.{fixed}f}"
        if fixed is not None or np.isinf(value):
            return f"{value:z.{fixed or 0}f}"
        if value == 0:  # more decimals would suggest a rounded value
            return f"{0:.{decimals if decimals <= 3 else 0}f}"
        if not 1e-6 <= abs(value) < 1e15:
            mantissa, exponent = f"{value:.1e}".split("e")
            return markup.normalize_text(rf"{mantissa}$\times10^{{{int(exponent)}}}$", math=True)
        is_exact = round(value, decimals) == value
        return f"{value:.{decimals if is_exact else max(decimals, count_decimals(value, 2))}f}"

    return [*map(format_number, values, labels, strict=True)]


def _format_header(label: Any) -> str:
    """Turn a snake_case name into words. Symbols such as `z`, `df` and `x1` keep their case."""
    text = _HEADERS.get(label, str(label))
    text = text.replace("_", " ") if re.fullmatch(r"[\w ,-]*", text) else text
    # Capitalise abbreviations, and the initial of a first word.
    return re.sub(r"\b(aic|auc|rmse|sd)\b|^[a-z](?=[a-z]{2,}( |$))", lambda m: m[0].upper(), text)


def _is_upper_bound(previous: Column, spanner: str, header: str) -> bool:
    lower_header = header.replace("upper", "lower").replace("Upper", "Lower")
    return previous["spanner"] == spanner and previous["header"] == lower_header != header


def _build_column(spanner: str, header: str, cells: list[str]) -> Column:
    """`paddings` is the space after each cell that aligns the decimal points."""
    is_numeric = all(map(_NUMERIC_CELL.fullmatch, cells))
    cells = [markup.replace_numeric_symbols(c) if is_numeric else c for c in cells]
    fractions = [re.sub(r"^\[.*|^[^\d.]*[\d,]*", "", cell) if is_numeric else "" for cell in cells]
    widths = np.array([*map(_measure_text, fractions)])
    paddings = (widths.max(initial=0) - widths).round(2).tolist()
    longest = max(map(len, [*cells, *header.split(), *spanner.split(), ""]))
    line_length = max(longest if is_numeric else min(longest, _MAX_LINE_LENGTH), _MIN_LINE_LENGTH)
    lines = [markup.wrap_text(text, line_length) for text in (spanner, header, *cells)]
    text_widths = [max(map(_measure_text, each)) for each in lines]
    width = np.add(text_widths, [0, 0, *paddings]).max().round(2).item()
    height = max(map(len, lines[2:]), default=1)
    text = {"spanner": spanner, "header": header, "cells": cells, "is_numeric": is_numeric}
    sizes = {"paddings": paddings, "line_length": line_length, "width": width, "height": height}
    return text | sizes


def _build_panel(columns: list[Column]) -> dict[str, Any]:
    """`spanners` pairs each text with the indices of its columns."""
    groups = groupby(range(len(columns)), lambda index: columns[index]["spanner"])
    spanners = [(text, [*indices]) for text, indices in groups]
    spanners = spanners if any(text for text, _ in spanners) else []
    return {"columns": columns, "spanners": spanners, "width": round(_measure_columns(columns), 2)}


def _measure_columns(columns: list[Column]) -> float:
    return sum(column["width"] + _COLUMN_GAP for column in columns)


def _measure_text(text: str) -> float:
    characters = "".join(run for _, run in markup.split_runs(text))
    return sum((_WIDTHS.get(character, 1.6) for character in characters), 0.0)
