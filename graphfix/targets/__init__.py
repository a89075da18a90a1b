"""Targets are data: a TOML profile says which forms of which operators a toolchain gets right."""
