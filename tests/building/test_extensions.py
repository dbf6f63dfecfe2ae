"""Extensions are built against the plan's torch, for the targets' GPUs."""

from pathlib import Path

import pytest

from support.index import LINUX
from support.projects import calls, make_project, make_sdist
from support.wheels import metadata

GPUS = ("--gpu", "V100", "--gpu", "H100", "--driver", "535")
PROJECT = '[project]\nname = "ext"\nversion = "1"'
SETUP = """
import torch, ninja
seen.update(torch=torch.__version__, archs=os.environ["TORCH_CUDA_ARCH_LIST"])
"""


@pytest.fixture(autouse=True)
def torches(index):
    """The newest has no code for a V100."""
    for name in ("ninja", "packaging", "wheel"):
        index.add(name, "1")
    index.add_torch("2.30.0", "cu126", [70, 80, 90])
    index.add_torch("2.31.0", "cu126", [70, 80, 90])
    index.add_torch("2.32.0", "cu128", [80, 90])


@pytest.mark.parametrize("tools", [[], ["torch>=2.32"]], ids=["undeclared", "declared"])
def test_the_chosen_torch_and_the_targets_archs(install, links, installed_json, monkeypatch, tools):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    make_sdist(links, "ext", "1", tools=tools, files={"setup.py": SETUP}, pkg_info=metadata("ext", "1"))
    assert "building ext 1 against torch 2.31.0 for sm_70, sm_90" in install("ext", *GPUS).err
    assert installed_json("ext/seen.json") == {"torch": "2.31.0+cu126", "archs": "7.0;9.0"}


def test_an_installed_torch_is_built_against_and_another_torch_means_another_build(install, links, installed_json):
    make_sdist(links, "ext", "1", tag=LINUX, files={"setup.py": SETUP}, pkg_info=metadata("ext", "1", ["torch"]))
    install("torch==2.30.0", *GPUS)
    install("ext", *GPUS)
    assert installed_json("ext/seen.json")["torch"] == "2.30.0+cu126"
    install("ext", "torch==2.31.0", *GPUS)
    assert installed_json("ext/seen.json")["torch"] == "2.31.0+cu126"
    install("torch==2.30.0", *GPUS)
    assert installed_json("ext/seen.json")["torch"] == "2.30.0+cu126"
    assert calls() == ["ext wheel"] * 2


def test_metadata_that_needs_torch_gets_the_one_asked_for(cli, links):
    make_project(Path("ext"), "ext", "1", files={"setup.py": "import torch\nspec['version'] = torch.__version__[:6]"})
    plan = cli("resolve", "ext @ ./ext", "torch<2.31", *GPUS, "--json").json
    assert {package["name"]: package["version"] for package in plan["packages"]} == {"ext": "2.30.0", "torch": "2.30.0"}


def test_a_bundle_carries_an_extension_without_compiling_it(cli, links):
    make_sdist(links, "ext", "1", files={"setup.py": SETUP, "k.cu": ""}, pkg_info=metadata("ext", "1"))
    result = cli("prefetch", "ext", *GPUS, "-o", "bundle")
    assert result.code == 0, result.err
    assert [path.name for path in Path("bundle").rglob("ext-*")] == ["ext-1.tar.gz"]
    assert "ext wheel" not in calls()


def test_a_new_torch_never_swaps_a_folders_extension_for_its_namesake(cli, install, index, evaluate):
    index.add("ext", "9", files={"ext/__init__.py": "VALUE = 'somebody else'"})
    make_project(Path("ext"), "ext", "1", tag=LINUX, files={"setup.py": SETUP, "pyproject.toml": PROJECT})
    install("./ext", "torch==2.30.0", *GPUS)
    cli("install", "--prefix", "env", "torch==2.31.0", *GPUS)
    assert evaluate("ext") == 1
