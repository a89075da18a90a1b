"""Shared by the rules. Nothing here is a rule."""
