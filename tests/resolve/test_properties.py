"""The solver against brute force, on small random indexes."""

import functools
import itertools
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from gpuresolve.commands.session import Session
from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.resolver.pypi import provider
from gpuresolve.rules.tags import parse_target
from gpuresolve.util.errors import Refusal
from support.wheels import make_wheel

NAMES, VERSIONS = "abcde", "123"
CLAUSES = ["", "", "==1", "==2", "==3", ">=2", "<3", "!=2"]


def requirements(random, names, most):
    picked = random.sample(names, random.randint(0, most))
    return [f"{name}{random.choice(['', '', '[x]'])}{random.choice(CLAUSES)}" for name in picked]


@functools.cache
def parsed(text):
    need = Requirement(text)
    return need, {version for version in VERSIONS if version in need.specifier}


def holds(chosen, roots, packages):
    pending, seen = list(roots), set()
    while pending:
        need, versions = parsed(pending.pop())
        if chosen.get(need.name) not in versions:
            return False
        for line in packages[need.name, chosen[need.name]]:
            if line not in seen and (need.extras or ";" not in line):
                seen.add(line)
                pending.append(line)
    return True


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.randoms(use_true_random=True))
def test_solves_exactly_what_can_be_solved(rules, random):
    packages = {}
    for name, version in itertools.product(NAMES, VERSIONS):
        others = NAMES.replace(name, "")
        optional = [f"{line}; extra == 'x'" for line in requirements(random, others, 1)]
        packages[name, version] = requirements(random, others, 3) + optional
    roots = ["a", *requirements(random, NAMES[1:], 2)]
    every = (dict(zip(NAMES, pick, strict=True)) for pick in itertools.product(VERSIONS, repeat=len(NAMES)))
    solvable = any(holds(chosen, roots, packages) for chosen in every)
    with tempfile.TemporaryDirectory() as folder:
        for (name, version), needs in packages.items():
            make_wheel(Path(folder), name, version, requires=needs)
        session = Session(Settings(no_index=True, find_links=(folder,), cache_dir=Path(folder, "cache")))
        session.rules = rules
        target = parse_target("linux-x86_64-glibc+2.28-python+3.12", rules)
        try:
            plan = session.resolve_wheels(Request(tuple(map(Requirement, roots)), (target,)))
        except Refusal as refusal:
            assert not solvable
            assert refusal.reasons
        else:
            assert holds({package.name: package.version for package in plan.packages}, roots, packages)


def test_effort_is_limited(index, cli, monkeypatch):
    monkeypatch.setattr(provider, "MAX_ATTEMPTS", 5)
    for version in range(1, 10):
        index.add("a", str(version), requires=["b==0"])
    index.add("b", "1")
    result = cli("resolve", "a")
    assert (result.code, "gave up after trying 5 candidates; give lower bounds for a" in result.err) == (1, True)


def test_unrelated_packages_are_not_retried(index, cli, monkeypatch):
    """As in RAPIDS: many extras hold a package at a release, and one that is met late has no use for that release."""
    monkeypatch.setattr(provider, "MAX_ATTEMPTS", 100)
    unlisted_packages = [f"m{number}" for number in range(6)]
    for version in "123456":
        for name in unlisted_packages:
            index.add(name, version, requires=["kit"])
    index.add("kit", "1", extras=["x", "y"])
    index.add("kit", "2", requires=["gone; extra == 'y'"], extras=["x", "y"])
    index.add("zebra", "1", requires=["kit[y]"])
    index.add("app", "1", requires=["kit[x]<3", *unlisted_packages, "zebra"])
    chosen = {one["name"]: one["version"] for one in cli("resolve", "app", "--json").json["packages"]}
    assert (chosen["kit"], chosen["m5"]) == ("1", "6")
