"""Says why no local library serves, and which module would bring one."""

import dataclasses
import shlex
from collections.abc import Collection, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.fetch.session import Session
from gpuresolve.host.local.find import find_libraries
from gpuresolve.host.local.stand_in import can_stand_in, installed, serves, shared_by, version_for
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, TOOLKITS, title_of

_ANY_VERSION = SpecifierSet()


@dataclasses.dataclass(frozen=True)
class _Need:
    key: str
    wanted: SpecifierSet
    runtime: Runtime | None
    targets: Sequence[Target]
    rules: Rules

    def objection(self, library: LocalLibrary) -> str | None:
        """Why a library will not do, as a sentence without its full stop."""
        subject = f"The local {describe(library, self.rules)}"
        if reasons := local_incompatibilities(library, self.targets, self.rules):
            return reasons[0].about(subject)
        if not serves(library, self.runtime):
            built = library.build.runtime
            return f"{subject} is built for {built.line.title}" if built else f"{subject} does not tell its runtime"
        if not version_for(library, self.wanted, self.rules[LAYOUTS][self.key]):
            return f"{subject} cannot stand in for {self.wanted}"
        reasons = local_incompatibilities(library, self.targets, self.rules, self.runtime)
        return reasons[0].about(subject) if reasons else None

    def is_met_by(self, libraries: Sequence[LocalLibrary]) -> LocalLibrary | None:
        return next(
            (library for library in installed(libraries, self.key, self.rules) if not self.objection(library)), None
        )


def describe(library: LocalLibrary, rules: Rules) -> str:
    return f"{title_of(library.name, rules)} {library.version} at {library.path}"


def local_incompatibilities(
    library: LocalLibrary, targets: Sequence[Target], rules: Rules, runtime: Runtime | None = None
) -> list[Incompatibility]:
    """The fit rule, under the library's real version."""
    rule, version = rules[LIBRARIES].get(library.name), Version(library.version)
    judged = (
        incompatibilities_of(library.build, t, rules, library=rule, version=version, runtime=runtime) for t in targets
    )
    return [reason for reasons in judged for reason in reasons]


def explain_absence(
    library_key: str,
    session: Session,
    *,
    wanted: SpecifierSet = _ANY_VERSION,
    runtime: Runtime | None = None,
    targets: Sequence[Target] = (),
) -> str | None:
    """A few sentences. None if a local library does serve, or if local libraries are not in question."""
    rules = session.rules
    if session.settings.local == "never" or not can_stand_in(library_key, rules):
        return None
    key = "rocm" if rules[LAYOUTS][library_key].toolkit == "rocm" else library_key
    need = _Need(key, wanted, runtime, targets, rules)
    here = find_libraries(session)
    carried = [target.local for target in targets if target.local] or [here]
    known = dict.fromkeys(library for libraries in carried for library in installed(libraries, key, rules))
    fitting = [library for library in known if not need.objection(library)]
    if fitting:
        return _unused(fitting, need, session.settings)
    said = [f"{need.objection(library)}." for library in list(known)[:3]] or [_not_found(key, carried[0], rules)]
    return " ".join([*said, *filter(None, [_module_hint(need, {library.path for library in known}, session)])])


def _unused(fitting: Sequence[LocalLibrary], need: _Need, settings: Settings) -> str | None:
    if not need.targets or any(
        not need.objection(library) for library in shared_by(need.targets, need.key, need.rules)
    ):
        return None
    subject = f"The local {describe(fitting[0], need.rules)}"
    if settings.local == "fallback" and not any(target.local for target in need.targets):
        return f"{subject} would do if the target has it too; --local prefer says so."
    return f"{subject} would do, but not every target has it at that path."


def _not_found(key: str, libraries: Sequence[LocalLibrary], rules: Rules) -> str:
    if key == "rocm" and any(library.name == "rocm" for library in libraries):
        key = "rocblas"
    layout = rules[LAYOUTS][key]
    variables = [*layout.variables[:1], *rules[TOOLKITS][layout.toolkit].variables[:1]]
    return f"No local {title_of(key, rules)} was found (looked in {', '.join(variables)}, the loader's path)."


def _module_hint(need: _Need, known: Collection[str], session: Session) -> str | None:
    from gpuresolve.host.local.modules import available_modules

    names = [need.key, *need.rules[TOOLKITS][need.rules[LAYOUTS][need.key].toolkit].packages]
    # A pin is that of the newest release of a framework, and one of its older releases may pin less.
    is_pinned = any(specifier.operator == "==" for specifier in need.wanted)
    unpinned, second_best = dataclasses.replace(need, wanted=_ANY_VERSION), None
    for module, environ in available_modules(names, session.reporter):
        libraries = [library for library in find_libraries(session, environ=environ) if library.path not in known]
        if library := need.is_met_by(libraries):
            return _advice(module, library, "would do", need.rules)
        if is_pinned and not second_best and (library := unpinned.is_met_by(libraries)):
            second_best = _advice(module, library, "may suit a release with another pin", need.rules)
    return second_best


def _advice(module: str, library: LocalLibrary, verdict: str, rules: Rules) -> str:
    brings = f"{title_of(library.name, rules)} {library.version}"
    return f"A module has {brings}, which {verdict}: module load {shlex.quote(module)}"
