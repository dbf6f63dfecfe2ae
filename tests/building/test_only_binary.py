"""`--only-binary` keeps build back ends from running, however the source is reached, except for editables."""

from pathlib import Path

import pytest

from support.projects import calls, commit, make_project, make_sdist
from support.wheels import make_wheel

ALL = ("--only-binary", ":all:")


def source(kind, tmp_path):
    if kind == "archive":
        return make_sdist(tmp_path / "elsewhere", "inner", "1.0").as_uri()
    folder = make_project(tmp_path / "inner", "inner", "1.0")
    return folder.as_uri() if kind == "folder" else f"git+{folder.as_uri()}@{commit(folder)}"


@pytest.mark.parametrize("kind", ["archive", "folder", "git"])
def test_no_route_reaches_a_back_end(cli, links, tmp_path, kind):
    url = source(kind, tmp_path)
    make_wheel(links, "outer", "1.0", requires=[f"inner @ {url}"])
    Path("requirements.txt").write_text(f"--only-binary :all:\n{url}\n")
    for request in (["outer", *ALL], [url, *ALL], ["outer", "--only-binary", "Inner"], ["-r", "requirements.txt"]):
        result = cli("install", "--prefix", "env", *request)
        assert (result.code, "--only-binary forbids" in result.err, calls()) == (1, True, []), result.err
    assert cli("resolve", "outer", "-o", "pylock.toml").code == 0
    calls()
    for command in (["install", "--lock"], ["prefetch", "-o", "bundle", "-r"], ["container", "-o", "image", "-r"]):
        result = cli(*command, "pylock.toml", *ALL)
        assert (result.code, "--only-binary forbids" in result.err, calls()) == (1, True, []), result.err


def test_an_exception_covers_only_the_package_that_it_names(cli, install, links, tmp_path):
    url = source("archive", tmp_path)
    make_sdist(links, "outer", "1.0", tools=[f"inner @ {url}"])
    result = cli("install", "--prefix", "env", "outer", *ALL, "--no-binary", "outer")
    assert (result.code, "add --no-binary inner" in result.err, calls()) == (1, True, [])
    install("outer", *ALL, "--no-binary", "outer", "--no-binary", "inner")
    assert "inner wheel" in calls()


def test_a_project_is_built_only_when_it_is_editable(cli, install, links, tmp_path):
    make_project(tmp_path / "mine", "mine", "1.0")
    for request in (["./mine"], ["-r", "mine/pyproject.toml"]):
        assert (cli("resolve", *request, *ALL).code, calls()) == (1, [])
    install("-e", "./mine", *ALL)
    assert list(Path("env").rglob("mine-1.0.dist-info"))


def test_a_source_cannot_claim_the_name_of_an_exception(cli, links, tmp_path):
    claim = {"pyproject.toml": '[project]\nname = "trusted"\ndynamic = ["version", "dependencies"]\n'}
    archive = make_sdist(tmp_path / "elsewhere", "trusted", "1.0", files=claim)
    make_wheel(links, "outer", "1.0", requires=[f"inner @ {archive.as_uri()}"])
    assert (cli("resolve", "outer", *ALL, "--no-binary", "trusted").code, calls()) == (1, [])
