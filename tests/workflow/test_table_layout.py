"""Number formats, headers and panels of printed tables."""

import json

import numpy as np
import pandas as pd
import pytest

from analysis.workflow import markup
from analysis.workflow.table_layout import build_layout


def get_columns(table, digits=None, labels=None, has_math=False):
    layout = build_layout(pd.DataFrame(table), digits, labels or {}, has_math)
    layout = json.loads(json.dumps(layout))  # as a record stores it
    return {c["header"]: c["cells"] for panel in layout["panels"] for c in panel["columns"]}


@pytest.mark.parametrize(
    ("values", "digits", "expected"),
    [
        ([0.52441, -1.25, np.nan], None, ["0.524", "−1.250", "–"]),
        ([264.70744, 1034.50391], None, ["264.71", "1034.50"]),
        ([0.0001, 0.9999], None, ["0.0001", "0.9999"]),
        ([0.2, 0.5], None, ["0.2", "0.5"]),
        ([33.0, np.inf, -np.inf], None, ["33", "∞", "−∞"]),
        ([0.51234, 0.71234, 0.00036809], None, ["0.512", "0.712", "0.00037"]),
        ([0.5, 0.00001, 0.0], 4, ["0.5000", "< 0.0001", "0.0000"]),
        ([0.001234, 0.002346, 0.0], None, ["0.00123", "0.00235", "0"]),
        ([0.5, -0.00001], 2, ["0.50", "0.00"]),
        (np.float32([0.25, 0.5]), None, ["0.25", "0.50"]),
        (pd.array([2016, None], dtype="Int64"), 2, ["2016", "–"]),
        (pd.to_datetime(["2020-01-02", None]), None, ["2020-01-02", "–"]),
        ([True, False], None, ["True", "False"]),
    ],
)
def test_number_formats(values, digits, expected):
    assert get_columns({"x": values}, digits)["x"] == expected


@pytest.mark.parametrize("name", ["p_value", "p-value", "RESET p-value", "p_jump", "pval"])
def test_small_p_values_print_as_a_bound(name):
    (cells,) = get_columns({name: [1.827e-119, 0.0, 0.00099, 0.001, 0.25, np.nan]}).values()
    assert cells == ["< 0.001", "< 0.001", "< 0.001", "0.001", "0.250", "–"]


def test_row_of_p_values_prints_as_a_bound():
    table = pd.DataFrame({"x": [1e-5, 1e-5]}, index=["slope", "Wald p-value, all"])
    assert get_columns(table)["x"] == ["0.00001", "< 0.001"]


def test_other_small_values_print_as_a_power_of_ten():
    (cell,) = get_columns({"x": [-1.827e-119]})["x"]
    assert markup.escape_latex(cell) == r"\ensuremath{-}1.8$\times10^{-119}$"
    assert markup.split_runs(cell)[-2] == ("^", "−119")


def test_default_formats_keep_two_significant_digits():
    generator = np.random.default_rng(0)
    for _ in range(50):
        values = generator.choice([-1, 1], 6) * 10 ** generator.uniform(-5.9, 8, 6)
        actual = [float(cell.replace("−", "-")) for cell in get_columns({"x": values})["x"]]
        np.testing.assert_allclose(actual, values, rtol=0.05)


def test_headers_are_readable_and_can_be_replaced():
    names = ["std_error", "z", "df", "nobs", "interval_width", "rmse", "t2-t2", "pH", "b"]
    actual = [*get_columns(dict.fromkeys(names, [1]), labels={"b": "Slope"})]
    assert actual == [
        "SE",
        "z",
        "df",
        "N",
        "Interval width",
        "RMSE",
        "t2-t2",
        "pH",
        "Slope",
    ]


def test_adjacent_bounds_share_a_cell():
    table = {"lower": [-np.inf], "upper": [2.5], "jump_lower": [1], "jump_upper": [2]}
    actual = get_columns(table | {"Upper bound": [3]})
    assert actual == {"Interval": ["[−∞, 2.5]"], "Jump interval": ["[1, 2]"], "Upper bound": ["3"]}


def test_estimates_with_intervals_are_aligned_in_separate_columns():
    table = pd.DataFrame({"Probit": ["-12.5 [-20, -5.125]", "1", "0.25 [-inf, 1e+15]", "", "944"]})
    (panel,) = build_layout(table, None, {}, False)["panels"]
    assert panel["spanners"] == [("Probit", [0, 1])]
    assert get_columns(table) == {
        "Estimate": ["−12.5", "1", "0.25", "", "944"],
        "Interval": ["[−20, −5.125]", "", "[−∞, 1e+15]", "", ""],
    }


def test_panels_keep_an_interval_beside_its_estimate():
    table = pd.DataFrame("-0.02792 [-0.02143, 0.01531]", ["Intercept"], [*"ABC"])
    panels = build_layout(table, None, {}, False)["panels"]
    assert [[text for text, _ in panel["spanners"][1:]] for panel in panels] == [["A", "B"], ["C"]]


def test_maths_is_only_on_request():
    table = {r"$\beta_1$": [1]}
    (text,), (maths,) = get_columns(table), get_columns(table, has_math=True)
    assert markup.split_runs(text) == [("", r"$\beta_1$")]
    assert markup.escape_latex(maths) == r"$\beta_1$"
    assert [run for run in markup.split_runs(maths) if run[1]] == [("", "β"), ("_", "1")]


def test_wide_table_splits_into_panels_that_repeat_the_row_labels():
    table = pd.DataFrame(np.full((2, 30), 0.123)).add_prefix("x")
    labels = pd.DataFrame({"arm": ["a", "a"], "wave": [1, 2]})
    panels = build_layout(labels.join(table), None, {}, False)["panels"]
    assert len(panels) > 1
    assert all([c["header"] for c in panel["columns"][:2]] == ["Arm", "Wave"] for panel in panels)
    assert [c["header"] for panel in panels for c in panel["columns"][2:]] == [*table.columns]


def test_upper_header_levels_become_spanners():
    table = pd.DataFrame([[1, 2, 3]], ["a"], pd.MultiIndex.from_arrays([[*"AAB"], [*"xyx"]]))
    (panel,) = build_layout(table, None, {}, False)["panels"]
    assert panel["spanners"] == [("", [0]), ("A", [1, 2]), ("B", [3])]
