"""Questions about a distribution's library, which every command must answer alike."""

from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.resolver.upgrades import Upgrades
from gpuresolve.rules.libraries import is_runtime_part, key_of
from gpuresolve.rules.loader import Rules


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
