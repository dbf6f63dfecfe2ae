"""Where settings come from, and how mistakes in them read."""

import os
import platform
import venv
from pathlib import Path

import pytest

from gpuresolve.commands.startup import running
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput


def write(folder, text, name="gpuresolve.toml", encoding="utf-8"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, name).write_text(text, encoding=encoding)


def test_each_level_overrides_the_last(monkeypatch):
    write(Path(os.environ["XDG_CONFIG_DIRS"], "gpuresolve"), 'driver = "1"\nglibc = "2.17"')
    assert Settings.load().driver == "1"
    write(Path(os.environ["XDG_CONFIG_HOME"], "gpuresolve"), "driver = 2")
    assert Settings.load().driver == "2"
    write(".", '[tool.gpuresolve]\ndriver = "3"', "pyproject.toml")
    assert Settings.load().driver == "3"
    write(".", 'driver = "4"')
    assert Settings.load().driver == "4"
    monkeypatch.setenv("GPURESOLVE_DRIVER", "5")
    assert Settings.load().driver == "5"
    assert (Settings.load(driver="6").driver, Settings.load().glibc) == ("6", "2.17")


def test_project_adds_to_the_sites_rules_and_paths_follow_their_file(monkeypatch, tmp_path):
    site = Path(os.environ["XDG_CONFIG_DIRS"], "gpuresolve")
    write(site, 'rules = ["site"]\ntargets.a = "sm+70"')
    write(".", 'rules = "own"\ntargets.b = "sm+90"')
    (tmp_path / "below").mkdir()
    monkeypatch.chdir("below")
    settings = Settings.load()
    assert (settings.rules, settings.targets) == ((site / "site", tmp_path / "own"), {"a": "sm+70", "b": "sm+90"})


def test_cpu_overrides_a_configured_runtime():
    write(".", 'cuda = "12.1"')
    assert [str(Settings.load(**flags).runtime) for flags in ({}, {"cpu": True})] == ["cuda+12.1", "cpu"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding):
    write(".", 'gpu = "RTX 4090"\r\nexclude-newer = 2026-12-24\r\n', encoding=encoding)
    assert (Settings.load().gpu, Settings.load().exclude_newer) == (("RTX 4090",), "2026-12-24")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cuda = 12.10", "cuda should be text in quotes, not 12.1"),
        ('index-ulr = "x"', "index_ulr is not a known key; did you mean index_url"),
        ('local = "always"', "local should be one of never, fallback, prefer, only"),
        ("offline = yes", "is not valid TOML"),
        ("timeout = 0", "timeout should be above 0"),
        ("a = " + "[" * 5000, "is not valid TOML"),
    ],
)
def test_mistakes_name_the_file_and_key(text, message):
    write(".", text)
    with pytest.raises(BadInput, match=f"gpuresolve.toml.*{message}"):
        Settings.load()


def test_variables(monkeypatch):
    monkeypatch.setenv("GPURESOLVE_GPU", "RTX 4090,V100")
    monkeypatch.setenv("GPURESOLVE_OFFLINE", "True")
    assert (Settings.load().gpu, Settings.load().offline) == (("RTX 4090", "V100"), True)
    monkeypatch.setenv("GPURESOLVE_OFFLINE", "maybe")
    with pytest.raises(BadInput, match="GPURESOLVE_OFFLINE should be 1 or 0"):
        Settings.load()


def test_site_adds_a_stack_and_a_limit_without_python(index, cli):
    write(".", 'rules = "rules"')
    write("rules", 'stack.lab.requires = ["torch", "a"]', "stacks.toml")
    write("rules", 'library.torch.limits = [{versions = ">2.9", min_sm = 80, source = "x"}]', "limits.toml")
    index.add("a", "1")
    index.add_torch("2.8.0", "cu128", [70])
    index.add_torch("2.10.0", "cu128", [70])
    packages = cli("resolve", "lab", "--gpu", "V100", "--json").json["packages"]
    assert [(one["name"], one["version"]) for one in packages] == [("a", "1"), ("torch", "2.8.0")]


def test_target_sets_aside_a_configured_gpu(monkeypatch):
    monkeypatch.setenv("GPURESOLVE_GPU", "H100")
    assert [Settings.load(**flags).gpu for flags in ({"driver": "580"}, {"target": "sm+70"})] == [("H100",), ()]


@pytest.mark.parametrize("nested", ['[project]\nname = "part"', "[tool.ruff]", "name = {{ template }}"])
def test_a_pyproject_without_settings_hides_nothing(monkeypatch, nested):
    write(".", 'driver = "535"')
    write("packages/part", nested, "pyproject.toml")
    monkeypatch.chdir("packages/part")
    assert Settings.load().driver == "535"
    write(".", "[tool.gpuresolve]", "pyproject.toml")
    assert Settings.load().driver is None


@pytest.mark.parametrize(("name", "table"), [("gpuresolve.toml", ""), ("pyproject.toml", "[tool.gpuresolve]\n")])
@pytest.mark.parametrize("program", ["./python3.77", "{}/python3.77", "python3.77", "sh"])
def test_a_program_that_a_project_names_is_not_run(cli, tmp_path, monkeypatch, name, table, program):
    write(".", f"#!/bin/sh\ntouch {tmp_path}/ran\n", "python3.77")
    Path("python3.77").chmod(0o755)
    monkeypatch.setenv("PATH", f".{os.pathsep}{os.environ['PATH']}")
    write(".", f'{table}python = "{program.format(tmp_path)}"', name)
    for command in (["detect"], ["resolve", "a", "--cpu"], ["resolve", "a", "--cpu", "--backend", "conda"]):
        result = cli(*command)
        assert result.code == 2 and "is never run" in result.err
    assert Settings.load(python="3.12").python == "3.12"
    write(".", f'{table}python = "3.77"', name)
    assert "python+3.77" in cli("detect").out
    cli("resolve", "a", "--cpu")
    assert not Path("ran").exists()


def test_a_projects_interpreter_stands_for_its_version_unless_it_is_on_path(tmp_path, monkeypatch):
    venv.create("env", symlinks=True)
    write(".", 'python = "env/bin/python"')
    with running(Settings.load(), None) as session:
        assert session.settings.python == platform.python_version()
    monkeypatch.setenv("PATH", str(tmp_path / "env/bin"))
    with running(Settings.load(), None) as session:
        assert session.settings.python == str(tmp_path / "env/bin/python")
