"""`doctor --fix`, and the fixes that plain `doctor` solves, against an index on loopback."""

import pickle
import shlex
import sys

import click
import pytest

from gpuresolve import api
from gpuresolve.cli.doctor import command
from gpuresolve.doctor.fixes import DOCTOR_SETTINGS
from support.device_code import cuda_library
from support.index import LINUX, torch_files
from support.linking import add_torch, library

TARGET = ("--target", "driver+580-sm+120")


def publish(index, site, name, version, files=None, *, installed=False, **fields):
    files = files or {f"{name.replace('-', '_')}/__init__.py": f"version = {version!r}\n"}
    index.add(name, version, files=files, tag=LINUX, **fields)
    if installed:
        site.add(name, version, files, requires=fields.get("requires", ()))
        (site.folder / f"{name.replace('-', '_')}-{version}.dist-info/WHEEL").write_text(f"Tag: {LINUX}\n")


@pytest.fixture
def old_torch(index, site):
    """torch 2.6 has no code for sm+120. Nor has 2.7; 2.8 and 2.9 have."""
    for minor in (6, 7, 8, 9):
        torch, vision, is_old = f"2.{minor}.0", f"0.{minor + 15}.0", minor == 6
        files = torch_files("torch", torch, "cu128", (90, 120) if minor > 7 else (90,))
        publish(index, site, "torch", torch, files, installed=is_old)
        files = torch_files("torchvision", vision, "cu128")
        publish(index, site, "torchvision", vision, files, requires=[f"torch=={torch}"], installed=is_old)


@pytest.fixture
def fix(cli, site):
    return lambda *flags: cli("doctor", "--prefix", site.prefix, *TARGET, "--fix", *flags)


def versions(site):
    return sorted(info.name.removesuffix(".dist-info") for info in site.folder.glob("*.dist-info"))


def test_packages_move_together_and_no_further_than_they_must(old_torch, index, site, fix):
    publish(index, site, "bystander", "1.0", installed=True)
    publish(index, site, "bystander", "2.0")
    result = fix("--yes")
    assert result.code == 0, result
    assert "2.6.0 (cu128) -> 2.8.0 (cu128)" in result.out and "No problems" in result.out
    assert versions(site) == ["bystander-1.0", "torch-2.8.0", "torchvision-0.23.0"]


def test_nothing_changes_without_consent(old_torch, site, fix, monkeypatch):
    before = versions(site)
    unasked, dry = fix(), fix("--dry-run", "--json")
    assert unasked.code == 2 and "--yes" in unasked.err and "torchvision" in unasked.out
    assert (dry.code, dry.json["repair"]["applied"]) == (1, False)
    assert [step["name"] for step in dry.json["repair"]["steps"]] == ["torch", "torchvision"]
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(click, "confirm", lambda *_, **__: False)
    assert fix().code == 1 and versions(site) == before


def test_a_findings_own_fix_works(old_torch, site, doctor, cli):
    (finding,) = doctor(TARGET[1]).findings
    assert finding["solved"] and cli(*shlex.split(finding["fix"])[1:]).code == 0
    assert versions(site) == ["torch-2.8.0", "torchvision-0.23.0"]


def test_a_package_that_forbids_the_move_is_not_broken(old_torch, index, site, fix):
    publish(index, site, "pinner", "1.0", requires=["torch<2.7"], installed=True)
    before, result = versions(site), fix("--yes")
    assert (result.code, versions(site)) == (1, before)
    assert "No change of packages here mends it" in result.out


def test_the_extension_moves_rather_than_its_framework(index, site, fix):
    publish(index, site, "torch", "2.8.0", torch_files("torch", "2.8.0", "cu128", (120,)), installed=True)
    publish(index, site, "torch", "2.9.0", torch_files("torch", "2.9.0", "cu128", (120,)))
    for vision, torch in (("0.23.0", "2.8.0"), ("0.24.0", "2.9.0")):
        files, requires = torch_files("torchvision", vision, "cu128"), [f"torch=={torch}"]
        publish(index, site, "torchvision", vision, files, requires=requires, installed=vision == "0.24.0")
    assert fix("--yes").code == 0
    assert versions(site) == ["torch-2.8.0", "torchvision-0.23.0"]


