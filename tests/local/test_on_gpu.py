"""On a machine that has a GPU, a CUDA toolkit and cuDNN of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import installs

pytestmark = pytest.mark.gpu

HANDLE = """
import ctypes, json, nvidia.cudnn
cudnn, handle = ctypes.CDLL(nvidia.cudnn.__path__[0] + "/lib/libcudnn.so.9"), ctypes.c_void_p()
status = cudnn.cudnnCreate(ctypes.byref(handle))
rows = [line.split() for line in open("/proc/self/maps")]
print(json.dumps([status, bool(handle), [row[5] for row in rows if len(row) == 6 and int(row[2], 16) == 0]]))
"""
KERNEL = """
#include <cstdio>
#include <cudnn.h>
__global__ void answer(int *out) { *out = 42; }
int main() {
  int *device, host = 0;
  cudnnHandle_t handle;
  cudaMalloc(&device, sizeof host);
  answer<<<1, 1>>>(device);
  cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost);
  printf("%d %d\\n", host, cudnnCreate(&handle));
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(answer CUDA)
add_executable(answer answer.cu)
target_link_libraries(answer cudnn)
"""


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def cudnn(cli, session):
    found = [library for library in session.library_finder().find() if library.soname == "libcudnn.so.9"]
    if not found:
        pytest.skip("needs an installed cuDNN 9")
    result = cli("install", "--local", "only", "--offline", "cudnn")
    assert result.code == 0, result.out + result.err
    return found[0]


def test_cudnn_makes_a_handle_from_the_systems_copy(cudnn):
    status, has_handle, loaded = json.loads(succeed(".venv/bin/python", "-c", HANDLE, env={}))
    assert (status, has_handle) == (0, True)
    own = [file for file in loaded if "libcudnn" in file]
    assert os.path.realpath(cudnn.path) in own
    assert set(own) <= set(map(os.path.realpath, cudnn.files))
    assert len(own) == len(set(own))


@pytest.fixture
def run(cudnn, tmp_path):
    """Runs a script through `gpuresolve run`, with no word of CUDA in the variables that it starts from."""
    installs.write(tmp_path / "answer.cu", KERNEL)
    installs.write(tmp_path / "CMakeLists.txt", PROJECT)
    bare = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA", "LD_", "LIBRARY_"))}
    command = (sys.executable, "-m", "gpuresolve", "run", "--", "sh", "-c")
    return lambda script: succeed(*command, script, env=bare | {"PATH": os.defpath})


def test_run_lets_nvcc_build_a_kernel(run):
    assert run('nvcc -arch="sm_${CUDAARCHS%%;*}" answer.cu -lcudnn && ./a.out') == "42 0\n"


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_run_lets_cmake_build_for_this_gpu(run):
    cmake = shutil.which("cmake")
    assert run(f"{cmake} -B build >&2 && {cmake} --build build >&2 && build/answer") == "42 0\n"
