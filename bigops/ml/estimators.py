"""``bo.fit`` as an Estimator, and the models that it returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pyspark.ml import Estimator, Model
from pyspark.ml.param import TypeConverters
from pyspark.ml.param import shared as has
from pyspark.sql import DataFrame

from bigops import functional as fn
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.ml.stage import OPTIMIZERS, GraphStage, check_new, param
from bigops.modules import Graph
from bigops.optim import LBFGS
from bigops.primitives.math import elementwise, reductions
from bigops.runtime.freeze import freezable
from bigops.spark.columns.sources import resolve
from bigops.training import History, fit
from bigops.training.losses import logits, prediction_name

_Stage = TypeVar("_Stage", bound="_Predicting")


def _as_optimizer(given: Any) -> Any:
    """An optimiser from its name, from its saved form, or as it is."""
    if not isinstance(given, str | Mapping):
        return given
    settings = {"name": given.lower()} if isinstance(given, str) else dict(given)
    check_choice("optimizer", settings["name"], tuple(OPTIMIZERS))
    return OPTIMIZERS[settings.pop("name")](**settings)


class _Predicting(GraphStage, has.HasFeaturesCol, has.HasLabelCol, has.HasPredictionCol):
    output = param("output", "the graph's output that predicts", TypeConverters.toString)

    def __init__(self, graph: Any = None, **params: Any) -> None:
        super().__init__()
        self.setParams(graph=graph, **params)

    def _inputs(self) -> list[str] | None:
        """The one input reads featuresCol. Several read the columns of their own names."""
        return [self.getFeaturesCol()] if len(self._graph().inputs) == 1 else None

    def _specialise_to(self: _Stage, dataset: DataFrame) -> _Stage:
        """A copy whose graph, if it was imported, fits the types of these columns."""
        return self.copy().setParams(graph=self._graph().specialise(dataset, self._inputs()))

    def _change_graph(self, **fields: Any) -> Graph:
        """The graph with this stage's rule for missing values, and these other `fields`."""
        signature = self._graph()._signature
        missing = self._get_param("missing") or signature.missing
        return Graph._of(dataclasses.replace(signature, missing=missing, **fields))

    def _prediction(self) -> Value:
        graph = self._graph()
        (value,) = graph.select(prediction_name(graph, self._get_param("output"))).outputs.values()
        if not isinstance(value, Value):
            raise GraphError("A prediction is one tensor, not a Table. Name another as output.")
        return value


class GraphModel(_Predicting, Model):
    """Adds the prediction: a double if it is one number, and else a vector.

    A model fresh from `fit` has the run's `history`. Its ``bo.rows`` values are those of the
    training rows.

    >>> import bigops as bo
    >>> from bigops.ml import GraphModel
    >>> x = bo.Input("x", "float64", 2)
    >>> model = GraphModel(bo.Graph([x], {"y": bo.sum(x)}), predictionCol="total")
    >>> model.transform(spark.sql("SELECT array(1D, 2D) AS features")).first().total
    3.0
    """

    history: History | None = None

    def _outputs(self) -> dict[str, Value]:
        y = fn.cast(self._prediction(), "float64")
        return {self.getPredictionCol(): fn.reshape(y, () if set(y.shape) <= {1} else (-1,))}

    def _transform(self, dataset: DataFrame) -> DataFrame:
        stage = self._specialise_to(dataset)
        outputs = {name: value for name, value in stage._outputs().items() if name}
        if not outputs:
            return dataset
        check_new(dataset, outputs)
        graph = stage._change_graph(outputs=outputs, metadata={})
        if freezable(graph._signature.function):
            raise GraphError(
                "This model would compute its bo.rows values anew on the rows that it scores. Fit "
                "it again, or pass model.getGraph().freeze(training_rows) to setGraph."
            )
        return graph.transform(
            dataset, self._inputs(), None, self._get_param("engine"), layout="vector"
        )


class _Classifying(_Predicting, has.HasRawPredictionCol, has.HasProbabilityCol):
    def _binary(self) -> bool:
        if self._prediction().ndim > 1:
            raise GraphError(
                f"A classifier gives a vector of logits, not {self._prediction().type}."
            )
        return set(self._prediction().shape) <= {1}


