"""Several environments at once."""

import shutil

import pytest

from gpuresolve import api
from support.linking import Site, add_torch

TARGET = ("--target", "driver+580-sm+120")


@pytest.fixture
def fleet(tmp_path, ld_cache):
    add_torch(Site(tmp_path / "home/ada/project/.venv"), "2.6.0", "12.8")
    add_torch(Site(tmp_path / "home/bob/env"), "2.10.0", "12.8", sass=(120,))
    shutil.rmtree(Site(tmp_path / "home/bob/gone").prefix / "bin")
    (tmp_path / "home/bob/same").symlink_to("env")
    (tmp_path / "home/bob/loop").symlink_to("..")
    (tmp_path / "home/conda/conda-meta").mkdir(parents=True)
    (tmp_path / "home/conda/envs/cut/conda-meta").mkdir(parents=True)
    (tmp_path / "home/conda/envs/cut/conda-meta/a-1-0.json").write_text("{")
    return tmp_path / "home"


def test_one_unreadable_environment_does_not_stop_the_rest(fleet, cli, index):
    result = cli("doctor", "--under", fleet, "--json", *TARGET)
    outcomes = {
        entry["prefix"].removeprefix(f"{fleet}/"): (entry["ok"], bool(entry["error"]), len(entry["findings"]))
        for entry in result.json["environments"]
    }
    assert outcomes == {
        "ada/project/.venv": (False, False, 1),
        "bob/env": (True, False, 0),
        "bob/gone": (False, True, 0),
        "conda": (True, False, 0),
        "conda/envs/cut": (False, True, 0),
    }
    assert (result.code, index.requests) == (1, [])


def test_every_prefix_is_examined(fleet, cli):
    result = cli("doctor", "--prefix", fleet / "ada/project/.venv", "--prefix", fleet / "bob/env", *TARGET)
    rows = [" ".join(line.split()[1:]) for line in result.out.splitlines()[1:3]]
    assert (result.code, rows) == (1, ["1 error arch-unsupported: torch", "ok"])


def test_workers_give_the_same_answers(fleet, tmp_path):
    for number in range(10):
        shutil.copytree(fleet / "ada/project/.venv", tmp_path / f"copies/{number}", symlinks=True)
    audit = api.audit(under=tmp_path / "copies", settings=api.Settings.load(target=TARGET[1]))
    codes = [[finding.code for finding in entry.diagnosis.findings] for entry in audit.environments]
    assert codes == [["arch-unsupported", "moved-environment"]] * 10


@pytest.mark.parametrize("folder", [".", "absent"])
def test_finding_nothing_is_not_a_pass(cli, folder):
    assert cli("doctor", "--under", folder, *TARGET).code == 2


def test_a_named_environment_joins_the_audit(fleet, cli, monkeypatch):
    monkeypatch.setenv("CONDA_ENVS_PATH", str(fleet / "conda/envs"))
    result = cli("doctor", "--under", fleet / "ada", "--name", "cut", "--json", *TARGET)
    prefixes = [entry["prefix"].removeprefix(f"{fleet}/") for entry in result.json["environments"]]
    assert prefixes == ["ada/project/.venv", "conda/envs/cut"]
