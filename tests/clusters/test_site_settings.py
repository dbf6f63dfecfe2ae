"""Variables in settings, `config`, a site's cache, and bytecode."""

import os
from pathlib import Path

import pytest

from gpuresolve.model.settings import Settings, project_settings
from gpuresolve.util.errors import BadInput
from support.environments import empty_venv, snapshot
from support.installs import write


def site_file(text):
    return write(Path(os.environ["XDG_CONFIG_DIRS"], "gpuresolve/gpuresolve.toml"), text)


@pytest.fixture(autouse=True)
def variables(isolated, monkeypatch):
    monkeypatch.setenv("USER", "ada")
    monkeypatch.setenv("TOKEN", "hunter2")
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.delenv("SCRATCH", raising=False)


def test_paths_take_every_form_and_addresses_only_braces(monkeypatch):
    site_file(
        'cache-dir = "/scratch/$USER/${USER}s"\nfind-links = ["~/wheels"]\n'
        'extra-index-url = ["https://me:pa$USER@a.example/", "https://${TOKEN}@b.example/"]'
    )
    monkeypatch.setenv("GPURESOLVE_PREFIX", "~/$USER")
    settings = Settings.load()
    assert (settings.cache_dir, settings.prefix) == (Path("/scratch/ada/adas"), Path("/home/ada/ada"))
    assert settings.find_links == ("/home/ada/wheels",)
    assert settings.extra_index_url == ("https://me:pa$USER@a.example/", "https://hunter2@b.example/")


def test_an_unset_variable_is_an_error_unless_the_value_is_overridden_or_a_real_name():
    file = site_file('cache-dir = "$SCRATCH/cache"')
    with pytest.raises(BadInput, match="cache-dir uses the variable SCRATCH, which is not set"):
        Settings.load()
    assert Settings.load(cache_dir="$mine").cache_dir == Path("$mine")
    (file.parent / "$SCRATCH/cache").mkdir(parents=True)
    assert Settings.load().cache_dir == file.parent / "$SCRATCH/cache"


@pytest.mark.parametrize(
    "line",
    [
        'extra-index-url = ["https://a.example/${TOKEN}"]',
        'mirrors.pytorch = "https://${TOKEN}.example"',
        'find-links = ["https:/${SLASH}a.example/$TOKEN"]',
        'proxy = "${TOKEN}.example:80"',
        'rules = ["//a.example/$TOKEN"]',
        'package-index.torch = "$TOKEN"',
    ],
)
def test_a_project_cannot_put_a_variable_in_an_address(line, monkeypatch):
    monkeypatch.setenv("SLASH", "/")
    write(Path("gpuresolve.toml"), line)
    with pytest.raises(BadInput, match="only in the path of a local file") as refusal:
        Settings.load()
    assert "hunter2" not in str(refusal.value)


def test_a_projects_paths_are_expanded_but_not_for_its_lock():
    write(Path("gpuresolve.toml"), 'prefix = "/scratch/$USER/env"')
    assert Settings.load().prefix == Path("/scratch/ada/env")
    assert project_settings() == {"prefix": Path("/scratch/$USER/env")}


def test_config_names_each_origin_and_no_secret(cli, monkeypatch):
    site = site_file(
        'mirrors.amd = "https://a.example/${TOKEN}/"\nproxy = "http://me:hunter2@b.example"\nretries = 1\n'
        'targets.volta = "driver+535-sm+70"\ntargets.broken = "nonsense"'
    )
    project = write(Path("gpuresolve.toml").absolute(), 'mirrors.pytorch = "https://c.example"\nretries = 2')
    write(site.parent / "targets/hopper.json", '{"tag": "driver+580-sm+90"}')
    monkeypatch.setenv("PIP_TRUSTED_HOST", "d.example")
    result = cli("config", "--json", "--cache-dir", "/cache").json
    assert result["settings"]["retries"] == {"value": 2, "origins": [str(project)]}
    origins = {name: setting["origins"] for name, setting in result["settings"].items()}
    assert origins["mirrors"] == [str(site), str(project)]
    assert [origins[name] for name in ("cache-dir", "index-url", "trusted-host", "local")] == [
        ["option"],
        ["GPURESOLVE_INDEX_URL"],
        ["pip's configuration"],
        ["default"],
    ]
    assert [(target["name"], target["target"], bool(target["problem"])) for target in result["targets"]] == [
        ("broken", "nonsense", True),
        ("hopper", "driver+580-sm+90", False),
        ("volta", "driver+535-sm+70", False),
    ]
    assert "hunter2" not in str(result) + cli("config").out


def test_a_sites_cache_is_checked_and_never_written(cli, index):
    wheels = [index.add(name, "1.0") for name in ("sound", "damaged")]
    assert cli("prefetch", "sound", "damaged", "--cpu", "-o", "bundle", "--cache-dir", "site").code == 0
    next(Path("site/files").glob(f"*/{wheels[1].name}")).write_bytes(b"something else")
    site_file(f'site-cache = "{Path("site").absolute()}"')
    before = snapshot("site")
    empty_venv()
    index.requests.clear()
    result = cli("install", "sound", "damaged", "--cpu", "--prefix", "env")
    assert result.code == 0 and "in the site's cache does not have the right hash" in result.err
    assert {Path(path).name for path, part in index.requests if path.endswith(".whl") and not part} == {wheels[1].name}
    assert snapshot("site") == before


def test_bytecode_is_compiled_and_leaves_with_its_package(cli, index):
    index.add(
        "demo", "1.0", files={"demo/__init__.py": "", "demo/v1.2.py": "", "demo/old.py": "print 'x'", "top.py": ""}
    )
    site = empty_venv().site_packages
    assert cli("install", "demo", "--cpu", "--prefix", "env", "--compile-bytecode").code == 0
    assert {path.name.partition(".cpython")[0] for path in site.rglob("*.pyc")} == {"__init__", "v1.2", "top"}
    assert cli("uninstall", "demo", "--prefix", "env").code == 0
    assert list(site.iterdir()) == []
