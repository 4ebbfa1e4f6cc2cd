import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import rdata

import analysis as an
from analysis.core import columns
from analysis.core.rows import prepare_rows
from analysis.io import cells, delimited

INPUTS = Path(__file__).parent / "inputs"

CLEAN = pd.DataFrame(
    {
        "clinic": ["Zürich", "North side", "Zürich", "East"],
        "score": [1.5, -0.25, 1234.5, 10.0],
        "treated": [1, 0, 0, 1],
    }
)
ROWS = "Zürich,1.5,1\nNorth side,-0.25,0\nZürich,1234.5,0\nEast,10.0,1\n"
TEXT = "clinic,score,treated\n" + ROWS


def read_content(tmp_path, content, name="visits.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return an.read_table(tmp_path / name, **options)


def to_list(column):
    return [None if pd.isna(value) else value for value in column]


def assert_clean(table):
    assert table.to_dict("list") == CLEAN.to_dict("list")


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace(",", "\t"),
        TEXT.replace(",", "|"),
        TEXT.replace(",", ", "),
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        TEXT.replace("1234.5", '"1,234.5"'),
        TEXT.replace("North side", '"North side"').replace(",", "  "),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\n\n,,\n"),
        TEXT.replace("\n", ",\n"),
        TEXT.replace("-0.25", "−0.25"),
        TEXT.replace("-0.25", "(0.25)"),
        TEXT.replace("1.5", "$1.50"),
        TEXT.replace("1.5", "１．５").replace("ü", "u\u0308", 1),
        "Subject,S01,left\nDate,2020-01-01,am\n\n" + TEXT,
        "# exported, by a tool, version two\n" + TEXT,
        "Visits, spring 2020\n\n" + TEXT + "\nSource: the registry\n",
        "Visits,,\n,,\n" + TEXT,
        "sep=;\n" + TEXT.replace(",", ";"),
        "clinic,score,treated\n,(points),\n" + ROWS,
        TEXT.replace("East", "clinic,score,treated\nEast"),
        "Details,Values,\n" + TEXT,
        TEXT + "Total,1245.75,2\n",
        TEXT + "Source: the registry,,\n",
    ],
)
def test_a_text_file_as_people_save_it_gives_the_clean_table(tmp_path, content):
    assert_clean(read_content(tmp_path, content))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("v.XLSX", lambda path: CLEAN.to_excel(path, index=False, engine="openpyxl")),
        ("v.xlsx", lambda path: CLEAN.to_excel(path, index=False, startrow=3, startcol=2)),
        ("v.xlsx", lambda path: CLEAN.astype(str).to_excel(path, index=False)),
        ("v.dta", lambda path: CLEAN.to_stata(path, write_index=False, version=118)),
        ("v.sav", lambda path: pyreadstat.write_sav(CLEAN, str(path))),
        ("v.parquet", lambda path: CLEAN.set_index("clinic").to_parquet(path)),
        ("v.feather", CLEAN.to_feather),
        ("v.xpt", lambda path: pyreadstat.write_xport(CLEAN, str(path))),
        ("v.sas7bdat", lambda path: pyreadstat.write_sas7bdat(CLEAN, str(path))),
        *(
            (f"v.csv.{end}", lambda path: CLEAN.to_csv(path, index=False))
            for end in ("gz", "bz2", "xz", "zip")
        ),
        ("v.rds", lambda path: rdata.write_rds(path, CLEAN.astype({"clinic": object}))),
        ("v.RData", lambda path: rdata.write_rda(path, {"v": CLEAN.astype({"clinic": object})})),
    ],
)
def test_each_format_gives_the_clean_table(tmp_path, name, write):
    write(tmp_path / name)
    assert_clean(an.read_table(tmp_path / name))


