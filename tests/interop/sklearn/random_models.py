"""Random pipelines from scikit-learn's own list of estimators and the boosters, on awkward tables.

    python -m tests.interop.sklearn.random_models FIRST_SEED LAST_SEED

prints each model that is wrong or refused, and how many came to each end.
"""

import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import preprocessing as pre
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.utils import all_estimators
from sklearn.utils._param_validation import StrOptions
from xgboost import XGBClassifier, XGBRegressor

import bigops as bo
from bigops.primitives.control.library import list_library_steps

NUMBERS, CATEGORIES = ["price", "level", "count"], ["city", "code", "id"]
QUICK = {"n_estimators": 4, "max_iter": 8, "cv": 2, "n_components": 2, "n_clusters": 3, "k": 2}
QUICK |= {"n_quantiles": 20, "random_state": 0, "max_subpopulation": 20, "min_samples_leaf": 3}
QUICK |= {"Cs": 2, "n_init": 1, "hidden_layer_sizes": 4, "transform_max_iter": 8}
LEFT_ALONE = {"verbose", "warm_start", "copy", "copy_X", "oob_score", "early_stopping", "scoring"}
OBJECTIVES = {
    XGBRegressor: "reg:squarederror reg:absoluteerror count:poisson reg:gamma reg:tweedie",
    LGBMRegressor: "l2 l1 huber poisson gamma tweedie quantile",
}


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


@cache
def listed(kind):
    slow = ("MDS", "TSNE", "DictionaryLearning", "MiniBatchDictionaryLearning", "SparseCoder")
    return [cls for name, cls in all_estimators(kind) if name not in slow]


def make_estimator(rng, kind):
    """One of that kind, with some of its switches and named options drawn at random."""
    cls = pick(rng, *listed(kind))
    wraps = "estimator" in cls._get_param_names() or "estimators" in cls._get_param_names()
    inner = "regressor" if kind == "transformer" else kind
    if "estimators" in cls._get_param_names():
        model = cls([(name, make_estimator(rng, inner)) for name in "ab"])
    else:
        model = cls(estimator=make_estimator(rng, inner)) if wraps else cls()
    options = {name: QUICK[name] for name in model.get_params(deep=False) if name in QUICK}
    for name, allowed in getattr(cls, "_parameter_constraints", {}).items():
        named = [o for rule in allowed if isinstance(rule, StrOptions) for o in rule.options]
        choices = sorted(named) + [False, True] * ("boolean" in list(allowed))
        if choices and name not in LEFT_ALONE and rng.random() < 0.3:
            options[name] = pick(rng, *choices)
    return model.set_params(**options)


def make_booster(rng, kind):
    place = int(kind == "regressor")
    cls = pick(
        rng,
        (XGBClassifier, XGBRegressor),
        (LGBMClassifier, LGBMRegressor),
        (CatBoostClassifier, CatBoostRegressor),
    )[place]
    options = {"n_estimators": 5, "max_depth": int(rng.integers(1, 5)), "random_state": 0}
    if cls in OBJECTIVES:
        options["objective"] = pick(rng, *OBJECTIVES[cls].split())
    if "XGB" in cls.__name__:
        return cls(**options, booster=pick(rng, "gbtree", "gbtree", "dart"), n_jobs=1)
    if "LGBM" in cls.__name__:
        options |= {"zero_as_missing": pick(rng, False, True), "min_child_samples": 3}
        return cls(**options, boosting_type=pick(rng, "gbdt", "dart"), n_jobs=1, verbose=-1)
    options["grow_policy"] = pick(rng, "SymmetricTree", "Depthwise")
    return cls(**options, verbose=0, allow_writing_files=False, thread_count=1)


def make_table(rng, count, dtypes, holes, new):
    """Numbers repeat, so that rows lie on thresholds. New rows have other values too."""
    steps = 2 if new else 1
    table = pd.DataFrame(
        {
            "price": rng.integers(0, 30 * steps, count) / steps * 0.1,
            "level": 100 + rng.normal(size=count).round(1 + new),
            "count": rng.integers(0, 5 + new, count),
            "city": [f"town {i}" for i in rng.geometric(0.5, count).clip(max=4 + new)],
            "code": rng.integers(0, 3 + new, count) * 10,
            "id": 2**60 + rng.integers(0, 3 + new, count),
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, count), "D"),
        }
    ).astype(dtypes)
    for name in ("price", "city") if holes else ():
        table.loc[rng.random(count) < 0.1, name] = np.nan
    return table


