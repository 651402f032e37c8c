import pytest

from bigops.cli.columns import select
from bigops.core.errors import BigOpsError

PRESENT = ["ID", "Unit Price", "a,b", "p1", "p2", "p10", "x y", "x_y", "Area (m2)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,unit_price", ["ID", "Unit Price"]),
        ("a,b", ["a,b"]),
        ("p1:p10", ["p1", "p2", "p10"]),
        ("p?", ["p1", "p2"]),
        ("x y", ["x y"]),
        ("Area__m2_", ["Area (m2)"]),
    ],
)
def test_columns_are_found_as_people_type_them(text, expected):
    assert select(text, PRESENT, "to keep", "") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("Unit Prize", "Did you mean 'Unit Price'"), ("p2:p1", "no column 'p2:p1' to keep")],
)
def test_what_names_no_column_is_refused(text, message):
    with pytest.raises(BigOpsError, match=message):
        select(text, PRESENT, "to keep", "")
