"""The forms that a table comes in, what a user can state about it, and silent misreads."""

import gzip
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pacjax.cli.flags import with_flags
from pacjax.tables.columns import numbers
from pacjax.tables.columns.inferring import infer_schema
from pacjax.tables.files import delimited, excel, frames, reading
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.reading import read_table
from pacjax.tables.files.writing import require_table_output, write_table
from pacjax.tables.model.predictions import joined
from tests.test_tables import CLEAN, NAMES, TYPED, assert_clean, encoded

FRAME = TYPED.assign(site=["007", "7", "NA"])


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(text, names=NAMES, role="table", **dialect):
    with open("t.csv", "wb") as file:
        file.write(text.encode(dialect.get("encoding", "utf-8")))
    return read_table("t.csv", names, Dialect(**dialect), role=role)


def column(*cells):
    return "site,c,response\n" + "".join(f'a,"{cell}",1\n' for cell in cells)


def values(table, schema=None):
    return (schema or infer_schema(table, *NAMES)).features[0].values(table).tolist()


def zipped(**members):
    with zipfile.ZipFile("t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return "t.zip"


def test_compressed_files_and_standard_input(tmp_path, monkeypatch):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(read_table("t.csv.gz", NAMES))
    assert_clean(read_table(zipped(t_csv=CLEAN, **{"mac/_t_csv": "hidden"}), NAMES))
    assert_clean(read_table(zipped(t_parquet=FRAME.to_parquet()), NAMES))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert_clean(read_table("-", NAMES))
    write_table("out.tsv.gz", FRAME)
    assert pd.read_csv("out.tsv.gz", sep="\t")["dose"].tolist() == [1.5, 2.5, 0.25]


def test_archives_that_cannot_be_used_are_named(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"several files \('a.csv', 'b.csv'\)"):
        read_table(zipped(a_csv=CLEAN, b_csv=CLEAN), NAMES)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-20])
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read_table("t.csv.gz", NAMES)
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode() * 99))
    for path in ("t.csv.gz", zipped(t_csv=CLEAN * 99)):
        with pytest.raises(ValueError, match="when unpacked"):
            read_table(path, NAMES)


def test_arrow_polars_and_a_folder_of_parquet_files(tmp_path):
    assert_clean(read_table(pa.Table.from_pandas(FRAME), NAMES))
    polars = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    assert_clean(read_table(polars, NAMES))
    assert_clean(read_table(polars.with_columns(pl.col("group").cast(pl.Categorical)), NAMES))
    FRAME.to_parquet("whole", partition_cols=["site"])
    (tmp_path / "whole/_SUCCESS").touch()
    assert_clean(read_table("whole", NAMES))
    FRAME[:2].to_parquet("digits", partition_cols=["site"])
    assert read_table("digits", NAMES).levels("site").texts == ["007", "7"]
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="no Parquet files"):
        read_table("empty", NAMES)


def test_long_ids_with_a_gap_are_not_rounded():
    ids = pa.table({"id": [2**60 + 1, None], "x": [1, 2]})
    assert read_table(ids, []).levels("id").texts == [str(2**60 + 1), ""]


def test_thousands_of_empty_columns_are_padding():
    assert_clean(table(CLEAN.replace("\n", "," * 5000 + "\n")))
    write_table("t.xlsx", FRAME)
    book = openpyxl.load_workbook("t.xlsx")
    for row in range(1, 5):
        book.active.cell(row, 16_384, " ")
    book.save("t.xlsx")
    assert_clean(read_table("t.xlsx", NAMES))


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["12%", "7.5 %", "-3%", "n/a"], [0.12, 0.075, -0.03, np.nan]),
        (["$1,200", "$900", "-$5"], [1200, 900, -5]),
        (["$1,200.50", "$ 3"], [1200.5, 3]),
        (["1.200,50 €", "3 €"], [1200.5, 3]),
    ],
)
def test_a_whole_column_of_shares_or_amounts(cells, wanted):
    np.testing.assert_allclose(values(table(column(*cells))), wanted)


def test_a_later_table_must_be_in_the_same_unit():
    shares, dollars, plain = (
        infer_schema(table(column(*cells)), *NAMES)
        for cells in (["1%", "2%"], ["$1", "$2"], ["1", "2"])
    )
    assert values(table(column("3")), dollars) == values(table(column("$3")), plain) == [3]
    for schema, cell in ((shares, "3"), (plain, "3%"), (dollars, "£3")):
        with pytest.raises(ValueError, match="may be in another unit"):
            values(table(column(cell)), schema)


