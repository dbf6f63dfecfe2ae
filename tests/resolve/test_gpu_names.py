"""The rules on which name or extra is the GPU build, on upstream's pairing tables, and on placeholders."""

import io
import tarfile
import zipfile

import pytest

from support.device_code import cuda_library

LINUX = "linux-x86_64-glibc+2.35-python+3.12"
CUDA_12, CUDA_13, VOLTA = (f"{LINUX}-driver+{rest}" for rest in ("550-sm+80", "580-sm+80", "535-sm+70"))
MAC = "macos+14.0-arm64-python+3.12"


@pytest.fixture
def resolve(cli):
    return lambda target, *requirements: cli("resolve", *requirements, "--target", target, "--json")


def versions(result):
    assert result.code == 0, result.err
    return {package["name"]: package["version"] for package in result.json["packages"]}


def add_plug_in(index, major):
    files = {"libOpenMMCUDA.so": cuda_library("80", toolkit=f"{major}.0")}
    index.add(f"openmm-cuda-{major}", "9.0", tag="py3-none-manylinux_2_28_x86_64", files=files)


def add_script(index, name, version, script):
    """Publish a source distribution that holds a setup.py, and a stray marker for its requirements."""
    path = index.root / f"{name.replace('-', '_')}-{version}.tar.gz"
    files = {"setup.py": script, "PKG-INFO": f"Name: {name}\nVersion: {version}\n"}
    with tarfile.open(path, "w:gz") as archive:
        for filename, text in (files | {"x.egg-info/requires.txt": 'python_version>"3.7"\n'}).items():
            member = tarfile.TarInfo(f"{name}-{version}/{filename}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    index.add_file(path, name)


@pytest.mark.parametrize(
    ("target", "asked", "expected"),
    [
        (CUDA_12, "tensorrt", {"tensorrt-cu12": "11.0"}),
        (CUDA_13, "tensorrt", {"tensorrt-cu13": "11.0"}),
        (VOLTA, "tensorrt", {"tensorrt-cu12": "10.4"}),
        (CUDA_12, "tensorrt==8.6.1", {"tensorrt": "8.6.1"}),
    ],
)
def test_tensorrt_follows_the_driver_and_not_its_metapackage(index, resolve, target, asked, expected):
    index.add("tensorrt", "8.6.1")
    index.add("tensorrt", "11.0", requires=["tensorrt-cu13==11.0"])
    for name, version in [("tensorrt-cu12", "10.4"), ("tensorrt-cu12", "11.0"), ("tensorrt-cu13", "11.0")]:
        index.add(name, version)
    assert versions(resolve(target, asked)) == expected


@pytest.mark.parametrize(
    ("name", "gpu_build", "cpu_build"),
    [
        ("faiss", "faiss-gpu", "faiss-cpu"),
        ("paddlepaddle", "paddlepaddle-gpu", "paddlepaddle"),
        ("spconv", "spconv-cu126", "spconv"),
    ],
)
def test_name_means_the_gpu_build_only_where_there_is_a_gpu(index, resolve, name, gpu_build, cpu_build):
    index.add(gpu_build, "9.0")
    index.add(cpu_build, "9.1")
    assert versions(resolve(CUDA_12, name)) == {gpu_build: "9.0"}
    assert versions(resolve(LINUX, name)) == versions(resolve(MAC, name)) == {cpu_build: "9.1"}


def test_release_that_has_only_a_cpu_distribution_says_so(index, resolve):
    index.add("paddlepaddle-gpu", "2.6.2")
    index.add("paddlepaddle", "3.1")
    result = resolve(CUDA_12, "paddlepaddle==3.1")
    assert versions(result) == {"paddlepaddle": "3.1"}
    assert "paddlepaddle 3.1 runs on the CPU only; the GPU builds are named paddlepaddle-gpu" in result.json["notes"]


def test_openmm_gets_the_plug_in_that_the_driver_runs(index, resolve):
    index.add("openmm", "9.0", requires=[f"openmm-cuda-{major}; extra == 'cuda{major}'" for major in (12, 13)])
    add_plug_in(index, 12)
    add_plug_in(index, 13)
    assert versions(resolve(CUDA_12, "openmm")).keys() == {"openmm", "openmm-cuda-12"}
    assert versions(resolve(MAC, "openmm")).keys() == {"openmm"}
    refused = resolve(CUDA_12, "openmm[cuda13]")
    assert refused.code == 1
    assert refused.json["ways_out"][0]["summary"] == "let the target decide OpenMM's runtime (cuda12)"


def test_torchcodec_is_the_release_for_the_torch_that_is_pinned(index, resolve):
    index.add_torch("2.8.0", "cu128", ["80"])
    for version in ("0.5", "0.7.0", "0.8.0", "0.12.0"):
        index.add("torchcodec", version)
    assert versions(resolve(CUDA_12, "torch==2.8.0", "torchcodec"))["torchcodec"] == "0.7.0"


def test_jax_plug_in_has_the_version_of_a_pinned_jax(index, resolve):
    for version in ("0.9.0.1", "0.9.1"):
        index.add("jax", version, requires=[f"jaxlib=={version}", f"jax-cuda12-plugin=={version}; extra == 'cuda12'"])
        index.add("jaxlib", version)
        index.add("jax-cuda12-plugin", version, requires=[f"jax-cuda12-pjrt=={version}"])
        index.add("jax-cuda12-pjrt", version)
    chosen = versions(resolve(CUDA_12, "jax[cuda12]==0.9.0.1"))
    assert chosen == dict.fromkeys(["jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt"], "0.9.0.1")


def test_releases_that_python_rules_out_get_one_note(index, resolve):
    for version, python in [("0.10.0", ">=3.9"), ("0.11.0", ">=3.13"), ("0.11.1", ">=3.13")]:
        index.add("jax", version, requires_python=python, requires=["jax-cuda12-plugin; extra == 'cuda12'"])
        index.add("jax-cuda12-plugin", version, requires_python=python)
        if version != "0.11.1":
            index.add("jax-cuda12-pjrt", version, requires_python=python)
    notes = resolve(CUDA_12, "jax", "jax-cuda12-pjrt").json["notes"]
    assert [note for note in notes if "Python" in note] == ["JAX 0.11.0 to 0.11.1 have no build for Python 3.12"]


@pytest.mark.parametrize(
    ("name", "script", "real"),
    [
        ("pytorch", "raise Exception('wrong name')", "torch"),
        ("old-name", "sys.exit('pip install new-name')", "new-name"),
        ("old-name", """raise Exception('Please install "new-name" instead.')""", "new-name"),
    ],
)
def test_placeholder_is_refused_and_the_real_package_offered(index, resolve, name, script, real):
    index.add_torch("2.8.0", "cu128", ["80"])
    index.add("new-name", "1")
    add_script(index, name, "1.0.2", script)
    result = resolve(CUDA_12, name)
    assert result.code == 1
    assert f"{name} 1.0.2 is only a placeholder, with no code; the real package is {real}." in result.err
    assert result.json["ways_out"][0]["command"].startswith(f"gpuresolve resolve {real} ")


def test_a_project_that_ends_with_a_placeholder_names_its_successor(index, resolve):
    index.add("old-name", "1")
    add_script(index, "old-name", "2", """raise Exception('Please install "new-name" instead.')""")
    result = resolve(CUDA_12, "old-name")
    assert result.code == 0
    assert "old-name 2 is only a placeholder, with no code; the real package is new-name" in result.err


def test_a_name_for_a_retired_cuda_is_refused_by_that_name_alone(index, resolve):
    index.add("demo-cuda102", "1", tag="py3-none-manylinux_2_28_x86_64")
    result = resolve(CUDA_12, "demo-cuda102")
    assert result.code == 1
    assert "built for CUDA 10 only" in result.err


def test_a_small_damaged_source_is_named(index, resolve):
    path = index.root / "demo-1.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("demo-1/setup.py", "setup()")
    before, name, after = path.read_bytes().partition(b"setup.py")
    path.write_bytes(before + name + b"\xff" + after[1:])
    index.add_file(path, "demo")
    result = resolve(CUDA_12, "demo")
    assert result.code != 0 and "cannot unpack demo-1.zip" in result.err


def test_retargeting_keeps_the_pins_of_packages_that_are_used_for_their_own_sake(index, resolve, tmp_path):
    index.add_torch("2.8.0", "cu128", ["80"])
    pins = {"xgboost": "2.0", "bitsandbytes": "0.40", "faiss-gpu": "1.7"}
    for name, version in pins.items():
        index.add(name, version)
        index.add(name, "9.0")
    frozen = tmp_path / "frozen.txt"
    frozen.write_text("torch==2.8.0+cu118\n" + "".join(f"{name}=={version}\n" for name, version in pins.items()))
    assert versions(resolve(CUDA_12, "-r", str(frozen), "--retarget")) == {"torch": "2.8.0", **pins}


def test_openmm_gets_the_plug_in_of_its_own_release(index, resolve):
    files = {"libOpenMMCUDA.so": cuda_library("80", toolkit="12.0")}
    for version in ("9.0", "9.1"):
        index.add("openmm", version, requires=["openmm-cuda-12; extra == 'cuda12'"])
        index.add("openmm-cuda-12", version, tag="py3-none-manylinux_2_28_x86_64", files=files)
    assert versions(resolve(CUDA_12, "openmm==9.0")) == {"openmm": "9.0", "openmm-cuda-12": "9.0"}
