"""Bounds on what a model may ask for. docs/limits.md explains each."""

TENSOR_BYTES = 4 << 30
FOLDED_ELEMENTS = 1 << 18
EVALUATED_ELEMENTS = 1 << 26
UNROLLED_STEPS = 2048
UNROLLED_NODES = 20_000
LOOP_STEPS = 1_000_000
EMITTED_NODES = 100_000
