"""Reading tables as people save them, and writing predictions."""

import csv

import numpy as np
import pytest

from pacjax.tables import reading
from pacjax.tables.reading import read_table
from pacjax.tables.schema import Grouped, infer_schema
from pacjax.tables.seen import Seen
from pacjax.tables.writing import write_table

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
    "dates": CLEAN.replace("2024-01-15", "15/01/2024")
    .replace("2024-02-16", "16/02/2024")
    .replace("2024-03-17", "17/03/2024"),
}


@pytest.fixture
def table(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", ["site", "response"])

    return read


def encoded(table, **keywords):
    return infer_schema(table, "site", "response", **keywords).group(table)


@pytest.mark.parametrize("text", [CLEAN, *SAVED.values()], ids=["clean", *SAVED])
def test_a_file_as_people_save_it_gives_the_clean_result(table, text):
    names, rows, _ = encoded(table(text))
    assert list(names) == ["007", "7", "NA"]
    assert rows.x.tolist() == [[-32, 0, 1, 0], [0, 1, 0, 1], [30, -1.25, 0, 1]]
    assert rows.y.tolist() == [0, 1190.25, -14]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.5", "NaN"), r"line 3 \(task '7'\), column 'dose'.*missing"),
        (CLEAN.replace("10.25", ""), r"line 2 \(task '007'\), column 'response'.*missing"),
        (CLEAN.replace("2.5", "about 2"), "'about 2' is not a plain number"),
        (CLEAN.replace("2.5", "1e99"), "over the limit"),
        (CLEAN.replace("response", "respons"), "Did you mean 'respons'"),
        (CLEAN.replace("high", "high, very"), "line 3: 6 cells"),
        (CLEAN.replace("dose", "group"), "2 columns named"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        ("site,day,response\na,01/02/2024,1\n", "day first or month first"),
        ("site;dose;response\na;1.234;1\n", "thousands separator"),
        ("site,dose,response\na,1,yes\n", "must hold numbers"),
        ("site,dose,response\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(table, text, message):
    with pytest.raises(ValueError, match=message):
        encoded(table(text))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_a_table_past_a_limit_is_refused(table, monkeypatch, limit):
    monkeypatch.setattr(reading, limit, 2)
    with pytest.raises(ValueError, match="over the limit"):
        table(CLEAN)


def test_an_unseen_category_is_the_average_and_is_counted(table, caplog):
    schema = infer_schema(table(CLEAN), "site", "response")
    x = schema.group(table(CLEAN.replace("café", "new").replace("high", "HIGH"))).rows.x
    np.testing.assert_allclose(x[:, 2:], [[1 / 3, 2 / 3], [0, 1], [0, 1]])
    assert "1 rows have a 'group' unseen in training ('new')" in caplog.text


def test_training_settles_a_querys_dates_and_disputes_its_numbers(table):
    training = table(
        "site\tday\tdose\tresponse\na\t25/03/2024\t1.200\t2,5\nb\t27/03/2024\t950\t3\n"
    )
    schema = infer_schema(training, "site", "response")
    query = schema.group(table("site;day;dose\na;03/04/2024;1.200\n"), targets=False)
    assert query.rows.x.tolist() == [[8, 125]]
    with pytest.raises(ValueError, match="decimal mark or a thousands separator"):
        schema.group(table("site,day,dose\na,03/04/2024,1.200\n"), targets=False)


def test_a_column_constant_up_to_rounding_is_ignored_and_far_values_are_counted(table, caplog):
    training = table("site,c,d,response\na,0.3,1,1\nb,0.30000000000000004,2,2\n")
    schema = infer_schema(training, "site", "response")
    query = schema.group(table("site,c,d\na,0.301,100\n"), targets=False)
    assert query.rows.x.tolist() == [[0, 98.5]]
    assert "1 rows have a 'd' far outside its range in training, first on line 2" in caplog.text


def test_a_code_for_missing_among_the_targets_is_pointed_out(table, caplog):
    encoded(
        table("site,day,response\n" + "a,9999-12-31,1\na,2024-01-01,2\n" * 20 + "a,2024-01-01,-999")
    )
    assert "'response' has 1 extreme values, first '-999' on line 42" in caplog.text


def test_order_by_sorts_each_tasks_rows(table):
    text = "site,time,response\na,10,0\nb,1,0\na,9,0\n"
    assert encoded(table(text), order_by="time").places.tolist() == [2, 0, 1]


def test_text_that_a_spreadsheet_would_run_stays_text(table, tmp_path):
    write_table(tmp_path / "out.csv", table("site,mean\n=1+1,-2\n"), {"mean": np.array([0.5])})
    written = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert written == [["site", "mean_input", "mean"], ["'=1+1", "-2", "0.5"]]


@pytest.mark.parametrize(
    ("path", "task", "target", "features"),
    [
        ("radon/radon.csv", "county", "log.radon", ["basement", "uranium"]),
        ("computer_survey/computer_survey.csv", "respondent", "rating", None),
    ],
)
def test_discrete_rows_that_repeat_by_chance_are_not_taken_for_seen_tasks(
    real_data, path, task, target, features
):
    table = read_table(real_data / path, [task, target])
    names, rows, _ = infer_schema(table, task, target, features).group(table)

    def seen(ids):
        return Seen.of(Grouped(names[ids], rows.take(ids), None))

    known, new = np.arange(0, len(names), 2), np.arange(1, len(names), 2)
    assert not seen(known).same_rows(seen(new)).any()
    assert seen(known).same_rows(seen(known)).all()
