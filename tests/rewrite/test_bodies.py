"""Limits, rules and checks inside the bodies of If, Loop and Scan."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from random_graphs import random_graph
from support import assert_same, outputs_of, profile, random_feeds

import graphfix
from graphfix import rule
from graphfix.testing import model, weights

X = weights(2, 4)
GAIN = np.float32([1, 2, -3, 0.5])


def branches(then, otherwise="q = Sigmoid(x)", condition="c", y="y", ports=("p", "q")):
    return f"""{y} = If({condition})<then_branch = a () => (float[?,?] {ports[0]}) {{ {then} }},
                                     else_branch = b () => (float[?,?] {ports[1]}) {{ {otherwise} }}>"""


def loop(step, state="float[?,?]", start="x", trips="n"):
    return f"""y = Loop({trips}, "", {start})<body = step (int64 i, bool on, {state} s) => (bool go, {state} p) {{
        go = Identity(on); {step} }}>"""


def scan(step):
    return f"""y, z = Scan(g, x)<num_scan_inputs=1, body=step (float[4] t, float[4] s) => (float[4] u, float[4] p) {{
        {step}; u = Add(t, p) }}>"""


def with_body(text, opset=17, outputs=("y",), **tensors):
    return model(text, opset, outputs, **{"x": X.shape, "c": ("bool",), "n": ("int64",), "g": GAIN} | tensors)


def graphs(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from graphs(attribute.g)


def operators(proto):
    return {node.op_type for graph in graphs(proto.graph) for node in graph.node}


def feeds(condition=False, trips=3):
    return {"x": X, "c": np.array(condition), "n": np.array(trips)}


def assert_right(original, result):
    onnx.checker.check_model(result, full_check=True)
    names = [y for graph in graphs(result.graph) for node in graph.node for y in node.output]
    names += [tensor.name for graph in graphs(result.graph) for tensor in (*graph.input, *graph.initializer)]
    assert len(names) == len(set(names))
    for condition, trips in ((True, 0), (True, 5), (False, 1)):
        assert_same(original, result, feeds(condition, trips))


def ready(original, target="jetson", **options):
    result = graphfix.run(original, target, inputs=feeds(), **options)
    assert result.ready and not result.undone, (result.verdict, result.blockers, result.undone)
    assert result.opset == result.target.opset
    assert_right(original, result.model)
    assert graphfix.check(result.model, target).ready
    return result


NORM = "p = LayerNormalization(s, g)"
PLACES = {
    "y/then_branch/p": branches("p = LayerNormalization(x, g)"),
    "y/else_branch/q": branches("p = Relu(x)", "q = LayerNormalization(x, g)"),
    "y/body/p": loop(NORM),
    "y/body/r/then_branch/v": loop(
        branches("v = LayerNormalization(s, g)", "w = Mul(s, g)", y="r", ports="vw") + "; p = Add(r, x)"
    ),
}


@pytest.mark.parametrize("opset", [17, 20, 23])
@pytest.mark.parametrize(("path", "text"), [*PLACES.items(), ("y/body/p", scan(NORM))])
def test_a_refused_node_is_found_and_rewritten_at_any_depth(path, text, opset):
    original = with_body(text, opset, outputs=("y", "z") if "Scan" in text else ("y",))
    found = [(b.node, b.op, b.fixed_by) for b in graphfix.check(original, "jetson").blockers if b.op != "model"]
    assert found == [(path, "LayerNormalization", "norms")]
    result = ready(original)
    assert "LayerNormalization" not in operators(result.model)
    assert original.graph.node[0].op_type in operators(result.model)
    assert any(path in rewrite.nodes for rewrite in result.rewrites if rewrite.pass_name == "norms")


@pytest.mark.parametrize("goal", [11, 13, 18, 21])
@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (9, "a = Slice<starts=[1], ends=[3], axes=[1]>(x); b = Clip<min=0.0>(a); p = Pad<pads=[0,1,0,1]>(b)"),
        (11, "a = Unsqueeze<axes=[0]>(x); b = Softmax<axis=1>(a); p = Squeeze<axes=[0]>(b)"),
        (18, "k = Constant<value_ints=[1]>(); a = ReduceMax(x, k); p = Sub(x, a)"),
        (20, "a = Gelu(x); p = Softmax<axis=0>(a)"),
    ],
)
def test_a_body_is_written_in_the_targets_opset(tmp_path, goal, opset, text):
    ready(with_body(branches(text), opset), profile(tmp_path, f"opset = {goal}"))


def test_what_no_pass_fixes_is_a_blocker_that_a_split_leaves_to_the_host():
    text = "h = MatMul(x, w); " + branches("d = Det(h); p = Mul(h, d)", "q = Neg(h)")
    original = with_body(text, w=weights(4, 2))
    whole = graphfix.run(original, "jetson")
    assert [(b.node, b.op) for b in whole.blockers] == [("y/then_branch/d", "Det")]
    assert "y/then_branch/d" in whole._repr_html_()
    split = graphfix.run(original, "jetson", split=True)
    assert split.ready and operators(split.model) == {"MatMul"} and {"If", "Det"} <= operators(split.post)
    onnx.checker.check_model(split.post, full_check=True)


@pytest.mark.parametrize("text", [branches("p = Softsign(x)"), loop("p = Softsign(s)"), scan("p = Softsign(s)")])
def test_a_users_rule_applies_inside_and_is_checked_where_no_sample_goes(text):
    @rule("Softsign", always=True)
    def right(node, op):
        return op.Div(node.x, op.Add(op.Abs(node.x), 1))

    @rule("Softsign", always=True)
    def wrong(node, op):
        return op.Tanh(node.x)

    original = with_body(text)
    assert "Softsign" not in operators(ready(original, rules=[right]).model)
    result = graphfix.run(original, "jetson", inputs=feeds(False, 0), rules=[wrong])
    assert [undone.rule for undone in result.undone] == ["wrong"]
    assert_right(original, result.model)


def test_a_branch_that_is_skipped_for_an_empty_tensor_is_still_checked():
    @rule("Abs", always=True, open_shapes=True)
    def wrong(node, op):
        return op.Relu(node.x)

    text = "k = Greater(x, big); j = NonZero(k); t = Transpose(j); e = GatherND(x, t); f = Unsqueeze(e, zero); "
    original = with_body(text + branches("p = Abs(f)"), big=9.0, zero=[0])
    result = graphfix.run(original, "jetson", inputs=feeds(), rules=[wrong])
    assert [undone.rule for undone in result.undone] == ["wrong"]


def test_a_state_that_grows_is_not_taken_to_keep_its_first_shape():
    step = "k = Shape(s); f = Cast<to=1>(k); m = ReduceMax(f); a = Add(s, m); p = Concat<axis=0>(a, x)"
    result = ready(with_body(loop(step)))
    assert [dim.dim_value for dim in result.model.graph.output[0].type.tensor_type.shape.dim] == [0, 4]


def test_a_state_that_keeps_its_shape_has_it_after_the_loop():
    result = ready(with_body(loop("p = Tanh(s)") + "; z = LayerNormalization(y, g)", outputs=("z",)))
    assert "LayerNormalization" not in operators(result.model)


def test_a_loop_whose_shapes_follow_the_step_is_unrolled_for_a_target_that_needs_fixed_ones(tmp_path):
    step = "j = Unsqueeze(i, zero); a = Slice(s, zero, j, one); b = ReduceSum(a); p = Add(s, b)"
    original = with_body(loop(step, trips="three"), three=3, zero=[0], one=[1])
    assert "Loop" not in operators(ready(original, profile(tmp_path, "opset = 17")).model)


def test_captured_tensors_survive_the_outer_rewrites():
    outer = "e = Identity(x); h = Softsign(e); k = Neg(g); w = Transpose(big); "
    text = outer + branches("a = MatMul(e, w); b = MatMul(a, big); p = Mul(b, k)", "q = Identity(h)")
    original = with_body(text, big=weights(8192, 4) / 64)
    original.graph.node[1].output[0] = original.graph.node[4].attribute[1].g.node[0].input[0] = "an odd name"
    ready(original)


def test_a_captured_constant_is_folded_inside_and_not_stored_twice():
    result = ready(with_body(branches("t = Transpose(w); p = MatMul(x, t)"), w=weights(4, 4)))
    assert "Transpose" not in operators(result.model)
    assert sum(len(graph.initializer) for graph in graphs(result.model.graph)) == 1


def test_names_that_bodies_share_are_made_unique():
    inner = branches("t = Relu(s); v = Neg(t)", "t = Tanh(s); w = Abs(t)", y="p", ports="vw")
    original = with_body(loop(inner, trips="two"), two=2)
    ready(original)

    @rule("Loop", always=True, open_shapes=True, any_opset=True)
    def unroll(node, op):
        state, body = node.operands[2], node.attr("body")
        for _ in range(2):
            _, state = op.inline(body, node.scope | {"on": op.constant(True), "s": state}, node.opset)
        return state

    assert "Loop" not in operators(ready(original, rules=[unroll]).model)


@pytest.mark.parametrize("then", ["p = Identity(x)", "k = Shape(x); p = ConstantOfShape(k)", "p = Mul(x, one)"])
def test_a_body_that_is_left_with_no_work(then):
    ready(with_body(branches(then), one=1.0))


def test_stale_shapes_in_a_body_are_corrected():
    text = branches("a = Relu(x); p = LayerNormalization(a, g)").replace("[?,?]", "[7,4]")
    stale = with_body(text, x=(7, 4))
    result = graphfix.run(stale, "jetson", input_shapes={"x": X.shape})
    assert result.ready
    assert_right(with_body(text.replace("[7,4]", "[2,4]")), result.model)


def test_branches_of_different_ranks():
    original = with_body(branches("p = ReduceSum<keepdims=0>(x)").replace("float[?,?] p", "float p"))
    ready(original)


def test_a_loop_that_carries_a_sequence():
    step = "a = LayerNormalization(x, g); p = SequenceInsert(s, a)"
    text = "e = SequenceConstruct(x); " + loop(step, "seq(float[2,4])", "e") + "; z = ConcatFromSequence<axis=0>(y)"
    original = with_body(text, outputs=("z",))
    result = graphfix.run(original, "jetson", inputs=feeds())
    assert result.verified and not result.undone and "LayerNormalization" not in operators(result.model)
    assert_right(original, result.model)


@pytest.mark.parametrize(
    "text",
    [
        "h = Div(x, d); " + branches("p = Floor(h)"),
        branches("p = Div(x, d)", y="h") + "; y = Floor(h)",
        loop("f = Floor(s); p = Div(f, d)"),
    ],
)
def test_a_step_across_a_bodys_border_keeps_an_inexact_rule_away(text):
    @rule("Div", always=True)
    def by_reciprocal(node, op):
        return op.Mul(node.x, 1 / node.inputs[1].values)

    result = graphfix.run(with_body(text, d=41.0), "jetson", inputs=feeds(), rules=[by_reciprocal])
    assert "Div" in operators(result.model) and "rounds differently" in result.undone[0].reason


def test_a_branch_that_cannot_run_at_these_shapes():
    text = branches("p = Relu(x)", "q = MatMul(x, w)")
    original = with_body(text, x=(2, 3), w=weights(3, 3))
    given = feeds(True)
    result = graphfix.run(original, "jetson", input_shapes={"x": X.shape}, inputs=given)
    assert result.ready and not result.undone and "the other is always taken, at 'y'" in result.notes[0]
    onnx.checker.check_model(result.model, full_check=True)
    np.testing.assert_array_equal(outputs_of(result.model, given)[0], np.maximum(X, 0))


def test_a_branch_with_indices_of_a_float_type_is_repaired_and_kept():
    text = branches("p = Gather<axis=1>(x, k)")
    result = graphfix.run(with_body(text, k=[3.0, 0, 1, 1]), "jetson", inputs=feeds())
    assert result.ready and not result.undone
    assert_right(with_body(text, k=[3, 0, 1, 1]), result.model)


def inside_a_branch(original):
    """The whole graph as a branch that captures its inputs and weights."""
    graph, wrapped = original.graph, onnx.ModelProto()
    wrapped.CopyFrom(original)
    body = onnx.GraphProto(name="branch", node=graph.node, output=graph.output)
    for port in wrapped.graph.output:
        port.name += "_chosen"
    names = [port.name for port in wrapped.graph.output]
    del wrapped.graph.node[:], wrapped.graph.value_info[:]
    wrapped.graph.node.append(onnx.helper.make_node("If", ["flag"], names, then_branch=body, else_branch=body))
    wrapped.graph.input.append(onnx.helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, [1]))
    return wrapped


@pytest.mark.parametrize("seed", range(24))
def test_a_random_graph_is_legalised_inside_a_branch_as_it_is_outside(seed):
    vim3 = graphfix.load_target("vim3")
    target = replace(vim3, operators=vim3.operators | {"If"}, shared_batch=False)
    original = inside_a_branch(random_graph(seed))
    result = graphfix.run(original, target)
    assert result.verified and not result.undone, (result.verdict, result.undone)
    # A port of too high a rank needs a Reshape at the model's border, and here the If is in between.
    assert all(blocker.op == "If" and "rank" in blocker.reason for blocker in result.blockers)
    assert "If" in operators(result.model) and result.opset == 11
    onnx.checker.check_model(result.model, full_check=True)
    for flag in (True, False):
        assert_same(original, result.model, random_feeds(original) | {"flag": [flag]}, tolerance=1e-3)


@pytest.mark.parametrize("text", [branches("p = Relu(x)", y="y, z"), loop("p = Relu(s)").replace("int64 i, ", "")])
def test_a_body_that_does_not_fit_its_node_is_refused(text):
    with pytest.raises(graphfix.InputError, match="do not fit its body"):
        original = with_body("y = Relu(x)")
        original.graph.node[0].CopyFrom(onnx.parser.parse_node(text.replace(";", " ")))
        graphfix.run(original, "jetson")
