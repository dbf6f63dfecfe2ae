"""What `lock` reads, remembers and notices."""

import shutil
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve import api
from gpuresolve.lock.load import Lock


@pytest.fixture(autouse=True)
def packages(index):
    for name in ("alpha", "beta", "gamma"):
        index.add(name, "1.0")
    index.add("web", "1.0", requires=["gamma; extra == 'socks'"], extras=["socks"])


def versions(result):
    return {package["name"]: package["version"] for package in result.json["packages"]}


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ('[dependency-groups]\ndev = ["beta"]', "group dev: beta"),
        ('[tool.uv]\nconstraint-dependencies = ["alpha<2"]', "constraints alpha<2"),
        ('[tool.uv]\noverride-dependencies = ["beta==1.0"]', "overrides beta beta==1.0"),
        ('[tool.uv]\nexclude-newer = "2030-01-01"', "exclude_newer 2030-01-01"),
        ("[tool.gpuresolve]\npre = true", "setting pre True"),
        ('requires-python = ">=3.9"', "requires-python >=3.9"),
    ],
)
def test_check_names_what_changed(project, cli, ok, rest, reason):
    project("alpha")
    ok("lock")
    before = Path("pylock.toml").read_bytes()
    project("alpha", rest=rest)
    result = cli("lock", "--check")
    assert result.code == 1 and reason in result.err
    assert Path("pylock.toml").read_bytes() == before


def test_check_needs_no_index_and_ignores_spelling_and_the_checkouts_place(project, cli, ok, index, monkeypatch):
    Path("here/wheels").mkdir(parents=True)
    monkeypatch.chdir("here")
    assert "missing" in (project("alpha>=1", "beta") or cli("lock", "--check").err)
    ok("lock", "--find-links", Path("wheels").absolute())
    shutil.copytree(".", "../there")
    monkeypatch.chdir("../there")
    project("Beta", "alpha >= 1", rest="# a comment")
    index.requests.clear()
    ok("lock", "--check", "--no-cache")
    assert index.requests == [] and "/here/" not in Path("pylock.toml").read_text()


@pytest.mark.parametrize("name", ["more.txt", "bounds.txt", "overrides.txt"])
def test_remembered_files_are_watched(cli, ok, name):
    files = {"requirements.txt": "-r more.txt", "more.txt": "alpha", "bounds.txt": "beta", "overrides.txt": "gamma"}
    for file, text in files.items():
        Path(file).write_text(text)
    ok("lock", "-c", "bounds.txt", "--override", "overrides.txt")
    ok("lock", "--check")
    Path(name).write_text("alpha==1.0")
    assert cli("lock", "--check").code == 1


def test_flags_are_remembered_without_credentials_until_fresh(project, ok, index):
    index.add("alpha", "2.0rc1")
    project("alpha")
    ok("lock", "--pre", "--extra-index-url", index.url.replace("://", "://me:secret@"))
    assert "secret" not in Path("pylock.toml").read_text()
    assert versions(ok("lock", "--upgrade", "--json")) == {"alpha": "2.0rc1"}
    assert versions(ok("lock", "--upgrade", "--fresh", "--json")) == {"alpha": "1.0"}


def test_upgrade_package_moves_one_package_in_every_command(project, ok, index, installed):
    project("alpha", "beta")
    ok("sync")
    ok("resolve", "alpha", "beta", "-o", "pylock.other.toml")
    index.add("alpha", "2.0"), index.add("alpha", "3.0"), index.add("beta", "2.0")
    moved = {"alpha": "3.0", "beta": "1.0"}
    assert versions(ok("lock", "-P", "alpha<3", "--json", "--dry-run")) == moved | {"alpha": "2.0"}
    assert "changed alpha 1.0 -> 3.0" in ok("lock", "-P", "Alpha").out
    assert versions(ok("resolve", "alpha", "beta", "-o", "pylock.other.toml", "-P", "alpha", "--json")) == moved
    ok("install", "alpha", "beta", "-P", "alpha")
    assert installed() == {"alpha-3.0", "beta-1.0"}
    assert "names nothing that is locked" in ok("lock", "-P", "alpah").err


def test_upgrading_a_framework_may_change_the_runtime(world, project, ok):
    project("torch")
    world.add_torch("2.10.0", "cu128", (90,), requires=["nvidia-cudnn-cu12==9.10.2.21"])
    Path("old.txt").write_text("torch<2.11")
    assert (
        ok("lock", "--target", "driver+595-sm+90", "-c", "old.txt", "--json").json["environments"][0]["runtime"]
        == "cuda+12.8"
    )
    Path("old.txt").write_text("")
    assert versions(ok("lock", "--json"))["torch"] == "2.10.0"
    assert versions(ok("lock", "-P", "torch", "--json")) == {"torch": "2.16.0"}


def test_a_group_that_asks_for_a_dependencys_extra_keeps_it_to_itself(project, ok):
    project("web", rest='[dependency-groups]\nproxy = ["web[socks]"]')
    assert versions(ok("sync", "--dry-run", "--json")).keys() == {"web"}
    assert not Path("pylock.toml").exists() and not Path(".venv").exists()
    assert versions(ok("sync", "--dry-run", "--json", "--group", "proxy")).keys() == {"web", "gamma"}


