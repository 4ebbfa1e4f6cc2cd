"""The entry point `plan_switch`: what `find_switch` would make of a design, by simulation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis.core.columns import MAX_ROWS
from analysis.core.inference import compute_p_value
from analysis.core.parallel import Arrays, Seed, replicate
from analysis.core.results import Result, Summary
from analysis.core.validation import check_integer, check_type
from analysis.switch.cells import POOLED_LABEL, Rule, resolve_cutoffs
from analysis.switch.changepoint.design import SwitchDesign
from analysis.switch.changepoint.estimate import Pool
from analysis.switch.changepoint.groups import Rules, SwitchModel, contrast_groups, resolve_rules
from analysis.switch.changepoint.local_polynomial import fit_jump
lazy from analysis.style import Figure
lazy from analysis.switch.changepoint import plots

MAX_SIMULATED_ROWS = 2_000_000_000
VERDICTS = ("step", "gradual", "none", "undecided")
AIMS = {
    "change": "find a change",
    "jump": "show a jump",
    "rule": "reject the rule",
    "cutoff": "show a jump at the cutoff",
    "shift": "find the covariate's shift",
    "location": "tell locations apart",
    "width": "tell widths apart",
}


def plan_switch(
    design: SwitchDesign | Mapping[Any, SwitchDesign],
    participants: int | Iterable[int] = (25, 50, 100, 200, 400, 800),
    *,
    rule: Rules = None,
    cutoff: Rule | None = None,
    level: float = 0.95,
    pool: Pool = "auto",
    guess_rate: float | None = None,
    lapse_rate: float | None = None,
    compare_groups: bool = False,
    samples: int = 200,
    seed: Seed = 0,
) -> Plan:
    """Simulate the power of each test and the interval's width, by number of participants.

    Parameters
    ----------
    design : SwitchDesign or mapping
        The study, or a design for each group by its label. Each group has its own participants.
    participants : int or iterable of int
        The numbers of participants in a group to try.
    rule : float, list or mapping, optional
        A location that the study should be able to reject, for each switch, as in `find_switch`.
    cutoff : float or mapping, optional
        A known cutoff, at which to simulate the test of `estimate_jump` as well.
    level : float
        The level of the intervals. Tests are at 1 - `level`.
    pool : {"auto", True, False}
        As in `find_switch`.
    guess_rate, lapse_rate : float, optional
        As in `find_switch`.
    compare_groups : bool
        Whether to simulate each group's contrasts with the first as well.
    samples : int
        The number of simulated studies of each size. With 200, a power is known to about 3 points.
    seed : int or numpy.random.Generator
        Seeds the simulation.

    Returns
    -------
    Plan
        The measures by size, and every simulated study.

    References
    ----------
    Morris, White and Crowther (2019). Using simulation studies to evaluate statistical methods.
    Statistics in Medicine 38, 2074-2102.

    Examples
    --------
    >>> design = an.SwitchDesign(x_range=(0, 100), switch=40)
    >>> an.plan_switch(design, [400], rule=60, samples=5).tidy().power_rule.item()
    1.0
    """
    designs: dict[Any, Any] = (
        dict(design) if isinstance(design, Mapping) and design else {POOLED_LABEL: design}
    )
    for value in designs.values():
        check_type("design", value, SwitchDesign, "an.SwitchDesign(...), or one for each group")
    if compare_groups and len(designs) < 2:
        raise ValueError("compare_groups needs design to be a mapping of two groups or more.")
    sizes = list(participants) if isinstance(participants, Iterable) else [participants]
    rows_each = sum(value.rows_each for value in designs.values())
    for size in sizes or [0]:
        check_integer("participants", size, minimum=2, maximum=MAX_ROWS // rows_each)
    check_integer("samples", samples, 2, MAX_SIMULATED_ROWS // (sum(sizes) * rows_each))
    labels, tables = pd.Index(list(designs), tupleize_cols=False), []
    first, *others = designs.values()
    count, rules = len(first.switches), resolve_rules(labels, rule, len(first.switches))
    if any(len(each) != count for each in [*rules, *(other.switches for other in others)]):
        raise ValueError(f"Every design and rule must have the first design's {count} switch(es).")
    if any(bool(other.covariate_shift) != bool(first.covariate_shift) for other in others):
        raise ValueError("Give a covariate_shift in every design, or in none.")
    cutoffs = None if cutoff is None else resolve_cutoffs(labels, cutoff)
    model = SwitchModel([count] * len(designs), (guess_rate, lapse_rate), pool, level)
    for size in sorted(set(sizes)):
        task = partial(_simulate, [first, *others], size, rules, cutoffs, model, compare_groups)
        columns = replicate(task, samples, seed=seed, chunk=25, label="samples")
        codes = np.tile(np.repeat(range(len(labels)), count), samples)
        table = {"participants": size, "group": labels[codes]}
        tables.append(pd.DataFrame(table | {name: each.ravel() for name, each in columns.items()}))
    return Plan(design, rule, level, samples, pd.concat(tables, ignore_index=True))


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Result):
    """The studies that `plan_switch` simulated.

    Attributes
    ----------
    design : SwitchDesign or mapping
        As given.
    rule : float or mapping or None
        As given.
    level : float
        The level of the intervals.

    Examples
    --------
    >>> len(an.plan_switch(an.SwitchDesign(x_range=(0, 9), switch=4), 50, samples=3).studies)
    3
    """

    design: Any
    rule: Rules
    level: float
    _sample_count: int
    _studies: pd.DataFrame

    @property
    def studies(self) -> pd.DataFrame:
        """The row of `find_switch` for each switch of each simulated study, beside the truth."""
        return self._studies.copy()

    @property
    def _aims(self) -> dict[str, str]:
        tested = self._studies.dropna(axis=1, how="all")
        return {f"power_{test}": aim for test, aim in AIMS.items() if f"p_{test}" in tested}

    def tidy(self) -> pd.DataFrame:
        """Return a row for each number of participants, averaged over groups and switches.

        Returns
        -------
        pandas.DataFrame
            `power_change`, `power_jump`, `power_rule`, `power_cutoff`, `power_shift` (of the
            covariate), `power_location` and `power_width` are how often each test
            rejects, where it applies. `step`, `gradual`, `none` and `undecided` are the verdicts'
            shares. `interval_width` is the mean, with an open end cut at the range of x. `open`
            and `coverage` are how often the interval is open, and holds the true switch. `rmse`
            is that of the estimate, where there is one.

        Examples
        --------
        >>> plan = an.plan_switch(an.SwitchDesign(x_range=(0, 9), switch=4), [20, 50], samples=3)
        >>> plan.tidy().participants.tolist()
        [20, 50]
        """
        studies = self._studies
        p_values = {name: studies[name.replace("power", "p")].dropna() for name in self._aims}
        measures = pd.DataFrame(
            {
                "rows": studies.nobs,
                **{name: 1.0 * (p_value < 1 - self.level) for name, p_value in p_values.items()},
                **{verdict: studies.verdict == verdict for verdict in VERDICTS},
                "interval_width": studies.interval_width,
                "open": np.isinf(studies.upper - studies.lower),
                "coverage": studies.truth.between(studies.lower, studies.upper),
                "rmse": (studies.estimate - studies.truth) ** 2,
            }
        )
        table = measures.groupby(studies.participants).mean().reset_index()
        return table.assign(rows=table.rows.astype(int), rmse=np.sqrt(table.rmse))

    def summary(self) -> Summary:
        table, notes = self.tidy(), []
        for column, aim in self._aims.items():
            enough = table.participants[table[column] >= 0.8]
            size = f"{enough.min():,} participants" if len(enough) else "none of these sizes"
            notes.append(f"To {aim} 80% of the time, {size} will do.")
        facts: dict[str, Any] = {"Simulated studies of each size": self._sample_count}
        facts["Level"] = f"{100 * self.level:g}%"
        return Summary("Planned study of a switch", table, facts, notes)

    def plot(self) -> Figure:
        """Plot power and interval width against the number of participants.

        Returns
        -------
        matplotlib.figure.Figure
            Two panels.

        Examples
        --------
        >>> design = an.SwitchDesign(x_range=(0, 9), switch=4)
        >>> figure = an.plan_switch(design, [20, 50], samples=3).plot()
        """
        return plots.plot_plan(self.tidy(), self._aims, self.level)


def _simulate(
    designs: Sequence[SwitchDesign],
    participants: int,
    rules: Sequence[np.ndarray],
    cutoffs: np.ndarray | None,
    model: SwitchModel,
    compare_groups: bool,
    generators: Sequence[np.random.Generator],
) -> Arrays:
    """Return each column of `Plan.studies`, with shape (sample_count, switches of all groups)."""
    rows = []
    for generator in generators:
        drawn = (design._draw(participants, generator) for design in designs)
        groups = [g._replace(clusters=g.clusters + participants * i) for i, g in enumerate(drawn)]
        estimates, shifts, errors = model.fit(groups)
        contrasts = contrast_groups(estimates, 0, model.pool) if compare_groups else {}
        for (code, index), found in estimates.items():
            design, row = designs[code], dict(found.row)
            row["p_rule"] = found.compute_p_rule(rules[code][index])
            row["truth"] = design.switches[index]
            row["interval_width"] = np.ptp(np.clip(found.location[1:], *design.limits))
            if compare_groups:
                row["p_location"], row["p_width"] = contrasts[code, index][:, -1]
            if len(shifts):
                df = participants * len(designs) - 1
                row["shift"], row["p_shift"] = shifts[0], compute_p_value(shifts[0] / errors[0], df)
            if cutoffs is not None:
                row["p_cutoff"] = fit_jump(groups[code], cutoffs[code], model.level).p_value
            rows.append(row)
    return {
        name: np.reshape([row[name] for row in rows], (len(generators), -1)) for name in rows[0]
    }
