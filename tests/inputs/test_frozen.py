"""`--retarget`."""

import pytest
from packaging.requirements import Requirement

from gpuresolve.model.settings import Settings
from gpuresolve.requirements.entries import Entry
from gpuresolve.requirements.frozen import is_frozen_gpu_pin, retarget_entries

RETARGET = Settings(retarget=True)


@pytest.mark.parametrize(
    ("frozen", "expected"),
    [
        ("torch==2.7.0+cu118 triton==3.3.0 nvidia-cudnn-cu11==9.1.0.70 numpy==2.1.0", "torch==2.7.0 numpy==2.1.0"),
        ("torch==2.14.1 cuda-toolkit==13.0.3 nvidia-cublas==13.1.0.3 cuda-bindings==13.0.3", "torch==2.14.1"),
        ("torch[device-gfx942]==2.9.1+rocm7.10.0 rocm==7.10.0 rocm-sdk-device-gfx942==7.10.0", "torch==2.9.1"),
        ("torch==2.5.1+cpu nvidia-ml-py==12.560.30 tool==1+mine", "torch==2.5.1 nvidia-ml-py==12.560.30 tool==1+mine"),
        ("torch==2.1.0 torch_scatter==2.1.2+pt21cu118", "torch==2.1.0 torch_scatter==2.1.2"),
        ("cupy-cuda11x==13.3.0 nvidia-cublas-cu11==11.11.3.6", "cupy==13.3.0"),
        ("jax==0.6.0 jax-cuda12-plugin==0.6.0 jax-cuda12-pjrt==0.6.0", "jax==0.6.0"),
        ("jax[cuda12]==0.6.0", "jax==0.6.0"),
        ("cudf-cu11==25.2.0 libcudf-cu11==25.2.0 pylibcudf-cu11==25.2.0", "cudf==25.2.0"),
        ("nvidia-cudnn-cu11==9.1.0.70 nvidia-cublas-cu11==11.11.3.6", "cudnn==9.1.0.70 cublas"),
        ("torch>=2 nvidia-cudnn-cu12>=9 onnxruntime==1.20.0", "torch>=2 nvidia-cudnn-cu12>=9 onnxruntime==1.20.0"),
    ],
)
def test_versions_stay_and_builds_go(rules, frozen, expected):
    entries, notes, _ = retarget_entries([Entry(Requirement(text)) for text in frozen.split()], rules)
    requirements = [entry.requirement for entry in entries]
    assert list(dict.fromkeys(map(str, requirements))) == expected.split()
    for changed in set(frozen.split()) - set(expected.split()):
        assert changed in " ".join(notes)
    assert retarget_entries(entries, rules)[1] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torch==2.7.0+cu118", True),
        ("nvidia-nccl-cu12==2.26.2", True),
        ("cupy-cuda11x==13.3.0", True),
        ("torch==2.7.0", False),
        ("nvidia-nccl-cu12", False),
        ("cudnn==9.1.0.70", False),
        ("numpy==2.1.0", False),
    ],
)
def test_frozen_gpu_pins(rules, text, expected):
    assert is_frozen_gpu_pin(Requirement(text), rules) == expected


def test_a_file_loses_its_machines_indexes_urls_paths_and_hashes(read_text):
    lines = [
        "--index-url https://me:s3cret@a.test/whl/cu118",
        "--extra-index-url https://b.test/simple",
        "torch @ https://a.test/whl/cu118/torch-2.7.0%2Bcu118-cp311-cp311-linux_x86_64.whl",
        f"torchvision==0.22.0 --hash=sha256:{'a' * 64}",
        f"numpy==2.1.0 --hash=sha256:{'b' * 64}",
        "certifi @ file:///no/such/certifi_1700000000/work",
        "six @ file:///no/such/six-1.16.0-py3-none-any.whl",
    ]
    parsed = read_text("\n".join(lines), settings=RETARGET)
    kept = ["torch==2.7.0", "torchvision==0.22.0", "numpy==2.1.0", "certifi", "six==1.16.0"]
    assert list(map(str, parsed.requirements)) == kept
    assert (parsed.direct, list(parsed.hashes)) == ({}, ["numpy"])
    assert parsed.settings == {"extra_index_url": ("https://b.test/simple",)}
    assert parsed.notes[-1] == "dropped the index https://a.test/whl/cu118, which serves one runtime"
    assert len(parsed.notes) == 6


def test_constraints_are_retargeted_too(read, write):
    pins = write("pins.txt", "torch==2.7.0+cu118\nnvidia-cudnn-cu11==9.1.0.70")
    assert list(map(str, read("torch", constraints=[pins], settings=RETARGET).constraints)) == ["torch==2.7.0"]
