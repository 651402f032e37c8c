"""Boosters with random parameters and objectives, fitted on awkward tables.

``python -m tests.interop.boosters.random_models xgboost 0 500`` checks those seeds.
"""

import sys
import tempfile
import warnings
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np

import bigops as bo
from tests.interop.boosters import tables


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def pick_some(rng, **choices):
    """About a third of the options, each with one of its values."""
    return {name: pick(rng, *values) for name, values in choices.items() if rng.random() < 0.3}


def draw_xgboost(rng):
    levels = pick(rng, 0.3, [0.2, 0.8], [0.45, 0.5, 0.55])
    kind, y, options = pick(
        rng,
        (
            "Regressor",
            "real",
            {"objective": pick(rng, "reg:pseudohubererror", "reg:absoluteerror")},
        ),
        ("Regressor", "real", {"objective": "reg:quantileerror", "quantile_alpha": levels}),
        ("Regressor", "real", {"objective": "reg:expectileerror", "expectile_alpha": levels}),
        ("Regressor", "positive", {"objective": pick(rng, "count:poisson", "reg:gamma")}),
        ("Regressor", "positive", {"objective": pick(rng, "reg:tweedie", "survival:cox")}),
        ("Regressor", "positive", {"objective": "reg:squaredlogerror"}),
        ("Regressor", "share", {"objective": pick(rng, "reg:logistic", "binary:logitraw")}),
        ("Regressor", "three", {"objective": "multi:softmax", "num_class": 3}),
        ("Regressor", "three", {"objective": "multi:softprob", "num_class": 3}),
        (pick(rng, "Regressor", "RFRegressor"), pick(rng, "real", "pair"), {}),
        (pick(rng, "Classifier", "RFClassifier"), pick(rng, "two", "three", "labels"), {}),
        ("Classifier", "two", {"objective": pick(rng, "binary:hinge", "binary:logitraw")}),
        ("Classifier", "two", {"objective": "reg:squarederror"}),
        (
            "Classifier",
            "two",
            {"objective": pick(rng, "multi:softprob", "multi:softmax"), "num_class": 2},
        ),
        ("Classifier", "three", {"objective": "multi:softmax"}),
        ("Ranker", "three", {"objective": pick(rng, "rank:ndcg", "rank:pairwise")}),
    )
    options |= pick_some(
        rng,
        booster=("dart", "dart", "gblinear"),
        rate_drop=(0.5,),
        normalize_type=("forest",),
        tree_method=("approx", "exact"),
        grow_policy=("lossguide",),
        num_parallel_tree=(2,),
        base_score=(0.3,),
        missing=(0, 1.0, 0.3),
        max_cat_to_onehot=(1, 99),
        gamma=(2.0,),
        multi_strategy=("multi_output_tree",),
        lambdarank_unbiased=(True,),
        early_stopping_rounds=(1,),
        learning_rate=(1.5,),
    )
    small = {"n_estimators": 5, "max_depth": 3, "n_jobs": 1, "verbosity": 0}
    return f"XGB{kind}", y, small | {"enable_categorical": True} | options


