"""Source archives, folders, editables and repositories, from the command line."""

import base64
import os
import re
from pathlib import Path

import pytest
from werkzeug import Response

from support.projects import calls, commit, git, make_project, make_sdist
from support.wheels import make_wheel, metadata


def test_an_sdist_is_built_with_its_own_tools_and_only_once(install, links, evaluate, installed_json):
    for name, version in (("tool", "1"), ("tool", "2"), ("late", "1"), ("alpha", "1")):
        make_wheel(links, name, version)
    setup = "import tool, late\nseen['tool'] = tool.__version__"
    make_sdist(links, "demo", "1", requires=["alpha"], tools=["tool<2"], late_tools=["late"], files={"setup.py": setup})
    assert "building demo 1" in install("demo").err
    assert installed_json("demo/seen.json") == {"tool": "1"}
    assert evaluate("alpha", "__version__") == "1"
    assert not list(Path("env").glob("lib/*/site-packages/tool"))
    assert calls() == ["demo metadata", "demo wheel"]
    install("demo", "--offline", prefix="again")
    assert (evaluate("demo", prefix="again"), calls()) == (1, [])


def test_a_damaged_wheel_or_other_compiler_flags_mean_a_new_build(install, links, session, monkeypatch):
    make_sdist(links, "demo", "1", pkg_info=metadata("demo", "1"))
    install("demo", prefix="first")
    (wheel,) = session.cache_dir.glob("built/*/*.whl")
    wheel.write_bytes(b"damaged")
    install("demo", prefix="second")
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_CUDA=on")
    install("demo", prefix="third")
    assert calls() == ["demo wheel"] * 3


def test_a_folder_is_installed_again_after_an_edit(install, evaluate):
    folder = make_project(Path("demo"), "demo", "1")
    install("./demo")
    (folder / "src/demo/__init__.py").write_text("VALUE = 22")
    assert evaluate("demo") == 1
    install("./demo")
    assert evaluate("demo") == 22


def test_an_editable_follows_its_folder(install, evaluate, installed_json):
    folder = make_project(Path("demo").absolute(), "demo", "1")
    install("-e", "demo")
    (folder / "src/demo/__init__.py").write_text("VALUE = 22")
    assert evaluate("demo") == 22
    assert installed_json("demo-1.dist-info/direct_url.json") == {
        "url": folder.as_uri(),
        "dir_info": {"editable": True},
    }


def test_an_editable_is_built_again_only_after_a_change(cli, links):
    def sync(*flags):
        calls()
        return cli("sync", "--prefix", "demo/.venv", "--json", *flags).json["changed"], calls().count("demo editable")

    compiling = "os.path.exists('compiled.so') or open('compiled.so', 'w').write('1')"
    folder = make_project(Path("demo"), "demo", "1", files={"setup.py": compiling})
    assert cli("lock", "-e", "demo").code == 0
    assert sync() == (True, 1)
    assert sync() == (False, 0)
    (folder / "compiled.so").unlink()
    assert sync()[1] == 1
    assert (folder / "compiled.so").exists()
    assert sync("--reinstall-package", "demo") == (True, 1)


def test_dynamic_dependencies_of_a_project_file(cli, links):
    for name in ("alpha", "beta", "gamma"):
        make_wheel(links, name, "1")
    requires = ["alpha", "beta; os_name == 'posix' and extra == 'one'", "gamma; extra == 'two'"]
    make_project(Path("demo"), "demo", "1", requires=requires, extras=["one", "two"])
    plan = cli("resolve", "-r", "demo/pyproject.toml", "--extra", "one", "--json").json
    assert sorted(package["name"] for package in plan["packages"]) == ["alpha", "beta"]


def test_an_archive_by_url_is_checked_and_recorded(install, cli, httpserver, tmp_path, installed_json):
    sdist = make_sdist(tmp_path, "demo", "1", pkg_info=metadata("demo", "1"))
    httpserver.expect_request("/main.tar.gz").respond_with_data(sdist.read_bytes())
    url = httpserver.url_for("/main.tar.gz")
    wrong = cli("install", "--prefix", "env", f"demo @ {url}#sha256={'0' * 64}")
    assert wrong.code in (1, 3) and "hash" in wrong.err.lower().replace("sha-256", "hash")
    assert calls() == []
    install(url)
    assert installed_json("demo-1.dist-info/direct_url.json")["url"] == url


@pytest.fixture
def repository(tmp_path):
    """Its project is in `py`. The tag v1 has VALUE 1, and the branch VALUE 2."""
    folder = make_project(tmp_path / "repo/py", "demo", "1").parent
    commit(folder)
    git(folder, "tag", "--annotate", "--message=first", "v1")
    (folder / "py/src/demo/__init__.py").write_text("VALUE = 2")
    commit(folder)
    return folder


def test_a_lock_holds_a_branch_to_its_commit(cli, install, repository, evaluate, installed_json):
    requirement, locked = f"git+{repository.as_uri()}@main#subdirectory=py", git(repository, "rev-parse", "HEAD")
    assert cli("resolve", requirement, "-o", "pylock.toml").code == 0
    (repository / "py/src/demo/__init__.py").write_text("VALUE = 3")
    commit(repository)
    install("--lock", "pylock.toml")
    assert evaluate("demo") == 2
    assert installed_json("demo-1.dist-info/direct_url.json")["vcs_info"]["commit_id"] == locked
    install(requirement)
    assert evaluate("demo") == 3


