"""Graphs to and from files: the saved format, ONNX and TensorFlow."""
