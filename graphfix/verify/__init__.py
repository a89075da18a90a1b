"""Shows, with onnxruntime, that each rewrite and the finished model compute what the original does."""
