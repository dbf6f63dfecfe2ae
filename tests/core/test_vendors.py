"""A third GPU vendor takes one row in the table of vendors and the files in `acme/`, with no other edit.

The tests add those to a copy of the package, and run its command line.
"""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

import gpuresolve
from support.conda import Channel
from support.device_code import cuda_library, elf
from support.index import LINUX
from support.linking import Site, system_library, write_files

ROW = """\
    "acme": VendorNames(
        title="Acme",
        maker="acmecorp",
        label_pattern="acme",
        release_example="4.1",
        arch_field="npu",
        arch_prefix="npu",
        arch_pattern=r"\\d\\d",
        arch_examples=("20", "30"),
        conda_markers=("acme-version",),
        conda_build_pattern=r"acme(\\d)",
    ),
"""
SYSTEM = "linux-x86_64-glibc+2.28-python+3.12"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root, copy = Path(gpuresolve.__file__).parent.parent, tmp_path_factory.mktemp("checkout")
    for folder in ("gpuresolve", "variants"):
        shutil.copytree(root / folder, copy / folder)
    (copy / "index").symlink_to(root / "index")
    shutil.copytree(Path(__file__).with_name("acme"), copy, dirs_exist_ok=True)
    table = copy / "gpuresolve/model/vendors.py"
    table.write_text(table.read_text().replace("    ),\n}\n", f"    ),\n{ROW}}}\n", 1))
    return copy, {}


@pytest.fixture(autouse=True)
def with_acme(checkout, isolated, monkeypatch):
    """While a test runs, `import gpuresolve` gives the copy. Its modules are kept from one test to the next."""

    def swap_modules(modules):
        names = [name for name in sys.modules if name.partition(".")[0] == "gpuresolve"]
        removed = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return removed

    folder, copied_modules = checkout
    monkeypatch.syspath_prepend(folder)
    original_modules = swap_modules(copied_modules)
    yield
    copied_modules.update(swap_modules(original_modules))


@pytest.fixture
def cli(cli, monkeypatch):
    monkeypatch.setitem(cli.__globals__, "run", importlib.import_module("gpuresolve.cli.main").run)
    return cli


def acme_library(code):
    return elf({".acme_code": f"ACME {code}".encode()})


@pytest.fixture
def published(index):
    """Nothing but their binaries says which GPUs the Acme wheels run on."""
    index.add("tensors", "2.0+cu126", tag=LINUX, files={"tensors/libtensors.so": cuda_library("80", toolkit="12.6")})
    index.add("tensors", "2.0+acme4.1", tag=LINUX, files={"tensors/libtensors.so": acme_library("4.1 30 40")})
    index.add("tensors", "1.0+acme3.2", tag=LINUX, files={"tensors/libtensors.so": acme_library("3.2 20 30")})


def test_its_tag_is_parsed_and_written(cli, published):
    result = cli("resolve", "tensors", "--json", "--target", f"npu+30,20-acme+3.2-{SYSTEM}")
    assert result.json["targets"] == [f"{SYSTEM}-acme+3.2-npu+20,30"]
    assert "npu should be like 20 or 20,30" in cli("resolve", "tensors", "--target", f"{SYSTEM}-npu+x").err


def test_its_binaries_are_scanned(cli):
    Path("lib").mkdir()
    Path("lib/libwide.so").write_bytes(acme_library("4.1 20 30 40"))
    Path("lib/kernels.npu").write_text("ACME 4.1 30 30 40")
    scanned = cli("scan", "lib", "--json").json
    assert [file["archs"] for file in scanned["files"]] == [{"30": 2, "40": 1}, {"20": 1, "30": 1, "40": 1}]
    assert scanned["coverage"] == [scanned["coverage"][0] | {"runtime": "acme+4.1", "archs": ["30", "40"]}]
    assert "lib covers architectures 30 40" in cli("scan", "lib").out


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        ([f"{SYSTEM}-npu+30"], "2.0+acme4.1"),
        ([f"{SYSTEM}-npu+20"], "1.0+acme3.2"),
        ([SYSTEM, "--gpu", "Acme Anvil"], "2.0+acme4.1"),
        ([f"{SYSTEM}-driver+560-sm+80"], "2.0+cu126"),
    ],
)
def test_the_newest_build_that_runs_is_chosen(cli, published, flags, version):
    result = cli("resolve", "tensors", "--json", "--target", *flags)
    assert [package["version"] for package in result.json["packages"]] == [version]
    assert result.json["runtime"] == version.partition("+")[2].replace("acme", "acme+").replace("cu126", "cuda+12.6")
    assert result.json["warnings"] == []


