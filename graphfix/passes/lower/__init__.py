"""Rewrites of what a target refuses, with a file for each family of operators."""
