"""BigDL's operations."""
