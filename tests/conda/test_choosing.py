"""Which builds a target gets."""

import pytest

from support.conda import PYTHON, Channel

V100 = "--gpu V100 --driver 580"
H100 = "--gpu H100 --driver 580"


@pytest.mark.parametrize(
    ("command", "runtime", "expected"),
    [
        (f"cupy cudnn {V100}", "cuda+12.9", {"cupy": "13.6.0 cu12", "cudnn": "9.10.2.21 cu12"}),
        (f"cupy cudnn {H100}", "cuda+13.0", {"cupy": "14.0.1 cu13", "cudnn": "9.20.0.48 cu13"}),
        ("cupy cudnn --gpu H100 --driver 535", "cuda+12.9", {"cupy": "13.6.0 cu12", "cudnn": "9.11.0.98 cu12"}),
        ("cudnn --gpu V100 --gpu H100 --driver 580", "cuda+12.9", {"cudnn": "9.10.2.21 cu12"}),
        ("cudnn --target driver+580-sm+90 --target driver+535-sm+80", "cuda+12.9", {"cudnn": "9.11.0.98 cu12"}),
        # The newest release wins over the newest runtime.
        (f"cutensor {H100}", "cuda+12.9", {"cutensor": "2.6.0.4 cu12"}),
        (f"cutensor {V100}", "cuda+12.9", {"cutensor": "1.7.0.1 cu12"}),
        (f"cutensor {V100} --allow cutensor", "cuda+12.9", {"cutensor": "2.6.0.4 cu12"}),
        (f"cutensor {V100} --allow cuTENSOR", "cuda+12.9", {"cutensor": "2.6.0.4 cu12"}),
        # As with wheels, `--allow` covers what the package depends on, and an old driver too.
        (f"torch {V100} --allow torch", "cuda+13.0", {"pytorch": "2.10.0 cu130"}),
        ("torch --gpu H100 --driver 535 --allow pytorch", "cuda+13.0", {"pytorch": "2.10.0 cu130"}),
        # A dependency that has a compatible build needs no waiver.
        (f"jax {V100} --allow jax", "cuda+12.9", {"cudnn": "9.10.2.21 cu12"}),
        (f"cudnn {H100} --cuda 12.1", "cuda+12.1", {"libcublas": "12.1.0.1 cu12"}),
        # A build takes any later release of its line.
        (f"torch {H100} --cuda 12.2", "cuda+12.2", {"pytorch": "2.8.0 cu121"}),
        (f"torch-stack {H100}", "cuda+13.0", {"pytorch": "2.10.0 cu130", "torchvision": "0.25.0 cu130"}),
        (f"torch-stack {V100}", "cuda+12.9", {"pytorch": "2.8.0 cu121", "torchaudio": "2.8.0 cu121"}),
        (f"torch-stack==2.8.0 {H100}", "cuda+12.9", {"torchvision": "0.23.0 cu121"}),
        (f"torch-stack {H100} --cpu", "cpu", {"pytorch": "2.13.0 cpu", "torchvision": "0.28.0 cpu"}),
        (f"jax {V100}", "cuda+12.9", {"jaxlib": "0.9.0 cu129", "cudnn": "9.10.2.21 cu12"}),
        (f"jax[cuda12] {H100}", "cuda+12.9", {"jaxlib": "0.9.0 cu129"}),
        (f"nvidia-cudnn-cu12 {H100}", "cuda+12.9", {"cudnn": "9.11.0.98 cu12"}),
        (f"pytorch>=2=cuda12* {H100}", "cuda+12.9", {"pytorch": "2.8.0 cu121"}),
        (f"cublas {H100} --cuda 11.8", "cuda+11.8", {"cudatoolkit": "11.8.0 cu11"}),
        # Numba has the driver compile NVVM's PTX, so that may not be newer than the driver; NVRTC may.
        ("numba cuda-nvvm-impl --gpu A100 --driver 535", "cuda+12.2", {"cuda-nvvm-impl": "12.2.1 cu12"}),
        ("numba nvrtc --gpu A100 --driver 535", "cuda+12.9", {"cuda-nvrtc": "12.9.1 cu12"}),
        # A dependent counts for more than its dependency, whichever is named first.
        ("numpy fitter --cpu", "cpu", {"fitter": "2.0", "numpy": "1.26.4"}),
        ("numpy --gpu A100 --driver 470", "cpu", {"numpy": "2.3.0"}),
        ("numpy --cpu --exclude-newer 2024-06-01", "cpu", {"numpy": "1.26.4"}),
        (f"pytorch {V100} --python 3.9", "cuda+11.1", {"pytorch": "1.9.1 cu111", "python": "3.9.20"}),
    ],
)
def test_the_builds_fit_the_target(solve, command, runtime, expected):
    plan = solve(*command.split())
    assert (plan["runtime"], {name: plan["builds"].get(name) for name in expected}) == (runtime, expected)


def test_the_hosts_overrides_play_no_part(solve, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "11.0")
    monkeypatch.setenv("CONDA_OVERRIDE_GLIBC", "2.12")
    assert solve("cudnn", *H100.split())["builds"]["cudnn"] == "9.20.0.48 cu13"


def test_the_targets_take_the_python_that_conda_chose(solve):
    assert "-python+3.9-" in solve("pytorch=1.9", *V100.split())["targets"][0]
    assert f"-python+{PYTHON}-" in solve("torch", *V100.split())["targets"][0]


@pytest.mark.parametrize("field", ["python+3.9", "PYTHON+3.9"])
def test_a_tag_fixes_the_python_in_either_case(solve, field):
    assert solve("python", "--target", f"linux-x86_64-glibc+2.28-{field}")["builds"]["python"].startswith("3.9.")


