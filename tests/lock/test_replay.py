"""Holding a lock against the node."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.plan import DirectSource, Package
from gpuresolve.model.target import LocalLibrary
from gpuresolve.util.errors import BadInput, Refusal
from support.plans import H100, V100, conda, cuda, plan, target, wheel

TORCH = wheel("torch", "2.7.1", cuda("12.6", 70, 80, 90), tag="cp312-cp312-manylinux_2_28_x86_64", requested=True)
PYTHON = Path(sys.executable)


def refusal(replay, *arguments, **settings):
    with pytest.raises(Refusal) as caught:
        replay(*arguments, **settings)
    return "\n".join([str(caught.value), *(cause.message for cause in caught.value.reasons)])


def test_another_gpu_is_fine_if_the_builds_run_on_it(replay, heard):
    assert replay(plan(TORCH), target(H100)).targets == (target(H100),)
    assert heard.lines[0] == "pylock.toml was made for sm+70, and runs on this node's sm+90"


def test_a_node_that_newer_builds_fit_gets_a_hint(replay, heard):
    replay(plan(TORCH), target(V100))
    assert heard.lines == []
    replay(plan(TORCH), target("driver+580-sm+90"))
    assert heard.lines[-1].startswith("this machine can run torch 2.")


def test_a_gpu_that_has_no_code_is_refused_by_name(replay):
    assert refusal(replay, plan(TORCH), target("driver+580-sm+120")) == (
        "pylock.toml was made for sm+70, this node has sm+120\ntorch 2.7.1 has no code for sm+120 (only sm+70,80,90)."
    )


@pytest.mark.parametrize(
    ("system", "gpus", "headline"),
    [
        ("linux-aarch64-glibc+2.28-python+3.12", V100, "linux-x86_64, this node has linux-aarch64"),
        ("windows-x86_64-python+3.12", V100, "linux-x86_64, this node has windows-x86_64"),
        ("linux-x86_64-glibc+2.28-python+3.11", V100, "python+3.12, this node has python+3.11"),
        ("linux-x86_64-glibc+2.17-python+3.12", V100, "glibc+2.28, this node has glibc+2.17"),
        ("linux-x86_64-musl+1.2-python+3.12", V100, "glibc+2.28, this node has musl+1.2"),
        ("linux-x86_64-glibc+2.28-python+3.12", "driver+470-sm+70", "driver+535, this node has driver+470"),
        ("linux-x86_64-glibc+2.28-python+3.12", "gfx+90a", "sm+70, this node has gfx+90a"),
    ],
)
def test_each_part_of_the_tag_is_refused_by_name(replay, system, gpus, headline):
    message = refusal(replay, plan(TORCH), target(gpus, system), python=PYTHON)
    assert message.splitlines()[0] == f"pylock.toml was made for {headline}"


def test_an_older_libc_is_fine_if_the_wheels_allow_it(replay):
    assert replay(plan(TORCH, system="linux-x86_64-glibc+2.39-python+3.12"), target(V100)).targets == (target(V100),)


def test_with_no_gpu_in_sight_the_locks_own_gpus_count(replay, heard):
    login_node = "linux-x86_64-glibc+2.34-python+3.12"
    replayed = replay(plan(TORCH, on=(V100, H100)), target("driver+470", login_node))
    assert replayed.targets == (target(V100, login_node), target(H100, login_node))
    assert heard.lines == ["no GPU in sight: installing for sm+70,90, which pylock.toml was made for"]


def test_the_locks_python_decides_for_a_new_environment(replay):
    node = target(V100, "linux-x86_64-glibc+2.28-python+3.11")
    assert replay(plan(TORCH), node).targets[0].python == Version("3.12")
    assert "python+3.12, the target has python+3.11" in refusal(replay, plan(TORCH), target=[str(node)])


def test_a_named_target_is_checked_in_place_of_this_machine(replay):
    assert replay(plan(TORCH), target=[str(target(H100))]).targets == (target(H100),)
    assert "the target has sm+60" in refusal(replay, plan(TORCH), target=["linux-x86_64-glibc+2.28-driver+535-sm+60"])


def test_optional_libraries_and_allowed_names_only_warn(replay):
    sparse = wheel("nvidia-cusparselt-cu12", "0.7.1", cuda("12", 80, 90))
    assert not replay(plan(TORCH, sparse), target(V100)).warnings
    (warning,) = replay(plan(TORCH, wheel("triton", "3.6.0", cuda("12", 80, 90))), target(V100)).warnings
    assert warning.startswith("triton 3.6.0 ") and warning.endswith("it serves only torch.compile and Triton kernels")
    assert "cusparselt" in refusal(replay, plan(TORCH, replace(sparse, requested=True)), target(V100))
    pascal = target("driver+535-sm+60")
    assert (
        replay(plan(TORCH, allowed=("torch",)), pascal).warnings
        == replay(plan(TORCH), pascal, allow=["Torch"]).warnings
        != ()
    )


def test_a_gpu_node_gets_a_cpu_build_only_on_purpose(replay, heard):
    laptop = plan(wheel("torch", "2.7.1", Build(CPU)), on=("",))
    assert "made for no GPU, this node has sm+90; add --cpu" in refusal(replay, laptop, target(H100))
    assert replay(laptop, target(H100), cpu=True).on_cpu
    assert replay(laptop, target(H100), locked_with={"cpu": True}).on_cpu
    assert heard.lines == ["pylock.toml was made for the CPU, so it was not checked against any GPU"]


def test_a_lock_with_no_gpu_package_suits_any_gpu(replay, heard):
    assert replay(plan(wheel("six"), on=("",)), target(H100)).runtime is None
    assert heard.lines == []


def test_another_runtime_cannot_be_asked_of_a_lock(replay):
    assert replay(plan(TORCH), target(V100), cuda="12")
    assert "holds builds for cuda+12.6, not the cuda+11.8" in refusal(replay, plan(TORCH), target(V100), cuda="11.8")


def test_device_packages_cover_a_node_as_a_set(replay):
    devices = [
        wheel(f"rocm-sdk-device-gfx{gfx}", "7.1", Build(Runtime("rocm", (7,)), gfx=(f"gfx{gfx}",)))
        for gfx in ("90a", "1100")
    ]
    made = plan(*devices, on=("gfx+90a", "gfx+1100"))
    assert replay(made, target("gfx+90a,1100")).warnings == ()
    assert "this node has gfx+942" in refusal(replay, made, target("gfx+942"))


def test_a_compiler_whose_ptx_goes_to_the_driver_may_not_be_newer_than_it(replay, tmp_path):
    (tmp_path / "rules.toml").write_text(
        '[library.jit]\ntitle = "jit"\nsource = "this test"\ndistributions = { jit = "" }\ndriver_jit = ["nvrtc"]\n'
    )
    jit, compiler = wheel("jit", build=cuda("12")), wheel("nvidia-cuda-nvrtc-cu12", "12.9.86", cuda("12.9"))
    node, rules = target("driver+535-sm+90"), [tmp_path / "rules.toml"]
    locked, cause = plan(jit, compiler, on=(H100,)), "nvidia-cuda-nvrtc-cu12 12.9.86 needs driver 575 or newer"
    assert cause in refusal(replay, locked, node, rules=rules)
    (warning,) = replay(locked, node, rules=rules, allow=["nvrtc"]).warnings
    assert warning.startswith(cause)


def test_allow_does_not_waive_the_glibc_that_a_package_states(replay):
    node = target(V100, "linux-x86_64-glibc+2.17-python+3.12")
    assert "torch 2.7.1 is locked as a wheel for" in refusal(replay, plan(TORCH), node, allow=["torch"])
    cudnn = conda("libcudnn", "9.1.0", cuda("12"), depends=["__glibc >=2.28"])
    assert "libcudnn 9.1.0 needs glibc 2.28" in refusal(replay, plan(cudnn, allowed=("cudnn",)), node)


def test_a_cpu_build_that_was_never_meant_for_the_gpu_is_accepted(replay):
    made = replace(plan(conda("onnxruntime", "1.22.0", Build(CPU))), runtime=None)
    assert replay(made, target(V100)).warnings == ()


def test_conda_packages_bring_their_python_and_state_their_libc(replay):
    made = plan(
        conda("python", "3.12.3"),
        conda("libcudnn", "9.12.0", cuda("12"), depends=["__glibc >=2.28,<3.0.a0"]),
        on=(H100,),
    )
    assert replay(made, target(H100, "linux-x86_64-glibc+2.28-python+3.9"), python=PYTHON).targets == (target(H100),)
    assert replay(made, target=[str(target(H100)).replace("3.12", "3.9")]).targets == (target(H100),)
    assert "libcudnn 9.12.0 needs glibc 2.28" in refusal(
        replay, made, target(H100, "linux-x86_64-glibc+2.17-python+3.12")
    )
    assert "libcudnn 9.12.0 is not supported on sm+70" in refusal(replay, made, target(V100))


def test_local_libraries_are_looked_for_again(replay, tmp_path):
    gone = LocalLibrary("cudnn", "9.10.2", str(tmp_path / "libcudnn.so.9"), build=cuda("12", 70))
    made = plan(TORCH, Package("nvidia-cudnn-cu12", "9.10.2.21+local", "local", local=gone))
    assert f"{gone.path}, which is missing" in refusal(replay, made, target(V100))


def test_a_wheel_with_no_tags_in_its_name_is_bad_input(replay):
    misnamed = replace(TORCH, file=replace(TORCH.file, filename="torch.whl", url="https://files.example/torch.whl"))
    direct = replace(misnamed, index=None, direct=DirectSource("archive", misnamed.file.url))
    with pytest.raises(BadInput, match=r"torch\.whl is not named as a wheel"):
        replay(plan(direct), target(H100))
