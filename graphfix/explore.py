"""Looking at a model from Python: a summary, the neighbourhood of a node, and Netron."""

import atexit
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import onnx

from graphfix.errors import InputError, unknown
from graphfix.files.inputs import Shapes, declared_shape
from graphfix.files.load import ModelLike, load
from graphfix.files.model import Model, dtype_of
from graphfix.files.save import Staging
from graphfix.ir.importer import import_graph
from graphfix.ir.sketch import MOST_NODES, sketch
from graphfix.ir.tensor import OPEN
from graphfix.records import findings
from graphfix.reports.reportable import Reportable


class Summary(Reportable, findings.Summary):
    """A model's ports, operators and metadata."""


class Drawing(Reportable, findings.Drawing):
    """The neighbourhood of a node."""


def summary(model: ModelLike) -> Summary:
    """A model's ports, operators and metadata. Its weights are not read."""
    loaded = load(model)
    proto, graph = loaded.skeleton, loaded.skeleton.graph
    stored = [*graph.initializer, *(node for node in graph.node if node.op_type == "Constant")]
    ports = {"input": loaded.inputs, "output": list(graph.output)}
    return Summary(
        opset=loaded.opset,
        producer=f"{proto.producer_name} {proto.producer_version}".strip(),
        weight_bytes=sum(weight.nbytes for weight in loaded.weights.values()) + sum(item.ByteSize() for item in stored),
        ports={role: {port.name: _declared_type(port) for port in group} for role, group in ports.items()},
        operators=dict(Counter(node.op_type for node in graph.node if node.op_type != "Constant").most_common()),
        metadata={entry.key: entry.value for entry in proto.metadata_props},
    ).sparing(loaded.files)


def draw(model: ModelLike, name: str, radius: int = 2, input_shapes: Shapes | None = None) -> Drawing:
    """The nodes within `radius` steps of the node, or the tensor's producer, with this name."""
    loaded = load(model)
    shapes = {}
    for port in loaded.inputs:
        declared = declared_shape(port) or []
        shapes[port.name] = tuple(size or (OPEN if axis else 1) for axis, size in enumerate(declared))
    shapes |= {name: tuple(shape) for name, shape in (input_shapes or {}).items()}
    graph = import_graph(loaded, shapes)
    named = {y.name: node for node in graph.nodes for y in node.outputs} | {node.name: node for node in graph.nodes}
    if name not in named:
        raise unknown("node", name, named)
    centre = named[name]
    near, ancestors, descendants = {centre: None}, [centre], [centre]
    for _ in range(radius):
        ancestors = [x.producer for node in ancestors for x in node.inputs if x.producer and x.producer not in near]
        descendants = [reader for node in descendants for reader in node.readers if reader not in near]
        near |= dict.fromkeys((*ancestors, *descendants))
    nearest = set(list(near)[:MOST_NODES])
    drawn = sketch([node for node in graph.nodes if node in nearest], focus=[centre])
    return Drawing(name, drawn).sparing(loaded.files)


def netron(model: ModelLike | Model, browse: bool = True) -> str:
    """Serves a copy of the model to Netron, on this machine only, and returns the address."""
    try:
        import netron as viewer
    except ImportError:
        raise InputError("Netron is not installed. Run: pip install netron") from None
    folder = Path(tempfile.mkdtemp(prefix="graphfix-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Staging(folder, folder).write_model(model if isinstance(model, Model) else load(model), "model.onnx")
    host, port = viewer.start(str(path), address=("localhost", 0), browse=browse)
    return f"http://{host}:{port}"


def _declared_type(port: onnx.ValueInfoProto) -> str:
    kind = port.type.tensor_type
    if kind.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return port.type.WhichOneof("value") or "?"
    dims = [str(dim.dim_value) if dim.dim_value > 0 else dim.dim_param or "?" for dim in kind.shape.dim]
    return f"{dtype_of(kind.elem_type).name}[{', '.join(dims)}]"
