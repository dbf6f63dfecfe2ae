"""Stand-ins from the command line to a process that has loaded them."""

import json
import os
import shutil
import subprocess
import venv

import pytest
import tomli

from gpuresolve.host.environment import Environment
from gpuresolve.host.local.links import recorded_library
from gpuresolve.util.errors import BadInput
from support import installs
from support.wheels import make_wheel

V100 = ("--gpu", "V100", "--driver", "550")
PINS = {"nvidia-cudnn-cu12": "9.1.0.70", "nvidia-cublas-cu12": "12.1.3.1"}
# Like a framework's, its library finds the wheels through its own search path.
FRAMEWORK = """
import ctypes, pathlib
ctypes.CDLL(str(pathlib.Path(__file__).with_name("libdemo.so")))
"""


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """The framework `demo`, which pins cuDNN and cuBLAS, and those wheels."""
    folder = tmp_path / "wheels"
    runpath = "$ORIGIN/../nvidia/cudnn/lib:$ORIGIN/../nvidia/cublas/lib"
    native = installs.shared_object("libdemo.so", ("libcudnn.so.9", "libcublas.so.12"), runpath=runpath)
    files = {"demo/__init__.py": FRAMEWORK, "demo/libdemo.so": native}
    make_wheel(folder, "demo", "1.0", files=files, requires=[f"{name}=={pin}" for name, pin in PINS.items()])
    contents = {
        "nvidia-cudnn-cu12": ("9.1.0.70", "cudnn", ["libcudnn.so.9"]),
        "nvidia-cublas-cu12": ("12.1.3.1", "cublas", ["libcublas.so.12", "libcublasLt.so.12"]),
        "nvidia-cuda-nvrtc-cu12": ("12.1.105", "cuda_nvrtc", ["libnvrtc.so.12"]),
    }
    for name, (version, home, sonames) in contents.items():
        libraries = {
            soname: installs.shared_object(soname, sass=installs.USUAL_SM, release="12.1") for soname in sonames
        }
        make_wheel(folder, name, version, files={f"nvidia/{home}/lib/{n}": data for n, data in libraries.items()})
    monkeypatch.setenv("GPURESOLVE_FIND_LINKS", str(folder))
    return folder


@pytest.fixture
def cudnn(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDNN_ROOT", str(installs.cudnn(tmp_path / "sw/cudnn")))
    return tmp_path / "sw/cudnn"


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(installs.toolkit(tmp_path / "sw/cuda")))
    return tmp_path / "sw/cuda"


@pytest.fixture
def node(cli, tmp_path):
    """`node()` saves this machine's libraries as those of a V100 node, and gives the flags that name it."""

    def save():
        saved = cli("detect", "--json").json
        saved["tag"] = cli("resolve", "--json", "demo", "--local", "never", *V100).json["targets"][0]
        return "--target", installs.write(tmp_path / "node.json", json.dumps(saved | {"problems": []}))

    return save


@pytest.fixture
def existing(tmp_path):
    """An environment without pip, which is quicker to make."""
    venv.create(tmp_path / ".venv", symlinks=True)


def python(code, prefix=".venv"):
    done = subprocess.run([f"{prefix}/bin/python", "-c", code], capture_output=True, text=True, env={})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def loaded_after(code, tmp_path):
    """The files under `tmp_path` that are mapped, once for each time that they were loaded."""
    rows = (line.split() for line in python(f"{code}\nprint(open('/proc/self/maps').read())").splitlines())
    files = [row[5] for row in rows if len(row) == 6 and int(row[2], 16) == 0 and row[5].startswith(str(tmp_path))]
    return sorted(
        os.path.basename(file) if "site-packages" in file else os.path.relpath(file, tmp_path) for file in files
    )


def sources(result):
    assert result.code == 0, result.err
    return {package["name"]: package["source"] for package in result.json["packages"] if package["name"] != "demo"}


