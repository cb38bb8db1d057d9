"""Reading tables as people save them, and writing predictions."""

import csv
import datetime
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pacjax.tables.columns.inferring import infer_schema
from pacjax.tables.columns.suspects import without_totals
from pacjax.tables.files import excel, frames, reading
from pacjax.tables.files import table as limits
from pacjax.tables.files.reading import read_table
from pacjax.tables.files.writing import write_table
from pacjax.tables.model.predictions import joined

CLEAN = """site,day,dose,group,response
007,2024-01-15,1.5,café,10.25
7,2024-02-16,2.5,high,1200.5
NA,2024-03-17,0.25,high,-3.75
"""
SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header": CLEAN.replace("site,day,dose", " Site , DAY,Dose"),
    "title": "Trial results, spring\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "accent": CLEAN.replace("é", "e\u0301"),
    "order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "wrapped header": CLEAN.replace("site,day,", 'site,"day\n",'),
    "footnote": CLEAN + "\nSource: the trial's own records\n",
    "compact dates": re.sub(r"2024-(..)-", r"2024\1", CLEAN),
    "month first": re.sub(r"2024-(..)-(..)", r"\1/\2/24 12:00 AM", CLEAN),
    "named months": CLEAN.replace("2024-01-15", '"Monday, January 15th, 2024"')
    .replace("2024-02-16", "16-FEB-24")
    .replace("2024-03-17", "2024-03-17T02:00:00+02:00"),
    "dates": CLEAN.replace("2024-01-15", "15/01/2024")
    .replace("2024-02-16", "16/02/2024")
    .replace("2024-03-17", "17/03/2024"),
}


NAMES = ["site", "response"]
TYPED = pd.DataFrame(
    {
        "site": ["007", 7.0, "NA"],
        "day": [datetime.date(2024, month, 14 + month) for month in (1, 2, 3)],
        "dose": [1.5, 2.5, 0.25],
        "group": pd.Categorical(["café", "high", "high"], ["unused", "high", "café"]),
        "response": [10.25, 1200.5, -3.75],
    }
)


