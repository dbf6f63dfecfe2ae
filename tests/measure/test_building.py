"""`index build`, against an index on loopback and against a wheelhouse."""

import random
from pathlib import Path

import pytest

from gpuresolve.binary.evidence import SMALL
from gpuresolve.rules.index import read_records
from support import device_code as made
from support.index import LINUX
from support.linking import library
from support.wheels import make_wheel


def add(index, version, sass, *, name="cutensor-cu12", toolkit="12.8", weight=20_000, tag=LINUX):
    files = {"lib/libdemo.so": made.cuda_library(sass, toolkit=toolkit), "weight.txt": random.randbytes(weight)}
    return index.add(name, version, tag=tag, files=files)


def built(cli, name, *options):
    result = cli("index", "build", name, "-o", "out", *options)
    assert result.code == 0, result.err
    return {str(record.version): record.build for record in read_records(Path(f"out/{name}.json"))}


def origins(builds):
    return "".join(build.origin[0] for build in builds.values())


def fetched(index):
    return {path.split("-")[1] for path, _ in index.requests if path.endswith(".whl")}


def test_only_the_ends_and_the_change_are_fetched(cli, index):
    for minor in range(9):
        add(index, f"1.{minor}", "70 80" if minor < 3 else "80")
    builds = built(cli, "cutensor-cu12")
    assert [build.sass for build in builds.values()] == [("70", "80")] * 3 + [("80",)] * 6
    assert origins(builds) == "mimmmiiim"
    assert fetched(index) == {"1.0", "1.2", "1.3", "1.4", "1.8"}
    assert "127.0.0.1" not in Path("out/cutensor-cu12.json").read_text()


def test_a_second_run_fetches_only_what_is_new(cli, index):
    for minor in range(3):
        add(index, f"1.{minor}", "80")
    built(cli, "cutensor-cu12")
    add(index, "1.3", "90")
    index.requests.clear()
    assert origins(built(cli, "cutensor-cu12", "--cache-dir", "fresh")) == "mimm"
    assert fetched(index) == {"1.3"}


def test_a_change_and_back_shows_in_the_size(cli, index):
    for version, sass, weight in [("1", "80", 20_000), ("2", "70 80", 40_000), ("3", "80", 20_000)]:
        add(index, version, sass, weight=weight)
    assert built(cli, "cutensor-cu12")["2"].sass == ("70", "80")


def test_between_two_minors_only_the_major_is_claimed(cli, index):
    for version, toolkit in [("1", "12.1"), ("2", "12.4"), ("3", "12.8")]:
        add(index, version, "80", toolkit=toolkit)
    assert [str(b.runtime) for b in built(cli, "cutensor-cu12").values()] == ["cuda+12.1", "cuda+12", "cuda+12.8"]


def test_an_extensions_cuda_release_is_found_exactly(cli, index):
    for version, toolkit in [("1", "12.1"), ("2", "12.4"), ("3", "12.8")]:
        add(index, version, "80", toolkit=toolkit, name="vllm")
    assert str(built(cli, "vllm")["2"].runtime) == "cuda+12.4"


def test_a_release_that_names_another_major_is_not_inferred(cli, index):
    for version, cuda, sass in [("1", 1208, "70"), ("2", 1300, "75"), ("3", 1208, "70")]:
        library = made.elf({".nv_fatbin": made.fatbin(sass), ".data": bytes(SMALL)})
        files = {"xformers/cpp_lib.json": f'{{"cuda": {cuda}}}', "xformers/_C.so": library}
        index.add("xformers", version, tag=LINUX, files=files)
    middle = built(cli, "xformers")["2"]
    assert (str(middle.runtime), middle.sass) == ("cuda+13.0", ("75",))


def test_a_toolkit_part_belongs_to_the_release_that_ships_it(cli, index):
    for toolkit, pinned in [("13.0.1", "13.0.2"), ("13.2.0", "13.4.0")]:
        index.add("cuda-toolkit", toolkit, requires=[f'nvidia-cublas=={pinned}.*; extra == "cublas"'])
    for version in ("0.0.1", "13.0.2", "13.4.0", "13.4.1"):
        add(index, version, "80", name="nvidia-cublas", toolkit="13.0")
    runtimes = {version: str(build.runtime) for version, build in built(cli, "nvidia-cublas").items()}
    assert runtimes == {"13.0.2": "cuda+13.0", "13.4.0": "cuda+13.2", "13.4.1": "cuda+13.2"}