def test_a_framework_loads_each_local_library_once(cli, wheels, cudnn, toolkit, tmp_path):
    result = cli("install", "demo", "--local", "only", "--offline", *V100)
    assert result.code == 0, result.err
    again = "import demo, ctypes, nvidia.cublas as c; ctypes.CDLL(c.__path__[0] + '/lib/libcublasLt.so.12')"
    assert loaded_after(again, tmp_path) == [
        "libdemo.so",
        "sw/cuda/lib64/libcublas.so.12.4.5.8",
        "sw/cuda/lib64/libcublasLt.so.12.4.5.8",
        "sw/cudnn/lib/libcudnn.so.9.10.2",
        "sw/cudnn/lib/libcudnn_ops.so.9.10.2",
    ]
    assert "No broken" in python(
        "import runpy, sys; sys.argv[1:] = ['check']; runpy.run_module('pip', run_name='__main__')"
    )
    assert loaded_after("import nvidia.cuda_nvrtc", tmp_path) == ["sw/cuda/lib64/libnvrtc-builtins.so.12.4.127"]
    site = Environment(tmp_path / ".venv").site_packages
    assert recorded_library(site / "nvidia_cudnn_cu12-9.1.0.70+local.dist-info").version == "9.10.2"
    assert (site / "nvidia/cudnn/include/cudnn_version.h").resolve() == cudnn / "include/cudnn_version.h"


def test_a_local_library_finds_a_downloaded_one_that_it_needs(existing, cli, wheels, cudnn, tmp_path):
    result = cli("install", "demo", "--local", "prefer", *V100)
    assert result.code == 0, result.err
    assert "saves a download of" in result.out + result.err
    alone = "import ctypes, nvidia.cudnn as c; ctypes.CDLL(c.__path__[0] + '/lib/libcudnn.so.9')"
    assert loaded_after(alone, tmp_path) == [
        "libcublasLt.so.12",
        "sw/cudnn/lib/libcudnn.so.9.10.2",
        "sw/cudnn/lib/libcudnn_ops.so.9.10.2",
    ]


def test_a_wheel_replaces_a_stand_in_without_touching_the_installation(existing, cli, wheels, cudnn, toolkit, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "sw").rglob("*") if path.is_file()}

    before = contents()
    assert cli("install", "demo", "--local", "only", *V100).code == 0
    assert cli("install", "demo", "--local", "never", *V100).code == 0
    expected = ["libcublas.so.12", "libcublasLt.so.12", "libcudnn.so.9", "libdemo.so"]
    assert loaded_after("import demo", tmp_path) == expected
    assert not [path for path in (tmp_path / ".venv").rglob("nvidia/**/*") if path.is_symlink()]
    assert contents() == before


def test_the_policies(cli, wheels, cudnn, node):
    def cudnn_from(*flags):
        return sources(cli("resolve", "demo", "--json", *flags))["nvidia-cudnn-cu12"]

    saved = node()
    assert (cudnn_from(*saved), cudnn_from(*saved, "--local", "prefer")) == ("index", "local")
    refused = cli("resolve", "demo", "--local", "only", *saved)
    assert refused.code == 1
    assert "No local cuBLAS was found" in refused.err
    next(wheels.glob("nvidia_cudnn*")).unlink()
    assert cudnn_from(*saved) == "local"
    assert cli("resolve", "demo", "--local", "never", *saved).code == 1
    # A target that is only described does not have this machine's libraries, unless the user says so.
    assert cli("resolve", "demo", *V100).code == 1
    assert cudnn_from(*V100, "--local", "prefer") == "local"


