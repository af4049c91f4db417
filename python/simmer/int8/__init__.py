"""TensorFlow Lite's int8 arithmetic, in NumPy."""
