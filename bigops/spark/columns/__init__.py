"""Finding a DataFrame's columns, and making the outputs into columns."""
