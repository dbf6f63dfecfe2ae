"""Runs the cases in scenarios/ against indexes on loopback.

A case has `run` (a command line), `packages` and `worlds` (what the indexes hold), and what must come of it: `plan`
(every package, or some if it ends in "..."), `without`, `runtime`, `says` (parts of the output) or `error` (all of it).
"""

import shlex
from fnmatch import fnmatch
from pathlib import Path

import pytest
import tomli
from packaging.utils import canonicalize_name

from support.projects import make_sdist

HERE = Path(__file__).parent
MACHINE = "linux-x86_64-glibc+2.28-python+3.12"
CASES = {
    f"{file.stem}/{name}": case
    for file in sorted(HERE.glob("scenarios/*.toml"))
    for name, case in tomli.loads(file.read_text()).items()
}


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
def test_scenario(case, index, cli, request, monkeypatch):
    worlds = case.get("worlds", ())
    if {"pytorch-index", "amd-index"} & set(worlds):
        request.getfixturevalue("vendors")
    for world in worlds:
        publish(index, tomli.loads((HERE / "worlds" / f"{world}.toml").read_text()))
    publish(index, case.get("packages", {}))
    for name, text in case.get("files", {}).items():
        Path(name).write_text(text)
    monkeypatch.setenv("GPURESOLVE_TARGET", case.get("target", MACHINE))
    words = shlex.split(case["run"])

    result = cli(*words, "--json")

    if "error" in case:
        assert (result.code, result.err[result.err.index("error: ") :]) == (case.get("exit", 1), case["error"])
        for way_out in result.json["ways_out"]:
            for command in way_out["command"].split(" && ") if not way_out["summary"].startswith("write") else ():
                assert cli(*shlex.split(command)[1:]).code == 0
        return
    assert result.code == 0, result.err
    for text in case.get("says", ()):
        assert text in result.err + result.out
    if "runtime" in case:
        assert result.json["runtime"] == case["runtime"]
    if "plan" in case:
        chosen = {canonicalize_name(one["name"]): one["version"] for one in result.json["packages"]}
        wanted = dict(pin.split() for pin in case["plan"].removesuffix("...").strip(", ").split(", ") if pin)
        assert ({name: chosen.get(name) for name in wanted} if case["plan"].endswith("...") else chosen) == wanted
        assert not [name for name in chosen for pattern in case.get("without", ()) if fnmatch(name, pattern)]
