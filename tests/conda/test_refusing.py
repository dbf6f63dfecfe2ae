"""Refusals, and that their ways out work."""

import shlex

import pytest
from packaging.version import Version

from gpuresolve.compat.incompatibilities import WrongRuntime
from gpuresolve.model.build import Runtime
from gpuresolve.resolver.conda.incompatibilities import without_redundant
from gpuresolve.resolver.wording import Exclusion
from support.conda import Channel

CASES = {
    "cutensor==2.5.* --gpu H100 --driver 580 --cuda 12.1": (
        "cuTENSOR ==2.5.* unsupported on cuda+12.1",
        "cuTENSOR 2.5.0.2 is built for CUDA 13 only.",
        ["use CUDA 13", "use cuTENSOR 2.6.0.4"],
    ),
    "cutensor=2.6 --gpu V100 --driver 580": (
        "cuTENSOR =2.6 unsupported on sm+70",
        "cuTENSOR 2.6.0.4 (cu12) has no code for sm+70 (only sm+75,80,86,90,100,120).",
        ["use cuTENSOR 1.7.0.1"],
    ),
    "cutensor<1.6.2 --gpu A100 --driver 580": (
        "no usable release of cuTENSOR <1.6.2",
        "The channels (CHANNEL; linux-64) have cuTENSOR 1.7.0.1, 2.5.0.2 and 2.6.0.4.",
        ["use cuTENSOR 1.7.0.1"],
    ),
    "cudnn --gpu V100 --driver 580 --cuda 12.5": (
        "no usable release of CUDA 12.5",
        "The channels (CHANNEL; linux-64) have CUDA 12.1, 12.2 and 12.9.",
        ["use CUDA 12.9"],
    ),
    "cudnn --gpu A100 --driver 470": (
        "cuDNN unsupported on driver+470",
        "cuDNN 9.20.0.48 (cu13) needs driver 580 or newer for CUDA 13; the target has 470 (CUDA 11.4).",
        ["update the driver to 525"],
    ),
    "cudnn --gpu A100 --driver 580 --glibc 2.17": (
        "cuDNN unsupported on glibc+2.17",
        "cuDNN 9.10.2.21 to 9.20.0.48 (cu12, cu13) need glibc 2.28; the target has 2.17.",
        ["use a system or image with glibc 2.28"],
    ),
    "torch==2.13.0 --gpu H100 --driver 580": (
        "pytorch ==2.13.0 unsupported on sm+90",
        "pytorch 2.13.0 is built for the CPU only.",
        ["use torch 2.10.0", "relax to torch==2.10.0", "run on the CPU"],
    ),
    "torch --gpu MI250": (
        "pytorch unsupported on gfx+90a",
        "pytorch 1.9.1 to 2.10.0 are built for CUDA only.",
        ["run on the CPU"],
    ),
    "jax --gpu A100 --driver 580 --python 3.9": (
        "jax unsupported on python+3.9",
        "jaxlib 0.9.0 (cu129) has no build for Python 3.9.",
        ["use Python 3."],
    ),
    "cutensor=2.5 jax --gpu H100 --driver 580": (
        "no one runtime suits jax and cutensor",
        "You asked for jax, which is built for CUDA 12 only.",
        ["use cuTENSOR 2.6.0.4"],
    ),
    "oldstats numpy>=2 --cpu": (
        "oldstats and numpy disagree about numpy",
        "You asked for numpy>=2.",
        ["use numpy 1.26.4"],
    ),
}


@pytest.mark.parametrize("command", CASES)
def test_the_cause_is_named_and_each_way_out_solves(solve, cli, channel, command):
    headline, reason, ways = CASES[command]
    reason = reason.replace("CHANNEL", channel.url)
    refusal = solve(*command.split(), code=1)
    assert (refusal["error"], refusal["reasons"][0]["message"]) == (headline, reason)
    assert len(refusal["err"].splitlines()) <= 10
    for expected, way in zip(ways, refusal["ways_out"], strict=False):
        assert way["summary"].startswith(expected)
        assert cli(*shlex.split(way["command"])[1:]).code == 0
    assert len(refusal["ways_out"]) >= len(ways)


def test_the_solvers_tree_is_only_for_verbose(solve):
    command = ("oldstats", "numpy>=2", "--cpu")
    assert "└─" not in solve(*command, code=1)["err"]
    assert "└─" in solve(*command, "--verbose", code=1)["err"]


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("nunpy", 1, "no package named nunpy was found; did you mean numpy?"),
        ("numpy=3", 1, "no usable release of numpy =3"),
        ("numpy=2.3 --exclude-newer 2024-06-01", 1, "is later than --exclude-newer"),
        ("numpy --target musl+1.2", 1, "conda packages unsupported on musl+1.2"),
        ("numpy>=>2", 2, "is not a conda spec"),
        ("environment.yml", 2, "write -r environment.yml"),
        ("numpy[fast]", 2, "conda packages have no extras"),
        ("numpy --channel ./nowhere", 2, "is not a conda channel"),
    ],
)
def test_what_cannot_be_had_is_named(solve, command, code, words):
    assert words in solve("--cpu", *command.split(), code=code)["err"]


