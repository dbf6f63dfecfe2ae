"""Describes the public surface of the gpuresolve that is importable: commands, flags, and `gpuresolve.api`.

To record a release, run `PYTHONPATH=CHECKOUT python tests/support/surface.py > tests/core/surfaces/RELEASE.json`.
"""

import dataclasses
import inspect
import json
import typing

import click

from gpuresolve import api
from gpuresolve.cli.main import gpuresolve


def commands(command=gpuresolve, path="gpuresolve"):
    """Maps each command to its flags and positional arguments, and each of those to what it accepts."""
    context = click.Context(command)
    parameters = {}
    for position, argument in enumerate(param for param in command.params if isinstance(param, click.Argument)):
        parameters[f"argument {position}"] = ["many" if argument.nargs == -1 else "value", *_traits(argument)]
    for option in (param for param in command.params if isinstance(param, click.Option)):
        traits = ["flag" if option.is_flag or option.count else "value", *_traits(option)]
        parameters |= dict.fromkeys([*option.opts, *option.secondary_opts], traits)
    described = {path: parameters}
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        described |= commands(command.get_command(context, name), f"{path} {name}")
    return described


def _traits(parameter):
    choices = [f"choice {choice}" for choice in getattr(parameter.type, "choices", ())]
    return ["optional"] * (not parameter.required) + ["repeatable"] * parameter.multiple + choices


def parameters_of(function):
    """Each is written as in a signature: `*name` is keyword-only, and `name=` has a default."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(parameter.kind.name, "") + name + ("" if parameter.default is parameter.empty else "=")
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def public_members(kind):
    """The attributes that gpuresolve's own classes give `kind`, and its constructor."""
    own = [base for base in reversed(kind.__mro__) if base.__module__.startswith("gpuresolve.")]
    members = {name: member for base in own for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if not name.startswith("_") or name == "__init__"}


def signatures():
    """The parameters of every function, constructor and method of the API."""
    functions = {name: value for name in api.__all__ if inspect.isfunction(value := getattr(api, name))}
    for name, kind in classes().items():
        for member in public_members(kind):
            if inspect.isroutine(method := getattr(kind, member)):
                functions[f"{name}.{member}"] = method
    return {name: parameters_of(function) for name, function in functions.items()}


def classes():
    return {name: value for name in api.__all__ if inspect.isclass(value := getattr(api, name))}


def fields_of(kind):
    return (
        [field.name for field in dataclasses.fields(kind)]
        if dataclasses.is_dataclass(kind)
        else getattr(kind, "_fields", ())
    )


def attributes():
    return {name: sorted({*fields_of(kind), *public_members(kind)} - {"__init__"}) for name, kind in classes().items()}


def _hints(value):
    """A name that is imported only for the type checker is looked up in the API."""
    return typing.get_type_hints(value, localns=vars(api) | vars(inspect.getmodule(value)))


def result_types():
    """gpuresolve's classes that a caller can reach from the API's results and errors, through fields and properties."""
    exported = [getattr(api, name) for name in api.__all__]
    pending = [typing.get_type_hints(value)["return"] for value in exported if inspect.isfunction(value)]
    pending += [value for value in exported if inspect.isclass(value) and issubclass(value, Exception)]
    reached = set()
    while pending:
        kind = pending.pop()
        pending += typing.get_args(kind)
        if inspect.isclass(kind) and kind.__module__.startswith("gpuresolve.") and kind not in reached:
            reached.add(kind)
            pending += [hint for name, hint in _hints(kind).items() if not name.startswith("_")]
            for member in public_members(kind).values():
                if getter := getattr(member, "fget", None) or getattr(member, "func", None):
                    pending.append(_hints(getter)["return"])
    return reached


if __name__ == "__main__":
    sections = {"commands": commands(), "signatures": signatures(), "attributes": attributes()}
    lines = {
        section: ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
        for section, entries in sections.items()
    }
    print("{" + ",\n".join(f'"{section}": {{\n{text}\n}}' for section, text in lines.items()) + "}")
