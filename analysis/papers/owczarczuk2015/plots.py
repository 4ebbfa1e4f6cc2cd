"""The figures of the two Monte Carlo studies. Error bars are 95% Monte Carlo intervals."""

from collections.abc import Mapping

import pandas as pd

from analysis import style


@style.apply_style
def plot_precision(tables: Mapping[str, pd.DataFrame]) -> style.Figure:
    """Plot a panel for each title, from the rows of `TauStudy.tidy` for one size and share."""
    figure, panels = style.subplots(1, len(tables), height=2.5, sharey=True, squeeze=False)
    for axes, (title, rows) in zip(panels[0], tables.items(), strict=True):
        rows = rows.sort_values("tau", na_position="first")  # Horowitz's estimator has no tau
        taus, sd, margin = rows.tau.to_numpy(), rows.sd.to_numpy(), 1.96 * rows.sd_error.to_numpy()
        axes.axhspan(sd[0] - margin[0], sd[0] + margin[0], color=style.VERMILION, alpha=0.15, lw=0)
        axes.axhline(sd[0], color=style.VERMILION, linestyle="dashed", label="Horowitz")
        label = "Share predicted 1 held at τ"
        axes.errorbar(taus[1:], sd[1:], margin[1:], fmt="o-", ms=3, elinewidth=0.7, label=label)
        axes.set(title=title, xlabel="τ")
        axes.margins(x=0.1)
    panels[0, 0].set_ylabel("Standard deviation")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@style.apply_style
def plot_coverage(table: pd.DataFrame, level: float) -> style.Figure:
    """Plot bias and coverage by design and method, from `CoverageStudy.tidy` for one term."""
    designs = list(table.design.unique())
    figure, (left, right) = style.subplots(1, 2, height=1.1 + 0.3 * len(designs), sharey=True)
    by_method = table.groupby("method", sort=False)
    for index, (method, rows) in enumerate(by_method):
        heights = rows.design.map(designs.index) + 0.22 * (index - (by_method.ngroups - 1) / 2)
        label = "Smoothed maximum score" if method == "smoothed" else method.capitalize()
        options = {"fmt": "os^D"[index], "elinewidth": 0.8, "label": label}
        left.errorbar(rows.bias, heights, xerr=1.96 * rows.bias_error, **options)
        right.errorbar(100 * rows.coverage, heights, xerr=196 * rows.coverage_error, **options)
    left.axvline(0, color=style.GREY, linewidth=0.7)
    right.axvline(100 * level, color=style.GREY, linewidth=0.7)
    left.set_yticks(range(len(designs)), [style.literal(design) for design in designs])
    left.set(xlabel="Median bias", ylim=(len(designs) - 0.5, -0.5))
    right.set_xlabel(f"Coverage of {100 * level:g}% intervals (%)")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
