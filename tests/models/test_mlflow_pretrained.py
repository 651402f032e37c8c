"""Tiny random models in MLflow's flavours for text, beside what MLflow itself predicts."""

import os

import numpy as np
import pandas as pd
import pytest
import transformers as tr
from sentence_transformers import SentenceTransformer

import bigops as bo
from tests.models.samples import TEXTS
from tests.models.test_huggingface import close, text_model

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytestmark = pytest.mark.filterwarnings("ignore")

SHORT = TEXTS[:4]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return text_model(tmp_path_factory.mktemp("bert"), tr.BertModel, tr.BertConfig)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("classifier"), dict(enumerate(["bad", "so", "good"]))
    text_model(folder, tr.BertForSequenceClassification, tr.BertConfig, id2label=labels)
    return tr.pipeline("text-classification", str(folder))


def save(flavour, model, path, rows=None, params=None, **options):
    import mlflow

    if rows is not None:
        options["signature"] = mlflow.models.infer_signature(rows, params=params)
    getattr(mlflow, flavour).save_model(model, str(path), pip_requirements=[], **options)
    return mlflow.pyfunc.load_model(str(path))


def assert_labels(found, expected):
    assert found["label"].tolist() == expected["label"].tolist()
    close(found["score"], expected["score"])


def test_a_sentence_transformer_with_the_signatures_column_and_params(bert, tmp_path):
    model = SentenceTransformer(bert, prompts={"query": "what of "})
    rows, params = pd.DataFrame({"review": TEXTS}), {"normalize_embeddings": True}
    defaults = {"normalize_embeddings": False, "prompt_name": "query", "batch_size": 2}
    served = save("sentence_transformers", model, tmp_path / "a", rows, defaults)
    for given in None, params:
        found = bo.load(tmp_path / "a", params=given).run(rows)
        close(found["prediction"], served.predict(rows, params=given))
    served = save("sentence_transformers", model, tmp_path / "b")
    close(bo.load(tmp_path / "b").run({"text": TEXTS})["embedding"], served.predict(TEXTS))


def test_a_text_classifier_predicts_its_label_and_score(classifier, spark, tmp_path):
    served = save("transformers", classifier, tmp_path / "m")
    df = spark.createDataFrame([(text,) for text in SHORT], "text string").coalesce(1)
    found = bo.load(tmp_path / "m").transform(df).select("prediction.*").toPandas()
    assert_labels(found, served.predict(SHORT))


def test_a_pipelines_config_and_params_count(classifier, tmp_path):
    rows, params = pd.DataFrame({"text": TEXTS}), {"function_to_apply": "sigmoid"}
    config = {"truncation": True, "max_length": 6}
    served = save("transformers", classifier, tmp_path / "a", rows, params, model_config=config)
    assert_labels(bo.load(tmp_path / "a").run(rows)["prediction"], served.predict(rows))
    rows = rows.assign(text_pair=[text or "so" for text in reversed(TEXTS)])
    served = save("transformers", classifier, tmp_path / "b", rows, {"truncation": True})
    assert_labels(bo.load(tmp_path / "b").run(rows)["prediction"], served.predict(rows))


def test_extracted_features_are_those_of_each_text_alone(bert, tmp_path):
    served = save("transformers", tr.pipeline("feature-extraction", bert), tmp_path / "m")
    found = bo.load(tmp_path / "m").run({"text": SHORT})["prediction"]
    for text, states in zip(SHORT, found, strict=True):
        close(states, served.predict([text]))


def test_another_task_runs_in_mlflow(tmp_path):
    folder = text_model(tmp_path / "hf", tr.BertForTokenClassification, tr.BertConfig)
    served = save("transformers", tr.pipeline("token-classification", folder), tmp_path / "m")
    with pytest.raises(bo.ModelError, match=r"task is token-classification.*trust=True"):
        bo.load(tmp_path / "m")
    found = bo.load(tmp_path / "m", trust=True).run({"features": TEXTS[:2]})["prediction"]
    np.testing.assert_array_equal(found, served.predict(TEXTS[:2]))
