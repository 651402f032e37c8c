"""Running a graph: compiled for rows in memory, and the driver's passes over a dataset."""
