"""Real wheels, with NVIDIA's own tool as the oracle."""

import re
import shutil
import subprocess
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from gpuresolve.binary.packages import scan_path as scan

pytestmark = pytest.mark.live
heavy = pytest.mark.heavy


def wheel(session, name, version):
    files = (file for file in session.indexes().files(name) if file.version == version)
    return session.store.fetch(next(f for f in files if re.search(r"linux.*x86_64\.whl", f.filename)).artifact)


@pytest.fixture
def cuobjdump(session):
    with zipfile.ZipFile(wheel(session, "nvidia-cuda-cuobjdump", "13.2.78")) as archive:
        tool = Path(archive.extract(next(name for name in archive.namelist() if name.endswith("bin/cuobjdump"))))
    tool.chmod(0o755)
    return tool


@pytest.mark.parametrize(
    "release",
    [
        "nvidia-nvjpeg-cu12 12.3.3.54",
        "nvidia-nvjpeg-cu12 12.3.5.92",
        "torchvision 0.29.2",
        "jax-cuda13-plugin 0.12.1",
        pytest.param("cutensor-cu12 2.3.0", marks=heavy),
        pytest.param("nvidia-cudnn-cu12 9.11.0.98", marks=heavy),
        pytest.param("nvidia-cublas-cu12 12.8.4.1", marks=heavy),
    ],
)
def test_it_agrees_with_cuobjdump(session, cuobjdump, release):
    path = wheel(session, *release.split())
    reports = [report for report in scan(path, opened=False) if report.sass or report.ptx]
    assert reports
    with zipfile.ZipFile(path) as archive:
        for report in reports:
            command = [cuobjdump, "--list-elf", "--list-ptx", archive.extract(report.path)]
            listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            # cuobjdump leaves the `f` off a family target.
            for suffix, counts in (("cubin", report.sass), ("ptx", report.ptx)):
                ours = Counter(target.removesuffix("f") for target in Counter(counts).elements())
                assert ours == Counter(re.findall(rf"sm_(\d+a?)f?\.{suffix}$", listing, re.MULTILINE)), report.path


def targets_in(reports):
    return {target.removeprefix("gfx") for report in reports for target in report.gfx}


def test_compressed_bundles_of_jax(session):
    expected = "900 906 908 90a 90c 942 950 1010 1011 1012 1030 1031 1032 1033 1034 1035 1036 1100 1101 1102 1103"
    found = targets_in(scan(wheel(session, "jax-rocm7-plugin", "0.10.2")))
    assert found == {*expected.split(), "1150", "1151", "1152", "1153", "1200", "1201"}


@heavy
def test_many_compressed_bundles_in_a_row(session):
    (report,) = (report for report in scan(wheel(session, "jax-rocm7-pjrt", "0.12.0")) if report.gfx)
    assert (set(report.gfx.values()), "gfx1250" in report.gfx, "gfx90c" in report.gfx) == ({45}, True, False)


@heavy
def test_plain_bundles_of_cupy(session):
    reports = [report for report in scan(wheel(session, "cupy-rocm-7-0", "14.2.0")) if report.gfx]
    assert len(reports) == 3
    assert targets_in(reports) == {"908", "90a", "942", "950", "1030", "1100", "1101", "1200", "1201"}


@pytest.mark.parametrize(("package", "bundles"), [("librocrand1", 1), pytest.param("librocsparse0", 111, marks=heavy)])
def test_debians_rocm_libraries(package, bundles):
    fetched = shutil.which("apt-get") and subprocess.run(["apt-get", "download", package], capture_output=True)
    if not fetched or fetched.returncode or not (found := list(Path().glob(f"{package}_5.3*.deb"))):
        pytest.skip("needs Debian 12's package lists")
    subprocess.run(["dpkg-deb", "-x", found[0], "root"], check=True)
    (report,) = scan(Path("root"))
    shutil.rmtree("root")
    expected = ["803", "900:xnack-", "906:xnack-", "908:xnack-", "90a:xnack+", "90a:xnack-", "1030"]
    assert report.gfx == {f"gfx{target}": bundles for target in expected}
    assert "libamdhip64.so.5" in report.needed
