import base64
import gzip
import ssl
import subprocess
import sys
import warnings

import pytest
import trustme

from gpuresolve.fetch.http.client import Network
from gpuresolve.fetch.pypi.ranges import NoRanges, open_by_ranges
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput, Fault, Unreachable
from gpuresolve.util.redaction import without_credentials
from support.device_code import zipped
from support.faulty import FaultyServer


@pytest.fixture(autouse=True)
def no_inherited_routes(monkeypatch, tmp_path):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


def serving(tls=None):
    server = FaultyServer(tls)
    server.offer("page", b"contents")
    return server


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def other():
    with serving() as server:
        yield server


def get(url, patient=True, **settings):
    return Network(Settings(**settings)).get(url, limit=1000, patient=patient)


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def with_login(url, login):
    return url.replace("://", f"://{login}@")


@pytest.mark.parametrize("fault", [429, 500, 503, (429, {"Retry-After": "soon"}), "drop", "stall", "silence"])
def test_a_passing_fault_is_retried(server, fault):
    server.faults = [fault]
    assert get(f"{server.url}/page", timeout=0.3).body == b"contents"
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("fault", "words"),
    [(429, "answered 429"), (502, "answered 502"), ("drop", "dropped"), ("stall", "in time"), ("silence", "in time")],
)
def test_a_lasting_fault_is_named(server, fault, words):
    server.faults = [fault] * 9
    with pytest.raises(Unreachable, match=words):
        get(f"{server.url}/page", timeout=0.2, retries=1)
    assert len(server.requests) == 2


def test_an_impatient_request_is_retried_once_the_host_has_answered(server):
    server.faults = [503]
    assert get(f"{server.url}/absent", patient=False).status == 404
    assert len(server.requests) == 2


def test_a_missing_page_is_an_answer(server):
    assert get(f"{server.url}/absent").status == 404


def test_offline_asks_nobody(server):
    with pytest.raises(Unreachable, match="--offline"):
        get(f"{server.url}/page", offline=True)
    assert not server.requests


def test_the_limit_counts_bytes_after_decompression(server):
    server.faults = [(200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(100_000)))]
    with pytest.raises(Fault, match="larger than the limit"):
        get(f"{server.url}/page")


def test_a_redirect_cannot_name_a_local_file(server, tmp_path):
    (tmp_path / "private").write_text("x")
    server.faults = [(302, {"Location": (tmp_path / "private").as_uri()})]
    with pytest.raises(Unreachable, match="only http and https"):
        get(f"{server.url}/page")


def test_credentials_follow_a_redirect_only_to_their_own_origin(server, other):
    server.faults = [(302, {"Location": "/page"}), (302, {"Location": f"{other.url}/page"})]
    reply = get(f"{server.url}/file", index_url=with_login(f"{server.url}/simple", "me:p%40ss"))
    assert reply.url == f"{other.url}/page"
    assert server.seen("Authorization") == [basic("me:p@ss")] * 2
    assert other.seen("Authorization") == [None]


def test_indexes_on_one_server_keep_their_own_tokens(server):
    indexes = tuple(with_login(f"{server.url}/{team}/simple", team) for team in ("red", "blue"))
    get(f"{server.url}/blue/files/a.whl", extra_index_url=indexes)
    assert server.seen("Authorization") == [basic("blue:")]


