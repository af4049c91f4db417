"""Export of float graphs as ONNX."""