def test_tags_and_short_commits(cli, repository, links):
    first = git(repository, "rev-parse", "HEAD~")
    for revision in ("v1", first[:8], first):
        requirement = f"demo @ git+{repository.as_uri()}@{revision}#subdirectory=py"
        assert cli("resolve", requirement, "-o", "pylock.toml").code == 0
        assert f'commit-id = "{first}"' in Path("pylock.toml").read_text()
    for revision in ("v9", "0" * 40):
        result = cli("resolve", f"demo @ git+{repository.as_uri()}@{revision}")
        assert result.code == 2 and f"no branch, tag or commit named {revision}" in result.err


def test_an_editable_checkout_outlives_the_cache(install, repository, evaluate):
    install("-e", f"git+{repository.as_uri()}@v1#egg=demo&subdirectory=py", "--no-cache")
    assert evaluate("demo") == 1


def test_a_token_reaches_its_server_and_no_file(cli, install, repository, httpserver, session, monkeypatch):
    git(repository, "update-server-info")

    def serve(request):
        if request.headers.get("Authorization") != "Basic " + base64.b64encode(b"me:s3cret").decode():
            return Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        file = repository / ".git" / request.path.removeprefix("/repo/")
        return Response(file.read_bytes()) if file.is_file() else Response(status=404)

    httpserver.expect_request(re.compile("/repo/.*")).respond_with_handler(serve)
    monkeypatch.setenv("TOKEN", "s3cret")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    url = httpserver.url_for("/repo").replace("://", "://me:${TOKEN}@")
    Path("r.txt").write_text(f"demo @ git+{url}@v1#subdirectory=py")
    said = install("-r", "r.txt", "-v").err
    httpserver.clear()
    assert cli("resolve", "-r", "r.txt", "--offline", "-o", "pylock.toml").code == 0
    written = [*session.cache_dir.glob("built/**/*"), *Path("env").glob("lib/*/*/demo*/*"), Path("pylock.toml")]
    assert "s3cret" not in said
    assert [path for path in written if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_a_failed_build_names_the_package_and_ends_with_its_log(cli, links):
    setup = "print('x.c:1: fatal error: mpi.h')\nfor n in range(99): print('line', n)\nraise SystemExit('no compiler')"
    make_sdist(links, "demo", "1", pkg_info=metadata("demo", "1"), files={"setup.py": setup})
    result = cli("install", "--prefix", "env", "demo")
    assert result.code == 1 and "error: cannot build demo 1" in result.err
    assert "| no compiler" in result.err and "mpi.h" in result.err and "line 50" not in result.err
    assert "line 50" in Path(result.err.rpartition("The whole log is ")[2].strip()).read_text()
    assert not Path("env/pyvenv.cfg").exists()


@pytest.mark.parametrize(("tool", "message"), [("absent", "absent"), ("demo", "needed to build itself")])
def test_tools_that_cannot_be_had(cli, links, tool, message):
    make_sdist(links, "demo", "1", pkg_info=metadata("demo", "1"), tools=[tool])
    result = cli("install", "--prefix", "env", "demo")
    assert result.code == 1 and "cannot get what is needed to build demo 1" in result.err
    assert message in result.err


def test_a_file_chooses_between_wheel_and_source(cli, links):
    make_wheel(links, "demo", "1")
    for version in "12":
        make_sdist(links, "demo", version, pkg_info=metadata("demo", version))
    for lines, expected in (("--only-binary :all:\ndemo", "demo-1-py3"), ("--no-binary demo\ndemo==1", "demo-1.tar")):
        Path("r.txt").write_text(lines)
        assert cli("resolve", "-r", "r.txt", "-o", "pylock.toml").code == 0
        assert expected in Path("pylock.toml").read_text()


def test_the_newest_source_is_built_when_no_wheel_fits(cli, links):
    """langdetect 1.0.9 has only a wheel for Python 2, and 1.0.7 has no wheel."""
    make_wheel(links, "demo", "2", tag="py2-none-any")
    for version in "12":
        make_sdist(links, "demo", version, pkg_info=metadata("demo", version))
    assert [package["version"] for package in cli("resolve", "demo", "--json").json["packages"]] == ["2"]


def test_a_source_that_builds_something_else(cli, links):
    make_sdist(links, "demo", "1", pkg_info=metadata("demo", "1"), files={"setup.py": "spec['version'] = '2'"})
    assert "the source of demo 1 built demo 2 instead" in cli("install", "--prefix", "env", "demo").err


def test_a_bundle_gets_pure_wheels_and_the_sources_of_compiled_ones(cli, links):
    make_sdist(links, "pure", "1", pkg_info=metadata("pure", "1"))
    make_sdist(links, "native", "1", pkg_info=metadata("native", "1"), tag="py3-none-linux_x86_64")
    assert cli("prefetch", "pure", "--gpu", "V100", "-o", "bundle").code == 0
    assert [path.name for path in Path("bundle").rglob("pure*")] == ["pure-1-py3-none-any.whl"]
    result = cli("prefetch", "native", "--gpu", "V100", "-o", "other")
    assert result.code == 0, result.err
    assert [path.name for path in Path("other").rglob("native*")] == ["native-1.tar.gz"]
