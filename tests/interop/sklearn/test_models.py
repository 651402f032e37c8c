"""Each predictor gives what scikit-learn's own does, behind the usual preprocessing."""

import numpy as np
import pytest
from sklearn import ensemble, linear_model, naive_bayes, neural_network, svm, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.utils import all_estimators

import bigops as bo
from bigops.interop.sklearn import models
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

TRAIN, ROWS = customers(150, holes=0.1), customers(60, 1, 0.1, unseen=True)
FEW = {"n_estimators": 6, "random_state": 0}
LOGISTIC, FOREST = linear_model.LogisticRegression(), ensemble.RandomForestClassifier(**FEW)


def prepared(model, sparse=False):
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=10)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), MinMaxScaler(clip=True)), NUMBERS),
        (encoder, WORDS),
        remainder="passthrough",
        sparse_threshold=float(sparse),
    )
    return make_pipeline(columns, clone(model))


def name(model):
    return type(model).__name__


CLASSIFIERS = [
    LOGISTIC,
    linear_model.SGDClassifier(loss="log_loss", random_state=0),
    linear_model.SGDClassifier(loss="modified_huber", random_state=0),
    linear_model.Perceptron(),
    linear_model.RidgeClassifier(),
    LinearDiscriminantAnalysis(),
    svm.LinearSVC(),
    svm.SVC(probability=True, random_state=0),
    svm.SVC(kernel="linear", decision_function_shape="ovo"),
    svm.NuSVC(kernel="poly", coef0=1, break_ties=True),
    neural_network.MLPClassifier((6, 4), max_iter=20, random_state=0),
    naive_bayes.MultinomialNB(),
    naive_bayes.ComplementNB(),
    naive_bayes.GaussianNB(),
    tree.DecisionTreeClassifier(),
    FOREST,
    ensemble.ExtraTreesClassifier(min_samples_leaf=3, class_weight="balanced", **FEW),
    ensemble.GradientBoostingClassifier(**FEW),
    ensemble.HistGradientBoostingClassifier(max_iter=5),
    ensemble.AdaBoostClassifier(**FEW),
    ensemble.BaggingClassifier(max_features=0.7, **FEW),
    ensemble.VotingClassifier([("a", LOGISTIC), ("b", FOREST), ("c", "drop")], weights=[1, 2, 3]),
    ensemble.VotingClassifier([("a", LOGISTIC), ("b", FOREST)], voting="soft", weights=[3, 1]),
    ensemble.StackingClassifier([("a", svm.LinearSVC()), ("b", FOREST)], cv=2, passthrough=True),
    CalibratedClassifierCV(svm.SVC(), cv=2),
    CalibratedClassifierCV(FOREST, cv=2, method="isotonic"),
    CalibratedClassifierCV(FOREST, cv=2, method="temperature"),
    CalibratedClassifierCV(LOGISTIC, cv=2, method="temperature", ensemble=False),
    OneVsRestClassifier(LOGISTIC),
    GridSearchCV(LOGISTIC, {"C": [0.1, 10]}, cv=2),
    RFE(LOGISTIC, n_features_to_select=4, step=4),
    DummyClassifier(),
]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=name)
def test_classifiers(model, classes):
    model = fitted(prepared(model), TRAIN, labels(TRAIN, classes))
    graph = agree(model, ROWS, 1e-7)
    if hasattr(model, "decision_function"):
        score = graph.run(feed(ROWS), "score")["score"]
        np.testing.assert_allclose(score, model.decision_function(ROWS), 1e-7, 1e-9)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingClassifier(loss="exponential", init="zero", **FEW),
        FixedThresholdClassifier(LOGISTIC, threshold=0.3),
        FixedThresholdClassifier(svm.LinearSVC(), threshold=0.2, pos_label=False),
        TunedThresholdClassifierCV(FOREST, cv=2, thresholds=7),
    ],
    ids=name,
)
def test_classifiers_of_two_booleans(model):
    agree(fitted(prepared(model), TRAIN, labels(TRAIN) == "high"), ROWS)


