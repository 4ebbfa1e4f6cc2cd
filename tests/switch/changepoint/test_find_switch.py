import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import binomtest

import analysis as an
from analysis import style

LOCATIONS, P_VALUES = ["estimate", "lower", "upper"], ["p_change", "p_jump", "p_rule"]
RULE = {125: 20, 275: 35, 640: 55, 700: 58, 1500: 74}


def fit_switch(data, rule=None, level=0.95, options=None, **roles):
    choices = an.Choices(data, **{"outcome": "choice", "x": "x", **roles})
    return an.find_switch(choices, rule=rule, level=level, **options or {})


def get_row(data, **options):
    return fit_switch(data, **options).tidy().iloc[0]


def simulate_choices(participants, seed=0, **design):
    design = {"x_range": (0, 100), "switch": 40, **design}
    return an.SwitchDesign(**design).sample(participants, seed=seed)


def fit_topup(data=None, rule=RULE):
    data = an.load("topup") if data is None else data
    return fit_switch(data, rule, outcome="participate", x="crate", group="income")


def test_table_has_the_promised_columns_and_the_result_is_frozen():
    found = fit_topup()
    promised = ["group", *LOCATIONS, "p_change", "p_jump", "rule", "p_rule", "verdict", "width"]
    assert list(found.tidy())[:10] == promised
    assert dict(zip(found.tidy().group, found.tidy().rule, strict=True)) == RULE
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.level = 0.5


@pytest.mark.parametrize(("before", "after", "word"), [(0.2, 0.8, "rises"), (0.8, 0.2, "falls")])
def test_a_step_is_found_in_either_direction(before, after, word):
    found = fit_switch(simulate_choices(3000, before=before, after=after), rule=45)
    row = found.tidy().iloc[0]
    assert (row.verdict, row.width) == ("step", 0)
    assert 39 < row.lower <= 40 <= row.upper < 41
    assert (row.before, row.after) == pytest.approx((before, after), abs=0.04)
    assert row.p_rule < 0.001
    assert f"{word} in a step" in found.sentences()[0]


def test_a_gradual_curve_gets_its_midpoint_and_width():
    row = get_row(simulate_choices(20_000, width=30, before=0.1, after=0.7))
    assert row.verdict == "gradual"
    assert row.estimate == pytest.approx(40, abs=1.5)
    assert row.width == pytest.approx(30, rel=0.15)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("spread", [0.2, 0.7])
def test_log_normal_thresholds_give_their_median_on_either_side(spread, side):
    x = np.arange(1.0, 121)
    p = 0.1 + 0.8 * ndtr(np.log(x / 30) / spread)
    counts = np.random.default_rng(0).binomial(1000, p)
    found = fit_switch(pd.DataFrame({"x": side * x, "choice": counts, "n": 1000}), trials="n")
    row = found.tidy().iloc[0]
    assert row.verdict == "gradual"
    assert row.lower < side * 30 < row.upper < row.lower + 2
    assert row.width == pytest.approx(60 * np.sinh(1.2816 * spread), rel=0.05)
    np.testing.assert_allclose(found.predict(side * x).probability, p, atol=0.02)


def test_a_step_against_the_trend_is_found():
    row = get_row(simulate_choices(5000, before=0.65, after=0.3, slope=0.005))
    assert row.verdict == "step"
    assert row.estimate == pytest.approx(40, abs=1)


def test_a_logit_in_much_data_is_not_read_as_a_small_step_on_a_trend():
    x = np.linspace(0, 100, 2001)
    p = an.SwitchDesign(x_values=x, switch=41, width=25, before=0, after=1, shape="logit")
    counts = np.random.default_rng(0).binomial(1000, p.probability(x))
    row = get_row(pd.DataFrame({"x": x, "choice": counts, "n": 1000}), trials="n")
    assert row.verdict == "gradual"
    assert 40 < row.lower < row.upper < 42


def test_a_perfect_step_is_a_step_and_its_interval_is_the_gap():
    x = np.repeat([0, 1, 2, 3, 7, 8, 9], 40)
    data = pd.DataFrame({"x": x, "choice": x > 5})
    row = get_row(data)
    assert row.verdict == "step"
    assert (row.estimate, row.before, row.after, row.jump) == pytest.approx((5, 0, 1, 1), abs=0.01)
    assert 2.5 < row.lower <= 3
    assert 7 <= row.upper < 7.5
    assert [get_row(data, rule=at).p_rule for at in (3, 4.2, 7)] == [1, 1, 1]
    assert "Nothing was observed between 3 and 7" in fit_switch(data).sentences()[0]


