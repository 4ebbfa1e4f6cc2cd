"""The result of `find_switch`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from analysis.core.results import Result, Summary, make_read_only
from analysis.core.validation import check_probability, format_values
from analysis.switch.cells import find_group_code
from analysis.switch.changepoint import sentences
from analysis.switch.changepoint.estimate import Pool, SwitchEstimate, predict_switches
from analysis.switch.changepoint.groups import QUANTITIES, Estimates, Key, contrast_groups
from analysis.switch.changepoint.steps import combine_p_values
from analysis.switch.choices import Choices, describe_columns, get_facts, get_notes
lazy from analysis.style import Figure
lazy from analysis.switch.changepoint import plots

MAX_SENTENCES = 12  # in a summary
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]


@dataclass(frozen=True, repr=False, eq=False)
class Switches(Result):
    """The switches that `find_switch` fitted: one or more for each group.

    Attributes
    ----------
    choices : Choices
        The data.
    level : float
        The level of every interval.
    pool : {"auto", True, False}
        How the groups were pooled.
    rules : numpy.ndarray
        The rule for each row of `tidy`; NaN where there is none.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
    >>> an.find_switch(choices).level
    0.95
    """

    choices: Choices
    level: float
    pool: Pool
    rules: np.ndarray
    _estimates: Estimates
    _shifts: pd.DataFrame

    def _label_rows(self, table: pd.DataFrame, keys: Iterable[Key]) -> pd.DataFrame:
        """Prefix the columns that identify each row's switch."""
        codes, indices = np.transpose([*keys])
        if len(self._estimates) > len(self.choices.groups):
            table.insert(0, "switch", indices + 1)
        table.insert(0, "group", self.choices.groups[codes])
        locations = [*INTERVAL_COLUMNS, "rule"] * ("quantity" not in table)
        return self.choices.x_scale.decode_columns(table, *locations)

    def _get_estimates(self, code: int) -> list[SwitchEstimate]:
        return [found for key, found in self._estimates.items() if key[0] == code]

    def tidy(self) -> pd.DataFrame:
        """Return a row for each switch of each group.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `lower` and `upper` locate the step or midpoint; an open end is infinite.
            `p_change`, `p_jump` and `p_rule` test a flat curve, a smooth one, and the `rule`.
            `verdict` is step, gradual, none or undecided. `width` spans the middle 80% of the
            change, and a width under `resolution` counts as a jump. `before` and `after` are the
            probabilities on either side, and `jump` is the abrupt part of their difference. Width
            and jump have intervals too. `pooled` is the probability that the group has the curve
            of other groups. With several switches, `switch` numbers them from the lowest.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> an.find_switch(choices).tidy().columns[:4].tolist()
        ['group', 'estimate', 'lower', 'upper']
        """
        table = pd.DataFrame([found.row for found in self._estimates.values()])
        table.insert(5, "rule", self.rules)
        table.insert(6, "p_rule", self.p_rule)
        return self._label_rows(table, self._estimates)

    @cached_property
    def p_rule(self) -> np.ndarray:
        """For each row of `tidy`, the p-value of a switch at the rule."""
        pairs = zip(self._estimates.values(), self.rules, strict=True)
        return make_read_only(np.array([found.compute_p_rule(rule) for found, rule in pairs]))

    @property
    def p_joint(self) -> float:
        """The p-value of all the rules at once, by Simes's test on `p_rule`."""
        return combine_p_values(self.p_rule[~np.isnan(self.p_rule)])

    @property
    def shifts(self) -> pd.DataFrame:
        """How far one unit of each covariate moves the curves along x, with its interval."""
        return self._shifts.copy()

    def predict(self, x: Sequence[float] | np.ndarray) -> pd.DataFrame:
        """Compute each group's curve, at the covariates' means.

        Parameters
        ----------
        x : array_like
            Where to evaluate the curves.

        Returns
        -------
        pandas.DataFrame
            `group`, `x`, `probability` (the posterior median), and the pointwise band `lower` to
            `upper`. They are missing outside the group's data.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> an.find_switch(choices).predict([30, 100]).probability.isna().tolist()
        [False, True]
        """
        x, groups = self.choices.x_scale.encode(x, "x"), self.choices.groups
        bands = [predict_switches(self._get_estimates(code), x) for code in range(len(groups))]
        columns = dict(zip(["probability", "lower", "upper"], np.hstack(bands), strict=True))
        decoded = self.choices.x_scale.decode(np.tile(x, len(groups)))
        return pd.DataFrame({"group": groups.repeat(len(x)), "x": decoded} | columns)

    def estimate_threshold(self, probability: float = 0.5) -> pd.DataFrame:
        """Estimate the x at which each curve reaches a probability.

        Parameters
        ----------
        probability : float
            Such as 0.5 for the point of subjective equality, or 0.75.

        Returns
        -------
        pandas.DataFrame
            `group`, `estimate`, `lower` and `upper`. Where the curve may not reach `probability`
            within the data, an end is infinite; where it probably does not, `estimate` is missing.

        Examples
        --------
        >>> design = an.SwitchDesign(x_range=(0, 10), switch=4, width=3, before=0, after=1)
        >>> result = an.find_switch(an.Choices(design.sample(900), outcome="choice", x="x"))
        >>> round(result.estimate_threshold(0.75).estimate.item())
        5
        """
        check_probability("probability", probability)
        rows = [found.estimate_threshold(probability) for found in self._estimates.values()]
        return self._label_rows(pd.DataFrame(rows, columns=INTERVAL_COLUMNS), self._estimates)

    def compare_groups(self, reference: Any = None) -> pd.DataFrame:
        """Contrast each group's location and width with those of a reference group.

        Contrasts are paired where clusters span the groups. For widths, and for the locations of
        gradual curves, the groups are pooled only if `pool` is True; they never share the width
        that is contrasted.

        Parameters
        ----------
        reference : optional
            The label of the reference group; by default the first.

        Returns
        -------
        pandas.DataFrame
            `group`, `reference`, `quantity` ("location" or "width"), and the group's value less
            the reference's: `estimate`, `lower`, `upper` and `p_value`, not adjusted for number.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
        >>> an.find_switch(choices).compare_groups(reference=640).group.unique().tolist()
        [125, 275, 700, 1500]
        """
        groups = self.choices.groups
        if len(groups) < 2:
            raise ValueError("compare_groups needs two groups or more: pass group to an.Choices.")
        code = 0 if reference is None else find_group_code(groups, reference, "reference")
        contrasts = contrast_groups(self._estimates, code, self.pool)
        keys = sorted(key for key in contrasts if key[0] != code)
        rows = np.vstack([contrasts[key] for key in keys])
        table = pd.DataFrame(rows, columns=[*INTERVAL_COLUMNS, "p_value"])
        table.insert(0, "quantity", QUANTITIES * len(keys))
        table = self._label_rows(table, (key for key in keys for _ in QUANTITIES))
        table.insert(1, "reference", groups[[code] * len(table)])
        return table

    def sentences(self) -> list[str]:
        """Describe each switch in plain words.

        Returns
        -------
        list of str
            One for each row of `tidy`.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> print(an.find_switch(choices).sentences()[0])
        The share of participate falls ...
        """
        choices, names, texts = self.choices, self.choices.names, []
        for ((code, _), found), rule in zip(self._estimates.items(), self.rules, strict=True):
            label = str(choices.groups[code])
            if not label.casefold().startswith(str(names.group).casefold()):
                label = f"{names.group} {label}"
            subject = f"For {label}, the" if choices.grouped else "The"
            subject += f" share of {choices.cells.event_label}"
            texts.append(
                sentences.describe_switch(found, subject, str(names.x), choices.x_scale, rule)
            )
        return texts

    def conclusion(self) -> str:
        """Count the verdicts, and say how far the groups were pooled and whether the rule holds.

        Returns
        -------
        str
            A few sentences.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> print(an.find_switch(choices, rule=30).conclusion())
        Verdict: ... The rule is rejected ...
        """
        table, name = self.tidy(), self.choices.names.group
        counts = sorted(Counter(table.verdict).items())
        text = f"Verdicts: {', '.join(f'{count:,} {verdict}' for verdict, count in counts)}."
        text = text if len(table) > 1 else f"Verdict: {table.verdict[0]}."
        if self.pool and len(self.choices.groups) > 1:
            text += (
                " The probability that a group has the levels and width of other groups is "
                f"{table.pooled.mean():.0%} on average."
            )
        if np.isnan(self.p_joint):
            return text
        decision = sentences.describe_decision(self.p_joint, self.level)
        if len(table) == 1:
            return f"{text} The rule {decision}."
        text += f" Tested at all {table.p_rule.count():,} switches at once, the rule {decision}."
        rejected = table.group[table.p_rule < 1 - self.level].unique()
        if len(rejected) and name is not None:
            text += f" Tested one by one, it fails for {name} {format_values(rejected)}."
        return text

    def describe_method(self) -> str:
        """Write a methods paragraph for this fit, with its references.

        Returns
        -------
        str
            Plain text, with a blank line before each reference.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> print(an.find_switch(choices).describe_method())
        The probability of participate was modelled ...
        """
        return sentences.describe_method(self.choices, self._estimates[0, 0], self.pool)

    def summary(self) -> Summary:
        table = self.tidy().loc[:, :"after"].drop(columns="resolution")
        if np.isnan(self.rules).all():
            table = table.drop(columns=["rule", "p_rule"])
        notes = self.sentences() if len(table) <= MAX_SENTENCES else get_notes(self.choices)
        notes += [self.conclusion()] * (len(table) > 1)
        notes += [
            f"One unit of {row.covariate} shifts the curve by {row.estimate:.3g} ({row.lower:.3g} "
            f"to {row.upper:.3g}). Locations are at its mean, {row.mean:.4g}."
            for row in self._shifts.itertuples()
        ]
        facts = get_facts(self.choices) | {"Level": f"{100 * self.level:g}%"}
        return Summary(f"Switches of {describe_columns(self.choices)}", table, facts, notes)

    def plot(
        self,
        *,
        groups: Sequence[Any] | None = None,
        ax: Axes | None = None,
        overlay: bool = False,
        xlabel: str | None = None,
        ylabel: str | None = None,
        xlim: tuple[float, float] | None = None,
        ylim: tuple[float, float] | None = None,
    ) -> Figure:
        """Plot the observed shares, the curve with its band, the interval and the rule.

        With covariates, each choice is drawn at its x less the covariates' shift.

        Parameters
        ----------
        groups : sequence, optional
            The labels of up to 12 groups to show; by default the first 12.
        ax : matplotlib.axes.Axes, optional
            Axes to draw on. Several groups are then overlaid.
        overlay : bool
            Whether to draw the groups in one panel.
        xlabel, ylabel : str, optional
            The axes' labels.
        xlim, ylim : tuple of float, optional
            The axes' limits.

        Returns
        -------
        matplotlib.figure.Figure
            The new figure, or that of `ax`.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
        >>> figure = an.find_switch(choices).plot(groups=[275, 1500], overlay=True, xlabel="Rate")
        """
        options = ax, overlay, (xlabel, ylabel), (xlim, ylim)
        return plots.plot_groups(self.choices.cells, self._get_curve, self.level, groups, *options)

    def _get_curve(self, code: int) -> plots.GroupCurve:
        estimates = self._get_estimates(code)
        parts = [part for found in estimates for part in found.parts or [found]]
        switches = np.array([[part.row[name] for name in INTERVAL_COLUMNS] for part in parts])
        ends = np.array([-np.inf, *(part.sample.raw_x[-1] for part in parts[:-1]), np.inf])
        switches = np.clip(switches.T, ends[:-1], ends[1:]).T[~np.isnan(switches[:, 0])]
        counts = np.hstack([[s.raw_x, s.events, s.trials] for s in (e.sample for e in estimates)])
        counts = counts[:, np.unique(counts[0], return_index=True)[1]]  # ranges share an end
        x = np.linspace(counts[0, 0], counts[0, -1], 400)
        x = np.union1d(x, np.add.outer(switches[:, 0], np.ptp(x) * np.array([-1e-7, 1e-7])))
        note = "Verdict: " + ", ".join(found.row["verdict"] for found in estimates)
        rules = self.rules[[key[0] == code for key in self._estimates]]
        curve = [x, *predict_switches(estimates, x)]
        return plots.GroupCurve(list(counts), curve, switches, rules, note)
