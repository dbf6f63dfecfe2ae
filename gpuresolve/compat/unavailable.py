"""Incompatibilities that have nothing to do with GPU code. `Policy` waives none of them."""

from dataclasses import field

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Runtime
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class WrongPython(Incompatibility):
    code = "wrong-python"
    python: str

    @property
    def blocker(self) -> str:
        return f"python+{self.python}"

    def _predicate(self) -> tuple[str, str]:
        return "have", f"no build for Python {self.python}"


@dataclass(frozen=True)
class WrongPlatform(Incompatibility):
    code = "wrong-platform"
    platform: str

    @property
    def blocker(self) -> str:
        return self.platform

    def _predicate(self) -> tuple[str, str]:
        return "have", f"no wheel for {self.platform}"


@dataclass(frozen=True)
class WrongWheelTags(WrongPlatform):
    """The target does not support the tags of the wheel in a lock."""

    tags: str

    def _predicate(self) -> tuple[str, str]:
        return "are", f"locked as a wheel for {self.tags}"


@dataclass(frozen=True)
class NotForRuntime(Incompatibility):
    """A library's name means nothing on this runtime."""

    code = "wrong-runtime"
    wanted: Runtime
    detail: str = field(default="", compare=False)

    @property
    def blocker(self) -> str:
        return str(self.wanted)

    def _predicate(self) -> tuple[str, str]:
        return "have", f"no build for {self.wanted.title}" + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True)
class MissingExtra(Incompatibility):
    code = "missing-extra"
    extra: str

    def _predicate(self) -> tuple[str, str]:
        return "lack", f"the extra {self.extra}, which brings its GPU libraries; --allow takes it without them"


@dataclass(frozen=True)
class Yanked(Incompatibility):
    code = "yanked"
    why: str = field(compare=False)

    def _predicate(self) -> tuple[str, str]:
        return "are", "yanked" + (f" ({self.why})" if self.why else "")


@dataclass(frozen=True)
class TooRecent(Incompatibility):
    code = "excluded-newer"

    def _predicate(self) -> tuple[str, str]:
        return "are", "later than --exclude-newer"


@dataclass(frozen=True)
class UnlistedHash(Incompatibility):
    code = "unlisted-hash"

    def _predicate(self) -> tuple[str, str]:
        return "have", "no usable file among the hashes given"


@dataclass(frozen=True)
class SourceOnly(Incompatibility):
    code = "source-only"

    def _predicate(self) -> tuple[str, str]:
        return "have", "only a source distribution"


@dataclass(frozen=True)
class Placeholder(Incompatibility):
    code = "placeholder"
    name: str
    #: The package that people mean by its name.
    meant: str | None = None

    def _predicate(self) -> tuple[str, str]:
        return "are", "only a placeholder, with no code" + (f"; the real package is {self.meant}" if self.meant else "")


@dataclass(frozen=True)
class BadMetadata(Incompatibility):
    code = "bad-metadata"
    fault: str = field(compare=False)

    def _predicate(self) -> tuple[str, str]:
        return "have", f"invalid metadata ({self.fault})"


@dataclass(frozen=True)
class NotCached(Incompatibility):
    code = "not-cached"

    def _predicate(self) -> tuple[str, str]:
        return "are", "not in the cache, and --offline is set"


@dataclass(frozen=True)
class NotLocal(Incompatibility):
    code = "not-local"

    def _predicate(self) -> tuple[str, str]:
        return "are", "not installed on the target, and --local only forbids a download"


@dataclass(frozen=True)
class VariantUnsupported(Incompatibility):
    code = "variant-unsupported"
    feature: str

    @property
    def blocker(self) -> str:
        return next((kind for kind, names in VENDOR_NAMES.items() if self.feature.startswith(f"{names.maker} ")), "")

    def _predicate(self) -> tuple[str, str]:
        return "need", f"a value of the variant property {self.feature} that the target lacks"


@dataclass(frozen=True)
class NoGpuCode(Incompatibility):
    """Said of an older release, when the newer ones have GPU code that does not fit."""

    code = "no-gpu-code"

    def _predicate(self) -> tuple[str, str]:
        return "have", "no GPU code"


@dataclass(frozen=True)
class NotChecked(Incompatibility):
    """Said of an older release, when the newer ones have GPU code that does not fit."""

    code = "unchecked"

    def _predicate(self) -> tuple[str, str]:
        return "are", "unchecked, and no more likely to fit than the newer releases"


@dataclass(frozen=True)
class NotProbed(NotChecked):
    """The solve gave up before it came to this release, which may well fit."""

    def _predicate(self) -> tuple[str, str]:
        return "are", "unchecked, as only the newest releases are read; pin an older one to have it checked"
