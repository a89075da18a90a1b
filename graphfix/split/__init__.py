"""Divides a graph between the NPU and the host, and runs the parts as a chain."""
