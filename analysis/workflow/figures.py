"""Encode a Matplotlib figure as PNG and PDF, with one layout pass for both."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
lazy from fontTools import subset
lazy from matplotlib import pyplot

from analysis import style
from analysis.core.validation import check_type

_PNG_DPI, _PDF_DPI = 200, 300
_STAMP_HEIGHT_INCHES = 0.14  # one line of 7-point text, with its margin
_SHAPING_TABLES = {"GSUB", "GPOS", "GDEF", "MATH", "kern"}  # of a TrueType font
_REPRODUCIBLE_METADATA = {"CreationDate": None, "Creator": None, "Producer": None}
_NO_LAYOUT: dict[Any, bool] = {"figure.constrained_layout.use": False, "figure.autolayout": False}


def get_root_figure(figure: Any) -> Figure:
    figure = figure.flat[0] if isinstance(figure, np.ndarray) and figure.size else figure
    while getattr(figure, "figure", figure) is not figure:  # Axes, SubFigure or seaborn grid
        figure = figure.figure
    check_type("figure", figure, Figure, "a Matplotlib Figure, Axes or a seaborn grid")
    return figure


def encode_figure(figure: Any, stamp: str | None) -> tuple[bytes, bytes]:
    """Return the PNG and the PDF. The stamp goes in a margin reserved above the axes."""
    if figure.canvas.manager is not None:  # otherwise pyplot displays it a second time
        pyplot.close(figure)
    engine, screen_dpi = figure.get_layout_engine(), figure.dpi
    if stamp:
        label = style.literal(stamp)
        figure.text(0.995, 0.995, label, ha="right", va="top", size=7, color=style.GREY)
        if engine and "rect" in engine.get():
            engine.set(rect=(0, 0, 1, 1 - _STAMP_HEIGHT_INCHES / figure.get_figheight()))
    # A PDF holds positioned glyphs, so it needs no shaping tables, which are slow to subset.
    dropped_tables = getattr(subset.Options, "_drop_tables_default", [])
    dropped_tables.extend(_SHAPING_TABLES.difference(dropped_tables))
    png, pdf = io.BytesIO(), io.BytesIO()
    settings = style.SETTINGS if isinstance(figure, style.Figure) else {}
    with matplotlib.rc_context(settings | _NO_LAYOUT):
        if engine:  # while a figure has one, each `savefig` draws it twice
            FigureCanvasAgg(figure).figure.dpi = _PNG_DPI
            engine.execute(figure)
            figure.set(layout_engine=None, dpi=screen_dpi)
        Figure.savefig(figure, png, format="png", dpi=_PNG_DPI, metadata={"Software": None})
        Figure.savefig(figure, pdf, format="pdf", dpi=_PDF_DPI, metadata=_REPRODUCIBLE_METADATA)
    return png.getvalue(), pdf.getvalue()