def test_numbers_survive_a_round_trip_to_the_last_bit(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500), "n": 1})
    for options in ({}, {"sep": ";", "decimal": ","}):
        assert read_content(tmp_path, table.to_csv(index=False, **options)).x.equals(table.x)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["7%", "12.5%", "0"], [0.07, 0.125, 0]),
        (["1", ".", "NA", "3"], [1, None, None, 3]),
        (["None", "Low", "NA"], ["None", "Low", None]),
        (["TRUE", "false"], [True, False]),
        (["007", "7"], ["007", "7"]),
        (["12345678901234567", "12345678901234568"], ["12345678901234567", "12345678901234568"]),
        (["East", "east", "East", "EAST."], ["East"] * 4),
        (["HOUSE"] * 11 + ["house"] * 9, ["HOUSE"] * 11 + ["house"] * 9),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", "1.0", "2.50", "2.5"], [1, 1, 2.5, 2.5]),
        (["$5", "€5"], ["$5", "€5"]),
        (["(1)", "(2)"], ["(1)", "(2)"]),
        (["None", "?"], ["None", "?"]),
        (["1", "#DIV/0!"], [1, None]),
        (['"-0,25"', '"1,5"'], [-0.25, 1.5]),
        (["2024-01-31", "NA"], [pd.Timestamp("2024-01-31"), None]),
        (["31 Jan 2024"], [pd.Timestamp("2024-01-31")]),
        (["31.01.2024 9:30"], [pd.Timestamp("2024-01-31 09:30")]),
        (["1/31/2024", "2/1/2024"], [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01")]),
        (["01/02/2024"], ["01/02/2024"]),
        (['"two\nlines"', "b"], ["two\nlines", "b"]),
        (["AA", "Aa", "aa", "k7Q", "k7q"], ["AA", "Aa", "aa", "k7Q", "k7q"]),
    ],
)
def test_cells_keep_their_meaning(tmp_path, texts, expected):
    column = read_content(tmp_path, "n,x\n" + "".join(f"1,{cell}\n" for cell in texts)).x
    assert to_list(column) == expected


def test_row_names_of_r_do_not_shift_the_columns(tmp_path):
    for options in ({}, {"sep": "\t", "index_label": False}, {"sep": " ", "index_label": False}):
        assert_clean(read_content(tmp_path, CLEAN.to_csv(**options)).drop(columns="column_1"))
    assert_clean(
        read_content(
            tmp_path, "clinic;score;treated\n" + ROWS.replace("\n", ",\n").replace(",", ";")
        )
    )


def test_a_last_row_with_missing_values_is_not_taken_for_a_note(tmp_path):
    assert len(read_content(tmp_path, TEXT + "West,,\nSouth side,,\n")) == 6


@pytest.mark.parametrize(
    "content", [",,y\nA,u,0.1\nA,v,0.2\nB,u,0.3", "i,,g,y\na,b,c,d\ne,f,g,h\nw,x,y,z"]
)
def test_a_header_with_gaps_does_not_give_way_to_the_first_row(tmp_path, content):
    table = read_content(tmp_path, content)
    assert (len(table), table.columns[-1]) == (3, "y")


def test_a_list_of_answers_is_not_a_number(tmp_path):
    assert read_content(tmp_path, 'x,picks\n0.5,"1,2"\n1.5,3\n').picks.tolist() == ["1,2", "3"]


def test_dates_labels_missing_codes_and_scaled_columns_from_r(reference):
    table = an.read_table(reference / "made_in_r.rds")
    assert table.day[0] == pd.Timestamp("2020-01-01") and pd.isna(table.day[2])
    assert table.z.tolist() == [-1, 0, 1]
    np.testing.assert_array_equal(columns.encode_events(table.took)[0], [1, 0, np.nan])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("x,y\n", "at least one row"),
        ("1,2\n3,4\n", "must name the columns"),
        (TEXT.replace("1.5", "1,5"), "Row 2 .* has more values"),
        (TEXT.replace("East", '"East'), "unclosed quote"),
        ('x,y\n"1,234",1\n"2,500",0\n', "'x', '1,234' could have a decimal mark"),
        ("x,y\n5%,1\n0.2,0\n", "mixes percentages"),
        ("x;y\n25,000;1,3\n950;2\n", "'x', '25,000' could have a decimal mark"),
        ('x,y\n1.234,"0,05"\n2.500,"-1,5"\n', "'x', '1.234' could have a decimal mark"),
        (TEXT + "Mean,311.4,0.5\n", r"Row 6 .* totals.*skip_rows=\[6\]"),
        (TEXT.replace("East", "Subtotal,1235.75,1\nEast"), "Row 5 .* totals"),
        ("g,a,b\n" + "u,1,2\n" * 5 + "Yhteensä,5,10\n", "Row 7 .* is the sum"),
        ("clinic,score,treated\nname,points,flag\n" + ROWS, "Row 2 .*header_row=2"),
        ("a b c\n" + "1 2 3\n" * 20 + "1 3\n", "Row 22 .* is short"),
        ('[{"x": 1, "y": 2}]', "JSON"),
        (b"\x89PNG\0\0\0", "not text"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=f"visits.csv: .*{cause}"):
        read_content(tmp_path, content)


