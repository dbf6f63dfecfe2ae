"""Builds generated recipes for real, on a base image made from Debian's packages."""

import os
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.system,
    pytest.mark.skipif(
        not (shutil.which("buildah") and shutil.which("debootstrap") and os.geteuid() == 0),
        reason="needs root, buildah and debootstrap",
    ),
]

BASE = "localhost/base"
TARGET = ("--gpu", "V100", "--driver", "535", "--base-image", BASE, "--glibc", "2.36")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """debootstrap takes minutes, so TEST_ROOTFS may name the result of an earlier run of it."""
    if ready := os.environ.get("TEST_ROOTFS"):
        yield ready
        return
    root = tmp_path_factory.mktemp("system")
    run("debootstrap", "--variant=minbase", "--include=python3,ca-certificates", "bookworm", root)
    # The image must trust whatever this machine trusts, such as a company's proxy.
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/certs/ca-certificates.crt")
    yield root
    shutil.rmtree(root)


@pytest.fixture
def buildah(system, tmp_path, monkeypatch):
    """With a store of its own, in the one driver that needs no mounts. Its cache mounts are under TMPDIR."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def call(*arguments):
        return run(
            "buildah", "--root", tmp_path / "store", "--runroot", tmp_path / "run", "--storage-driver=vfs", *arguments
        )

    container = call("from", "scratch")
    call("add", container, system, "/")
    call("config", "--env", "REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt", container)
    call("commit", "--rm", container, BASE)
    yield call
    shutil.rmtree(tmp_path / "store")


def build(cli, buildah, *arguments, layers=False):
    result = cli("container", *arguments, *TARGET, "-o", "image")
    assert result.code == 0, result.err
    return buildah(
        "bud", "--isolation=chroot", "--pull-never", f"--layers={layers}", "-t", "built", Path("image").absolute()
    )


def inside(buildah, script):
    return buildah("run", "--isolation=chroot", buildah("from", "--pull-never", "built"), "sh", "-c", script)


@pytest.mark.parametrize("arguments", [("--python", "3.11"), ("--backend", "conda")], ids=["pip", "conda"])
def test_cupy_imports_inside_and_nothing_is_left_behind(cli, buildah, arguments):
    build(cli, buildah, "cupy", *arguments)
    script = "python -c 'import cupy; print(cupy.__file__)'; echo $NVIDIA_REQUIRE_CUDA"
    script += "; id -u; find /tmp /mnt ~/.cache /var/cache/gpuresolve -type f; true"
    module, requirement, user = inside(buildah, script).splitlines()
    assert (module.startswith("/opt/env/"), requirement.startswith("cuda>=12.")) == (True, True)
    assert user == "1000"


def test_a_small_change_rebuilds_no_gpu_layer(cli, buildah):
    first = build(cli, buildah, "nvidia-cuda-nvrtc-cu12", "six==1.16.0", "--python", "3.11", layers=True)
    second = build(cli, buildah, "nvidia-cuda-nvrtc-cu12", "six==1.17.0", "--python", "3.11", layers=True)
    assert (first.count("Installed into"), second.count("Installed into")) == (2, 1)
    assert inside(buildah, "python -c 'import six; print(six.__version__)'") == "1.17.0"
