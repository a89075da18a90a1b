"""Exact rewrites for 8 bits. They run after all others, and only with real inputs."""
