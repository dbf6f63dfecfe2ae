"""Right answers on the real default index, as it stood on one day."""

import pytest

pytestmark = pytest.mark.live

MACHINE = "linux-x86_64-glibc+2.28-python+3.12"


@pytest.mark.parametrize(
    ("asked", "gpu", "wanted"),
    [
        ("torch-stack", "driver+580-sm+90", {"torch": "2.16.0", "torchvision": "0.29.2", "torchaudio": "2.11.1"}),
        ("torch-stack", "driver+580-sm+70", {"torch": "2.10.0", "torchvision": "0.25.0", "torchaudio": "2.10.0"}),
        ("torch-stack", "driver+535-sm+61", {"torch": "2.7.1"}),
        ("torch tensorflow", "driver+580-sm+90", {"torch": "2.10.0", "tensorflow": "2.20.0"}),
        ("jax", "driver+580-sm+70", {"jax-cuda12-plugin": "0.12.1", "nvidia-cudnn-cu12": "9.10.2.21"}),
        ("cutensor", "driver+550-sm+70", {"cutensor-cu12": "2.2.0"}),
    ],
)
def test_real_builds(cli, asked, gpu, wanted):
    result = cli("resolve", *asked.split(), "--target", f"{MACHINE}-{gpu}", "--exclude-newer", "2026-12-24", "--json")
    assert {one["name"]: one["version"] for one in result.json["packages"]}.items() >= wanted.items()


def test_real_refusal(cli):
    result = cli("resolve", "cutensor<1.6.2", "--cuda", "12.1", "--target", f"{MACHINE}-driver+535-sm+80", "--json")
    assert (result.code, result.json["error"]) == (1, "cuTENSOR <1.6.2 unsupported on cuda+12.1")
    summaries = [way["summary"] for way in result.json["ways_out"]]
    assert summaries == ["use CUDA 11", "use cuTENSOR 1.6.2", "relax to cutensor<=1.6.2"]


def resolved(cli, asked, gpu):
    target = f"linux-x86_64-glibc+2.35-python+3.11-{gpu}"
    flags = ("--no-vendor-indexes", "--exclude-newer", "2026-12-24", "--json")
    return cli("resolve", *asked.split(), "--target", target, *flags).json


@pytest.mark.parametrize("asked", ["faster-whisper", "faster-whisper torch", "vllm==0.16.0 torch==2.9.1"])
def test_a_wheel_for_cuda_12_keeps_a_cuda_13_driver_on_cuda_12(cli, asked):
    answer = resolved(cli, asked, "driver+590-sm+89")
    assert answer["runtime"].startswith("cuda+12")
    assert "nvidia-cublas-cu12" in {package["name"] for package in answer["packages"]}


def test_faiss_without_hopper_code_is_refused_with_the_gpus_that_it_covers(cli):
    answer = resolved(cli, "faiss-gpu-cu12==1.13.2", "driver+550-sm+90")
    assert "no code for sm+90 (only sm+70,80)" in answer["reasons"][0]["message"]


def test_auto_gptq_gets_the_torch_that_it_links_with(cli):
    packages = resolved(cli, "auto-gptq==0.7.1", "driver+535-sm+80")["packages"]
    assert {package["name"]: package["version"] for package in packages}["torch"] == "2.2.2"
