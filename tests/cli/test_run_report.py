from pathlib import Path

import pytest

import bigops as bo

pytestmark = pytest.mark.usefixtures("spark")

ROWS = """\
id,city,age,income
1,Paris,30,1
2,paris,,1
3,Lima,,
4,,40,1
5,Oslo,40,
Total,Oslo,110,3
"""


def test_it_says_what_made_outputs_null_which_categories_are_new_and_notes_a_total(bigops):
    city, age, income = (
        bo.Input("city", "string"),
        *(bo.Input(n, "float64") for n in ("age", "income")),
    )
    y = bo.lookup(city, ["Paris", "Oslo"], [1.0, 2.0], 0.0) + age + bo.fill_null(income, 0.0)
    bo.Graph([city, age, income], {"y": y}).save("model.bigops")
    Path("in.csv").write_text(ROWS)
    assert bigops("run model.bigops in.csv out.csv -k id").splitlines()[1:] == [
        "Null outputs: 3 rows (50.0%), for missing values in 'age' (2), 'city' (1). "
        "If the model takes NaN for a missing number, pass --missing nan.",
        "Categories that the model has never seen: 2 rows of 'city', such as "
        "'Lima', 'paris' (it knows 'Paris').",
        "The last row is labelled 'Total', and was scored like any other. "
        "If it is a total, remove it.",
    ]
    assert Path("out.csv").read_text() == "id,y\n1,32.0\n2,\n3,\n4,\n5,42.0\nTotal,115.0\n"


def test_spaces_round_a_known_category_do_not_hide_it_and_stay_in_the_kept_cell(bigops):
    city, kind = bo.Input("city", "string"), bo.Input("kind", "string")
    y = bo.cond(
        kind == "flat",
        lambda: bo.lookup(city, ["Oslo", " Oslo", " Málaga"], [1, 2, 3], 0),
        lambda: 9,
    )
    bo.Graph([city, kind], {"y": y}).save("model.bigops")
    rows = ["Oslo,flat ,1", " Oslo,flat,2", "Ma\u0301laga,flat,3", "Oslo ,flat,0", "Oslo,hut,9"]
    Path("in.csv").write_text("\n".join(["city,kind", *(row[:-2] for row in rows)]), "utf-8")
    bigops("run model.bigops in.csv out.csv")
    assert Path("out.csv").read_text("utf-8").splitlines()[1:] == rows


def test_a_mark_is_a_missing_category_unless_the_model_knows_it(bigops):
    country = bo.Input("country", "string")
    y = bo.lookup(bo.fill_null(country, "unknown"), ["NA", "unknown"], [1, 2], 0)
    bo.Graph([country], {"y": y}, missing="nan").save("model.bigops")
    rows = ["NA,1", " NA,1", "n/a,2", " ,2", "NO,0"]
    Path("in.csv").write_text("\n".join(["country,id", *rows]))
    bigops("run model.bigops in.csv out.csv --keep country")
    assert Path("out.csv").read_text().splitlines()[1:] == rows


def test_there_is_nothing_to_say_of_clean_rows(bigops):
    Path("in.csv").write_text("shop,unit_price\nTotal,1\nShell,2\n")
    assert len(bigops("run double.bigops in.csv out.csv").splitlines()) == 1


def test_with_missing_nan_a_blank_cell_among_gathered_columns_is_no_null(bigops):
    x = bo.Input("x", "float32", (2,))
    bo.Graph([x], {"y": bo.sum(bo.where(bo.isnan(x), 10.0, x))}).save("impute.bigops")
    Path("in.csv").write_text("a,b\n1,\n")
    assert "Null" not in bigops("run impute.bigops in.csv out.csv -i x=a:b --missing nan")
    assert Path("out.csv").read_text() == "a,b,y\n1,,11.0\n"
