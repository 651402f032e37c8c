"""What follows scoring: metrics by key, and drift."""
