"""How files and metadata are fetched, cached and done without."""

import hashlib
import re
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tomli
from werkzeug import Response

from gpuresolve.fetch.http.client import Network
from gpuresolve.fetch.pypi import pages
from gpuresolve.fetch.pypi.simple import parse_page
from gpuresolve.model.settings import Settings
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.errors import Fault
from support.projects import make_sdist
from support.wheels import make_wheel

V100 = ("--target", "driver+580-sm+70")
BULK = {"bulk.bin": bytes(range(256)).join(map(str.encode, map(str, range(300_000))))}


def versions(result):
    assert result.code == 0, result.err
    return {package["name"]: package["version"] for package in result.json["packages"]}


def file_requests(index):
    return [(Path(path).name, span) for path, span in index.requests if ".whl" in path]


@pytest.fixture
def closed_port():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unlistening.getsockname()[1]}"


@pytest.mark.parametrize("html", [False, True])
@pytest.mark.parametrize("route", ["sidecar", "ranges", "download"])
def test_metadata_comes_by_the_cheapest_route(index, cli, html, route):
    index.html, index.sidecars, index.ranges = html, route == "sidecar", route != "download"
    assert index.add("a", "1", requires=["b"], files=BULK).stat().st_size > 300_000
    index.add("b", "1")
    assert versions(cli("resolve", "a", "--json")) == {"a": "1", "b": "1"}
    asked = [(name, span) for name, span in file_requests(index) if name.startswith("a-")]
    if route == "sidecar":
        assert asked == [("a-1-py3-none-any.whl.metadata", None)]
    else:
        assert [bool(span) for _, span in asked] == ([True] if route == "ranges" else [True, False])


def test_sidecar_that_fails_its_hash_is_ignored(index, cli):
    index.sidecars = True
    index.add("a", "1", requires=["b"])
    index.add("b", "1")
    stale = Response("Name: a\nVersion: 1\n")
    index.server.expect_oneshot_request("/simple/a-1-py3-none-any.whl.metadata").respond_with_response(stale)
    assert versions(cli("resolve", "a", "--json")) == {"a": "1", "b": "1"}


def test_easy_resolve_reads_one_file_for_each_package(index, cli):
    for version in "123":
        index.add("a", version, requires=["b"])
        index.add("b", version)
    cli("resolve", "a")
    assert sorted(name for name, _ in file_requests(index)) == ["a-3-py3-none-any.whl", "b-3-py3-none-any.whl"]


def test_offline_uses_the_cache_and_says_what_it_lacks(index, cli):
    index.add("a", "1")
    index.add("b", "1")
    cli("resolve", "a")
    index.requests.clear()
    assert versions(cli("resolve", "a", "--offline", "--json")) == {"a": "1"}
    missing = cli("resolve", "b", "--offline")
    assert (missing.code, index.requests) == (3, [])
    assert "b's files is not in the cache" in missing.err


def test_damaged_cache_entries_are_fetched_again(index, cli, tmp_path):
    index.add("a", "1")
    cli("resolve", "a", "--cache-dir", "cache")
    for entry in (tmp_path / "cache").glob("*/*"):
        entry.write_bytes(entry.read_bytes().replace(b'"1"', b'"7"'))
    assert versions(cli("resolve", "a", "--cache-dir", "cache", "--json")) == {"a": "1"}


def test_private_index_shows_a_new_release_at_once(index, cli):
    index.add("a", "1")
    cli("resolve", "a")
    index.add("a", "2")
    assert versions(cli("resolve", "a", "--json")) == {"a": "2"}


def test_default_index_is_trusted_for_a_while_but_not_for_a_refusal(index, cli, monkeypatch):
    monkeypatch.delenv("GPURESOLVE_INDEX_URL")
    monkeypatch.setattr(pages, "default_index", lambda: index.url)
    index.add("a", "1")
    cli("resolve", "a")
    index.add("a", "2")
    assert versions(cli("resolve", "a", "--json")) == {"a": "1"}
    assert versions(cli("resolve", "a>1", "--json")) == {"a": "2"}
    index.add("a", "3")
    assert versions(cli("resolve", "a", "--upgrade", "--json")) == {"a": "3"}


def test_a_refusal_asks_again_only_for_the_pages_of_its_conflict(index, cli, monkeypatch):
    monkeypatch.delenv("GPURESOLVE_INDEX_URL")
    monkeypatch.setattr(pages, "default_index", lambda: index.url)
    index.add("app", "1", requires=["core>=2"])
    index.add("core", "1")
    index.add("bystander", "1")
    cli("resolve", "bystander", "app")
    fetched, fetch = [], pages.Pages._fetch
    monkeypatch.setattr(pages.Pages, "_fetch", lambda *arguments: fetched.append(arguments[2]) or fetch(*arguments))

    assert cli("resolve", "bystander", "app", "--json").json["ways_out"][0]["summary"] == "leave app out"
    assert sorted(fetched) == ["app", "core"]
    index.add("app", "2")
    assert versions(cli("resolve", "bystander", "app", "--json")) == {"app": "2", "bystander": "1"}


