import pytest
from support import fixed, operators

from graphfix.passes.simplify import chains, cleanup, fold

BRANCHES = """y = If(no)<then_branch = a () => (float[1,3,4] p) { p = Tanh(x) },
    else_branch = b () => (float[1,3,4] q) { q = Sigmoid(x) }>"""
TURN = "Transpose<perm=[0,2,1]>"


@pytest.mark.parametrize(
    ("rule", "text", "left"),
    [
        (fold.fold_constants, "s = Size(x); f = Cast<to=1>(s); t = Add(x, f)", {"Add": 1}),
        (cleanup.name_cast_type, "c = CastLike(n, x); t = Add(x, c)", {"Cast": 1, "Add": 1}),
        (cleanup.skip_empty_pad, "t = Pad(x, zeros)", {}),
        (cleanup.skip_neutral_operand, "a = Mul(one, x); b = Pow(a, one); t = Div(one, b)", {"Div": 1}),
        (cleanup.skip_constant_condition, "t = Where(no, x, z)", {}),
        (chains.spell_as_reshape, "t = Flatten(x)", {"Reshape": 1}),
        (chains.merge_reshapes, "a = Reshape(x, row); t = Reshape(a, table)", {"Reshape": 1}),
        (chains.slice_the_parts, "c = Concat<axis=1>(x, z); t = Slice(c, four, six, axis)", {"Slice": 1}),
        (
            chains.merge_concats,
            "c = Concat<axis=1>(x, z); s = Tanh(x); t = Concat<axis=1>(s, c)",
            {"Concat": 1, "Tanh": 1},
        ),
        (
            chains.concat_in_place,
            f"a = {TURN}(x); b = {TURN}(z); c = Concat<axis=2>(a, b); t = {TURN}(c)",
            {"Concat": 1},
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_what_is_left_after(rule, text, left):
    ports = {"x": (1, 3, 4), "z": (1, 3, 4), "n": ("int32", 1, 3, 4)}
    sizes = {"zeros": [0] * 6, "row": [1, 12], "table": [1, 2, 6], "four": [4], "six": [6], "axis": [1]}
    result = fixed(rule, f"{text}; y = Erf(t)", no=False, one=1.0, **ports, **sizes)
    assert operators(result) == left | {"Erf": 1}


def test_a_constant_condition_selects_its_branch():
    assert operators(fixed(fold.take_branch, BRANCHES, "jetson", x=(1, 3, 4), no=False)) == {"Sigmoid": 1}
