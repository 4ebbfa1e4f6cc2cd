"""The entry point `estimate_jump`, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.core.results import Result, Summary
from analysis.core.validation import check_positive, check_probability
from analysis.switch.cells import Rule, resolve_cutoffs
from analysis.switch.changepoint.local_polynomial import MIN_VALUES, JumpEstimate, fit_jump
from analysis.switch.changepoint.sample import split_choices
from analysis.switch.changepoint.sentences import describe_jump_method
from analysis.switch.choices import Choices, check_choices, describe_columns, get_facts
lazy from analysis.style import Figure
lazy from analysis.switch.changepoint import plots


def estimate_jump(
    choices: Choices, *, cutoff: Rule, level: float = 0.95, bandwidth: float | None = None
) -> Jumps:
    """Estimate by how much the probability of the event jumps at a known cutoff.

    A line is fitted on each side, with a triangular kernel and the bandwidth that minimises the
    mean squared error. The interval and the test are corrected for the lines' bias.

    Parameters
    ----------
    choices : Choices
        The data. Its covariates enter linearly, and its clusters enter the variance.
    cutoff : float or mapping
        One cutoff, or a cutoff for each group. A row at the cutoff counts as above it.
    level : float
        The confidence level of the intervals.
    bandwidth : float, optional
        A fixed bandwidth, in units of x.

    Returns
    -------
    Jumps
        The probability just above the cutoff less that just below it, for each group.

    References
    ----------
    Calonico, Cattaneo and Titiunik (2014). Robust nonparametric confidence intervals for
    regression-discontinuity designs. Econometrica 82, 2295-2326.

    Calonico, Cattaneo, Farrell and Titiunik (2019). Regression discontinuity designs using
    covariates. Review of Economics and Statistics 101, 442-451.

    Examples
    --------
    >>> data = an.SwitchDesign(x_range=(0, 10), switch=4, before=0.2, after=0.7).sample(20_000)
    >>> result = an.estimate_jump(an.Choices(data, outcome="choice", x="x"), cutoff=4)
    >>> round(result.tidy().estimate.item(), 1)
    0.5
    """
    check_choices(choices, allow_covariates=True)
    check_probability("level", level)
    if bandwidth is not None:
        check_positive("bandwidth", bandwidth)
    cutoffs = resolve_cutoffs(choices.groups, cutoff, choices.x_scale)
    pairs = zip(split_choices(choices), cutoffs, strict=True)
    estimates = [fit_jump(rows, at, level, bandwidth) for rows, at in pairs]
    if all(np.isnan(found.estimate) for found in estimates):
        low, high = map(choices.x_scale.format_value, (choices.x.min(), choices.x.max()))
        raise ValueError(
            f"cutoff={cutoff!r} must have at least {MIN_VALUES} values of {choices.names.x!r} on "
            f"each side. They run from {low} to {high}."
        )
    return Jumps(choices, level, cutoffs, estimates, bandwidth)


@dataclass(frozen=True, repr=False, eq=False)
class Jumps(Result):
    """The jumps that `estimate_jump` fitted: one for each group.

    Attributes
    ----------
    choices : Choices
        The data.
    level : float
        The confidence level.
    cutoffs : numpy.ndarray
        Each group's cutoff.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
    >>> an.estimate_jump(choices, cutoff=55).cutoffs.tolist()
    [55.0]
    """

    choices: Choices
    level: float
    cutoffs: np.ndarray
    _estimates: Sequence[JumpEstimate]
    _fixed_bandwidth: float | None

    def tidy(self) -> pd.DataFrame:
        """Return a row for each group.

        Returns
        -------
        pandas.DataFrame
            `group`, `cutoff`, `estimate`, the robust `lower`, `upper` and `p_value`, `bandwidth`,
            the robust `std_error`, and `nobs`, the number of choices within the bandwidth.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> table = an.estimate_jump(choices, cutoff=55).tidy()
        """
        table = pd.DataFrame({"group": self.choices.groups, "cutoff": self.cutoffs})
        table = self.choices.x_scale.decode_columns(table, "cutoff")
        return table.join(pd.DataFrame(self._estimates).drop(columns="lines"))

    def describe_method(self) -> str:
        """Write a methods paragraph for this fit, with its references.

        Returns
        -------
        str
            Plain text, with a blank line before each reference.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> print(an.estimate_jump(choices, cutoff=55).describe_method())
        The jump in the probability of participate ...
        """
        return describe_jump_method(self.choices, self.level, self._fixed_bandwidth)

    def summary(self) -> Summary:
        table, choices = self.tidy(), self.choices
        notes = ["The interval is corrected for bias, so it is not centred on the estimate."]
        if table.estimate.isna().any():
            notes.append(f"A group needs a cutoff with {MIN_VALUES} values of x on each side.")
        facts = get_facts(choices) | {"Level": f"{100 * self.level:g}%"}
        return Summary(f"Jump of {describe_columns(choices)}", table, facts, notes)

    def plot(self, *, groups: Sequence[Any] | None = None) -> Figure:
        """Plot the observed shares, and the two lines within the bandwidth.

        Parameters
        ----------
        groups : sequence, optional
            The labels of up to 12 groups to show; by default the first 12.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each group.

        Examples
        --------
        >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate")
        >>> figure = an.estimate_jump(choices, cutoff=55).plot()
        """
        return plots.plot_groups(self.choices.cells, self._get_curve, self.level, groups)

    def _get_curve(self, code: int) -> plots.GroupCurve:
        cells, found, cutoff = self.choices.cells, self._estimates[code], self.cutoffs[[code]]
        counts = [values[cells.slices[code]] for values in (cells.x, cells.successes, cells.trials)]
        x = cutoff + found.bandwidth * np.array([-1, 0, np.nan, 0, 1])
        note = f"Jump {found.estimate:.2f} ({found.lower:.2f} to {found.upper:.2f})"
        curve = [x, np.insert(found.lines, 2, np.nan)]
        return plots.GroupCurve(counts, curve, np.empty((0, 3)), cutoff, note)