def test_the_decimal_mark_can_be_stated(tmp_path):
    content = 'x,y\n"1,234",1\n"2,500",0\n'
    assert read_content(tmp_path, content, decimal=".").x.tolist() == [1234, 2500]
    assert read_content(tmp_path, content, decimal=",").x.tolist() == [1.234, 2.5]


def test_one_of_several_sheets_must_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "v.xlsx") as book:
        CLEAN.head(2).to_excel(book, sheet_name="pilot", index=False)
        CLEAN.to_excel(book, sheet_name="main", index=False)
    with pytest.raises(ValueError, match="'pilot', 'main'"):
        an.read_table(tmp_path / "v.xlsx")
    assert_clean(an.read_table(tmp_path / "v.xlsx", table="main"))
    assert_clean(an.read_table(tmp_path / "v.xlsx#main"))


def test_value_labels_decide_the_event_and_missing_codes_stay_missing(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"took": [1.0, 2, 1, 9], "age": [30.0, 40, 50, 90]}),
        str(tmp_path / "v.sav"),
        variable_value_labels={"took": {1: "Yes", 2: "No"}, "age": {90: "90 or more"}},
        missing_ranges={"took": [9]},
    )
    table = an.read_table(tmp_path / "v.sav")
    np.testing.assert_array_equal(columns.encode_events(table.took)[0], [1, 0, 1, np.nan])
    assert table.age.tolist() == [30, 40, 50, 90]
    assert an.read_table(tmp_path / "v.sav", labels=False).took[:2].tolist() == [1, 2]


@pytest.mark.parametrize(
    "name",
    ["v.xlsx", "v.dta", "v.sav", "v.parquet", "v.rds", "v.feather", "v.sas7bdat", "v.csv.gz"],
)
def test_a_damaged_file_is_named(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name}: It cannot be read"):
        read_content(tmp_path, TEXT, name)


def test_a_missing_large_or_misdescribed_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="table has no effect"):
        read_content(tmp_path, TEXT, table="main")
    with pytest.raises(FileNotFoundError, match="Did you mean 'visits.csv'"):
        an.read_table(tmp_path / "visit.csv")
    monkeypatch.setattr(delimited, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="the limit is 10"):
        read_content(tmp_path, TEXT)


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("repeated_labels.dta", "agree", [1, 2, 3, 4, 5, 6, 7]),
        ("multi_select.csv", "race", ["1,3", "2", "2,4", "1"]),
        ("dotted_ids.csv", "pid", ["1.1", "1.2", "1.10", "2.1"]),
        ("case_sensitive_labels.csv", "stimulus", ["HOUSE", "house", "TREE", "tree"]),
        ("total_row.csv", "dose", list(range(1, 11))),
        ("trailing_incomplete_rows.csv", "x", [1, 2, 3, None, None, None]),
        ("bracketed_cells.csv", "keys", ["['left']", "['right']", "['left']"]),
        ("hash_header.csv", "# of children", ["3+", "1", "2"]),
        ("qualtrics.csv", "price", [0, 1, 2, 3, 4, 5]),
        ("qualtrics.csv", "buy", [1, 1, 1, 0, 0, 0]),
        ("merged_cells.xlsx", "clinic", ["North"] * 3 + ["South"] * 3),
        ("numeric_header.xlsx", "2020", [3, 4]),
        ("compressed.csv.gz", "x", [1, 2]),
        ("integer64.rds", "id", [3_000_000_000, None, -1]),
        ("integer64.rds", "index", ["ann", "bo", "cy"]),
    ],
)
def test_a_researchers_file_keeps_its_rows_and_values(name, column, expected):
    assert to_list(an.read_table(INPUTS / name)[column]) == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("multi_select_thousands.csv", r"'income', '25,000'.*decimal='.' \(-p decimal .\)"),
        ("unbalanced_quotes.tsv", "Line 2 has a stray or unclosed quote"),
        ("records.jsonl", "The format .jsonl is not supported"),
    ],
)
def test_a_researchers_file_is_refused_with_its_cause(name, cause):
    with pytest.raises(ValueError, match=cause):
        an.read_table(INPUTS / name)


