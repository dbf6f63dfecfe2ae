"""Make-believe GPU machines: their /proc, /sys and /etc as a folder, and driver libraries that really load."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpuresolve.host.detect.host_facts import gather_host_facts
from gpuresolve.host.targets import SCHEDULERS

# One source serves as both libraries. The FAKE_* variables steer it, and a list of GPUs is "name=sm;name=sm;".
DRIVER_SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int number(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static int start(const char *name) {
    const char *how = getenv(name) ? getenv(name) : "0";
    FILE *log = fopen(getenv("FAKE_LOG"), "a");
    fprintf(log, "%s\n", name);
    fclose(log);
    puts("drivers print too");
    fflush(stdout);
    if (!strcmp(how, "hang")) sleep(60);
    if (!strcmp(how, "crash")) _exit(139);
    return atoi(how);
}

/* Gives one GPU of a list, and returns how many there are. */
static int gpu(const char *list, long index, char *name, int *sm) {
    const char *rest = getenv(list);
    char this_name[256];
    int this_sm, used, count = 0;
    for (; rest && sscanf(rest, "%255[^=]=%d;%n", this_name, &this_sm, &used) == 2; rest += used) {
        if (count++ == index) {
            strcpy(name, this_name);
            *sm = this_sm;
        }
    }
    return count;
}

int cuDriverGetVersion(int *version) { *version = number("FAKE_CUDA"); return 0; }
int cuInit(int flags) { return start("FAKE_CU_INIT"); }
int cuDeviceGetCount(int *count) { *count = gpu("FAKE_CUDA_GPUS", -1, 0, 0); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { int sm; gpu("FAKE_CUDA_GPUS", device, name, &sm); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    char name[256];
    int sm;
    gpu("FAKE_CUDA_GPUS", device, name, &sm);
    *value = which == 75 ? sm / 10 : sm % 10;
    return 0;
}

int nvmlInit_v2(void) { return start("FAKE_NVML_INIT"); }
int nvmlSystemGetDriverVersion(char *text, int size) { strcpy(text, getenv("FAKE_DRIVER")); return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return cuDriverGetVersion(version); }
int nvmlDeviceGetCount_v2(int *count) { *count = gpu("FAKE_GPUS", -1, 0, 0); return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, long *device) {
    *device = index + 1;
    return index ? number("FAKE_LOST") : 0;
}
int nvmlDeviceGetName(long device, char *name, int size) { int sm; gpu("FAKE_GPUS", device - 1, name, &sm); return 0; }
int nvmlDeviceGetUUID(long device, char *text, int size) { sprintf(text, "GPU-%lda", device - 1); return 0; }
int nvmlDeviceGetCudaComputeCapability(long device, int *major, int *minor) {
    char name[256];
    int sm;
    gpu("FAKE_GPUS", device - 1, name, &sm);
    *major = sm / 10;
    *minor = sm % 10;
    return 0;
}
"""