@pytest.mark.parametrize("rows", [20, 100, 3000])
def test_a_perfect_step_on_untied_x_is_a_step(rows):
    assert get_row(simulate_choices(rows, before=0, after=1)).verdict == "step"


def test_indifference_at_one_value_puts_the_step_there():
    x = np.arange(21)
    counts = np.select([x < 8, x == 8], [20, 100], 180)
    row = get_row(pd.DataFrame({"x": x, "choice": counts, "n": 200}), trials="n")
    assert (row.verdict, row.estimate) == ("step", pytest.approx(8, abs=0.1))
    assert row.lower <= 7 < 9 <= row.upper


def test_the_interval_is_open_where_the_switch_may_lie_past_the_data():
    data = simulate_choices(2000, switch=110, width=50, before=0, after=1)
    row = get_row(data, rule=120)
    assert 60 < row.lower < row.upper == np.inf
    assert row.p_rule > 0.05
    assert "open above" in fit_switch(data).sentences()[0]


def test_noise_gets_no_switch():
    small = [get_row(simulate_choices(50, seed, before=0.5, after=0.5)) for seed in range(60)]
    assert {row.verdict for row in small} <= {"none", "undecided"}
    large = get_row(simulate_choices(3000, before=0.5, after=0.5))
    assert (large.verdict, large.lower, large.upper) == ("none", -np.inf, np.inf)
    assert np.isnan(large.estimate)


def test_degenerate_groups_are_named_and_leave_the_others_alone():
    data = simulate_choices(400).assign(site="mixed")
    never, single = data.assign(site="never", choice=0), data.assign(site="single", x=3.0)
    found = fit_switch(pd.concat([data, never, single]), rule=40, group="site")
    table = found.tidy().set_index("group")
    assert table.loc["mixed", LOCATIONS].tolist() == get_row(data)[LOCATIONS].tolist()
    assert table.verdict.tolist()[1:] == ["none", "undecided"]
    assert table.estimate.iloc[1:].isna().all()
    assert "site never" in found.sentences()[1]
    assert "only one outcome" in found.sentences()[1]
    assert len(found.plot().axes) == 3


def test_labels_order_and_units_do_not_matter():
    data, expected = an.load("topup"), fit_topup().tidy()
    names = dict(zip(RULE, "edcba", strict=True))
    changed = data.assign(income=data.income.map(names), crate=data.crate / 7 - 300)
    rule = {names[income]: at / 7 - 300 for income, at in RULE.items()}
    table = fit_topup(changed.sample(frac=1, random_state=0), rule).tidy()[::-1]
    np.testing.assert_allclose((table[LOCATIONS] + 300) * 7, expected[LOCATIONS], rtol=1e-8)
    np.testing.assert_allclose(table[P_VALUES], expected[P_VALUES], rtol=1e-6)


def test_counts_with_trials_equal_their_rows():
    data = simulate_choices(600, x_range=None, x_values=range(0, 100, 5), width=20)
    counts = data.groupby("x").choice.agg(choice="sum", n="size").reset_index()
    pd.testing.assert_frame_equal(fit_switch(counts, trials="n").tidy(), fit_switch(data).tidy())


def test_copies_of_a_row_add_nothing_once_they_share_a_cluster():
    data = simulate_choices(1500, width=30, before=0, after=1)
    copies = pd.concat([data] * 9)
    alone, clustered = get_row(data), get_row(copies, cluster="participant")
    assert clustered.upper - clustered.lower == pytest.approx(alone.upper - alone.lower, rel=0.3)


@pytest.mark.parametrize("seed", range(40))
def test_odd_samples_give_coherent_results(seed):
    random = np.random.default_rng(seed)
    rows = random.choice([4, 12, 80, 600])
    x = [
        random.standard_cauchy(rows),
        np.arange(rows) % 2,
        np.append(random.random(rows - 1), 1e9),
        1 + np.arange(rows) % 30 * 2.0**-52,
    ][seed % 4]
    before, after = random.choice([0, 0.2, 0.8, 1], 2)
    p = before + (after - before) * ndtr((x.argsort().argsort() / rows - 0.4) * (1 + seed))
    data = pd.DataFrame({"x": x, "choice": random.random(rows) < p, "person": np.arange(rows) % 3})
    options = {"rule": np.median(x), "cluster": "person" if seed % 3 else None}
    row, narrower = get_row(data, **options), get_row(data, level=0.8, **options)
    assert np.isnan(row.estimate) or row.lower <= row.estimate <= row.upper
    assert row.lower <= narrower.lower <= narrower.upper <= row.upper
    assert (row.p_rule >= 0.05) == (row.lower <= row.rule <= row.upper)
    assert row[P_VALUES].between(0, 1).all()
    assert "nan" not in fit_switch(data, **options).sentences()[0]


