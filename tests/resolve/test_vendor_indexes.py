"""The layouts and faults of PyTorch's and AMD's indexes, on look-alikes."""

import itertools
import time
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.commands.session import Session
from gpuresolve.fetch.http import transport
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.rules.vendor_indexes import VENDORS
from support.device_code import cuda_library

X86, ARM = (f"linux-{cpu}-glibc+2.35-python+3.12" for cpu in ("x86_64", "aarch64"))
H100, B200 = (("--target", f"{X86}-driver+580-sm+{sm}") for sm in (90, 100))
MI300 = ("--target", f"{X86}-gfx+942")
AMD_FILES = "https://repo.amd.com/rocm/whl-multi-arch"


def versions(result):
    assert result.code == 0, result.err
    return {package["name"]: package["version"] for package in result.json["packages"]}


@pytest.fixture
def site(vendors):
    vendors.add_torch("2.11.0", "cu130", [90, 100])
    vendors.add_torch("2.11.0+cu130", "cu130", [90, 100])
    vendors.add_torch("2.11.0+cpu", "cpu")
    vendors.add_torch("2.5.1", "cu124", [90])
    vendors.add_torch("2.5.1+cu118", "cu118", [90])
    vendors.add_torch("2.5.1+cu121", "cu121", [90])
    vendors.add("tqdm", "4")
    return vendors