@pytest.fixture
def table(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", NAMES)

    return read


def encoded(table, **keywords):
    return infer_schema(table, *NAMES, **keywords).group(table)


def assert_clean(table):
    grouped = encoded(table)
    assert list(grouped.names) == ["007", "7", "NA"]
    assert grouped.x.tolist() == [[-32, 0, 1, 0], [0, 1, 0, 1], [30, -1.25, 0, 1]]
    assert grouped.y.tolist() == [0, 1190.25, -14]


@pytest.mark.parametrize("text", [CLEAN, *SAVED.values()], ids=["clean", *SAVED])
def test_a_file_as_people_save_it_gives_the_clean_result(table, text):
    assert_clean(table(text))


def test_frames_and_parquet_give_the_clean_result(tmp_path):
    assert_clean(read_table(TYPED, NAMES))
    frame = TYPED.assign(
        site=["007", "7", "NA"],
        day=pd.to_datetime(TYPED["day"], utc=True).dt.tz_convert("+09:00"),
        dose=TYPED["dose"].astype("float32"),
    )
    for stored in (frame.set_index("site"), frame.assign(day=TYPED["day"]).set_axis([9, 9, 2])):
        assert_clean(read_table(stored, NAMES))
        stored.to_parquet(tmp_path / "t.parquet")
        assert_clean(read_table(tmp_path / "t.parquet", NAMES))


def test_a_workbook_is_searched_for_the_one_sheet_with_the_columns(tmp_path):
    def book(**sheets):
        with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
            pd.DataFrame({"About": ["a site's response"]}).to_excel(writer, sheet_name="Notes")
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
        return tmp_path / "t.xlsx"

    assert_clean(read_table(book(Data=TYPED), NAMES))
    path = book(Spring=TYPED.assign(dose=[1, "two", 3]), Autumn=TYPED)
    assert_clean(read_table(f"{path}#autumn", NAMES))
    for suffix, message in (
        ("", "several sheets: 'Spring', 'Autumn'"),
        ("#Autum", "Did you mean 'Autumn'"),
        ("#Spring", r"t.xlsx#Spring, row 5 \(task '7'\), column 'dose': 'two'"),
    ):
        with pytest.raises(ValueError, match=message):
            encoded(read_table(f"{path}{suffix}", NAMES))


def test_a_stored_number_is_never_taken_for_thousands(table):
    schema = infer_schema(table("site;dose;response\na;1,5;1\nb;2,5;2\n"), *NAMES)
    query = read_table(pd.DataFrame({"site": "a", "dose": [2.125, "n/a"]}), NAMES)
    assert schema.group_query(query).x.tolist() == [[0.125], [0]]


@pytest.mark.parametrize(
    "times",
    [
        ["1:30", "02:00:00", "03:15"],
        [datetime.time(1, 30), datetime.time(2), datetime.time(3, 15)],
        pd.to_timedelta([90, 120, 195], "min"),
    ],
)
def test_times_of_day_and_durations_are_hours(times):
    frame = pd.DataFrame({"site": "a", "time": times, "response": 1})
    assert encoded(read_table(frame, NAMES)).x.tolist() == [[-0.5], [0], [1.25]]


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls", "t.parquet"])
def test_a_file_that_is_not_what_its_name_says_is_named(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ValueError, match=f"{name} cannot be read as"):
        read_table(tmp_path / name, NAMES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.5", "about 2"), r"line 3 \(task '7'\), column 'dose': 'about 2' is not"),
        (CLEAN.replace("10.25", "high"), "column 'response': 'high' is not a plain number"),
        (CLEAN.replace("2.5", "1e99"), "over the limit"),
        (CLEAN.replace("\n7,", "\n,"), "line 3, column 'site': '' is missing"),
        (CLEAN.replace("2024-02-16", "today"), "'today' is not a date"),
        ("site,month,response\na,Mar-24,1\n", "line 2 .*'Mar-24' is not a date of a known form"),
        ("site,share,response\na,#5,1\n", "'#5' is not a plain number. Save the column without"),
        (CLEAN.replace("02-16", "02-30"), "'2024-02-30' is not a date"),
        (CLEAN.replace("response", "respons"), "Did you mean 'respons'"),
        ("Title, of, many, words\nsites;x;responses\na;1,5;2,5\n", "Did you mean 'sites'"),
        (CLEAN.replace("high", "high, very"), "line 3: 6 cells"),
        (CLEAN.replace("2.5,", ""), "line 3: 4 cells under a header of 5"),
        (CLEAN.replace("2.5", "<1.0"), "line 3 .*'<1.0' is censored.* Write the limit"),
        (CLEAN.replace("2.5", "\u2265 9"), "is censored"),
        (CLEAN.replace("-3.75", "ND"), "'response': 'ND' is censored"),
        (CLEAN.replace("007", "7.0"), "a task '7.0' and '7'. Spell them alike"),
        (CLEAN.replace("007", "7.00"), "a task '7.00' and '7'"),
        (CLEAN.replace("007", "na"), "a task 'na' and 'NA'"),
        (CLEAN.replace("café", '"café'), "line 2: unexpected end"),
        (CLEAN.replace("dose", "group"), "2 columns named"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        ("site,day,response\na,01/02/2024,1\n", "day first or month first"),
        ("site,day,response\na,13/02/2024,1\na,02/13/2024,1\n", "not a date like"),
        ("site;dose;response\na;1.234;1\n", "thousands separator"),
        ("site,dose,response\na,1,yes\n", "needs two classes"),
        ("site,dose,response\na,1,\n", "No row of .* has a value for the target"),
        ("site,dose,response\na,1,2024-01-01\n", "holds dates"),
        (
            "site,dose,response\n" + "".join(f"a,1,c{i}\n" for i in range(999)),
            "limit of .* classes",
        ),
        ("site,c,response\n" + "".join(f"a,c{i},1\n" for i in range(5001)) * 2, "5,000 categories"),
        ("site,dose,response\n", "no rows"),
        ("", "is empty"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_is_wrong_or_ambiguous_is_named(table, text, message):
    with pytest.raises(ValueError, match=message):
        encoded(table(text))


@pytest.mark.parametrize(
    ("module", "limit", "names"),
    [
        *((limits, f"MAX_{what}", "csv parquet xlsx") for what in ("ROWS", "COLUMNS", "CELLS")),
        (reading, "MAX_BYTES", "csv"),
        (excel, "MAX_UNPACKED_BYTES", "xlsx"),
        (frames, "MAX_UNPACKED_BYTES", "parquet"),
    ],
)
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit, names):
    monkeypatch.setattr(module, limit, 2)
    for path in (tmp_path / f"t.{name}" for name in names.split()):
        write_table(path, TYPED)
        with pytest.raises(ValueError, match="over the limit"):
            read_table(path, NAMES)


def test_missing_features_are_filled_and_marked_and_rows_without_a_target_left_out(table, caplog):
    text = "site,dose,group,response\na,1,x,1\na,n/a,x,2\nb,5,,3\nb,2,y,4\nb,99,z,NA\nc,99,z,\n"
    grouped = encoded(table(text))
    wanted = [[-1, 0, 1, 0, 0], [0, 1, 1, 0, 0], [3, 0, 2 / 3, 1 / 3, 1], [0, 0, 0, 1, 0]]
    np.testing.assert_allclose(grouped.x, wanted)
    assert (grouped.rows_left_out, grouped.tasks_left_out) == (2, 1)
    for count in (
        "1 row with 'dose' missing (first at line 3; some read 'n/a'), filled with the training "
        "median, 2.",
        "1 row with 'group' missing (first at line 4), filled with the average category.",
        "2 rows with 'response' missing (first at line 6; some read 'NA'), left out.",
    ):
        assert count in caplog.text


def test_an_unseen_category_is_the_average_and_is_counted(table, caplog):
    schema = infer_schema(table(CLEAN), *NAMES)
    x = schema.group(table(CLEAN.replace("café", "new").replace("high", "HIGH"))).x
    np.testing.assert_allclose(x[:, 2:], [[1 / 3, 2 / 3], [0, 1], [0, 1]])
    assert "1 row with a 'group' unseen in training ('new')" in caplog.text


def test_another_letter_case_is_another_category_if_training_tells_cases_apart(table):
    schema = infer_schema(table("site,gene,response\na,AA,1\na,Aa,2\n"), *NAMES)
    assert schema.group_query(table("site,gene\na,aa\n")).x.tolist() == [[0.5, 0.5]]


def test_months_are_dates_and_words_that_start_like_one_are_not(table):
    text = "site,month,race,response\na,01/2024,Marathon 2023,1\na,2/2024,Decathlon 2024,2\n"
    assert encoded(table(text)).x.tolist() == [[-15.5, 0, 1], [15.5, 1, 0]]


def test_a_spreadsheets_sums_are_left_out_and_named(table, caplog):
    assert_clean(without_totals(table(CLEAN + "Total,,4.25,,1207\n"), "site"))
    assert "left out ('Total'; first at line 5)" in caplog.text
    sites = ["a", "a", "a Total", "b Total", "mean", "mean", "Grand Total"]
    kept = without_totals(read_table(pd.DataFrame({"site": sites}), NAMES), "site")
    assert kept.text("site").to_pylist() == ["a", "a", "b Total", "mean", "mean"]


@pytest.mark.parametrize(
    ("labels", "kind", "classes"),
    [
        (["no", "yes", "None"], None, ["no", "None", "yes"]),
        (["TRUE", "false", "NA", "True"], None, ["False", "True"]),
        ([True, False, None], None, ["False", "True"]),
        (pd.Categorical([10, 2, 2]), None, ["2", "10"]),
        ([1.0, 0.0, np.nan], "classification", ["0", "1"]),
        (["1.0", "0.0", "NA"], "classification", ["0", "1"]),
        ([1, 0], None, []),
        (["true", "false"], "regression", []),
    ],
)
def test_the_target_decides_the_kind_unless_it_is_stated(labels, kind, classes):
    frame = read_table(pd.DataFrame({"site": "a", "x": 1, "response": labels}), NAMES)
    schema = infer_schema(frame, *NAMES, kind=kind)
    assert list(schema.target.categories) == classes
    assert not classes or set(schema.group(frame).y) == set(range(len(classes)))


def test_training_settles_a_querys_dates_and_disputes_its_numbers(table):
    training = "site\tday\tdose\tresponse\na\t25/03/2024\t1.200\t2,5\nb\t27/03/2024\t950\t3\n"
    schema = infer_schema(table(training), *NAMES)
    assert schema.group_query(table("site;day;dose\na;03/04/2024;1.200\n")).x.tolist() == [[8, 125]]
    with pytest.raises(ValueError, match="decimal mark or a thousands separator"):
        schema.group_query(table("site,day,dose\na,03/04/2024,1.200\n"))
    with pytest.raises(ValueError, match="decimal mark or a thousands separator"):
        infer_schema(table(CLEAN), *NAMES, ["dose"]).group_query(table("site;dose\na;1,200\n"))


def test_a_column_constant_up_to_rounding_is_ignored_and_far_values_are_counted(table, caplog):
    schema = infer_schema(
        table("site,c,d,response\na,0.3,1,1\nb,0.30000000000000004,2,2\n"), *NAMES
    )
    assert schema.group_query(table("site,c,d\na,0.301,100\n")).x.tolist() == [[0, 98.5]]
    assert "1 row with a 'd' far outside its range in training, first at line 2" in caplog.text


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "warning"),
    [
        ("item_id", [*range(5)] * 12, "If it holds codes, name it in `categorical`"),
        ("level", ["BLQ"] * 58 + ["1.5", "2"], "'BLQ' is censored"),
        ("level", ["<LOD"] * 58 + ["1.5", "2"], "numbers or dates ('2', '1.5') among words"),
        ("dose", [f"{i % 10} mg" for i in range(60)], "'dose' is read as categories"),
        ("age", [f"{i % 10} years" for i in range(60)], "'age' is read as categories"),
        ("cost", [f"CHF {i % 10}.50" for i in range(60)], "'cost' is read as categories"),
        ("room", [f"Lab {i % 10}" for i in range(60)], ""),
        ("dose", [1, 2] * 29 + [1, -999], "1 extreme value, first '-999' at position 59"),
        ("side", ["left", "Left.", "right"] * 20, "both 'left' and 'Left.'"),
        ("region", ["EU", "NA"] * 30, "has 'NA' as a category"),
        ("site", ["a"] * 59 + ["Total"], "a task named 'Total', at position 59"),
        ("response", [0, 1] * 30, "pass `kind='classification'`"),
        ("n", [*range(5)] * 12, ""),
        ("day", range(60), ""),
        ("price", RANDOM.integers(1000, 99_000, 60), ""),
        ("age", RANDOM.integers(20, 80, 60), ""),
    ],
)
def test_what_may_be_a_mistake_is_pointed_out(caplog, name, values, warning):
    columns = {"site": np.repeat(range(12), 5), "x": 1, "response": np.linspace(0, 1, 60)}
    infer_schema(read_table(pd.DataFrame(columns | {name: values}), NAMES), *NAMES)
    assert len(caplog.messages) == bool(warning)
    assert warning in caplog.text


def with_column(values):
    response = np.linspace(0, 1, len(values))
    sites = np.arange(len(values)) // 12
    return read_table(pd.DataFrame({"site": sites, "c": values, "response": response}), NAMES)


@pytest.mark.parametrize(
    "levels",
    [
        "0|1|2|3+",
        "<18|18-24|65+",
        "<18|18-24|25-34|35-44|65+",
        "1|2|3|4|>=5",
        "1|2|\u2265 3",
        "0|1|2|3|4|5 or more",
        "8|9|10|11|10-19|20 to 29",
        "0|0.5|1|Over 1",
        "0|1|2+|refused",
        "<$10,000|$10,000\u2013$19,999|$20,000+",
        "<5%|5-10%|>10%",
        "(0, 5]|(5, 10]",
        "|".join(f"{age}-{age + 4} years" for age in range(0, 50, 5)) + "|50 years and over",
    ],
)
def test_a_few_levels_with_ranges_among_them_are_categories(caplog, levels):
    levels = levels.split("|")
    (column,) = infer_schema(with_column(levels * 12), *NAMES).features
    assert sorted(column.categories) == sorted(levels)
    assert caplog.messages == []


def test_a_rare_range_is_found_in_a_long_column():
    values = [0, "3+", *[0, 1, 2] * 7000]
    (column,) = infer_schema(with_column(values), *NAMES).features
    assert list(column.categories) == ["0", "1", "2", "3+"]


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        ([*map(str, range(20))] * 9 + ["<0.5"], "<0.5"),
        ([*map(str, range(20))] * 9 + ["many"], "many"),
        (["0.7", "1.2", "34", "<0.5"], "<0.5"),
        (["0", "1", "2"] * 9 + ["three"], "three"),
        (["12%", "15%"] * 9 + ["12"], "12"),
        (["$1,200", "$900"] * 9 + ["\u20ac5"], "\u20ac5"),
        ([f">{i}" for i in range(40)], ">0"),
    ],
)
def test_measurements_with_a_fault_are_not_taken_for_ranges(values, fault):
    with pytest.raises(ValueError, match=re.escape(f"column 'c': {fault!r}")):
        infer_schema(with_column(values), *NAMES)


