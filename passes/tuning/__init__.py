"""Passes that change no verdict, only the cost. A profile turns on those that were measured to pay on its target."""

from graphfix import Pass

from . import affine, algebra, engines, fused, hoist, layout, pointwise, strides, subpixel

BEFORE_LOWERING = [Pass.of(module, optional=True) for module in (hoist, affine, algebra, subpixel, pointwise, layout)]
AFTER_LOWERING = [Pass.of(fused, optional=True), Pass.of(engines, strides, optional=True)]
