"""Wheel variants (PEP 825), with the targets as the provider."""

import json
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gpuresolve.resolver.pypi.variants import settle_markers
from support.wheels import make_wheel

VARIANTS = {
    "cuda12.6": {"nvidia": {"cuda_version_lower_bound": ["12.0"], "sm_arch": ["70_real", "80_real", "90_real"]}},
    "cuda13.0": {"nvidia": {"cuda_version_lower_bound": ["13"], "sm_arch": ["80_real", "90_real", "120_real"]}},
    "mi": {"amd": {"gfx_arch": ["gfx90a"]}},
    "xpu": {"intel": {"device_ip": ["12.60.7"]}},
    "null": {},
}
PROVIDERS = {
    "nvidia": {"requires": ["nvidia-variant-provider>=0.0.2"]},
    "amd": {"requires": ["rocm_bootstrap"]},
    "intel": {"requires": ["intel-variant-provider"]},
}
REQUIRES = ['new; "nvidia :: cuda_version_lower_bound :: 13" in variant_properties', 'plain; variant_label == "null"']


def publish(index, *, listed=True, providers=PROVIDERS):
    document = {"default-priorities": {"namespace": ["nvidia", "amd", "intel"]}, "providers": providers}
    for label, properties in VARIANTS.items():
        own = json.dumps(document | {"variants": {label: properties}})
        wheel = make_wheel(index.root, "kernels", "2.0", requires=REQUIRES, info={"variant.json": own})
        index.add_file(wheel.rename(wheel.with_name(f"{wheel.stem}-{label}.whl")), "kernels")
    if listed:
        (index.root / "kernels-2.0-variants.json").write_text(json.dumps(document | {"variants": VARIANTS}))
        index.add_file(index.root / "kernels-2.0-variants.json", "kernels")
    for name, version in (("new", "1"), ("plain", "1")):
        index.add(name, version)


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize(
    ("target", "label", "others"),
    [
        ("driver+580-sm+90", "cuda13.0", ["new"]),
        ("driver+580-sm+86", "cuda13.0", ["new"]),
        ("driver+550-sm+90", "cuda12.6", []),
        ("driver+580-sm+70,90", "cuda12.6", []),
        ("gfx+90a", "mi", []),
        ("linux-x86_64", "null", ["plain"]),
    ],
)
def test_variant_follows_the_target(index, cli, listed, target, label, others):
    publish(index, listed=listed)
    result = cli("resolve", "kernels", "--target", target, "--json", "-o", "pylock.toml")
    assert [package["name"] for package in result.json["packages"]] == ["kernels", *others]
    assert f"kernels-2.0-py3-none-any-{label}.whl" in Path("pylock.toml").read_text()


def test_variant_installs_from_its_lock(index, cli):
    publish(index)
    cli("resolve", "kernels", "--target", "driver+550-sm+90", "-o", "pylock.toml")
    assert cli("install", "--lock", "pylock.toml").code == 0
    (installed,) = Path(".venv").glob("lib/*/site-packages/kernels-2.0.dist-info/variant.json")
    assert list(json.loads(installed.read_text())["variants"]) == ["cuda12.6"]


def test_gpu_target_never_gets_the_null_variant(index, cli):
    publish(index)
    result = cli("resolve", "kernels", "--target", "driver+535-sm+61")
    assert (result.code, "nvidia :: sm_arch" in result.err) == (1, True)


def test_provider_is_known_by_its_plugin_and_not_its_namespace(index, cli):
    publish(index, providers=PROVIDERS | {"nvidia": {"requires": ["somebody-elses-plugin"]}})
    assert cli("resolve", "kernels", "--target", "driver+580-sm+90").code == 1
    assert not [path for path, _ in index.requests if "plugin" in path]


@pytest.mark.parametrize(
    ("marker", "holds"),
    [
        ("'nvidia' in variant_namespaces", True),
        ('"nvidia::sm_arch" in variant_features and os_name != "none"', True),
        ('"nvidia :: sm_arch :: 90_real" not in variant_properties', False),
        ('variant_label != "cu"', False),
        ('"" == variant_label', False),
    ],
)
def test_markers(marker, holds):
    settled = settle_markers(f"a; {marker}", "cu", frozenset({"nvidia::sm_arch::90_real"}))
    assert Requirement(settled).marker.evaluate() is holds
