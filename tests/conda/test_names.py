"""Where conda's names and pip's differ."""

import shlex

import pytest

from support.conda import Channel


@pytest.fixture
def onnx(tmp_path, monkeypatch):
    channel = Channel(tmp_path / "onnx")
    channel.add_python()
    channel.add("cuda-version", "12.9", subdir="noarch")
    channel.add_module("onnxruntime", "1.26.0", "py_0_cpu")
    channel.add_module("onnxruntime", "1.26.0", "py_200_cuda", ["cuda-version >=12.9,<13"], build_number=200)
    channel.add_module("whisper", "1", depends=["onnxruntime"])
    channel.add_module("detector", "1", depends=["onnxruntime * *cuda*"])
    monkeypatch.setenv("GPURESOLVE_CHANNEL", channel.publish().folder.as_uri())


@pytest.mark.parametrize(
    ("words", "gpu", "variant"),
    [
        ("onnxruntime", "H100", "cpu"),
        ("whisper", "H100", "cpu"),
        ("whisper", "MI250X", "cpu"),
        ("whisper onnxruntime-gpu", "H100", "cu12"),
        ("onnxruntime=*=*cuda*", "H100", "cu12"),
        ("detector", "H100", "cu12"),
    ],
)
def test_onnxruntime_is_the_cpu_build_unless_the_gpu_one_is_wanted(onnx, solve, words, gpu, variant):
    assert solve(*words.split(), "--gpu", gpu)["builds"]["onnxruntime"] == f"1.26.0 {variant}"


def test_plain_onnxruntime_does_not_make_a_plan_for_the_cpu(onnx, cli):
    assert cli("resolve", "whisper", "--backend", "conda", "--gpu", "H100").out.startswith("Packages for ")


@pytest.mark.parametrize(
    ("words", "wheels"),
    [("pytorch", ["torch"]), ("pytorch=2.10 numpy>=2", ["torch==2.10.*", "numpy>=2"]), ("pytorch zlib", None)],
)
def test_wheels_are_offered_under_their_own_names(index, solve, words, wheels):
    for name in ("pytorch", "zlib", "numpy"):
        index.add(name, "2.10.0")
    index.add_torch("2.10.0", "rocm7.1", ["90a"], folder="simple")
    ways_out = solve(*words.split(), "--gpu", "MI250X", code=1)["ways_out"]
    commands = [shlex.split(way_out["command"]) for way_out in ways_out if way_out["summary"] == "use wheels"]
    assert [command[2 : command.index("--gpu")] for command in commands] == ([wheels] if wheels else [])
