"""Packages are judged by their binaries, with no rule on them."""

import pytest

from gpuresolve.api import Remedy, Runtime
from support.device_code import fatbin
from support.linking import add_cublas, add_torch, library, write_files

NO_GPU = "linux-x86_64-glibc+2.28"
KEPT, GONE = "_ZN3c104keptEv", "_ZN3c104goneEv"


def add_speech(site, init="", name="speech", **fields):
    """Like CTranslate2, it links CUDA's runtime statically and opens cuBLAS by name."""
    files = library("speech.libs/libspeech.so", opens=["libcublas.so.12", "libnccl.so.2"], fatbin=fatbin("70 80 90"))
    files |= library(
        "speech/_ext.abi3.so", needs=["libspeech.so"], rpath="$ORIGIN/../speech.libs", defines=["PyInit_x"]
    )
    return site.add(name, "4.0", files | {"speech/__init__.py": init}, **fields)


def add_exporting_torch(site, *symbols, cuda="12.8"):
    write_files(site.folder, library("torch/lib/libc10.so", defines=list(symbols)))
    return add_torch(site, "2.10.0", cuda)


def test_a_library_that_is_opened_by_name_and_absent(site, doctor, remedies):
    add_speech(site).add("transcriber", "1.0", requires=["speech"])
    add_cublas(site, "13.1.0.3")
    message, _ = doctor().only("missing-library")
    assert "speech 4.0 opens libcublas.so.12 by name" in message and "libnccl" not in message
    assert remedies == [Remedy(keep=("speech",), add=("cublas==12.*",), runtime=Runtime("cuda", (12,)))]
    assert doctor(NO_GPU).findings == doctor("driver+580-sm+90", "--cpu").findings == []


def test_a_rule_lists_what_is_opened_under_a_name_that_no_scan_finds(site, doctor, remedies, tmp_path, monkeypatch):
    files = library("paddle/base/libpaddle.so", fatbin=fatbin("80 90", "", "11.8"), defines=["PyInit_libpaddle"])
    site.add("paddlepaddle-gpu", "2.6.2", files)
    message, fix = doctor().only("missing-library")
    assert "opens libcublas.so and libcudnn.so by name" in message and "for CUDA 11 from the vendor" in message
    assert (fix, remedies) == ("", [None])
    write_files(tmp_path, library("toolkit/libcublas.so") | library("toolkit/libcudnn.so"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "toolkit"))
    assert "missing-library" not in [code for code, _ in doctor().kinds]


def test_a_wheel_that_the_package_cannot_see_and_the_fix_works(site, doctor, cli):
    add_cublas(add_speech(site))
    message, fix = doctor().only("missing-library")
    assert "where the loader does not look" in message
    assert cli(*fix.split()[1:]).code == 0
    assert doctor().findings == []
    (site.folder / "_gpuresolve_preload.pth").unlink()
    doctor().only("missing-library")


@pytest.mark.parametrize("fields", [{"init": "import nvidia.cublas"}, {"requires": ["nvidia-cublas-cu12"]}])
def test_a_package_that_knows_of_the_wheels_is_taken_to_find_them(site, doctor, fields):
    add_cublas(add_speech(site, **fields))
    assert doctor().findings == []


@pytest.mark.parametrize("target", ["driver+535-sm+60", "gfx+90a"])
def test_a_package_that_also_works_on_the_cpu_gets_one_warning(site, doctor, target):
    add_speech(site, name="ctranslate2")
    assert "It will run on the CPU only" in doctor(target).only("arch-unsupported", "warning")[0]


def test_a_package_is_not_assumed_to_work_on_the_cpu(site, doctor):
    add_speech(site)
    assert "CPU" not in doctor("driver+535-sm+60").only("arch-unsupported")[0]


def test_kernels_for_other_gpus(site, doctor):
    add_cublas(site).add("search-gpu", "1.0", library("search/_c.abi3.so", fatbin=fatbin("70 80")))
    assert doctor("driver+580-sm+80").findings == []
    assert "search-gpu 1.0" in doctor().only("arch-unsupported")[0]


def test_an_optional_plug_in_may_lack_its_library(site, doctor):
    files = library("solver/_c.abi3.so", needs=["libcublas.so.12"], fatbin=fatbin("90"))
    files |= library("solver/libmultinode.so", needs=["libnccl.so.2"])
    add_cublas(site).add("solver", "1.0", files, requires=["nvidia-cublas-cu12"])
    assert doctor().findings == []


def test_an_extension_that_imports_a_symbol_which_torch_lacks(site, doctor):
    add_exporting_torch(site, KEPT)
    site.add("fits", "1.0", library("fits/_C.abi3.so", needs=["libtorch.so"], uses=[KEPT]))
    assert doctor().findings == []
    site.add("quant", "0.7", library("quant/_C.abi3.so", needs=["libtorch.so"], uses=[KEPT, GONE]))
    message, _ = doctor().only("torch-mismatch")
    assert "quant 0.7" in message and f"1 symbol that torch 2.10.0 lacks, such as {GONE}" in message
    doctor("driver+580-sm+90", "--allow", "quant").only("torch-mismatch", "warning")


def test_a_symbol_of_another_library_that_the_extension_links(site, doctor):
    add_exporting_torch(site, KEPT).add("hip", "1", library("torch/lib/libc10_hip.so", defines=[GONE]))
    site.add("quant", "0.7", library("quant/_C.abi3.so", needs=["libtorch.so", "libc10_hip.so"], uses=[GONE]))
    assert "torch-mismatch" not in dict(doctor().kinds)


def add_variants(site):
    files = library("bits/libbits_cpu.so")
    for label, gpus in (("118", "60 70 80"), ("126", "70 80"), ("128", "80 90")):
        files |= library(f"bits/libbits_cuda{label}.so", needs=[f"libcublas.so.{label[:2]}"], fatbin=fatbin(gpus))
    return add_cublas(site).add("bits", "0.45", files, requires=["torch"])


@pytest.mark.parametrize(
    ("cuda", "expected"),
    [("12.8", ""), ("12.6", "has no code for sm+90"), ("12.9", "no library for CUDA 12.9"), ("13.0", "for CUDA 13.0")],
)
def test_the_variant_that_would_load_is_the_one_that_counts(site, doctor, cuda, expected):
    add_torch(add_variants(site), "2.10.0", cuda)
    messages = [finding["message"] for finding in doctor().findings]
    assert len(messages) == bool(expected) and all(expected in message for message in messages)


def test_what_could_not_be_read_is_named(site, doctor):
    site.add("kernels", "1.0", {"kernels/_C.so": library("x.so", fatbin=fatbin("90"))["x.so"][:200]})
    assert "kernels 1.0" in doctor().only("unchecked", "warning")[0]


def test_list_does_not_say_that_a_build_fits_where_doctor_only_warns(site, doctor, cli):
    site.add("xgboost", "3.0.0", library("xgboost/lib/libxgboost.so", fatbin=fatbin("80 90")))
    doctor("driver+580-sm+70").only("arch-unsupported", "warning")
    for sm, fits in ((70, False), (90, True)):
        (listed,) = cli("list", "--prefix", site.prefix, "--target", f"driver+580-sm+{sm}", "--json").json["packages"]
        assert (listed["fits"], bool(listed["problems"])) == (fits, not fits)
