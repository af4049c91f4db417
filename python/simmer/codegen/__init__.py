"""The compiler from an int8 graph to C. `pipeline.py` lists its passes in order."""