class TestNamedFolder:
    @pytest.mark.parametrize(("folder", "version"), [("cu121", "2.5.1+cu121"), ("cpu/", "2.11.0+cpu")])
    @pytest.mark.parametrize("flags", [(), ("--no-vendor-indexes",)])
    def test_fixes_the_build(self, site, cli, folder, version, flags):
        named = ("--index-url", site.url_of(f"whl/{folder}"), "--extra-index-url", site.url)
        result = cli("resolve", "torch", "tqdm", *named, *H100, *flags, "--json")
        assert versions(result) == {"torch": version, "tqdm": "4"}
        assert "so no other builds of torch were considered" in result.json["notes"][0]

    def test_behind_a_proxy_that_no_setting_names(self, site, cli, monkeypatch):
        monkeypatch.delenv("GPURESOLVE_MIRRORS")
        named = ("--index-url", site.url_of("whl/cu121"), "--extra-index-url", site.url, "--no-vendor-indexes")
        assert versions(cli("resolve", "torch", "tqdm", *named, *H100, "--json"))["torch"] == "2.5.1+cu121"

    def test_refuses_what_does_not_fit(self, site, cli):
        result = cli("resolve", "torch", "--index-url", site.url_of("whl/cu121"), *B200, "--json")
        assert result.code == 1
        assert "has no code for sm+100" in result.err and "whl/cu121 allows only its own builds of torch" in result.err
        way_out = result.json["ways_out"][0]
        assert (way_out["summary"], "--index-url" in way_out["command"]) == ("leave --index-url out", False)

    def test_in_a_file_is_undone_by_retarget(self, site, cli, monkeypatch):
        monkeypatch.delenv("GPURESOLVE_INDEX_URL")
        Path("pip.conf").write_text(f"[global]\nindex-url = {site.url}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
        Path("requirements.txt").write_text(f"--index-url {site.url_of('whl/cu121')}\ntorch\n")
        result = cli("resolve", "-r", "requirements.txt", *B200, "--json")
        assert (result.code, "--retarget" in result.json["ways_out"][0]["command"]) == (1, True)

    def test_that_does_not_exist_is_a_fault(self, site, cli):
        result = cli("resolve", "torch", "--index-url", site.url_of("whl/cu122"), *H100)
        assert (result.code, "that the folder exists" in result.err) == (3, True)

    def test_as_an_extra_index_goes_first_within_a_release(self, site, cli):
        named = ("--extra-index-url", site.url_of("whl/cu118"))
        assert versions(cli("resolve", "torch==2.5.1", *named, *H100, "--json")) == {"torch": "2.5.1+cu118"}

    def test_as_an_extra_index_is_passed_over_with_a_warning(self, site, cli):
        result = cli("resolve", "torch", "--extra-index-url", site.url_of("whl/cu118"), *H100, "--json")
        assert versions(result) == {"torch": "2.11.0"}
        assert "torch 2.11.0 is built for CUDA 13.0, and does not come from" in result.json["warnings"][0]


class TestFaults:
    @pytest.mark.parametrize("page", ["/whl/torch/", "/whl/cpu/torch/"])
    def test_one_503_changes_nothing(self, site, cli, page):
        site.faults[page] = iter([503])
        assert versions(cli("resolve", "torch", "--cpu", *H100, "--json")) == {"torch": "2.11.0+cpu"}

    def test_a_slow_page_gets_the_whole_timeout(self, site, cli, monkeypatch):
        monkeypatch.setattr(transport, "BRIEF_TIMEOUT", 0.1)
        site.faults["/whl/torch/"] = (time.sleep(0.3) for _ in itertools.count())
        assert versions(cli("resolve", "torch", "--cpu", *H100, "--json")) == {"torch": "2.11.0+cpu"}

    @pytest.mark.parametrize(("blocked", "target"), [("/whl/", H100), ("/amd/", MI300)])
    def test_a_filter_is_an_outage_and_is_not_cached(self, site, cli, blocked, target):
        site.add_torch("2.11.0+rocm7.2", "rocm7.2", ["942"])
        site.faults[blocked] = itertools.repeat(403)
        result = cli("resolve", "torch", *target, "-o", "pylock.toml")
        assert (result.code, Path("pylock.toml").exists(), "answered 403" in result.err) == (3, False, True)
        site.faults.clear()
        assert cli("resolve", "torch", *target, "-o", "pylock.toml").code == 0


@pytest.mark.parametrize("ranges", [True, False])
def test_sizes_are_asked_for_once(site, cli, ranges):
    site.ranges = ranges
    wheel = site.add_torch("2.11.0+rocm7.2", "rocm7.2", ["942"])
    assert cli("resolve", "torch", *MI300, "--json").json["packages"][0]["size"] == wheel.stat().st_size
    site.requests.clear()
    assert cli("resolve", "torch", *MI300, "--json").json["packages"][0]["size"] == wheel.stat().st_size
    assert not [path for path, _ in site.requests if path.endswith(".whl")]


def test_a_total_says_what_it_leaves_out(site, cli):
    site.html = True
    assert "(1 of unknown size)" in cli("resolve", "torch", "tqdm", *H100).out


def test_exclude_newer_names_frameworks_first_and_counts_the_rest(vendors, cli):
    devices = [f"amd-torch-device-gfx{number}" for number in range(1100, 1107)]
    for name in devices:
        vendors.add(name, "1", folder="amd")
    vendors.add_torch("2.12.0+rocm10.0.0", "rocm10.0.0", ["942"], folder="amd", requires=devices)
    (warning,) = cli("resolve", "torch", *MI300, "--exclude-newer", "2026-01-01", "--json").json["warnings"]
    assert "applied to torch, amd-" in warning and "and 3 more:" in warning


@pytest.mark.parametrize("hashes", [True, False])
@pytest.mark.parametrize("files", [{}, {"torchvision/_C.so": cuda_library("90")}], ids=["unreadable", "scanned"])
def test_a_vendors_file_does_not_get_the_record_of_its_namesake(vendors, cli, hashes, files):
    vendors.hashes, tag = hashes, "cp312-cp312-manylinux_2_28_aarch64"
    vendors.add_torch("2.9.0+cu128", "cu128", [90], tag=tag)
    vendors.add("torchvision", "0.24.0", folder="whl/cu128", tag=tag, files=files, requires=["torch==2.9.0"])
    result = cli("resolve", "torchvision", "--target", f"{ARM}-driver+570-sm+90", "--json")
    assert versions(result) == {"torch": "2.9.0+cu128", "torchvision": "0.24.0"}
    assert {package["variant"] for package in result.json["packages"]} == {"cu128"}


@pytest.mark.parametrize(
    ("name", "link", "mirrors", "expected"),
    [
        ("xformers", "https://d21usjoq99fcb9.cloudfront.net/whl/rocm7.14", "pytorch=M/whl", "whl/rocm7.14"),
        ("rocm-sdk-core", AMD_FILES, "pytorch=M/whl", "whl/rocm7.14"),
        ("rocm-sdk-core", AMD_FILES, "pytorch=M/whl amd=M/amd", "amd"),
    ],
)
def test_mirrors_take_links_to_other_hosts(vendors, monkeypatch, name, link, mirrors, expected):
    monkeypatch.setenv("GPURESOLVE_MIRRORS", mirrors.replace("M/", vendors.url_of("")))
    vendors.add_torch("2.14.0+rocm7.14", "rocm7.14", ["942"])
    wheel = vendors.add(name, "7.14.0", folder="whl/rocm7.14")
    vendors.entries[-1].href = f"{link}/{wheel.name}"
    indexes = Session(Settings.load()).indexes()
    # Only PyTorch's look-alike is asked, so that no request leaves this machine.
    del indexes.vendors["amd"]
    (file,) = indexes.files(name, Runtime.parse("rocm+7"))
    assert file.url == vendors.url_of(f"{expected}/{wheel.name}")


@pytest.mark.parametrize(
    ("release", "has", "lacks"),
    [
        ("torch 2.10.0+rocm7.0", {"gfx1150", "gfx1151"}, {"gfx1103"}),
        ("torch 2.14.1+rocm7.2", {"gfx1103", "gfx1151"}, {"gfx900"}),
        ("rocm 10.0.0", {"gfx908"}, {"gfx900", "gfx906"}),
    ],
)
def test_stated_amd_targets(session, release, has, lacks):
    name, version = release.split()
    assert set(session.index.find(name, Version(version), "linux-x86_64").build.gfx) & (has | lacks) == has


def test_upgrading_torch_moves_a_torchvision_that_pins_none(vendors, cli):
    for torch, torchvision in (("2.12.0", "0.27.0"), ("2.13.0", "0.28.0")):
        vendors.add_torch(f"{torch}+rocm10.0.0", "rocm10.0.0", ["942"], folder="amd")
        vendors.add_torch(
            f"{torchvision}+rocm10.0.0", "rocm10.0.0", name="torchvision", folder="amd", requires=["torch"]
        )
    assert cli("install", "torch==2.12.0", "torchvision", "--gpu", "MI300X").code == 0
    upgraded = versions(cli("install", "torch==2.13.0", "--gpu", "MI300X", "--json"))
    assert upgraded["torchvision"] == "0.28.0+rocm10.0.0"


def test_rocm_profiler_is_not_sought_on_the_default_index(rules):
    assert rules[VENDORS]["amd"].is_sole_source("rocm-profiler")