def test_the_advised_option_settles_a_refusal():
    table = an.read_table(INPUTS / "multi_select_thousands.csv", decimal=".")
    assert (table.income[0], table.reasons[0]) == (25_000, "1,3")
    assert an.read_table(INPUTS / "unbalanced_quotes.tsv", quote="").id.tolist() == [1, 2, 3, 4]


def test_stata_columns_keep_their_types(tmp_path):
    age = an.read_table(INPUTS / "integer_missing.dta").age
    assert (age.dtype, age.isna().sum()) == (float, 1)
    assert 2.3 in set(an.read_table(INPUTS / "float32.dta").grade)
    years = pd.DataFrame({"year": pd.to_datetime(["2019", "2020"])})
    years.to_stata(tmp_path / "v.dta", convert_dates={"year": "ty"})
    assert an.read_table(tmp_path / "v.dta").year.tolist() == [2019, 2020]


def test_an_old_stata_file_opens(outside_file):
    path = outside_file("angrist_lavy_final5.dta")
    expected = pd.read_stata(path).select_dtypes("number")
    np.testing.assert_allclose(an.read_table(path)[expected.columns], expected.astype(float), 1e-7)


def test_long_identifiers_with_a_missing_value_stay_distinct(tmp_path):
    pq.write_table(pa.table({"id": [2**60, 2**60 + 1, None]}), tmp_path / "v.parquet")
    assert an.read_table(tmp_path / "v.parquet").id.nunique() == 2


def test_a_sheet_may_mix_stored_and_typed_numbers(tmp_path):
    table = pd.DataFrame({"x": [1.234, "(1.5)", 2], "y": [1.234, "2,5", 3]})
    table.to_excel(tmp_path / "v.xlsx", index=False)
    assert an.read_table(tmp_path / "v.xlsx").x.tolist() == [1.234, -1.5, 2]
    assert an.read_table(tmp_path / "v.xlsx", decimal=",").y.tolist() == [1.234, 2.5, 3]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("n,m\n5,6\nn,x\n1,2\n", {"header_row": 3}, [2]),
        ("n,x\n1,2\n3,4\n5,6\n", {"skip_rows": [3]}, [2, 6]),
        ("n,x\na,1\nb,2\nTotal,3\n", {"keep_all_rows": True}, [1, 2, 3]),
        ("n:x\n1:2\n", {"separator": ":"}, [2]),
        ("n,x\n1,'a,b'\n", {"quote": "'"}, ["a,b"]),
        ('n,x\n1,"a\nb,c"\n', {"quote": '"'}, ["a\nb,c"]),
        ("n,x\n1,Омск\n".encode("cp1251"), {"encoding": "cp1251"}, ["Омск"]),
        ('n,x\n1,"1,5"\n', {"decimal": ","}, [1.5]),
        ("n,x\n1,-99.0\n1,refused\n1,2\n", {"missing": [-99, "refused"]}, [None, None, 2]),
        ("n,x\n9,9\n", {"missing": {"N": 9}}, [9]),
        ("n,x\n1,NA\n1,07\n", {"types": {"x": "text"}}, ["NA", "07"]),
        ("n,x\n1,1.1\n1,1.10\n", {"types": {"x": "number"}}, [1.1, 1.1]),
        ("n,x\n1,TREE\n1,tree\n", {"types": {"x": "lowercase"}}, ["tree", "tree"]),
        ("n,x\n1,01/02/2024\n", {"types": {"x": "dmy"}}, [pd.Timestamp("2024-02-01")]),
    ],
)
def test_an_option_overrides_each_inference(tmp_path, content, options, expected):
    assert to_list(read_content(tmp_path, content, **options).x) == expected


def test_a_file_may_have_no_header(tmp_path):
    assert read_content(tmp_path, "1,2\n3,4\n", header_row=0).column_2.tolist() == [2, 4]


