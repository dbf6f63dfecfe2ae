"""Tells the packages of a `conda env export` that its author chose from those that only served them."""

from collections.abc import Iterator

from gpuresolve.fetch.conda.records import name_in
from gpuresolve.model.pins import PinChange
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.pip_part import distributions_in
from gpuresolve.rules.conda import RUNTIME_HINTS


def plumbing(candidates: Candidates) -> Iterator[PinChange]:
    """The lines to leave out: what the channels lack, and native packages that are there as someone's dependency."""
    roots, rules = [root for root in candidates.roots if root.file], candidates.session.rules
    # Nobody writes these by hand.
    if not any(root.name.startswith("_") or (root.name == "ca-certificates" and root.version) for root in roots):
        return
    depends = {spec for root in roots for record in candidates.records(root.name) for spec in record.depends}
    needed = set(map(name_in, depends))
    for root in roots:
        if (
            root.name == "python"
            or root.name in rules[RUNTIME_HINTS]
            or candidates.decisions.builds.is_framework(root.name)
        ):
            continue
        records = candidates.records(root.name)
        if not records:
            reason = f"{candidates.catalog.title} has no such package, and an export lists its own channel's parts"
            yield PinChange(root.name, root.typed, None, reason, "conda")
        elif root.name == "python_abi" or (
            (root.name in needed or root.name.startswith("_"))
            and not any(distributions_in(record, rules) for record in records)
        ):
            yield PinChange(root.name, root.typed, None, "the other packages bring what they need of these", "conda")
