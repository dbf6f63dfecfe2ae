"""`--upgrade` and `--upgrade-package`: which packages lose their installed or locked version."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.entries import errors_prefixed_with, parse_requirement
from gpuresolve.requirements.stacks import expand_stacks
from gpuresolve.rules.conda import CUDA_VERSION, library_key
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules


class Upgrades:
    """The packages that `--upgrade-package` names, under any of their names: a stack, a library or a distribution."""

    def __init__(self, settings: Settings, rules: Rules) -> None:
        self._rules = rules
        with errors_prefixed_with("--upgrade-package"):
            self.requirements = tuple(map(parse_requirement, settings.upgrade_package))
        self._names = {self._key(member.name) for member in expand_stacks(self.requirements, rules)}

    def __contains__(self, name: str) -> bool:
        return bool(self._names) and self._key(name) in self._names

    @property
    def may_change_runtime(self) -> bool:
        """Whether a GPU library is being upgraded, whose newest release may be built for another runtime."""
        return not self._names.isdisjoint(self._rules[LIBRARIES])

    def applied_to(self, request: Request) -> Request:
        """The request without the locked versions that would hold an upgrade back, and with the bounds given."""
        if not self.requirements:
            return request
        preferred = {name: version for name, version in request.preferred.items() if not self._is_released(name)}
        bounds = (requirement for requirement in self.requirements if requirement.specifier)
        return replace(request, preferred=preferred, constraints=(*request.constraints, *bounds))

    def _is_released(self, name: str) -> bool:
        """Whether a package loses its locked version. Upgrading a framework frees its extensions and runtime too."""
        if name in self:
            return True
        library = self._rules[LIBRARIES].get(self._key(name))
        if library is None:
            return name == CUDA_VERSION and self.may_change_runtime
        if library.follows:
            return library.follows in self
        upgraded = (self._rules[LIBRARIES].get(key) for key in self._names)
        return library.is_runtime_part and any(rule and rule.is_framework_or_extension for rule in upgraded)

    def _key(self, name: str) -> str:
        name = canonicalize_name(name)
        return library_key(name, self._rules) or name
