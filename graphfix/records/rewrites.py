"""What the passes did."""

from dataclasses import dataclass, field

from graphfix.records.sketch import Sketch


@dataclass
class Step:
    """What one pass did."""

    name: str
    rewrites: int = 0
    nodes_changed: int = 0
    largest_error: float = 0.0
    tolerance: float = 0.0
    seconds: float = 0.0
    rules: dict[str, int] = field(default_factory=dict)


@dataclass
class Rewrite:
    """One form that a rule's work took: a drawing of the first case, and the nodes of all."""

    pass_name: str
    rule: str
    summary: str
    before: Sketch
    after: Sketch
    nodes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Undone:
    """A rewrite that failed its check, and was left out."""

    pass_name: str
    rule: str
    node: str
    reason: str


@dataclass(frozen=True)
class PortChange:
    name: str
    before: str
    after: str

    @property
    def sentence(self) -> str:
        if self.after == "gone":
            return f"Input {self.name!r} is gone, as nothing reads a value of it."
        return f"Port {self.name!r} is now {self.after}, not {self.before}."
