"""The general table reader."""

import csv
import datetime
import gzip
import io
import json
import zipfile

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from official_bert.errors import BertError
from official_bert.io.tables import as_list, delimited, numbers, open_table, workbook
from official_bert.io.tables.writing import writing_csv
from tests.support import DATA, needs_shared

HEADER = ["id", "text", "label"]
ROWS = [
    ["1", "Good café, and cheap", "yes"],
    ["2", '"No", she said; twice', "no"],
    ["3", "Two lines\nin one cell", "yes"],
    ["4", "Nothing to add", "no"],
]


def as_csv(rows, **dialect):
    csv.writer(stream := io.StringIO(), **dialect).writerows(rows)
    return stream.getvalue()


def as_workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([int(cell) if cell.isdecimal() else cell or None for cell in row])
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def as_parquet(objects):
    table = pyarrow.Table.from_pylist(objects)
    pyarrow.parquet.write_table(table, stream := io.BytesIO(), row_group_size=3)
    return stream.getvalue()


def opened(tmp_path, content, name="a.csv", names=("text", "label")):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return open_table(str(path), names)


def cells(table):
    return [row.cells for row in table]


CLEAN = [HEADER, *ROWS]
TITLED = [["Reviews of 2024", "", ""], ["", "", ""], *CLEAN]
OBJECTS = [dict(zip(HEADER, [int(row[0]), *row[1:]], strict=True)) for row in ROWS]
SAVED = {
    "plain.csv": as_csv(CLEAN, lineterminator="\n"),
    "semicolons.csv": as_csv(CLEAN, delimiter=";").encode("cp1252"),
    "tabs.csv": as_csv(CLEAN, delimiter="\t"),
    "commas.tsv": as_csv(CLEAN),
    "bars.csv": as_csv(CLEAN, delimiter="|"),
    "unicode.txt": as_csv(CLEAN, delimiter="\t").encode("utf-16"),
    "mark.CSV": as_csv(CLEAN, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "hint.csv": "sep=;\r\n" + as_csv(CLEAN, delimiter=";"),
    "packed.csv.gz": gzip.compress(as_csv(CLEAN).encode()),
    "padded_title.csv": as_csv(TITLED),
    "bare_title.csv": "Reviews, 2024\nExported on Monday\n" + as_csv(CLEAN, delimiter=";"),
    "empty_rows.csv": as_csv([[], HEADER, ROWS[0], ["", " ", ""], [], *ROWS[1:], []]),
    "spare_columns.csv": as_csv([*row, "", ""] for row in CLEAN),
    "fenced.csv": f"```csv\n{as_csv(CLEAN)}```\n",
    "joined.csv": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "list.json": json.dumps(OBJECTS, indent=1),
    "rows.parquet": as_parquet(OBJECTS),
    "book.xlsx": as_workbook(Data=CLEAN),
    "cover_sheet.xlsx": as_workbook(About=[["Made in May"]], Data=TITLED),
    "misnamed_book.csv": as_workbook(Data=CLEAN),
}


@pytest.mark.parametrize("names", [("text", "label"), ()], ids=["expected", "unknown"])
@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name, names):
    table = opened(tmp_path, SAVED[name], name, names)
    assert (table.columns, cells(table)) == (HEADER, ROWS)
    assert cells(table) == ROWS  # and again


@given(
    st.lists(st.lists(st.text('ab ,;|\t"\né', max_size=8), min_size=3, max_size=3), max_size=6),
    st.sampled_from(",;"),
)
def test_any_cells_survive(tmp_path_factory, rows, delimiter):
    rows = [[f"{index}", f"x{b}", f"y{c}{a}"] for index, (a, b, c) in enumerate(rows)]
    content = as_csv([HEADER, *rows], delimiter=delimiter)
    assert cells(opened(tmp_path_factory.mktemp("any"), content)) == rows


def test_a_row_knows_the_line_that_it_starts_on(tmp_path):
    assert [row.line for row in opened(tmp_path, as_csv(TITLED))] == [4, 5, 6, 8]
    table = opened(tmp_path, as_workbook(Data=TITLED), "a.xlsx")
    assert table.where(list(table)[-1]).endswith("a.xlsx, row 7")


