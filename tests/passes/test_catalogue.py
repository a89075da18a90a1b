"""What holds for every built-in rule."""

import pkgutil
from importlib import import_module

import graphfix
from graphfix import passes
from graphfix.rewrite.pipeline import installed_rules


def written_rules():
    modules = [import_module(found.name) for found in pkgutil.walk_packages(passes.__path__, "graphfix.passes.")]
    return {value for module in modules for value in vars(module).values() if isinstance(value, graphfix.Rule)}


def test_every_rule_is_in_a_pass():
    assert not [rule.name for rule in written_rules() - installed_rules()]


def test_every_rule_has_a_name_of_its_own_and_opens_with_its_identity():
    rules = written_rules()
    assert len({rule.name for rule in rules}) == len(rules) > 200
    assert not [rule.name for rule in rules if not rule.summary]
