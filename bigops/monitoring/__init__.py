"""After scoring: how good the predictions were, why some are null, and how far inputs moved."""

from bigops.monitoring.diagnosis import diagnose
from bigops.monitoring.drift import drift_report, plot_drift
from bigops.monitoring.evaluation import metrics

__all__ = ["diagnose", "drift_report", "metrics", "plot_drift"]