@pytest.mark.parametrize(
    ("text", "keyword", "value", "wanted"),
    [
        ("site:c:response\na:2:1\n", "separator", ":", 2),
        ("site;c;response\na;1.234;1\n", "decimal", ",", 1234),
        ("site;c;response\na;1,234;1\n", "decimal", ",", 1.234),
        ("site;c;response\na;1.234;1\n", "decimal", ".", 1.234),
        (column("02/01/1970"), "date_format", "%d/%m/%Y", 1),
        (column("02/01/1970"), "date_format", "%m/%d/%Y", 31),
        (column("Feb-70"), "date_format", "%b-%y", 31),
    ],
)
def test_what_is_refused_names_the_keyword_that_settles_it(text, keyword, value, wanted):
    with pytest.raises(ValueError, match=f"`{keyword}"):
        values(table(text))
    assert values(table(text, **{keyword: value})) == [wanted]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_stated(encoding):
    assert_clean(table(CLEAN, encoding=encoding))
    with pytest.raises(ValueError, match=r"not UTF-8 text\. Pass its `encoding`"):
        read_table("t.csv", NAMES)


@pytest.mark.parametrize(
    "wrong", [{"encoding": "zlib"}, {"separator": "ab"}, {"decimal": ";"}, {"date_format": "d/m/y"}]
)
def test_a_statement_that_means_nothing_is_refused(wrong):
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}="):
        Dialect(**wrong)


def test_a_model_remembers_a_stated_date_format_and_still_takes_iso_dates():
    schema = infer_schema(table(column("700102", "700105"), date_format="%y%m%d"), *NAMES)
    for cell in ("700103", "1970-01-03"):
        assert values(table(column(cell)), schema) == [2]


def test_columns_that_differ_in_case_never_stand_for_each_other():
    schema = infer_schema(table("site,t,T,response\na,1,5,1\nb,3,9,2\n"), *NAMES)
    assert schema.group_query(table("SITE,t,T\na,3,5\n", schema.names)).x.tolist() == [[-2, 1]]
    with pytest.raises(ValueError, match=r"no column 't'\. It differs from 'T'"):
        schema.group_query(table("site,T\na,5\n", schema.names))
    later = table("site,t,T,response\na,1,9,1\na,3,5,2\n", schema.names)
    assert schema.ordered_by(later, "t").order_by.name == "t"
    schema = infer_schema(table("site,Response,response\na,1,1\nb,3,2\n"), *NAMES)
    with pytest.raises(ValueError, match="no column 'Response'"):
        schema.group_query(table("site,response\na,5\n", schema.names))


def test_a_row_that_is_left_out_still_settles_the_order_of_dates():
    text = "site,c,response\na,02/01/1970,1\nb,01/13/1970,\nsee the notes,for more,\n"
    whole = table(text)
    assert values(whole.keep(np.array([True, False, False])), infer_schema(whole, *NAMES)) == [31]


def workbook(stored):
    """Its second dose is a formula, with this XML for a value."""
    write_table("t.xlsx", FRAME)
    book = openpyxl.load_workbook("t.xlsx")
    book.active["C3"] = "=C2+1"
    book.save("t.xlsx")
    with zipfile.ZipFile("t.xlsx") as old, zipfile.ZipFile("new.xlsx", "w") as new:
        for name in old.namelist():
            head, found, tail = old.read(name).decode().partition('<c r="C3"')
            cell = found and found + stored.format(f="<f>C2+1</f>") + tail[tail.index("</c>") :]
            new.writestr(name, head + cell)
    return read_table("new.xlsx", NAMES)


@pytest.mark.parametrize("stored", [">{f}<v/>", ">{f}<v>0</v>"])
def test_a_formula_without_a_stored_value_is_refused_if_it_is_needed(stored):
    with pytest.raises(ValueError, match="row 3, column 'dose': a formula has no stored value"):
        encoded(workbook(stored))
    assert len(encoded(workbook(stored), exclude=["dose"]).y) == 3


def test_a_formula_with_a_stored_value_is_read_even_if_that_is_empty():
    assert_clean(workbook(">{f}<v>2.5</v>"))
    assert encoded(workbook(' t="str">{f}<v></v>')).x[:, 2].tolist() == [0, 1, 0]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", ""])
