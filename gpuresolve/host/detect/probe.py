"""Gathers the raw facts of a machine, and judges none of them. `host_facts.HostFacts` describes the result.

This file is also sent to cluster nodes, so it needs only Python 3.6 and its standard library. That is why it has its
own short search for the driver's libraries.
"""

import ast
import fnmatch
import glob
import json
import os
import platform
import re
import sys
import threading
from typing import Any

DRIVER_SECONDS = 7.0
PROC_SECONDS = 3.0
#: Starts the line that holds the answer, among whatever a cluster's scripts print.
MARK = "gpuresolve-facts:"

NVML, CUDA = ("nvml.dll", "nvcuda.dll") if os.name == "nt" else ("libnvidia-ml.so.1", "libcuda.so.1")
WSL_LIBRARIES = "/usr/lib/wsl/lib"

_FILES = ("/proc/version", "/proc/sys/kernel/arch", "/proc/sys/kernel/osrelease")
_LIBRARY_FOLDERS = ("/lib/*-linux-gnu", "/usr/lib/*-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")
_STARTING = "starting Python"


class FileTree:
    """The files of this machine, or those under another folder, by their paths on the machine."""

    def __init__(self, root: str) -> None:
        self.root = root.rstrip("/")

    def find(self, *patterns: str) -> "list[str]":
        matches = (sorted(glob.glob(glob.escape(self.root) + pattern)) for pattern in patterns)
        return [path[len(self.root) :] for paths in matches for path in paths]

    def read(self, path: str, limit: int) -> bytes:
        try:
            with open(self.root + path, "rb") as stream:
                return stream.read(limit)
        except OSError:
            return b""

    def text(self, path: str) -> str:
        return self.read(path, 1 << 14).decode(errors="replace").strip()

    def real(self, path: str) -> str:
        real, root = os.path.realpath(self.root + path), os.path.realpath(self.root or "/").rstrip("/")
        return real[len(root) :] if real.startswith(root + "/") else real


def gather(
    root: "str | None", request: "dict[str, list[str]]", script: str, environ: "dict[str, str] | None" = None
) -> "dict[str, Any]":
    """Gather this machine's facts, running `script` to query its driver. With a `root`, only read its files.

    `request` is a result of `vendors.probe_request`. Programs and libraries are looked for by the variables in
    `environ`, by default this process's.
    """
    tree, environ = FileTree(root or ""), dict(os.environ) if environ is None else environ
    search = environ.get("LD_LIBRARY_PATH", "") if root is None else ""
    wanted = re.compile("|".join(map(fnmatch.translate, ["*_VISIBLE_DEVICES", *request["variables"]])))
    variables = {name: value for name, value in os.environ.items() if wanted.match(name)}
    files = [expanded(pattern, variables) for pattern in request["files"]]
    devices = tree.find("/dev/dxg", *request["devices"])
    host_facts: Any = {
        **(running_system() if root is None else folder_system(tree)),
        "variables": variables,
        "files": {path: tree.text(path) for path in tree.find(*_FILES, *files)},
        "pci": pci_devices(tree, request["pci_vendors"]),
        "devices": {path: os.access(tree.root + path, os.R_OK | os.W_OK) for path in devices},
        "nvml": libraries(tree, NVML, search),
        "cuda": libraries(tree, CUDA, search),
    }
    if root is None and (host_facts["nvml"] or host_facts["cuda"]):
        host_facts["answer"] = ask_driver(script, environ)
    if not host_facts.get("answer", {}).get("nvml_gpus"):
        host_facts["module_on_disk"] = module_on_disk(environ) if root is None and host_facts["cuda"] else ""
        read_driver_files(tree, host_facts)
    return dict(host_facts)


def running_system() -> "dict[str, Any]":
    macos = platform.mac_ver()[0] if sys.platform == "darwin" else ""
    return {"live": True, "system": sys.platform, "machine": platform.machine(), "macos": macos, "libc": running_libc()}


def folder_system(tree: FileTree) -> "dict[str, Any]":
    return {"live": False, "system": "linux", "machine": platform.machine(), "macos": "", "libc": libc_under(tree)}


def running_libc() -> str:
    """`glibc 2.36`, `musl 1.2.4`, or nothing."""
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (AttributeError, OSError, ValueError):
        loaders = glob.glob("/lib/ld-musl-*.so.1")
        match = re.search(r"Version (\d[\d.]*)", output_of(loaders[:1])) if loaders else None
        return "musl " + match.group(1) if match else ""


def libc_under(tree: FileTree) -> str:
    for path in tree.find(*(folder + "/libc.so.6" for folder in _LIBRARY_FOLDERS)):
        match = re.search(rb"GNU C Library [^\n]* version (2\.\d+)", tree.read(path, 1 << 25))
        if match:
            return "glibc " + match.group(1).decode()
    return "musl 1.2" if tree.find("/lib/ld-musl-*.so.1", "/etc/alpine-release") else ""


def expanded(pattern: str, variables: "dict[str, str]") -> str:
    """Fill in the variable that a pattern begins with. One that is not set stays, and then matches nothing."""
    first, slash, rest = pattern.partition("/")
    return glob.escape(variables.get(first[1:]) or first) + slash + rest


