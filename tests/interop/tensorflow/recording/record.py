"""Writes ``recorded.zip``: small models, with TensorFlow's answer for each row alone.

    pip install tensorflow-cpu tf-keras && python record.py [ZIP [NAME_PATTERN]]

Each folder in it has ``model.pb`` or ``saved_model/``, and ``rows.json``. A row's outputs are
null there if TensorFlow raised on it.
"""

import json
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import control
import models
import numpy as np
import operators
import tensorflow as tf
from kinds import CASES, rows_for

ARCHIVE = Path(__file__).resolve().parent.with_name("recorded.zip")
assert control and models and operators  # Importing them adds their cases.


def plain(tensor):
    array = np.asarray(tensor)
    if array.dtype.kind in "OS":
        return {"dtype": "O", "shape": array.shape, "flat": [t.decode() for t in array.flat]}
    flat = (
        [float(f"{v:.7g}") for v in array.flat] if array.dtype == "f4" else array.ravel().tolist()
    )
    return {"dtype": array.dtype.name, "shape": array.shape, "flat": flat}


def record(case, folder):
    tf.keras.utils.set_random_seed(0)
    names, run = case.export(case, folder)
    rows = []
    for row in rows_for(case):
        try:
            outputs = {name: plain(found) for name, found in run(*(x[None] for x in row)).items()}
        except tf.errors.OpError as error:
            print("   ", error.message.strip().splitlines()[-2:][0][:150])
            outputs = None
        inputs = {name: plain(tf.constant(x)) for name, x in zip(names, row, strict=True)}
        rows.append({"inputs": inputs, "outputs": outputs})
    (folder / "rows.json").write_text(json.dumps(rows, separators=(",", ":")))


def main(target=ARCHIVE, pattern=""):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_LZMA) as archive:
        for name, case in CASES.items():
            if re.search(pattern, name):
                print(name)
                with tempfile.TemporaryDirectory() as scratch:
                    record(case, folder := Path(scratch))
                    for file in sorted(folder.rglob("*")):
                        if file.is_file() and file.name not in (
                            "fingerprint.pb",
                            "keras_metadata.pb",
                        ):
                            entry = zipfile.ZipInfo(f"{name}/{file.relative_to(folder)}")
                            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_LZMA)


if __name__ == "__main__":
    main(*sys.argv[1:])
