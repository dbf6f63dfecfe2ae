"""`shadowed-library`: the loader finds a library, but not the one that its user was built or shipped with."""

import dataclasses
import filecmp
import os
from collections.abc import Iterator, Sequence

from packaging.version import Version

from gpuresolve.binary.dynamic_loader import BY_PATH, LoadedObject, Lookup, Process, SharedObject
from gpuresolve.doctor import fixes
from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import Program
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.local import stem_of, title_of
from gpuresolve.util.wording import listing

CODE = "shadowed-library"


def shadowed_libraries(programs: Sequence[Program], inventory: Inventory) -> Iterator[Finding]:
    """One finding for each library and folder at fault, however many files are involved."""
    findings: dict[tuple[str, str], Finding] = {}
    culprits: dict[tuple[str, str], LoadedObject] = {}
    for program in programs:
        for lookup in program.process.lookups:
            if not lookup.found or not inventory.owner(lookup.by.root.file):
                continue
            file = lookup.found.file
            key = (inventory.families.key(lookup.name) or lookup.name, os.path.dirname(file.path))
            if key not in findings or findings[key].severity != "error":
                finding = _check(_Binding(lookup, lookup.found, program.process, inventory))
                if finding and (key not in findings or finding.severity == "error"):
                    findings[key], culprits[key] = finding, lookup.found
    # A path without only one of the folders would bring the others back, so these findings share one fix.
    on_path = {
        key: culprit
        for key, culprit in culprits.items()
        if culprit.found_via == "LD_LIBRARY_PATH" and findings[key].fix == fixes.take_off_path([culprit], inventory)
    }
    for key in on_path:
        findings[key] = dataclasses.replace(findings[key], fix=fixes.take_off_path([*on_path.values()], inventory))
    yield from findings.values()


class _Binding:
    """One successful lookup: the soname, the object that needs it, and the file that the loader gave it."""

    def __init__(self, lookup: Lookup, got: LoadedObject, process: Process, inventory: Inventory) -> None:
        self.name, self.by, self.got = lookup.name, lookup.by, got
        self.process, self.inventory = process, inventory
        self.key, self.family = inventory.families.key(self.name), inventory.families.rule(self.name)
        self.owner = inventory.owner(got.file)

    def describe(self, file: SharedObject) -> str:
        version = self.inventory.version_of(file)
        return f"{file.path} ({version})" if version else file.path

    @property
    def headline(self) -> str:
        title = title_of(self.key, self.inventory.rules) if self.key else self.name
        got = f"{self.describe(self.got.file)}, found through {self.got.found_via}"
        return f"The wrong {title} loads: {self.by.file.path} asks for {self.name} and gets {got}"

    def alternatives(self) -> list[SharedObject]:
        """The copies that the search would have reached later, or that the program loads by path as well."""
        later = [hit.file for hit in self.process.search(self.name, self.by) if hit.found_via != BY_PATH]
        later += [loaded.file for loaded in self.process.loaded.values() if loaded.file.elf.soname == self.name]
        return [file for file in later if file.identity != self.got.file.identity]

    def finding(self, cause: str, fix: str = "", *, certain: bool = True, remedy: Remedy | None = None) -> Finding:
        owners = filter(None, map(self.inventory.owner, (self.by.file, self.by.root.file)))
        names = tuple(owner.name for owner in owners)
        return Finding(CODE, error_if(certain), f"{self.headline}{cause}", fix, names, remedy=remedy)

    def prefer(self, better: SharedObject) -> str:
        if self.got.found_via in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
            return fixes.take_off_path([self.got], self.inventory)
        if self.got.found_via == "RPATH":
            return fixes.put_first(better.path, "LD_PRELOAD")
        return fixes.put_first(os.path.dirname(better.path))


def _check(binding: _Binding) -> Finding | None:
    if binding.family.driver or binding.inventory.families.rule(binding.by.file.name).driver:
        return None
    if not binding.key:
        return _lacks_versions(binding)
    if not binding.owner and (own := next(filter(binding.inventory.owner, binding.alternatives()), None)):
        return _hides_own_copy(binding, own)
    return _lacks_symbols(binding) or _mixed_parts(binding)


def _hides_own_copy(binding: _Binding, own: SharedObject) -> Finding | None:
    """A copy from outside the environment wins over the environment's."""
    got, inventory = binding.got.file, binding.inventory
    order = _compare(inventory.version_of(got), inventory.version_of(own))
    hidden, fix = f", in place of {binding.describe(own)}", binding.prefer(own)
    if lacking := inventory.symbols.unmet(binding.by.file.path, got.path, defined_in=own.path):
        return binding.finding(f"{hidden}. It lacks {listing(lacking, limit=1)}, so loading fails.", fix)
    if order == 0 or (order is None and filecmp.cmp(got.path, own.path, shallow=False)):
        return None
    if binding.family.one_release and (users := _own_parts_using(binding)):
        # A part that only opens the others by name is a dispatcher, which a newer set of them satisfies.
        certain = not (order and order > 0 and all(lookup.opened for lookup in users))
        return binding.finding(f"{hidden}. Its parts are meant to be of the same release.", fix, certain=certain)
    if order is None:
        return binding.finding(f"{hidden}. The two differ, and which is newer is not known.", fix, certain=False)
    library = inventory.rules[LIBRARIES].get(binding.key or "")
    certain = not (library and library.optional)
    return binding.finding(f"{hidden}, which is newer.", fix, certain=certain) if order < 0 else None


