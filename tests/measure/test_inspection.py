"""The basis of any package: signs of GPU code, the probe and its budget, and the cache."""

import random
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.binary import signs
from gpuresolve.commands.session import Session
from gpuresolve.fetch import inspection
from gpuresolve.model.settings import Settings
from gpuresolve.rules.torch_exports import match_exports
from support import device_code as made
from support.index import LINUX
from support.linking import library, write_files

PLATFORM = "linux-x86_64"
NOISE = random.Random(0).randbytes(1_200_000)


def heavy(sass="80"):
    """A library that is too large to be read without a sign."""
    return made.elf({".nv_fatbin": made.fatbin(sass), ".data": NOISE})


def inspect(name, version="1.0", requires=(), inspector=None, **settings):
    session = Session(Settings.load(**settings))
    file = next(file for file in session.indexes().files(name) if file.version == version)
    return (inspector or session.inspector()).of_file(name, Version(version), file.artifact, PLATFORM, requires)


def wheel_requests(index):
    return [path for path, _ in index.requests if path.endswith(".whl")]


@pytest.mark.parametrize(
    ("name", "version", "requires", "path", "basis"),
    [
        ("demo", "1.0", [], "demo/core.so", "no-sign"),
        ("demo-cpu", "1.0+cpu", ["numpy", "numba"], "demo/core.so", "no-sign"),
        ("demo-cu13", "1.0", [], "demo/core.so", "measured"),
        ("demo-cuda12x", "1.0", [], "demo/core.so", "measured"),
        ("demo-gpu", "1.0", [], "demo/core.so", "measured"),
        ("demo", "1.0+pt210cu130", [], "demo/core.so", "measured"),
        ("demo", "1.0+cu12torch2.8cxx11abitrue", [], "demo/core.so", "measured"),
        ("demo", "1.0", ["torch>=2"], "demo/core.so", "measured"),
        ("demo", "1.0", ["nvidia_cublas_cu12 ; sys_platform == 'linux'"], "demo/core.so", "measured"),
        ("demo", "1.0", [], "demo/libDemoCUDA.so", "measured"),
    ],
)
def test_signs(index, name, version, requires, path, basis):
    index.add(name, version, tag=LINUX, files={path: heavy()})
    result = inspect(name, version, requires)
    assert (result.basis, result.facts and result.facts.build.sass) == (basis, ("80",) if basis == "measured" else None)


@pytest.mark.parametrize(
    ("tag", "fields", "basis"),
    [
        (LINUX, {"description": "It needs an NVIDIA card."}, "measured"),
        (LINUX, {"summary": "Counts barracudas"}, "no-sign"),
        ("py3-none-any", {"summary": "A fast SVM on GPUs"}, "measured"),
    ],
)
def test_what_a_project_says_of_itself_has_it_read(cli, index, tag, fields, basis):
    index.add("demo", "1.0", tag=tag, files={"demo/core.so": heavy()}, **fields)
    assert bases(cli, "demo") == {"demo": basis}


@pytest.mark.parametrize(("path", "basis"), [("app.py", "no-sign"), ("csrc/scan.cu", "unchecked")])
def test_a_folder_is_unchecked_only_if_it_has_something_to_compile(cli, index, path, basis):
    index.add("demo-gpu", "1.0")
    project = '[project]\nname = "app"\nversion = "1.0"\ndependencies = ["demo-gpu"]\n'
    write_files(Path("app"), {"pyproject.toml": project, path: "", "env/pyvenv.cfg": "", "env/lib/other.so": ""})
    assert bases(cli, "./app")["app"] == basis


def test_code_for_one_gpu_alone_is_named_with_its_suffix(cli, index):
    index.add("demo-gpu", "1.0", tag=LINUX, files={"demo/core.so": made.cuda_library("90 90a 100a")})
    result = cli("resolve", "demo-gpu", "--gpu", "B300", "--json")
    assert "no code for sm+103 (only sm+90,100a)" in result.out


def bases(cli, requirement):
    plan = cli("resolve", requirement, "--gpu", "A100", "--json").json
    return {package["name"]: package["basis"] for package in plan["packages"]}


def test_a_large_library_is_a_sign(index, monkeypatch):
    monkeypatch.setattr(signs, "LARGE_LIBRARY", 1 << 20)
    index.add("demo", "1.0", tag=LINUX, files={"demo/core.so": heavy()})
    assert inspect("demo").basis == "measured"


def test_a_small_wheel_is_read_without_a_sign(index):
    index.add("demo", "1.0", tag=LINUX, files={"demo/core.so": made.elf({})})
    assert inspect("demo").basis == "no-gpu-code"


