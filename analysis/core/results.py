"""The base class of every result, and its display in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from html import escape
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd


def format_cell(value: Any, digits: int | None = None) -> str:
    """Format a table cell with `digits` decimals, or else with four significant digits."""
    if value is None or value is pd.NA or (isinstance(value, Real | date) and value != value):
        return "–"
    if isinstance(value, date):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, Integral) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    if digits is None:
        return f"{number:z.0f}" if 1e4 <= abs(number) < 1e12 else f"{number:z.4g}"
    return f"{number:z.{digits}f}"


def has_row_labels(table: pd.DataFrame) -> bool:
    """Test whether the index is more than unnamed row numbers, in any order."""
    index = table.index
    if any(name is not None for name in index.names) or index.dtype.kind != "i":
        return True
    return not index.isin(range(len(index))).all()


def wrap_html(body: str) -> str:
    """Wrap escaped HTML so that Jupyter does not read its dollar signs as maths."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def make_read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


@dataclass(frozen=True, repr=False)
class Summary:
    """A result's display: plain text in a terminal, and escaped HTML in a notebook.

    Attributes
    ----------
    title : str
        What was estimated.
    table : pandas.DataFrame
        The main figures.
    facts : mapping
        Labelled values shown above the table, such as the number of rows.
    notes : sequence of str
        Sentences shown below the table.

    Examples
    --------
    >>> an.Choices(an.load("topup"), outcome="participate", x="crate").summary().facts["Rows"]
    '500'
    """

    title: str
    table: pd.DataFrame
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def _format_facts(self) -> list[str]:
        return [f"{name}: {format_cell(value)}" for name, value in self.facts.items()]

    def _format_cells(self) -> pd.DataFrame:
        return self.table.astype(object).map(format_cell)

    def __repr__(self) -> str:
        table = self._format_cells().to_string(index=has_row_labels(self.table))
        return "\n".join([self.title, *self._format_facts(), "", table, "", *self.notes]).rstrip()

    def _repr_html_(self) -> str:
        facts = "".join(f"<br>{escape(line)}" for line in self._format_facts())
        table = self._format_cells().to_html(index=has_row_labels(self.table), border=0)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return wrap_html(f"<p><strong>{escape(self.title)}</strong>{facts}</p>{table}{notes}")


class Result(ABC):
    """The base class of every result: immutable, with a table and a summary, which it displays.

    Examples
    --------
    >>> result = an.Choices(an.load("topup"), outcome="participate", x="crate")
    >>> repr(result) == repr(result.summary())
    True
    """

    # Subclasses are declared with @dataclass(frozen=True, repr=False, eq=False).
    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                make_read_only(value)

    @abstractmethod
    def tidy(self) -> pd.DataFrame:
        """Return the main figures as a table.

        Returns
        -------
        pandas.DataFrame
            A new table, which the caller may change.

        Examples
        --------
        >>> table = an.Choices(an.load("topup"), outcome="participate", x="crate").tidy()
        """

    @abstractmethod
    def summary(self) -> Summary:
        """Return the main figures, with the rows that they rest on and any cautions.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.

        Examples
        --------
        >>> summary = an.Choices(an.load("topup"), outcome="participate", x="crate").summary()
        """

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
