"""A graph as a column expression, or as a function of SQL."""