def test_the_joint_test_is_simes_over_the_groups_that_have_a_rule():
    found = fit_topup(rule={640: 49, 700: 65})
    low, high = np.sort(found.tidy().p_rule.dropna())
    assert found.p_joint == pytest.approx(min(2 * low, high))
    assert np.isnan(fit_topup(rule=None).p_joint)


def test_predictions_are_missing_past_the_data():
    p = fit_switch(simulate_choices(3000)).predict([-1, 10, 90, 101]).probability
    np.testing.assert_allclose(p, [np.nan, 0.2, 0.8, np.nan], atol=0.04)


def test_the_summary_names_the_event_and_the_rows_left_out_and_escapes_labels():
    data = simulate_choices(300).assign(site="<b>$_$")
    data["choice"] = data.choice.map({1: "treated", 0: "waiting"})
    data.loc[:2, "x"] = np.nan
    found = fit_switch(data, group="site", event="treated")
    assert "Event: choice = treated" in repr(found)
    assert "3 where x is missing" in repr(found)
    assert "<b>" not in found._repr_html_()
    assert found.plot()._repr_png_()[0].startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level"),
        ({"level": 0.05}, "confidence"),
        ({"rule": {126: 1}}, "125"),
        ({"rule": [30, 60], "switch_count": 3}, "switch_count is 3"),
        ({"pool": "yes"}, "pool"),
        ({"guess_rate": 0.5, "lapse_rate": 0.5}, "guess_rate"),
        ({"switch_count": 0}, "switch_count"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        an.find_switch(fit_topup().choices, **options)


def test_every_income_has_a_finite_interval_and_an_absurd_rule_is_rejected():
    found = fit_topup(rule={125: -100, 275: -100, 640: 55, 700: 55, 1500: 500})
    assert np.isfinite(found.tidy()[LOCATIONS]).all(axis=None)
    assert found.p_joint < 0.01


@pytest.mark.slow
def test_public_examples():
    sharp = get_row(an.load("gov_transfers"), rule=0, outcome="Participation", x="Income_Centered")
    assert (sharp.verdict, sharp.p_rule) == ("step", 1)
    found = fit_switch(an.load("mortgages"), outcome="vet_wwko", x="qob_minus_kw")
    assert found.tidy().verdict[0] == "gradual"
    assert "by more than chance allows" in found.sentences()[0]


def test_the_sentence_shows_a_change_in_a_rare_event():
    found = fit_switch(simulate_choices(100_000, before=0.001, after=0.004))
    row = found.tidy().iloc[0]
    assert f"from {row.before:.2%} to {row.after:.2%}" in found.sentences()[0]


def simulate_curve(curve, row_count, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.uniform(0, 100, row_count)
    return pd.DataFrame({"x": x, "choice": generator.random(row_count) < curve(x)})


TWO_SWITCHES = {
    "band": lambda x: np.where((x > 30) & (x < 70), 0.9, 0.1),
    "staircase": lambda x: 0.1 + 0.4 * (x > 30) + 0.4 * (x > 70),
    "smooth staircase": lambda x: 0.1 + 0.4 * ndtr((x - 30) / 3) + 0.4 * ndtr((x - 70) / 3),
}


@pytest.mark.parametrize("name", TWO_SWITCHES)
def test_two_switches_get_no_single_estimate_and_a_row_each_on_request(name):
    data = simulate_curve(TWO_SWITCHES[name], 5000)
    found = fit_switch(data, rule=50)
    row = found.tidy().iloc[0]
    assert row.verdict == "undecided" and row[["estimate", "p_rule", "before"]].isna().all()
    assert row.lower <= 30 < 70 <= row.upper
    assert "one switch does not describe" in found.sentences()[0]
    assert found.plot().axes
    table = fit_switch(data, rule=[60, 30]).tidy()
    assert (table.switch.tolist(), table.rule.tolist()) == ([1, 2], [30, 60])
    np.testing.assert_allclose(table.estimate, [30, 70], atol=1.5)
    assert table.p_rule[0] > 0.01 > table.p_rule[1]
    by_count = fit_switch(data, options={"switch_count": 2})
    pd.testing.assert_frame_equal(by_count.tidy()[LOCATIONS], table[LOCATIONS])
    x = np.array([10, 50, 90])
    np.testing.assert_allclose(by_count.predict(x).probability, TWO_SWITCHES[name](x), atol=0.04)


def test_a_jump_off_the_middle_of_a_curved_trend_is_a_step():
    data = simulate_curve(lambda x: 0.05 + 0.3 * (x > 45) + 0.6 * ndtr((x - 50) / 12), 20_000)
    row = get_row(data)
    assert (row.verdict, row.estimate) == ("step", pytest.approx(45, abs=0.3))
    assert row.jump_lower < 0.3 < row.jump_upper < 0.4


def test_fixed_rates_give_the_thresholds_of_a_forced_choice_curve():
    x = np.linspace(0, 10, 11)
    counts = np.random.default_rng(0).binomial(2000, 0.5 + 0.49 * ndtr((x - 5) / 1.5))
    for sign in (1, -1):
        data = pd.DataFrame({"x": sign * x, "choice": counts, "n": 2000})
        found = fit_switch(data, trials="n", options={"guess_rate": 0.5, "lapse_rate": 0.01})
        row, threshold = found.tidy().iloc[0], found.estimate_threshold(0.9).iloc[0]
        assert row.lower < sign * 5 < row.upper < row.lower + 0.4
        assert row.width_lower < 2 * ndtri(0.9) * 1.5 < row.width_upper
        assert threshold.lower < sign * (5 + 1.5 * ndtri(0.4 / 0.49)) < threshold.upper
        assert found.predict(threshold.estimate).probability[0] == pytest.approx(0.9, abs=0.002)
        assert np.isnan(found.estimate_threshold(0.3).estimate[0])


def fit_with_covariates(scale, row_count, seed):
    generator = np.random.default_rng(seed)
    height, is_left = generator.normal(10, 2, row_count), generator.random(row_count) < 0.5
    x = generator.uniform(0, 100, row_count) + 3 * height
    switch = 40 + 4 * height - 8 * is_left
    choice = generator.random(row_count) < 0.1 + 0.8 * ndtr((x - switch) / scale)
    side = np.where(is_left, "left", "right")
    data = pd.DataFrame({"x": x, "choice": choice, "height": height, "side": side})
    return fit_switch(data, rule=switch.mean(), covariates=["height", "side"])


@pytest.mark.parametrize(("scale", "verdict"), [(0.01, "step"), (6, "gradual")])
def test_covariates_shift_the_curve(scale, verdict):
    found = fit_with_covariates(scale, 4000, seed=0)
    shifts = found.shifts
    assert shifts.covariate.tolist() == ["height", "side[right]"]
    assert (shifts.lower < [4, 8]).all() and (shifts.upper > [4, 8]).all()
    assert found.tidy().verdict[0] == verdict
    assert "One unit of height shifts" in repr(found)
    assert "Seo and Linton" in found.describe_method()


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.01, 6])
def test_intervals_cover_with_covariates(scale):
    rejections = sum(fit_with_covariates(scale, 800, seed).p_joint < 0.05 for seed in range(100))
    assert binomtest(int(rejections), 100, 0.05, "greater").pvalue > 0.05


