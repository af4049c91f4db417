"""Lowering from ONNX to the graph. Importing a rule module registers its rules."""

from simmer.importers.lowering import elementwise, layers, movement, quantized

__all__ = ["elementwise", "layers", "movement", "quantized"]
