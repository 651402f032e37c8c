"""Each transformer gives what scikit-learn's own does."""

import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition, feature_selection, impute
from sklearn import preprocessing as pre
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import Lasso
from sklearn.pipeline import FeatureUnion, make_pipeline

import bigops as bo
from tests.interop.sklearn.tables import (
    NUMBERS,
    WORDS,
    agree,
    amounts,
    customers,
    feed,
    fitted,
    labels,
)

TAKE_HOLES = [
    pre.StandardScaler(),
    pre.StandardScaler(with_mean=False),
    pre.MinMaxScaler((-1, 2), clip=True),
    pre.MaxAbsScaler(),
    pre.RobustScaler(),
    pre.RobustScaler(with_centering=False, unit_variance=True),
    pre.PowerTransformer(),
    pre.QuantileTransformer(n_quantiles=100),
    pre.QuantileTransformer(n_quantiles=20, output_distribution="normal"),
    impute.SimpleImputer(add_indicator=True),
    impute.SimpleImputer(strategy="constant", fill_value=-1),
    impute.MissingIndicator(features="all"),
    feature_selection.VarianceThreshold(2),
]
NEED_NUMBERS = [
    pre.Binarizer(threshold=2),
    *(pre.Normalizer(norm) for norm in ("l1", "l2", "max")),
    pre.PolynomialFeatures(3),
    pre.PolynomialFeatures((2, 2), interaction_only=True, include_bias=False),
    pre.KBinsDiscretizer(4),
    pre.KBinsDiscretizer([50, 3, 5], encode="ordinal", strategy="uniform"),
    impute.SimpleImputer(missing_values=0, strategy="median", add_indicator=True),
    decomposition.PCA(2, whiten=True),
    decomposition.TruncatedSVD(2),
    make_pipeline(KMeans(3, random_state=0), "passthrough"),
    feature_selection.SelectKBest(feature_selection.f_regression, k=2),
    feature_selection.SelectFromModel(Lasso(0.2)),
    make_pipeline(pre.MinMaxScaler((1, 2), clip=True), pre.PowerTransformer("box-cox")),
    FeatureUnion(
        [("a", decomposition.PCA(1)), ("b", "passthrough"), ("c", "drop")],
        transformer_weights={"a": 3},
    ),
]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("step", TAKE_HOLES + NEED_NUMBERS, ids=lambda step: type(step).__name__)
def test_steps_on_numbers(step, named):
    holes = 0.1 * (step in TAKE_HOLES)
    train, rows = customers(holes=holes), customers(60, 1, holes, unseen=True)
    X, new = train[NUMBERS], pd.concat([rows, train[:40]])[NUMBERS]
    if not named:
        X, new = X.to_numpy(), new.to_numpy()
    agree(fitted(step, X, amounts(train)), new, 1e-7)


@pytest.mark.parametrize("how", ["example", "dtype"])
@pytest.mark.parametrize(
    "step", [pre.StandardScaler(), pre.MinMaxScaler(), pre.RobustScaler(), pre.MaxAbsScaler()]
)
def test_scalers_round_float32_as_their_originals_do(step, how):
    X = customers(holes=0.1)[NUMBERS].astype("float32")
    model = fitted(make_pipeline(step, impute.SimpleImputer()), X)
    agree(model, X, 0, **{how: X if how == "example" else "float32"})


ENCODERS = [
    pre.OneHotEncoder(handle_unknown="ignore"),
    pre.OneHotEncoder(handle_unknown="ignore", drop="if_binary", sparse_output=False),
    pre.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=12, drop="first"),
    pre.OneHotEncoder(handle_unknown="ignore", max_categories=3),
    pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    pre.OrdinalEncoder(
        handle_unknown="use_encoded_value",
        unknown_value=np.nan,
        encoded_missing_value=-2,
        min_frequency=12,
    ),
    pre.TargetEncoder(),
]


@pytest.mark.parametrize("before", ["passthrough", "most_frequent", "constant"])
@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda step: type(step).__name__)
def test_encoders_on_strings_integers_floats_and_booleans(encoder, before):
    train, rows = customers(holes=0.1), customers(80, 1, 0.2, unseen=True)
    groups = [WORDS, ["visits", "income"]]
    first = before if before == "passthrough" else impute.SimpleImputer(strategy=before)
    parts = [(make_pipeline(first, encoder), group) for group in groups]
    model = make_column_transformer(*parts, (encoder, ["member"]))
    agree(fitted(model, train, labels(train, 3)), rows)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("hole", [None, np.nan])
