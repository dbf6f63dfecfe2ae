"""environment.yml as people write it, and its pip part."""

from pathlib import Path

import pytest

from gpuresolve.requirements.environment_file import read_environment_file
from gpuresolve.util.errors import BadInput
from support.scenario_channel import publish_channel
from support.wheels import make_wheel

A100 = ("--gpu", "A100", "--driver", "580")
CLEAN = "channels:\n  - conda-forge\ndependencies:\n  - python=3.10\n  - pip:\n    - a>=1\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"---\nname:\nchannels: ['conda-forge']  # only\ndependencies: [python=3.10, {pip: [a>=1]}]\nprefix: /x\n",
        b'channels:\n- conda-forge\ndependencies:\n- "python=3.10 "\n-\n\n- pip:\n  - a>=1 # why\n',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    Path("clean.yml").write_text(CLEAN)
    Path("other.yml").write_bytes(data)
    assert read_environment_file(Path("other.yml"), "linux-x86_64") == read_environment_file(
        Path("clean.yml"), "linux-x86_64"
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is not an environment file"),
        ("name: x", "has no `dependencies:` list"),
        ("dependancies: [numpy]", "did you mean dependencies?"),
        ("dependencies: numpy", "should be a list"),
        ("dependencies:\n- pip:\n- requests", "nothing is listed under `- pip:`"),
        ("dependencies:\n- numpy: 2", "holds `numpy:`"),
        ("dependencies:\n\t- numpy", "line 2: not valid YAML"),
        ("dependencies: [a]\ndependencies: [b]", "dependencies is given twice"),
        ("dependencies: " + "[" * 5000, "not valid YAML"),
        ("#" * (2 << 20), "larger than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(text, words):
    Path("environment.yml").write_text(text)
    with pytest.raises(BadInput) as caught:
        read_environment_file(Path("environment.yml"), "linux-x86_64")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("specs", "channels", "flags", "runtime", "torch"),
    [
        (["pytorch", "pytorch-cuda=12.1"], ["pytorch", "nvidia"], A100, "cuda+12.1", "2.8.0 cu121"),
        (["pytorch::pytorch"], ["nvidia/label/cuda-12.2.0"], A100, "cuda+12.2", "2.8.0 cu121"),
        (["pytorch=2.8.0=py3.11_cuda12.1_cudnn9_0"], ["pytorch"], A100, "cuda+12.9", "2.8.0 cu121"),
        (["conda-forge::pytorch", "cudatoolkit=12.1"], [], A100, "cuda+12.1", "2.8.0 cu121"),
        (["pytorch-gpu"], ["conda-forge", "nodefaults"], A100, "cuda+13.0", "2.10.0 cu130"),
        (["pytorch", "cpuonly"], ["pytorch"], A100, "cpu", "2.13.0 cpu"),
        # A flag beats a wish.
        (["pytorch", "cudatoolkit=11.1"], [], (*A100, "--cuda", "13"), "cuda+13.0", "2.10.0 cu130"),
        (["pytorch", "cudatoolkit=11.1"], [], ("--cpu",), "cpu", "2.13.0 cpu"),
        (["pytorch=*=cuda121*", "cuda-version=12.1"], [], (*A100, "--retarget"), "cuda+13.0", "2.10.0 cu130"),
    ],
)
def test_old_habits_choose_the_runtime(solve, environment_file, specs, channels, flags, runtime, torch):
    plan = solve("-r", environment_file(*specs, channels=channels), *flags)
    assert (plan["runtime"], plan["builds"]["pytorch"]) == (runtime, torch)


def test_a_wish_holds_where_no_gpu_is_in_sight(solve, environment_file):
    plan = solve("-r", environment_file("pytorch", "cudatoolkit=11.1"), "--target", "linux-x86_64")
    assert plan["builds"]["pytorch"] == "1.9.1 cu111"
    assert "name the GPU machine with --target" in plan["warnings"][0]


def test_wishes_that_disagree_are_bad_input(solve, environment_file):
    error = solve("-r", environment_file("pytorch-cuda=12.1", "cudatoolkit=11.8"), *A100, code=2)["error"]
    assert error.startswith("pytorch-cuda=12.1 asks for CUDA 12.1 and cudatoolkit=11.8 for CUDA 11.8")


def test_a_flag_beats_the_files_python(solve, environment_file):
    assert solve("-r", environment_file("python=PYTHON"), "--cpu", "--python", "3.9")["builds"]["python"] == "3.9.20"


def test_the_pip_part_brings_no_second_torch_or_cuda(index, install, evaluate, environment_file, solve):
    index.add_torch("2.16.0", "cu130", [80])
    index.add("nvidia-cublas-cu12", "12.9.1.4")
    index.add("trainer", "1.0", requires=["torch>=2", "nvidia-cublas-cu12", "numpy"])
    index.add("trainer", "2.0", requires=["torch>=2.16"])
    file = environment_file("python=PYTHON", "pytorch=2.8", pip=["trainer", "torch"])
    wheels = [one["name"] for one in solve("-r", file, *A100)["packages"] if one["source"] == "index"]
    assert wheels == ["trainer"]
    install("-r", file, *A100)
    assert (evaluate("trainer.__version__"), evaluate("torch.build")) == ("1.0", "cuda121_mkl_py_0")
    assert "Linking" not in install("-r", file, *A100).err


def test_the_pip_part_keeps_to_condas_runtime(index, solve, environment_file):
    for version, label in (("2.9.0", "cu128"), ("2.11.0", "cu130")):
        index.add_torch(version, label, [80])
    assert solve("-r", environment_file("zlib", pip=["torch"]), *A100)["builds"]["torch"] == "2.11.0 cu130"
    assert solve("-r", environment_file("cutensor=2.6", pip=["torch"]), *A100)["builds"]["torch"] == "2.9.0 cu128"


def test_conda_steps_to_the_runtime_that_the_pip_part_needs(index, solve, environment_file):
    index.add_torch("2.9.0", "cu128", [80])
    assert solve("-r", environment_file("cudnn", pip=["torch"]), *A100)["builds"]["cudnn"] == "9.11.0.98 cu12"


def test_a_bound_under_pip_holds_the_conda_package(solve, environment_file):
    plan = solve("-r", environment_file("pytorch", pip=["numpy<2"]), "--cpu")
    assert [(one["version"], one["source"]) for one in plan["packages"] if one["name"] == "numpy"] == [
        ("1.26.4", "conda")
    ]


@pytest.mark.parametrize("options", [(), ("--relax",)])
def test_an_unpinned_conda_package_gives_way_to_what_a_wheel_needs(index, solve, environment_file, options):
    index.add("helper", "1.0", requires=["numpy<2"])
    index.add("helper", "2.0", requires=["numpy"])
    plan = solve("-r", environment_file("numpy", pip=["helper==1.0"]), "--cpu", *options)
    versions = {package["name"]: package["version"] for package in plan["packages"]}
    assert (versions["numpy"], versions["helper"]) == ("1.26.4", "1.0")
    assert "helper 1.0 needs numpy<2, so conda brings such a release" in plan["notes"]


@pytest.mark.parametrize(("line", "models", "note"), [("other<2", "4", "hub<2, models<5"), ("models>=5", "5", "hub<2")])
def test_a_pip_bound_leaves_the_other_dependencies_in_their_era(
    index, solve, tmp_path, monkeypatch, line, models, note
):
    old, new = {"uploaded": "2025-01-01T00:00:00Z"}, {"uploaded": "2026-06-01T00:00:00Z"}
    packages = {"torch 2.8.0": {"build": "cu128 80"}, "torch 2.11.0": {"build": "cu130 80"}}
    packages |= {"server 1": old | {"requires": ["torch==2.8.0", "models", "hub"]}}
    packages |= {"server 2": new | {"requires": ["torch>=2.11", "models", "hub"]}}
    packages |= {"models 4": old, "models 5": new, "hub 1": old, "hub 2": new, "other 1": old, "other 2": new}
    monkeypatch.setenv("GPURESOLVE_CHANNEL", publish_channel(tmp_path / "channel", packages))
    monkeypatch.setenv("GPURESOLVE_VARIANT_INDEX", str(tmp_path / "channel" / "index"))
    Path("environment.yml").write_text(f"dependencies: [server, other, {{pip: [{line}]}}]")
    plan = solve("-r", "environment.yml", "--gpu", "A100", "--driver", "535")
    assert (plan["builds"]["hub"], plan["builds"]["models"]) == ("1", models)
    assert f"server 1 gets dependencies of its own time: {note}" in plan["notes"]


def test_a_pinned_conda_package_that_a_wheel_cannot_use_is_named(index, solve, environment_file):
    index.add("helper", "1.0", requires=["numpy<2"])
    refusal = solve("-r", environment_file("numpy=2.3", pip=["helper"]), "--cpu", code=1)
    assert refusal["error"] == "the requirements disagree about numpy"
    assert [reason["message"] for reason in refusal["reasons"]] == [
        "helper 1.0 needs numpy<2.",
        "conda brings numpy 2.3.0, which a wheel cannot replace.",
    ]


def test_an_extra_of_a_conda_package_is_not_said_to_be_missing(index, solve, environment_file):
    index.add("helper", "1.0", requires=["numpy[web]"])
    plan = solve("-r", environment_file("numpy", pip=["helper"]), "--cpu")
    assert "numpy 2.3.0 comes from conda, which has no extras; add what numpy[web] needs yourself" in plan["warnings"]


def test_pip_options_and_files_are_read_beside_the_environment_file(solve, environment_file, tmp_path, monkeypatch):
    make_wheel(tmp_path / "wheels", "helper", "1.0")
    Path("more.txt").write_text("helper\n")
    file = tmp_path / environment_file("zlib", pip=["--find-links wheels", "-r more.txt"])
    monkeypatch.chdir(tmp_path / "wheels")
    assert solve("-r", file, "--cpu")["builds"]["helper"] == "1.0"


def test_a_requirements_file_is_a_pip_part(index, solve):
    index.add("helper", "1.0", requires=["numpy"])
    Path("requirements.txt").write_text("helper\n")
    sources = {one["name"]: one["source"] for one in solve("numpy", "-r", "requirements.txt", "--cpu")["packages"]}
    assert sources == {"numpy": "conda", "python": "conda", "helper": "index"}


def test_a_constraints_file_holds_conda_packages_too(solve):
    Path("constraints.txt").write_text("numpy<2\n")
    plan = solve("pytorch", "-c", "constraints.txt", "--cpu")
    assert plan["builds"]["numpy"] == "1.26.4" and "warning" not in plan["err"]


def test_a_wheel_steps_back_until_it_can_use_condas_cudnn(index, solve, environment_file):
    for version, cudnn in (("1.0", "8.9.2.26"), ("2.0", "9.1.0.70"), ("3.0", "9.13.0.50")):
        index.add("net", version, requires=[f"nvidia-cudnn-cu12=={cudnn}; extra == 'gpu'"], extras=["gpu"])
    plan = solve("-r", environment_file("cudnn=9.10", pip=["net[gpu]"]), *A100)
    assert plan["builds"]["net"] == "2.0"
    assert "net 3.0 needs cuDNN ==9.13.0.50, and conda brings 9.10.2.21" in plan["notes"]
    assert solve("-r", environment_file("cudnn=9.10", pip=["net"]), *A100)["builds"]["net"] == "3.0"
    refusal = solve("-r", environment_file("cudnn=9.10", pip=["net[gpu]<2"]), *A100, code=1)
    assert refusal["error"] == "no release of net can use the CUDA libraries that conda brings"


def test_a_file_that_asks_for_cpu_builds_warns_on_a_gpu(solve, environment_file):
    file = environment_file("pytorch=2.10.0=cpu_mkl_py_0")
    assert "so the GPU is not used" in solve("-r", file, *A100)["warnings"][0]
    assert solve("-r", file, *A100, "--retarget")["builds"]["pytorch"] == "2.10.0 cu130"


def test_a_clash_names_only_the_lines_that_take_part(solve, environment_file):
    file = environment_file("zlib", "cutensor=2.5", "numpy", "tzdata", "jax", "numba", "python")
    assert solve("-r", file, *A100, code=1)["error"] == "no one runtime suits jax and cutensor"
