"""How a model was divided between the NPU and the host."""

from dataclasses import dataclass

from graphfix.records.blockers import heading_of


@dataclass(frozen=True)
class HostNodes:
    """The nodes of one of the host's parts that are there for one reason."""

    role: str
    reason: str
    nodes: list[str]
    """Under the user's names."""
    ops: dict[str, int]

    @property
    def heading(self) -> str:
        return heading_of(self.ops)


@dataclass(frozen=True)
class Split:
    npu_share: float
    """Of the model's multiply-adds, with one counted for each element that any other node gives."""
    on_host: list[HostNodes]
    """First those that had to go there, and then those that went with them."""

    @property
    def sentence(self) -> str:
        return f"The NPU does {percent(self.npu_share)} of the compute."


def percent(share: float) -> str:
    """Rounded down, so that only the whole is 100%."""
    tenths = int(share * 1000)
    return f"{tenths / 10:g}%" if tenths else "less than 0.1%"
