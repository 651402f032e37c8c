"""What can be told of a function without any row."""