def pci_devices(tree: FileTree, vendors: "list[str]") -> "list[dict[str, str]]":
    """These vendors' display and compute devices, with the kernel driver that each is bound to."""
    devices = []
    for folder in tree.find("/sys/bus/pci/devices/*"):
        vendor = tree.text(folder + "/vendor")
        if vendor in vendors and tree.text(folder + "/class").startswith(("0x03", "0x12")):
            bound = os.path.lexists(tree.root + folder + "/driver")
            driver = os.path.basename(tree.real(folder + "/driver")) if bound else ""
            device = tree.text(folder + "/device")
            devices.append({"address": os.path.basename(folder), "vendor": vendor, "device": device, "driver": driver})
    return devices


def libraries(tree: FileTree, name: str, search: str) -> "list[dict[str, str]]":
    """Every copy of a library within the loader's reach: on LD_LIBRARY_PATH, in its cache, in its own folders."""
    if os.name == "nt":
        paths = [os.path.join(os.environ.get("SYSTEMROOT", ""), "System32", name)]
        # Drivers that were not installed through Windows' driver store keep NVML beside nvidia-smi.
        paths.append(os.path.join(os.environ.get("PROGRAMW6432", "C:\\"), "NVIDIA Corporation", "NVSMI", name))
    else:
        paths = [os.path.abspath(os.path.join(folder, name)) for folder in (search.split(":") if search else ())]
        # The cache holds each path as plain text that ends in a zero byte.
        before = tree.read("/etc/ld.so.cache", 1 << 24).split(b"/" + name.encode() + b"\0")[:-1]
        paths += [os.fsdecode(text.rpartition(b"\0")[2]) + "/" + name for text in before]
        paths += tree.find(*(folder + "/" + name for folder in (*_LIBRARY_FOLDERS, WSL_LIBRARIES)))
    # Games bring 32-bit copies, which a 64-bit program passes over.
    usable = [path for path in paths if os.path.isfile(tree.root + path) and tree.read(path, 5) != b"\x7fELF\x01"]
    real = [tree.real(path) for path in usable]
    return [{"path": path, "real": real[n]} for n, path in enumerate(usable) if real[n] not in real[:n]]


def ask_driver(script: str, environ: "dict[str, str]") -> "dict[str, Any]":
    """Query the driver in a child process, under a time limit. `busy` names a call that never returned."""
    import subprocess

    names = [NVML, CUDA]
    if os.name == "nt":
        names = [next((file["path"] for file in libraries(FileTree(""), name, "")), name) for name in names]
    command = [sys.executable, "-I", "-S", "-c", script, *names]
    nothing = subprocess.DEVNULL
    child = subprocess.Popen(command, env=environ, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing)
    answer: Any = {"busy": _STARTING}

    def listen() -> None:
        with child:
            for line in child.stdout or ():
                if re.match(rb"\{'(busy|nvml_|cuda_).*\}$", line):
                    for key, value in ast.literal_eval(line.decode()).items():
                        answer[key] = answer.get(key, []) + value if isinstance(value, list) else value
                if answer["busy"] is None:
                    finished.set()
        finished.set()

    # A process that is stuck inside the kernel outlives SIGKILL, so only a daemon thread ever waits for it.
    finished = threading.Event()
    threading.Thread(target=listen, daemon=True).start()
    try:
        in_time = finished.wait(DRIVER_SECONDS)
        # A Python built without ctypes cannot ask, which is no fault of the driver's.
        return {} if in_time and answer["busy"] == _STARTING else dict(answer, hung=not in_time)
    finally:
        child.kill()


def read_driver_files(tree: FileTree, host_facts: "dict[str, Any]") -> None:
    """Read the driver's files in /proc. The kernel module answers these reads itself, so they can hang too."""
    progress: Any = {}

    def read() -> None:
        for path in tree.find("/proc/driver/nvidia/version", "/proc/driver/nvidia/gpus/*/information"):
            progress[path] = None
            progress[path] = tree.text(path)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(PROC_SECONDS)
    for path, text in list(progress.items()):
        if text is None:
            host_facts["stuck_file"] = path
        else:
            host_facts["files"][path] = text


def module_on_disk(environ: "dict[str, str]") -> str:
    """The version of the kernel module that the next boot would load."""
    folders = [folder for folder in os.get_exec_path(environ) if os.path.isabs(folder)]
    environ = dict(environ, PATH=os.pathsep.join([*folders, "/sbin"]))
    match = re.match(r"\d+\.[\d.]+$", output_of(["modinfo", "-F", "version", "nvidia"], environ=environ).strip())
    return match.group() if match else ""


def output_of(command: "list[str]", seconds: float = PROC_SECONDS, environ: "dict[str, str] | None" = None) -> str:
    import subprocess

    try:
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.run(command, env=environ, timeout=seconds, **pipes)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return str(process.stdout.decode(errors="replace"))


def report(request: "dict[str, list[str]]", script: str, finder: "list[str]", files: "list[str]") -> None:
    """On a cluster node, print its facts, the output of the command `finder`, and the sizes of `files`."""
    answer = {
        "node": platform.node(),
        "host_facts": gather(None, request, script),
        "finder": output_of(finder, 120) if finder else "",
        "sizes": {path: os.path.getsize(path) for path in files if os.path.exists(path)},
    }
    print("\n" + MARK + json.dumps(answer))
