import tracemalloc
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from analysis.core import columns, formulas

DATA = pd.DataFrame(
    {
        "y": [0.1, 0.4, 0.2, 0.9, 0.5, 0.7],
        "x": [1.0, 2, 4, 8, 3, 5],
        "my z": [2, 1, 2, 5, 7, 1],
        "g": list("abcabc"),
    }
)


def build_design(formula, data=DATA, **options):
    outcome, parts = formulas.parse_formula(formula)
    return formulas.build_design(
        parts[0], formulas.prepare_formula_rows(data, [outcome, *parts]).data, **options
    )


def test_a_dot_may_be_part_of_a_name_or_a_number():
    data = DATA.assign(**{"x.1": DATA.x, "a + . + b": DATA["my z"]})
    assert len(build_design("y ~ x.1 + `a + . + b` + I(x**.5 * 2.)", data).names) == 4


def test_terms_keep_their_written_order():
    assert build_design("y ~ x:`my z` + x").names == ("Intercept", "x:my z", "x")


@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
def test_text_of_any_type_is_a_factor(dtype):
    built = build_design("y ~ g", DATA.astype({"g": dtype}))
    assert built.get_levels() == {"g": ["a", "b", "c"]}
    assert_allclose(built.evaluate(DATA[2:3].astype({"g": dtype})), [[1, 0, 1]])


def test_incomplete_rows_are_counted_and_their_levels_dropped():
    data = DATA.astype({"g": "category", "my z": "Int64"})
    data.loc[[2, 5], "my z"] = pd.NA
    outcome, parts = formulas.parse_formula("y ~ g | np.log(`my z`)")
    rows = formulas.prepare_formula_rows(data, [outcome, *parts])
    assert rows.report.left_out == {"my z is missing": 2}
    assert formulas.build_design(parts[0], rows.data).names == ("Intercept", "g[T.b]")


def test_new_data_reuse_the_fitted_transform():
    matrix = build_design("y ~ center(x)").evaluate(pd.DataFrame({"x": [0, np.nan]}))
    assert_allclose(matrix, [[1, -DATA.x.mean()], [np.nan, np.nan]])


def test_plain_numbers_give_what_formulaic_gives():
    plain, general = build_design("y ~ `my z` + x"), build_design("y ~ `my z` + x:I(x**0)")
    assert general.spec is not None
    assert plain.spec is None and plain.names == ("Intercept", "my z", "x")
    assert_allclose(plain.matrix, general.matrix)
    new = DATA.assign(x=[np.nan, 1, 2, 3, 4, 5])
    assert_allclose(plain.evaluate(new), general.evaluate(new))
    with pytest.raises(ValueError, match="must hold numbers"):
        plain.evaluate(DATA.assign(x="high"))


def test_a_variables_columns_and_the_r_factor():
    built = build_design("y ~ g + np.log(x) + `my z`")
    assert (built.get_column_indices("g"), built.get_column_indices("x")) == ([1, 2], [3])
    assert_allclose(built.r_factor.T @ built.r_factor, built.matrix.T @ built.matrix, atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y x", "must look like"),
        ("y + x ~ g", "one outcome"),
        ("y ~ x +", "cannot be read"),
        ("y ~ .", "Name each one"),
        ("y ~ x + . - g", "Name each one"),
        ("y ~ x | (.)^2", "Name each one"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ np.log(x - 1)", "undefined in 1"),
        ("y ~ x + I(3 - x)", "collinear with 'Intercept', 'x'"),
        ("y ~ I(0 * x)", "constant"),
        ("y ~ g * x", "too few"),
        ("y ~ my z", "backticks"),
        ("y ~ factor(x)", r"a factor as C\(x\)"),
        ("y ~ C(g, levels=['a', 'b'])", "holds 'c'"),
        ("y ~ x + y", "both sides"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(nominated levels|Constructing a Categorical)")
def test_errors_name_the_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        build_design(formula)


@pytest.mark.parametrize("term", ["I(age^12)", "I(age**12)"])
def test_a_power_is_a_power_and_does_not_overflow(term):
    data = pd.DataFrame({"y": 0.5, "age": np.arange(20, 100, dtype="int8"), "site": [1.0, 2] * 40})
    built = build_design(f"y ~ C(site) + {term}", data)
    assert built.names[1] == "C(site)[T.2]"
    assert_allclose(built.evaluate(data)[:, 2], np.arange(20.0, 100) ** 12)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(object),
        lambda x: x.astype("float32"),
        lambda x: x.astype("float32").astype(float),
        lambda x: x.astype("Float32"),
        lambda x: x.astype("float32[pyarrow]"),
        lambda x: x.astype("str"),
        lambda x: x.map(lambda value: Decimal(str(value))),
    ],
)
def test_numbers_of_any_storage_type_give_the_same_matrix(convert):
    data = DATA.assign(x=[0.1, 2.3, 4.7, 8.1, 2.3, 5.9])
    stored = data.assign(x=convert(data.x))
    for formula in "y ~ x", "y ~ I(x >= 2.3) + np.log(x)":
        expected, built = build_design(formula, data), build_design(formula, stored)
        np.testing.assert_array_equal(built.matrix, expected.matrix)
        np.testing.assert_array_equal(built.evaluate(stored), expected.matrix)


def test_doubles_that_were_never_typed_decimals_are_unchanged():
    for values in np.arange(1, 999) / 2**20, np.random.default_rng(0).normal(size=99):
        np.testing.assert_array_equal(columns.to_floats(pd.Series(values)), values)


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2024-01-01", periods=6),
        pd.date_range("2024-01-01", periods=6).date,
        ["01/02/2024", "01/03/2024"] * 3,
        ["1", "2", "refused"] * 2,
    ],
)
def test_dates_and_numbers_with_stray_text_are_factors_only_in_c(values):
    data = pd.concat([DATA.assign(v=values)] * 2)
    with pytest.raises(ValueError, match=r"Column 'v' .*C\(v\)"):
        build_design("y ~ v", data)
    assert len(build_design("y ~ C(v)", data).names) == data.v.nunique()


