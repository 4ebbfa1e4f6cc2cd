import numpy as np
import pandas as pd
import pytest

import analysis as an
from analysis.switch.changepoint import local_polynomial

COLUMNS = ["estimate", "lower", "upper"]


def simulate_jump(seed=0, row_count=3000):
    generator = np.random.default_rng(seed)
    person, x = np.arange(row_count) // 10, generator.uniform(-1, 1, row_count)
    z, uniforms = generator.standard_normal(row_count), generator.random(row_count)
    p = 0.3 + 0.3 * (x >= 0) + 0.15 * np.sin(3 * x) + 0.08 * np.tanh(z)
    y = uniforms < p + generator.uniform(-0.1, 0.1, row_count // 10)[person]
    return pd.DataFrame({"x": x, "y": y, "z": z, "person": person, "tied": np.floor(x * 20) + 0.5})


def get_row(data, cutoff=0, bandwidth=None, **roles):
    choices = an.Choices(data, **{"outcome": "y", "x": "x", **roles})
    return an.estimate_jump(choices, cutoff=cutoff, bandwidth=bandwidth).tidy().iloc[0]


# From rdrobust 2.1.1: the conventional estimate, the robust interval and the bandwidth.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (0.29807, 0.15741, 0.44518, 0.39551)),
        ({"cluster": "person"}, (0.29808, 0.15979, 0.44272, 0.39558)),
        ({"covariates": ["z"]}, (0.30272, 0.16470, 0.44689, 0.39389)),
        ({"x": "tied"}, (0.27764, 0.12291, 0.42866, 7.48326)),
        ({"bandwidth": 0.5}, (0.29469, 0.13631, 0.45308, 0.5)),
    ],
)
def test_simulated_data_give_the_values_of_rdrobust(options, expected):
    row = get_row(simulate_jump(), **options)
    np.testing.assert_allclose(row[COLUMNS].astype(float), expected[:3], atol=0.003)
    assert row.bandwidth == pytest.approx(expected[3], rel=0.01)


@pytest.mark.slow
def test_intervals_cover():
    rows = pd.DataFrame(get_row(simulate_jump(seed, 1000), cluster="person") for seed in range(400))
    assert 0.92 <= ((rows.lower < 0.3) & (rows.upper > 0.3)).mean() <= 0.98


def test_counts_units_and_order_do_not_matter():
    data = simulate_jump()
    counts = data.groupby("tied").y.agg(y="sum", n="size").reset_index().eval("x = 7 * tied + 3")
    row, expected = get_row(counts[::-1], cutoff=3, trials="n"), get_row(data, x="tied")
    assert row[COLUMNS].tolist() == pytest.approx(expected[COLUMNS].tolist())
    assert row.bandwidth == pytest.approx(7 * expected.bandwidth)


def test_a_sharp_design_has_a_jump_of_1_and_an_interval():
    row = get_row(simulate_jump().eval("y = x >= 0"))
    assert row.estimate == pytest.approx(1)
    assert 0.95 < row.lower < 1 < row.upper


def test_a_group_without_a_usable_cutoff_is_missing_and_named():
    data = simulate_jump().eval("site = person % 3")
    choices = an.Choices(data, outcome="y", x="x", group="site")
    result = an.estimate_jump(choices, cutoff={0: 0, 1: 5})
    assert result.tidy().estimate.isna().tolist() == [False, True, True]
    assert "needs a cutoff" in repr(result) and result.plot()._repr_png_()
    with pytest.raises(ValueError, match="cutoff=5 must have at least 3 values"):
        an.estimate_jump(choices, cutoff=5)


def test_summing_x_in_bins_moves_the_result_by_under_1_percent_of_its_error(monkeypatch):
    data = simulate_jump(row_count=60_000)
    row = get_row(data)
    monkeypatch.setattr(local_polynomial, "MAX_UNBINNED_ROWS", 10**6)
    expected = get_row(data)[COLUMNS].tolist()
    assert row[COLUMNS].tolist() == pytest.approx(expected, abs=row.std_error / 100)


def test_many_tied_rows_give_the_result_of_their_counts():
    data = simulate_jump(row_count=60_000)
    counts = data.groupby("tied").y.agg(y="sum", n="size").reset_index()
    row, expected = get_row(data, x="tied"), get_row(counts, x="tied", trials="n")
    assert row["cutoff":].tolist() == pytest.approx(expected["cutoff":].tolist())


def test_the_methods_paragraph_names_what_was_used():
    choices = an.Choices(simulate_jump(), outcome="y", x="x", cluster="person")
    text = an.estimate_jump(choices, cutoff=0, bandwidth=0.5).describe_method()
    assert "bandwidth of 0.5" in text and "clustered by person" in text and "Econometrica" in text
