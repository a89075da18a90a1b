"""Applies rules to a graph until the target takes it."""
