"""The entry point `find_switch`."""

import numpy as np
import pandas as pd

from analysis.core.inference import compute_critical_value, compute_p_value
from analysis.core.parallel import Seed, resolve_seed
from analysis.core.validation import check_integer
from analysis.switch.changepoint.estimate import Pool
from analysis.switch.changepoint.groups import Rules, SwitchModel, resolve_rules
from analysis.switch.changepoint.results import Switches
from analysis.switch.changepoint.sample import split_choices
from analysis.switch.changepoint.steps import MAX_SWITCH_COUNT
from analysis.switch.choices import Choices, check_choices


def find_switch(
    choices: Choices,
    *,
    rule: Rules = None,
    level: float = 0.95,
    pool: Pool = "auto",
    guess_rate: float | None = None,
    lapse_rate: float | None = None,
    switch_count: int = 1,
    seed: Seed = 0,
) -> Switches:
    """Estimate where each group's choices switch, how abruptly, and whether at a rule.

    The probability of the event is a + (b - a) F(x), where F is a step, a smooth and possibly
    skewed curve, or a step on a trend. Every estimate and interval comes from the posterior of
    that model, which is integrated on a grid and adjusted for clusters.

    Parameters
    ----------
    choices : Choices
        The data. Its covariates shift the curves along x.
    rule : float, list or mapping, optional
        Where the switch is meant to be: a number, a list with a number for each of several
        switches, or a mapping from group to either.
    level : float
        The level of the intervals, from 0.5 to 0.9999. Verdicts test at 1 - `level`.
    pool : {"auto", True, False}
        Whether the groups share their levels and shape: as far as the data support that, fully,
        or not at all. Each group always has its own location.
    guess_rate : float, optional
        Fixes the curve's lower level, such as 0.5 for a forced choice between two options.
    lapse_rate : float, optional
        Fixes the curve's upper level at 1 - `lapse_rate`.
    switch_count : int
        The number of switches in each group, up to 10. A list of rules implies it.
    seed : int or numpy.random.Generator
        Nothing is random, so every seed gives the same result.

    Returns
    -------
    Switches
        The table, sentences, plot, thresholds and contrasts.

    References
    ----------
    Schütt, Harmeling, Macke and Wichmann (2016). Painfree and accurate Bayesian estimation of
    psychometric functions for (potentially) overdispersed data. Vision Research 122, 105-123.

    Yu (2014). The bootstrap in threshold regression. Econometric Theory 30, 676-714.

    Examples
    --------
    >>> data = an.load("gov_transfers")
    >>> choices = an.Choices(data, outcome="Participation", x="Income_Centered")
    >>> an.find_switch(choices, rule=0).tidy().verdict.item()
    'step'
    """
    check_choices(choices, allow_covariates=True)
    check_integer("switch_count", switch_count, maximum=MAX_SWITCH_COUNT)
    resolve_seed(seed)
    rules = resolve_rules(choices.groups, rule, switch_count, choices.x_scale)
    model = SwitchModel([*map(len, rules)], (guess_rate, lapse_rate), pool, level)
    means = choices.trials @ choices.covariates / choices.nobs
    estimates, shifts, errors = model.fit(split_choices(choices, means))
    df = choices.row_report.degrees_of_freedom
    margins = compute_critical_value(level, df) * errors
    columns = {"covariate": choices.covariate_names, "mean": means, "estimate": shifts}
    columns |= {"lower": shifts - margins, "upper": shifts + margins}
    table = pd.DataFrame(columns | {"p_value": compute_p_value(shifts / errors, df)})
    return Switches(choices, level, pool, np.concatenate(rules), estimates, table)