def test_a_local_library_must_fit_the_gpu_under_its_real_version(cli, wheels, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDNN_ROOT", str(installs.cudnn(tmp_path / "cudnn", "9.14.0")))
    found = sources(cli("resolve", "demo", "--json", "--local", "prefer", *V100))
    assert found["nvidia-cudnn-cu12"] == "index"


def test_a_login_node_installs_for_libraries_that_only_the_target_has(existing, cli, wheels, cudnn, node, tmp_path):
    saved = node()
    cudnn.rename(tmp_path / "away")
    result = cli("install", "demo", "--local", "prefer", *saved)
    assert result.code == 0, result.out + result.err
    assert "is not on this machine" in result.err
    (tmp_path / "away").rename(cudnn)
    assert "sw/cudnn/lib/libcudnn.so.9.10.2" in loaded_after("import demo", tmp_path)


def test_stand_ins_outlast_their_modules(existing, cli, wheels, cudnn, toolkit, tmp_path, monkeypatch):
    assert cli("install", "demo", "--local", "only", *V100).code == 0
    monkeypatch.delenv("CUDNN_ROOT")
    monkeypatch.delenv("CUDA_HOME")
    assert set(sources(cli("install", "demo", "--json", "--local", "only", *V100)).values()) == {"local"}
    assert cli("env", "--json").json["variables"]["CUDA_HOME"] == str(toolkit)


@pytest.fixture
def replay(cli, wheels, cudnn, toolkit, monkeypatch):
    """Installs a lock that was made while the libraries' variables were set, now that they are not."""
    assert cli("resolve", "demo", "--local", "only", "-o", "pylock.toml", *V100).code == 0
    monkeypatch.delenv("CUDNN_ROOT")
    monkeypatch.delenv("CUDA_HOME")
    return lambda: cli("install", "--lock", "pylock.toml", *V100)


def test_a_lock_records_what_it_relies_on(existing, replay, cudnn, tmp_path):
    assert f"{cudnn}/lib/libcudnn.so.9" in json.dumps(tomli.loads((tmp_path / "pylock.toml").read_text()))
    assert replay().code == 0
    assert "sw/cudnn/lib/libcudnn.so.9.10.2" in loaded_after("import demo", tmp_path)


def test_a_lock_takes_an_update_in_place(existing, replay, cudnn, tmp_path):
    shutil.rmtree(cudnn)
    installs.cudnn(cudnn, "9.10.3")
    result = replay()
    assert result.code == 0, result.out + result.err
    assert "is now 9.10.3, which also fits" in result.err
    assert "sw/cudnn/lib/libcudnn.so.9.10.3" in loaded_after("import demo", tmp_path)


@pytest.mark.parametrize(
    ("instead", "said"),
    [
        (None, "which is missing"),
        ({"version": "9.0.0"}, "which is now 9.0.0 for CUDA 12"),
        ({"cuda": "11.8"}, "which is now 9.10.2 for CUDA 11"),
        ({"sass": (80, 90)}, "has no code for sm+70"),
    ],
)
def test_a_lock_is_refused_when_its_library_has_changed(instead, said, replay, cudnn, tmp_path):
    shutil.rmtree(cudnn)
    if instead:
        installs.cudnn(cudnn, **instead)
    result = replay()
    assert result.code == 1
    assert said in result.err
    assert not (tmp_path / ".venv").exists()


def test_a_lock_is_refused_when_one_file_is_gone(replay, cudnn):
    (cudnn / "lib/libcudnn_ops.so.9.10.2").unlink()
    assert f"which lacks {cudnn}/lib/libcudnn_ops.so.9" in replay().err


def test_a_part_is_refused_beside_an_older_nvjitlink(cli, wheels, toolkit):
    make_wheel(wheels, "nvidia-nvjitlink-cu12", "12.1.105")
    (toolkit / "lib64/libnvJitLink.so.12.4.127").unlink()
    pins = ("nvidia-cusparse-cu12==12.1.0.106", "nvidia-nvjitlink-cu12==12.1.105")
    result = cli("install", *pins, "--local", "prefer", *V100)
    assert result.code == 1
    assert "needs nvJitLink 12.4 or newer, not 12.1.105" in result.err


def test_the_first_format_of_a_stand_ins_record_stays_readable(tmp_path):
    frozen = """{"format": 1, "library": {"name": "nccl", "version": "2.28.3", "path": "/sw/lib/libnccl.so.2",
      "found_via": "NCCL_HOME", "soname": "libnccl.so.2", "build": {"runtime": "cuda+13.0", "sass": ["90"]},
      "files": ["/sw/lib/libnccl.so.2"], "include": "/sw/include"}}"""
    installs.write(tmp_path / "gpuresolve-local.json", frozen)
    library = recorded_library(tmp_path)
    assert (library.version, library.build.sass, library.files) == ("2.28.3", ("90",), ("/sw/lib/libnccl.so.2",))
    installs.write(tmp_path / "gpuresolve-local.json", frozen.replace('"format": 1', '"format": 2'))
    with pytest.raises(BadInput, match="upgrade gpuresolve"):
        recorded_library(tmp_path)


def test_rocm_stands_in_with_the_rocblas_that_covers_the_gpu(existing, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(installs.rocm(tmp_path / "rocm", gfx=("90a",))))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(installs.rocblas(tmp_path / "gfx11/lib", ["1100"]).parent))
    refused = cli("install", "rocblas", "--local", "only", "--target", "gfx+90a,1100")
    assert refused.code == 1
    assert "no code for gfx+1100" in refused.err
    result = cli("install", "rocblas", "--local", "only", "--offline", "--target", "gfx+1100")
    assert result.code == 0, result.out + result.err
    assert "has no hipBLAS, MIOpen, RCCL" in result.err
    code = "import rocm_sdk; rocm_sdk.initialize_process(preload_shortnames=['amdhip64', 'rocblas', 'x'], check=0)"
    assert loaded_after(code, tmp_path) == ["gfx11/lib/librocblas.so.4.2.60204", "rocm/lib/libamdhip64.so.6.2.41134"]


