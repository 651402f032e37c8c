from decimal import Decimal
from math import inf, nan

from pyspark.sql import functions as F

from bigops.cli.cells import Cells, parse_columns
from bigops.cli.notation import Notation
from bigops.core.types import TensorType

BAD = "a message"
PLAIN, GERMAN, FRENCH = Notation(), Notation(",", "."), Notation(",", " ")
CASES = {
    (PLAIN, "float64", ()): {
        " 1.5\xa0": 1.5,
        "-.5E1": -5.0,
        "-inf": -inf,
        "NaN": nan,
        " ": None,
        "True": 1.0,
        **dict.fromkeys(["1d", "0x10", "1,5", "1,234.5", "-", "$1", "1 2"], BAD),
        **dict.fromkeys(["n/a", " NA ", "#N/A", "NULL", "None", "<NA>", "\\N", "?"]),
        "\u22122": -2.0,
    },
    (PLAIN, "int64", ()): {
        "007": 7,
        "9007199254740993": 2**53 + 1,
        "12.0": 12,
        "1970-02-01": 31,
        "1970-01-01 00:01:01.5": 61,
        "1970-01-01T02:00:00+01:00": 3600,
        "1970-02-30": BAD,
        **dict.fromkeys(["1.5", "9223372036854775808", "9007199254740993.0", "nan"], BAD),
    },
    (PLAIN, "uint64", ()): {"18446744073709551615": Decimal(2**64 - 1), "1.5": BAD},
    (PLAIN, "bool", ()): {"TRUE": True, " no": False, "0": False, "2": BAD},
    (GERMAN, "float64", ()): {"1.234,5": 1234.5, "1.500": 1500.0, "1.5": BAD, "0.500": BAD},
    (FRENCH, "float64", ()): {"1\u202f234,5": 1234.5, "12 34": BAD},
    (Notation(doubt=True), "float64", ()): {"1.500": BAD, "0.500": 0.5, "1.50": 1.5},
    (PLAIN, "float64", (None,)): {
        "[1, 2.5]": [1.0, 2.5],
        '[NaN, -Infinity, "NaN"]': [nan, -inf, nan],
        "3": [3.0],
        "": None,
        "N/A": None,
        **dict.fromkeys(["[1, 2", "[1 2]", "[1] [2]", "[1]]", '[1, "x"]'], BAD),
    },
    (GERMAN, "float64", (None,)): {"[1.234, 2]": [1.234, 2.0], "1.234": [1234.0]},
    (PLAIN, "string", (None,)): {'["a.b", "007"]': ["a.b", "007"]},
}


def test_a_cell_gives_its_value_or_a_message(spark):
    cells = [(str(i), cell) for i, cases in enumerate(CASES.values()) for cell in cases]
    df = spark.createDataFrame(cells, "kind string, cell string")
    kinds = []
    for i, (notation, dtype, shape) in enumerate(CASES):
        column = Cells("cell", "cell", TensorType(dtype, shape))
        df, values, problems = parse_columns(df, df, [column], notation, f"_{i}")
        kinds.append(F.struct(F.expr(values[column]), F.coalesce(*problems)))
    found = {}
    for kind, cell, *results in df.select("kind", "cell", *kinds).collect():
        value, problem = results[int(kind)]
        assert problem is None or problem.startswith("Column 'cell': expected ")
        found[kind, cell] = repr(BAD if problem else value)
    expected = [repr(value) for cases in CASES.values() for value in cases.values()]
    assert found == dict(zip(cells, expected, strict=True))
