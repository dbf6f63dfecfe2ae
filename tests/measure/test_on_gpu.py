"""The scanner and the fit rule together must predict exactly which kernels a real GPU launches."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.fetch.library_builds import measure_files

pytestmark = pytest.mark.gpu

KERNEL = """
__global__ void answer(int *out) { *out = 42; }
extern "C" int launch() {
    int *out, value = 0;
    if (cudaError_t error = cudaMalloc(&out, sizeof value)) return -error;
    answer<<<1, 1>>>(out);
    if (cudaError_t error = cudaGetLastError()) return error;
    cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
    return value == 42 ? 0 : -1;
}
"""
NO_IMAGE_FOR_DEVICE = 209
SPREAD = [
    *(f"sm_{sm}" for sm in ("75", "80", "86", "89", "90", "90a", "100", "100a", "100f", "120")),
    *(f"compute_{sm}" for sm in ("75", "80", "89", "90", "90a", "100", "100f")),
    "sm_80 sm_100",
    "sm_80 compute_80",
    "sm_80 compute_100",
    "sm_75 sm_90a sm_120 compute_120",
]


def compiled(codes):
    Path("kernel.cu").write_text(KERNEL)
    targets = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]
    subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", *targets, "-o", "kernel.so", "kernel.cu"], check=True)
    return Path("kernel.so").absolute()


@pytest.mark.parametrize("codes", SPREAD)
def test_a_kernel_launches_if_and_only_if_it_fits(codes, session):
    library = compiled(codes.split())
    build = measure_files([library], None, session.rules)
    assert [f"sm_{code}" for code in build.sass] + [f"compute_{code}" for code in build.ptx] == codes.split()
    script = f"import ctypes; print(ctypes.CDLL({str(library)!r}).launch())"
    status = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    reasons = incompatibilities_of(build, session.detector.host_target(), session.rules)
    print(codes, status, [reason.code for reason in reasons])
    assert status == (NO_IMAGE_FOR_DEVICE if reasons else 0)
