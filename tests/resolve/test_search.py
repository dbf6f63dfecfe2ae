"""The search on packages held in memory: its answers against brute force, and its effort on known hard shapes."""

import functools
import itertools
import random
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement as PackagingRequirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import ResolutionImpossible

from gpuresolve.fetch.pypi.listing import Listing
from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.resolver.pypi import backjumping, provider
from gpuresolve.resolver.pypi.backjumping import resolve_candidates
from gpuresolve.resolver.pypi.model import Candidate, Requirement
from gpuresolve.resolver.pypi.releases import within_bounds
from gpuresolve.util.reporter import Reporter

WHEEL = RemoteFile("a.whl", "", "")


class Idle:
    """Stands for the look-ahead and the guard, which have no part in these searches."""

    def __getattr__(self, name):
        return lambda *arguments, **keywords: None


@functools.cache
def requirement(text):
    parsed = PackagingRequirement(text)
    return Requirement(parsed.name, parsed.specifier)


def solve(roots, packages, max_attempts=None):
    """`packages` maps a name and a version to requirements. Returns the versions chosen, or None."""
    dependencies = {
        Candidate(name, Version(str(version)), str(version), file=WHEEL): list(map(requirement, lines))
        for (name, version), lines in packages.items()
    }
    newest_first = sorted(dependencies, key=lambda candidate: candidate.version, reverse=True)

    def matches(name, requirements):
        own = (candidate for candidate in newest_first if candidate.name == name)
        admitted = [candidate for candidate in own if all(wanted.accepts(candidate) for wanted in requirements)]
        return iter([candidate for candidate in admitted if not candidate.version.is_prerelease] or admitted)

    catalog = SimpleNamespace(library=lambda name: None, reporter=Reporter())
    finder = SimpleNamespace(matches=matches, fork=SimpleNamespace(wanted="cpu"), preferred_runtime=None)
    asked = list(map(requirement, roots))
    declared, names = SimpleNamespace(of=dependencies.get), [root.name for root in asked]
    chooser = provider.Provider(catalog, finder, declared, names, Idle(), {})
    try:
        chosen = resolve_candidates(asked, chooser, provider.ConflictReporter(max_attempts=max_attempts), Idle())
    except ResolutionImpossible:
        return None
    return {candidate.name: str(candidate.version) for candidate in chosen}


def has_solution(pending, packages, chosen):
    """Plain backtracking. With every package in `chosen` it checks an answer."""
    if not pending:
        return True
    (name, versions), *rest = pending
    if name in chosen:
        return chosen[name] in versions and has_solution(rest, packages, chosen)
    return any(has_solution(rest + packages[name, v], packages, chosen | {name: v}) for v in versions)


@pytest.mark.parametrize("reorders_at_once", [False, True])
def test_learning_loses_no_solution(reorders_at_once, monkeypatch, cases=100):
    if reorders_at_once:
        monkeypatch.setattr(provider, "_COSTLY_BACKJUMPS", 1)
        monkeypatch.setattr(provider, "_COSTLY_REJECTIONS", 0)
        monkeypatch.setattr(backjumping, "_MAX_REJECTIONS_IN_A_ROW", 2)
    names, versions = "abcdefg", "1234"
    clauses = ["", "==1", "==2", "==3", "==4", ">=2", ">=3", "<3", "<4", "!=2"]
    admitted = {clause: list(SpecifierSet(clause).filter(versions)) for clause in clauses}
    outcomes = set()
    for seed in range(cases):
        dice = random.Random(seed)
        packages = {}
        for name in names:
            for version in versions:
                # As on a real index, a release often keeps the requirements of the one before.
                if version == "1" or dice.random() < 0.6:
                    needed = dice.sample(names.replace(name, ""), dice.randint(1, 3))
                    lines = [dependency + dice.choice(clauses) for dependency in needed]
                packages[name, version] = lines
        roots = dice.sample(names, 3)
        plain = {key: [(line[0], admitted[line[1:]]) for line in lines] for key, lines in packages.items()}
        pending = [(name, versions) for name in roots]
        chosen = solve(roots, packages)
        assert bool(chosen) == has_solution(pending, plain, {}), seed
        if chosen:
            needs = pending + [need for pin in chosen.items() for need in plain[pin]]
            assert all(chosen[name] in allowed for name, allowed in needs), seed
        outcomes.add(bool(chosen))
    assert outcomes == {True, False}


def test_releases_with_the_same_requirement_fail_together():
    packages = {("web", version): ["sdk>=2"] for version in range(2, 31)} | {("web", 1): []}
    packages |= {("sdk", version): [f"api=={version}"] for version in range(1, 31)}
    packages |= {("api", version): ["base>=2"] for version in range(1, 31)} | {("base", 1): [], ("base", 2): []}
    assert solve(["web", "base<2"], packages, max_attempts=100) == {"web": "1", "base": "1"}


def test_a_package_that_keeps_making_another_fail_goes_after_it():
    """As boto3 and awscli do, whose releases move in step with botocore's. Trying every pair takes 1,900 attempts."""
    packages = {("base", 1): [], ("base", 2): []}
    for version in range(1, 61):
        packages["sdk", version], packages["tool", version] = [f"core>={version}"], [f"core=={version}"]
        packages["core", version] = ["base>=2" if version > 3 else "base"]
    chosen = solve(["sdk", "tool", "base<2"], packages, max_attempts=600)
    assert chosen == {"sdk": "3", "tool": "3", "core": "3", "base": "1"}


def test_a_pin_of_a_prerelease_overrules_what_was_learnt_without_it():
    packages = {("app", 2): ["plugin"], ("app", 1): ["plugin", "lib==2a1"], ("plugin", 1): ["lib"]}
    packages |= {("lib", 1): ["missing"], ("lib", "2a1"): []}
    assert solve(["app"], packages) == {"app": "1", "plugin": "1", "lib": "2a1"}


def test_the_binary_search_keeps_every_release_in_range():
    versions = [
        "0",
        "0.9",
        "1.dev0",
        "1a1",
        "1",
        "1.0.post1",
        "1.0.1",
        "1.2",
        "1.2.0.1",
        "1.2.3+cu1",
        "1.10",
        "2",
        "1!0",
    ]
    releases = Listing.of(RemoteFile("", "", version) for version in versions).releases
    bounds = ["1", "1.0", "1.0.0", "1.2", "1.2.3", "1a1", "1.0.post1", "1!0"]
    clauses = [*map("".join, itertools.product(["<", "<=", "==", ">=", ">", "!=", "==="], bounds))]
    for clause in [*clauses, "==1.*", "==1.0.*", "==1.2.0.*", "~=1.0", "~=1.2.0", "~=1.0.post1"]:
        specifier = SpecifierSet(clause, prereleases=True)
        admitted = {release for release in releases if release.version in specifier}
        assert admitted <= set(within_bounds(releases, specifier)), clause
    assert [str(release.version) for release in within_bounds(releases, SpecifierSet("==1.2.3+cu1"))] == ["1.2.3"]
