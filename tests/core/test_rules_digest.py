"""Cached probes do not outlive the rules that they were made under."""

from pathlib import Path

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.commands.session import Session
from gpuresolve.model.settings import Settings
from support.plans import file_of
from support.wheels import make_wheel

RULE = """[measure.torch]
clues = [{{member = "torch/built.txt", pattern = '{key}=(\\w+)', gives = "label"}}]
"""


def test_a_changed_rule_probes_again(tmp_path):
    wheel = file_of(make_wheel(tmp_path, "torch", "99.0", files={"torch/built.txt": "old=cu118 new=cu126"}))
    labels = []
    for key in ("old", "new"):
        Path("rules.toml").write_text(RULE.format(key=key))
        session = Session(Settings.load(rules=[Path("rules.toml")]))
        subject = Subject.of_release("torch", Version("99.0"), "linux-x86_64", session.rules)
        labels.append(session.inspector().library_build(subject, Version("99.0"), wheel).build.runtime.label)
    assert labels == ["cu118", "cu126"]