def make_case(seed):
    """A model that is not fitted yet, its training rows and labels, and rows to score."""
    rng = np.random.default_rng(seed)
    real, holes = pick(rng, "float32", "float64"), pick(rng, False, True)
    dtypes = {"price": real, "level": real, "count": pick(rng, "int16", "int64", real)}
    train, rows = (make_table(rng, n, dtypes, holes, new) for n, new in ((80, False), (30, True)))
    kind = pick(rng, "classifier", "regressor")
    y = train.price.fillna(1).astype(float) + (train.city == "town 2") + rng.random(80) + 0.1
    y = pd.qcut(y, pick(rng, 2, 3), labels=False) if kind == "classifier" else y
    scalers = pre.StandardScaler(), pre.MinMaxScaler(), pre.RobustScaler(), "passthrough"
    numbers = [SimpleImputer(strategy=pick(rng, "mean", "median"))] * holes
    numbers.append(
        make_estimator(rng, "transformer") if rng.random() < 0.5 else pick(rng, *scalers)
    )
    encoder = pick(
        rng,
        pre.OneHotEncoder(handle_unknown="ignore"),
        pre.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=8, drop="first"),
        pre.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
        ),
        pre.TargetEncoder(),
    )
    parts = [(make_pipeline(*numbers), NUMBERS), (encoder, CATEGORIES[: rng.integers(1, 4)])]
    parts += [(pre.StandardScaler(), ["at"])] * (rng.random() < 0.2)
    steps = [make_column_transformer(*parts, sparse_threshold=pick(rng, 0, 0, 1))]
    steps += [make_estimator(rng, "transformer") for _ in range(rng.random() < 0.25)]
    last = make_booster(rng, kind) if rng.random() < 0.35 else make_estimator(rng, kind)
    return make_pipeline(*steps, last), train, y, pd.concat([rows, train[:30]], ignore_index=True)


def find_own_answers(model, rows):
    found = {"prediction": np.asarray(model.predict(rows))}
    if is_classifier(model) and hasattr(model, "predict_proba"):
        found["probability"] = np.asarray(model.predict_proba(rows))
    return found


def find_wrong_rows(found, own):
    wrong = np.zeros(len(own["prediction"]), bool)
    for name, theirs in own.items():
        ours = np.ma.filled(np.ma.asarray(found[name]).astype(float), np.inf).reshape(theirs.shape)
        differs = ~np.isclose(ours, theirs, 1e-4, 1e-4, equal_nan=True).reshape(len(ours), -1).all(
            1
        )
        if name == "prediction" and "probability" in own:  # Either of two equal classes will do.
            differs &= ~(np.ptp(np.sort(own["probability"])[:, -2:], axis=1) < 1e-4)
        wrong |= differs
    return wrong


def judge(seed):
    """How the model of this seed ends, with a few words on it."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            model, train, y, rows = make_case(seed)
            own = find_own_answers(model := clone(model).fit(train, y), rows)
        except Exception:
            return "no model", ""
        try:
            graph = bo.import_model(model).specialise(rows)
            found = graph.run(rows, on_error="null")
        except bo.ModelError as error:
            return "refused", str(error)
        steps = list_library_steps(graph._function)
        if (wrong := find_wrong_rows(found, own)).any():
            # The library has no one answer for a row that gets another in other company.
            for row in np.flatnonzero(wrong):
                alone = find_own_answers(model, rows.iloc[[row, row]])
                if not find_wrong_rows({k: v[[row, row]] for k, v in own.items()}, alone).any():
                    return "wrong", f"{wrong.sum()} rows, {found['_error'][row]}, {steps}\n{model}"
            return "unsteady in its library", str(model)
        return "fell back" if steps else "compiled", "; ".join(steps)


if __name__ == "__main__":
    ends = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        end, detail = judge(seed)
        ends[end] += 1
        if end in ("wrong", "refused") or "differs" in detail or "Error(" in detail:
            print(seed, end, detail, flush=True)
    print(dict(ends))
