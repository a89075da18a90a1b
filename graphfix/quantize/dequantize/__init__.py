"""Takes a quantized model back to float. These rules leave roundings out, so no check of equivalence applies."""

from graphfix.rewrite.rule import Pass

from . import operators, pairs, products

# In this order, so that one run on the samples gives the second all the ranges that it asks for.
PASSES = [Pass.of(operators, products), Pass.of(pairs)]
