"""The graph that rules read: onnx-graphsurgeon's classes, with every type and shape kept current."""