def test_signs_and_exponents_make_no_range():
    (column,) = infer_schema(with_column(["-1", "+1", "1e-3"] * 9), *NAMES).features
    assert column.kind == "number"


def test_a_later_table_without_the_range_is_read_as_the_same_categories(table, caplog):
    schema = infer_schema(with_column(["0", "1", "2", "3+"] * 3), *NAMES)
    for query in (table("site,c\na,2.0\na,0\n"), with_column([2, 0]), with_column([2.0, 0.0])):
        assert schema.group_query(query).x.tolist() == [[0, 0, 1, 0], [1, 0, 0, 0]]
    assert caplog.messages == []
    assert schema.group_query(with_column([4])).x.tolist() == [[0.25] * 4]
    assert "'c' unseen in training ('4')" in caplog.text


def test_a_target_with_ranges_is_classified(table):
    schema = infer_schema(table("site,x,response\na,1,0\na,2,1\nb,1,2+\n"), *NAMES)
    assert list(schema.target.categories) == ["0", "1", "2+"]


def test_order_by_sorts_each_tasks_rows_and_leaves_out_those_without_a_time(table):
    text = "site,time,response\na,10,1\nb,1,2\na,9,3\na,,4\n"
    assert encoded(table(text), order_by="time").y.tolist() == [1, -1, 0]