def test_a_login_node_installs_for_a_rocm_that_only_the_target_has(existing, cli, tmp_path, monkeypatch):
    rocm = installs.rocm(tmp_path / "rocm", gfx=("90a",))
    monkeypatch.setenv("ROCM_PATH", str(rocm))
    saved = cli("detect", "--json").json | {"tag": "rocm+6.2-gfx+90a", "problems": []}
    target = "--target", installs.write(tmp_path / "node.json", json.dumps(saved))
    rocm.rename(tmp_path / "away")
    result = cli("install", "rocblas", "--local", "only", "--offline", *target)
    assert result.code == 0, result.out + result.err
    assert "is not on this machine" in result.err
    assert cli("doctor", "--json", "--offline", *target).json["findings"] == []
    assert cli("doctor", "--offline", "--target", "rocm+6.2-gfx+90a").code == 1


@pytest.fixture
def site_python(tmp_path):
    """A site's interpreter, with a torch of its own that has code for a V100 alone."""
    venv.create(tmp_path / "site", symlinks=True)
    files = {
        "torch/__init__.py": "WHOSE = 'site'\n",
        "torch/version.py": "__version__ = '2.5.0a0+site'\ncuda = '12.4'\n",
        "torch/include/ATen/cuda/CUDAConfig.h": '#define NVCC_FLAGS_EXTRA "-gencode;arch=compute_70,code=sm_70"\n',
    }
    wheel = make_wheel(tmp_path / "built", "torch", "2.5.0a0+site", files=files)
    shutil.unpack_archive(wheel, Environment(tmp_path / "site").site_packages, "zip")
    make_wheel(tmp_path / "wheels", "upon", "1.0", requires=["torch>=2.1"])
    return "--python", tmp_path / "site/bin/python", "--local", "prefer"


def test_a_sites_torch_is_kept_and_built_upon(cli, wheels, site_python, tmp_path):
    result = cli("install", "upon", *site_python, *V100)
    assert result.code == 0, result.out + result.err
    assert python("import upon, torch; print(torch.WHOSE)") == "site\n"
    assert not (Environment(tmp_path / ".venv").site_packages / "torch").exists()
    assert cli("env", "--json", *V100).json["variables"]["TORCH_CUDA_ARCH_LIST"] == "7.0"


def test_a_sites_torch_is_not_kept_for_a_gpu_that_it_lacks(cli, wheels, site_python):
    result = cli("install", "upon", *site_python, "--gpu", "H100")
    assert result.code == 1
    assert "no code for sm+90" in result.err


@pytest.mark.parametrize("order", [1, -1])
def test_an_image_is_refused_only_for_the_environment_that_has_local_libraries(cli, wheels, cudnn, order):
    make_wheel(wheels, "small", "1.0")
    with_local, without = (f"python+{python}-driver+550-sm+70" for python in ("3.12", "3.13"))
    targets = [f"--target={tag}" for tag in (with_local, without)[::order]]
    assert cli("lock", "small", "demo; python_version == '3.12'", "--local", "prefer", *targets).code == 0
    container = ("container", "-r", "pylock.toml", "-o", "image", "--dry-run", "--target")
    accepted, refused = cli(*container, without), cli(*container, with_local)
    assert accepted.code == 0, accepted.err
    assert (refused.code, "relies on local libraries" in refused.err) == (1, True)