def test_missing_codes_and_types_apply_to_a_stata_file(tmp_path):
    table = pd.DataFrame({"took": [1, 2, -99], "site": [1, 2, 2], "day": "2024-01-31"})
    labels = {"took": {1: "Yes", 2: "No"}, "site": {1: "North", 2: "South"}}
    table.to_stata(tmp_path / "v.dta", value_labels=labels)
    table = an.read_table(tmp_path / "v.dta", missing=-99, types={"site": "number", "day": "ymd"})
    assert to_list(table.took) == ["Yes", "No", None]
    assert (table.site.tolist(), table.day[0]) == ([1, 2, 2], pd.Timestamp("2024-01-31"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"types": {"scor": "text"}}, "Did you mean 'score'"),
        ({"types": {"score": "numbr"}}, "Did you mean 'number'"),
        ({"types": {"clinic": "number"}}, "holds 'Zürich'"),
        ({"encoding": "ascii"}, "cannot decode"),
        ({"header_row": 9}, "past the last row"),
        ({"skip_rows": 2}, "a list of rows"),
        ({"labels": False}, "no effect on a text file"),
    ],
)
def test_an_invalid_option_is_named(tmp_path, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        read_content(tmp_path, TEXT, **options)


FILTER_TEXT = (
    "id,age,test site,day\n1,17,a,2024-01-01\n2,30,b,2024-02-01\n3,,b,\n4,45,,2024-03-01\n"
)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("18 <= age < 40", [2]),
        ("age != 30", [1, 4]),
        ("not Age > 18", [1]),
        ("age > 40 or `test site` == 'b'", [2, 3, 4]),
        ("test_site not in ['a'] and id > -1", [2, 3]),
        ("day >= '2024-02-01'", [2, 4]),
    ],
)
def test_a_filter_keeps_the_rows_in_which_it_is_true(tmp_path, where, expected):
    assert read_content(tmp_path, FILTER_TEXT, where=where).id.tolist() == expected


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("age.mean() > 1", "neither a column nor a value"),
        ("(age > 1) & (id > 1)", "not a comparison"),
        ("age = 1", "=="),
        ("agee > 1", "Did you mean 'age'"),
        ("test_site != 'A'", "never equals 'A'. Did you mean 'a'"),
        ("test_site > 1", "must hold numbers"),
        ("age > 100", "keeps no row"),
    ],
)
def test_an_invalid_filter_is_refused(tmp_path, where, cause):
    with pytest.raises(ValueError, match=cause):
        read_content(tmp_path, FILTER_TEXT, where=where)


def test_the_notice_reaches_the_facts_of_the_rows(tmp_path):
    assert read_content(tmp_path, TEXT).attrs == {}
    content = "Visits\ng,x,unused\nEast,1%,$1\nEast,2%,$1\neast,3%,$1\nTotal,6%,$3\n"
    table = read_content(tmp_path, content)
    assert prepare_rows({"g": table.g, "x": table.x}).report.get_facts()["File"] == (
        "Rows left out (above the header): 1. Rows left out (totals): 6. "
        "Column 'g': variants merged with the usual spelling (cells: 1). "
        "Column 'x': '1%' is read as 0.01"
    )


def test_an_error_about_a_column_repeats_its_notice():
    with pytest.raises(ValueError, match="must hold numbers.*-p decimal ,"):
        columns.to_floats(an.read_table(INPUTS / "multi_select.csv").race)


def test_too_many_rows_are_refused_before_the_text_is_held(tmp_path):
    path = tmp_path / "v.csv.gz"
    path.write_bytes(gzip.compress(b"1,2\n" * 10**6, 1) * (cells.MAX_ROWS // 10**6 + 1))
    tracemalloc.start()
    with pytest.raises(ValueError, match="the limit is 20,000,000"):
        an.read_table(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 * cells.MAX_ROWS


def test_spelling_variants_are_found_in_each_column_of_a_wide_table(tmp_path):
    table = pd.DataFrame({"a": ["East"] * 4, "b": ["east"] * 3 + ["East."], "c": ["", *"xyz"]})
    actual = read_content(tmp_path, table.assign(d=table.a).to_csv(index=False))
    assert actual.b.tolist() == ["east"] * 4 and actual.d.tolist() == ["East"] * 4
    assert actual.attrs["notice"].count("merged") == 1
