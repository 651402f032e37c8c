"""The tables of TensorFlow's operators, by subject."""
