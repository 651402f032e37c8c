"""Accounting for a stage's parameters: its rule reads each, or it is listed here."""

from __future__ import annotations

from typing import Final

from bigops.core.errors import ModelError
from bigops.interop.sparkml.folders import SavedStage

# They only steer the fitting, whose result is in the stage's data.
_FOR_FITTING: Final = frozenset(
    """aggregationDepth blockSize bootstrap cacheNodeIds checkpointInterval elasticNetParam epsilon
    fdr featureSubsetStrategy featureType fitIntercept fpr fwe impurity initMode initSteps
    initialWeights intermediateStorageLevel k labelCol labelType loss lower
    lowerBoundsOnCoefficients lowerBoundsOnIntercepts maxBins maxBlockSizeInMB maxCategories maxDF
    maxDepth maxIter maxMemoryInMB minDF minDocFreq minInfoGain minInstancesPerNode
    minWeightFractionPerNode numTopFeatures numTrees percentile pruneTree regParam relativeError
    seed selectionMode selectionThreshold selectorType smoothing solver standardization stepSize
    strategy stringOrderType subsamplingRate tol upper upperBoundsOnCoefficients
    upperBoundsOnIntercepts validationIndicatorCol validationTol varianceThreshold vocabSize
    weightCol""".split()
)
# Another parameter or the data takes their place, or they make no difference to that stage.
_UNREAD: Final = {
    "Binarizer": {"threshold"},
    "GBTRegressionModel": {"lossType"},
    "GeneralizedLinearRegressionModel": {"link", "linkPower", "variancePower"},
    "LogisticRegressionModel": {"family", "threshold"},
    "VectorSizeHint": {"handleInvalid"},  # A vector of another size is a bad row.
}


def check_params(stage: SavedStage) -> None:
    """Call it after the stage's rule."""
    given = {*stage.metadata.get("defaultParamMap", ()), *stage.metadata["paramMap"]}
    if unknown := given - stage.used - _FOR_FITTING - _UNREAD.get(stage.kind, set()):
        raise ModelError(f"bigops does not know its parameter {', '.join(sorted(unknown))}")