def test_a_time_column_that_is_no_feature_is_still_read_as_in_training(table):
    training = table("site,day,x,response\na,25/03/2024,1,0\n")
    schema = infer_schema(training, *NAMES, exclude=["day"], order_by="day")
    later = table("site,day,x,response\na,01/04/2024,1,1\na,02/03/2024,1,2\n")
    assert schema.group(later).y.tolist() == [2, 1]


def test_ones_and_zeros_stand_for_the_booleans_of_training(table):
    schema = infer_schema(table("site,x,response\na,1,TRUE\na,2,FALSE\n"), *NAMES)
    assert schema.group(table("site,x,response\na,1,1.0\na,2,0\n")).y.tolist() == [1, 0]


FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(1)", "\t=1", "#N/A", "007", "-2", "-"]


def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path):
    cells = pd.DataFrame({"=A1": FORMULAS, "mean": -2, "mean_input": 2**60})
    for name in ("out.csv", "out.xlsx", "out.parquet"):
        write_table(tmp_path / name, frame := joined(cells, {"mean": np.full(len(cells), -0.5)}))
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=A1", "mean_input_input", "mean_input", "mean"]
    assert [row[0] for row in rows] == [f"'{text}" for text in FORMULAS[:5]] + FORMULAS[5:]
    assert rows[0][1:] == ["-2", str(2**60), "-0.5"]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(c.value, c.data_type) for c in sheet["A"]] == [(t, "s") for t in ["=A1", *FORMULAS]]
    assert [cell.value for cell in sheet[2]][1:] == [-2, str(2**60), -0.5]
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx", "t.parquet"])
def test_what_is_written_reads_back(tmp_path, name):
    write_table(tmp_path / name, TYPED)
    assert_clean(read_table(tmp_path / name, NAMES))


def test_text_that_no_sheet_holds_is_refused_and_the_earlier_file_kept(tmp_path):
    (tmp_path / "out.xlsx").write_text("earlier")
    with pytest.raises(ValueError, match=r"cannot hold 'a\\x1b' in column 'note'"):
        write_table(tmp_path / "out.xlsx", pd.DataFrame({"note": ["a\x1b"]}))
    assert (tmp_path / "out.xlsx").read_text() == "earlier"
