"""What an imported model's graph is like, and what is said when there can be none."""

import pickle

import joblib
import numpy as np
import onnxruntime
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import KernelPCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import bigops as bo
from bigops.interop.sklearn import register
from tests.interop.sklearn.tables import (
    NUMBERS,
    WORDS,
    agree,
    amounts,
    assert_same,
    customers,
    feed,
    fitted,
    labels,
    own_answers,
    primitives,
    read_by,
)

TRAIN, ROWS = customers(holes=0.1), customers(40, 1, 0.1, unseen=True)
WHOLE = customers()


def pipeline(model):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((numbers, NUMBERS), (encoder, WORDS))
    return fitted(make_pipeline(columns, model), TRAIN, labels(TRAIN))


@pytest.fixture(scope="module", params=["linear", "forest"])
def model(request):
    forest = RandomForestClassifier(5, random_state=0)
    return pipeline(LogisticRegression() if request.param == "linear" else forest)


def test_scalers_and_encoders_are_folded_away(model):
    graph = bo.import_model(model)
    nodes = list(graph._function.walk())
    assert "subtract" not in [node.primitive.name for node in nodes if node.outputs[0].shape]
    assert primitives(graph).count("subtract") <= 1  # That of 1 - p.
    assert max(np.prod(v.shape) for n in nodes for v in n.outputs if not v.type.shared) <= 5
    looked_up = [node.inputs[0].name for node in nodes if node.primitive.name == "position_in"]
    assert looked_up == WORDS
    assert [value.name for value in graph.inputs] == list(TRAIN)
    assert graph.metadata["probability"] == {"labels": ["high", "low"]}


def test_columns_without_a_weight_a_split_or_a_place_are_not_read():
    X, y = WHOLE[NUMBERS], labels(WHOLE)
    sparse = fitted(make_pipeline(StandardScaler(), LogisticRegression()), X, y)
    sparse[-1].coef_[0, 1] = 0
    assert read_by(agree(sparse, X)) == {"age", "visits"}
    stump = fitted(DecisionTreeRegressor(max_depth=1), X, X.visits)
    assert read_by(agree(stump, X)) == {"visits"}
    selected = fitted(make_pipeline(MinMaxScaler(), SelectKBest(k=1), SVC()), X, y)
    assert read_by(agree(selected, X)) == set(X.columns[selected[1].get_support()])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_row_changes_sides_when_a_scaler_moves_into_the_thresholds(dtype):
    X = (WHOLE[["age"]].to_numpy() + 1000).astype(dtype)
    model = make_pipeline(StandardScaler(), MinMaxScaler(), DecisionTreeRegressor(max_depth=4))
    graph = bo.import_model(fitted(model, X, amounts(WHOLE)), dtype=dtype)
    assert "subtract" not in primitives(graph)
    (node,) = (node for node in graph._function.nodes if node.primitive.name == "tree_ensemble")
    on = node.attrs["threshold"][node.attrs["feature"] >= 0].astype(dtype)
    near = np.concatenate([on + step * np.spacing(on) for step in range(-2, 3)])[:, None]
    assert len(set(model.predict(near))) > len(on) / 2
    assert_same(graph.run({"features": near}), own_answers(model, near), 0)


def test_it_saves_exports_and_is_a_branch(model, tmp_path):
    graph, expected = bo.import_model(model), own_answers(model, ROWS)
    graph.save(tmp_path / "model.bigops")
    assert_same(bo.load(tmp_path / "model.bigops").run(feed(ROWS)), expected)

    graph.export_onnx(tmp_path / "model.onnx")
    rows = ROWS.dropna(subset="city")
    kinds = {v.name: object if v.dtype == "string" else v.dtype for v in graph.inputs}
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {name: rows[name].to_numpy(kind) for name, kind in kinds.items() if name != "member"}
    )
    assert_same(dict(zip(graph.outputs, found, strict=True)), own_answers(model, rows), 1e-6)

    inputs = [bo.Input(value.name, value.dtype) for value in graph.inputs]
    y = bo.cond(inputs[2] > 2, lambda: graph(bo.T(*inputs))["prediction"], lambda: "rare")
    found = bo.Graph(inputs, {"y": y}).run(feed(ROWS))["y"]
    assert found.tolist() == np.where(ROWS.visits > 2, expected["prediction"], "rare").tolist()