def draw_lightgbm(rng):
    kind, y, options = pick(
        rng,
        ("Regressor", "real", {"objective": pick(rng, "l2", "l1", "huber", "fair", "quantile")}),
        ("Regressor", "positive", {"objective": pick(rng, "poisson", "gamma", "tweedie", "mape")}),
        ("Regressor", "share", {"objective": pick(rng, "xentropy", "xentlambda")}),
        ("Regressor", "two", {"objective": "binary"}),
        ("Regressor", "three", {"objective": pick(rng, "softmax", "ova"), "num_class": 3}),
        ("Regressor", "real", {"objective": squared_error}),
        ("Classifier", pick(rng, "two", "three", "words"), {}),
        ("Classifier", "two", {"objective": pick(rng, "xentropy", "l2", squared_error)}),
        ("Classifier", "two", {"objective": pick(rng, "multiclass", "ova"), "num_class": 2}),
        ("Classifier", "words", {"objective": "multiclassova"}),
        ("Ranker", "three", {"objective": pick(rng, "lambdarank", "rank_xendcg")}),
    )
    options |= pick_some(
        rng,
        boosting_type=("dart", "rf", "goss"),
        zero_as_missing=(True,),
        use_missing=(False,),
        reg_sqrt=(True,),
        sigmoid=(0.6, 2.0),
        linear_tree=(True,),
        extra_trees=(True,),
        max_cat_to_onehot=(1, 99),
        min_split_gain=(5.0,),
        early_stopping_round=(1,),
        learning_rate=(1.5,),
        use_quantized_grad=(True,),
    )
    small = {"n_estimators": 5, "num_leaves": 8, "n_jobs": 1, "verbose": -1}
    loose = {"min_data_per_group": 5, "min_child_samples": 5, "colsample_bytree": 0.9}
    return f"LGBM{kind}", y, small | loose | options


def squared_error(truth, scores):
    return scores - truth, np.ones(len(truth))


def draw_catboost(rng):
    real = ("MAE", "Huber:delta=1", "Lq:q=3", "Expectile", "LogCosh", "RMSEWithUncertainty")
    positive = ("Poisson", "Tweedie:variance_power=1.5", "MAPE", "RMSPE", "LogLinQuantile", "Cox")
    several = pick(rng, "MultiClass", "MultiClassOneVsAll")
    kind, y, options = pick(
        rng,
        ("Regressor", "real", {"loss_function": pick(rng, *real, "MultiQuantile:alpha=0.2,0.8")}),
        ("Regressor", "positive", {"loss_function": pick(rng, *positive)}),
        ("Regressor", "pair", {"loss_function": "MultiRMSE"}),
        ("Classifier", pick(rng, "two", "three", "words"), {}),
        (
            "Classifier",
            "two",
            {"loss_function": pick(rng, several, "Focal:focal_alpha=0.3;focal_gamma=2")},
        ),
        ("Classifier", "two", {"class_names": [1, 0]}),
        ("Classifier", "real", {"target_border": 0.5}),
        ("Classifier", "share", {"loss_function": "CrossEntropy"}),
        ("Classifier", "three", {"loss_function": several, "classes_count": 5}),
        (
            "Classifier",
            "words",
            {"loss_function": several, "class_names": ["mid", "no", "low", "high"]},
        ),
        ("Classifier", "labels", {"loss_function": pick(rng, "MultiLogloss", "MultiCrossEntropy")}),
        ("Ranker", "three", {"loss_function": pick(rng, "YetiRank", "QueryRMSE", "PairLogit")}),
    )
    options |= pick_some(
        rng,
        grow_policy=("Depthwise", "Lossguide"),
        nan_mode=("Max",),
        one_hot_max_size=(5, 20),
        simple_ctr=(["Counter"], ["Buckets", "BinarizedTargetMeanValue"]),
        ctr_leaf_count_limit=(3,),
        ignored_features=([0],),
        model_shrink_rate=(0.1,),
        early_stopping_rounds=(1,),
        learning_rate=(0.9,),
    )
    small = {"iterations": 5, "depth": 3, "thread_count": 1, "logging_level": "Silent"}
    return f"CatBoost{kind}", y, small | {"allow_writing_files": False} | options


def draw_tables(library, rng):
    """Rows to fit on, their signal, and other rows."""
    form = pick(rng, "categories", "categories", "numbers", "float32", "array")

    def convert(rows):
        if form == "categories" and library == "catboost":
            city, code = rows["city"].astype(object), rows["zip"].astype(float)
            return rows.assign(city=city.fillna("none"), zip=code.fillna(-1).astype(int))
        if form == "categories":
            return rows
        rows = rows.assign(
            city=rows["city"].cat.codes.astype(int) * 2**40, zip=rows["zip"].astype(float)
        )
        return {"numbers": rows, "float32": rows.astype("float32"), "array": rows.to_numpy()}[form]

    (rows, signal), (fresh, _) = tables.table(rng, 150, pick(rng, 0, 0.1)), tables.table(rng, 80)
    rows, fresh = (t.rename(columns={"unit price": "price"}) for t in (rows, fresh))
    return convert(rows), signal, convert(fresh), form