def test_torch_is_asked_release_by_release_and_stated_builds_are_added(cli, index):
    for version, targets in [("2.7.0", ["75"]), ("2.8.0", ["70", "75"]), ("2.9.0", ["75"])]:
        index.add_torch(version, "cu128", targets, tag="cp312-cp312-manylinux1_x86_64")
    index.add_torch("2.9.0", "cpu", tag="cp312-cp312-win_amd64")
    built(cli, "torch")
    records = {(str(r.version), r.platform): r.build for r in read_records(Path("out/torch.json"))}
    middle = records["2.8.0", "linux-x86_64"]
    assert (middle.sass, str(middle.glibc), middle.origin) == (("70", "75"), "2.17", "measured")
    assert str(records["2.9.0", "windows-x86_64"].runtime) == "cpu"
    assert records["2.14.1+cu126", "linux-x86_64"].origin == "vendor"


def test_an_unreadable_release_is_named_and_the_rest_is_kept(cli, index):
    add(index, "1", "80")
    add(index, "2", "80")
    add(index, "3", "80").write_bytes(b"not a zip")
    result = cli("index", "build", "cutensor-cu12", "-o", "out")
    assert (result.code, "cutensor-cu12 3:" in result.err) == (3, True)
    assert [str(record.version) for record in read_records(Path("out/cutensor-cu12.json"))] == ["1", "2"]


def house(name, sass, tag=LINUX):
    files = {"k.so": made.cuda_library(sass) if sass else made.elf({})}
    return make_wheel(Path("wheels"), name, "1.0", tag=tag, files=files)


def test_a_site_indexes_its_wheelhouse(cli, monkeypatch):
    house("site-kernels", "70 80", "cp311-cp311-linux_x86_64")
    house("site-kernels", "90", "cp312-cp312-linux_x86_64")
    house("plain", "")
    monkeypatch.setenv("GPURESOLVE_VARIANT_INDEX", "site-index")
    result = cli("index", "build", "--no-index", "--find-links", "wheels")
    assert result.out.splitlines() == ["plain: no GPU builds", "site-kernels: 2 measured (2 scanned now)"]
    tag = "linux-x86_64-glibc+2.28-python+{}-driver+570-sm+70"
    resolve = ("resolve", "site-kernels", "--no-index", "--find-links", "wheels", "--target")
    assert cli(*resolve, tag.format("3.11")).code == 0
    assert "no code for sm+70" in cli(*resolve, tag.format("3.12")).err


def test_a_rebuilt_wheel_is_measured_again(cli):
    for sass in ("70", "90"):
        house("site-kernels", sass)
        built(cli, "site-kernels", "--no-index", "--find-links", "wheels")
    assert sorted(record.build.sass for record in read_records(Path("out/site-kernels.json"))) == [("70",), ("90",)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["torch"], "name the folder to write with -o"),
        (["cudn", "-o", "out"], "there are no wheels of cudn; did you mean cudnn?"),
        (["torch", "-o", "out", "--exclude-newer", "2026-01-01"], "does not apply"),
        (["../x", "-o", "out"], "is not the name of a distribution"),
        (["torch", "-o", "out", "--platform", "linux_x86_64"], "is not a platform"),
    ],
)
def test_bad_input(cli, arguments, message):
    result = cli("index", "build", *arguments)
    assert (result.code, message in result.err) == (2, True), result.err


def test_a_project_without_a_rule_is_bisected_on_what_it_needs(cli, index):
    for minor in range(5):
        opens = ["libcublas.so.12"] if minor == 4 else []
        index.add("demo", f"1.{minor}", tag=LINUX, files=library("demo/k.so", fatbin=made.fatbin("80"), opens=opens))
    index.add("demo", "2.0")
    assert origins(built(cli, "demo")) == "mmimmm"
    pure, *native = read_records(Path("out/demo.json"))
    assert [record.linkage.requires for record in native] == [()] * 4 + [("libcublas.so.12",)]
    assert not pure.facts.has_gpu_code


def test_a_change_to_the_rules_downloads_nothing_again(cli, index):
    add(index, "1", "80", name="demo")
    built(cli, "demo")
    Path("out/demo.json").unlink()
    Path("gpuresolve.toml").write_text('rules = ["rule.toml"]')
    Path("rule.toml").write_text('[measure.x]\nsource = "x"\ndistributions = ["demo"]\noptional = ["*"]')
    index.requests.clear()
    assert (built(cli, "demo")["1"].sass, fetched(index)) == ((), set())


def test_a_much_smaller_wheel_of_a_release_does_not_get_its_record(cli, index):
    large = add(index, "1", "80", name="demo")
    add(index, "1", "", name="demo", weight=100, tag="py3-none-manylinux2014_x86_64")
    built(cli, "demo")
    (record,) = read_records(Path("out/demo.json"))
    assert (list(record.files.values()), str(record.build.glibc)) == ([large.stat().st_size], "2.28")
