"""The logs here are written for the tests, in the layouts of the vendors' own."""

from graphfix.files.inputs import input_shapes
from graphfix.files.load import load
from graphfix.ir.importer import import_graph
from graphfix.records.vendors import Operation
from graphfix.testing import model, weights
from graphfix.vendors import CompilerLog, acuity, rknn
from graphfix.vendors.costs import costliest_operations, cycles_by_engine


def acuity_block(number, name, engine, cycles, before, after, upstream=()):
    lines = [
        "**********Show Perf********",
        f"layer_id:{number} layer_name:{name}",
        f"operation_id:0 operation_name:VXNNE_OPERATOR_ANY operation_target:VXNNE_OPERATION_TARGET_{engine}",
        *(f"0) upstream_operation_id:0 (upstream_layer_id:{other} upstream_layer_name:Any)" for other in upstream),
        "0) downstream_operation_id:0 (downstream_layer_id:77 downstream_layer_name:Any)",
        *(f"OrigInImage{axis}: {size}" for axis, size in zip("XYZ", before, strict=True)),
        *(f"OutImage{axis}: {size} (sub: 1)" for axis, size in zip("XYZ", after, strict=True)),
        "FinalOutImageX: 999",
        "KernelCycleCount: 5",
        f"CycleCount: {cycles}",
    ]
    return "\n".join(lines) + "\n"


ACUITY_LOG = "I Start importing\n" + "".join(
    [
        acuity_block(2, "ConvolutionReluPoolingLayer2", "NN", 300, (8, 8, 3), (6, 6, 4)),
        acuity_block(2, "ConvolutionReluPoolingLayer2", "NN", 50, (8, 8, 3), (6, 6, 4)),
        acuity_block(0, "com.vivantecorp.extension.evis.exp", "SH", 90, (6, 6, 4), (6, 6, 4), [2]),
        acuity_block(5, "ConvolutionReluPoolingLayer2", "NN", 700, (6, 6, 4), (4, 4, 2), [0]),
        acuity_block(1, "TensorTranspose", "TP", 20, (4, 4, 2), (2, 4, 4), [5]),
        "**********Show Perf********\nlayer_id:9 layer_name:CutShort",
    ]
)


def test_acuity_cycles_are_summed_by_engine():
    layers = acuity.read_log(ACUITY_LOG).layers
    assert list(cycles_by_engine(layers).items()) == [("NN", 1050), ("SH", 90), ("TP", 20)]
    assert (layers[3].sizes, layers[3].upstream) == ({144, 32}, ["0"])


def test_acuity_layers_are_traced_to_the_users_nodes():
    text = "[one] a = Conv(x, w); [two] b = Exp(a); [three] c = Conv(b, v); [four] y = Transpose<perm=[0,2,3,1]>(c)"
    loaded = load(model(text, x=(1, 3, 8, 8), w=weights(4, 3, 3, 3), v=weights(2, 4, 3, 3)))
    graph = import_graph(loaded, input_shapes(loaded, {}, ()))
    assert costliest_operations(acuity.read_log(ACUITY_LOG).layers, graph, {"three": "head"}) == [
        Operation("head", "Convolution", "NN", 700),
        Operation("one", "Convolution", "NN", 350),
        Operation("two", "exp", "SH", 90),
        Operation("four", "Transpose", "TP", 20),
    ]


def test_acuitys_first_error_is_the_cause():
    assert acuity.read_log("I loading\nE No match for Cos\nE Giving up\n").cause == "E No match for Cos"


def test_rknn_operators_on_the_cpu_are_counted():
    rows = ["InputOperator FLOAT16 CPU", "Conv FLOAT16 NPU", "Gather INT64 CPU", "Exp FLOAT16 CPU", "Exp FLOAT16 CPU"]
    log = "\n".join(f"D RKNN: [10:00:00.000] {number}    {row}    (1,3,4,4)" for number, row in enumerate(rows))
    assert list(rknn.read_log(log).on_cpu.items()) == [("Exp", 2), ("Gather", 1)]


def test_an_rknn_register_overflow_is_a_fault_even_inside_another_line():
    log = "D RKNN: [10:0E RKNN: [10:00:00.000] REGTASK: The bit width exceeds the limit, value: 0x32\nI done"
    assert "exceeds the limit, value: 0x32" in rknn.read_log(log).fault


def test_an_error_that_rknn_recovers_from_is_neither_a_fault_nor_a_cause():
    harmless = "E RKNN: [10:00:00.000] too many channels, so it goes to the CPU\n"
    assert rknn.read_log(harmless) == CompilerLog()
    failed = harmless + "E build: Traceback (most recent call last):\nE build: The Loop is dynamic\n"
    assert rknn.read_log(failed).cause == "E build: The Loop is dynamic"


def test_warnings_are_kept_but_for_those_that_every_model_gets():
    log = (
        "W build: said of the build in half precision\n@stage quantize\n"
        "W load_onnx: The config.mean_values is None, zeros will be set for input 0!\n"
        "W build: found outlier value\n        name  value\n        w     90.0\n"
        "W RKNN: [10:00:00.000] about its layouts\nI done\n"
    )
    assert rknn.read_log(log).warnings == ("found outlier value name value w 90.0",)
    assert not acuity.read_log("W Call onnx.optimizer.optimize fail, skip optimize\n").warnings
    assert acuity.read_log("W 10:00:00 A range is 0\nWARNING: bandwidth\nWriteBW: 0\n").warnings == ["A range is 0"]
