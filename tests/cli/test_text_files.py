"""Text files as people save them give the clean file's result, or say what to pass."""

import csv
import gzip
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bigops as bo

pytestmark = pytest.mark.usefixtures("spark")

EXPECTED = [
    {"id": "007", "name": 'Zoë "Z", Jr', "total": 2469.0},
    {"id": "010", "name": "Al", "total": -0.5},
]
CLEAN = 'id,name,unit_price\n007,"Zoë ""Z"", Jr",1234.5\n010,Al,-0.25\n'
GERMAN = (
    'Preise;;;\r\n\r\nID; name ;Unit Price;\r\n007;"Zoë ""Z"", Jr";1.234,5;\r\n;;;\r\n'
    "010;Al;-0,25;\r\n"
)
LINES = [
    '{"id": "007", "name": "Zo\\u00eb \\"Z\\", Jr", "Unit Price": 1234.5}',
    '{"Unit Price": "-0.25", "name": "Al", "id": "010"}',
]
READABLE = {
    "bom-crlf-blank-rows.csv": ("\ufeff" + CLEAN.replace("\n", "\r\n\r\n")).encode(),
    "spaces-after-commas.csv.gz": gzip.compress(
        b'id, name, unit_price\n007, "Zo\xc3\xab ""Z"", Jr", 1234.5\n010, Al, -0.25'
    ),
    "german.csv": GERMAN.encode(),
    "sep-line.csv": 'sep=:\nid:name:unit_price\n007:"Zoë ""Z"", Jr":1 234.5\n010:Al:-.25'.encode(),
    "titles.csv": (
        "Prices, by item\nMade:,by,hand\n \n" + CLEAN.replace("1234.5", '"1,234.5"')
    ).encode(),
    "bom-crlf-blank-rows.jsonl": ("\ufeff" + "\r\n\r\n".join(LINES)).encode(),
    "array.json": ("[\n" + ",\n".join(LINES) + "\n]").encode(),
}


def scored(bigops, arguments):
    bigops(f"run double.bigops {arguments} out.jsonl --keep id,name")
    rows = map(json.loads, Path("out.jsonl").read_text("utf-8").splitlines())
    return [{key.lower(): value for key, value in row.items()} for row in rows]


@pytest.mark.parametrize("name", READABLE)
def test_a_file_that_is_not_ambiguous_needs_no_option(bigops, name):
    Path(name).write_bytes(READABLE[name])
    assert scored(bigops, name) == EXPECTED


def test_another_encoding_is_asked_for_and_the_marks_may_be_given(bigops):
    Path("in.csv").write_bytes(GERMAN.encode("windows-1252"))
    advice = "--option encoding=windows-1252"
    assert advice in bigops.fails("run double.bigops in.csv out.jsonl")
    assert scored(bigops, f"in.csv {advice} --skip-rows 1 --decimal , --thousands .") == EXPECTED


@pytest.mark.parametrize(
    ("end", "last"), [("\n", "z"), ("\r\n", "z"), ("\r\n", "z\r"), ("\r", "z\r")], ids=repr
)
def test_cells_arrive_as_written_however_late_they_come(bigops, end, last):
    notes = ["filler " * 1000] * 160 + ["a\n1,b", "c\r\nd", "e\rf", '"', "", " ", "\n\n", last]
    with open("in.csv", "w", newline="") as file:
        writer = csv.writer(file, lineterminator=end, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([("unit_price", "note"), *enumerate(notes)])
        file.write(f'168,{end}{end}169,5" nail{end}')
    bigops("run double.bigops in.csv out")
    assert pq.read_table("out").sort_by("total")["note"].to_pylist() == [*notes, None, '5" nail']


def test_late_rows_tell_the_decimal_mark_the_last_column_and_a_stray_quote(bigops):
    top = "note;unit_price;\n" + f"{'filler ' * 1000};1,500;\n" * 160
    Path("in.csv").write_text(top + "a;2,25;late\n")
    bigops("run double.bigops in.csv out")
    found = pq.read_table("out").to_pydict()
    assert found["total"] == [3] * 160 + [4.5] and found["_c2"][-1] == "late"
    for stray in 'a;1;"12" pizza', 'a;1;"open':
        Path("in.csv").write_text(f'{top}{stray}\nb;2;" x"\n')
        assert f"in the row {stray!r}" in bigops.fails("run double.bigops in.csv other")


def test_a_title_costs_no_row_of_a_file_that_is_split_between_tasks(bigops):
    Path("in.csv").write_text("Prices\nid,unit_price\n" + "".join(f"a,{n}\n" for n in range(500)))
    bigops("run double.bigops in.csv out --conf spark.sql.files.maxPartitionBytes=1000")
    assert sorted(pq.read_table("out")["total"].to_pylist()) == list(range(0, 1000, 2))


def test_each_file_of_a_folder_may_have_a_title(bigops):
    Path("in").mkdir()
    for month, price in ("May", "1,5"), ("June", "n/a"):
        Path(f"in/{month}.csv").write_text(f"{month}\nid;unit_price\n{month};{price}\n")
    bigops("run double.bigops in out -k id")
    found = pq.read_table("out").sort_by("id").to_pydict()
    assert found == {"id": ["June", "May"], "total": [None, 3]}


def test_a_long_integer_among_json_fractions_keeps_its_digits(bigops):
    rows = [{"code": 2**53 + 1, "unit_price": 1}, {"code": 0.5, "unit_price": 1.5}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    bigops("run double.bigops in.jsonl out")
    found = pq.read_table("out").to_pydict()
    assert found == {"code": [str(2**53 + 1), "0.5"], "unit_price": [1, 1.5], "total": [2, 3]}


def test_utf16_with_tabs_and_a_line_break_in_a_cell(bigops):
    Path("in.tsv").write_text('id\tname\tunit_price\n007\t"a\nb"\t2\n', "utf-16")
    found = scored(bigops, "in.tsv --option encoding=UTF-16")
    assert found == [{"id": "007", "name": "a\nb", "total": 4.0}]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("in.csv", "", "has no rows"),
        ("in.csv", "id;unit_price\na;1.500\n", "found '1.500'. Say how numbers are written"),
        ("in.csv", "id;unit_price\na;1,500\n", "found '1,500'. Say how numbers are written"),
        ("in.csv", "id;unit_price\na;2.5\nb;2,5\n", "found '2,5'. Say how numbers are written"),
        ("in.csv", "a,1,\nid,unit_price,note\nb,2,\n", "pass --skip-rows 1"),
        ("in.csv", 'id,unit_price\n"a,1\nb,2\n', "never closed"),
        ("in.csv", "id,price\na,1\n", "--input unit_price=COLUMN"),
        ("in.csv", "ID,id,unit_price\na,b,1\n", "both 'ID' and 'id'"),
        ("in.jsonl", '{"unit_price": 1}\n{"Unit_Price": 2}\n', "spelled the same in every row"),
        ("in.jsonl", '{"unit_price": 1}{"unit_price": 2}\n', "One JSON value follows another"),
        ("in.parquet", "unit_price\n1\n", "is not a Parquet file"),
        ("in.dat", "unit_price\n1\n", "--input-format"),
    ],
)
def test_what_would_be_misread_is_refused(bigops, name, text, message):
    Path(name).write_text(text)
    assert message in bigops.fails(f"run double.bigops {name} out.csv")
    assert {path.name for path in Path().iterdir()} == {"double.bigops", name}


