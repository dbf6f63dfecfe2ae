"""The network settings reach rattler."""

import re
import ssl

import pytest
import trustme
from pytest_httpserver import HTTPServer
from werkzeug import Response

from support.fleets import lend_dependencies


@pytest.fixture
def guarded(channel, tmp_path):
    """The channel behind a private authority's certificate and a password."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def respond(request):
        if not request.authorization or request.authorization.password != "secret":
            return Response(status=401)
        file = channel.folder / request.path.removeprefix("/main/")
        return Response(file.read_bytes()) if file.is_file() else Response(status=404)

    with HTTPServer(host="127.0.0.1", ssl_context=tls, threaded=True) as server:
        server.expect_request(re.compile(".*")).respond_with_handler(respond)
        yield f"https://user:secret@127.0.0.1:{server.port}/main"


def test_a_private_authority_and_a_login(guarded, install):
    request = ("zlib", "--cpu", "--channel", guarded, "--retries", "0")
    assert "cannot read the channel" in install(*request, code=3).err
    install(*request, "--cert", "ca.pem")
    install(*request, "--trusted-host", "127.0.0.1", "--no-cache", prefix="other")


def test_the_variable_for_a_private_authority_covers_listings(guarded, solve, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "ca.pem")
    assert "zlib" in solve("zlib", "--cpu", "--channel", guarded, "--retries", "0")["builds"]


def test_a_proxy_carries_the_requests(channel, solve, monkeypatch):
    for variable in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
    with HTTPServer(host="127.0.0.1", threaded=True) as proxy:
        proxy.expect_request(re.compile(".*")).respond_with_data(status=403)
        solve("zlib", "--cpu", "--proxy", f"127.0.0.1:{proxy.port}", code=3)
        assert any(request.host == f"127.0.0.1:{channel.server.port}" for request, _ in proxy.log)


def test_a_system_without_certificate_authorities_can_solve_and_install(install, tmp_path, monkeypatch):
    (tmp_path / "none").mkdir()
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    assert "Installed into env" in install("zlib", "--cpu").out


@pytest.mark.parametrize("verify", ["ca.pem", "false"])
def test_condarc_gives_the_authority_and_the_login(guarded, install, solve, cli, tmp_path, monkeypatch, verify):
    monkeypatch.delenv("GPURESOLVE_CHANNEL")
    monkeypatch.setattr("gpuresolve.fetch.conda.condarc._files", lambda: [tmp_path / "condarc"])
    (tmp_path / "condarc").write_text(f"channels: [main]\nchannel_alias: {guarded[:-5]}\nssl_verify: {verify}")
    assert "secret" not in install("zlib", "--cpu", "--retries", "0").err
    solve("zlib", "--cpu", "-o", "pylock.toml")
    assert "secret" not in (tmp_path / "pylock.toml").read_text() + (tmp_path / "env/conda-meta/history").read_text()
    assert cli("install", "--lock", "pylock.toml", "--prefix", "other", "--no-cache").code == 0
    assert cli("prefetch", "--backend", "conda", "zlib", "--cpu", "--no-cache", "-o", "bundle").code == 0


def test_condarc_gives_the_login_for_a_carried_python(guarded, cli, index, tmp_path, monkeypatch):
    monkeypatch.delenv("GPURESOLVE_CHANNEL")
    monkeypatch.setattr("gpuresolve.fetch.conda.condarc._files", lambda: [tmp_path / "condarc"])
    (tmp_path / "condarc").write_text(f"channels: [main]\nchannel_alias: {guarded[:-5]}\nssl_verify: ca.pem")
    index.add("small", "1.0")
    lend_dependencies(index, monkeypatch)
    result = cli("container", "small", "--cpu", "--with-python", "--retries", "0", "-o", "image")
    assert result.code == 0, result.err
