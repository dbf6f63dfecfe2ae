"""A refusal blames the requirements that fail by themselves, and no others."""

import itertools
import random
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gpuresolve.commands.session import Session
from gpuresolve.compat.incompatibilities import DriverTooOld
from gpuresolve.compat.vendors import vendors
from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.resolver.diagnosis import minimal_failing
from gpuresolve.resolver.pypi import provider
from gpuresolve.rules.tags import parse_target
from gpuresolve.util.errors import Refusal
from support.wheels import make_wheel

MACHINE = "linux-x86_64-glibc+2.28-python+3.12"
APPS, LIBRARIES, VERSIONS = ("app0", "app1", "app2", "app3", "app4"), ("x", "y", "z"), "12"


@pytest.mark.parametrize("seed", range(12))
def test_the_culprits_fail_and_would_not_without_any_one(seed, rules, tmp_path):
    def can_be_solved(apps):
        picks = (dict(zip(LIBRARIES, pick, strict=True)) for pick in itertools.product(VERSIONS, repeat=3))
        return any(
            all(any(needs[app, version].items() <= pick.items() for version in VERSIONS) for app in apps)
            for pick in picks
        )

    generator, needs = random.Random(seed), {}
    while not needs or can_be_solved(APPS):
        for release in itertools.product(APPS, VERSIONS):
            needs[release] = {name: generator.choice(VERSIONS) for name in generator.sample(LIBRARIES, 2)}
    for name, version in itertools.product((*APPS, *LIBRARIES), VERSIONS):
        make_wheel(tmp_path, name, version, requires=list(map("==".join, needs.get((name, version), {}).items())))
    session = Session(Settings(no_index=True, find_links=(str(tmp_path),), cache_dir=tmp_path / "cache"))
    session.rules = rules
    request = Request(tuple(map(Requirement, APPS)), (parse_target(MACHINE, rules),))

    with pytest.raises(Refusal) as raised:
        session.resolve_wheels(request)

    culprits = set(raised.value.culprits)
    assert not can_be_solved(culprits)
    assert all(can_be_solved(culprits - {culprit}) for culprit in culprits)
    text = f"{raised.value} {raised.value.reasons}"
    assert {app for app in APPS if app in text} == culprits


def test_a_long_list_is_shrunk_in_few_solves():
    tried = []
    assert minimal_failing(range(200), lambda part: tried.append(part) or {7, 150} <= set(part)) == [7, 150]
    assert len(tried) < 40


@pytest.fixture
def long_file(index):
    """The two pins that conflict come last."""
    for number in range(8):
        index.add(f"plain{number}", "1")
    index.add("core", "1")
    index.add("core", "2")
    index.add("old", "1", requires=["core==1"])
    index.add("new", "1", requires=["core==2"])
    Path("requirements.txt").write_text("".join(f"plain{number}==1\n" for number in range(8)) + "old==1\nnew==1\n")
    return "resolve", "-r", "requirements.txt", "--target", MACHINE, "--json"


def test_a_late_pin_of_a_long_file_is_changed(long_file, index, cli):
    index.add("old", "2", requires=["core==2"])
    assert "write old==2 for old==1, then" in [way["summary"] for way in cli(*long_file).json["ways_out"]]


def test_a_line_of_a_long_file_is_left_out(long_file, cli):
    assert [way["summary"] for way in cli(*long_file).json["ways_out"]] == ["write the file without new, then"]


def test_after_giving_up_the_suspects_are_solved_alone(long_file, cli, index, monkeypatch):
    monkeypatch.setattr(provider, "MAX_ATTEMPTS", 12)
    for version in range(2, 9):
        index.add("new", str(version), requires=["core==2"])
    Path("requirements.txt").write_text(Path("requirements.txt").read_text().replace("new==1", "new"))
    result = cli(*long_file)
    assert "error: old and new disagree about core" in result.err
    assert result.json["ways_out"]


def test_an_extra_that_was_added_is_named(index, cli):
    index.add("tensorflow", "2.18.0", requires=["gone==1; extra == 'and-cuda'"], extras=["and-cuda"])
    result = cli("resolve", "tensorflow", "--target", f"{MACHINE}-driver+550-sm+80")
    assert "needs gone==1, for the extra [and-cuda] that gpuresolve adds" in result.err


def test_an_upgrade_that_would_not_solve_is_not_promised(index, cli):
    index.add_torch("2.10.0", "cu128", ["80"])
    index.add_torch("2.11.0", "cu130", ["80"], requires=["gone"])
    result = cli("resolve", "torch", "--target", f"{MACHINE}-driver+550-sm+80")
    assert "needs driver 580" in result.err
    assert "the plan would have" not in result.err


@pytest.mark.parametrize(("sm", "is_offered"), [(37, False), (70, True)])
def test_no_driver_is_advised_that_has_dropped_the_gpu(rules, sm, is_offered):
    target = parse_target(f"{MACHINE}-driver+470-sm+{sm}", rules)
    reason = DriverTooOld("its PTX", "520", "470", target.cuda)
    assert bool(list(vendors()["cuda"].workarounds([target], rules, [reason]))) == is_offered
