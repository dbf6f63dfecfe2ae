from pathlib import Path

import pytest
import tomli

from gpuresolve.binary.coverage import coverage
from gpuresolve.binary.report import FileReport
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.fetch.library_builds import measure_files, measure_package
from gpuresolve.rules.tags import parse_target
from support import device_code as made

CASES = tomli.loads(Path(__file__).with_name("coverage.toml").read_text())


def written(files):
    for path, data in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
    return [Path(path) for path in files]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_nvidia_coverage(case, rules):
    paths = written({f"lib{n}.so": made.cuda_library(**file) for n, file in enumerate(case["files"])})
    build = measure_files(paths, None, rules)
    tag = "linux-x86_64-glibc+2.28-python+3.12-driver+580-sm+{}"
    targets = {sm: parse_target(tag.format(sm), rules) for sm in case["fits"] + case["misses"]}
    assert [sm for sm, target in targets.items() if not incompatibilities_of(build, target, rules)] == case["fits"]


def test_a_rule_names_the_files_that_count(rules):
    files = {"vllm/_C.abi3.so": "75:9 80:9", "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so": "80:52"}
    paths = written({path: made.cuda_library(sass) for path, sass in files.items()})
    assert measure_files(paths, "vllm", rules).sass == ("75", "80")
    assert measure_files(paths, None, rules).sass == ("80",)


def test_an_empty_cubin_sets_no_limit(rules):
    stub = made.elf({".nv_fatbin": made.container(made.image("52", payload=made.cubin(kernel=False)))})
    build = measure_files(written({"libcufft.so.11": stub}), "cufft", rules)
    assert (str(build.runtime), build.sass) == ("cuda+12.8", ())


@pytest.mark.parametrize(("code", "expected"), [({"sass": "80"}, (("80",), ())), ({"ptx": "80"}, ((), ("80",)))])
def test_an_empty_cubin_beside_real_code_is_no_target(rules, code, expected):
    stub = made.container(made.image("52", payload=made.cubin(kernel=False)), made.image("52", ptx=True))
    build = measure_files(written({"k.so": made.elf({".nv_fatbin": stub + made.fatbin(**code)})}), None, rules)
    assert (build.sass, build.ptx) == expected


def test_rocblas_needs_both_its_own_code_and_tensile_files(rules):
    files = {"lib/librocblas.so.4": made.elf({".hip_fatbin": made.bundle("gfx900", "gfx90a:xnack-", "gfx1100")})}
    files |= {f"lib/rocblas/library/TensileLibrary_lazy_gfx{gfx}.dat": b"" for gfx in ("90a", "1100", "1030")}
    written(files)
    build = measure_files([Path("lib")], "rocblas", rules)
    assert (str(build.runtime), build.gfx) == ("rocm", ("gfx90a", "gfx90a:xnack-", "gfx1100"))


def test_a_generic_target_serves_its_members(rules):
    reports = [FileReport("a", gfx={"gfx11-generic": 1}), FileReport("b", gfx={"gfx1100": 1, "gfx942": 1})]
    assert coverage(reports, rules).gfx == ("gfx1100",)


def test_one_archive_for_each_gpu_adds_up(rules):
    written({f".kpack/{name}_{gfx}.kpack": made.kpack(gfx) for name in ("blas", "fft") for gfx in ("gfx942", "gfx950")})
    assert measure_files([Path(".kpack")], None, rules).gfx == ("gfx942", "gfx950")


def test_a_conda_package_is_read_in_one_pass(rules):
    files = {
        "lib/libtorch_cuda.so": made.cuda_library("50:4 90:4", "90:4", toolkit="12.6"),
        "lib/libtorch_cuda_linalg.so": made.cuda_library("90"),
        "lib/python3.12/site-packages/torch/version.py": b"cuda = '12.6'\n",
    }
    (package,) = written({"libtorch.conda": made.conda_package(files)})
    build = measure_package(package, "torch", rules)
    assert (str(build.runtime), build.sass, build.ptx) == ("cuda+12.6", ("50", "90"), ("90",))
