"""Rewrites that change no verdict, only the cycles. A profile turns on those that were measured to pay on its chip."""