class Machine:
    """Build one up, then pass `root` to `detect --root`, or call `boot()` to make it the machine under test."""

    def __init__(self, folder: Path, monkeypatch, library: Path):
        self.root, self._folder, self._monkeypatch, self._library = folder / "root", folder, monkeypatch, library
        self._search: list[Path] = []
        self.root.mkdir(parents=True)
        for name in [name for name in os.environ if "_DEVICE" in name or name in ("ROCM_PATH", "LD_LIBRARY_PATH")]:
            monkeypatch.delenv(name)
        self.set(FAKE_LOG=folder / "calls")

    def set(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, str(value))
        return self

    def write(self, path, text=""):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return self

    def kernel_module(self, version, *models):
        self.write("/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {version}  Tue\n")
        for n, model in enumerate(models):
            lines = f"Model: \t\t {model}\nGPU UUID: \t GPU-{n}a\nDevice Minor: \t {n}\nGPU Excluded:\t No\n"
            self.write(f"/proc/driver/nvidia/gpus/0000:0{n}:00.0/information", lines)
        return self

    def pci(self, vendor, device, driver=None, kind="0x030200"):
        folder = f"/sys/bus/pci/devices/0000:{device[-2:]}:00.0"
        self.write(f"{folder}/vendor", vendor).write(f"{folder}/device", device).write(f"{folder}/class", kind)
        if driver:
            (self.root / folder[1:] / "driver").symlink_to(f"../../drivers/{driver}")
        return self

    def kfd(self, *versions):
        """A processor's node, then one for each `gfx_target_version`."""
        for n, version in enumerate((0, *versions)):
            values = {"simd_count": 96 if n else 0, "gfx_target_version": version, "drm_render_minor": n and 127 + n}
            lines = "".join(f"{name} {value}\n" for name, value in (values | {"unique_id": n and 0xA0 + n}).items())
            self.write(f"/sys/devices/virtual/kfd/kfd/topology/nodes/{n}/properties", lines)
        return self.write("/dev/kfd")

    def libraries(self, folder, version, names=("libcuda", "libnvidia-ml")):
        """Put driver libraries on the loader's path, after those that are already there."""
        place = self._folder / folder
        place.mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copy(self._library, place / f"{name}.so.{version}")
            (place / f"{name}.so.1").symlink_to(f"{name}.so.{version}")
        self._search.append(place)
        return self.set(LD_LIBRARY_PATH=":".join(map(str, self._search)))

    def driver(self, version, cuda, gpus, names=("libcuda", "libnvidia-ml")):
        """A working driver for `gpus`, which maps names to architectures."""
        listed = "".join(f"{name}={sm};" for name, sm in gpus.items())
        self.set(FAKE_DRIVER=version, FAKE_CUDA=cuda, FAKE_GPUS=listed, FAKE_CUDA_GPUS=listed)
        return self.kernel_module(version, *gpus).libraries("lib", version, names)

    def boot(self):
        """From now on this machine's files are the folder's. The libraries are loaded for real."""

        def host_facts(root, request, environ=None):
            files = gather_host_facts(root or self.root, request)
            return (
                files
                if root
                else replace(
                    gather_host_facts(None, request, environ), files=files.files, pci=files.pci, devices=files.devices
                )
            )

        self._monkeypatch.setattr("gpuresolve.host.detect.machine.gather_host_facts", host_facts)
        return self

    @property
    def calls(self):
        """Which of the libraries were started."""
        log = self._folder / "calls"
        return log.read_text().split() if log.exists() else []


@pytest.fixture(scope="session")
def driver_library(tmp_path_factory):
    file = tmp_path_factory.mktemp("driver") / "driver.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", file], input=DRIVER_SOURCE, text=True, check=True)
    return file


def path_without_schedulers(tmp_path_factory):
    """PATH, in which a folder that holds a scheduler is replaced by links to its other programs."""
    folders = os.get_exec_path()
    for place, folder in enumerate(folders):
        if any(shutil.which(name, path=folder) for name in SCHEDULERS):
            folders[place] = str(tmp_path_factory.mktemp("bin"))
            for name in set(os.listdir(folder)) - set(SCHEDULERS):
                Path(folders[place], name).symlink_to(Path(folder, name))
    return os.pathsep.join(folders)


@pytest.fixture
def machine(tmp_path, monkeypatch, driver_library, tmp_path_factory):
    """A machine with nothing in it yet, no local installs and no scheduler."""
    monkeypatch.setenv("GPURESOLVE_LOCAL", "never")
    monkeypatch.setenv("PATH", path_without_schedulers(tmp_path_factory))
    return Machine(tmp_path / "machine", monkeypatch, driver_library)


def add_program(monkeypatch, name, script):
    """Put a shell script first on PATH."""
    file = Path("programs", name).absolute()
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    monkeypatch.setenv("PATH", f"{file.parent}{os.pathsep}{os.environ['PATH']}")
    return file