def test_a_null_is_whatever_stood_for_a_missing_string(dtype, hole):
    X = pd.DataFrame({"city": pd.Series(["a", hole, "b", "a"], dtype=dtype)})
    sought = pd.NA if dtype == "string" else np.nan
    imputer = impute.SimpleImputer(missing_values=sought, strategy="constant", add_indicator=False)
    agree(fitted(make_pipeline(imputer, pre.OneHotEncoder()), X), X)


def test_a_word_that_stands_for_missing_and_its_indicator():
    X = pd.DataFrame({"city": ["a", "?", "b", "b"], "kind": ["x", "y", "?", "y"]}, dtype=object)
    imputer = impute.SimpleImputer(missing_values="?", strategy="most_frequent", add_indicator=True)
    agree(fitted(make_pipeline(imputer, pre.OneHotEncoder()), X), X)


def test_ids_too_large_for_a_float_stay_apart():
    X = pd.DataFrame({"id": 2**60 + np.arange(3)})
    assert agree(fitted(pre.OrdinalEncoder(), X), X).inputs[0].dtype == "int64"


def test_thousands_of_categories_and_an_array_of_strings():
    X = np.array([[f"w{i}", f"v{i % 3}"] for i in range(400)], object)
    agree(fitted(pre.OneHotEncoder(handle_unknown="ignore"), X[:300]), X[290:310])


def test_an_unknown_category_is_a_bad_row_where_the_encoder_would_raise():
    graph = bo.import_model(fitted(pre.OneHotEncoder(), customers()[WORDS]))
    found = graph.run({"city": ["Oslo", "Rome", None], "plan": ["plus"] * 3}, on_error="null")
    assert found["_error"][0] is None
    assert all("Column 'city'" in message for message in found["_error"][1:])


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_nested_column_transformers_with_a_remainder(output):
    train, rows = customers(holes=0.1), customers(50, 1, 0.1, unseen=True)
    encoder = pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=9)
    first = ColumnTransformer(
        [
            ("words", encoder, WORDS),
            ("floats", impute.SimpleImputer(), make_column_selector(dtype_include=float)),
            ("none", pre.StandardScaler(), []),
        ],
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    hot = pre.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    second = make_column_transformer(
        (hot, ["city", "visits"] if output == "pandas" else [0, 4]),
        (pre.StandardScaler(), slice(1, 4)),
        remainder="passthrough",
    )
    model = make_pipeline(make_pipeline(first), second).set_output(transform=output)
    agree(fitted(model, train), rows)


def test_a_column_without_any_value_is_dropped_by_the_imputer():
    X = customers()[NUMBERS].assign(age=np.nan)
    agree(fitted(impute.SimpleImputer(), X), X)


@pytest.mark.parametrize("function", [None, np.log1p, np.sqrt])
def test_numpys_own_functions(function):
    X = customers(holes=0.1)[NUMBERS]
    agree(fitted(pre.FunctionTransformer(function), X), X)


TEXTS = ["The café's crème brûlée, the BEST!", "best  of the\nrest, a bit", "İstanbul Straße 12 12"]


@pytest.mark.parametrize(
    "step",
    [
        CountVectorizer(),
        CountVectorizer(ngram_range=(1, 3), stop_words="english", binary=True),
        CountVectorizer(analyzer="char", ngram_range=(2, 3), lowercase=False),
        CountVectorizer(analyzer="char_wb", ngram_range=(4, 5), strip_accents="ascii"),
        TfidfVectorizer(strip_accents="unicode", sublinear_tf=True, norm="l1"),
        TfidfVectorizer(token_pattern=r"(\w)\w*", use_idf=False),
        make_pipeline(CountVectorizer(max_features=5), TfidfTransformer(), pre.MaxAbsScaler()),
        make_pipeline(TfidfVectorizer(), decomposition.TruncatedSVD(2), pre.Normalizer()),
    ],
)
def test_bags_of_words(step):
    agree(fitted(step, TEXTS), [*TEXTS, "", "unheard", "the the a best"])


def test_dictionaries():
    rows = [{"tea": 1.0, "shop": "north"}, {"rye": 2.0, "jam": 1.5, "shop": "south"}]
    for separator in "=:":
        model = fitted(DictVectorizer(separator=separator), rows)
        agree(model, [*rows, {"new": 4.0, "shop": "west"}, {f"shop{separator}north": 3.0}, {}])


def test_a_text_and_a_map_among_the_columns():
    X = pd.DataFrame({"note": TEXTS, "basket": [{"a": 1.0}, {"b": 2.0}, {}], "n": [1, 2, 3]})
    model = make_column_transformer(
        (TfidfVectorizer(), "note"), (DictVectorizer(), "basket"), remainder="passthrough"
    )
    graph = agree(fitted(model, X), X, example=X)
    assert graph.run(feed(X.assign(note=None)))["transformed"].mask.all()
