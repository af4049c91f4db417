"""Import of float networks from PyTorch and ONNX into the graph."""
