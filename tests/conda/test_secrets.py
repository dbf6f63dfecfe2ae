"""A channel's login or token is used, and is neither stored nor shown."""

import json
import re
import shutil
from pathlib import Path

import pytest
from pytest_httpserver import HTTPServer
from werkzeug import Response

SECRET = "hunter2"


@pytest.fixture(params=[f"bob:{SECRET}@HOST", f"HOST/t/{SECRET}"])
def private(request, channel):
    def respond(request):
        password = request.authorization and request.authorization.password
        if password != SECRET and not request.path.startswith(f"/t/{SECRET}/"):
            return Response(status=401)
        file = channel.folder / request.path.partition("/main/")[2]
        return Response(file.read_bytes()) if file.is_file() else Response(status=404)

    with HTTPServer(host="127.0.0.1", threaded=True) as server:
        server.expect_request(re.compile(".*")).respond_with_handler(respond)
        yield f"http://{request.param.replace('HOST', f'127.0.0.1:{server.port}')}/main"


def test_nothing_that_is_written_holds_the_secret(private, cli, solve, install):
    flags = ("--cpu", "--channel", private, "--cache-dir", "cache")
    said = [solve("zlib", *flags, "-o", name) for name in ("pylock.toml", "explicit.txt")]
    said += [install("zlib", *flags), solve("zlib", *flags, "--offline")]
    said.append(cli("install", "--lock", "pylock.toml", "--prefix", "second", "--channel", private, "--no-cache"))
    assert said[-1].code == 0, said[-1].err
    assert SECRET not in str(said)
    assert [path for path in Path().rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []


def test_a_suggested_command_does_not_hold_the_secret(private, solve):
    refusal = solve("cupy>=14", "--gpu", "V100", "--channel", private, code=1)
    assert refusal["ways_out"]
    assert SECRET not in str(refusal)


def test_a_refused_login_is_not_passed_over(private, channel, solve):
    refusal = solve("zlib", "--cpu", "--channel", private.replace(SECRET, "wrong"), "--channel", channel.url, code=3)
    assert "401" in refusal["error"]
    assert "wrong" not in str(refusal)


def test_a_login_does_not_reach_another_port_of_the_host(private, channel, solve):
    channel.server.clear_log()
    solve("zlib", "--cpu", "--channel", private, "--channel", channel.url, "--cache-dir", "cache")
    assert {request.headers.get("Authorization") for request, _ in channel.server.log} == {None}
    assert [path for path in Path().rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []


def test_a_wrong_md5_is_refused(channel, install, tmp_path):
    copy = Path(shutil.copytree(channel.folder, tmp_path / "copy"))
    for listing in copy.glob("*/repodata.json"):
        repodata = json.loads(listing.read_text())
        for record in (*repodata.get("packages", {}).values(), *repodata.get("packages.conda", {}).values()):
            record["md5"] = "0" * 32
        listing.write_text(json.dumps(repodata))
    assert "MD5 hash" in install("zlib", "--cpu", "--channel", copy, code=3).err
