"""Coverage, size and power, on designs and seeds that the notebook does not use."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import analysis as an
from analysis.papers.switch_monte_carlo import compare_methods

SKEWED = {"x_values": np.round(np.random.default_rng(1).gamma(4, 2, 300), 1), "switch": 7.25}
UNIFORM = {"x_range": (-3, 3), "switch": 0.7}
PEOPLE = {"rows_each": 25}


def measure_design(participants, samples=200, **design):
    design = an.SwitchDesign(**design)
    return an.plan_switch(design, participants, samples=samples, seed=11).tidy().iloc[0]


@pytest.mark.parametrize(
    ("participants", "design"),
    [
        (150, SKEWED),
        (700, UNIFORM | {"before": 0.3, "after": 0.6, "slope": 0.06}),
        (700, SKEWED | {"before": 0.95, "after": 0.3, "width": 5}),
        (1500, UNIFORM | {"before": 0, "after": 1, "width": 3, "shape": "logit"}),
        (5000, UNIFORM | {"before": 0, "after": 1, "width": 1.6, "shape": "gompertz"}),
        (6, UNIFORM | PEOPLE | {"before": 0, "after": 1, "threshold_sd": 0.8}),
        (40, SKEWED | PEOPLE | {"threshold_sd": 2}),
        (30, UNIFORM | PEOPLE | {"base_rate_sd": 0.8, "width": 2, "same_x": True}),
    ],
)
@pytest.mark.slow
def test_intervals_cover_and_verdicts_are_seldom_wrong(participants, design):
    row = measure_design(participants, **design)
    assert row.coverage >= 0.92
    smooth = "width" in design or "threshold_sd" in design
    assert (row.power_jump if smooth else row.gradual) <= 0.075


@pytest.mark.parametrize(
    ("participants", "design"),
    [
        (300, SKEWED | {"before": 0.1, "after": 0.1}),
        (12, UNIFORM | PEOPLE | {"after": 0.2, "base_rate_sd": 0.8, "same_x": True}),
    ],
)
@pytest.mark.slow
def test_a_flat_curve_is_seldom_rejected(participants, design):
    assert measure_design(participants, 300, **design).power_change <= 0.075


@pytest.mark.parametrize("switch", [34, 58, 73])
@pytest.mark.slow
def test_a_step_in_2000_rows_on_the_papers_rates_is_found(switch):
    assert (
        measure_design(2000, 50, x_values=an.load("topup").crate, switch=switch).power_jump >= 0.8
    )


@pytest.mark.slow
def test_error_and_width_are_under_half_those_of_the_maximum_gradient():
    data = an.load("topup")
    paper = an.Choices(data, outcome="participate", x="crate", group="income")
    rates = data.crate[data.income == 125]
    designs = {
        income: an.SwitchDesign(x_values=rates, switch=switch, before=0.8, after=0.2)
        for income, switch in zip(paper.groups, [34, 44, 55.5, 58, 73], strict=True)
    }
    bandwidth = an.smooth(paper, "kernel").bandwidth
    table = compare_methods(designs, 100, bandwidth=bandwidth, samples=40, draws=100, seed=11)
    ours, gradient = table.set_index("method").loc[["find_switch", "gradient"]].itertuples()
    assert ours.rmse <= gradient.rmse / 2
    assert ours.interval_width <= gradient.interval_width / 2


@pytest.mark.slow
def test_a_plan_shows_power_rising_and_is_the_same_on_any_number_of_threads():
    def plan(jobs):
        with an.workers(jobs=jobs):
            return an.plan_switch(an.SwitchDesign(**UNIFORM), [400, 30], rule=1.2, samples=30)

    one = plan(1)
    pd.testing.assert_frame_equal(one.studies, plan(2).studies)
    small, large = one.tidy().itertuples()
    assert small.power_rule < 0.5 < large.power_rule
    assert small.interval_width > 3 * large.interval_width
    assert "To reject the rule 80% of the time, 400 participants" in repr(one)
    np.testing.assert_array_equal(
        one.plot().axes[1].lines[0].get_ydata(), one.tidy().interval_width
    )


def test_a_plan_analyses_each_study_as_find_switch_would():
    design = an.SwitchDesign(**UNIFORM, rows_each=10, threshold_sd=0.5)
    planned = an.plan_switch(design, 20, samples=2, seed=5).studies.iloc[0]
    data = design.sample(20, seed=np.random.default_rng([5, 0]))
    choices = an.Choices(data, outcome="choice", x="x", cluster="participant")
    found = an.find_switch(choices).tidy().iloc[0]
    names = ["estimate", "lower", "upper", "p_change"]
    assert planned[names].tolist() == pytest.approx(found[names].tolist())


@pytest.mark.parametrize("shape", ["probit", "logit", "linear"])
def test_width_spans_the_middle_80_percent_and_base_rates_keep_the_average(shape):
    design = an.SwitchDesign(
        x_values=[-1, 1], switch=0, width=2, shape=shape, rows_each=2, base_rate_sd=1
    )
    np.testing.assert_allclose(design.probability(np.array([-1, 1])), [0.26, 0.74], atol=1e-4)
    shares = design.sample(30_000).groupby("x").choice.mean()
    np.testing.assert_allclose(shares, [0.26, 0.74], atol=0.01)


def test_the_lopsided_design_keeps_its_midpoint_and_width():
    design = an.SwitchDesign(**UNIFORM, before=0, after=1, width=2, shape="gompertz")
    x = np.linspace(-0.5, 3, 1000)
    low, middle, high = np.interp([0.1, 0.5, 0.9], design.probability(x), x)
    assert (middle, high - low) == pytest.approx((0.7, 2), abs=1e-4)
    assert high - middle > 1.5 * (middle - low)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_values": [1, 2]}, "either"),
        ({"x_range": (3, 1)}, "low, high"),
        ({"after": 80}, "after"),
        ({"shape": "logit"}, "no effect"),
        ({"base_rate_sd": 1}, "no effect"),
    ],
)
def test_bad_designs_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        an.SwitchDesign(**UNIFORM | change)


@pytest.mark.slow
def test_a_plan_for_groups_gives_the_size_and_power_of_contrasts():
    design = an.SwitchDesign(**UNIFORM, width=1.5)
    designs = {"control": design, "same": design, "shifted": replace(design, switch=-0.5)}
    plan = an.plan_switch(designs, 400, compare_groups=True, samples=40, seed=11)
    rejections = (plan.studies[["p_location", "p_width"]] < 0.05).groupby(plan.studies.group).mean()
    assert rejections.loc["same"].max() <= 0.075
    assert rejections.p_location["shifted"] > 0.8
    assert plan.tidy().coverage[0] >= 0.92 and "tell widths apart" in repr(plan)


def test_a_plan_with_two_switches_a_covariate_and_a_cutoff_matches_the_fits_themselves():
    design = an.SwitchDesign(x_range=(0, 9), switch=[3, 6], after=[0.9, 0.1], covariate_shift=0.4)
    np.testing.assert_allclose(design.probability([1, 4, 8]), [0.2, 0.9, 0.1])
    plan = an.plan_switch(design, 1500, rule=[3, 7], cutoff=3, samples=2, seed=5)
    data = design.sample(1500, seed=np.random.default_rng([5, 0]))
    choices = an.Choices(data, outcome="choice", x="x", covariates=["covariate"])
    found, planned = an.find_switch(choices, rule=[3, 7]), plan.studies[:2]
    assert planned.truth.tolist() == [3, 6]
    # `find_switch` reports locations at the covariate's sample mean, and the plan at its true mean.
    offset = found.shifts.estimate[0] * data.covariate.mean()
    np.testing.assert_allclose(planned.estimate + offset, found.tidy().estimate, atol=0.01)
    assert planned["shift"][0] == pytest.approx(0.4, abs=0.05)
    assert planned.p_cutoff[0] == pytest.approx(
        an.estimate_jump(choices, cutoff=3).tidy().p_value[0], rel=0.1
    )
    assert plan.tidy().power_shift[0] == 1 and plan.plot().axes


@pytest.mark.slow
def test_two_planned_switches_are_covered():
    row = measure_design(600, 150, **UNIFORM | {"switch": [-1, 1.2], "after": [0.8, 0.3]})
    assert row.coverage >= 0.92


def test_switches_that_do_not_match_are_refused():
    with pytest.raises(ValueError, match="rising order"):
        an.SwitchDesign(**UNIFORM | {"switch": [2, 1], "after": [0.8, 0.2]})
    with pytest.raises(ValueError, match="1 switch"):
        an.plan_switch(an.SwitchDesign(**UNIFORM), 50, rule=[0, 1])


@pytest.mark.slow
def test_more_guesses_in_one_group_do_not_pass_for_a_difference_in_location_or_width():
    design = an.SwitchDesign(x_values=range(7), switch=3, width=4.2, before=0.03, after=0.95)
    designs = {"control": design, "guessing": replace(design, before=0.1)}
    row = an.plan_switch(designs, 2520, compare_groups=True, samples=80, seed=11).tidy().iloc[0]
    assert max(row.power_location, row.power_width) <= 0.075
