import numpy as np

import graphfix
from graphfix.testing import model
from graphfix.verify import activations


def test_activations_past_the_budget_wait_on_disk(monkeypatch):
    monkeypatch.setattr(activations, "_HELD_BYTES", 1 << 17)
    original = model(
        "; ".join(f"t{i + 1} = Reciprocal(t{i})" for i in range(12)) + "; y = Sum(t12, t1, t0)", t0=(1, 1 << 14)
    )
    spilled, spill = [], activations.Activations._spill
    monkeypatch.setattr(activations.Activations, "_spill", lambda self, x: spilled.append(x) or spill(self, x))

    result = graphfix.run(original, "vim3", inputs={"t0": np.linspace(1, 2, 1 << 14)[None]})

    assert result.ready and not result.undone and len(spilled) > 8
