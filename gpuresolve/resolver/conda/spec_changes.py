"""How `--relax` rewrites a conda spec, and the changes that it makes other than moving a version."""

import re
from collections.abc import Iterator

from rattler import RepoDataRecord

from gpuresolve.fetch.conda.records import name_in
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.pins import PinChange
from gpuresolve.model.plan import Plan
from gpuresolve.requirements.conda_specs import CondaSpec, translate
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.pip_part import distributions_in
from gpuresolve.rules.conda import BUNDLE, CUDA_VERSION, RUNTIME_HINTS, is_bundled

#: `==1.2.3` or `1.2.*`, as rattler spells a spec's version.
ONE_VERSION = re.compile(r"(?:==)?(?P<version>\d[\w.!+]*?)(?P<star>\.?\*)?")


def widened(root: CondaSpec, record: RepoDataRecord) -> str:
    """What follows the name in a spec that admits the record, in the form of the old one."""
    version = str(record.version)
    if pin := ONE_VERSION.fullmatch(root.version or ""):
        if pin["star"] and pin["version"].count(".") == 1:
            version = ".".join(version.split(".")[:2])
        return f"{'==' if '==' in root.typed else '='}{version}"
    clauses = (root.version or "").split(",")
    if "|" in str(root.version) or not all(clause[:1] in "<>" for clause in clauses):
        return f"={version}"
    return ",".join(
        clause if CondaSpec(root.name, f" {clause}").in_any_build.matches(record) else f"{clause[0]}={version}"
        for clause in clauses
    )


def retyped(root: CondaSpec, rest: str) -> str:
    """The channel and name as the user wrote them, with another version."""
    return re.sub(r"^((?:.+::)?[\w.-]+).*", lambda match: match[1] + rest, root.typed)


def as_requirement(name: str, root: CondaSpec) -> str:
    """conda's `=2.5` is pip's `==2.5.*`, and its `=2.5.1` is meant as `==2.5.1`."""
    if pin := ONE_VERSION.fullmatch(root.version or ""):
        return f"{name}=={pin['version']}{'.*' if pin['star'] and pin['version'].count('.') < 2 else ''}"
    return name + (root.version if root.version and root.version[0] in "<>!~" and "|" not in root.version else "")


def runtime_changes(given: Candidates, runtime: Runtime | None, *, as_wheels: bool) -> Iterator[PinChange]:
    """For the specs like `cudatoolkit=11.1` and `cpuonly` that asked for another runtime than the plan's."""
    for hint in given.conda_request.set_aside:
        name = name_in(hint.typed.rpartition("::")[2])
        rule = given.rules[RUNTIME_HINTS].get(name)
        if not rule or not runtime or hint.runtime.agrees(runtime):
            continue
        after = hint.typed.replace(name, rule.becomes[0]) if rule.becomes else None
        if rule.versioned:
            is_gone = not rule.becomes or (name == BUNDLE and not is_bundled(runtime))
            after = f"{CUDA_VERSION if is_gone else name}={runtime.number}" if runtime.kind == "cuda" else None
        asked = "CPU builds" if hint.runtime == CPU else hint.runtime.title
        reason = f"it asks for {asked}, and the plan is for {runtime.title}"
        yield PinChange(name, hint.typed, None if as_wheels else after, reason, "conda")


def build_changes(solved: Candidates, plan: Plan) -> Iterator[PinChange]:
    """For the specs that keep their version, and lose a build string."""
    builds = {package.name: (package.record or {}).get("build") for package in plan.packages}
    for root in solved.roots:
        if root.build or root.typed.startswith("python+"):
            continue
        for typed in translate(root.typed, solved.rules):
            if isinstance(typed, CondaSpec) and typed.name == root.name and typed.build:
                after = re.sub(rf"[=\s]+{re.escape(typed.build)}$", "", root.typed).removesuffix("=*")
                if after != root.typed and typed.build != builds.get(root.name):
                    yield PinChange(root.name, root.typed, after, "the build is chosen anew for the target", "conda")


def export_changes(candidates: Candidates) -> Iterator[PinChange]:
    """The lines of a `conda env export` to leave out: what the channels lack, and native packages that serve others."""
    roots, rules = [root for root in candidates.roots if root.file], candidates.rules
    # Only an export lists these packages.
    if not any(root.name.startswith("_") or (root.name == "ca-certificates" and root.version) for root in roots):
        return
    depends = {spec for root in roots for record in candidates.records(root.name) for spec in record.depends}
    needed = set(map(name_in, depends))
    for root in roots:
        if (
            root.name == "python"
            or root.name in rules[RUNTIME_HINTS]
            or candidates.decisions.builds.is_framework_or_extension(root.name)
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