def test_a_wrong_architecture_is_refused_with_the_vendors_workaround(cli, published):
    result = cli("resolve", "tensors", "--target", f"{SYSTEM}-npu+31")
    assert result.code == 1
    assert "no code for npu+31" in result.err
    assert "run in npu30 mode" in result.err


def test_a_lock_replays_only_where_its_builds_run(cli, published):
    assert cli("resolve", "tensors", "--target", f"{SYSTEM}-npu+30", "-o", "pylock.toml").code == 0

    def replay(gpus):
        return cli("install", "-r", "pylock.toml", "--dry-run", "--prefix", "env", "--target", f"{SYSTEM}-{gpus}")

    assert "2.0+acme4.1" in replay("npu+30").out
    assert f"acme+4.1 for {SYSTEM}-npu+40" in replay("npu+40").out
    for gpus in ("npu+20", "driver+560-sm+80"):
        refused = replay(gpus)
        assert refused.code == 1
        assert f"was made for npu+30, the target has {gpus.rpartition('-')[2]}" in refused.err


def test_its_builds_are_not_used_without_a_gpu(cli, published):
    for flags in ([SYSTEM], [f"{SYSTEM}-npu+30", "--cpu"]):
        result = cli("resolve", "tensors==1.0", "--target", *flags)
        assert result.code == 1
        assert "built for Acme 3 only" in result.err


def install_toolkit(prefix):
    system_library(prefix / "lib", "libacmert.so.4", "4.1.2")
    write_files(prefix, {"VERSION": "4.1.2", "bin/acmecc": ""})


def test_its_gpus_and_toolkit_are_detected_under_a_root(cli):
    write_files(Path("root/sys/class/acme"), {"card0/arch": "30\n", "card1/arch": "40\n"})
    install_toolkit(Path("root/opt/acme"))
    detected = cli("detect", "--root", "root", "--json").json
    assert detected["tag"].endswith("-acme+4.1-npu+30,40")
    assert [gpu["arch"] for gpu in detected["gpus"]] == ["npu30", "npu40"]
    local = [(library["name"], library["version"], library["path"]) for library in detected["local"]]
    assert local == [("acme", "4.1.2", "/opt/acme"), ("acmert", "4.1.2", "/opt/acme/lib/libacmert.so.4")]


def test_its_toolkit_stands_in_for_a_download_and_sets_variables(cli, index, monkeypatch):
    install_toolkit(Path("sdk"))
    monkeypatch.setenv("ACME_HOME", str(Path("sdk").resolve()))
    flags = ("--target", f"{SYSTEM}-npu+30,40", "--local", "prefer")
    (package,) = cli("resolve", "acme-runtime", "--json", *flags).json["packages"]
    assert (package["version"], package["source"]) == ("4.1.2+local", "local")
    assert "export ACME_TARGETS=npu30,npu40;" in cli("env", "--shell", "sh", *flags[:2]).out


def test_its_flag_variable_and_setting_fix_the_runtime(cli, published, monkeypatch):
    def runtime(*flags):
        return cli("resolve", "tensors", "--json", "--target", f"{SYSTEM}-npu+30", *flags).json.get("runtime")

    assert (runtime(), runtime("--acme", "3.2")) == ("acme+4.1", "acme+3.2")
    Path("gpuresolve.toml").write_text('acme = "3.2"')
    assert runtime() == "acme+3.2"
    monkeypatch.setenv("GPURESOLVE_ACME", "4.1")
    assert runtime() == "acme+4.1"
    assert "only one of --cuda, --rocm, --acme and --cpu" in cli("resolve", "tensors", "--acme", "4", "--cpu").err


