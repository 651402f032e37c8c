"""The files that a graph is written to: its own format, and ONNX."""