def test_a_point_groups_digits_in_csv_only(bigops):
    Path("in.jsonl").write_text('{"unit_price": 1.234}\n{"unit_price": "1.234,5"}\n')
    assert "is for CSV" in bigops.fails("run double.bigops in.jsonl o --decimal , --thousands .")


def test_files_whose_columns_come_in_another_order_are_refused(bigops):
    Path("a.csv").write_text("unit_price,count\n1,2\n")
    Path("b.csv").write_text("count,unit_price\n1,2\n")
    assert "headers differ" in bigops.fails("run double.bigops *.csv out")


@pytest.mark.parametrize(
    ("name", "text", "causes"),
    [
        (
            "in.csv",
            "id,unit_price\na,1,5\nb\nc,ten\nd,\ne,3\n",
            ["header's 2 fields: 'a,1,5'", "header's 2 fields: 'b'", "found 'ten'"],
        ),
        (
            "in.jsonl",
            '{"unit_price": 1,}\n// note\n{"unit_price": "ten"}\n{}\n{"unit_price": 3}\n',
            ["not a JSON object", "not a JSON object: '// note'", "found 'ten'"],
        ),
    ],
    ids=["csv", "jsonl"],
)
def test_on_error_null_keeps_unreadable_rows_with_their_cause(bigops, name, text, causes):
    Path(name).write_text(text)
    summary = bigops(f"run double.bigops {name} out.jsonl --on-error null")
    assert "Wrote 5 rows" in summary and "Bad rows: 3" in summary
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [row["total"] for row in rows] == [None, None, None, None, 6.0]
    assert [row["_error"] for row in rows[3:]] == [None, None]
    for row, cause in zip(rows, causes, strict=False):
        assert cause in row["_error"]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (b'note\n\n"a\n\n""b"""\n \n5" nail\n\n\n', ""),
        (
            '\ufeffTitle\r\n\r\nnote\r\n\r\n"a\n\n""b"""\r\n\r\n5" nail'.encode("utf-16-le"),
            "--skip-rows 1 --option encoding=UTF-16LE",
        ),
    ],
    ids=["plain", "windows"],
)
def test_a_blank_line_in_the_only_column_is_a_null_row(bigops, data, options):
    text = bo.Input("note", "string")
    bo.Graph([text], {"blank": bo.is_null(text)}).save("blank.bigops")
    Path("in.csv").write_bytes(data)
    bigops(f"run blank.bigops in.csv out.jsonl {options}")
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [row["note"] for row in rows] == [None, 'a\n\n"b"', None, '5" nail']
    assert [row["blank"] for row in rows] == [True, False, True, False]


def test_json_lines_that_are_not_utf8_are_found_also_on_the_oldest_spark(bigops):
    Path("in.jsonl").write_bytes(
        b'{"unit_price": 1, "name": "Al"}\n' * 40_000 + b'{"name": "Zo\xeb"}'
    )
    assert "--option encoding=" in bigops.fails("run double.bigops in.jsonl out")
