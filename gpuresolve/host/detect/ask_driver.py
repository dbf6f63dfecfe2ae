"""Queries NVML and libcuda. It runs as a program of its own, because a broken driver can hang or crash its caller.

It prints one dictionary a line, as soon as each fact is known. It needs only Python 3.6 and its standard library.
"""

import ctypes
import os
import sys

_STRING = 256
_NVML_NO_PERMISSION = 4
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def emit(**facts: object) -> None:
    os.write(1, ("\n" + ascii(facts) + "\n").encode())


class Library:
    def __init__(self, name: str) -> None:
        emit(busy="loading " + name)
        self.handle = ctypes.CDLL(name)

    def call(self, names: str, *arguments: object) -> int:
        """The status from the first of these functions that the library has."""
        for name in names.split():
            if hasattr(self.handle, name):
                emit(busy=name)
                return int(getattr(self.handle, name)(*arguments))
        return -1

    def number(self, names: str, *arguments: object) -> "int | None":
        value = ctypes.c_int()
        return None if self.call(names, ctypes.byref(value), *arguments) else value.value


def ask_nvml(name: str) -> "tuple[str, list[int | None]]":
    """Returns the driver's version and each GPU's architecture."""
    nvml = Library(name)
    status = nvml.call("nvmlInit_v2 nvmlInitWithFlags nvmlInit", 0)
    emit(nvml_status=status)
    if status:
        return "", []
    driver = ctypes.create_string_buffer(_STRING)
    nvml.call("nvmlSystemGetDriverVersion", driver, _STRING)
    ceiling = nvml.number("nvmlSystemGetCudaDriverVersion_v2 nvmlSystemGetCudaDriverVersion")
    emit(nvml_driver=decoded(driver.value), nvml_cuda=ceiling)
    count = nvml.number("nvmlDeviceGetCount_v2 nvmlDeviceGetCount") or 0
    nvml_gpus = [nvml_gpu(nvml, index) for index in range(count)]
    return decoded(driver.value), [sm for sm in nvml_gpus if sm != 0]


def nvml_gpu(nvml: Library, index: int) -> "int | None":
    """Returns its architecture, or 0 if it cannot be opened."""
    device = ctypes.c_void_p()
    status = nvml.call("nvmlDeviceGetHandleByIndex_v2 nvmlDeviceGetHandleByIndex", index, ctypes.byref(device))
    if status:
        # A scheduler denies access to the GPUs of other jobs.
        if status != _NVML_NO_PERMISSION:
            emit(nvml_lost=status)
        return 0
    name, uuid = ctypes.create_string_buffer(_STRING), ctypes.create_string_buffer(_STRING)
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvml.call("nvmlDeviceGetName", device, name, _STRING)
    nvml.call("nvmlDeviceGetUUID", device, uuid, _STRING)
    nvml.call("nvmlDeviceGetCudaComputeCapability", device, ctypes.byref(major), ctypes.byref(minor))
    sm = major.value * 10 + minor.value or None
    emit(nvml_gpus=[{"name": decoded(name.value), "uuid": decoded(uuid.value), "sm": sm}])
    return sm


def ask_cuda(name: str, driver: str, archs: "list[int | None]") -> None:
    cuda = Library(name)
    file = mapped_file("libcuda.so")
    emit(cuda_file=file, cuda_version=cuda.number("cuDriverGetVersion"))
    # cuInit takes ten times as long as all the rest, so it is called only when it can change the answer: NVML fell
    # short, this libcuda is not the kernel module's own, or only CUDA's order tells which of unlike GPUs are visible.
    own_library = os.name == "nt" or (file or "").endswith(".so." + driver)
    order_matters = len(set(archs)) > 1 and os.environ.get("CUDA_VISIBLE_DEVICES")
    if archs and all(archs) and own_library and not order_matters:
        return
    status = cuda.call("cuInit", 0)
    emit(cuda_status=status)
    for index in range(0 if status else cuda.number("cuDeviceGetCount") or 0):
        device = cuda.number("cuDeviceGet", index)
        product = ctypes.create_string_buffer(_STRING)
        cuda.call("cuDeviceGetName", product, _STRING, device)
        major = cuda.number("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device) or 0
        minor = cuda.number("cuDeviceGetAttribute", _CAPABILITY_MINOR, device) or 0
        emit(cuda_gpus=[{"name": decoded(product.value), "sm": major * 10 + minor or None}])


def mapped_file(prefix: str) -> "str | None":
    """The file that the loader really took, with links followed."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            paths = [line.rstrip("\n").split(None, 5)[-1] for line in maps]
    except OSError:
        return None
    return next((path for path in paths if os.path.basename(path).startswith(prefix)), None)


def decoded(text: bytes) -> str:
    return text.decode(errors="replace")


def main(nvml: str, cuda: str) -> None:
    try:
        driver, archs = ask_nvml(nvml)
    except OSError as error:
        driver, archs = "", []
        emit(nvml_error=str(error))
    try:
        ask_cuda(cuda, driver, archs)
    except OSError as error:
        emit(cuda_error=str(error))
    emit(busy=None)
    # The libraries' exit handlers can take longer than everything above.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
