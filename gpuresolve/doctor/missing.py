"""`missing-library`: names for which the loader finds nothing, and files that are gone or damaged."""

import os
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gpuresolve.binary.dynamic_loader import Lookup
from gpuresolve.doctor import fixes
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import Program
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.rules.doctor import matches
from gpuresolve.rules.local import LAYOUTS, stem_of
from gpuresolve.rules.sonames import parse_soname
from gpuresolve.util.wording import listing

CODE = "missing-library"


def lost_files(inventory: Inventory) -> Iterator[Finding]:
    """Find GPU packages whose libraries are gone, usually because a package that shared them was uninstalled."""
    for distribution in inventory.distributions:
        if distribution.key and (lost := _lost(distribution, inventory)):
            cause = "links to files that are gone" if distribution.stand_in else "has lost files, or they are damaged"
            message = f"{distribution} {cause}: {listing(lost)}."
            yield distribution.finding(CODE, message, fixes.reinstalling(distribution), error=not distribution.optional)


def _lost(distribution: Distribution, inventory: Inventory) -> list[str]:
    """The missing files that programs cannot do without. People prune the others from images."""
    return [
        path
        for path in distribution.shared_objects
        if inventory.families.is_entry(name := os.path.basename(path), distribution.key)
        if name not in inventory.disk.on_target_only and not inventory.disk.file(path)
    ]


def missing_libraries(
    programs: Sequence[Program], reported: Collection[str], inventory: Inventory
) -> Iterator[Finding]:
    """One finding for each package that lacks a library. `reported` names those whose whole build is wrong anyway."""
    known = (distribution for distribution in inventory.distributions if distribution.key)
    lost = {os.path.basename(path) for distribution in known for path in _lost(distribution, inventory)}
    groups: dict[tuple[Distribution, str], list[Lookup]] = defaultdict(list)
    for program in programs:
        if program.startup and program.startup.runs_without and not inventory.wants_gpu:
            continue
        for lookup in program.process.lookups:
            if not lookup.found and lookup.name not in lost and _is_needed(lookup, inventory):
                dependent = (
                    inventory.owner(lookup.by.file) or inventory.owner(lookup.by.root.file) or program.distribution
                )
                groups[dependent, _kind(lookup, inventory)].append(lookup)
    for (dependent, kind), lookups in groups.items():
        is_required = any(lookup.name in inventory.linkage_of(dependent).requires for lookup in lookups)
        if dependent.name not in reported and (
            is_required or not _has_a_working_variant(dependent, programs, inventory)
        ):
            yield _finding(dependent, kind, lookups, programs, inventory)


def _is_needed(lookup: Lookup, inventory: Inventory) -> bool:
    families, by = inventory.families, lookup.by.file
    if families.rule(lookup.name).driver or families.rule(by.name).driver:
        return False
    if _is_preloaded_part(lookup, inventory) and (owner := inventory.owner(by)) and owner.stand_in:
        return False
    if lookup.opened and (required := families.rule(by.name).opens):
        return matches(lookup.name, required)
    owner = inventory.owner(by)
    linkage = inventory.linkage_of(owner) if owner and owner.is_scanned else None
    # A library that only a plug-in or an add-on module links is not required.
    if linkage and lookup.name in (*linkage.links, *linkage.requires):
        return lookup.name in linkage.requires
    if families.key(lookup.name):
        return True
    # Other packages carry modules for libraries that few have, such as one for each FFmpeg release.
    is_core = families.key(by.name) or (owner and owner.role == "framework")
    return bool(is_core) and inventory.python is not None and inventory.python.elf.machine == by.elf.machine


def _is_preloaded_part(lookup: Lookup, inventory: Inventory) -> bool:
    """NVRTC cannot find its built-ins beside it. Its direct users load them for it, and so does a stand-in."""
    layout = inventory.rules[LAYOUTS].get(inventory.families.key(lookup.by.file.name) or "")
    return bool(layout and stem_of(lookup.name) in layout.preloads and lookup.name in inventory.paths_by_name)


def _kind(lookup: Lookup, inventory: Inventory) -> str:
    """Why a library is missing, which decides the fix.

    `system`: it is no GPU library. `unreachable`: the environment has it where the loader does not look. `absent`: a
    package could supply it. `toolkit`: it is opened by a name without a version, which no wheel has.
    """
    if not (inventory.families.key(lookup.name) or parse_soname(lookup.name, inventory.rules)):
        return "system"
    if lookup.name in inventory.paths_by_name:
        return "unreachable"
    is_bare = lookup.opened and lookup.name.endswith(".so") and not inventory.environment.is_conda
    has_supplier = not is_bare or inventory.index.suppliers(lookup.name, inventory.platform, inventory.rules)
    return "absent" if has_supplier else "toolkit"


def _has_a_working_variant(dependent: Distribution, programs: Sequence[Program], inventory: Inventory) -> bool:
    """Packages like bitsandbytes carry one library for each runtime, and pick as they start."""
    if not dependent.is_scanned:
        return False
    lookups = [lookup for program in programs for lookup in program.process.lookups]
    roots = {lookup.by.root for lookup in lookups if inventory.owner(lookup.by.root.file) is dependent}
    failing = {lookup.by.root for lookup in lookups if not lookup.found and _is_needed(lookup, inventory)}
    return bool(roots - failing)


