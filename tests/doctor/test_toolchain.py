import pytest

from support.linking import add_torch, library, write_files
from support.machines import add_program


@pytest.fixture
def compilers(site, monkeypatch):
    add_torch(site, "2.10.0", "12.8", sass=(70, 90, 120))

    def add(nvcc, gcc=11):
        add_program(monkeypatch, "gcc", f"echo 'gcc (Ubuntu {gcc}.2.0-23ubuntu4) {gcc}.2.0'")
        return add_program(monkeypatch, "nvcc", f"echo 'Cuda compilation tools, release {nvcc}, V{nvcc}.105'")

    return add


@pytest.mark.parametrize(
    ("nvcc", "gcc", "sm", "says"),
    [
        ("12.1", 12, 120, "(CUDA 12.1) cannot compile for sm+120"),
        ("13.0", 12, 70, "(CUDA 13.0) cannot compile for sm+70"),
        ("11.8", 11, 90, "older than the environment's CUDA 12.8"),
        ("12.3", 13, 90, "(gcc 13): it takes gcc up to 12"),
    ],
)
def test_an_nvcc_that_does_not_suit(compilers, doctor, nvcc, gcc, sm, says):
    compilers(nvcc, gcc)
    assert says in doctor(f"driver+580-sm+{sm}").only("toolchain", "warning")[0]


def test_compilers_that_suit(compilers, doctor):
    compilers("12.8", 14)
    assert doctor("driver+580-sm+70,120").findings == []


def test_the_toolkits_own_limit_wins(compilers, doctor):
    write_files(compilers("12.8", 14).parent.parent, {"include/crt/host_config.h": "#if __GNUC__ > 13\n"})
    assert "NVCC_CCBIN=" in doctor().only("toolchain", "warning")[1]


@pytest.mark.parametrize(
    ("variable", "clang", "sm", "says"),
    [
        ("CUDACXX", 15, 90, "(clang 15) cannot compile for sm+90"),
        ("CUDACXX", 17, 90, "does not know CUDA 12.8"),
        ("CUDAHOSTCXX", 20, 90, "it takes clang up to 19"),
    ],
)
def test_a_clang_counts_once_it_is_chosen(compilers, doctor, monkeypatch, variable, clang, sm, says):
    compilers("12.8")
    add_program(monkeypatch, "clang++", f"echo 'Debian clang version {clang}.0.6'")
    assert doctor(f"driver+580-sm+{sm}").findings == []
    monkeypatch.setenv(variable, "clang++")
    assert says in doctor(f"driver+580-sm+{sm}").only("toolchain", "warning")[0]


def test_the_fix_also_serves_packages_that_take_nvcc_from_path(compilers, doctor):
    compilers("11.8")
    message, fix = doctor().only("toolchain", "warning")
    assert "PyCUDA" in message and "export PATH=" in fix and " CUDA_HOME=" in fix


def test_a_build_for_any_cuda_is_listed_with_no_variant(site, cli):
    site.add("pycuda", "2025.1", library("pycuda/_driver.cpython-3x.so", needs=["libcuda.so.1", "libcurand.so.10"]))
    listed = cli("list", "--prefix", site.prefix, "--target", "driver+580-sm+90", "--json").json
    assert [(package["name"], package["variant"]) for package in listed["packages"]] == [("pycuda", None)]
