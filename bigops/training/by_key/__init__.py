"""One model for each key: ``bo.fit(..., by=)``."""
