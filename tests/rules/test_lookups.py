"""Questions about distributions and sonames, which every command must answer alike."""

from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.resolver.upgrades import Upgrades
from gpuresolve.rules.libraries import is_runtime_part, key_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.sonames import linked_major


def test_a_sites_rule_takes_over_a_distribution():
    Path("site.toml").write_text('[library.ours]\ntitle = "Ours"\nsource = "site"\ndistributions = { xgboost = "" }')
    assert key_of("XGBoost", Rules([Path("site.toml")])) == "ours"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("nvidia-cublas", True), ("nvidia-cuda-crt", True), ("nvidia-ml-py", False), ("xgboost", False), ("torch", False)],
)
def test_what_comes_and_goes_with_a_runtime(rules, name, expected):
    assert is_runtime_part(name, rules) == expected


def test_upgrading_a_framework_leaves_a_standalone_library_locked(rules):
    locked = dict.fromkeys(["torch", "torchvision", "nvidia-cublas-cu12", "xgboost"], Version("1"))
    request = Upgrades(Settings(upgrade_package=("torch",)), rules).applied_to(Request((), (), preferred=locked))
    assert list(request.preferred) == ["xgboost"]


def test_upgrading_a_stack_frees_the_members_of_the_stacks_in_it():
    Path("site.toml").write_text('[stack.lab]\nrequires = ["jax-stack", "einops"]')
    locked = dict.fromkeys(["jax", "optax", "einops", "pandas"], Version("1"))
    upgrades = Upgrades(Settings(upgrade_package=("lab",)), Rules([Path("site.toml")]))
    assert list(upgrades.applied_to(Request((), (), preferred=locked)).preferred) == ["pandas"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("libcudart.so.11.0 libcusolver.so.10", "cuda+11"),
        ("libcufft.so.11 libcusparse.so.12", "cuda+12"),
        ("libcudart-5a077122.so.12.0.107", "cuda+12"),
        ("cudart64_110.dll", "cuda+11"),
        ("libcublas.so.29", "cuda+29"),
        ("libcudart.so.12 libcublas.so.13", "None"),
        ("libcurand.so.10 libcudnn.so.9 libc.so.6", "None"),
    ],
)
def test_the_major_that_sonames_tell(rules, names, expected):
    assert str(linked_major(names.split(), rules)) == expected
