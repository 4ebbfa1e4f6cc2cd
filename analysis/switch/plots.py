"""Plot several results together. Each result also has its own `plot` method."""

from collections.abc import Mapping
from types import UnionType
from typing import Any

from analysis import style
from analysis.core.validation import check_type
from analysis.switch import drawing
from analysis.switch.agreement import AgreementResults
from analysis.switch.candidates import switch_points
from analysis.switch.cells import Rule
from analysis.switch.drawing import GroupLabels, Panels, cycle_line_styles
from analysis.switch.smoothing.base import SmootherResults
from analysis.switch.smoothing.resampling import CurveBootstrap

__all__ = ["plot_curves", "plot_gradients", "plot_roc"]


def plot_curves(
    curves: Mapping[str, SmootherResults | CurveBootstrap],
    *,
    level: float = 0.9,
    rule: Rule | None = None,
    groups: GroupLabels = None,
) -> style.Figure:
    """Plot several curves over the observed shares.

    Parameters
    ----------
    curves : mapping
        Results of `smooth` or `bootstrap`, by label. The first determines the panels; a pooled
        curve is drawn in all of them.
    level : float
        The confidence level of the bootstrap bands.
    rule : float or mapping, optional
        Cutoffs to mark: one number, or a number for each group.
    groups : sequence, optional
        The labels of up to 12 groups to show; by default the first 12.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each group.

    Examples
    --------
    >>> from analysis.switch.plots import plot_curves
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
    >>> figure = plot_curves({link: an.smooth(choices, link) for link in ("probit", "logit")})
    """
    expected = SmootherResults | CurveBootstrap
    first = _check_results("curves", curves, expected, "smooth or bootstrap")
    tables = [each._tabulate_curve(level)._replace(label=label) for label, each in curves.items()]
    fit = first.fit if isinstance(first, CurveBootstrap) else first
    return drawing.plot_curves(fit.choices.cells, tables, rule, groups)


@style.apply_style
def plot_gradients(
    fits: Mapping[str, SmootherResults], *, groups: GroupLabels = None
) -> style.Figure:
    """Plot the gradients of several curves, with a marker at each one's steepest point.

    Parameters
    ----------
    fits : mapping
        Kernel, probit or logit results of `smooth`, by label.
    groups : sequence, optional
        The labels of up to 12 groups to show; by default the first 12.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each group.

    Examples
    --------
    >>> from analysis.switch.plots import plot_gradients
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
    >>> figure = plot_gradients({"Probit": an.smooth(choices, "probit")})
    """
    panels = Panels(_check_results("fits", fits, SmootherResults, "smooth").choices.cells, groups)
    for (label, fit), line_style in zip(fits.items(), cycle_line_styles(), strict=False):
        gradient, steepest = fit.curves()[1], switch_points(fit)._table[["estimate", "gradient"]]
        for axes, code in panels:
            axes.plot(fit.grid, gradient[code], label=style.literal(label), **line_style)
            axes.plot(*steepest.loc[code], "o", color=line_style["color"])
    for axes, _ in panels:
        axes.axhline(0, color=style.GREY, lw=0.5, zorder=0)
    return panels.finish_figure("Gradient of the probability")


def plot_roc(agreements: Mapping[str, AgreementResults]) -> style.Figure:
    """Plot several ROC curves.

    Parameters
    ----------
    agreements : mapping
        Results of `agreement`, by label.

    Returns
    -------
    matplotlib.figure.Figure
        The curves, with each one's AUC in the legend.

    Examples
    --------
    >>> from analysis.switch.plots import plot_roc
    >>> data = an.load("topup")
    >>> figure = plot_roc({"Income": an.agreement(data.participate, data.income)})
    """
    _check_results("agreements", agreements, AgreementResults, "agreement")
    return drawing.plot_roc({label: (each.roc(), each.auc) for label, each in agreements.items()})


def _check_results(parameter: str, results: Any, expected: type | UnionType, function: str) -> Any:
    """Check a non-empty mapping from labels to results of `function`, and return the first."""
    check_type(parameter, results, Mapping, f"a mapping from labels to results of {function}")
    if not results:
        raise ValueError(f"{parameter} is empty.")
    for label, result in results.items():
        check_type(f"{parameter}[{label!r}]", result, expected, f"a result of {function}")
    return next(iter(results.values()))
