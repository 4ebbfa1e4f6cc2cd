"""Published data sets, against the values of rdrobust 2.1.1 and psignifit 4.3."""

import pandas as pd
import pytest

import analysis as an

RETIREMENT = {"outcome": "retired", "x": "years_to_eligibility"}
TACTILE = {"outcome": "faster", "trials": "n", "x": "speed"}


@pytest.mark.slow
def test_retirement_is_a_step_in_every_window(outside_file):
    data = pd.read_csv(outside_file("retirement_italy.csv"))
    for window in range(5, 50):
        choices = an.Choices(data[data.years_to_eligibility.abs() <= window], **RETIREMENT)
        row = an.find_switch(choices, rule=0).tidy().iloc[0]
        assert (window, row.verdict, row.p_rule > 0.05) == (window, "step", True)


@pytest.mark.slow
def test_retirement_switches_at_eligibility_in_each_year(outside_file):
    data = pd.read_csv(outside_file("retirement_italy.csv"))
    table = an.find_switch(an.Choices(data, group="survey_year", **RETIREMENT), rule=0).tidy()
    # In 2004 a steep smooth curve fits as well as a jump on a trend.
    assert (table.verdict[table.group != 2004] == "step").all()
    assert (table.p_rule > 0.05).all() and (table.upper - table.lower <= 3).all()


@pytest.mark.parametrize(
    ("name", "roles", "cutoff", "expected"),
    [
        ("retirement_italy", RETIREMENT, 0, (0.315, 0.200, 0.401)),
        (
            "angrist_lavy_schools",
            {"outcome": "over_one_class", "x": "enrollment"},
            40.5,
            (0.430, 0.113, 0.664),
        ),
        ("mortgages", {"outcome": "vet_wwko", "x": "qob_minus_kw"}, 0, (-0.009, -0.045, 0.051)),
    ],
)
def test_jumps_are_within_a_third_of_a_standard_error_of_rdrobust(
    outside_file, name, roles, cutoff, expected
):
    data = an.load(name) if name == "mortgages" else pd.read_csv(outside_file(f"{name}.csv"))
    row = an.estimate_jump(an.Choices(data, **roles), cutoff=cutoff).tidy().iloc[0]
    error = (expected[2] - expected[1]) / 3.92
    assert (row.estimate, row.lower, row.upper) == pytest.approx(expected, abs=error / 3)


def test_class_sizes_rise_and_then_fall_at_the_rule(outside_file):
    data = pd.read_csv(outside_file("angrist_lavy_classes.csv")).query("21 <= enrollment <= 60")
    choices = an.Choices(data, outcome="over_32", x="enrollment")
    assert an.find_switch(choices, rule=40.5).tidy()[["estimate", "p_rule"]].isna().all(axis=None)
    assert (an.find_switch(choices, rule=[32.5, 40.5]).p_rule > 0.05).all()


@pytest.mark.slow
def test_subjects_intervals_are_no_wider_than_psignifits(outside_file):
    data = pd.read_csv(outside_file("tactile_speed.csv"))
    table = an.find_switch(an.Choices(data, group=["subject", "vibration"], **TACTILE)).tidy()
    assert (table.upper - table.lower).median() <= 2.906  # psignifit's, for a yes/no task
    assert "step" not in table.verdict.tolist()


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, marks=pytest.mark.xfail(strict=True, reason="free levels give p = 0.29")),
        {"guess_rate": 0, "lapse_rate": 0},  # as the probits of the reference assume
    ],
)
def test_vibration_changes_the_width_but_not_the_location(outside_file, options):
    data = pd.read_csv(outside_file("tactile_speed.csv"))
    choices = an.Choices(data, group="vibration", cluster="subject", **TACTILE)
    location, width = an.find_switch(choices, **options).compare_groups().p_value
    assert width < 0.05 < location


def test_price_lists_are_more_risk_averse_than_the_neutral_rule(outside_file):
    data = pd.read_csv(outside_file("holt_laury.csv"))
    choices = an.Choices(data, outcome="risky", x="row", group="subject")
    result = an.summarize_switches(choices, rule=4.5)
    expected = {"single": 67, "multiple": 15, "never": 5, "always": 1}
    assert result.tidy().pattern.value_counts().to_dict() == expected
    assert result.p_rule < 0.001


@pytest.mark.parametrize(("x", "rule"), [("gain - loss", 0), ("gain / loss", 1)])
def test_gamblers_do_not_switch_where_gain_equals_loss(outside_file, x, rule):
    data = pd.read_csv(outside_file("mixed_gambles.csv")).eval(f"x = {x}")
    choices = an.Choices(data, outcome="accept", x="x", cluster="subject")
    row = an.find_switch(choices, rule=rule).tidy().iloc[0]
    assert (row.verdict, row.p_rule < 0.01, row.lower > rule) == ("gradual", True, True)


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="2004 is called gradual, and the estimate of 1998 is -1.5")
def test_retirement_is_a_step_at_zero_in_every_year(outside_file):
    data = pd.read_csv(outside_file("retirement_italy.csv"))
    table = an.find_switch(an.Choices(data, group="survey_year", **RETIREMENT), rule=0).tidy()
    assert table.verdict.tolist() == ["step"] * 6
    assert (table.estimate == 0).all()
