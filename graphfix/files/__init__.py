"""Reading and writing model files and sample inputs, without holding the weights."""