@pytest.mark.parametrize("cell", ["x", '"a,""b"""', '"two\nlines"', ' "c"', "", '5" or 6"'])
def test_both_parsers_of_text_give_the_same_cells_and_lines(monkeypatch, cell, end):
    text = (end or "\n").join(["Title", "site,c,response", f"a,{cell},1", "", ",,", "b,y,2"]) + end
    fast = table(text)
    monkeypatch.setattr(delimited, "_regular_columns", lambda *_: None)
    slow = table(text)
    assert fast.text("c") == slow.text("c")
    assert fast.first(np.array([False, True])) == slow.first(np.array([False, True]))


def test_a_wide_table_is_searched_once_for_its_decimal_mark_and_not_fragmented(
    monkeypatch, recwarn
):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (4, 150))).add_prefix("c")
    searches, search = [], numbers._marks_in
    monkeypatch.setattr(numbers, "_marks_in", lambda table: searches.append(1) or search(table))
    text = pd.concat([FRAME[NAMES], frame[:3]], axis=1).to_csv(index=False, float_format="%.3f")
    np.testing.assert_allclose(values(table(text)), frame["c0"][:3], atol=1e-3)
    assert searches == [1]
    joined(pd.concat([frame[[name]] for name in frame], axis=1), {"mean": np.zeros(4)})
    assert not recwarn.list


def test_a_command_names_flags_where_the_library_names_keywords():
    message = "Pass `order_by='my day'`, `rows_coincide=True` or `num_steps`, but not `fit`."
    wanted = "Pass --order-by 'my day', --rows-coincide or --steps, but not `fit`."
    assert with_flags(message, {"order_by", "rows_coincide", "steps"}) == wanted


def test_other_rows_of_a_query_do_not_turn_a_decimal_point_into_thousands(tmp_path):
    def doses(text, **stated):
        (tmp_path / "q.tsv").write_text(f"task\tdose\n{text}")
        table = read_table("q.tsv", ["task", "dose"], Dialect(**stated), role="query")
        return numbers.to_numbers(table, "dose", "").values.tolist()

    assert doses("a\t1.234\n") == [1.234]
    with pytest.raises(ValueError, match=r"'1\.234' could have a decimal mark"):
        doses("a\t1.234\nb\t2,5\n")
    assert doses("a\t1.234\nb\t2,5\n", decimal=",") == [1234, 2.5]
    assert doses("a\t1.234,5\nb\t2,5\n") == [1234.5, 2.5]


def test_no_output_goes_into_a_folder_that_is_read_as_a_table(tmp_path):
    (tmp_path / "parts").mkdir()
    with pytest.raises(ValueError, match="Choose a name outside it"):
        require_table_output("parts/0.parquet", None, "parts/")
    require_table_output("parts.parquet", "parts")


@pytest.mark.parametrize("source", ["parts", "parts/0.parquet"])
def test_a_repeated_text_counts_towards_parquets_limit(tmp_path, monkeypatch, source):
    (tmp_path / "parts").mkdir()
    pd.DataFrame({"note": ["x" * 1000] * 1000}).to_parquet("parts/0.parquet")
    monkeypatch.setattr(frames, "MAX_UNPACKED_BYTES", 10**5)
    with pytest.raises(ValueError, match="over the limit of 4 GB"):
        read_table(source, ["note"])


def test_a_sheet_is_refused_as_soon_as_it_has_too_many_cells(monkeypatch):
    FRAME.to_excel("t.xlsx", index=False)
    monkeypatch.setattr(excel, "MAX_CELLS", FRAME.size)
    assert len(read_table("t.xlsx", NAMES)) == len(FRAME)
    monkeypatch.setattr(excel, "MAX_CELLS", FRAME.size - 1)
    with pytest.raises(ValueError, match="is over the limit of"):
        read_table("t.xlsx", NAMES)


def test_a_damaged_or_oversized_archive_of_lzma(tmp_path, monkeypatch):
    with zipfile.ZipFile("t.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("t.csv", CLEAN * 100)
    content = (tmp_path / "t.zip").read_bytes()
    (tmp_path / "t.zip").write_bytes(content[:44] + b"\xff" * 20 + content[64:])
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read_table("t.zip", NAMES)
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="over the limit of 1 GB when unpacked"):
        read_table("t.zip", NAMES)


def test_utf_16_without_a_mark_is_told_to_name_its_encoding(tmp_path):
    (tmp_path / "t.csv").write_text("task,dose\na,1\n", "utf-16-le")
    with pytest.raises(ValueError, match="Pass its `encoding`"):
        read_table("t.csv", ["task"])
    assert len(read_table("t.csv", ["task"], Dialect(encoding="utf-16-le"))) == 1
