"""Logins from a keyring, with a program of our own in the place of `keyring`."""

import os
from pathlib import Path

import pytest
from werkzeug import Response

from support.index import Index

PROGRAM = """#!/bin/sh
echo "$*" >> asked
case "$*" in
  "get {index}/ me") echo secret ;;
  "--mode=creds --output=json get {index}/") echo '{{"username": "me", "password": "secret"}}' ;;
  *) exit 1 ;;
esac
"""


@pytest.fixture
def private(monkeypatch, tmp_path, request):
    respond = Index.respond

    def guarded(self, http_request):
        login = http_request.authorization
        is_known = login and (login.username, login.password) == ("me", "secret")
        return respond(self, http_request) if is_known else Response(status=401)

    monkeypatch.setattr(Index, "respond", guarded)
    index = request.getfixturevalue("index")
    index.add("alpha", "1", requires=["beta"])
    index.add("beta", "1")
    program = tmp_path / "keyring"
    program.write_text(PROGRAM.format(index=index.url))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return index


@pytest.mark.parametrize("user", ["", "me@"])
def test_one_question_serves_pages_and_files(private, cli, user):
    index = private.url.replace("://", f"://{user}")
    result = cli("resolve", "alpha", "-i", index, "--keyring-provider", "subprocess", "-o", "pylock.toml", "-v")
    assert result.code == 0, result.err
    assert len(Path("asked").read_text().splitlines()) == 1
    assert "secret" not in result.out + result.err + Path("pylock.toml").read_text()


def test_pips_configuration_chooses_the_provider(private, cli, monkeypatch):
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "disabled")
    assert cli("resolve", "alpha").code == 3 and not Path("asked").exists()
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "subprocess")
    assert cli("resolve", "alpha").code == 0


def test_a_login_that_the_keyring_lacks(private, cli):
    result = cli("resolve", "alpha", "-i", private.url.replace("://", "://you@"), "--keyring-provider", "subprocess")
    assert result.code == 3 and "answered 401" in result.err