def test_columns_are_found_whatever_their_case_and_spaces(tmp_path):
    table = opened(tmp_path, " Review Text ,LABEL,x,X \nGood,1,2,3\n", names=["review_text"])
    assert [table.column(name) for name in ("review_text", "label", "3", "X")] == [0, 1, 2, 3]
    with pytest.raises(BertError, match="no column 'body'. It has 'Review Text', 'LABEL'"):
        table.column("body")
    with pytest.raises(BertError, match="columns 3 and 4 are both"):
        table.find("x ")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Great,1\nNot at all what I had hoped for,0\n"),
        ("a.csv", "r1,Great\nr2,Not at all what I had hoped for\n"),
        ("a.csv", "Great\nNot at all what I had hoped for\n"),
        ("a.csv", "Good, I think\nBad, I fear\n"),
        ("a.tsv", "Who is it\ttext\nIt is me\timage\nGo away\ttext\n"),
        ("a.txt", 'Good, I think\n"Bad\ntext\nvery bad"\n'),
    ],
)
def test_no_row_is_lost_from_a_file_with_no_header(tmp_path, name, content):
    table = opened(tmp_path, content, name)
    assert not table.has_header
    assert [(table.delimiter or "").join(row) for row in cells(table)] == content.splitlines()


@pytest.mark.parametrize("last", ['it ends" here', 'it ends"', "it never ends"])
def test_stray_quotes_in_a_tsv_are_text(tmp_path, last):
    rows = [['"It starts', "a"], ["it goes on", "b"], [last, "a"]]
    content = "".join("\t".join(row) + "\n" for row in [["text", "label"], *rows])
    assert cells(opened(tmp_path, content, "a.tsv")) == rows


@pytest.mark.parametrize("start", ["```csv\ntext\n", "```\n", "The table:\n\n```csv\ntext\n"])
def test_a_code_fence_around_one_column_is_no_data(tmp_path, start):
    content = start + 'Good\n"Run\n```\nls\n```"\nBad\n```\n\n'
    assert cells(opened(tmp_path, content)) == [["Good"], ["Run\n```\nls\n```"], ["Bad"]]
    with pytest.raises(BertError, match="text follows the ``` that ends the table"):
        cells(opened(tmp_path, content + "Anything else?\n"))


def test_backticks_further_down_are_a_text(tmp_path):
    assert cells(opened(tmp_path, "text\nGood\n```\n")) == [["Good"], ["```"]]


