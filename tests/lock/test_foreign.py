"""Other tools' locks."""

import hashlib
from pathlib import Path

import pytest
import tomli_w

from support import device_code
from support.fleets import BLACKWELL, PASCAL, on, version_in
from support.index import LINUX
from support.linking import library
from support.wheels import make_wheel


def entry(*wheels, **fields):
    name, version = wheels[0].name.split("-")[:2]
    files = [
        {"path": str(path), "hashes": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()}} for path in wheels
    ]
    return {"name": name.replace("_", "-"), "version": version, "wheels": files, **fields}


def small(name, version="1.0", **fields):
    return make_wheel(Path("wheels"), name, version, **fields)


@pytest.fixture
def install(cli):
    def call(packages, *arguments, **top):
        document = {"lock-version": "1.0", "created-by": "another", "packages": packages}
        Path("pylock.toml").write_text(tomli_w.dumps(document | {k.replace("_", "-"): v for k, v in top.items()}))
        return cli("install", "--lock", "pylock.toml", "--json", *arguments)

    return call


def test_markers_extras_and_tags_choose_what_is_installed(install):
    packages = [
        entry(small("a", tag="py3-none-win_amd64", files={"a.py": "__version__ = 'windows'"}), small("a")),
        entry(small("windows-only"), marker="sys_platform == 'win32'"),
        entry(small("plots"), marker="'plots' in extras"),
    ]
    assert [one["name"] for one in install(packages, extras=["plots"]).json["packages"]] == ["a"]
    assert version_in(".venv", "a") == "1.0"
    with_extra = install(packages, "--extra", "plots", "--dry-run", extras=["plots"])
    assert [one["name"] for one in with_extra.json["packages"]] == ["a", "plots"]
    with_two = install(packages, "--extra", "plots,docs", "--dry-run", extras=["plots", "docs"])
    assert with_two.json["packages"] == with_extra.json["packages"]
    assert install(packages, "--group", "dev").json["error"] == "pylock.toml has no group dev; it has none"


def test_its_wheels_give_its_python_away(install):
    packages = [entry(small("a", tag="cp310-cp310-manylinux_2_17_x86_64"))]
    assert "python+3.10" in install(packages, "--dry-run", *on("linux-x86_64-sm+90")).json["targets"][0]
    refused = install(packages, "--python", "3.12", *on("linux-x86_64-sm+90"))
    assert (refused.code, "python+3.12" in refused.json["error"]) == (1, True)


def test_its_gpu_packages_are_judged(install, index):
    packages = [entry(index.add_torch("2.7.1", "cu126", [60, 90]))]
    assert install(packages, "--dry-run", *on(PASCAL)).json["runtime"] == "cuda+12.6"
    refused = install(packages, *on(BLACKWELL))
    assert (refused.code, refused.json["error"]) == (1, "pylock.toml does not run on sm+120")
    assert install(packages, "--dry-run", "--allow", "torch", *on(BLACKWELL)).json["warnings"]


def test_a_cpu_build_is_not_slipped_onto_a_gpu(install, index):
    packages = [entry(index.add_torch("2.7.1", "cpu"))]
    assert "add --cpu" in install(packages, *on(PASCAL)).json["error"]
    assert install(packages, "--dry-run", "--cpu", *on(PASCAL)).json["runtime"] == "cpu"


def test_a_cpu_torch_beside_a_gpu_framework_needs_only_its_own_waiver(install, index):
    cupy = index.add_torch("13.6.0", "cu128", name="cupy-cuda12x")
    packages = [entry(index.add_torch("2.7.1", "cpu")), entry(cupy)]
    assert "add --allow torch to install" in install(packages, *on(PASCAL)).json["error"]
    assert install(packages, "--dry-run", "--allow", "torch", *on(PASCAL)).json["runtime"].startswith("cuda+12")


def test_another_vendors_libraries_pass_when_only_a_package_that_runs_on_the_cpu_brings_them(install, index):
    kernels = library("xgboost/lib/libxgboost.so", fatbin=device_code.fatbin("80 90", "", "12.8"))
    xgboost = entry(small("xgboost", "99", tag=LINUX, files=kernels))
    nccl = entry(small("nvidia-nccl-cu12", "2.27.5", tag=LINUX))
    torch, amd = entry(index.add_torch("2.10.0", "cu128", [90])), on("linux-x86_64-gfx+942")
    codes = [
        install(packages, "--dry-run", *amd).code for packages in ([xgboost, nccl], [nccl], [xgboost, nccl, torch])
    ]
    assert codes == [0, 1, 1]


def test_a_torchvision_for_another_torch_is_refused(install, index):
    packages = [
        entry(index.add_torch("2.10.0", "cu128", [120])),
        entry(index.add_torch("0.26.0", "cu128", name="torchvision")),
    ]
    assert "is built against torch==2.11.*, and the lock has 2.10.0" in install(packages, *on(BLACKWELL)).err


def test_builds_that_clash_are_refused(install, index):
    packages = [
        entry(index.add_torch("2.10.0", "cu128", [120])),
        entry(index.add_torch("2.11.0", "cu130", name="torchaudio")),
        *(entry(small(f"nvidia-cudnn-cu{major}", "9.20.0.48", tag=LINUX)) for major in (12, 13)),
    ]
    reasons = install(packages, *on(BLACKWELL)).json["reasons"]
    assert [reason["code"] for reason in reasons] == ["mixed-builds", "overwritten-files"]


def test_an_extension_for_another_cuda_minor_is_refused_as_doctor_would(install, index):
    torch = entry(index.add_torch("2.10.0", "cu128", [120]))
    vision = entry(index.add_torch("0.25.0", "cu126", [120], name="torchvision"))
    assert "torchvision is built for CUDA 12.6, and torch for CUDA 12.8" in install([torch, vision], *on(BLACKWELL)).err


@pytest.mark.parametrize(
    ("second", "code"),
    [
        (("0.25.0", "cpu", (), "torchvision"), "mixed-builds"),
        (("13.6.0", "cu130", (), "cupy-cuda13x"), "driver-too-old"),
    ],
)
def test_install_refuses_what_doctor_rejects(install, index, cli, second, code):
    *build, name = second
    packages = [entry(index.add_torch("2.10.0", "cu128", [90])), entry(index.add_torch(*build, name=name))]
    target = on("linux-x86_64-driver+570-sm+90")
    assert code in [reason["code"] for reason in install(packages, "--dry-run", *target).json["reasons"]]
    findings = cli("doctor", "--lock", "pylock.toml", "--json", *target).json["findings"]
    assert code in [finding["code"] for finding in findings]
