"""`[tool.uv]` and uv.toml."""

from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from gpuresolve.model.request import Inputs
from gpuresolve.requirements.pyproject import Pyproject
from gpuresolve.util.timestamps import parse_cutoff

FILE = ("-r", "pyproject.toml")


def days_ago(days):
    return (datetime.now(timezone.utc) - timedelta(days=days)).isoformat()


@pytest.fixture
def site(index):
    for name in ("alpha", "beta"):
        for version, age in (("1", 30), ("2", 10), ("3", 1)):
            index.add(name, version, uploaded=days_ago(age))
    return index


@pytest.fixture
def parsed(session):
    def call(path="pyproject.toml", **selected):
        return session.input_reader.read(Inputs(files=(Path(path),), **selected), {"sys_platform": "linux"})

    return call


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('constraint-dependencies = ["alpha<3", "unused==1"]', {"alpha": "2", "beta": "2"}),
        ('override-dependencies = ["beta==3"]', {"alpha": "3", "beta": "3"}),
        ('exclude-dependencies = ["beta"]', {"alpha": "3"}),
        ('exclude-newer = "7 days"', {"alpha": "2", "beta": "2"}),
        ('exclude-newer = "P2W"\nexclude-newer-package = { Alpha = false }', {"alpha": "3", "beta": "1"}),
        ('exclude-newer-package = { alpha = "3 weeks" }', {"alpha": "1", "beta": "2"}),
    ],
)
def test_settings_are_obeyed(site, project, resolve, table, expected):
    project(["alpha", "beta<3"], f"[tool.uv]\n{table}")
    assert resolve(*FILE) == expected


def test_a_flag_goes_before_uv_toml_and_that_before_the_table(site, project, resolve, write):
    project(["alpha"], '[tool.uv]\nexclude-newer = "20 days"')
    write("uv.toml", 'exclude-newer = "5 days"')
    assert resolve(*FILE) == {"alpha": "2"}
    assert resolve(*FILE, "--exclude-newer", "1 hour") == {"alpha": "3"}


@pytest.mark.parametrize(("text", "hours"), [("24 hours", 24), ("1 Week 1d", 192), ("PT90M", 1.5), ("2d ago", 48)])
def test_durations(text, hours):
    assert (datetime.now(timezone.utc) - parse_cutoff(text)) / timedelta(hours=1) == pytest.approx(hours, abs=0.1)


def test_what_is_not_obeyed_is_named(site, project, cli):
    project(["alpha"], '[tool.uv]\npackage = true\nresolution = "lowest"\nenvironments = ["os_name == \'posix\'"]')
    (warning,) = cli("resolve", *FILE, "--json").json["warnings"]
    assert warning.endswith("uv may choose differently: tool.uv.resolution, tool.uv.environments")


def test_groups(site, project, resolve):
    groups = '[dependency-groups]\ndev = ["alpha==1"]\ndocs = []\n'
    assert Pyproject(project([], groups)).default_groups == ("dev",)
    assert Pyproject(project([], groups + '[tool.uv]\ndefault-groups = ["Docs", "absent"]')).default_groups == ("docs",)
    assert Pyproject(project([], groups + '[tool.uv]\ndefault-groups = "all"')).default_groups == ("dev", "docs")
    assert Pyproject(project([], groups + '[tool.uv]\ndev-dependencies = ["beta==2"]')).default_groups == ("dev",)
    assert resolve("--group", "dev") == {"alpha": "1", "beta": "2"}


@pytest.mark.parametrize(
    ("settings", "entry", "expected"),
    [
        ("", "", {"alpha": "0.5", "beta": "3"}),
        ('index-strategy = "unsafe-best-match"', "", {"alpha": "3", "beta": "3"}),
        ("", "explicit = true", {"alpha": "3", "beta": "3"}),
        ('sources.alpha = { index = "own" }', "explicit = true", {"alpha": "0.5", "beta": "3"}),
    ],
)
def test_the_first_index_that_has_a_package_keeps_it(site, project, resolve, settings, entry, expected):
    site.add("alpha", "0.5", folder="own")
    index = f'[[tool.uv.index]]\nname = "own"\nurl = "{site.url_of("own")}"\n{entry}'
    project(["alpha", "beta"], f"[tool.uv]\n{settings}\n{index}")
    assert resolve(*FILE) == expected


def test_pips_extra_indexes_do_not_become_first_ones(site, project, resolve, monkeypatch):
    site.add("alpha", "0.5", folder="pips")
    monkeypatch.delenv("GPURESOLVE_INDEX_URL")
    monkeypatch.setenv("PIP_INDEX_URL", site.url)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", site.url_of("pips"))
    project(["alpha"], f'[[tool.uv.index]]\nurl = "{site.url_of("own")}"')
    assert resolve(*FILE) == {"alpha": "3"}