def test_a_step_back_is_noted(solve):
    assert solve("torch", *V100.split())["notes"][0].startswith("pytorch 2.10.0 (cu130) has no code for sm+70")


def test_an_optional_library_warns_unless_it_is_asked_for(solve):
    (warning,) = solve("torch", *V100.split())["warnings"]
    assert warning.startswith("NCCL 2.30.0.1 has no code for sm+70") and "several GPUs" in warning
    assert solve("nccl", *V100.split(), code=1)["error"] == "NCCL unsupported on sm+70"


def test_a_cpu_build_of_an_unlisted_package_is_not_silent(solve):
    assert "boost-trees 2.1 is a CPU build" in solve("boost-trees", *H100.split())["warnings"][0]
    assert solve("boost-trees=*=*cuda*", *H100.split())["builds"]["boost-trees"] == "2.0 cu129"


@pytest.fixture
def own(tmp_path, channel, monkeypatch):
    """A channel to fill and publish, which goes before the usual one."""
    monkeypatch.delenv("GPURESOLVE_CHANNEL")
    own = Channel(tmp_path / "own")
    own.flags = ("--channel", str(own.folder), "--channel", channel.url)
    return own


def test_a_gpu_build_that_cannot_be_had_is_not_advised(solve, own):
    own.add("search", "1.0", "cuda130_0", ["cuda-version >=13,<14"])
    own.add("search", "2.0", "cpu_0")
    (warning,) = solve("search", *V100.split(), *own.publish().flags)["warnings"]
    assert warning.startswith("search 2.0 is a CPU build, since search 1.0 (cu130) is not supported on sm+70")


def test_a_cpu_library_under_a_gpu_build_is_not_silent(solve, own):
    own.add("search", "1.0", "cuda129_0", ["libsearch 1.*"])
    own.add("libsearch", "1.0", "cpu_0")
    own.add("libsearch", "2.0", "cuda129_0", ["cuda-version >=12.9,<13"])
    assert "libsearch 1.0 is a CPU build" in solve("search", *H100.split(), *own.publish().flags)["err"]


def test_relaxing_keeps_an_unlisted_package_on_the_gpu(solve):
    assert solve("boost-trees=2.1=cuda129_py_0", *H100.split(), "--relax")["builds"]["boost-trees"] == "2.0 cu129"


def test_a_build_for_both_vendors_may_depend_on_the_number_of_rocm(solve, own, cli):
    own.add("rocm-core", "7.2.4")
    own.add("dynamics", "1.0", depends=["cuda-version >=12.9,<13"])
    own.add("dynamics", "2.0", depends=["cuda-version >=12.9,<13", "rocm-core >=7.2.4,<7.3.0a0"])
    plan = solve("dynamics", *H100.split(), *own.publish().flags, "-o", "pylock.toml")
    assert (plan["runtime"], plan["builds"]["dynamics"]) == ("cuda+12.9", "2.0 cu12")
    assert cli("doctor", "--lock", "pylock.toml", *H100.split()).code == 0


def test_a_known_library_that_the_platform_lacks_is_no_misspelling(solve, own):
    own.add("gpytorch", "1.0")
    for name in ("cupy", "pytorch"):
        refusal = solve(name, *H100.split(), "--channel", str(own.publish().folder), code=1)
        assert refusal["error"] == f"no package named {name} was found"
        assert "do not have it" in refusal["reasons"][0]["message"]


def test_a_package_with_no_cpu_build_says_so_under_cpu(cli):
    result = cli("resolve", "--backend", "conda", "cupy", "--cpu")
    assert "which needs a GPU" in result.err
    assert result.out.startswith("Ignoring GPUs, as asked: cuda+") and "CPU" not in result.out


def test_explain_names_what_stood_against_newer_builds(cli):
    found = cli("explain", "cudnn", "cupy", "cudnn", "--backend", "conda", "--json", *V100.split()).json
    assert found["package"]["version"] == "9.10.2.21"
    assert "machine code for sm+50,60,70" in found["why"][-1]
    assert [cause["message"] for cause in found["rejected"]] == [
        "cuDNN 9.11.0.98 to 9.20.0.48 (cu12, cu13) are not supported on sm+70 (the vendor's floor is sm+75)."
    ]


def test_explain_names_the_dependent_that_holds_a_package_back(cli):
    found = cli("explain", "numpy", "oldstats", "--backend", "conda", "--cpu", "--json").json
    assert found["rejected"][0]["message"] == "numpy 2.3.0 is ruled out, as oldstats 1.0 asked for numpy <2."


def test_offline_uses_the_cached_listing_or_says_that_there_is_none(solve, channel):
    assert "--offline" in solve("numpy", "--cpu", "--offline", code=3)["error"]
    solve("numpy", "--cpu")
    channel.server.clear_log()
    assert solve("numpy", "--cpu", "--offline")["builds"]["numpy"] == "2.3.0"
    assert not channel.server.log


def test_the_first_channel_that_has_a_name_supplies_it(solve, channel, tmp_path):
    own = Channel(tmp_path / "own")
    own.add("zlib", "1.2")
    own.publish()
    assert solve("zlib", "numpy", "--cpu", "--channel", "./own", "--channel", channel.url)["builds"]["zlib"] == "1.2"
    assert solve("zlib", "--cpu", "--channel", channel.url, "--channel", "./own")["builds"]["zlib"] == "1.3"
    assert solve(f"{own.folder.as_uri()}::zlib", "--cpu")["builds"]["zlib"] == "1.2"


def test_a_mirror_stands_for_a_channels_name(solve, channel, monkeypatch):
    monkeypatch.setenv("GPURESOLVE_MIRRORS", f"site={channel.url}")
    assert solve("zlib", "--cpu", "--channel", "site")["builds"] == {"zlib": "1.3"}
