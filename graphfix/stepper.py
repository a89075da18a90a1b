"""Goes through a target's passes one at a time, and back again."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from graphfix.api import run
from graphfix.files.load import ModelLike
from graphfix.results import Result
from graphfix.rewrite import pipeline
from graphfix.rewrite.pipeline import PassLike
from graphfix.targets.loader import TargetLike


class Stepper:
    """Each step is a verified run of the passes chosen so far. `options` are those of `graphfix.run`."""

    def __init__(self, model: ModelLike, target: TargetLike, **options: Any) -> None:
        # Each step reads the options again, and an iterator such as Path.glob's would be used up by the first.
        options = {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
        self._model, self._target, self._options = model, target, options
        self.applied: list[PassLike] = []
        self.history: list[Result] = [run(model, target, passes=[], **options)]
        """The result after no pass, after one, and so on."""

    @property
    def result(self) -> Result:
        return self.history[-1]

    def upcoming(self) -> list[str]:
        """The target's passes that have work to do on this model, and have not been applied."""
        return [name for name in self._with_work if name not in self.applied]

    @cached_property
    def _with_work(self) -> list[str]:
        full_run = run(self._model, self._target, **self._options)
        names = {step.name for step in full_run.passes if step.rewrites}
        return [step.name for step in pipeline.list_passes(self._target) if step.name in names]

    def step(self, chosen: PassLike | None = None) -> Result:
        """Adds this pass or rule, or else the next pass that has work. At the end, it changes nothing."""
        chosen = chosen or next(iter(self.upcoming()), None)
        if chosen is not None:
            self.history.append(run(self._model, self._target, passes=[*self.applied, chosen], **self._options))
            self.applied.append(chosen)
        return self.result

    def back(self, to: int = -2) -> Result:
        """Returns to `history[to]`, by default the step before, and forgets the later ones."""
        positions = range(len(self.history))
        kept = positions[max(to, -len(positions))]  # there is no step before the first
        del self.history[kept + 1 :], self.applied[kept:]
        return self.result

    def _repr_html_(self) -> str:
        return self.result._repr_html_()
