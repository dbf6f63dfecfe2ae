"""Explains why no local library can be used, and which environment module would provide one."""

import dataclasses
import shlex
from collections.abc import Collection, Sequence

from packaging.specifiers import SpecifierSet

from gpuresolve.compat.stand_in import (
    can_stand_in,
    describe,
    installs_of,
    local_incompatibilities,
    serves,
    shared_by,
    version_for,
)
from gpuresolve.host.local.find import LibraryFinder
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, TOOLKITS, is_whole_toolkit, title_of

_ANY_VERSION = SpecifierSet()


@dataclasses.dataclass(frozen=True)
class _LibraryRequest:
    key: str
    wanted: SpecifierSet
    runtime: Runtime | None
    targets: Sequence[Target]
    rules: Rules

    def why_unusable(self, library: LocalLibrary) -> str | None:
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

    def first_usable(self, libraries: Sequence[LocalLibrary]) -> LocalLibrary | None:
        installs = installs_of(libraries, self.key, self.rules)
        return next((library for library in installs if not self.why_unusable(library)), None)


def explain_absence(
    library_key: str,
    finder: LibraryFinder,
    *,
    wanted: SpecifierSet = _ANY_VERSION,
    runtime: Runtime | None = None,
    targets: Sequence[Target] = (),
) -> str | None:
    """Explain in a few sentences why no local library is used. None if one is, or if none could be."""
    rules = finder.rules
    if finder.settings.local == "never" or not can_stand_in(library_key, rules):
        return None
    toolkit = rules[LAYOUTS][library_key].toolkit
    key = toolkit if is_whole_toolkit(toolkit, rules) else library_key
    request = _LibraryRequest(key, wanted, runtime, targets, rules)
    here = finder.find()
    per_target = [target.local for target in targets if target.local] or [here]
    known = dict.fromkeys(library for libraries in per_target for library in installs_of(libraries, key, rules))
    fitting = [library for library in known if not request.why_unusable(library)]
    if fitting:
        return _why_unused(fitting, request, finder.settings)
    sentences = [f"{request.why_unusable(library)}." for library in list(known)[:3]]
    hint = _module_hint(request, {library.path for library in known}, finder)
    return " ".join(filter(None, [*(sentences or [_not_found(key, per_target[0], rules)]), hint]))


def _why_unused(fitting: Sequence[LocalLibrary], request: _LibraryRequest, settings: Settings) -> str | None:
    shared = shared_by(request.targets, request.key, request.rules)
    if not request.targets or not all(map(request.why_unusable, shared)):
        return None
    subject = f"The local {describe(fitting[0], request.rules)}"
    if settings.local == "fallback" and not any(target.local for target in request.targets):
        return f"{subject} would do if the target has it too; --local prefer says so."
    return f"{subject} would do, but not every target has it at that path."


def _not_found(key: str, libraries: Sequence[LocalLibrary], rules: Rules) -> str:
    if is_whole_toolkit(key, rules) and any(library.name == key for library in libraries):
        key = rules[TOOLKITS][key].coverage_from or key
    layout = rules[LAYOUTS][key]
    variables = [*layout.variables[:1], *rules[TOOLKITS][layout.toolkit].variables[:1]]
    return f"No local {title_of(key, rules)} was found (looked in {', '.join(variables)}, the loader's path)."


def _module_hint(request: _LibraryRequest, known: Collection[str], finder: LibraryFinder) -> str | None:
    from gpuresolve.host.local.modules import available_modules

    rules = request.rules
    names = [request.key, *rules[TOOLKITS][rules[LAYOUTS][request.key].toolkit].packages]
    # A pin is that of the newest release of a framework, and one of its older releases may pin less.
    is_pinned = any(specifier.operator == "==" for specifier in request.wanted)
    unpinned, second_best = dataclasses.replace(request, wanted=_ANY_VERSION), None
    for module, environ in available_modules(names, finder.reporter):
        libraries = [library for library in finder.find(environ=environ) if library.path not in known]
        if library := request.first_usable(libraries):
            return _advice(module, library, "would do", rules)
        if is_pinned and not second_best and (library := unpinned.first_usable(libraries)):
            second_best = _advice(module, library, "may suit a release with another pin", rules)
    return second_best


def _advice(module: str, library: LocalLibrary, outlook: str, rules: Rules) -> str:
    brings = f"{title_of(library.name, rules)} {library.version}"
    return f"A module has {brings}, which {outlook}: module load {shlex.quote(module)}"