def test_one_column_may_hold_bare_commas(tmp_path):
    assert cells(opened(tmp_path, "text\nGood,cheap\nBad,dear\n")) == [["Good,cheap"], ["Bad,dear"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "text,label\nGood,1\nBad\n",
            r"a.csv, line 3: 1 column\(s\), but the table has 2",
        ),
        ("a.csv", "text,label\nGood, cheap,1\n", r"line 2: 3 column.*comma"),
        ("a.csv", 'text,label\nGood,1\n"Bad,0\nFine,1\n', 'line 3: a cell that starts with "'),
        ("a.csv", "\n,,\n", "has no rows"),
        ("a.csv", b"\x01\x00\x02\x03\x04\x05\x06\x07\x08", "is not text"),
        ("a.csv", "x," * 20_000, "16,384 columns"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n[1]\n', "line 2: expected an object"),
        ("a.jsonl", '{"text": ' + "[" * 100_000, "line 1: not valid JSON"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "not an xls workbook"),
        ("a.xlsx", SAVED["book.xlsx"][:-200], "damaged"),
        ("a.parquet", SAVED["rows.parquet"][:-200], "cannot be read as Parquet"),
        ("a.parquet", b"PAR1" + bytes(50) + SAVED["rows.parquet"][54:], "cannot be read as"),
        ("a.parquet", as_parquet([]), "has no rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(tmp_path, name, content, message):
    with pytest.raises(BertError, match=message):
        cells(opened(tmp_path, content, name))


def test_limits_of_size(tmp_path, monkeypatch):
    with pytest.raises(BertError, match="line 2: a cell is over the limit"):
        cells(opened(tmp_path, "text,label\n" + "x" * (delimited.MAX_CELL_CHARACTERS + 1) + ",1"))
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(BertError, match="unpacks to over"):
        opened(tmp_path, SAVED["book.xlsx"])


def test_a_workbook_cannot_define_entities(tmp_path):
    source, stream = zipfile.ZipFile(io.BytesIO(SAVED["book.xlsx"])), io.BytesIO()
    with zipfile.ZipFile(stream, "w") as copy:
        for name in source.namelist():
            prefix = b'<!DOCTYPE a [<!ENTITY e "x">]>' if "worksheets/" in name else b""
            copy.writestr(name, prefix + source.read(name))
    with pytest.raises(BertError, match="damaged"):
        opened(tmp_path, stream.getvalue())


def test_json_values_become_text(tmp_path):
    table = opened(tmp_path, '{"a": ["x", 1], "b": NaN}\n{"c": "cut \\ud83d", "b": true}\n')
    assert cells(table) == [['["x", 1]', "", ""], ["", "true", "cut \ufffd"]]


def test_parquet_values_become_text(tmp_path):
    first = {"a": ["x", "é"], "b": True, "c": {"day": datetime.date(2024, 5, 1)}, "d": b"x"}
    table = opened(tmp_path, as_parquet([first, {"b": False}]))
    assert cells(table) == [
        ['["x", "é"]', "true", '{"day": "2024-05-01"}', "x"],
        ["", "false", "", ""],
    ]
    assert table.where(list(table)[-1]).endswith("row 2")


@pytest.mark.parametrize(
    "text", ["text;label\nДа;1\n", '{"a": "Да", "b": 1}', '[{"a": "Да", "b": 1}]']
)
def test_a_named_encoding(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text, "cp1251")
    assert cells(open_table(str(path), ["text"], encoding="cp1251")) == [["Да", "1"]]


@pytest.mark.parametrize("inner", ";|")
def test_a_cell_may_hold_a_list_with_another_separator(tmp_path, inner):
    rows = [[text, f"a{inner}b"] for text in ("Good", "Not so good, I fear", "Bad")]
    assert cells(opened(tmp_path, as_csv(rows))) == rows


def test_lists_are_read_and_never_run():
    assert as_list('["a, b", 2]') == as_list("['a, b', 2]") == ["a, b", "2"]
    assert as_list("[NAME]") is as_list("[print(1)]") is as_list("a") is None


@pytest.mark.parametrize(
    ("column", "delimiter", "mark"),
    [
        (["1,234", "0,5"], ";", ","),
        (["1,234", "2.5"], ",", "."),
        (["1.234", "1.000,5"], ";", ","),
        (["1.234", "850"], ",", "."),
        (["1.234", "850"], ";", None),
        (["1,234", "850"], ",", None),
    ],
)
def test_the_column_settles_the_decimal_mark(column, delimiter, mark):
    assert numbers.decimal_mark(column, delimiter) == mark


def test_spellings_of_a_number():
    for cell in ("-1234.5", "−1 234,5", "-1,234.5", "-1.234,5", "-1'234.5", " -1.2345e3"):
        assert set(numbers.readings(cell).values()) == {-1234.5}
    assert not any(map(numbers.readings, ["nan", "inf", "1e99", "1,2,3", "1_000", "5%", ""]))


def test_written_text_is_never_a_formula(tmp_path):
    risky, safe = ["=1+1", " @SUM(A1)", "-2+3", "+A1", "\tx"], ["-1.5", "a=b", "é;=1"]
    with writing_csv(str(tmp_path / "a.csv")) as write_row:
        write_row(risky + safe)
    with open(tmp_path / "a.csv", encoding="utf-8-sig", newline="") as stream:
        assert list(csv.reader(stream)) == [[f"'{cell}" for cell in risky] + safe]


@needs_shared
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("glue/MRPC/dev.tsv", 408),
        ("glue/QNLI/dev.tsv", 5463),
        ("glue/STS-B/test.tsv", 1379),
        ("glue/CoLA/dev.tsv", 1043),
        ("goemotions/dev.tsv", 5426),
        ("swag/val.csv", 91),
        ("cnn_dailymail/train_sample.csv", 100),
    ],
)
def test_public_files_have_all_their_rows(name, count):
    assert len(cells(open_table(str(DATA / name)))) == count
