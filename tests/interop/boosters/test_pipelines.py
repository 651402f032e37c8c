import numpy as np
import pytest

import bigops as bo
from tests.interop.boosters import tables

pytest.importorskip("sklearn")
BOOSTERS = {
    "xgboost": ("XGBClassifier", {"n_jobs": 1}),
    "lightgbm": ("LGBMClassifier", {"n_jobs": 1, "verbose": -1, "zero_as_missing": True}),
    "catboost": (
        "CatBoostClassifier",
        {"thread_count": 1, "verbose": 0, "allow_writing_files": False},
    ),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("library", BOOSTERS)
def test_a_booster_in_a_pipeline_gives_its_answers_and_explains_the_columns(library, sparse):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rng, (name, options) = np.random.default_rng(0), BOOSTERS[library]
    (rows, signal), (fresh, _) = tables.table(rng), tables.table(rng)
    prepare = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city", "zip"]),
        (StandardScaler(), ["size"]),
        ("passthrough", ["unit price", "count"]),
        sparse_threshold=float(sparse),
    )
    booster = getattr(pytest.importorskip(library), name)(n_estimators=8, max_depth=4, **options)
    model = make_pipeline(prepare, booster).fit(rows, signal > 0)
    fresh["city"] = fresh["city"].cat.rename_categories({"Lima": "Atlantis"})
    tables.assert_as_estimator(graph := bo.import_model(model, fallback=False), model, fresh)
    found, second = tables.contributions(graph, fresh), model.predict_proba(fresh)[:, 1]
    np.testing.assert_allclose(found.sum(1), np.log(second / (1 - second)), atol=1e-4)
    assert found.any(0).tolist() == [True, True, True, True, False, True, True]
