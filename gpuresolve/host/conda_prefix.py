"""Reads the packages of a conda prefix, and decides which of them a later install must keep."""

import ast
import re
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from rattler import MatchSpec, PrefixRecord, RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, name_of
from gpuresolve.host.environment import unfinished_installs
from gpuresolve.model.request import CondaPrefix
from gpuresolve.rules.conda import CUDA_VERSION, RUNTIME_HINTS
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput, Refusal
from gpuresolve.util.files import read_text, text_or_nothing

META = "conda-meta"


def installed_records(prefix: Path | None) -> list[PrefixRecord]:
    """The prefix's packages. After a killed install, they are those that the next install will restore."""
    if prefix is None:
        return []
    folder = next((work / META for work in unfinished_installs(prefix) if (work / META).is_dir()), prefix / META)
    return [_read(file) for file in sorted(folder.glob("*.json"))]


def record_stem(record: RepoDataRecord) -> str:
    """The name of a package's file in conda-meta, without `.json`."""
    return f"{name_of(record)}-{record.version}-{record.build}"


def _read(file: Path) -> PrefixRecord:
    try:
        return PrefixRecord.from_path(file)
    except Exception as error:  # rattler's errors share no base class.
        raise BadInput(f"{file} is not a conda package's record: {error}") from error


def requested_names(prefix: Path, records: list[PrefixRecord]) -> set[str]:
    """The installed packages that somebody asked for: by conda's history, or by the records themselves."""
    names: set[str] = set()
    text = text_or_nothing(prefix / META / "history")
    for action, specs in re.findall(r"^# (update|install|create|remove) specs: (\[.*\])$", text, re.MULTILINE):
        try:
            named = {name_in(str(spec).rpartition("::")[2]) for spec in ast.literal_eval(specs)}
        except (ValueError, SyntaxError):
            continue
        names = names - named if action == "remove" else names | named
    names |= {name_of(record) for record in records if record.requested_specs}
    return names & {name_of(record) for record in records}


def top_level_names(prefix: Path, records: list[PrefixRecord], rules: Rules) -> set[str]:
    """The packages that the user asked for, or that no other package depends on."""
    needed = {name_in(spec) for record in records for spec in record.depends}
    names = requested_names(prefix, records) | ({name_of(record) for record in records} - needed)
    # A package such as `cpuonly` holds nothing, and must not tie the prefix to its runtime.
    hints = rules[RUNTIME_HINTS]
    return {kept for name in names for kept in (hints[name].becomes if name in hints else [name])} - {CUDA_VERSION}


def names_to_keep(prefix: Path, records: list[PrefixRecord], rules: Rules) -> list[str]:
    """The packages that a new solve must keep: `top_level_names`, and all that can be imported from Python."""
    importable = {name_of(record) for record in records if "python" in map(name_in, record.depends)}
    importable |= {"python"} & set(map(name_of, records))
    return sorted(top_level_names(prefix, records, rules) | (importable - rules[RUNTIME_HINTS].keys()))


def unlisted_packages(
    prefix: Path, planned: Sequence[RepoDataRecord], rules: Rules, removed: Container[str] = ()
) -> set[str]:
    """The installed packages that stay although the plan omits them. A plan from a lock knows nothing of the prefix."""
    records = [record for record in installed_records(prefix) if name_of(record) not in removed]
    final = {name_of(record): record for record in (*records, *planned)}
    unplanned = final.keys() - set(map(name_of, planned))
    staying = unplanned & set(names_to_keep(prefix, records, rules))
    while needed := unplanned & {name_in(spec) for name in staying for spec in final[name].depends} - staying:
        staying |= needed
    final = {name: record for name, record in final.items() if name in staying or name not in unplanned}
    while broken := {name for name in staying if _clashes(final[name], final)}:
        staying -= broken
        final = {name: record for name, record in final.items() if name not in broken}
    if lost := sorted(unplanned & top_level_names(prefix, records, rules) - staying):
        raise Refusal(f"the lock would break {', '.join(lost)} in {prefix}; install it into a new prefix")
    return staying


def _clashes(record: RepoDataRecord, final: Mapping[str, RepoDataRecord]) -> bool:
    needs = [spec for spec in record.depends if not spec.startswith("__")]
    against = (
        spec for neighbour in final.values() for spec in neighbour.constrains if name_in(spec) == name_of(record)
    )
    bounds = [spec for spec in (*needs, *record.constrains, *against) if name_in(spec) in final]
    return any(name_in(spec) not in final for spec in needs) or not all(
        MatchSpec(spec).matches(final[name_in(spec)]) for spec in bounds
    )


def read_prefix(prefix: Path, rules: Rules) -> CondaPrefix:
    """All that the solver needs to know of a prefix."""
    records, pinned = installed_records(prefix), prefix / META / "pinned"
    lines = read_text(pinned).splitlines() if pinned.is_file() else []
    pins = tuple(spec for line in lines if (spec := line.partition("#")[0].strip()))
    return CondaPrefix(tuple(records), tuple(names_to_keep(prefix, records, rules)), pins)
