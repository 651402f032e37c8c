"""`bo.nearest`: an exact top-k join of two DataFrames of vectors."""
