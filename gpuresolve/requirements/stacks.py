"""The requirements that rules hold, and the members that a stack's name stands for."""

from collections.abc import Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuresolve.rules.libraries import STACKS
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput


def rule_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise BadInput(f"a rule holds the invalid requirement {text!r}; run gpuresolve index check") from error


def expand_stacks(
    requirements: Iterable[Requirement], rules: Rules, inside: tuple[str, ...] = ()
) -> Iterator[Requirement]:
    """Stacks replaced by their members. A stack's version and extras go to its first member."""
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        if name not in rules[STACKS]:
            yield requirement
            continue
        if name in inside:
            raise BadInput(f"the stack {name} contains itself")
        members = [rule_requirement(text) for text in rules[STACKS][name].requires]
        for first in members[:1]:
            first.specifier &= requirement.specifier
            first.extras |= requirement.extras
        yield from expand_stacks(members, rules, (*inside, name))
