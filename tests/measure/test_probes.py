import io
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.evidence import collect_evidence
from gpuresolve.binary.packages import zip_members
from gpuresolve.fetch.library_builds import probe_installed
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import encode
from support import device_code as made
from support.wheels import make_wheel

CONFIG = "torch/include/ATen/cuda/CUDAConfig.h"
GENCODE = (
    'X "-gencode;arch=compute_75,code=sm_75;-gencode;arch=compute_90a,code=sm_90a;arch=compute_120,code=compute_120"'
)
TENSILE = "torch/lib/{}/library/TensileLibrary_lazy_gfx{}.dat"
BUILD_INFO = "tensorflow/python/platform/build_info.py"
PTXAS = "triton/backends/nvidia/bin/ptxas"


def version_py(version, **fields):
    values = {"cuda": None, "hip": None} | fields
    lines = [f"__version__ = {version!r}", *(f"{name}: Optional[str] = {value!r}" for name, value in values.items())]
    return {"torch/version.py": "\n".join(lines)}


def probed(rules, name, version, files, *, platform="linux-x86_64", deep=False):
    with zipfile.ZipFile(io.BytesIO(made.zipped(files))) as archive:
        subject = Subject.of_release(name, Version(version), platform, rules)
        build = subject.build_from_name() or subject.build_from(
            collect_evidence(zip_members(archive), subject.method, deep=deep)
        )
    return build and {key: value for key, value in encode(build).items() if key != "glibc"}


CASES = {
    "cuda-torch": (
        "torch 3.0",
        version_py("3.0+cu134", cuda="13.4") | {CONFIG: GENCODE},
        {"runtime": "cuda+13.4", "sass": ["75", "90a"], "ptx": ["120"]},
    ),
    "cpu-torch": ("torch 3.0", version_py("3.0"), {"runtime": "cpu"}),
    "rocm-is-not-hips-number": (
        "torch 3.0",
        version_py("3.0", hip="7.15.26333", rocm="10.0.0"),
        {"runtime": "rocm+10.0"},
    ),
    "rocm-torch-by-its-rocblas": (
        "torch 2.9.1+rocm6.4",
        version_py("2.9.1+rocm6.4", hip="6.4.43484")
        | {TENSILE.format("rocblas", "90a"): "", TENSILE.format("rocblas", "1030"): ""}
        | {TENSILE.format("hipblaslt", "90a"): ""},
        {"runtime": "rocm+6.4", "gfx": ["gfx90a", "gfx1030"]},
    ),
    "rocm-torch-by-its-extras": (
        "torch 2.15.0+rocm10.0",
        {"torch-2.15.0.dist-info/METADATA": "Provides-Extra: device-all\nProvides-Extra: device-gfx942\n"},
        {"runtime": "rocm+10.0", "gfx": ["gfx942"]},
    ),
    "nothing-beyond-the-label": ("torch 2.9.1+rocm6.4", version_py("2.9.1+rocm6.4", hip="6.4.43484"), None),
    "nothing-at-all": ("torch 3.0", {"torch/__init__.py": ""}, None),
    "a-companions-hidden-label": (
        "torchaudio 3.0",
        {"torchaudio/version.py": "__version__ = '3.0+cu130'"},
        {"runtime": "cuda+13.0"},
    ),
    "a-companions-small-binary": (
        "torchvision 1.0",
        {"torchvision/_C.so": made.cuda_library("70:6 80:6"), "torchvision.libs/libnvjpeg.so": made.cuda_library("90")},
        {"runtime": "cuda+12.8", "sass": ["70", "80"]},
    ),
    "a-companion-without-gpu-code": ("torchvision 1.0", {"torchvision/_C.so": made.elf({})}, {"runtime": "cpu"}),
    "tensorflow": (
        "tensorflow 3.0",
        {BUILD_INFO: "[('cuda_compute_capabilities', ['sm_60', 'compute_90']), ('cuda_version', '12.5.1')]"},
        {"runtime": "cuda+12.5", "sass": ["60", "90"], "ptx": ["90"]},
    ),
    "cpu-tensorflow": (
        "tensorflow 3.0",
        {BUILD_INFO: "[('is_cuda_build', False), ('is_rocm_build', False)]"},
        {"runtime": "cpu"},
    ),
    "xformers": ("xformers 1.0", {"xformers/cpp_lib.json": '{"version": {"cuda": 1300}}'}, {"runtime": "cuda+13.0"}),
    "triton": (
        "triton 4.0",
        {
            PTXAS: "Cuda compilation tools, release 12.8, V",
            f"{PTXAS}-blackwell": "Cuda compilation tools, release 13.1",
        },
        {"runtime": "cuda", "compilers": ["cuda+12.8", "cuda+13.1"]},
    ),
    "binaries-wait-for-a-deep-probe": ("cutensor-cu12 9.0", {"libcutensor.so.2": made.cuda_library("80")}, None),
    "a-compilers-name-says-all": ("nvidia-cuda-nvrtc 13.9.1", {}, {"runtime": "cuda+13.9", "origin": "inferred"}),
}


@pytest.mark.parametrize(("release", "files", "expected"), CASES.values(), ids=CASES)
def test_shallow(rules, release, files, expected):
    assert probed(rules, *release.split(), files) == expected


def test_deep(rules):
    files = {"libcutensor.so.2": made.cuda_library("80", toolkit="12.9")}
    assert probed(rules, "cutensor-cu12", "9", files, deep=True) == {"runtime": "cuda+12.9", "sass": ["80"]}


def test_a_damaged_binary_gives_no_verdict(rules):
    files = {"a.so": made.cuda_library("70 80"), "b.so": made.cuda_library("80")[:-9]}
    with pytest.raises(BadInput, match=r"b\.so is truncated"):
        probed(rules, "cutensor-cu12", "9", files, deep=True)


def test_macos_has_no_gpu_builds(rules):
    assert probed(rules, "torchvision", "1.0", {}, platform="macos-arm64")["runtime"] == "cpu"


def installed(session, name, version, files, **options):
    with zipfile.ZipFile(make_wheel(Path("wheels"), name, version, files=files)) as archive:
        archive.extractall("site")
    (info,) = Path("site").glob("*.dist-info")
    return probe_installed(info, name, Version(version), "linux-x86_64", session.rules, session.index, **options)


def test_an_installed_builds_own_word_beats_the_index(session):
    build = installed(session, "torch", "2.10.0", version_py("2.10.0+cpu"))
    assert str(build.runtime) == "cpu"


def test_the_index_completes_an_installed_build(session):
    build = installed(session, "torch", "2.10.0", version_py("2.10.0+cu128", cuda="12.8"))
    assert (build.sass[0], build.origin) == ("70", "measured")


def test_an_installed_build_for_another_runtime_is_not_the_indexed_one(session):
    build = installed(session, "torch", "2.10.0", version_py("2.10.0", cuda="12.6"))
    assert (str(build.runtime), build.sass[0], build.origin) == ("cuda+12.6", "50", "inferred")


@pytest.mark.parametrize(("deep", "lowest"), [(False, "75"), (True, "90")])
def test_an_installed_librarys_binaries_are_read_on_demand(session, deep, lowest):
    files = {"nvidia/cudnn/lib/libcudnn_ops.so.9": made.cuda_library("90")}
    assert installed(session, "nvidia-cudnn-cu12", "9.11.0.98", files, deep=deep).sass[0] == lowest
