"""Asks the vendors' own toolchains. Each folder here is one vendor's adapter, and needs only these names."""

from graphfix.vendors.toolchains import CompilerLog, Layer, Toolchain

__all__ = ["CompilerLog", "Layer", "Toolchain"]