def test_common_cpu_packages_and_pure_wheels_cost_no_request(index):
    index.add("scipy", "1.0", tag=LINUX, files={"scipy/core.so": made.elf({})})
    index.add("demo-cu12", "1.0")
    bases = [inspect("scipy", requires=["cupy; extra == 'gpu'"]).basis, inspect("demo-cu12", requires=["torch"]).basis]
    assert (bases, wheel_requests(index)) == (["no-sign", "no-gpu-code"], [])


def test_a_pure_release_never_borrows_a_cuda_builds_record(index):
    index.add("xformers", "0.0.99")
    result = inspect("xformers", "0.0.99")
    assert (result.basis, result.facts.build.runtime, result.inferred_from) == ("no-gpu-code", None, None)


def test_a_wheel_over_the_budget_is_unchecked_and_says_why(index, monkeypatch):
    monkeypatch.setattr(inspection, "WHEEL_BUDGET", 1_000_000)
    index.add("demo-cu13", "1.0", tag=LINUX, files={"demo/core.so": heavy()})
    result = inspect("demo-cu13")
    assert (result.basis, str(result.facts.build.runtime), len(wheel_requests(index))) == ("unchecked", "cuda+13", 1)
    assert "is read while solving" in result.reason


def test_the_budget_is_for_the_whole_command(index, monkeypatch):
    monkeypatch.setattr(inspection, "TOTAL_BUDGET", 2_000_000)
    inspector = Session(Settings.load()).inspector()
    for version in ("1.0", "2.0"):
        index.add("demo-gpu", version, tag=LINUX, files={"demo/core.so": heavy()})
    assert [inspect("demo-gpu", v, inspector=inspector).basis for v in ("2.0", "1.0")] == ["measured", "unchecked"]


@pytest.mark.parametrize(("copies", "expected"), [(1, ("inferred", Version("1.0"))), (3, ("unchecked", None))])
def test_over_the_budget_it_borrows_only_from_a_wheel_of_its_kind(cli, index, monkeypatch, copies, expected):
    index.add("demo-gpu", "1.0", tag=LINUX, files={"demo/core.so": heavy()})
    cli("index", "build", "demo-gpu", "-o", "site", "--cache-dir", "elsewhere")
    index.add("demo-gpu", "2.0", tag=LINUX, files={f"demo/core{n}.so": heavy() for n in range(copies)})
    monkeypatch.setattr(inspection, "WHEEL_BUDGET", 1_000_000)
    result = inspect("demo-gpu", "2.0", variant_index="site")
    assert (result.basis, result.inferred_from) == expected


def test_a_damaged_library_is_unchecked(index):
    index.add("demo-gpu", "1.0", tag=LINUX, files={"demo/core.so": made.cuda_library("80")[:200]})
    result = inspect("demo-gpu")
    assert (result.basis, "demo/core.so is truncated or damaged" in result.reason) == ("unchecked", True)


def test_a_change_of_rule_changes_the_facts_and_fetches_nothing(index):
    index.add("demo-gpu", "1.0", tag=LINUX, files={"demo/core.so": heavy()})
    assert inspect("demo-gpu").facts.build.sass == ("80",)
    index.requests.clear()
    Path("rule.toml").write_text('[measure.x]\nsource = "x"\ndistributions = ["demo-*"]\noptional = ["core.so"]')
    assert (inspect("demo-gpu", rules="rule.toml").facts.build.sass, wheel_requests(index)) == ((), [])


def test_many_small_libraries_take_few_requests(index):
    files = {f"demo/m{n:02}.so": made.elf({".data": NOISE[n * 20_000 :][:20_000]}) for n in range(60)}
    index.add("demo-gpu", "1.0", tag=LINUX, files=files)
    assert inspect("demo-gpu").basis == "no-gpu-code"
    assert len(wheel_requests(index)) < 8


def installed(name, files):
    write_files(Path("site"), files | {f"{name}-1.0.dist-info/RECORD": "".join(f"{path},,\n" for path in files)})
    return Path("site", f"{name}-1.0.dist-info")


def test_an_installed_library_that_is_replaced_is_read_again(session):
    for sass in ("70", "80 90"):
        info = installed("demo", {"demo/core.so": made.cuda_library(sass)})
        result = session.inspector().of_installed("demo", Version("1.0"), PLATFORM, info)
        assert (result.basis, result.facts.build.sass) == ("measured", tuple(sass.split()))


def test_an_installed_torch_tells_its_exports(session):
    info = installed("torch", library("torch/lib/libc10.so", defines=["_ZN3c104keptEv"]))
    match = match_exports(["_ZN3c104keptEv", "_ZN3c104goneEv"], session.inspector().torch_exports(info.parent))
    assert (match.loads, match.missing) == (False, ("_ZN3c104goneEv",))
