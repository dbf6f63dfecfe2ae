"""Files that are missing or changed, and packages that others hide."""

import json
import os
import subprocess
import sys

import pytest

from support.linking import Site, add_torch, library, write_files


def test_a_lost_module_is_an_error_only_in_a_gpu_package(site, doctor):
    add_torch(site, "2.10.0", "12.8").add("plain", "1.0", {"plain/a,b.py": "x", "plain/core.py": "x = 1"})
    (site.folder / "plain/core.py").unlink()
    assert "plain/core.py is missing" in doctor().only("damaged-files", "warning")[0]
    (site.folder / "torch/version.py").rename(site.folder / "torch/version.txt")
    assert ("damaged-files", "error") in doctor().kinds


@pytest.mark.parametrize("lost", ["plain/_core.so", "plain.libs/liblinked-1a2b.so.4", "plain/libopened.so"])
def test_a_lost_library_that_the_package_uses_was_not_pruned(site, doctor, lost):
    files = library("plain/_core.so", needs=["liblinked-1a2b.so.4"]) | library("plain.libs/liblinked-1a2b.so.4")
    site.add("plain", "1.0", files | library("plain/libopened.so") | {"plain/__init__.py": 'CDLL("libopened.so")'})
    (site.folder / lost).unlink()
    assert f"{lost} is missing" in doctor().only("damaged-files", "warning")[0]


@pytest.mark.parametrize(
    ("lost", "severity"),
    [("nvvm/lib64/libnvvm.so", "error"), ("bin/ptxas", "warning"), ("nvvm/libdevice/libdevice.10.bc", "warning")],
)
def test_a_lost_tool_of_the_compiler_wheel(site, doctor, lost, severity):
    files = library("nvvm/lib64/libnvvm.so") | {"bin/ptxas": "x", "nvvm/libdevice/libdevice.10.bc": "x"}
    site.add("nvidia-cuda-nvcc-cu12", "12.8.93", {f"nvidia/cuda_nvcc/{path}": data for path, data in files.items()})
    assert doctor().findings == []
    (site.folder / "nvidia/cuda_nvcc" / lost).unlink()
    assert f"{lost} is missing" in doctor().only("damaged-files", severity)[0]


def test_a_change_of_the_same_size_takes_verify(site, doctor):
    site.add("plain", "1.0", {"plain/core.py": "x = 1", "plain/data.bin": "1"})
    write_files(site.folder, {"plain/core.py": "x = 2", "plain/data.bin": "22"})
    assert doctor().findings == []
    message, _ = doctor("driver+580-sm+90", "--verify").only("damaged-files", "warning")
    assert "plain/core.py and plain/data.bin are changed" in message


def test_verify_passes_over_a_file_into_which_micromamba_wrote_the_prefix(site, doctor):
    site.add_conda("icu", "78.3", "h0_0", {"bin/icu-config": "prefix=/env", "lib/data": "edited"})
    record = site.prefix / "conda-meta/icu-78.3-h0_0.json"
    entry = {"path_type": "hardlink", "size_in_bytes": 1, "sha256": "a" * 64}
    paths = [
        entry | {"_path": "bin/icu-config", "sha256_in_prefix": "b" * 64},
        entry | {"_path": "lib/data", "sha256_in_prefix": "a" * 64},
    ]
    record.write_text(json.dumps(json.loads(record.read_text()) | {"paths_data": {"paths_version": 1, "paths": paths}}))
    assert ": lib/data is changed." in doctor("driver+580-sm+90", "--verify").only("damaged-files", "warning")[0]


def test_what_installers_and_images_do_is_no_damage(site, doctor):
    pruned = {"plain/tests/test_a.py": "x", "space/__init__.py": "", "plain/compiled.py": "x"}
    pruned |= library("plain/libunused.so")
    site.add("plain", "1.0", pruned | {"../../../bin/tool.py": "#!python", "cv2/x.py": "1", "plain/wrong.py": "1"})
    site.add("headless", "1.0", {"cv2/x.py": "22"})
    for path in pruned:
        (site.folder / path).unlink()
    write_files(site.folder, {"plain/compiled.pyc": "", "../../../bin/tool.py": "#!/a/python", "plain/wrong.py": "22"})
    os.utime(site.folder / "plain/wrong.py", (1, 1))
    assert doctor().findings == []


