import numpy as np
import pytest
from scipy.special import softmax

import bigops as bo
from tests.training.test_api import table

A, B = bo.Input("a", "float64", 3), bo.Input("b", "float64", 3)
SMALL = bo.Graph([A], {"scores": A, "class": bo.argmax(A)})
BIG = bo.Graph([B], {"scores": B, "class": bo.argmax(B)})


@pytest.mark.parametrize(("drop", "probabilities"), [(0.0, False), (0.05, True), (1.0, False)])
def test_the_threshold_is_the_lowest_that_keeps_the_accuracy(spark, drop, probabilities):
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=300)
    a, b = (rng.normal(size=(300, 3)) + skill * np.eye(3)[label] for skill in (1, 3))
    confidence = softmax(a, 1).max(1)
    a = softmax(a, 1) if probabilities else a

    def accuracy(threshold):
        return np.mean(np.where(confidence >= threshold, a.argmax(1), b.argmax(1)) == label)

    best = min(t for t in [*confidence, 2] if accuracy(t) >= accuracy(2) - drop - 1e-12)
    df = table(spark, a=a, other=b, truth=label)
    found = bo.cascade(SMALL, BIG, df, "truth", drop, inputs={"b": "other"})
    assert found.threshold == pytest.approx(best, abs=2**-16)
    assert (found.accuracy, found.big_accuracy) == (accuracy(best), accuracy(2))
    assert found.escalated == np.mean(confidence < best)
    assert np.mean(found.run({"a": a, "b": b})["class"] == label) == found.accuracy


def test_each_model_sees_each_validation_row_once_and_later_the_big_one_only_unsure_rows(
    spark, tmp_path
):
    def noting(x):
        with open(tmp_path / "rows", "a") as file:
            file.write("." * len(x))
        return x

    big = bo.Graph([B], {"scores": bo.numpy_function(noting, "float64", (3,))(B)})
    data = {"a": [[9.0, 0, 0], [0, 0.1, 0]], "b": [[1.0, 0, 0], [0, 0, 1.0]]}
    found = bo.cascade(SMALL, big, table(spark, **data, label=[0, 2]))
    assert (tmp_path / "rows").read_text() == ".."
    assert found.run(data)["scores"].tolist() == [[9, 0, 0], [0, 0, 1]]
    assert (tmp_path / "rows").read_text() == "..."


def test_bad_validation_rows_are_reported(spark):
    df = table(spark, a=np.eye(3), b=np.eye(3), label=[0, 1, 3])
    with pytest.raises(bo.BadRowError, match="label is out of range"):
        bo.cascade(SMALL, BIG, df)
    with pytest.raises(bo.BigOpsError, match="empty"):
        bo.cascade(SMALL, BIG, df.where("label < 0"))
    with pytest.raises(bo.GraphError, match="a score for each class"):
        bo.cascade(bo.Graph([A], {"scores": A[0]}), BIG, df)
