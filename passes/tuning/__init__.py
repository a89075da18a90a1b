"""Passes that change no verdict, only the cost. A profile turns on those that were measured to pay on its target."""

from graphfix import Pass

BEFORE_LOWERING: list[Pass] = []
AFTER_LOWERING: list[Pass] = []
