"""Solves the suggested changes to a refused request, and turns those that work into commands."""

import dataclasses
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.resolver.refusal import Suggestion, Unsolvable
from gpuresolve.resolver.relaxing import summarize
from gpuresolve.resolver.suggestions import last_resorts, suggestions
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import GpuresolveError, Refusal, WayOut
from gpuresolve.util.redaction import redact
from gpuresolve.util.wording import listed

#: Plans a suggestion from the start, exactly as its command would.
Attempt = Callable[[Suggestion], Plan]

MAX_WAYS_OUT = 3
_SETTINGS_WITHOUT_FLAGS = (
    "site_cache",
    "targets",
    "mirrors",
    "rules",
    "variant_index",
    "base_image",
    "package_index",
    "exclude_newer_package",
)


def find_ways_out(
    refusal: Refusal, request: Request, settings: Settings, configured: Settings, rules: Rules, attempt: Attempt
) -> list[WayOut]:
    """`settings` are as the user gave them, before any file's options. `configured` are those that need no flag."""
    unsolvable = refusal if isinstance(refusal, Unsolvable) else Unsolvable(str(refusal), ())
    general = suggestions(unsolvable, request, settings, rules)
    search = _Search(request, settings, configured, attempt)
    split, own = list(search.split()), list(islice(search.first_of_each(unsolvable.suggestions), MAX_WAYS_OUT))
    ways_out = [*split, *own, *islice(search.first_of_each(general), MAX_WAYS_OUT - len(own))]
    has_few, ways_out = len(ways_out) < 2, ways_out[:MAX_WAYS_OUT]
    if not (settings.relax or settings.write_relaxed):
        relaxed = list(search.first_of_each([[Suggestion(_relaxed, request.inputs, {"relax": True})]]))
        # For a file it goes before the general ways out, which may leave the editing to the user.
        place = len(split) + len(own) if request.inputs.files else len(ways_out)
        ways_out[place:place] = relaxed
        ways_out += islice(search.first_of_each(last_resorts(unsolvable, request, rules)), has_few)
    if any(word != redact(word) for word in flags_for(settings, configured)):
        ways_out = [replace(way, summary=f"{way.summary} (put your login back in the address)") for way in ways_out]
    return ways_out


def _relaxed(plan: Plan) -> str | None:
    return summarize(plan.relaxed) if plan.relaxed else None


class _Search:
    def __init__(self, request: Request, settings: Settings, configured: Settings, attempt: Attempt) -> None:
        self._request, self._settings, self._configured, self._attempt = request, settings, configured, attempt

    def first_of_each(self, groups: Iterable[Iterable[Suggestion]]) -> Iterator[WayOut]:
        for group in groups:
            yield from islice(filter(None, map(self._way_out, group)), 1)

    def split(self) -> Iterator[WayOut]:
        """One environment for each group of targets that can share one."""
        machines = [machine for target in self._request.targets for machine in target.per_gpu()]
        groups: list[list[Target]] = []
        for machine in machines if len(machines) > 1 else ():
            shared_group = next((group for group in groups if self._solved(self._for([*group, machine]))), None)
            if shared_group is not None:
                shared_group.append(machine)
            elif self._solved(self._for([machine])):
                groups.append([machine])
            else:
                return
        if len(groups) > 1:
            names = _distinct_names(groups)
            commands = [self._command(self._for(group), name) for group, name in zip(groups, names, strict=True)]
            yield WayOut(f"split the targets: {listed(names)}", " && ".join(commands))

    def _way_out(self, suggestion: Suggestion) -> WayOut | None:
        plan = self._solved(suggestion)
        if plan is None:
            return None
        refined = suggestion.refine(plan)
        if refined and (refined_plan := self._solved(refined)):
            suggestion, plan = refined, refined_plan
        summary = suggestion.summary(plan) if callable(suggestion.summary) else suggestion.summary
        return WayOut(summary, self._command(suggestion)) if summary else None

    def _solved(self, suggestion: Suggestion) -> Plan | None:
        try:
            return self._attempt(suggestion)
        except GpuresolveError:
            return None

    def _for(self, targets: Sequence[Target]) -> Suggestion:
        settings = {"target": tuple(map(str, targets)), "gpu": (), "driver": None, "glibc": None}
        return Suggestion("split the targets", self._request.inputs, settings)

    def _command(self, suggestion: Suggestion, part: str | None = None) -> str:
        """`part` names one of several environments, each of which needs a place of its own."""
        command, *rest = shlex.split(self._request.command)
        settings = replace(self._settings, **suggestion.settings)
        suffix = part and part.replace("+", "").replace(",", "-")
        if suffix and command == "install":
            place = settings.prefix or Path(".venv")
            settings = replace(settings, prefix=place.with_name(f"{place.name}-{suffix}"))
        elif suffix and rest:
            place = Path(rest[-1])
            rest[-1] = str(place.with_name(f"{place.stem}.{suffix}{place.suffix}"))
        words = ["gpuresolve", command, *suggestion.inputs.arguments, *flags_for(settings, self._configured), *rest]
        return shlex.join(map(redact, words))


def _distinct_names(groups: Sequence[Sequence[Target]]) -> list[str]:
    """The part of the tag that tells the groups apart."""
    fields = [[field for target in group for field in str(target).split("-")] for group in groups]
    names, arch_fields = [], tuple(f"{vendor.arch_field}+" for vendor in VENDOR_NAMES.values())
    for place, own in enumerate(fields):
        others = {field for group_fields in fields if group_fields is not own for field in group_fields}
        unique = [field for field in dict.fromkeys(own) if field not in others]
        gpus = [field for field in unique if field.startswith(arch_fields)]
        listed = re.sub(r",\w+\+", ",", ",".join(gpus))
        names.append(listed or next(iter(unique), str(place + 1)))
    return names


def flags_for(settings: Settings, configured: Settings) -> Iterator[str]:
    """The flags that turn the configured settings into these."""
    for field in dataclasses.fields(settings):
        value, flag = getattr(settings, field.name), "--" + field.name.replace("_", "-")
        has_flag = field.name not in _SETTINGS_WITHOUT_FLAGS and not (field.name == "cache_dir" and settings.no_cache)
        if not has_flag or value is None or value is False or value == getattr(configured, field.name):
            continue
        for item in value if isinstance(value, tuple) else [value]:
            yield from [flag] if item is True else [flag, str(item)]
