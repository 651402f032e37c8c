"""Pipelines with the steps of libraries that bigops has no rules for."""

import category_encoders
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.linear_model import LogisticRegression

import bigops as bo
from bigops.primitives.control.library import list_library_steps
from tests.interop.sklearn.tables import assert_same, customers, fitted, labels, own_answers


@pytest.mark.parametrize("name", ["BinaryEncoder", "CountEncoder", "WOEEncoder"])
def test_only_the_encoder_runs_in_its_library(name):
    train, rows = customers(), customers(30, 1, unseen=True)[["age", "city"]]
    encoder = getattr(category_encoders, name)(cols=["city"])
    model = make_pipeline(encoder, SMOTE(random_state=0), LogisticRegression())
    graph = bo.import_model(fitted(model, train[list(rows)], labels(train) == "low"))
    assert_same(graph.run(rows), own_answers(model, rows))
    (step,) = list_library_steps(graph.specialise(rows)._function)
    assert step.startswith(name)
