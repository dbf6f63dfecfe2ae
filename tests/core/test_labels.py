"""Reading a runtime from version labels, distribution names and addresses."""

import pytest

from gpuresolve.model.build import Runtime

NAMED = {
    "cuda+9.2": ["cu92"],
    "cuda+10.2": ["cupy-cuda102"],
    "cuda+12": ["cu12torch2.8cxx11abiTRUE", "cuda12.cudnn89", "cupy-cuda12x", "legate-cuda-12", "cu12.20260101"],
    "cuda+12.1": ["cu121", "cu121.with.pypi.cudnn", "torch2.4.0cu121", "cu121torch2.4", "cuda12.1"],
    "cuda+13": ["cudf-cu13", "nvidia_cuda_runtime_cu13", "jax-cuda13-plugin"],
    "cuda+13.0": ["pt210cu130", "git1a2b3c4.cu130"],
    "rocm+6.2": ["rocm6.2.4"],
    "rocm+7": ["jax-rocm7-pjrt", "rocm714"],
    "rocm+7.0": ["cupy-rocm-7-0", "rocm700", "git12345678.rocm7.0.0rc20250728"],
    "rocm+7.14": ["rocm7.14", "devrocm7.14.0.dev0"],
    "rocm+10.0": ["git4cff872c.rocm10.0.0"],
    "cpu": ["cpu", "cpu.cxx11.abi", "pt20cpu", "faiss-cpu"],
    "xpu": ["xpu"],
    "None": [None, "", "local", "git4cff872c", "cu2qu", "py-cpuinfo", "cuda-python", "docu12", "cu" + "1" * 5000],
}


@pytest.mark.parametrize("runtime", NAMED)
def test_labels_and_names(runtime):
    assert {label: str(Runtime.from_label(label)) for label in NAMED[runtime]} == dict.fromkeys(NAMED[runtime], runtime)


@pytest.mark.parametrize(
    ("path", "runtime"),
    [
        ("whl/cu121/", "cuda+12.1"),
        ("whl/nightly/rocm6.2.4", "rocm+6.2"),
        ("whl/torch-2.1.0%2Bcpu.html", "cpu"),
        ("whl/cu124/torch2.4/", "cuda+12.4"),
        ("cpu-team/simple", "None"),
        ("rocm/whl-next", "None"),
    ],
)
def test_addresses(path, runtime):
    assert str(Runtime.from_url(f"https://cpu/{path}")) == runtime