def test_netrc_serves_unless_the_url_has_its_own_login(server, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login stored password word")
    get(f"{server.url}/page")
    get(with_login(f"{server.url}/page", "me:own"))
    assert server.seen("Authorization") == [basic("stored:word"), basic("me:own")]


@pytest.mark.parametrize("login", ["me:secret", "me:secret/more", "me:secret@more"])
def test_no_error_shows_a_password(server, login):
    server.faults = [500]
    with pytest.raises((Unreachable, BadInput)) as caught:
        get(with_login(f"{server.url}/page", login), retries=0)
    assert "secret" not in str(caught.value)


def test_an_at_sign_in_the_path_is_not_a_login():
    assert without_credentials("https://me:x@example.test/a.git@main") == "https://example.test/a.git@main"


def test_the_proxy_setting_beats_the_variable_and_no_proxy_bypasses_that(server, other, monkeypatch):
    monkeypatch.setenv("http_proxy", other.url)
    get(f"{server.url}/page")
    assert [path for path, _ in other.requests] == [f"{server.url}/page"]
    get(f"{other.url}/page", proxy=with_login(server.url, "me:x"))
    assert server.seen("Proxy-Authorization") == [basic("me:x")]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    get(f"{server.url}/page")
    assert server.requests[-1][0] == "/page"


def test_a_proxy_that_is_down_is_named(server):
    with serving() as proxy:
        pass
    with pytest.raises(Unreachable, match="through the proxy, the connection was refused"):
        get(f"{server.url}/page", proxy=proxy.url, retries=0)


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def tls_of(authority, host="127.0.0.1"):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(tls)
    return tls


def test_a_private_authority_must_be_named(authority, tmp_path, monkeypatch):
    with serving(tls_of(authority)) as server:
        url = f"{server.url}/page"
        for settings in ({}, {"trusted_host": ("127.0.0.1:1",)}):
            with pytest.raises(Unreachable, match=r"not trusted.*--cert"):
                get(url, **settings)
        assert get(url, cert=tmp_path / "ca.pem").body == b"contents"
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            filters = list(warnings.filters)
            assert get(url, trusted_host=("127.0.0.1",)).body == b"contents"
            assert warnings.filters == filters
        for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            with monkeypatch.context() as patch:
                patch.setenv(variable, str(tmp_path / "ca.pem"))
                assert get(url).body == b"contents"


def test_a_handshake_that_breaks_off_is_tried_again(authority, tmp_path):
    with serving(tls_of(authority)) as server:
        network = Network(Settings(cert=tmp_path / "ca.pem"))
        server.hang_ups = 2
        with pytest.raises(Unreachable, match="TLS connection failed"):
            network.get(f"{server.url}/page", limit=100, patient=False)
        assert server.hang_ups == 1
        assert network.get(f"{server.url}/page", limit=100).body == b"contents"


def test_a_certificate_for_another_host_is_refused(authority, tmp_path):
    with serving(tls_of(authority, "other.test")) as server, pytest.raises(Unreachable, match="mismatch"):
        get(f"{server.url}/page", cert=tmp_path / "ca.pem")


def test_a_client_certificate_is_presented(authority, tmp_path):
    tls = tls_of(authority)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(tls)
    authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    with serving(tls) as server:
        assert get(f"{server.url}/page", cert=tmp_path / "ca.pem", client_cert=tmp_path / "me.pem").status == 200
        with pytest.raises(Unreachable):
            get(f"{server.url}/page", cert=tmp_path / "ca.pem", retries=0)


@pytest.mark.parametrize("setting", ["cert", "client_cert"])
def test_an_unusable_certificate_file_is_bad_input(server, tmp_path, setting):
    (tmp_path / "notes.pem").write_text("not a certificate")
    with pytest.raises(BadInput, match=r"notes\.pem: it is not in PEM format"):
        get(server.url.replace("http", "https"), **{setting: tmp_path / "notes.pem"})


def test_requests_is_imported_only_for_a_request():
    code = "import sys, gpuresolve.fetch.http.client, gpuresolve.fetch.cache.store; sys.exit('requests' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_range_that_breaks_off_is_asked_for_again(server):
    wheel = server.offer("demo-1-py3-none-any.whl", zipped({"demo-1.dist-info/METADATA": b"Name: demo"}))
    server.faults = ["drop"]
    with open_by_ranges(wheel, Network(Settings())) as archive:
        assert archive.read("demo-1.dist-info/METADATA") == b"Name: demo"


def test_a_length_that_is_no_number_counts_as_unknown(server):
    server.faults = [(200, {"Content-Length": "many"})]
    with pytest.raises(NoRanges):
        open_by_ranges(server.offer("demo-1-py3-none-any.whl", b"contents"), Network(Settings()))
