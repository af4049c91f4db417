"""Quantization to TensorFlow Lite's int8 format: PTQ, QAT and the integer reference, which needs no torch."""
