"""Resolves every distribution that the shipped rules name, on a machine with no GPU, a Mac and a GPU machine."""

import pytest

from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules

TARGETS = {
    "cpu": "linux-x86_64-glibc+2.35-python+3.12",
    "mac": "macos+14.0-arm64-python+3.12",
    "gpu": "linux-x86_64-glibc+2.35-python+3.12-driver+580-sm+90",
}
RULES = Rules(())[LIBRARIES]
#: CPU distributions whose name means the GPU build on a GPU target; test_gpu_names.py has those.
MAPPED = {key for key, library in RULES.items() if library.request and library.distributions.get(key) == "none"}
OWNERS = {name: library for library in RULES.values() for name in library.distributions if name not in MAPPED}
NEUTRAL = [name for name, library in OWNERS.items() if library.distributions[name] == "none"]
EXTRAS = ["and-cuda", "cuda", "cudnn", "libraries"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("version", ["1.10.0", "1.20.1", "1.32.0"])
@pytest.mark.parametrize("name", NEUTRAL)
def test_distribution_that_is_tied_to_no_runtime_comes_alone(index, cli, name, version, target):
    index.add(name, version)
    result = cli("resolve", name, "--target", TARGETS[target], "--json")
    assert result.code == 0, result.err
    assert [(package["name"], package["version"]) for package in result.json["packages"]] == [(name, version)]
    assert (result.json["runtime"], result.json["warnings"]) == ("cpu", [])


@pytest.mark.parametrize("target", TARGETS)
def test_every_distribution_resolves_to_itself_or_is_refused_with_a_reason(index, cli, target):
    """A CPU build or a neutral package never brings a CUDA library, and no name is swapped for its sibling."""
    for name, library in OWNERS.items():
        major = "11" if "cu11" in name else "12" if "cu12" in name else "13"
        index.add(name, f"{major}.0.0" if "{major}" in library.distributions[name] else "9.99.0", extras=EXTRAS)
    index.add("numpy", "1.26.4")
    for name in OWNERS:
        result = cli("resolve", name, "--target", TARGETS[target], "--json")
        assert result.code in (0, 1), result.err
        if result.code == 1:
            assert name not in NEUTRAL and result.json["reasons"], result.err
            continue
        variants = {package["name"]: package["variant"] for package in result.json["packages"]}
        assert name in variants
        if variants[name] == "cpu" or name in NEUTRAL:
            assert not [other for other in variants if other.startswith("nvidia-")], name
