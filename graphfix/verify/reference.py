"""The original model's answers, against which the finished model is judged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from graphfix.errors import InputError, Unrunnable
from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.ir.graph import Graph
from graphfix.ir.importer import import_chain
from graphfix.ir.runtime import Runner, Value
from graphfix.ir.seeds import seeded
from graphfix.verify.activations import Activations
from graphfix.verify.liveness import Liveness
from graphfix.verify.samples import seeded_samples
from graphfix.verify.stand_ins import WithStandIns, observed, stand_ins_for

Outputs = dict[str, Value]

_STOOD_IN = (
    "onnxruntime does not know the custom operator that gives {}. "
    "Its type, its attributes and what goes into it were compared, and seeded values stood in for what comes out."
)


class Subject:
    """A model, or the parts of one, as one side of a comparison."""

    def __init__(
        self,
        chain: Sequence[Model],
        shapes: Mapping[str, tuple[int, ...]],
        as_it_stands: bool = False,
        repair: Callable[[Graph], object] = lambda _: None,
    ) -> None:
        """Unless it must run `as_it_stands`, a file that onnxruntime refuses is repaired and run node by node."""
        self._chain, self._shapes, self._as_it_stands, self._repair = chain, shapes, as_it_stands, repair
        self._runners = [Runner(model) for model in chain]
        self.note = ""
        """Why it had to be run node by node."""

    @cached_property
    def graph(self) -> Graph:
        graph = import_chain(self._chain, self._shapes)
        self._repair(graph)
        return graph

    def run(self, sample: Sample) -> Outputs:
        outputs: Outputs = {}
        try:
            for runner in self._runners:
                outputs |= runner(sample | outputs)
        except Unrunnable as cause:
            if self._as_it_stands:
                raise
            values = Activations(self.graph, sample)
            outputs = {name: values.of(tensor) for name, tensor in observed(self.graph, sample).items()}
            self.note = self.note or f"onnxruntime refuses the file as a whole, so it was run node by node. {cause}"
        return outputs


class Reference:
    """The samples, and the original's outputs for them. Those of the user's samples are not kept, but for the first."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        given: Sequence[Sample],
        thorough: bool = False,
        repair: Callable[[Graph], object] = lambda _: None,
    ) -> None:
        """With none `given`, seeded samples are drawn until every output varies. If `thorough`, all of them are."""
        self.model, self.is_seeded = model, not given
        self.shapes = {x.name: x.shape for x in graph.inputs}
        self.original = Subject(seeded([model], like=model), self.shapes, repair=repair)
        self.obstacle = ""
        """Why there are no outputs."""
        self._outputs: list[Outputs] = []
        first = given[0] if given else next(seeded_samples(graph))
        self.stand_ins = stand_ins_for(graph, first)
        drawn = self._run([first] if given else seeded_samples(graph), thorough)
        self.samples: Sequence[Sample] = WithStandIns(given or drawn or [first], self.stand_ins)
        if self._outputs:
            self.obstacle = ""
        elif any(node.custom_domains for node in graph.nodes):
            self.obstacle = f"onnxruntime cannot run the original. {self.obstacle}"
        else:
            raise InputError(f"onnxruntime cannot run the model. Check it, and its input shapes. {self.obstacle}")

    @property
    def notes(self) -> list[str]:
        notes = [self.original.note] if self.original.note else []
        if self.stand_ins:
            notes.append(_STOOD_IN.format(", ".join(map(repr, self.stand_ins))))
        return notes

    @property
    def expected(self) -> list[Value]:
        """The outputs for the first sample."""
        return list(self._outputs[0].values())

    def outputs(self, index: int, sample: Sample) -> Outputs:
        if index < len(self._outputs):
            return self._outputs[index]
        try:
            return self.original.run(sample)
        except Unrunnable as cause:
            raise InputError(f"onnxruntime cannot run the model on sample {index + 1}. {cause}") from None

    def _run(self, candidates: Iterable[Sample], thorough: bool) -> list[Sample]:
        """Returns those that the original could run."""
        samples, liveness = [], Liveness(self.model)
        for sample in candidates:
            try:
                self._outputs.append(self.original.run(sample | self.stand_ins))
            except Unrunnable as cause:
                self.obstacle = self.obstacle or str(cause)
                continue
            samples.append(sample)
            liveness.add(self._outputs[-1])
            if not thorough and not liveness.dead:
                break
        return samples
