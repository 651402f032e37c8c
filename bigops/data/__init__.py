"""Rows to and from the interpreter's columns, and which column may feed which input."""