def test_conflicting_extras_are_locked_only_by_name(project, ok):
    conflicts = '[tool.uv]\nconflicts = [[{extra = "a"}, {extra = "b"}]]'
    project("web", rest=f'[project.optional-dependencies]\na = ["alpha==1"]\nb = ["alpha==2"]\n{conflicts}')
    assert "--extra a, --extra b" in ok("lock").err
    ok("lock", "--extra", "a")
    for flags in ([], ["--extra", "a"]):
        assert versions(ok("sync", "--dry-run", "--json", *flags)).keys() == {"web", "alpha"}


def test_a_file_of_groups_alone_is_a_project(ok):
    Path("pyproject.toml").write_text('[dependency-groups]\ndev = ["alpha"]\ndocs = ["beta"]')
    assert versions(ok("sync", "--dry-run", "--json")).keys() == {"alpha"}


def test_the_projects_python_is_obeyed(project, cli, ok):
    project("alpha", rest='requires-python = "==3.9.*"')
    assert "python+3.9" in ok("lock", "--json").json["targets"][0]
    assert "needs Python ==3.9.*" in cli("lock", "--python", "3.12").err
    project("alpha")
    Path(".python-version").write_text("3.13\n")
    assert "python+3.13" in ok("lock", "--json").json["targets"][0]


def test_bad_input_loses_nothing(project, cli):
    assert "nothing to lock" in cli("lock").err
    project("alpha")
    Path("pylock.toml").write_text("<<< not a lock")
    for command in ("lock", "sync"):
        assert cli(command).code == 2
    assert Path("pylock.toml").read_text() == "<<< not a lock"


def test_the_lock_records_what_an_override_chose(project, ok, index, session):
    index.add("old", "1.0", requires=["alpha<1"])
    project("old", rest='[tool.uv]\noverride-dependencies = ["alpha==1.0"]')
    ok("lock")
    assert Lock.load(Path("pylock.toml")).plan(session.rules).overridden == ("alpha==1.0",)


def test_the_api_has_the_same_commands(project):
    project("alpha", "beta")
    assert api.lock().changed
    assert not api.lock(check=True, settings=api.Settings.load()).changed
    assert api.sync().installation.changed
    assert [package.name for package in api.uninstall("beta").removed] == ["beta"]
    assert [package.name for package in api.list_packages().packages] == ["alpha", "pip"]


def test_targets_from_the_projects_settings_do_not_depend_on_who_checks(project, cli, ok, monkeypatch):
    Path("node.txt").write_text("driver+535-sm+70")
    project("alpha", rest='[tool.gpuresolve]\ntarget = ["node.txt"]\npython = "3.12"')
    ok("lock")
    ok("lock", "--add-target", "macos+14-arm64-python+3.10")
    mac = {"os": "macos", "cpu": "arm64", "macos": Version("15.0")}
    monkeypatch.setattr("gpuresolve.host.targets.host_fields", lambda: mac)
    assert ok("lock", "--check", "--json").json["targets"][1] == "macos+14-arm64-python+3.10"
    Path("node.txt").write_text("driver+580-sm+90")
    assert cli("lock", "--check").code == 1
    assert "sm+90" in ok("lock", "--json").json["targets"][0]


def test_a_path_dependency_is_stale_when_its_own_dependencies_change(project, cli, ok):
    Path("lib").mkdir()
    text = '[project]\nname = "lib"\nversion = "1"\ndependencies = ["alpha"]\n'
    Path("lib/pyproject.toml").write_text(text)
    project("beta")
    assert versions(ok("lock", "-e", "./lib", "--json")).keys() == {"lib", "alpha", "beta"}
    ok("lock", "--check")
    Path("lib/pyproject.toml").write_text(text.replace("alpha", "gamma"))
    assert cli("lock", "--check").code == 1
    assert versions(ok("lock", "--json")).keys() == {"lib", "gamma", "beta"}


def test_a_flag_gets_round_a_variable_that_is_not_set(project, ok, monkeypatch):
    monkeypatch.delenv("SCRATCH", raising=False)
    monkeypatch.delenv("GPURESOLVE_CACHE_DIR", raising=False)
    project("alpha", rest='[tool.gpuresolve]\ncache-dir = "$SCRATCH/cache"')
    assert versions(ok("lock", "--cache-dir", "cache", "--json")) == {"alpha": "1.0"}
    assert versions(ok("sync", "--cache-dir", "cache", "--dry-run", "--json")) == {"alpha": "1.0"}


def test_an_environment_of_another_python_is_named_as_the_cause(project, ok, cli):
    project("alpha")
    ok("sync")
    Path(".python-version").write_text("3.9\n")
    result = cli("sync")
    assert (result.code, "That is the existing environment's Python" in result.err) == (1, True)
    assert "existing environment" not in cli("sync", "--python", "3.8", "--prefix", "new").err
