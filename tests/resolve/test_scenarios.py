"""Runs the cases in scenarios/ on both back ends: against indexes on loopback, and against a conda channel.

A case has `run` (a command line), `packages` and `worlds` (what the indexes hold), and what must come of it: `plan`
(every package, or some if it ends in "..."), `without`, `runtime`, `says` (parts of the output), `quiet` (no notes) or
`error` (all of the output).

Every case runs on both back ends, with the same expectations: `neutral` removes the differences of spelling. A case
that cannot says why in `wheels_only`. Where conda answers otherwise, its `conda` table has that answer and `why`.
There, `reworded` maps parts of `error` and `says` to conda's words.
"""

import re
import shlex
from fnmatch import fnmatch
from pathlib import Path

import pytest
import tomli
from packaging.utils import canonicalize_name

from support.projects import make_sdist
from support.scenario_channel import SCAFFOLDING, conda_name, publish_channel

HERE = Path(__file__).parent
MACHINE = "linux-x86_64-glibc+2.28-python+3.12"
CASES = {
    f"{file.stem}/{name}": case
    for file in sorted(HERE.glob("scenarios/*.toml"))
    for name, case in tomli.loads(file.read_text()).items()
}
CONDA_CASES = {name: case | case.get("conda", {}) for name, case in CASES.items() if "wheels_only" not in case}
#: What only wheels have. Nothing else is a reason to leave a case out on conda.
WHEEL_FEATURES = {
    "extras",
    "environment markers",
    "source distributions",
    "vendor indexes",
    "yanked releases",
    "PEP 440 pre-release rules",
    "local version labels",
    "wheel contents",
    "musl",
    "distributions that share files",
    "pip freeze",
    "dependencies that wheels leave undeclared",
    "ROCm wheels",
}


def packages_of(case):
    worlds = (tomli.loads((HERE / "worlds" / f"{world}.toml").read_text()) for world in case.get("worlds", ()))
    return [*worlds, case.get("packages", {})]


def publish(index, packages):
    for key, fields in packages.items():
        name, version = key.split()[:2]
        fields = {"requires": fields} if isinstance(fields, list) else dict(fields)
        if fields.pop("source", False):
            folder = fields.pop("folder", "simple")
            index.add_file(make_sdist(index.root, name, version, **fields), name, folder)
        elif "build" in fields:
            label, *targets = fields.pop("build").split()
            index.add_torch(version, label, targets, name=name, **fields)
        else:
            index.add(name, version, **fields)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_pip(case, index, cli, request, monkeypatch):
    if {"pytorch-index", "amd-index"} & set(case.get("worlds", ())):
        request.getfixturevalue("vendors")
    for packages in packages_of(case):
        publish(index, packages)
    check(case, cli, monkeypatch, canonicalize_name, str)


@pytest.mark.parametrize("case", CONDA_CASES.values(), ids=CONDA_CASES)
def test_conda(case, cli, tmp_path, monkeypatch):
    packages = {key: fields for packages in packages_of(case) for key, fields in packages.items()}
    monkeypatch.setenv("GPURESOLVE_BACKEND", "conda")
    monkeypatch.setenv("GPURESOLVE_CHANNEL", publish_channel(tmp_path / "channel", packages))
    monkeypatch.setenv("GPURESOLVE_VARIANT_INDEX", str(tmp_path / "channel" / "index"))
    for old, new in case.get("reworded", {}).items():
        texts = {"error": case["error"].replace(old, new)} if "error" in case else {}
        case = case | texts | {"says": [text.replace(old, new) for text in case.get("says", ())]}
    check(case, cli, monkeypatch, conda_name, neutral)


def test_each_difference_between_the_back_ends_has_its_reason():
    assert {case["wheels_only"] for case in CASES.values() if "wheels_only" in case} <= WHEEL_FEATURES
    assert not [name for name, case in CASES.items() if "conda" in case and not case["conda"].get("why")]


def neutral(text):
    """A message without what the formats spell differently: sources, build labels, two names, and spaces."""
    text = re.sub(r"channels \(.*?\)", "indexes", text).replace("pytorch", "torch").replace("cuda-nvrtc", "NVRTC")
    text = re.sub(r"  (PyTorch's index has other builds|The indexes do not have it|.* no wheel for).*\n", "", text)
    text = re.sub(r" \((cp?u\d*(, )?)+\)", "", text)
    return re.sub(r" +(?=[ <>=!])", "", text)


def check(case, cli, monkeypatch, spelling, wording):
    """`spelling` gives the back end's name for a package of the case, and `wording` the form in which texts agree."""
    for name, text in case.get("files", {}).items():
        Path(name).write_text(text)
    monkeypatch.setenv("GPURESOLVE_TARGET", case.get("target", MACHINE))
    words = shlex.split(case["run"])

    result = cli(*words, "--json")

    if "error" in case:
        assert wording(result.err[result.err.index("error: ") :]) == wording(case["error"])
        assert result.code == case.get("exit", 1)
        for way_out in result.json["ways_out"]:
            for command in way_out["command"].split(" && ") if not way_out["summary"].startswith("write") else ():
                assert cli(*shlex.split(command)[1:]).code == 0
        return
    assert result.code == 0, result.err
    for text in case.get("says", ()):
        assert wording(text) in wording(result.err + result.out)
    if case.get("quiet"):
        assert result.json["notes"] == []
    if "runtime" in case:
        assert result.json["runtime"] == case["runtime"]
    if "plan" in case:
        versions = {canonicalize_name(package["name"]): package["version"] for package in result.json["packages"]}
        chosen = {name: version for name, version in versions.items() if name not in SCAFFOLDING}
        pins = (pin.split() for pin in case["plan"].removesuffix("...").strip(", ").split(", ") if pin)
        public = str if wording is str else lambda version: version.partition("+")[0]
        wanted = {spelling(name): public(version) for name, version in pins if spelling(name)}
        assert ({name: chosen.get(name) for name in wanted} if case["plan"].endswith("...") else chosen) == wanted
        assert not [name for name in chosen for pattern in case.get("without", ()) if fnmatch(name, pattern)]