def _own_parts_using(binding: _Binding) -> list[Lookup]:
    """How the environment's parts of the same library come to use the file."""
    families, owner = binding.inventory.families, binding.inventory.owner
    uses = (lookup for lookup in binding.process.lookups if lookup.found is binding.got)
    return [lookup for lookup in uses if families.key(lookup.by.file.name) == binding.key and owner(lookup.by.file)]


def _mixed_parts(binding: _Binding) -> Finding | None:
    """One part of a library gets another part from a different installation."""
    by, got, inventory = binding.by.file, binding.got.file, binding.inventory
    if not binding.family.one_release or inventory.families.key(by.name) != binding.key:
        return None
    ours, owner = inventory.version_of(by), inventory.owner(by)
    if os.path.dirname(by.real_path) == os.path.dirname(got.real_path) or (owner and owner is binding.owner):
        return None
    if _compare(inventory.version_of(got), ours) == 0:
        return None
    origin = f"release {ours}" if ours else "another installation"
    cause = f". The part that asks is from {origin}, and parts of two releases do not work together."
    if better := next((f for f in binding.alternatives() if _compare(inventory.version_of(f), ours) == 0), None):
        return binding.finding(cause, binding.prefer(better))
    if not owner:
        return binding.finding(cause, binding.prefer(by))
    since = binding.family.late_parts.get(stem_of(binding.name))
    if not since or owner.version >= since or owner.conda:
        return binding.finding(cause, remedy=fixes.reinstalling(owner))
    cause += f" {owner} does not ship this part. Remove that other copy, or install {since} or newer, which does"
    for dependent in inventory.distributions:
        if (pin := dependent.requirement_on(owner.name)) and since not in pin.specifier:
            cause += f"; {dependent} pins {pin.specifier}"
    return binding.finding(f"{cause}.", remedy=Remedy(replace=(owner.name,), add=(f"{owner.name}>={since}",)))


def _lacks_symbols(binding: _Binding) -> Finding | None:
    """The only copy in reach lacks symbols that its user needs."""
    prefix, inventory = binding.family.symbols, binding.inventory
    if not prefix or binding.name not in binding.by.file.elf.needed:
        return None
    if not (lacking := inventory.symbols.unmet(binding.by.file.path, binding.got.file.path, prefix=prefix)):
        return None
    dependent = inventory.owner(binding.by.file)
    runtime = dependent and dependent.key and inventory.runtime_of(dependent)
    message = (
        f"{binding.by.file.path} needs {listing(lacking, limit=1)}, which {binding.describe(binding.got.file)} lacks: "
        f"that {title_of(binding.key or '', inventory.rules)} is older than the library that uses it."
    )
    line, conda = runtime.line if runtime else None, bool(dependent and dependent.conda)
    names = (dependent.name,) if dependent else ()
    if binding.owner:
        remedy = Remedy(replace=(binding.owner.name,), keep=names, either=True, runtime=line)
    else:
        request = fixes.request_for(binding.key or "", line, inventory, conda=conda)
        remedy = Remedy(keep=names, add=(request,), runtime=line, conda=conda)
    return Finding("mixed-builds", "error", message, "", names, remedy=remedy)


def _lacks_versions(binding: _Binding) -> Finding | None:
    """A system library, in practice libstdc++, is older than the one that a GPU library was built against."""
    needed = set(binding.by.file.elf.versions_needed.get(binding.name, ()))
    defined = binding.got.file.elf.versions_defined
    # glibc is checked against the target. Of a library with no versions at all, the loader only warns.
    lacking = sorted(name for name in needed.difference(defined) if defined and not name.startswith("GLIBC_"))
    if not lacking:
        return None
    better = next((file for file in binding.alternatives() if needed <= set(file.elf.versions_defined)), None)
    cause = f". It lacks {listing(lacking)}" + (f", which {better.path} has." if better else ".")
    remedy = fixes.newer_conda_package(binding.inventory, binding.got.file)
    if remedy and binding.got.found_via not in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        return binding.finding(cause, remedy=remedy)
    if better:
        return binding.finding(cause, binding.prefer(better))
    message = f"{binding.by.file.path} needs {listing(lacking)}, and {binding.got.file.path} is too old for that."
    owner = binding.inventory.owner(binding.by.root.file)
    assert owner
    remedy = remedy or Remedy(replace=(owner.name,), otherwise=fixes.container(binding.inventory, [owner.pin]))
    is_side_library = owner.is_scanned and not (binding.inventory.wants_gpu or binding.by.root.file.is_module)
    return owner.finding("glibc-too-old", message, remedy, error=not is_side_library)


def _compare(version: Version | None, reference: Version | None) -> int | None:
    """Compare only the numbers that both have, as a file says 9.10.2 for 9.10.2.21. None across major releases."""
    if version is None or reference is None or version.major != reference.major:
        return None
    pairs = zip(version.release, reference.release, strict=False)
    return next((a - b for a, b in pairs if a != b), 0)