def test_a_way_out_names_its_flag(cli, published):
    result = cli("resolve", "tensors==1.0", "--target", f"{SYSTEM}-npu+30", "--acme", "4.1")
    assert result.code == 1
    assert "--acme 3.2" in result.err


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        (["npu+30"], ("2.0", "acme+4.1")),
        (["npu+20"], ("1.0", "acme+3.2")),
        (["npu+30", "--acme", "3.2"], ("1.0", "acme+3.2")),
    ],
)
def test_conda_solves_with_its_virtual_package_and_marker(cli, tmp_path, monkeypatch, flags, chosen):
    channel = Channel(tmp_path / "channel")
    for version, release, oldest_gpu in (("2.0", "4.1", "30"), ("1.0", "3.2", "20")):
        channel.add("acme-version", release)
        channel.add("tensors", version, f"acme{release[0]}_0", [f"acme-version {release}.*", f"__acme >={oldest_gpu}"])
    monkeypatch.setenv("GPURESOLVE_CHANNEL", channel.publish().folder.as_uri())
    gpu, *flags = flags
    plan = cli("resolve", "tensors", "--backend", "conda", "--json", "--target", f"{SYSTEM}-{gpu}", *flags).json
    versions = {package["name"]: package["version"] for package in plan["packages"]}
    assert (versions["tensors"], plan["runtime"]) == chosen


def test_its_wheel_variants_are_ranked():
    variants = importlib.import_module("gpuresolve.resolver.pypi.variants")
    target = importlib.import_module("gpuresolve.rules.tags").parse_target(f"{SYSTEM}-npu+30", None)
    document = {"variants": {arch: {"acmecorp": {"npu": [arch]}} for arch in ("20", "30")}}
    unfit, fit = (variants.judge_variant(label, document, [target]) for label in ("20", "30"))
    assert (unfit.unsupported, fit.unsupported, str(fit.build.runtime)) == ("acmecorp :: npu", None, "acme")


def test_doctor_judges_an_installed_build(cli):
    Site(Path("env").resolve()).add("tensors", "2.0+acme4.1", {"tensors/libtensors.so": acme_library("4.1 30 40")})

    def findings(gpu):
        result = cli("doctor", "--prefix", "env", "--json", "--target", f"{SYSTEM}-{gpu}")
        return result.code, [(finding["code"], finding["message"]) for finding in result.json["findings"]]

    assert findings("npu+30") == (0, [])
    exit_code, [(code, message)] = findings("npu+20")
    assert (exit_code, code) == (1, "arch-unsupported")
    assert "no code for npu+20 (only npu+30,40)" in message


def test_a_container_gets_its_base_image_and_that_images_runtime(cli, published, monkeypatch):
    monkeypatch.setattr("gpuresolve.commands.bundle.tool._requirements", list)
    assert cli("container", "tensors", "--target", f"{SYSTEM}-npu+30", "-o", "image").code == 0
    recipe = next(Path("image").glob("*file")).read_text()
    assert "acme/sdk:4.1-ubuntu24.04" in recipe
    assert "glibc+2.39-python+3.12-acme+4.1-npu+30" in recipe


def test_its_rules_pass_the_check():
    check = importlib.import_module("gpuresolve.rules.check")
    assert list(check.rule_mistakes(check.Rules())) == []


def test_a_warning_does_not_stop_a_resolve_on_one_of_its_machines(cli, published, monkeypatch):
    write_files(Path("root/sys/class/acme"), {"card0/arch": "20"})
    machine = importlib.import_module("gpuresolve.host.detect.machine")
    gather = machine.gather_host_facts
    monkeypatch.setattr(machine, "gather_host_facts", lambda _, *arguments: gather(Path("root"), *arguments))
    result = cli("resolve", "tensors", "--json", "--local", "never")
    assert result.json["runtime"] == "acme+3.2"
    assert "npu20 is at the end of its life" in result.err
