"""Files that other versions saved, with the answers that each version itself gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import bigops as bo

FOLDER = Path(__file__).parent / "xgboost_versions"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


def assert_own_answers(name, path=None, **options):
    found = bo.load(path or FOLDER / f"{name}.json", **options).run(ANSWERS[name]["rows"])
    if found["prediction"].dtype == object:
        assert found["prediction"].tolist() == ANSWERS[name]["prediction"]
    else:
        np.testing.assert_allclose(found["prediction"], ANSWERS[name]["prediction"], 1e-5, 1e-6)


@pytest.mark.parametrize("name", sorted(set(ANSWERS) - {"1.7.6_categories"}))
def test_a_file_answers_as_its_own_version(name):
    assert_own_answers(name)


def test_a_file_without_its_categories_asks_for_them():
    with pytest.raises(bo.ModelError, match=r"categories=\{'shelf'"):
        bo.load(FOLDER / "1.7.6_categories.json")
    assert_own_answers("1.7.6_categories", categories={"shelf": range(1, 7)})


def test_a_split_of_an_unknown_kind_is_refused(tmp_path):
    text = (FOLDER / "3.4.1_dart.json").read_text()
    (path := tmp_path / "m.json").write_text(text.replace('"split_type":[0', '"split_type":[2'))
    with pytest.raises(bo.ModelError, match="a split is of a kind"):
        bo.load(path)


@pytest.mark.parametrize(
    "beside, key",
    [
        ("version", "twist"),
        ("base_score", "learner.learner_model_param.twist"),
        ("tree_info", "learner.gradient_booster.model.twist"),
        ("parents", "learner.gradient_booster.model.trees.twist"),
        ("scale_pos_weight", "learner.objective.reg_loss_param.twist"),
    ],
)
def test_an_unknown_key_is_refused_unless_the_user_vouches_for_it(beside, key, tmp_path):
    text = (FOLDER / "3.4.1_dart.json").read_text()
    (path := tmp_path / "m.json").write_text(text.replace(f'"{beside}"', f'"twist":1,"{beside}"'))
    with pytest.raises(bo.ModelError, match=rf"ignore_keys=\['{key}'\]"):
        bo.load(path)
    assert_own_answers("3.4.1_dart", path, ignore_keys=[key])
