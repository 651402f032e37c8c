"""Each sample was written by `run` after two epochs, by the bigops that had that format."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import bigops as bo
from bigops.optim import LBFGS, Adam
from bigops.training import checkpoints
from bigops.training.checkpoints import CheckpointFile, TrainingState
from bigops.training.history import History
from bigops.training.slots import Layout, Slot

SAMPLES = Path(__file__).with_name("samples")
OPTIMIZERS = {"adam": Adam(0.1), "lbfgs": LBFGS()}


def run(spark, optimizer, epochs, start=1.0, **options):
    word, x = bo.Input("word", "int64"), bo.Input("x", "float64")
    table = bo.Parameter(start * np.float32([[0, 1], [2, -1], [5, 5], [1, 1]]))
    scale, shift = bo.Parameter(start * 0.5), bo.Parameter(np.float32([start, 0]))
    y = bo.cast(bo.sum(bo.tanh(table[word] + shift)), "float64") * scale * x
    df = spark.sql("VALUES (0, 1D, 2D), (1, 2D, -1D), (3, 3D, 1D) AS t(word, x, label)")
    graph = bo.Graph([word, x], {"y": y})
    return bo.fit(graph, df.coalesce(1), optimizer=OPTIMIZERS[optimizer], epochs=epochs, **options)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_checkpoint_of_each_format_resumes(spark, tmp_path, optimizer):
    whole, rows = run(spark, optimizer, 3), {"word": [0, 1, 3], "x": [1, 1, 1]}
    for version in range(1, checkpoints.VERSION + 1):
        path = shutil.copy(SAMPLES / f"{optimizer}-{version}.npz", tmp_path)
        # The first two formats cannot tell other starting weights, which show that they are read.
        resumed = run(spark, optimizer, 3, start=7.0 if version < 3 else 1.0, checkpoint=path)
        np.testing.assert_allclose(resumed.history["loss"], whole.history["loss"], rtol=1e-4)
        np.testing.assert_allclose(resumed.run(rows)["y"], whole.run(rows)["y"], rtol=1e-4)


SETTINGS = {"seed": 0}
LAYOUT = Layout([np.zeros((9, 1), np.float32)], tables=[0], one_vector=False)


def progress(ids=(2, 4)):
    weights, ids = np.float32([[1], [2]]), np.array(ids)
    slot = Slot(weights, [np.ones(1)], ids)
    return TrainingState([slot], [Slot(-weights, ids=ids)], History(loss=[0.5]))


def test_a_failed_write_leaves_the_earlier_checkpoint(tmp_path, monkeypatch):
    def full_disk(file, *arrays, **named):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    checkpoint = CheckpointFile(tmp_path, SETTINGS, {})
    checkpoint.save(progress())
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(bo.ModelError, match="No space"):
        checkpoint.save(progress())
    assert repr(checkpoint.load(LAYOUT, progress((2, 2)), 5)) == repr(progress())
    assert len(list(tmp_path.iterdir())) == 1


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    checkpoint = CheckpointFile(path := tmp_path / "run.npz", SETTINGS, {})
    checkpoint.save(progress())
    with pytest.raises(bo.ModelError, match="made with seed 0, and this run has 1"):
        CheckpointFile(path, {"seed": 1}, {}).load(LAYOUT, progress(), 5)
    with pytest.raises(bo.ModelError, match="other rows of an embedding"):
        checkpoint.load(LAYOUT, progress((2, 5)), 5)
    with monkeypatch.context() as patch, pytest.raises(bo.ModelError, match="a newer bigops"):
        patch.setattr(checkpoints, "VERSION", 0)
        checkpoint.load(LAYOUT, progress(), 5)
    for damaged in (path.read_bytes()[:100], b""):
        path.write_bytes(damaged)
        with pytest.raises(bo.ModelError, match="damaged"):
            checkpoint.load(LAYOUT, progress(), 5)
    np.savez(path, header=np.array({"version": 1}, object))  # It would need pickle.
    with pytest.raises(bo.ModelError, match="damaged"):
        checkpoint.load(LAYOUT, progress(), 5)


def test_any_changed_byte_is_refused_with_the_files_name(tmp_path):
    checkpoint = CheckpointFile(path := tmp_path / "run.npz", SETTINGS, {})
    checkpoint.save(progress())
    with path.open("rb+", buffering=0) as file:
        for place, byte in enumerate(path.read_bytes()):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << place % 8]), place)
            with pytest.raises(bo.ModelError, match=r"run\.npz"):
                checkpoint.load(LAYOUT, progress(), 5)
            os.pwrite(file.fileno(), bytes([byte]), place)


def test_a_path_that_ends_in_a_slash_is_a_folder_unless_it_is_a_file_already(tmp_path):
    CheckpointFile(f"{tmp_path}/new/", SETTINGS, {}).save(progress())
    shutil.copy(tmp_path / "new" / "checkpoint.npz", tmp_path / "old")
    for name in ("new/", "new", "old/"):
        found = CheckpointFile(f"{tmp_path}/{name}", SETTINGS, {}).load(LAYOUT, progress((2, 2)), 5)
        assert repr(found) == repr(progress())


def test_a_checkpoint_that_has_gone_further_than_the_run_would_is_refused(tmp_path):
    checkpoint, state = CheckpointFile(tmp_path, SETTINGS, {}), progress()
    state.history["loss"] = [3.0, 4.0, 1.0]
    checkpoint.save(state)
    assert checkpoint.load(LAYOUT, progress(), 3, patience=2).history == state.history
    with pytest.raises(bo.ModelError, match="has had 3 epochs"):
        checkpoint.load(LAYOUT, progress(), 2)
    with pytest.raises(bo.ModelError, match="patience=1"):
        checkpoint.load(LAYOUT, progress(), 3, patience=1)


def test_only_the_same_rows_label_and_graph_resume_in_any_order(spark, tmp_path):
    x = bo.Input("x", "float64")
    df = spark.sql("VALUES (1D, 2D, 6D), (3D, 6D, 2D) AS t(x, label, swapped)").coalesce(1)

    def fit(df, squash=bo.tanh, **options):
        graph = bo.Graph([x], {"y": bo.Parameter(0.0) * squash(x - bo.rows.mean(x))})
        return bo.fit(graph, df, epochs=1, checkpoint=f"{tmp_path}/run/", **options)

    first, file = fit(df), tmp_path / "run" / "checkpoint.npz"
    written = file.stat().st_ino
    assert fit(df.orderBy(df.x.desc()).drop("swapped")).history == first.history
    assert file.stat().st_ino == written  # No epoch has replaced it.
    with pytest.raises(bo.ModelError, match="other training rows, labels"):
        fit(df, label="swapped")
    with pytest.raises(bo.ModelError, match="another graph"):
        fit(df, squash=bo.sin)
