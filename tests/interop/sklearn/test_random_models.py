"""A quick sample of the random models."""

from collections import Counter

import pytest

for library in ("catboost", "lightgbm", "xgboost"):
    pytest.importorskip(library)


def test_no_random_model_is_wrong():
    from tests.interop.sklearn.random_models import judge

    ends = {seed: judge(seed) for seed in range(40)}
    assert {seed: detail for seed, (end, detail) in ends.items() if end == "wrong"} == {}
    counts = Counter(end for end, _ in ends.values())
    assert min(counts["compiled"], counts["fell back"]) > 3 > counts["refused"]