def test_a_date_becomes_a_time_scale_as_the_error_advises():
    data = DATA.assign(day=pd.date_range("2024-01-01", periods=6))
    built = build_design("y ~ I((day - day.min()).dt.days)", data)
    assert built.evaluate(data[4:])[:, 1].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("np.log(leaf.len)", np.log(DATA.x)),
        ("Q('my z')", DATA["my z"]),
        ("sqrt(X)", np.sqrt(DATA.x)),
        ("exp10(x)", 10**DATA.x),
        ("log(log)", np.log(DATA.x)),
        ("`x-ray`", DATA["my z"]),
        ("np.where(g == 'a', 'u', 'v')", DATA.g != "a"),
    ],
)
def test_a_column_is_found_in_each_spelling(term, expected):
    data = DATA.assign(**{"leaf.len": DATA.x, "log": DATA.x, "x-ray": DATA["my z"]})
    built = build_design(f"y ~ {term}", data)
    assert_allclose(built.matrix[:, 1], expected)
    assert built.get_column_indices(built.variables[0]) == [1]


def test_an_unquoted_name_with_an_operator_is_refused():
    data = DATA.assign(**{"age": DATA["my z"], "age-onset": DATA.x**2})
    with pytest.raises(ValueError, match="`age-onset`"):
        build_design("y ~ x + age-onset", data)


@pytest.mark.parametrize("term", ["C(`my z`)", "C(Q('my z'))", "C(`my z` // 2)"])
def test_an_unseen_level_is_refused(term):
    with pytest.raises(ValueError, match="new to the model"):
        build_design(f"y ~ {term}").evaluate(DATA.assign(**{"my z": 99}))


@pytest.mark.parametrize(
    "term",
    [
        "I(x > x.median())",
        "I(x - np.mean(x))",
        "I(x / max(x))",
        "I(x - x.iloc[0])",
        "C(np.digitize(x, np.quantile(x, [0.3, 0.7])))",
        "scale(x - x.min())",
        "poly(x, 2)",
        "bs(x, df=3)",
    ],
)
def test_a_statistic_of_a_column_keeps_its_fitted_value(term):
    built = build_design(f"y ~ {term}")
    for index in range(len(DATA)):
        assert_allclose(built.evaluate(DATA.iloc[[index]])[0], built.matrix[index], atol=1e-12)


@pytest.mark.parametrize("term", ["x.rank()", "np.cumsum(x)", "x.groupby(g).transform('mean')"])
def test_a_term_of_other_rows_is_refused_on_new_data(term):
    built = build_design(f"y ~ I({term})")
    with pytest.raises(ValueError, match="depends on the other rows"):
        built.evaluate(DATA)


def test_a_matrix_past_the_limit_is_refused_before_it_is_allocated():
    data = pd.DataFrame({"y": 0.5, "site": np.arange(500_000) % 900})
    tracemalloc.start()
    with pytest.raises(ValueError, match="900 terms on 500,000 rows"):
        build_design("y ~ C(site)", data)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100 * 2**20


def test_a_column_is_found_in_another_case_and_a_misspelt_one_gets_the_near_match():
    table = pd.DataFrame({"Risk Score": [1]})
    assert columns.resolve_column_name(table, "risk_score") == "Risk Score"
    with pytest.raises(ValueError, match="Did you mean 'Risk Score'"):
        columns.get_column(table, "rsk score")


@pytest.mark.parametrize(
    "terms", ["g + x", "0 + C(g) * x", "C(g, contr.sum) + bs(x, df=3)", "g * h + poly(x, 2)"]
)
def test_a_sparse_design_equals_the_dense_one(terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": 0.5, "x": rng.normal(size=600), "h": np.repeat(["u", "v"], 300)})
    data["g"] = [f"site {index % 50}" for index in range(600)]
    dense, built = (build_design(f"y ~ {terms}", data, allow_sparse=flag) for flag in (False, True))
    assert built.names == dense.names
    assert_allclose(built.matrix.toarray(), dense.matrix)
    assert_allclose(built.r_factor, dense.r_factor, atol=1e-10)
    for new in data[5:9], data[5:9].assign(g=["site 1", None, "site 7", "site 0"]):
        assert_allclose(formulas.to_dense(built.evaluate(new)), dense.evaluate(new))
    weights = rng.normal(size=(2, 600))
    expected = np.einsum("ni,kn,nj->kij", dense.matrix, weights, dense.matrix)
    for left, right in product([dense.matrix, built.matrix], repeat=2):
        assert_allclose(formulas.compute_cross_product(left, weights, right), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("term", "message"), [("I(g == 3)", "collinear with 'C"), ("np.log(g)", "undefined in 4 ")]
)
def test_a_sparse_design_has_the_same_errors(term, message):
    data = pd.DataFrame({"y": 0.5, "g": np.arange(200) % 50})
    with pytest.raises(ValueError, match=message):
        build_design(f"y ~ C(g) + {term}", data, allow_sparse=True)
