"""Measures a toolchain form by form, to find where a target's profile disagrees with it."""

from collections.abc import Callable

from graphfix.api import run
from graphfix.errors import InputError
from graphfix.probe.forms import all_forms
from graphfix.records.vendors import Probe, VendorVerdict
from graphfix.results import Result
from graphfix.targets.loader import TargetLike, load_target
from graphfix.vendors.choice import check_chip
from graphfix.vendors.judge import judge
from graphfix.vendors.session import Session
from graphfix.vendors.toolchains import installed_toolchain


def probe(
    toolchain: str, target: TargetLike, only: str, last_stage: str, progress: Callable[[str], None]
) -> list[Probe]:
    """Each form as it is, and as a run rewrites it."""
    target, forms = load_target(target), [form for form in all_forms() if only in form.label]
    if not forms:
        raise InputError(f"No form contains {only!r}. Try an operator's name, such as Resize.")
    chosen, probes = installed_toolchain(toolchain), []
    check_chip(chosen, target, for_binary=False)
    with Session(chosen, target.chip, half=True) as session:

        def measure(result: Result) -> VendorVerdict:
            return judge(session, result.parts["npu"], result.reference.samples, last_stage).verdict

        for number, form in enumerate(forms, 1):
            progress(f"form {number} of {len(forms)}")
            plain, fixed = run(form.model(), target, passes=[]), run(form.model(), target)
            as_is = measure(plain) if plain.parts["npu"].opset == target.opset else None
            rewritten = None
            if fixed.ready:
                rewritten = as_is if fixed.model == plain.model else measure(fixed)
            probes.append(Probe(form.label, not plain.blockers, as_is, rewritten))
    return probes
