"""What was released keeps working: commands, flags, and the API's functions, classes, arguments and field order."""

import json
from pathlib import Path

import pytest

import gpuresolve
from gpuresolve import api
from support import surface


@pytest.fixture(params=sorted(Path(__file__).with_name("surfaces").glob("*.json")), ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def test_every_command_still_accepts_its_flags(released):
    current = surface.commands()
    for command, parameters in released["commands"].items():
        for name, traits in parameters.items():
            assert set(traits) <= set(current[command].get(name, ())), f"{command} {name}"
        for name in current[command].keys() - parameters.keys():
            assert "optional" in current[command][name], f"{command} {name}"


def test_every_call_still_binds_the_same_arguments(released):
    """A dataclass's constructor lists its fields, so this also holds their order."""
    current = surface.signatures()
    for function, parameters in released["signatures"].items():
        before, now = ([name.rstrip("=") for name in names] for names in (parameters, current[function]))
        positional = [name for name in before if not name.startswith("*")]
        assert now[: len(positional)] == positional, function
        assert {name.lstrip("*") for name in before} <= {name.lstrip("*") for name in now}, function
        required = {name for name in current[function] if not name.endswith("=") and not name.startswith(("**", "."))}
        assert required <= set(parameters), function


def test_every_class_still_has_its_attributes(released):
    for name, attributes in released["attributes"].items():
        kind = getattr(api, name)
        assert set(attributes) <= {*dir(kind), *surface.fields_of(kind)}, name


def test_every_type_in_a_result_is_exported():
    reached = surface.result_types()
    assert {api.Plan, api.Package, api.Build, api.Runtime} <= reached
    assert reached - set(surface.classes().values()) == set()


def test_the_command_line_prints_the_version_of_the_package(cli):
    assert cli("--version").out == f"gpuresolve {gpuresolve.__version__}\n"