@pytest.mark.parametrize("has_files", [True, False])
def test_offline_reads_a_page_that_an_earlier_release_cached(tmp_path, has_files):
    files = b'["1.0"]\n[["a-1.0.tar.gz","http://localhost/a","1.0",null,5,null,null,null,null,null,false,""]]'
    body = b"[0, {}]\n" + (files if has_files else b"[]")
    entry = tmp_path / "pages" / hashlib.sha256(b"3 default a").hexdigest()[:32]
    entry.parent.mkdir()
    entry.write_bytes(hashlib.sha256(body).hexdigest().encode() + b"\n" + body)
    listing = pages.Pages(Network(Settings(offline=True)), tmp_path, refresh=False).project(None, "a")
    assert [(file.filename, file.size) for file in listing] == [("a-1.0.tar.gz", 5)] * has_files


def test_warm_resolve_imports_no_http_library(index, cli):
    index.add("a", "1")
    cli("resolve", "a")
    program = "import sys; from gpuresolve.cli.main import run; run(['resolve', 'a', '--offline']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "resolvelib" in loaded
    assert not {"requests", "pypi_simple", "rattler", "rich"} & set(loaded)


def test_sources_are_pooled(index, cli, tmp_path):
    index.add("a", "1", requires=["b", "c"])
    index.add("b", "1")
    index.add("b", "2", folder="more")
    make_wheel(tmp_path / "wheels", "c", "1")
    result = cli("resolve", "a", "--extra-index-url", index.url_of("more"), "--find-links", "wheels", "--json")
    assert versions(result) == {"a": "1", "b": "2", "c": "1"}


def test_unreachable_index_is_a_fault_and_hides_its_password(cli, closed_port):
    result = cli("resolve", "a", "--index-url", closed_port.replace("//", "//me:secret@"), "--retries", "0", "--json")
    assert result.code == 3
    assert "secret" not in result.out + result.err


@pytest.mark.parametrize("body", [b"[]", b'{"files": [{"filename": 3}]}', b'{"meta": {"api-version": "2.0"}}', b"{"])
def test_invalid_page(body):
    with pytest.raises(Fault, match="not a valid index page"):
        parse_page("a", body, "application/json", "http://index.invalid/a/")


def test_remote_page_cannot_name_local_or_foreign_files():
    links = ["file:///etc/a-1-py3-none-any.whl", "b-1-py3-none-any.whl", "a-1-py3-none-..%2F..%2Fany.whl", "a-2.tar.gz"]
    page = "".join(f'<a href="{link}">x</a>' for link in links).encode()
    assert [file.url for file in parse_page("a", page, "text/html", "http://index.invalid/a/")] == [
        "http://index.invalid/a/a-2.tar.gz"
    ]