def simulate_groups(row_count, *designs):
    return pd.concat(
        simulate_choices(row_count, seed, **design).assign(site=seed)
        for seed, design in enumerate(designs)
    )


def test_groups_are_pooled_as_far_as_they_are_alike():
    alike = [{"switch": switch, "width": 20} for switch in (35, 45, 55, 65)]
    data = simulate_groups(400, *alike, {"before": 0.6, "after": 0})
    auto, forced, apart = (
        fit_switch(data, group="site", options={"pool": pool}).tidy()
        for pool in ("auto", True, False)
    )
    assert auto.pooled[:4].min() > 0.8 > 0.01 > auto.pooled[4]
    assert forced.pooled.min() > 0.999 and (apart.pooled == 0).all()
    assert (auto.upper - auto.lower)[:4].mean() < 0.85 * (apart.upper - apart.lower)[:4].mean()
    assert apart.loc[4, LOCATIONS].tolist() == get_row(data[data.site == 4])[LOCATIONS].tolist()


def test_contrasts_recover_differences_of_location_and_width():
    data = simulate_groups(4000, {"width": 15}, {"width": 15, "switch": 50}, {"width": 35})
    found = fit_switch(data, group="site")
    table = found.compare_groups()
    assert list(table) == ["group", "reference", "quantity", *LOCATIONS, "p_value"]
    assert table.quantity.tolist() == ["location", "width"] * 2
    truth = np.array([10, 0, 0, 20])
    assert ((table.lower < truth) & (truth < table.upper)).all()
    assert (table.p_value < 0.05).tolist() == (truth != 0).tolist()
    assert found.compare_groups(reference=1).estimate[0] == pytest.approx(-table.estimate[0])


