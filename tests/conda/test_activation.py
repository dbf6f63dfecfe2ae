"""What a prefix holds besides packages: variables, activation scripts, link scripts and the history."""

import json
import os
from pathlib import Path

import pytest

from gpuresolve.host.conda_activation import activated
from gpuresolve.host.conda_prefix import installed_records, requested_names
from gpuresolve.requirements.environment_file import read_environment_file
from gpuresolve.util.errors import BadInput, Fault
from support.conda import Channel
from support.linking import write_files

SELECTED = """\
dependencies:
  - everywhere  # [optional]
  - on-linux  # [linux]
  - on-arm  #[aarch64 or (osx and not x86_64)]
  # - commented  # [py>3]
  - sel(win): on-windows
  - pip:
    - triton  # [linux64]
variables:
  RATIO: 3.10  # [unix]
"""


def read(text, platform="linux-x86_64"):
    Path("environment.yml").write_text(text)
    return read_environment_file(Path("environment.yml"), platform)


@pytest.mark.parametrize(
    ("platform", "names", "variables"),
    [
        ("linux-x86_64", ["on-linux", "triton"], {"RATIO": "3.10"}),
        ("linux-aarch64", ["on-linux", "on-arm"], {"RATIO": "3.10"}),
        ("macos-aarch64", ["on-arm"], {"RATIO": "3.10"}),
        ("windows-x86_64", ["on-windows"], {}),
    ],
)
def test_selectors_follow_the_target(platform, names, variables):
    contents = read(SELECTED, platform)
    assert ([*contents.dependencies, *contents.pip], contents.variables) == (["everywhere", *names], variables)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dependencies:\n  - a  # [py<38]", "line 2: cannot read the selector"),
        ("dependencies:\n  - sel(linx): a", "cannot read the selector"),
        ("dependencies: [a]\nvariables: [A=1]", "`NAME: value`"),
        ("dependencies: [a]\nvariables: {A B: 1}", "cannot be the name"),
        ("dependencies: [a]\nvariables: {A: [1]}", "plain text"),
    ],
)
def test_mistakes(text, cause):
    with pytest.raises(BadInput, match=cause):
        read(text)


def test_scripts_see_the_variables_and_run_in_order(tmp_path, capfd):
    files = {
        "etc/conda/env_vars.d/a.json": json.dumps({"A": "package", "B": "package", "C": "package"}),
        "conda-meta/state": json.dumps({"env_vars": {"B": "it's\n$(user)", "C": "***unset***"}}),
        "etc/conda/activate.d/1.sh": 'echo hello; export DATA="$CONDA_PREFIX/$A"; local_only=1; false',
        "etc/conda/activate.d/2.sh": 'export DATA="$DATA/2"; unset OLD',
    }
    write_files(prefix := tmp_path / "an env", files)
    own = {"CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": str(prefix), "A": "package", "B": "it's\n$(user)"}
    assert activated(prefix, {"OLD": "1", "PATH": os.defpath}) == own | {"DATA": f"{prefix}/package/2", "OLD": ""}
    assert capfd.readouterr() == ("", "hello\n")
    write_files(prefix, {"etc/conda/activate.d/3.sh": "exit 0"})
    with pytest.raises(Fault, match="ended the shell"):
        activated(prefix, {})


def test_variables_reach_the_prefix_also_through_a_lock(install, solve, cli):
    def variables(prefix):
        return cli("env", "--prefix", prefix, "--json", "--gpu", "V100").json["variables"]

    read("dependencies: [zlib]\nvariables: {THREADS: 4, HF_TOKEN: hunter2, TOKENIZERS_PARALLELISM: false}")
    install("-r", "environment.yml", "--cpu")
    assert variables("env").items() >= {"THREADS": "4", "HF_TOKEN": "hunter2"}.items()
    solve("-r", "environment.yml", "--cpu", "-o", "pylock.toml")
    assert "hunter2" not in Path("pylock.toml").read_text()
    assert "set HF_TOKEN" in cli("install", "--lock", "pylock.toml", "--prefix", "copy").err
    assert variables("copy").items() >= {"THREADS": "4", "TOKENIZERS_PARALLELISM": "false"}.items()
    read("dependencies: [zlib]\nvariables: {THREADS: 8}")
    assert [install("-r", "environment.yml", "--cpu", "--json").json["changed"] for _ in range(2)] == [True, False]
    assert variables("env")["THREADS"] == "8"


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    channel, log = Channel(tmp_path / "channel"), 'echo "$PKG_NAME $PKG_VERSION" >> "$PREFIX/log"'
    channel.add("base", "1.0", files={"bin/.base-post-link.sh": f'{log}; echo ready > "$PREFIX/.messages.txt"'})
    scripts = {"bin/.app-post-link.sh": log, "bin/.app-pre-unlink.sh": 'echo gone >> "$PREFIX/log"'}
    channel.add("app", "2.0", depends=["base"], files=scripts)
    channel.add("broken", "1.0", files={"bin/.broken-post-link.sh": "echo no luck; exit 7"})
    monkeypatch.setenv("GPURESOLVE_CHANNEL", channel.publish().folder.as_uri())


def test_link_scripts_run_only_on_request(scripted, install, cli):
    note = install("app", "--cpu").err.partition("post-link scripts of app, base were not run; to run them, add ")[2]
    assert not Path("env/log").exists()
    assert "base: ready" in install("app", "--cpu", *note.splitlines()[0].split()).err
    assert Path("env/log").read_text().splitlines() == ["gone", "base 1.0", "app 2.0"]


def test_a_failing_script_undoes_the_install_and_its_history(scripted, install):
    install("base", "--cpu")
    history = Path("env/conda-meta/history").read_text()
    assert "exit code 7: no luck" in install("broken", "--cpu", "--run-link-scripts", code=3).err
    assert (Path("env/conda-meta/history").read_text(), list(Path("env").rglob("*broken*"))) == (history, [])


def test_the_history_has_a_revision_for_each_change(install, cli, channel):
    install("numpy=1.26", "zlib", "--cpu")
    install("numpy=2.3", "--cpu")
    assert cli("uninstall", "--prefix", "env", "zlib").code == 0
    revisions = [text.splitlines()[2:] for text in Path("env/conda-meta/history").read_text().split("==> ")[1:]]
    at = f"{channel.url}/linux-64::"
    assert revisions[1] == [f"-{at}numpy-1.26.4-py_0", f"+{at}numpy-2.3.0-py_0", "# update specs: ['numpy']"]
    assert revisions[2] == [f"-{at}zlib-1.3-h0_0", "# remove specs: ['zlib']"]
    assert requested_names(Path("env"), installed_records(Path("env"))) == {"numpy"}