def test_a_channel_that_does_not_answer_is_a_fault_without_its_credentials(solve, channel):
    address = channel.url.replace("//", "//user:secret@").replace("/main", "/t/tk-hidden/gone")
    failure = solve("numpy", "--cpu", "--channel", address, code=3)
    assert failure["error"].startswith("cannot read the channel http://127.0.0.1")
    assert "secret" not in failure["err"] and "tk-hidden" not in failure["err"]


def test_builds_for_another_vendor_are_a_cause_only_on_their_own():
    def wrong_runtime(built_for, wanted):
        return Exclusion(
            "md", "md", Version("1"), built_for, WrongRuntime(Runtime.parse(built_for), Runtime.parse(wanted))
        )

    for_amd, too_new = wrong_runtime("rocm+7.2", "cuda+12"), wrong_runtime("cuda+13", "cuda+12")
    assert without_redundant([for_amd, too_new]) == [too_new]
    assert without_redundant([for_amd]) == [for_amd]


def test_a_constrains_entry_on_a_requested_package_is_named(cli, tmp_path):
    channel = Channel(tmp_path / "channel")
    channel.add("frames", "3", constrains=["jit >=2"])
    channel.add("jit", "1")
    channel.add("jit", "2")
    url = channel.publish().folder.as_uri()
    refusal = cli("resolve", "frames", "jit=1", "--cpu", "--backend", "conda", "--channel", url, "--json").json
    assert refusal["error"] == "frames and jit disagree about jit"
    assert {reason["message"] for reason in refusal["reasons"]} == {"You asked for jit=1.", "frames 3 needs jit >=2."}


@pytest.mark.parametrize(
    ("options", "release"), [("--gpu A100", "2.9.0 (cu129) has"), ("--cpu", "2.8.0 and 2.10.0 (cpu) have")]
)
def test_python_is_blamed_when_the_right_build_is_for_another(cli, tmp_path, options, release):
    channel = Channel(tmp_path / "channel")
    channel.add("cuda-version", "12.9", subdir="noarch")
    for minor in (11, 12):
        channel.add("python", f"3.{minor}.0")
    gpu, cpu = ("3.11", "3.12") if "gpu" in options else ("3.12", "3.11")
    channel.add(
        "pytorch", "2.9.0", "cuda129_0", [f"python {gpu}.*", "cuda-version 12.9.*"], code=("cuda+12.9", ("80",))
    )
    channel.add("pytorch", "2.8.0", "cpu_0", [f"python {cpu}.*"])
    channel.add("pytorch", "2.10.0", "cpu_0", [f"python {cpu}.*"])
    url = channel.publish().folder.as_uri()
    conda = ("--backend", "conda", "--channel", url, "--python", "3.12", "--json")
    refusal = cli("resolve", "pytorch", *options.split(), *conda).json
    assert refusal["error"] == "pytorch unsupported on python+3.12"
    assert f"pytorch {release} no build for Python 3.12." in [reason["message"] for reason in refusal["reasons"]]


def test_a_missing_build_is_told_by_every_runtime_on_offer(cli, channel):
    refused = cli("resolve", "pytorch=*=cuda99*", "--backend", "conda", "--gpu", "H100", "--driver", "580")
    assert "is on offer only as cpu, cu111, cu121 and cu130." in refused.err


def test_the_nearest_python_to_the_one_in_a_spec_is_offered(cli, tmp_path):
    channel = Channel(tmp_path / "channel")
    for minor in (9, 11, 13):
        channel.add("python", f"3.{minor}.0")
    for minor in (9, 11):
        channel.add("app", "1", f"py3{minor}", [f"python 3.{minor}.*"])
    conda = ("--backend", "conda", "--channel", channel.publish().folder.as_uri(), "--json")
    refusal = cli("resolve", "python=3.13", "app", "--cpu", *conda).json
    assert "use Python 3.11" in [way["summary"] for way in refusal["ways_out"]]


def test_pips_name_for_a_package_leads_to_condas(cli, tmp_path):
    channel = Channel(tmp_path / "channel")
    channel.add("py-opencv", "4.10")
    conda = ("--backend", "conda", "--channel", channel.publish().folder.as_uri(), "--json")
    refusal = cli("resolve", "opencv-python=4.10", "--cpu", *conda).json
    assert refusal["reasons"][0]["message"] == "conda calls it py-opencv."
    assert refusal["ways_out"][0]["command"].startswith("gpuresolve resolve py-opencv=4.10 ")


def test_a_later_cutoff_is_a_way_out(solve):
    refusal = solve("numpy>2", "--cpu", "--exclude-newer", "2025-01-01", code=1)
    assert "allow later releases" in [way["summary"] for way in refusal["ways_out"]]


@pytest.mark.parametrize(
    "specs", ["python=3.12 stats frames", "frames stats python=3.12", "stats frames --python 3.12"]
)
def test_a_package_with_no_build_for_the_requested_python_is_blamed_alone(cli, tmp_path, specs):
    channel = Channel(tmp_path / "channel")
    for minor in (10, 12):
        channel.add("python", f"3.{minor}.0")
    channel.add("stats", "2", "py312_0", ["python 3.12.*"])
    channel.add("frames", "1", "py310_0", ["python 3.10.*"])
    url = channel.publish().folder.as_uri()
    refusal = cli("resolve", *specs.split(), "--cpu", "--backend", "conda", "--channel", url, "--json").json
    assert refusal["error"] == "frames unsupported on python+3.12"
    assert refusal["reasons"][-1]["message"] == "frames 1 has no build for Python 3.12."
