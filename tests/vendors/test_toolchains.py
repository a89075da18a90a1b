"""Those that need a toolchain are skipped until `graphfix vendor install acuity-6.6` has run."""

import pytest
from support import FIXTURES, cli, profile

import graphfix
from graphfix.probe.forms import all_forms
from graphfix.probe.measure import probe
from graphfix.testing import model
from graphfix.vendors.toolchains import toolchain_named

needs_acuity = pytest.mark.skipif(not toolchain_named("acuity-6.6").installed, reason="acuity-6.6 is not installed")


def test_a_missing_toolchain_is_named_with_its_size_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFIX_TOOLCHAINS", str(tmp_path))
    with pytest.raises(graphfix.InputError, match="3 GB, run: graphfix vendor install acuity-6"):
        graphfix.run(FIXTURES / "jde_op11.onnx", "vim3", output=tmp_path / "out.onnx", vendor=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("share", range(4))
def test_every_probe_form_is_rewritten_faithfully(share):
    for form in all_forms()[share::4]:
        result = graphfix.run(form.model(), "vim3")
        assert result.verified and not result.undone, form.label
        assert result.ready or result.blockers[0].op in ("input", "QuantizeLinear"), form.label


@needs_acuity
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*_*.onnx")), ids=lambda path: path.stem)
def test_acuity_takes_each_fixture(path, tmp_path):
    options = ["--split"] * ("17" in path.stem)
    ran = cli(
        "run", path, "--target", "vim3", "--vendor", "--toolchain", "acuity-6.6", "-o", tmp_path / "out.onnx", *options
    )
    assert ran.returncode == 0 and "computes the original's numbers" in ran.stdout, ran.stdout
    assert "@stage export" in (tmp_path / "out.acuity-6.6.log").read_text()


@needs_acuity
@pytest.mark.parametrize(("op", "verdict"), [("LeakyRelu<alpha=1.5>", "wrong"), ("Cos", "rejected")])
def test_a_fault_is_narrowed_down_to_its_node(tmp_path, op, verdict):
    trusting = profile(tmp_path, 'opset = 11\ntoolchains = ["acuity-6.6"]')
    original = model(f"a = Tanh(x); b = Neg(a); [culprit] c = {op}(b); d = Exp(c); y = Abs(d)", x=(1, 2, 3, 4))
    result = graphfix.run(original, trusting, vendor=True)
    assert result.verified and not result.ready
    assert (result.vendors[0].verdict, result.vendors[0].node) == (verdict, "culprit")


@needs_acuity
def test_probing_finds_where_a_profile_promises_too_much(tmp_path):
    def faults(target):
        return [
            found.form for found in probe("acuity-6.6", target, "LeakyRelu", "export", lambda _: None) if found.fault
        ]

    assert not faults("vim3")
    assert ["alpha=1.5" in form for form in faults(profile(tmp_path, "opset = 11"))] == [True]
