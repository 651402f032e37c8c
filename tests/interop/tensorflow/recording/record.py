"""Writes ``recorded.zip``: small models, with TensorFlow's answer for each row alone.

    pip install tensorflow-cpu tf-keras && python record.py [ZIP [NAME_PATTERN]]

Each folder in it has ``model.pb`` or ``saved_model/``, and ``rows.json``. A row's outputs are
null there if TensorFlow raised on it. With a pattern, the other cases keep their recordings.
"""

import json
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import control
import features
import models
import numpy as np
import operators
import tensorflow as tf
import texts
from kinds import CASES, rows_for

ARCHIVE = Path(__file__).resolve().parent.with_name("recorded.zip")
assert control and features and models and operators and texts  # Importing them adds their cases.


def plain(tensor):
    array = np.asarray(tensor, object if isinstance(tensor, bytes) else None)
    if array.dtype.kind in "OS":
        flat = [text.decode(errors="surrogateescape") for text in array.astype(object).flat]
        return {"dtype": "O", "shape": array.shape, "flat": flat}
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


def recorded_files(case):
    with tempfile.TemporaryDirectory() as scratch:
        record(case, folder := Path(scratch))
        for file in sorted(folder.rglob("*")):
            if file.is_file() and file.name not in ("fingerprint.pb", "keras_metadata.pb"):
                yield file.relative_to(folder), file.read_bytes()


def main(target=ARCHIVE, pattern=""):
    chosen, files = [name for name in CASES if re.search(pattern, name)], {}
    if Path(target).exists():
        with zipfile.ZipFile(target) as old:
            kept = CASES.keys() - chosen
            files = {name: old.read(name) for name in old.namelist() if name.split("/")[0] in kept}
    for name in chosen:
        print(name)
        files |= {f"{name}/{file}": data for file, data in recorded_files(CASES[name])}
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_LZMA)


if __name__ == "__main__":
    main(*sys.argv[1:])