@pytest.mark.parametrize("flags", [(), ("--verify",)])
@pytest.mark.parametrize("replace", [os.mkdir, os.mkfifo, lambda path: os.symlink(path, path)])
def test_something_else_in_a_files_place(site, doctor, replace, flags):
    site.add("plain", "1.0", {"plain/__init__.py": "", "plain/core.py": "x = 1"})
    for name in ("__init__.py", "core.py"):
        (site.folder / "plain" / name).unlink()
        replace(site.folder / "plain" / name)
    message, _ = doctor("driver+580-sm+90", *flags).only("damaged-files", "warning")
    assert "plain/__init__.py and plain/core.py are unreadable" in message


@pytest.mark.parametrize(
    ("path", "code", "said"),
    [
        ("torch/version.py", 1, "torch/version.py is unreadable"),
        ("torch/lib", 1, "torch/lib/libtorch.so"),
        ("plain/core.py", 0, "plain/core.py is unreadable"),
        ("plain", 0, "plain/core.py is unreadable"),
        ("torch-2.10.0.dist-info", 0, "this package was not checked"),
        ("torch-2.10.0.dist-info/METADATA", 0, "this package was not checked"),
        ("plain-1.0.dist-info/RECORD", 0, "this package was not checked"),
        ("../../../pyvenv.cfg", 1, "pyvenv.cfg is unreadable"),
        (".", 3, "site-packages: Permission denied"),
        ("../../../bin", 3, "bin: Permission denied"),
    ],
)
def test_what_the_user_may_not_read_is_reported(site, path, code, said):
    add_torch(site, "2.10.0", "12.8").add("plain", "1.0", {"plain/core.py": "x = 1"})
    if path.endswith("bin"):
        # Unlike a virtual environment, a conda prefix need not have a Python.
        (site.prefix / "pyvenv.cfg").unlink()
        (site.prefix / "conda-meta").mkdir()
    # Root reads anything, unless it gives up these capabilities.
    as_user = [] if os.geteuid() else ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]
    command = [*as_user, sys.executable, "-m", "gpuresolve", "doctor", "--prefix", site.prefix, "--json", "--verify"]
    (site.folder / path).chmod(0)
    done = subprocess.run([*command, "--target", "driver+580-sm+90", "--offline"], capture_output=True, text=True)
    (site.folder / path).chmod(0o700)
    assert done.returncode == code and said in done.stdout, done.stdout + done.stderr
    assert ("findings" in json.loads(done.stdout)) == (code != 3)


def test_pythonpath_hides_torch(site, doctor, tmp_path, monkeypatch):
    add_torch(site, "2.10.0", "12.8").add("space", "1.0", {"space/a.py": ""})
    module = add_torch(Site(tmp_path / "module"), "2.1.0", None).folder
    write_files(tmp_path / "harmless", {"space/b.py": "", "mine.py": ""})
    monkeypatch.setenv("PYTHONPATH", f"{site.folder}:{tmp_path}/harmless")
    assert doctor().findings == []
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/harmless:{module}")
    message, fix = doctor().only("shadowed-package")
    assert "torch 2.10.0 (by 2.1.0)" in message and fix == f"export PYTHONPATH={tmp_path}/harmless"


@pytest.mark.parametrize("is_conda", [False, True])
def test_the_users_site_comes_before_a_conda_prefix_but_not_a_venv(site, doctor, tmp_path, monkeypatch, is_conda):
    add_torch(site, "2.10.0", "12.8")
    add_torch(Site(tmp_path / "user"), "2.1.0", None)
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    if is_conda:
        (site.prefix / "pyvenv.cfg").unlink()
        (site.prefix / "conda-meta").mkdir()
        assert doctor().only("shadowed-package")[1] == "export PYTHONNOUSERSITE=1"
        monkeypatch.setenv("PYTHONNOUSERSITE", "1")
    assert doctor().findings == []


def test_an_edited_version_file_is_read_again(site, doctor):
    add_torch(site, "2.10.0", "12.8")
    assert doctor("driver+550-sm+90").findings == []
    version = site.folder / "torch/version.py"
    version.write_text(version.read_text().replace("12.8", "13.0").replace("cu128", "cu130") + "\n")
    assert ("driver-too-old", "error") in doctor("driver+550-sm+90").kinds


def test_a_damaged_record_still_shows_overwritten_files(site, doctor):
    site.add("cupy-cuda11x", "13.0.0", {"cupy/core.py": "1"}).add("cupy-cuda12x", "13.0.0", {"cupy/core.py": "22"})
    with (site.folder / "cupy_cuda11x-13.0.0.dist-info/RECORD").open("a") as record:
        record.write(f'"{"x" * 200_000}\na\0b.py,,1\n')
    assert ("overwritten-files", "error") in doctor().kinds
