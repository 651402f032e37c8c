"""After scoring: how good the predictions were, and how far the inputs have moved."""

from bigops.monitoring.drift import drift_report, plot_drift
from bigops.monitoring.evaluation import metrics

__all__ = ["drift_report", "metrics", "plot_drift"]
