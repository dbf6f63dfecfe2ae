"""What `--relax` reports and writes for wheels, and the era of unpinned packages."""

from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.resolver.pypi.relax import widened
from gpuresolve.resolver.relaxing import nearest_first
from support.projects import calls, make_sdist

MACHINE = ("--target", "linux-x86_64-glibc+2.28-python+3.11-driver+580-sm+120")


def versions(result):
    assert result.code == 0, result.err
    return {package["name"]: package["version"] for package in result.json["packages"]}


@pytest.fixture
def torch(index):
    index.add_torch("2.1.2", "cu121", ["80", "90"], requires=["triton==2.1.0"])
    index.add_torch("2.8.0", "cu128", ["90", "120"], requires=["triton==3.4.0"])
    for version in ("2.1.0", "3.4.0"):
        index.add("triton", version)


def test_the_refusal_offers_it_and_the_written_file_solves_without_it(cli, torch):
    Path("r.txt").write_text("# GPU\ntorch == 2.1.2  # old\ntriton==2.1.0\n")

    assert "--relax" in cli("resolve", "-r", "r.txt", *MACHINE, "--json").json["ways_out"][0]["command"]
    result = cli("resolve", "-r", "r.txt", *MACHINE, "--write-relaxed", "new.txt", "--json")

    assert {(change["before"], change["after"]) for change in result.json["relaxed"]} == {
        ("torch==2.1.2", "torch==2.8.0"),
        ("triton==2.1.0", "triton==3.4.0"),
    }
    assert Path("new.txt").read_text() == "# GPU\ntorch == 2.8.0  # old\ntriton==3.4.0\n"
    assert "2.1.2" in Path("r.txt").read_text()
    assert versions(cli("resolve", "-r", "new.txt", *MACHINE, "--json")) == versions(result)


def test_it_never_answers_with_the_cpu(cli, index):
    index.add_torch("2.1.2", "cu121", ["80", "90"])
    index.add_torch("2.8.0", "cpu")

    result = cli("resolve", "torch==2.1.2", *MACHINE, "--relax", "--json")

    assert result.code == 1
    assert not [way for way in result.json["ways_out"] if "--cpu" in way["command"]]


def test_writing_needs_one_file_and_a_flag(cli):
    assert "needs one requirements file" in cli("resolve", "a", *MACHINE, "--write-relaxed", "new.txt").err
    Path("gpuresolve.toml").write_text('write-relaxed = "notes.txt"')
    assert "only as a flag" in cli("resolve", "a", *MACHINE).err


@pytest.fixture
def adapters(index):
    """`models` has a feature release every month, and `adapters` does not say which ones it works with."""
    index.add("hub", "1")
    for month in range(24):
        uploaded = f"{2024 + month // 12}-{month % 12 + 1:02}-10T00:00:00Z"
        index.add("models", f"4.{month}", requires=["hub"], uploaded=uploaded)
    index.add("adapters", "1", requires=["models"], uploaded="2024-01-20T00:00:00Z")
    index.add("adapters", "2", requires=["models"], uploaded="2025-12-20T00:00:00Z")
    index.add("careful", "2", requires=["models>=4"], uploaded="2025-12-20T00:00:00Z")


def test_unpinned_packages_stay_near_the_time_of_the_pins(cli, adapters):
    def resolve(*arguments):
        return cli("resolve", *arguments, *MACHINE, "--json")

    relaxed, plain = resolve("models==4.0", "adapters", "--relax"), resolve("models==4.0", "adapters")

    assert (versions(relaxed)["adapters"], relaxed.json["warnings"]) == ("1", [])
    assert versions(plain)["adapters"] == "2"
    assert "adapters 2 is from 2025 and may not work with the pinned models 4.0" in plain.json["warnings"][0]
    assert resolve("models==4.20", "adapters").json["warnings"] == []
    assert resolve("models==4.0", "careful").json["warnings"] == []


def test_what_only_a_moved_pin_needs_belongs_to_its_new_time(cli, index):
    index.add("old", "1", requires=["hub"], uploaded="2023-06-01T00:00:00Z")
    index.add("framework", "2", requires=["hub", "tree"], uploaded="2025-06-01T00:00:00Z")
    for year in range(2023, 2027):
        for name in ("hub", "tree"):
            index.add(name, str(year - 2020), uploaded=f"{year}-01-01T00:00:00Z")

    plan = versions(cli("resolve", "old==1", "framework==1", *MACHINE, "--relax", "--json"))

    assert plan == {"old": "1", "framework": "2", "hub": "3", "tree": "5"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("==1.2.3", "==2.5.1"),
        ("==1.2.*", "==2.5.*"),
        ("~=1.2.0", "~=2.5.1"),
        (">=1,<2", ">=1,<=2.5.1"),
        (">3", ">=2.5.1"),
    ],
)
def test_a_moved_specifier_keeps_its_form(before, after):
    assert widened(SpecifierSet(before), Version("2.5.1")) == SpecifierSet(after)


def test_patches_come_first_and_then_later_releases():
    releases = map(Version, ["1.0", "1.1.0", "1.1.9", "1.2", "1.3", "1.4", "1.5", "1.6", "1.7"])
    order = [str(version) for version in nearest_first(releases, Version("1.1.0"))]
    assert order == ["1.1.0", "1.1.9", "1.2", "1.3", "1.0", "1.4", "1.5", "1.6", "1.7"]


def test_a_failed_build_is_not_run_again_for_the_ways_out(cli, index):
    index.add("a", "1")
    index.add_file(make_sdist(index.root, "broken", "1", files={"setup.py": "raise SystemExit(1)"}), "broken")

    result = cli("resolve", "a", "broken", *MACHINE, "--json")

    assert [way["summary"] for way in result.json["ways_out"]] == ["leave broken out"]
    assert calls().count("broken metadata") == 1
