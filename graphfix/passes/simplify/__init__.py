"""Rewrites that are right to do on any target."""
