"""Writes onnxruntime's own operators with standard ones."""
