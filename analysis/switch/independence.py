"""Pearson's chi-squared tests that the outcome is independent of x and of the group."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency, contingency

from analysis.core.inference import HypothesisTest
from analysis.switch.choices import Choices, check_choices, get_facts


def chi_squared(choices: Choices, *, edges: Sequence[float] | None = None) -> HypothesisTest:
    """Test that the outcome is independent of x, of the group, and of their pairs.

    The tests treat all choices as independent, whatever their clusters.

    Parameters
    ----------
    choices : Choices
        The data.
    edges : sequence of float, optional
        The inclusive upper ends of classes of x; a last class holds the rest. By default each
        distinct x is a class.

    Returns
    -------
    HypothesisTest
        The row `cells` and, with groups, `x` and `group`. The column `sparse` is the share of
        expected counts below 5; where it is large, the p-value is inaccurate.

    References
    ----------
    Thomas (2016). Playing by the rules? McMaster University working paper 2016-12, section 4.1.

    Examples
    --------
    >>> choices = an.Choices(an.load("topup"), outcome="participate", x="crate", group="income")
    >>> an.chi_squared(choices, edges=[40, 60]).df.to_dict()
    {'cells': 14, 'x': 2, 'group': 4}
    """
    check_choices(choices)
    cells, x = choices.cells, choices.cells.x
    if edges is not None:
        ends = choices.x_scale.encode(edges, "edges")
        is_increasing = not np.isnan(ends).any() and (np.diff(ends) > 0).all()
        if np.ndim(edges) != 1 or len(ends) == 0 or not is_increasing:
            raise ValueError(f"edges must be a list of increasing numbers, not {edges!r}.")
        x = np.searchsorted(ends, x)
    # Cells are sorted by group and x, so equal pairs are adjacent.
    is_new_pair = (np.diff(cells.group_codes) != 0) | (np.diff(x) != 0)
    codes = {"cells": np.cumulative_sum(is_new_pair, include_initial=True)}
    if choices.grouped:
        codes |= {"x": np.unique(x, return_inverse=True)[1], "group": cells.group_codes}
    tests = {name: _test_independence(values, cells.counts) for name, values in codes.items()}
    table = pd.DataFrame.from_dict(tests, orient="index").rename_axis("against")
    return HypothesisTest("Pearson's chi-squared tests of independence", table, get_facts(choices))


def _test_independence(codes: np.ndarray, cell_counts: np.ndarray) -> dict[str, float]:
    counts = np.array([np.bincount(codes, outcome_counts) for outcome_counts in cell_counts])
    expected, df = contingency.expected_freq(counts), counts.shape[1] - 1
    is_defined = df > 0 and expected.all()
    test = chi2_contingency(counts, correction=False)[:2] if is_defined else (np.nan, np.nan)
    entries = {"categories": df + 1, "statistic": test[0], "df": df, "p_value": test[1]}
    return entries | {"sparse": (expected < 5).mean()}
