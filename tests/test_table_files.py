"""What an output may replace, text that stays text, and files as other programs write them."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pacjax
from pacjax.tables.columns.column import Column
from pacjax.tables.columns.inferring import infer_schema
from pacjax.tables.files.reading import read_table
from pacjax.tables.files.writing import write_table
from tests.support import DATA
from tests.tables import clinics, run, succeed

NAMES = ["site", "response"]
PREDICT = "predict a.model --query t.csv --context t.csv --out"
FIT = "fit t.csv --task clinic --target level --out"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def files():
    for name in ("a.model", "other.model", "model.csv", "model.png", "locked.model"):
        shutil.copyfile(DATA / "table-regressor-v2.safetensors", name)
    for name in ("t.csv", "test.csv", "locked.csv"):
        shutil.copyfile(DATA / "table.csv", name)
    Path("notes.txt").write_text("Dear reader, hello.\nNo table here.\n")
    Path("picture.png").write_bytes(b"\x89PNG\r\n")
    for name in ("locked.model", "locked.csv"):
        Path(name).chmod(0o444)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("calibrate a.model t.csv --shots 3 --out test.csv", "is no model"),
        (f"{FIT} notes.txt", "is no model"),
        (f"{FIT} locked.model", "is write-protected"),
        (f"{PREDICT} other.model", "is a model"),
        (f"{PREDICT} model.csv", "is a model"),
        (f"{PREDICT} notes.txt", "is no table"),
        (f"{PREDICT} picture.png", "is no table"),
        (f"{PREDICT} locked.csv", "is write-protected"),
        (f"{PREDICT} new.csv --plot model.png", "is a model"),
    ],
)
def test_an_output_replaces_no_file_of_another_kind_and_no_protected_one(command, problem):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = run(command)
    assert status == 2
    assert err.startswith(f"pacjax {command.split()[0]}: {command.split()[-1]} {problem}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.usefixtures("files")
def test_an_output_replaces_its_own_kind_and_an_empty_file():
    for name in ("test.csv", "results", "results.gz", "out.parquet") * 2:
        succeed(f"{PREDICT} {name}")
    Path("empty").touch()
    for name in ("other.model", "empty"):
        pacjax.tables.load("a.model").save(name)
    with pytest.raises(ValueError, match="is no model"):
        pacjax.tables.load("a.model").save("test.csv")


TEXTS = ["+salt", "'+salt", "''=1", "-", "'-5", "-5", "@a'+b", "'tis", "it's", " =x\n'=y"]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_the_apostrophe_that_guards_a_cell_is_undone(name):
    write_table(name, pd.DataFrame({"site": "a", "+/-": TEXTS}))
    table = read_table(name, ["site", "+/-"])
    assert table.all_cells("+/-").to_pylist() == TEXTS
    # As a model has it that was fitted before the apostrophe was undone.
    stored = Column("'+/-", "text", categories={"none": 0.5, "'+salt": 0.5})
    assert stored.codes(table)[0] == 1


def test_a_suggestion_that_was_written_and_tried_is_not_made_again():
    grid = pd.DataFrame({"additive": ["+salt", "-salt", "none"]})
    history = pd.concat([grid.assign(site=i, response=[3 + i, 2, 1]) for i in range(4)])
    model = pacjax.tables.fit(history, task="site", target="response", goal="maximize", num_steps=0)
    assert model.suggest(grid, out="next.csv")["additive"].tolist() == ["+salt"]
    pd.read_csv("next.csv").assign(response=3).to_csv("tried.csv", index=False)
    assert model.suggest(grid, "tried.csv")["additive"].tolist() != ["+salt"]


@pytest.mark.parametrize("dtype", [object, "string", "category", pd.ArrowDtype(pa.string())])
@pytest.mark.parametrize("text", ["\uffff", "\ufffe"])
def test_a_character_that_xml_forbids_is_refused_in_a_workbook(dtype, text):
    with pytest.raises(ValueError, match=r"cannot hold .* Write CSV or Parquet"):
        write_table("t.xlsx", pd.DataFrame({"note": [f"a{text}"]}, dtype=dtype))


def test_no_escape_code_in_a_table_reaches_the_terminal():
    def marked(text):
        return f"{text}\x1b[2J\x9b!"

    for name, prefix in (("t", "old"), ("new", "new")):
        table = clinics(len(name), prefix, 12, 6).drop(columns="outcome").dropna()
        table[["clinic", "ward"]] = table[["clinic", "ward"]].map(marked)
        table.rename(columns=marked).to_csv(marked(name), index=False)
    roles = f"{marked('t')} --task {marked('clinic')} --target {marked('level')} --steps 0"
    printed = [
        run(f"fit {roles} --order-by {marked('visit')} --out m"),
        run(f"validate {roles} --shots 2 --folds 2"),
        run(f"explain m {marked('new')} --shots 2"),
        run(f"certify m {marked('new')} --shots 2 --tolerance 1"),
        run(f"certify m {marked('t')} --shots 2 --tolerance 1"),
    ]
    assert [result.status for result in printed] == [0, 0, 0, 0, 2]
    text = "".join(out + err for _, out, err in printed) + repr(pacjax.tables.load("m"))
    assert "level\\x1b[2J\\x9b!" in text
    assert not {"\x1b", "\x9b"} & set(text)


def feature(source):
    table = read_table(source, NAMES)
    (column,) = infer_schema(table, *NAMES).features
    return column.values(table)


@pytest.mark.parametrize("source", ["parts", "parts/0.parquet"])
def test_sparks_timestamps_reach_the_year_9999(source):
    Path("parts").mkdir()
    days = np.array(["2024-01-01", "9999-12-31"], "datetime64[D]")
    table = pa.table({"site": ["a", "b"], "end": days.astype("M8[us]"), "response": [1, 2]})
    keywords = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(table, "parts/0.parquet", **keywords)
    assert feature(source).tolist() == days.astype(float).tolist()


@pytest.mark.parametrize("source", ["lake", "lake/data"])
@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/1.commit", "metadata/1.metadata.json"]
)
def test_a_table_whose_log_tells_which_files_count_is_refused(source, log):
    for path in (Path("lake", log), Path("lake/data/0.parquet")):
        path.parent.mkdir(parents=True)
    Path("lake", log).write_text("{}")
    pd.DataFrame({"site": ["a"], "x": 1, "response": 1}).to_parquet("lake/data/0.parquet")
    with pytest.raises(ValueError, match=r"lake is a table of .* deleted rows"):
        read_table(source, NAMES)


@pytest.mark.parametrize("sites", [["007", "7", "a/b c"], [3, 2, 1]])
def test_a_folder_that_polars_partitioned(sites):
    frame = pl.DataFrame({"site": sites, "x": [0.5, 1.5, 2.5], "response": [1, 2, 3]})
    frame.write_parquet("run=1", partition_by="site")
    found = read_table("run=1", NAMES).whole.frame.sort_values("response")
    assert found.to_dict("list") == frame.to_dict(as_series=False)


def workbook(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_sheets_durations_with_a_gap_are_hours():
    hours = [1.5, 26.25, np.nan, 0.01]
    cells = ["NA" if np.isnan(value) else datetime.timedelta(hours=value) for value in hours]
    path = workbook([["site", "took", "response"], *(["a", cell, 1] for cell in cells)])
    np.testing.assert_allclose(feature(path), hours)


def test_merged_cells_have_the_value_that_they_show():
    rows = [
        ["A title"],
        ["site", "left", "right", "response"],
        ["a", 1, 2, 10],
        [None, None, 3, 20],
        [None, 4, None, 30],
        ["b", None, 5, 40],
        ["A note"],
    ]
    table = read_table(workbook(rows, ["A1:D1", "A3:A5", "B3:B4", "B5:C5", "A7:D7"]), NAMES)
    columns = ("|".join(table.text(name).to_pylist()) for name in rows[1])
    assert list(columns) == ["a|a|a|b|A note", "1|1|4||", "2|3|4|5|", "10|20|30|40|"]


def test_merged_cells_in_the_older_format():
    # Its cells A2 to A4 are merged.
    assert read_table(DATA / "merged.xls", NAMES).text("site").to_pylist() == [*"aaab"]
