"""Models a target's 8-bit arithmetic, and measures what it costs a model."""