def fit_model(library, seed):
    """A model and rows to score, or None if the library refuses the mix of options."""
    rng = np.random.default_rng(seed)
    name, y, options = globals()[f"draw_{library}"](rng)
    rows, signal, fresh, form = draw_tables(library, rng)
    if library == "catboost" and form == "categories":
        options["cat_features"] = ["city", "zip"]
    y, groups, fit = tables.target(signal, y), np.arange(len(signal)) // 30, {}
    if name.endswith("Ranker"):
        fit = {
            "xgboost": {"qid": groups},
            "lightgbm": {"group": np.bincount(groups)},
            "catboost": {"group_id": groups},
        }[library]
    elif any(option.startswith("early_stopping") for option in options):
        fit = {"eval_set": [(rows, np.roll(y, 1, 0))]}
        fit |= {"verbose": False} if library == "xgboost" else {}
    try:
        model = getattr(import_module(library), name)(**options).fit(rows, y, **fit)
        model.predict(fresh)
    except Exception:
        return None
    return model, fresh


def assert_same(graph, model, rows):
    found = graph.run(tables.columns(graph, rows))
    own = np.asarray(model.predict(rows))
    clear = np.ones(len(own), bool)
    if "probability" in found:
        chances = model.predict_proba(rows)
        np.testing.assert_allclose(found["probability"], chances, 1e-4, 1e-5)
        clear = np.ptp(np.sort(chances)[:, -2:], axis=1) > 1e-4
    ours = found["prediction"]
    assert not np.ma.is_masked(ours)
    if ours.dtype.kind == "f":
        np.testing.assert_allclose(ours[clear], own.reshape(ours.shape)[clear], 1e-4, 1e-5)
    else:
        assert ours[clear].tolist() == own.reshape(ours.shape)[clear].tolist()


def check_seed(library, seed, folder):
    """Whether the library fitted this seed's model. Raises unless it and its file are right."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if (fitted := fit_model(library, seed)) is None:
            return False
        model, rows = fitted
        known = {}
        if library == "catboost" and "cat_features" in model.get_params():
            known["categories"] = {"zip": [5]}  # A pruned table of hashes does not tell the type.
        assert_same(bo.import_model(model, fallback=False, **known), model, rows)
        if library == "xgboost":
            model.save_model(path := folder / ("model.json", "model.ubj")[seed % 2])
            assert_same(bo.load(path, missing_value=model.missing), model, rows)
        elif library == "catboost":
            form = "json" if seed % 2 and model.predict(rows).ndim == 1 else "cbm"
            model.save_model(str(path := folder / "model"), form)
            assert_same(bo.load(path, **known), model, rows)
        else:  # LightGBM's file knows nothing of its estimator.
            model.booster_.save_model(path := folder / "model.txt")
            found = (graph := bo.load(path)).run(tables.columns(graph, rows))
            own = model.booster_.predict(rows)
            ours = found.get("probability", found["prediction"])
            np.testing.assert_allclose(
                ours[:, 1] if ours.ndim > own.ndim else ours, own, 1e-6, 1e-9
            )
    return True


if __name__ == "__main__":
    library, counts = sys.argv[1], Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(sys.argv[2]), int(sys.argv[3])):
            try:
                counts["right" if check_seed(library, seed, Path(folder)) else "not fitted"] += 1
            except (AssertionError, bo.BigOpsError) as error:
                counts["wrong" if isinstance(error, AssertionError) else "refused"] += 1
                drawn = globals()[f"draw_{library}"](np.random.default_rng(seed))
                print(seed, drawn, " ".join(str(error).split())[:300])
    print(dict(counts))
