"""The vendors' own toolchains: installed on request, each in its own environment, and used as black boxes."""
