from pathlib import Path

import numpy as np
import pytest

import bigops as bo
from bigops.training import history
from bigops.training.history import Checkpoint, History, Progress

SETTINGS = {"seed": 0}
PROGRESS = Progress(np.float32([1, 2]), np.float32([3, 4]), [np.ones(1)], History(loss=[0.5]))


def test_a_checkpoint_of_format_1_still_loads():
    found = Checkpoint(Path(__file__).with_name("checkpoint-1.npz"), SETTINGS).load()
    assert repr(found) == repr(PROGRESS)


def test_a_failed_write_leaves_the_earlier_checkpoint(tmp_path, monkeypatch):
    def full_disk(file, *arrays, **named):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    checkpoint = Checkpoint(tmp_path, SETTINGS)
    checkpoint.save(PROGRESS)
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(bo.ModelError, match="No space"):
        checkpoint.save(PROGRESS)
    assert repr(checkpoint.load()) == repr(PROGRESS)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    checkpoint = Checkpoint(path := tmp_path / "run.npz", SETTINGS)
    checkpoint.save(PROGRESS)
    with pytest.raises(bo.ModelError, match="made with seed 0, and this run has 1"):
        Checkpoint(path, {"seed": 1}).load()
    with monkeypatch.context() as patch, pytest.raises(bo.ModelError, match="a newer bigops"):
        patch.setattr(history, "VERSION", 0)
        checkpoint.load()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(bo.ModelError, match="damaged"):
        checkpoint.load()
    np.savez(path, header=np.array({"version": 1}, object))  # It would need pickle.
    with pytest.raises(bo.ModelError, match="damaged"):
        checkpoint.load()