def test_a_model_without_names_takes_a_vector_or_is_given_names():
    X = WHOLE[NUMBERS].to_numpy()
    model = fitted(LinearRegression(), X, amounts(WHOLE))
    assert [(v.name, v.shape) for v in agree(model, X, example=X).inputs] == [("features", (3,))]
    named = bo.import_model(model, example=X, feature_names=NUMBERS)
    assert_same(named.run(feed(WHOLE)), own_answers(model, X))
    with pytest.raises(bo.ModelError, match="3 features, but got 2 names"):
        bo.import_model(model, feature_names=WORDS)
    mixed = WHOLE[["age", "city"]].to_numpy()
    model = fitted(make_column_transformer((OneHotEncoder(), [1]), ("passthrough", [0])), mixed)
    with pytest.raises(bo.ModelError, match=r"both as text and as numbers.*feature_names"):
        bo.import_model(model)
    assert len(bo.import_model(model, mixed, feature_names=["age", "city"]).inputs) == 2


def test_without_fallback_one_error_lists_every_step_and_option():
    columns = make_column_transformer(
        (make_pipeline(KernelPCA(2), StandardScaler()), NUMBERS),
        (CountVectorizer(tokenizer=list, token_pattern=None, preprocessor=str), "city"),
    )
    members = [
        ("near", KNeighborsClassifier()),
        ("svm", SVC(kernel=lambda a, b: a @ b.T)),
        ("boosted", GradientBoostingClassifier(n_estimators=1, init=LogisticRegression())),
    ]
    model = fitted(make_pipeline(columns, VotingClassifier(members)), WHOLE, labels(WHOLE))
    with pytest.raises(bo.ModelError) as caught:
        bo.import_model(model, fallback=False)
    for part in (
        "KernelPCA at 'columntransformer__pipeline__kernelpca': bigops has no rule",
        "preprocessor=",
        "tokenizer=",
        "KNeighborsClassifier at 'votingclassifier__near'",
        "kernel=",
        "init=",
        "bigops.interop.sklearn.register",
    ):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LogisticRegression(), {}, "not fitted"),
        (make_pipeline(StandardScaler(), SVC()), {}, "not fitted"),
        (LogisticRegression(), {"colour": 1}, "options are: example, feature_names, dtype"),
        ({"weights": 1}, {}, "Cannot import a builtins.dict"),
        ("model.pkl", {}, "bo.load"),
    ],
)
def test_what_is_no_fitted_model_is_refused(model, options, message):
    with pytest.raises(bo.ModelError, match=message):
        bo.import_model(model, **options)


class Rate(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.typical_ = X["income"].median()
        return self

    def transform(self, X):
        return X.assign(
            rate=np.where(np.isnan(X["income"]), self.typical_, X["income"]) / (X["visits"] + 1)
        )


class Doubled(StandardScaler):
    def transform(self, X):
        return 2 * super().transform(X)


class Rule(BaseEstimator):
    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return np.where(X["city"] == "Oslo", np.tanh(X["visits"]), 0.0)


def test_steps_of_ones_own():
    columns = make_column_transformer((Doubled(), ["rate"]), (OneHotEncoder(), ["plan"]))
    model = fitted(make_pipeline(Rate(), columns, LinearRegression()), TRAIN, amounts(TRAIN))
    with pytest.raises(bo.ModelError, match=r"(?s)Rate at 'rate'.*Doubled at"):
        bo.import_model(model, TRAIN, fallback=False)
    register(Rate, Rate.transform)
    register(Doubled, lambda step, X: (X.number() - step.mean_) / step.scale_)
    with pytest.raises(bo.ModelError, match=r"ColumnTransformer at .* differs from its own"):
        bo.import_model(model, TRAIN, fallback=False)
    agree(model, ROWS, example=TRAIN, fallback=True)
    register(Doubled, lambda step, X: 2 * (X - step.mean_) / step.scale_)
    agree(model, ROWS, example=TRAIN)

    def rule(step, X):
        city = bo.fill_null(X["city"].text(), "")
        return {"prediction": bo.where(city == "Oslo", bo.tanh(X.visits.number()), 0)}

    register(Rule, rule)
    agree(Rule().fit(WHOLE, None), WHOLE, feature_names=list(WHOLE))


@pytest.mark.parametrize("writer", ["pickle", "joblib"])
def test_a_pickle_opens_only_when_trusted(model, writer, tmp_path):
    path = tmp_path / "model.bin"
    path.write_bytes(pickle.dumps(model)) if writer == "pickle" else joblib.dump(model, path, 3)
    for trust in (False, "no"):
        with pytest.raises(bo.ModelError, match="trust=True"):
            bo.load(path, trust=trust)
    assert_same(bo.load(path, trust=True, example=ROWS).run(feed(ROWS)), own_answers(model, ROWS))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(bo.ModelError, match="damaged"):
        bo.load(path, trust=True)
