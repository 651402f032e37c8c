"""What the driver does: the passes over a dataset, and the decisions between them."""
