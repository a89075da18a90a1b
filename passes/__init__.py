"""graphfix's own passes. Each runs once those above it are out of work."""

from graphfix import Pass

from . import chains, cleanup, constants, dtypes, fold, mend, ports, rank, reciprocal, repeat, scatter, select, softmax

PASSES = [
    Pass.of(mend),
    Pass.of(fold),
    Pass.of(cleanup, chains, ports),
    Pass.of(scatter),
    Pass.of(select),
    Pass.of(reciprocal),
    Pass.of(softmax),
    Pass.of(repeat),
    Pass.of(dtypes, port_type=dtypes.port_type),
    Pass.of(rank),
    Pass.of(constants),
]