class GraphClassificationModel(_Classifying, GraphModel):
    """Adds the logits and probabilities as vectors, and the class from 0 as a double.

    >>> import bigops as bo
    >>> from bigops.ml import GraphClassificationModel
    >>> x = bo.Input("x", "float64", 2)
    >>> model = GraphClassificationModel(bo.Graph([x], {"logits": 2 * x}))
    >>> row = model.transform(spark.sql("SELECT array(0D, 1D) AS features")).first()
    >>> row.prediction, row.probability.round(2).tolist()
    (1.0, [0.12, 0.88])
    """

    def _outputs(self) -> dict[str, Value]:
        squash = elementwise.sigmoid if self._binary() else reductions.softmax
        raw = fn.cast(logits(self._prediction(), squash), "float64")
        if self._binary():
            raw = fn.stack([-fn.reshape(raw, ()), fn.reshape(raw, ())])
        return {
            self.getRawPredictionCol(): raw,
            self.getProbabilityCol(): fn.sigmoid(raw) if self._binary() else fn.softmax(raw),
            self.getPredictionCol(): fn.cast(fn.argmax(raw), "float64"),
        }


class _Fitting(has.HasMaxIter, has.HasRegParam, has.HasSeed, has.HasValidationIndicatorCol):
    loss = param("loss", "a loss's name, or a function of the prediction and the label")
    optimizer = param("optimizer", "adam, sgd, lbfgs, or one from bo.optim", _as_optimizer)
    learningRate = param("learningRate", "in place of the optimizer's", TypeConverters.toFloat)
    batchSize = param("batchSize", "of minibatches; unset for exact steps", TypeConverters.toInt)
    patience = param("patience", "epochs without a lower loss to stop at", TypeConverters.toInt)
    trainConstants = param("trainConstants", "train imported weights", TypeConverters.toBoolean)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(maxIter=10, regParam=0.0, seed=0, trainConstants=False)


class GraphEstimator(_Predicting, _Fitting, Estimator[GraphModel]):
    """Trains a graph with ``bo.fit``. `maxIter` is the epochs, and `regParam` is ``l2``.

    >>> import bigops as bo
    >>> from bigops.ml import GraphEstimator
    >>> x = bo.Input("x", "float64")
    >>> line = bo.Graph([x], {"y": bo.Parameter(0.0) * x})
    >>> df = spark.sql("VALUES (1D, 2D), (3D, 6D) AS t(features, label)")
    >>> model = GraphEstimator(line, optimizer="lbfgs", maxIter=3).fit(df)
    >>> round(model.transform(df).first().prediction, 3)
    2.0
    """

    _model: ClassVar[type[GraphModel]] = GraphModel

    def _default_loss(self) -> str:
        return "mse"

    def _optimizer(self) -> Any:
        optimizer = self._get_param("optimizer") or _as_optimizer("adam")
        if not self.isDefined(self.learningRate):
            return optimizer
        if isinstance(optimizer, LBFGS):
            raise GraphError("LBFGS finds its own step sizes. Leave learningRate out.")
        return dataclasses.replace(optimizer, learning_rate=self._get_param("learningRate"))

    def _fit(self, dataset: DataFrame) -> GraphModel:
        validation = None
        if self.isDefined(self.validationIndicatorCol):
            held_out = resolve(dataset, self.getValidationIndicatorCol())[0].eqNullSafe(True)
            dataset, validation = dataset.where(~held_out), dataset.where(held_out)
        stage = self._specialise_to(dataset)
        graph = stage._change_graph()
        if freezable(graph._signature.to_parts()[0]):  # Other outputs may read other columns.
            name = prediction_name(graph, self._get_param("output"))
            graph = stage._change_graph(outputs=graph.select(name).outputs, layers={})
        trained = fit(
            graph,
            dataset,
            self._get_param("loss") or self._default_loss(),
            self.getLabelCol(),
            self._optimizer(),
            self.getMaxIter(),
            batch_size=self._get_param("batchSize"),
            inputs=self._inputs(),
            output=self._get_param("output"),
            l2=self.getRegParam(),
            validation=validation,
            patience=self._get_param("patience"),
            trainable=self._get_param("trainConstants") or None,
            seed=self.getSeed(),
            progress=False,
        )
        model = self._copyValues(self._model()).setParams(graph=trained)
        model.history = trained.history
        return model


class GraphClassifier(GraphEstimator, _Classifying):
    """Trains a graph that gives a logit for each class, or a single logit for two classes.

    >>> import bigops as bo
    >>> from bigops.ml import GraphClassifier
    >>> x = bo.Input("x", "float64")
    >>> graph = bo.Graph([x], {"logit": bo.Parameter(0.0) * x})
    >>> df = spark.sql("VALUES (-1D, 0), (2D, 1) AS t(features, spam)")
    >>> model = GraphClassifier(graph, labelCol="spam", maxIter=1).fit(df)
    >>> [row.prediction for row in model.transform(df).collect()]
    [0.0, 1.0]
    """

    _model = GraphClassificationModel

    def _default_loss(self) -> str:
        return "binary_cross_entropy" if self._binary() else "cross_entropy"
