"""Replacing a lock, bundle or build context says what is dropped, and `prefetch --add` drops nothing."""

import json
import shutil
from pathlib import Path

import pytest

from gpuresolve import api
from support.fleets import BLACKWELL, HOPPER, PASCAL, add_two_builds, lend_dependencies, on, use_channel, version_in
from support.projects import make_project

VOLTA = "driver+580-sm+70"


@pytest.fixture(autouse=True)
def packages(index, tmp_path, monkeypatch):
    add_two_builds(index)
    index.add("extra", "1.0")
    lend_dependencies(index, monkeypatch)
    use_channel(tmp_path / "channel", monkeypatch)


@pytest.fixture
def run(cli):
    def call(*arguments):
        result = cli(*arguments)
        assert result.code == 0, result.err
        return result

    return call


def names(changes, kind):
    return [change["name"] for change in changes[kind]]


def snapshot(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(("command", "output"), [("resolve", "pylock.toml"), ("prefetch", "out"), ("container", "out")])
def test_what_is_dropped_is_said(run, command, output):
    assert run(command, "torch", *on(PASCAL), "-o", output, "--json").json["changes"] is None
    assert "Changes" not in run(command, "torch", *on(PASCAL), "-o", output).out
    before, again = snapshot(), (command, "-U", "extra", *on(PASCAL), "-o", output)
    changes = run(*again, "--dry-run", "--json").json["changes"]
    assert (names(changes, "removed"), names(changes, "added")) == (["small", "torch"], ["extra"])
    assert f"{output} would lose torch" in run(*again, "--dry-run").err
    assert snapshot() == before
    result = run(*again)
    assert ("  removed torch 2.7.1" in result.out, f"{output} no longer holds torch" in result.err) == (True, True)


def test_an_upgrade_is_listed_without_a_warning(run, index):
    run("resolve", "torch", *on(HOPPER), "-o", "pylock.toml")
    index.add("small", "2.0")
    result = run("resolve", "-U", "torch", *on(HOPPER), "-o", "pylock.toml")
    assert ("  changed small 1.0 -> 2.0\n" in result.out, "no longer" in result.err) == (True, False)


def test_condas_explicit_file_is_compared(run):
    command = ("resolve", "--backend", "conda", *on(VOLTA), "-o", "spec.txt", "--json")
    run(*command, "pytorch")
    assert not any(run(*command, "pytorch").json["changes"].values())
    assert "pytorch" in names(run(*command, "python").json["changes"], "removed")


@pytest.mark.parametrize(("name", "backend"), [("requirements.txt", "conda"), ("pyproject.toml", "pip")])
def test_a_file_that_is_no_lock_is_not_replaced(cli, name, backend):
    Path(name).write_text("# mine\n")
    result = cli("resolve", "-U", "python" if backend == "conda" else "small", "--backend", backend, "-o", name)
    assert (result.code, Path(name).read_text()) == (2, "# mine\n")


def test_add_keeps_packages_targets_python_and_launcher(run, index):
    run("prefetch", "torch", *on(PASCAL, BLACKWELL), "--with-python", "--with-gpuresolve", "-o", "out")
    assert (
        "would lose the carried Python, the launcher, torch" in run("prefetch", "extra", "-o", "out", "--dry-run").err
    )
    before = snapshot("out")
    index.add("small", "2.0")
    changes = api.prefetch("extra", "out", add=True).changes
    assert list(changes.lines()) == ["added extra 1.0"]
    assert snapshot("out").keys() - before.keys() == {Path("out/wheels/extra-1.0-py3-none-any.whl")}
    assert before.keys() <= snapshot("out").keys()
    assert str(Path.cwd()) not in "".join(lock.read_text() for lock in Path("out").glob("*.toml"))


def test_add_needs_none_of_the_earlier_files_and_takes_no_namesake(run, index, tmp_path):
    make_project(tmp_path / "project", "mine", "2.0", requires=["small; extra == 'more'"], extras=["more"])
    Path("wanted.txt").write_text("./project[more]\n")
    run("prefetch", "-r", "wanted.txt", "-o", "out")
    shutil.rmtree("project")
    Path("wanted.txt").unlink()
    index.add("mine", "3.0")
    index.add("third", "1.0")
    for arguments in (["extra"], ["third", "--upgrade"]):
        changes = run("prefetch", "--add", *arguments, "-o", "out", "--json").json["changes"]
        assert (names(changes, "added"), changes["removed"], changes["changed"]) == (arguments[:1], [], [])


def test_add_moves_a_version_when_it_must_and_takes_a_new_target(run, index):
    run("prefetch", "torch", *on(PASCAL), "-o", "out")
    index.add("small", "2.0")
    index.add("needy", "1.0", requires=["small>=2"])
    assert "changed small 1.0 -> 2.0" in run("prefetch", "--add", "needy", "-o", "out").out
    environments = run("prefetch", "--add", *on(BLACKWELL), "-o", "out", "--json").json["environments"]
    assert [{"needy", "torch"} <= set(names(plan, "packages")) for plan in environments] == [True, True]


def test_add_to_a_conda_bundle_keeps_its_pip_part(run):
    Path("environment.yml").write_text("dependencies:\n- python\n- pip:\n  - small\n")
    run("prefetch", "-r", "environment.yml", *on(VOLTA), "-o", "out")
    Path("environment.yml").unlink()
    changes = run("prefetch", "--add", "pytorch", "-o", "out", "--json").json["changes"]
    assert ("pytorch" in names(changes, "added"), changes["removed"], changes["changed"]) == (True, [], [])
    run("install", "--from", "out", "--prefix", "env", *on(VOLTA))
    assert version_in("env", "small") == "1.0"


def test_add_does_not_take_over_a_damaged_file(run, cli):
    run("prefetch", "small", "-o", "out")
    next(Path("out/wheels").iterdir()).write_text("damaged")
    assert cli("prefetch", "--add", "extra", "-o", "out").code == 3


def test_files_put_under_listed_names_are_not_deleted(run, cli):
    run("prefetch", "small", "-o", "out")
    manifest = json.loads(Path("out/bundle.json").read_text())
    Path("out/bundle.json").write_text(json.dumps(manifest | {"files": [*manifest["files"], "notes.md"]}))
    mine = [Path("out/notes.md"), Path("out/requirements.txt"), *Path("out/wheels").iterdir()]
    for file in mine:
        file.write_text("mine\n")
    assert cli("prefetch", "extra", "-o", "out").code == 2
    assert "is not as gpuresolve wrote it" in run("prefetch", "python", "--backend", "conda", "-o", "out").err
    assert [file.read_text() for file in mine] == ["mine\n"] * 3


def test_a_plans_warnings_are_given_with_json_too(run):
    result = run("prefetch", "torch==2.10.0", "--allow", "torch", *on(PASCAL), "-o", "bundle", "--dry-run", "--json")
    (warning,) = result.json["environments"][0]["warnings"]
    assert warning in result.json["warnings"] and warning in result.err
