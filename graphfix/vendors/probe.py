"""Measures a toolchain form by form, to find where a target's profile disagrees with it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from graphfix.api import run
from graphfix.reports.records import VendorVerdict
from graphfix.result import Result
from graphfix.targets.profile import Target
from graphfix.vendors.forms import Form
from graphfix.vendors.judge import judge
from graphfix.vendors.session import Session
from graphfix.vendors.toolchains import Toolchain


@dataclass(frozen=True)
class Probe:
    form: str
    allowed: bool
    """Whether the profile takes the form as it is."""
    as_is: VendorVerdict | None
    """None if the target's opset cannot say the form."""
    rewritten: VendorVerdict | None
    """None if a run does not call the result ready."""

    @property
    def fault(self) -> str:
        """How the profile promises more than the toolchain keeps, if it does."""
        if self.allowed and self.as_is and self.as_is.verdict != "ok":
            return f"the profile allows it, but {self.as_is.sentence}"
        if self.rewritten and self.rewritten.verdict != "ok":
            return f"it is rewritten and called ready, but {self.rewritten.sentence}"
        return ""

    @property
    def needlessly_refused(self) -> bool:
        return not self.allowed and self.as_is is not None and self.as_is.verdict == "ok"


def probe(toolchain: Toolchain, target: Target, forms: Iterable[Form], last_stage: str) -> Iterator[Probe]:
    with Session(toolchain) as session:

        def measure(result: Result) -> VendorVerdict:
            reference = result.reference
            return judge(session, result.rewritten, reference.samples, reference.expected, last_stage)[0]

        for form in forms:
            model = form.model()
            plain, fixed = run(model, target, passes=[]), run(model, target)
            as_is = measure(plain) if plain.rewritten.opset == target.opset else None
            unchanged = fixed.model == plain.model
            yield Probe(
                form.label,
                not plain.blockers,
                as_is,
                None if not fixed.ready else as_is if unchanged else measure(fixed),
            )