def test_lock_obeys_it_too(site, project, cli):
    project(["alpha"], '[tool.uv]\nexclude-newer = "7 days"\nresolution = "lowest"\ndev-dependencies = ["beta"]')
    result = cli("lock", "--cpu")
    assert "tool.uv.resolution" in result.err and "left out" not in result.err
    assert Path("pylock.toml").read_text().count('version = "2"') == 2
    assert cli("lock", "--check").code == 0


def test_a_default_index_replaces_the_usual_one(site, project, resolve, monkeypatch):
    monkeypatch.delenv("GPURESOLVE_INDEX_URL")
    project(["alpha"], f'[[tool.uv.index]]\nurl = "{site.url}"\ndefault = true')
    assert resolve(*FILE) == {"alpha": "3"}


def test_extras_choose_an_index_and_the_gpu_is_still_checked(torch_site, project, resolve, cli):
    labels = ("cpu", "cu126", "cu128")
    tables = "[project.optional-dependencies]\n" + "".join(f'{label} = ["torch"]\n' for label in labels)
    tables += "[tool.uv.sources]\ntorch = [" + ", ".join(f'{{ index = "{x}", extra = "{x}" }}' for x in labels) + "]\n"
    for label in labels:
        tables += f'[[tool.uv.index]]\nname = "{label}"\nurl = "{torch_site.url_of("whl")}/{label}"\nexplicit = true\n'
    project([], tables)
    assert resolve("--extra", "cu126") == {"torch": "2.90.0+cu126", "alpha": "2"}
    assert resolve("--extra", "cpu")["torch"] == "2.90.0+cpu"
    refused = cli("resolve", *FILE, "--extra", "cu128", "--gpu", "V100", "--json")
    assert refused.code == 1 and "torch is pinned to the index" in refused.err
    assert "--retarget" in refused.json["ways_out"][0]["command"]
    assert "take torch from both" in cli("resolve", "--extra", "cpu,cu126").err


def test_git_urls_and_paths(project, parsed):
    project([], folder="lib", name="lib")
    sources = """[tool.uv.sources]
    a = { git = "https://example.invalid/a", tag = "v1", subdirectory = "python" }
    b = [
      { url = "https://example.invalid/b-1-py3-none-any.whl", marker = "sys_platform == 'darwin'" },
      { url = "https://example.invalid/b-2-py3-none-any.whl", marker = "sys_platform == 'linux'" },
    ]
    lib = { path = "lib", editable = true }
    unused = { path = "missing" }
    """
    project(["a", "b", "lib"], sources)
    direct = parsed().direct
    assert (direct["a"].kind, direct["a"].revision, direct["a"].subdirectory) == ("git", "v1", "python")
    assert direct["b"].url.endswith("b-2-py3-none-any.whl")
    assert (direct["lib"].url, direct["lib"].editable) == (Path("lib").absolute().as_uri(), True)
    assert "unused" not in direct


def test_a_workspace_shares_its_roots_settings_and_sources(project, parsed, write):
    root = '[tool.uv]\nconstraint-dependencies = ["alpha<2"]\nsources.core.workspace = true\n'
    write("pyproject.toml", root + 'workspace = { members = ["libs/*"], exclude = ["libs/old"] }')
    project(["alpha"], folder="libs/core", name="core")
    project(["core"], folder="libs/old", name="old")
    web = project(["core"], folder="libs/web", name="web")
    member = parsed(web)
    assert member.direct["core"].editable and "alpha<2" in map(str, member.constraints)
    assert list(map(str, parsed().requirements)) == ["core", "web"]
    assert not parsed("libs/old/pyproject.toml").direct


def test_a_login_comes_from_uvs_variables(project, parsed, monkeypatch):
    monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "a/b")
    project(["alpha"], '[[tool.uv.index]]\nname = "my-own"\nurl = "https://example.invalid/simple"')
    assert parsed().settings["extra_index_url"] == ("https://me:a%2Fb@example.invalid/simple",)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('exclude-newer = "2 months"', "tool.uv.exclude-newer should be a date, a time or a duration"),
        ('constraint-dependencies = "alpha"', "tool.uv.constraint-dependencies should be a list"),
        ('override-dependencies = ["alpha=1"]', "tool.uv.override-dependencies: 'alpha=1' is not a requirement"),
        ('sources.alpha = { index = "own" }', "tool.uv.sources.alpha: no [[tool.uv.index]] is named own"),
        ("sources.alpha = { workspace = true }", "alpha is not a member of the workspace"),
        ('sources.alpha = "own"', "should be a table"),
        ('index = [{ name = "own" }]', "own has no url"),
    ],
)
def test_mistakes_are_named(project, cli, table, message):
    project(["alpha"], f"[tool.uv]\n{table}")
    result = cli("resolve", *FILE)
    assert result.code == 2 and message in result.err
