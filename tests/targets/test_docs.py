import re
import runpy

from support import ROOT

import graphfix


def test_the_operator_table_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "operators.py"))["page"]()
    assert (ROOT / "docs" / "operators.md").read_text(encoding="utf-8") == page, "Run: python docs/operators.py"


def test_each_profile_in_the_reference_loads(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "profiles.md").read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for text in examples:
        (tmp_path / "example.toml").write_text(text)
        assert graphfix.load_target(tmp_path / "example.toml").limits
