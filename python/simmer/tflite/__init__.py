"""Import and export of int8 `.tflite` files."""