def _finding(
    dependent: Distribution, kind: str, lookups: list[Lookup], programs: Sequence[Program], inventory: Inventory
) -> Finding:
    names = list(dict.fromkeys(lookup.name for lookup in lookups))
    files = listing(list(dict.fromkeys(lookup.by.file.path for lookup in lookups)), limit=1)
    ways = sorted({"opens" if lookup.opened else "links" for lookup in lookups})
    how = f"{' or '.join(ways)} {listing(names, limit=8)}{' by name' if ways == ['opens'] else ''}"
    subject, them = f"{dependent} {how} (in {files})", "them" if len(names) > 1 else "it"
    certain = inventory.is_for_gpus(dependent)
    fix, remedy = "", None
    if kind == "system":
        message = f"{subject}, and this system lacks {them}. Install the system package that the command finds."
        fix = f"apt-file search {shlex.quote(names[0])} || dnf provides {shlex.quote(f'*/{names[0]}')}"
    elif kind == "unreachable":
        folders = list(dict.fromkeys(os.path.dirname(inventory.paths_by_name[name]) for name in names))
        message = f"{subject}. The environment has {them} in {listing(folders)}, where the loader does not look."
        if helper := _loader_of(names, programs):
            message, certain = f"{message} It works only if {helper.name} is imported first.", False
        elif all(_is_preloaded_part(lookup, inventory) for lookup in lookups):
            message, certain = f"{message} Only kernels that are compiled at run time are affected.", False
        fix = fixes.put_first(":".join(folders))
        if not dependent.conda and (dependent.is_scanned or _hook_can_load(names, dependent, inventory)):
            # The import hook lasts, where a variable serves only one shell.
            remedy = Remedy(preload=(dependent.name,), otherwise=fix)
    elif kind == "toolkit":
        runtime = inventory.runtime_of(dependent)
        release = f" for {runtime.line.title}" if runtime and runtime.is_gpu else ""
        message = (
            f"{subject}, and the loader finds {them} nowhere. Wheels have only names with a version, so install {them}"
            f"{release} from the vendor's own packages, in a folder that LD_LIBRARY_PATH names."
        )
    else:
        message = f"{subject}, and the loader finds {them} nowhere.{_other_majors(names, inventory)}"
        remedy = _supply(dependent, names, inventory)
    return Finding(CODE, error_if(certain), message, fix, (dependent.name,), remedy=remedy)


def _hook_can_load(names: list[str], dependent: Distribution, inventory: Inventory) -> bool:
    """The import hook loads only the libraries that a package is known to link or open."""
    facts = inventory.inspect(dependent).facts
    return bool(facts and facts.linkage and set(names) <= {*facts.linkage.links, *facts.linkage.opens})


def _loader_of(names: list[str], programs: Sequence[Program]) -> Distribution | None:
    for program in programs:
        if program.startup and set(names) <= {loaded.file.elf.soname for loaded in program.process.loaded.values()}:
            return program.distribution
    return None


def _other_majors(names: list[str], inventory: Inventory) -> str:
    stems = {stem_of(name) for name in names}
    paths = [
        path for name, path in inventory.paths_by_name.items() if stem_of(name) in stems and not name.endswith(".so")
    ]
    return f" {listing(paths, limit=2)} cannot serve, being of another major release." if paths else ""


def _supply(dependent: Distribution, names: list[str], inventory: Inventory) -> Remedy:
    keys = {key: name for name in names if (key := inventory.families.key(name))}
    if dependent.key in keys:
        return fixes.reinstalling(dependent)
    if dependent.role == "binding" and not inventory.runtime_of(dependent):
        return Remedy(keep=(dependent.name,))  # Its extras bring the libraries of whichever runtime the repair takes.
    runtime = next(filter(None, map(inventory.families.runtime_named, names)), None)
    runtime = runtime or inventory.runtime_of(dependent)
    runtime = inventory.runtime if runtime in (None, CPU) else runtime
    line = runtime and runtime.line
    frameworks = [framework for framework in inventory.frameworks.values() if framework is not dependent]
    if line and any(own and own.is_gpu and not own.agrees(line) for own in map(inventory.runtime_of, frameworks)):
        # One environment runs on one major release, and the other frameworks have chosen it.
        return Remedy(replace=(dependent.name,), keep=tuple(framework.name for framework in frameworks), either=True)
    requirements = tuple(_supplier(key, name, line, dependent.conda, inventory) for key, name in keys.items())
    return Remedy(keep=(dependent.name,), add=requirements, runtime=line, conda=dependent.conda)


def _supplier(key: str, soname: str, runtime: Runtime | None, conda: bool, inventory: Inventory) -> str:
    """A requirement on the library, held to the major release that has this soname where the index knows it."""
    suppliers = inventory.index.suppliers(soname, inventory.platform, inventory.rules)
    majors = {version.major for versions in suppliers.values() for version in versions}
    return fixes.request_for(key, runtime, inventory, conda=conda) + (f"=={majors.pop()}.*" if len(majors) == 1 else "")
