"""Text from indexes, packages and files stays text, and credentials stay out of what is written."""

from pathlib import Path

import pytest

from gpuresolve import api
from gpuresolve.util.errors import GpuresolveError
from support.wheels import make_wheel

HUGE = "9" * 5000


def test_a_yank_reason_cannot_forge_a_line(cli, index):
    index.add("demo", "1.0", yanked="old\nerror: forged\r\x1b[2K\u2028error: forged")
    for result in (cli("resolve", "--cpu", "demo==1.0"), cli("resolve", "--cpu", "demo")):
        assert "\x1b" not in result.err
        assert not [line for line in result.err.splitlines() if line.startswith("error: forged")]
    assert "old\\nerror" in cli("resolve", "--cpu", "demo==1.0").err


@pytest.mark.parametrize("requirement", ["demo", "absent"])
def test_warnings_are_in_the_json_of_that_run_only(cli, index, requirement):
    index.add("demo", "1.0")
    Path("requirements.txt").write_text(f"--only-final=:all:\n{requirement}")
    result = cli("resolve", "--cpu", "-r", "requirements.txt", "--json")
    warned = [line.removeprefix("warning: ") for line in result.err.splitlines() if line.startswith("warning: ")]
    assert result.json["warnings"] == warned != []
    assert cli("cache", "info", "--json").json["warnings"] == []


@pytest.mark.parametrize("mistake", ["b @@ http://bob:PASS@host/b.whl", f"b = http://bob:{'PASS' * 40}@host/b.whl"])
def test_a_mistyped_requirement_does_not_show_its_password(cli, mistake):
    result = cli("resolve", "--cpu", "--json", mistake)
    assert result.code == 2
    assert "PASS" not in result.out + result.err
    with pytest.raises(GpuresolveError) as raised:
        api.resolve([mistake], settings=api.Settings.load(cpu=True))
    assert "PASS" not in str(raised.value)


def test_a_token_in_a_query_is_used_and_never_written(cli, httpserver, tmp_path_factory):
    wheel = make_wheel(tmp_path_factory.mktemp("wheels"), "demo", "1.0")
    httpserver.expect_request(f"/{wheel.name}", query_string="token=hunter2").respond_with_data(wheel.read_bytes())
    request = ("--cpu", "--cache-dir", "cache", f"demo @ {httpserver.url_for(wheel.name)}?token=hunter2")
    results = [cli("resolve", *request, "-o", "pylock.toml", "--json"), cli("install", *request, "--prefix", "env")]
    assert "leaves out the token" in results[0].json["warnings"][0]
    httpserver.expect_request("/", query_string="token=hunter2").respond_with_data("", content_type="text/html")
    links = httpserver.url_for("/?token=hunter2")
    results.append(cli("install", "--lock", "pylock.toml", "--prefix", "second", "--no-cache", "--find-links", links))
    assert [result.code for result in results] == [0, 0, 0], results
    assert "hunter2" not in str(results)
    assert [path for path in Path().rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []


@pytest.mark.parametrize("status", [401, 403])
def test_an_index_that_refuses_is_not_passed_over(cli, index, httpserver, status):
    index.add("demo", "1.0")
    httpserver.expect_request("/private/demo/").respond_with_data(status=status)
    result = cli("resolve", "--cpu", "demo", "--extra-index-url", httpserver.url_for("/private"))
    assert result.code == 3
    assert str(status) in result.err


def test_an_index_entry_with_a_huge_version_is_skipped(cli, index, httpserver):
    wheel = make_wheel(Path("wheels"), "demo", "1.0")
    httpserver.expect_request(f"/{wheel.name}").respond_with_data(wheel.read_bytes())
    page = f'<a href="/demo-{HUGE}-py3-none-any.whl">a</a><a href="/{wheel.name}" data-requires-python="!={HUGE}">b</a>'
    httpserver.expect_request("/simple/demo/").respond_with_data(page, content_type="text/html")
    result = cli("resolve", "--cpu", "demo", "--index-url", httpserver.url_for("/simple"), "--json")
    assert [package["version"] for package in result.json["packages"]] == ["1.0"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--cpu", f"demo=={HUGE}"],
        ["--cpu", "demo"],
        ["--cpu", "demo", "--python", f"3.{HUGE}"],
        ["demo", "--gpu", "V100", "--cuda", HUGE],
        ["demo", "--gpu", "V100", "--driver", HUGE],
        ["demo", "--gpu", f"sm_{HUGE}"],
        ["demo", "--target", f"glibc+2.{HUGE}-sm+70"],
    ],
    ids=range(7),
)
def test_a_huge_version_is_a_plain_error(cli, index, arguments):
    index.add("demo", "1.0", requires=[f"other>={HUGE}"])
    result = cli("resolve", *arguments)
    assert result.code in (2, 3)
    assert "error: " in result.err


def test_an_index_with_a_token_leaves_it_in_no_file_that_others_can_read(cli, httpserver, tmp_path_factory):
    wheel = make_wheel(tmp_path_factory.mktemp("wheels"), "demo", "1.0")
    page = f'<a href="{wheel.name}?sig=hunter2">demo</a>'
    httpserver.expect_request("/t/hunter2/simple/demo/").respond_with_data(page, content_type="text/html")
    httpserver.expect_request(f"/t/hunter2/simple/demo/{wheel.name}").respond_with_data(wheel.read_bytes())
    flags = ("--cpu", "--cache-dir", "cache", "--index-url", httpserver.url_for("/t/hunter2/simple"), "--json")
    results = [cli("resolve", "demo", *flags, "-o", "pylock.toml")]
    results.append(cli("install", "--lock", "pylock.toml", *flags, "--no-cache"))
    assert [result.code for result in results] == [0, 0], results
    assert "hunter2" not in str(results)
    # The cached page has to keep the links whole. It is compressed, so a search may not find the token there.
    (cached_page,) = Path("cache/pages").iterdir()
    assert cached_page.stat().st_mode & 0o077 == 0
    assert {path for path in Path().rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()} <= {cached_page}


def test_an_installed_package_with_a_huge_version_does_not_block_an_install(cli, index):
    index.add("demo", "1.0")
    assert cli("install", "--cpu", "demo").code == 0
    info = next(Path(".venv").glob("lib/*/site-packages")) / "huge-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: huge\nVersion: {HUGE}\n")
    result = cli("install", "--cpu", "demo")
    assert result.code == 0, result.err
