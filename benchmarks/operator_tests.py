"""Puts ONNX's own operator tests through a target: python benchmarks/operator_tests.py [TARGET]

All inputs but the first are frozen. A result that is called ready is compared with the test's expected outputs.
Exits 1 if any is wrong, and a crash ends the script.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import graphfix
from graphfix.ir.runtime import run_model


def outcome(case, target):
    model, sample = onnx.ModelProto.FromString(case.model.SerializeToString()), {}
    inputs, expected = (
        [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]
        for values in case.data_sets[0]
    )
    for index, (port, value) in enumerate(zip(list(model.graph.input), inputs, strict=False)):
        if index and port.type.HasField("tensor_type"):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
            model.graph.input.remove(port)
        else:
            sample[port.name] = value
    try:
        result = graphfix.run(model, target, inputs=sample)
    except graphfix.InputError:
        return "refused as input"
    if not result.ready:
        return "blockers named" if result.blockers else "not verified"
    half = any(getattr(value, "itemsize", 0) == 2 for value in (*inputs, *expected))
    for want, have in zip(expected, run_model(result.parts["npu"], sample).values(), strict=True):
        want, have = np.asarray(want, float), np.asarray(have, float)
        if want.shape != have.shape or not np.allclose(
            have, want, 2e-2 if half else 1e-3, 2e-3 if half else 1e-4, True
        ):
            print("wrong:", case.name)
            return "wrong"
    return "ready"


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the tests' own expected values overflow on purpose
    target = graphfix.load_target(sys.argv[1] if sys.argv[1:] else "vim3")
    counts = Counter(outcome(case, target) for case in collect_testcases(None))
    for name, count in counts.most_common():
        print(f"{name}: {count} ({count / counts.total():.0%})")
    sys.exit(counts["wrong"] > 0)