def test_another_build_of_the_same_release_replaces_a_cpu_build(index, site, fix):
    site.add("torch", "2.8.0", torch_files("torch", "2.8.0", "cpu"))
    for version in ("2.8.0", "2.9.0"):
        publish(index, site, "torch", version, torch_files("torch", version, "cu128", (120,)))
    assert fix("--yes").code == 0
    assert "2.8.0+cu128" in (site.folder / "torch/version.py").read_text()


def test_a_wheel_whose_tag_understates_glibc_is_not_installed_again(index, site, fix, doctor):
    def add(version, glibc, **options):
        files = library("nvidia/curand/lib/libcurand.so.10", needs=[f"libc.so.6@GLIBC_{glibc}"])
        publish(index, site, "nvidia-curand-cu12", version, files, **options)

    add("10.3.99.2", "2.34", installed=True)
    assert doctor("glibc+2.28-driver+580-sm+90").findings[0]["fix"].startswith("gpuresolve container ")
    add("10.3.99.1", "2.17")
    assert fix("--yes", "--glibc", "2.28", "--cache-dir", "fresh").code == 0
    assert versions(site) == ["nvidia_curand_cu12-10.3.99.1"]


def test_it_says_whose_dependency_it_removes_and_what_it_leaves(index, site, fix, tmp_path, monkeypatch):
    publish(index, site, "torch", "2.8.0", torch_files("torch", "2.8.0", "cu128", (120,)), installed=True)
    for major in (12, 13):
        files = library("nvidia/nccl/lib/libnccl.so.2", mark=str(major))
        publish(index, site, f"nvidia-nccl-cu{major}", "2.99.1", files, installed=True)
    publish(index, site, "booster", "1.0", requires=["nvidia-nccl-cu13"], installed=True)
    (tmp_path / "booster.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = fix("--yes")
    assert result.code == 0, result
    assert "a dependency of booster 1.0" in result.out
    assert "unset PYTHONPATH" in result.out.partition("Left for you to do:")[2]
    assert versions(site) == ["booster-1.0", "nvidia_nccl_cu12-2.99.1", "torch-2.8.0"]


def test_what_can_be_mended_is_although_something_else_cannot(index, site, fix):
    site.add("torch", "2.8.0", torch_files("torch", "2.8.0", "cpu"))
    publish(index, site, "plain", "1.0", installed=True)
    publish(index, site, "plain", "2.0")
    (site.folder / "plain/__init__.py").unlink()
    result = fix("--yes", "--json")
    assert [finding["code"] for finding in result.json["findings"]] == ["cpu-build"] and result.code == 1
    assert (site.folder / "plain/__init__.py").read_text() == "version = '1.0'\n"


def test_a_healthy_environment_asks_no_index(index, site, doctor, fix):
    publish(index, site, "torch", "2.8.0", torch_files("torch", "2.8.0", "cu128", (90, 120)), installed=True)
    assert (doctor().code, fix().code, index.requests) == (0, 0, [])


def test_without_a_network_a_fix_is_not_called_checked(old_torch, index, doctor, fix):
    index.faults["/simple"] = iter([503] * 99)
    report = doctor(TARGET[1])
    assert report.findings[0]["solved"] is False and "could not be checked" in report.json["warnings"][0]
    assert len(index.requests) <= 2
    assert fix("--yes", "--retries", "0").code == 3


def test_solving_runs_nothing_of_the_environment(old_torch, site, doctor, fix, tmp_path):
    (site.folder / "witness.pth").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n")
    assert doctor(TARGET[1]).findings[0]["solved"] and fix("--dry-run").code == 1
    assert not (tmp_path / "ran").exists()


def test_solving_builds_no_source(index, site, doctor, tmp_path):
    site.add("torch", "2.8.0", torch_files("torch", "2.8.0", "cpu"))
    publish(index, site, "torch", "2.8.0", torch_files("torch", "2.8.0", "cu128", (90,)), requires=["built"])
    (tmp_path / "built-1.0.tar.gz").write_bytes(b"never opened")
    index.add_file(tmp_path / "built-1.0.tar.gz", "built")
    assert doctor().findings[0]["fix"].startswith("# No change")
    assert not any(path.endswith(".tar.gz") for path, _ in index.requests)


def test_an_interrupted_install_is_undone_first(old_torch, site, fix):
    (site.prefix / ".gpuresolve-work-1").mkdir()
    (site.prefix / ".gpuresolve-work-1/journal.json").write_text('{"format": 2, "moves": [], "files": []}')
    result = fix("--yes", "--json")
    assert [finding["code"] for finding in result.json["repair"]["mends"]] == [
        "interrupted-install",
        "arch-unsupported",
    ]
    assert result.code == 0 and not list(site.prefix.glob(".gpuresolve-work-*"))


def test_a_repair_is_dropped_if_the_environment_changed_meanwhile(old_torch, site):
    settings = api.Settings.load(prefix=site.prefix, target=TARGET[1])
    declined = api.repair(approve=lambda _: False, settings=settings)
    assert pickle.loads(pickle.dumps(declined)) == declined and declined.after is None
    with pytest.raises(api.Fault, match="changed while"):
        api.repair(approve=lambda _: bool(site.add("newcomer", "1.0")), settings=settings)


@pytest.mark.parametrize("flags", [["--yes"], ["--fix", "--under", "."], ["--fix", "--prefix", "a", "--prefix", "b"]])
def test_bad_usage(cli, flags):
    assert cli("doctor", *flags).code == 2


def test_an_allowed_package_is_left_alone(old_torch, site, fix):
    assert fix("--yes", "--allow", "torch").code == 0
    assert versions(site) == ["torch-2.6.0", "torchvision-0.21.0"]


def test_the_environments_python_counts_not_the_targets(old_torch, site, cli):
    result = cli("doctor", "--prefix", site.prefix, "--target", "python+3.9-driver+580-sm+120", "--fix", "--yes")
    assert result.code == 0, result


def test_the_repair_command_passes_on_exactly_doctors_flags():
    flags = {parameter.name for parameter in command.params} & vars(api.Settings()).keys()
    # --name has become --prefix by the time that a command is written.
    assert flags - {"dry_run", "env_name"} == set(DOCTOR_SETTINGS)


def test_a_wheel_that_was_renamed_to_manylinux_is_found_again(index, site, fix):
    publish(index, site, "plain", "1.0", installed=True)
    (site.folder / "plain-1.0.dist-info/WHEEL").write_text("Tag: py3-none-linux_x86_64\n")
    (site.folder / "plain/__init__.py").unlink()
    assert "No problems" in fix("--yes").out


def test_jax_gets_the_plug_in_of_its_own_release(index, site, cli):
    for version in ("0.6.2", "0.6.3"):
        requires = [f"jaxlib=={version}", f"jax-cuda12-plugin=={version}; extra == 'cuda12'"]
        publish(index, site, "jax", version, requires=requires, extras=["cuda12"], installed=version == "0.6.2")
        publish(index, site, "jaxlib", version, installed=version == "0.6.2")
        publish(index, site, "jax-cuda12-plugin", version)
    result = cli("doctor", "--prefix", site.prefix, "--target", "driver+580-sm+90", "--fix", "--dry-run", "--json")
    assert [(step["name"], step["new"][:5]) for step in result.json["repair"]["steps"]] == [
        ("jax-cuda12-plugin", "0.6.2")
    ]


def test_a_second_framework_follows_the_cuda_of_the_first(site, doctor, remedies):
    add_torch(site, "2.10.0", "12.8")
    site.add("jaxlib", "0.9.2").add("jax-cuda13-plugin", "0.9.2", library("jax_cuda13_plugin/_versions.so"))
    doctor().only("missing-library")
    assert remedies == [api.Remedy(replace=("jax-cuda13-plugin",), keep=("torch",), either=True)]


def test_an_nvrtc_that_is_too_new_for_openmm_steps_back(index, site, cli):
    for version in ("12.2.140", "12.9.86"):
        files = library("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", mark=version)
        publish(index, site, "nvidia-cuda-nvrtc-cu12", version, files, installed=version == "12.9.86")
    publish(index, site, "openmm", "8.3.0", requires=["openmm-cuda-12; extra == 'cuda12'"], installed=True)
    files = {"libOpenMMCUDA.so": cuda_library("80", toolkit="12.0")}
    publish(index, site, "openmm-cuda-12", "8.3.0", files, requires=["nvidia-cuda-nvrtc-cu12"], installed=True)
    result = cli("doctor", "--prefix", site.prefix, "--target", "driver+535-sm+80", "--fix", "--yes")
    assert result.code == 0, result
    assert versions(site) == ["nvidia_cuda_nvrtc_cu12-12.2.140", "openmm-8.3.0", "openmm_cuda_12-8.3.0"]
