import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import orc

import bigops as bo
from bigops.spark.session import spark_version

pytestmark = pytest.mark.usefixtures("spark")


def test_orc_is_read_and_written(bigops):
    orc.write_table(pa.table({"id": ["007"], "unit_price": [1.5]}), "in.orc")
    bigops("run double.bigops in.orc out.orc")
    (part,) = Path("out.orc").glob("part-*")
    assert orc.read_table(part).to_pylist() == [{"id": "007", "unit_price": 1.5, "total": 3.0}]
    bigops("run double.bigops in.orc out.orc --overwrite")


def test_a_folder_of_images_gives_a_row_for_each_even_if_it_is_empty(bigops):
    images = pytest.importorskip("PIL.Image")
    file = bo.Input("file", "bytes")
    bo.Graph([file], {"red": bo.decode_image(file)[0, 0, 0]}).save("red.bigops")
    Path("in/cats").mkdir(parents=True)
    for name, red in ("a 1.png", 10), ("cats/b.PNG", 20):
        images.fromarray(np.full((2, 3, 3), red, "uint8")).save(Path("in", name))
    Path("in/cut off.jpg").touch()
    Path("in/labels.csv").write_text("file,label\n")
    said = bigops("run red.bigops in out.jsonl --on-error null")
    assert "Passed over 1 other file, such as" in said and "Bad rows: 1," in said
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert list(rows[0]) == ["path", "red", "_error"]
    found = {row["path"].rpartition("/in/")[2]: row["red"] for row in rows}
    assert len(rows) == 3 and found == {"a 1.png": 10, "cats/b.PNG": 20, "cut off.jpg": None}


def test_a_cameras_underscore_loses_no_photo(bigops, spark):
    file = bo.Input("file", "bytes")
    bo.Graph([file], {"blank": bo.is_null(file)}).save("blank.bigops")
    Path("in/day [1]").mkdir(parents=True)
    for name in "a.png", "day [1]/_DSC0001.PNG", "day [1]/._DSC0001.PNG":
        Path("in", name).write_bytes(b"pixels")
    if spark_version(spark) >= (4, 3):
        assert "Wrote 2 rows" in bigops("run blank.bigops in out.csv")
    else:
        assert "'day [1]/_DSC0001.PNG' of" in bigops.fails("run blank.bigops in out.csv")


def test_a_damaged_image_is_named(bigops):
    images = pytest.importorskip("PIL.Image")
    file = bo.Input("file", "bytes")
    bo.Graph([file], {"red": bo.decode_image(file)[0, 0, 0]}).save("red.bigops")
    Path("in").mkdir()
    images.fromarray(np.zeros((2, 3, 3), "uint8")).save("in/whole.png")
    Path("in/torn.png").write_bytes(Path("in/whole.png").read_bytes()[:20])
    said = bigops.fails("run red.bigops in out.csv --keep length")
    assert "/in/torn.png: decode_image: " in said and "--on-error null" in said
    assert not Path("out.csv").exists()