def test_page_past_the_limit_is_refused(index, cli, monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGE_BYTES", 100)
    index.add("a", "1")
    result = cli("resolve", "a")
    assert (result.code, "larger than the limit" in result.err) == (3, True)


@pytest.mark.parametrize("host", ["own", "files", "mirror"])
def test_mirror_stands_in_for_every_host_that_a_vendor_links_to(rules, host):
    vendor, mirror = rules[VENDORS]["pytorch"], "https://mirror.invalid/pytorch/wheels"
    base = {"own": vendor.url, "files": f"https://{vendor.file_hosts[0]}/whl", "mirror": "https://mirror.invalid/whl"}
    assert vendor.mirrored(f"{base[host]}/cu126/torch.whl", mirror) == f"{mirror}/cu126/torch.whl"
    assert vendor.mirrored("https://elsewhere.invalid/whl/x.whl", mirror) == "https://elsewhere.invalid/whl/x.whl"


def test_vendor_is_asked_only_for_its_own_packages(vendors, cli):
    vendors.add_torch("2.14.1+cu126", "cu126", [70], requires=["numpy"])
    vendors.add("numpy", "2")
    assert versions(cli("resolve", "torch", *V100, "--json")) == {"torch": "2.14.1+cu126", "numpy": "2"}
    assert [path for path, _ in vendors.requests if path.endswith("/numpy/")] == ["/simple/numpy/"]


def test_lock_computes_the_hashes_that_a_vendor_leaves_out(vendors, cli):
    vendors.hashes = False
    vendors.add_torch("2.14.1+cu126", "cu126", [70])
    assert cli("resolve", "torch", *V100, "-o", "pylock.toml").code == 0
    (package,) = tomli.loads(Path("pylock.toml").read_text())["packages"]
    assert len(package["wheels"][0]["hashes"]["sha256"]) == 64


class TestVendorOutage:
    @pytest.fixture
    def outage(self, vendors, monkeypatch, closed_port):
        vendors.add_torch("2.10.0", "cu128", [70])
        vendors.add_torch("2.14.1+cu126", "cu126", [70])
        vendors.add("app", "1", requires=["torch<2.14"])
        return lambda: monkeypatch.setenv("GPURESOLVE_MIRRORS", f"pytorch={closed_port} amd={closed_port}")

    def test_resolve_goes_on_and_says_so(self, outage, cli):
        outage()
        result = cli("resolve", "torch", *V100, "--json")
        assert versions(result) == {"torch": "2.10.0"}
        assert "PyTorch's index could not be reached" in result.json["warnings"][0]

    def test_no_lock_is_written(self, outage, cli):
        outage()
        result = cli("resolve", "torch", *V100, "-o", "pylock.toml")
        assert (result.code, Path("pylock.toml").exists()) == (3, False)
        assert "--no-vendor-indexes" in result.err

    def test_refusal_is_a_fault(self, outage, cli):
        outage()
        assert cli("resolve", "torch>=2.14", *V100).code == 3

    def test_nothing_installed_is_downgraded(self, outage, cli):
        assert cli("install", "torch", *V100).code == 0
        outage()
        assert versions(cli("install", "torch", "--upgrade", *V100, "--json")) == {"torch": "2.14.1+cu126"}
        result = cli("install", "app", *V100)
        assert (result.code, "would go back from 2.14.1+cu126 to 2.10.0" in result.err) == (3, True)


@pytest.mark.parametrize(
    ("system", "platforms", "warns"),
    [
        ("windows-x86_64", [], False),
        ("windows-x86_64", ["manylinux2014_x86_64", "macosx_11_0_arm64"], True),
        ("windows-x86_64", ["win32", "manylinux2014_x86_64"], False),
        ("windows-x86_64", ["any", "manylinux2014_x86_64"], False),
        ("macos-arm64", ["manylinux2014_x86_64", "win_amd64"], True),
        ("macos-arm64", ["win_amd64"], False),
        ("linux-aarch64", ["manylinux2014_x86_64"], False),
        ("linux-x86_64", ["macosx_11_0_arm64", "win_amd64"], False),
        ("linux-x86_64", ["macosx_11_0_arm64"], False),
        ("windows-x86_64", ["macosx_11_0_arm64"], False),
    ],
)
def test_a_source_gets_a_warning_if_all_wheels_are_for_other_systems(index, cli, system, platforms, warns):
    for version, platform in enumerate(platforms, 1):
        index.add("a", str(version), tag=f"py3-none-{platform}")
    index.add_file(make_sdist(index.root, "a", "9"), "a", "simple")
    result = cli("resolve", "a", "--target", f"{system}-python+3.12", "--json")
    assert versions(result) == {"a": "9"}
    assert any("only for other systems" in warning for warning in result.json["warnings"]) == warns


def test_require_hashes_covers_dependencies(index, cli):
    digest = hashlib.sha256(index.add("a", "1", requires=["b"]).read_bytes()).hexdigest()
    index.add("b", "1")
    Path("r.txt").write_text(f"--require-hashes\na==1 --hash=sha256:{digest}\n")
    result = cli("resolve", "-r", "r.txt")
    assert (result.code, "no hash for the dependency b" in result.err) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_html_page_gives_its_base_and_its_links_attributes(encoding):
    page = '<base href="../files/"><A href="a-1.tar.gz" data-requires-python="&gt;=3.9" data-yanked>a</A><a name="x">'
    (file,) = parse_page("a", page.encode(encoding), "text/html", "http://index.invalid/a/")
    assert (file.url, file.requires_python, file.yanked) == ("http://index.invalid/files/a-1.tar.gz", ">=3.9", "")


def test_an_html_page_of_a_later_api_is_refused():
    with pytest.raises(Fault, match=r"version 2\.0 of the API"):
        parse_page("a", b'<meta name="pypi:repository-version" content="2.0">', "text/html", "http://index.invalid/")


@pytest.mark.parametrize("metadata_is_last", [True, False])
def test_metadata_is_read_without_a_long_zip_directory(index, cli, metadata_is_last):
    wheel = index.add("a", "1", requires=["b"])
    index.add("b", "1")
    with zipfile.ZipFile(wheel) as archive:
        members = [(name, archive.read(name)) for name in archive.namelist()]
    modules = [(f"a/{number:0200}.py", b"") for number in range(2000)]
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in modules + members if metadata_is_last else members + modules:
            archive.writestr(name, data)
    assert versions(cli("resolve", "a", "--json")) == {"a": "1", "b": "1"}
    spans = [re.findall(r"\d+", span) for name, span in file_requests(index) if name.startswith("a-")]
    assert (sum(int(span[-1]) - int(span[0]) for span in spans) < 40_000) == metadata_is_last