LINEAR = [
    kind()
    for title, kind in all_estimators("regressor")
    if models.RULES.get(title) in (models.RULES["Ridge"], models.RULES["GammaRegressor"])
    and not title.startswith(("MultiTask", "TheilSen"))
]
RIDGE, TREES = linear_model.Ridge(), ensemble.RandomForestRegressor(**FEW)
REGRESSORS = [
    *LINEAR,
    linear_model.RANSACRegressor(max_trials=3, random_state=0),
    svm.SVR(kernel="sigmoid"),
    svm.NuSVR(),
    svm.OneClassSVM(),
    neural_network.MLPRegressor(hidden_layer_sizes=(5,), activation="tanh", max_iter=20),
    TREES,
    ensemble.GradientBoostingRegressor(loss="huber", **FEW),
    ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=5),
    ensemble.IsolationForest(max_features=0.6, **FEW),
    ensemble.VotingRegressor([("a", RIDGE), ("b", TREES)]),
    ensemble.StackingRegressor([("a", RIDGE), ("b", TREES)], cv=2),
    ensemble.BaggingRegressor(RIDGE, **FEW),
    TransformedTargetRegressor(RIDGE, func=np.log1p, inverse_func=np.expm1),
    TransformedTargetRegressor(TREES, transformer=StandardScaler()),
    KMeans(4, random_state=0),
]


@pytest.mark.parametrize("model", REGRESSORS, ids=name)
def test_regressors_and_the_unsupervised(model):
    agree(fitted(prepared(model), TRAIN, amounts(TRAIN)), ROWS, 1e-7)


@pytest.mark.parametrize(
    "model", [RIDGE, linear_model.MultiTaskLasso(0.01), TREES, MultiOutputRegressor(svm.SVR())]
)
def test_several_targets(model):
    y = np.stack([amounts(TRAIN), TRAIN.visits], 1)
    agree(fitted(prepared(model), TRAIN, y), ROWS)


@pytest.mark.parametrize("model", [LOGISTIC, svm.SVC(), FOREST], ids=name)
def test_models_of_sparse_matrices_and_of_texts(model):
    agree(fitted(prepared(model, sparse=True), TRAIN, labels(TRAIN, 3)), ROWS)
    texts = [f"{row.city} {row.plan} visit{row.visits} {row.plan}" for row in TRAIN.itertuples()]
    on_text = fitted(make_pipeline(TfidfVectorizer(), clone(model)), texts, labels(TRAIN))
    agree(on_text, [*texts[:20], ""])


def test_a_frozen_pipeline_that_was_calibrated():
    frozen = FrozenEstimator(fitted(prepared(LOGISTIC), TRAIN, labels(TRAIN)))
    agree(fitted(CalibratedClassifierCV(frozen), ROWS, labels(ROWS)), TRAIN)


def test_histogram_boosting_on_its_own_categories():
    model = ensemble.HistGradientBoostingClassifier(
        max_iter=8, min_samples_leaf=3, categorical_features=["city", "plan", "visits"]
    )
    agree(fitted(model, TRAIN, labels(TRAIN, 3)), ROWS)


@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeRegressor(),
        ensemble.HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=2),
        ensemble.IsolationForest(**FEW),
    ],
    ids=name,
)
def test_values_on_and_beside_a_threshold_and_missing_ones(model):
    fitted(model, TRAIN[["age"]].to_numpy(), amounts(TRAIN))
    if hasattr(model, "_predictors"):
        on = model._predictors[0][0].nodes["num_threshold"]
    else:
        on = getattr(model, "estimators_", [model])[0].tree_.threshold
    on = on[np.abs(on) < 1e30]
    near = [np.nextafter(x, x.dtype.type(to)) for x in (on, on.astype("f4")) for to in (-1e9, 1e9)]
    agree(model, np.concatenate([on, *near, [np.nan]])[:, None], 1e-12)


@pytest.mark.parametrize(
    "model",
    [
        LOGISTIC,
        svm.SVC(),
        neural_network.MLPClassifier((3,), max_iter=5),
        ensemble.GradientBoostingClassifier(**FEW),
        KMeans(2),
    ],
    ids=name,
)
def test_a_missing_number_gives_null_where_the_model_would_raise(model):
    whole = customers()
    model = fitted(make_pipeline(StandardScaler(), clone(model)), whole[NUMBERS], labels(whole))
    found = bo.import_model(model).run(feed(ROWS))["prediction"]
    complete = ROWS[NUMBERS].notna().all(axis=1).to_numpy()
    assert (~found.mask).tolist() == complete.tolist()
    assert found[complete].tolist() == model.predict(ROWS[NUMBERS][complete]).tolist()