def test_contrast_of_unpooled_groups_adds_their_variances():
    data = simulate_groups(2000, {"width": 15})
    twins = fit_switch(
        pd.concat([data, data.assign(site=1)]), group="site", options={"pool": False}
    )
    own, contrast = twins.tidy().iloc[0], twins.compare_groups().iloc[0]
    expected = 2**0.5 * (own.upper - own.lower)
    assert contrast.upper - contrast.lower == pytest.approx(expected, rel=0.15)


def test_contrasts_are_paired_where_clusters_span_the_groups():
    generator = np.random.default_rng(0)
    person, site, x = np.indices((12, 2, 21)).reshape(3, -1)
    switch = 10 + 2 * generator.standard_normal(12)[person] + 0.6 * site
    counts = generator.binomial(10, ndtr((x - switch) / 2))
    data = pd.DataFrame({"x": x, "choice": counts, "n": 10, "site": site, "person": person})
    paired, unpaired = (
        fit_switch(table, trials="n", group="site", cluster="person").compare_groups().iloc[0]
        for table in (data, data.assign(person=person + 12 * site))
    )
    assert paired.p_value < 0.05 < unpaired.p_value


def test_two_grouping_columns_give_a_group_for_each_combination():
    data = simulate_groups(200, {}, {}, {}).eval("side = site // 2").eval("count = site % 2")
    found = fit_switch(data, rule={(0, 1): 40, "1, 0": 70}, group=["side", "count"])
    table = found.tidy()
    assert table.group.tolist() == [(0, 0), (0, 1), (1, 0)]
    np.testing.assert_array_equal(table.rule, [np.nan, 40, 70])
    pd.testing.assert_frame_equal(
        table[LOCATIONS], fit_switch(data, group="site").tidy()[LOCATIONS]
    )
    assert found.sentences()[1].startswith("For side, count 0, 1,")
    assert found.compare_groups((1, 0)).reference[0] == (1, 0)


def test_covariates_that_cannot_be_used_are_refused():
    data = simulate_groups(50, {}, {}).eval("twice = 2 * x").eval("dose = 0.1 * site")
    for name in ("twice", "dose", "x"):
        with pytest.raises(ValueError, match=name):
            an.Choices(data, outcome="choice", x="x", group="site", covariates=[name])
    choices = an.Choices(data, outcome="choice", x="x", covariates=["dose"])
    for method in (an.chi_squared, an.smooth, an.switch_points, an.summarize_switches):
        with pytest.raises(ValueError, match="without 'dose'"):
            method(choices)


def test_dates_as_x_give_dates():
    data = simulate_choices(2000, x_range=None, x_values=range(100), switch=40.5)
    dates = data.assign(x=pd.Timestamp("2024-01-01") + pd.to_timedelta(data.x, "D"))
    found = fit_switch(dates, rule="2024-02-10")
    row = found.tidy().iloc[0]
    assert (row.lower, row.upper) == (pd.Timestamp("2024-02-10"), pd.Timestamp("2024-02-11"))
    assert row.p_rule == 1 and "2024-02-10 to 2024-02-11" in found.sentences()[0]
    assert found.predict(["2024-03-01"]).probability[0] == pytest.approx(0.8, abs=0.04)
    assert found.plot(overlay=True)._repr_png_()


@pytest.mark.parametrize("seed", range(4))
def test_the_plotted_curve_is_halfway_at_the_estimate_and_no_bin_straddles_it(seed):
    found = fit_switch(simulate_choices(150, seed, before=0, after=1), rule=60)
    figure, axes = style.subplots()
    assert found.plot(ax=axes, xlabel="Dose", xlim=(10, 90)) is figure
    assert (axes.get_xlabel(), axes.get_xlim()) == ("Dose", (10, 90))
    x, probability = axes.lines[0].get_data()
    assert x[np.argmax(probability > 0.5)] == pytest.approx(found.tidy().estimate[0], abs=0.3)
    assert set(axes.collections[0].get_offsets()[:, 1]) == {0, 1}


def test_the_higher_incomes_switch_later_than_the_lowest():
    table = fit_topup().compare_groups().query("quantity == 'location' and group >= 640")
    assert (table.lower > 0).all() and (table.p_value < 0.05).all()
