"""The property that ties the solvers to locks and to `doctor`, for the tests of both back ends."""

import random
from pathlib import Path

import tomli

GPUS = ("sm+60", "sm+70", "sm+80", "sm+90", "sm+120", "sm+70,90")
DRIVERS = ("470", "535", "580")


def random_cases(requests, allowable, count):
    """The same `count` cases in every run, each as the words of a request and a target."""
    seeded = random.Random(0)
    for _ in range(count):
        words = seeded.choice(requests).split()
        words += [word for name in seeded.sample(allowable, seeded.randint(0, 2)) for word in ("--allow", name)]
        yield words, f"linux-x86_64-glibc+2.28-driver+{seeded.choice(DRIVERS)}-{seeded.choice(GPUS)}"


def check_agreement(cli, words, target, prefix=None):
    """Lock a request and replay the lock on its own target; with `prefix`, also install it and run `doctor`.

    Returns the plan's JSON, or None if the request is refused.
    """
    Path("pylock.toml").unlink(missing_ok=True)
    resolved = cli("resolve", *words, "--target", target, "--json", "-o", "pylock.toml")
    assert resolved.code in (0, 1), (words, target, resolved.err)
    if resolved.code:
        return None
    where = ("--prefix", prefix) if prefix else ("--prefix", "unused", "--dry-run")
    replayed = cli("install", "--lock", "pylock.toml", "--target", target, *where)
    assert replayed.code == 0, (words, target, replayed.err)
    if prefix:
        header = tomli.loads(Path("pylock.toml").read_text())["tool"]["gpuresolve"]
        flags = [word for name in header.get("allowed", ()) for word in ("--allow", name)]
        flags += ["--cpu"] if header.get("cpu") else []
        findings = cli("doctor", "--prefix", prefix, "--target", target, "--json", *flags).json["findings"]
        # Only `doctor` speaks of a feature that the GPU lacks anyway, since nothing can be done about it.
        assert "nothing to change" not in replayed.out + replayed.err
        findings = [finding for finding in findings if "nothing to change" not in finding["message"]]
        severities = {finding["severity"] for finding in findings if finding["code"] != "toolchain"}
        assert severities == ({"warning"} if _has_waiver(resolved.json) else set()), (words, target, findings)
    return resolved.json


def _has_waiver(plan):
    return any(words in warning for warning in plan["warnings"] for words in ("--allow", "serves only", "needs driver"))


def check_cases(cli, cases, installs):
    """Installing is slow, so only the first `installs` plans are installed."""
    plans = []
    for words, target in cases:
        prefix = f"env{len(plans)}" if len(plans) < installs else None
        plans += filter(None, [check_agreement(cli, words, target, prefix)])
    assert len(plans) > installs
    assert {_has_waiver(plan) for plan in plans} == {True, False}
