"""Incompatibilities that have nothing to do with GPU code. `Policy` waives none of them."""

from dataclasses import field

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Runtime
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class WrongPython(Incompatibility):
    code = "wrong-python"
    blocker_template = "python+{python}"
    predicate_template = "have no build for Python {python}"
    python: str


@dataclass(frozen=True)
class WrongPlatform(Incompatibility):
    code = "wrong-platform"
    blocker_template = "{platform}"
    predicate_template = "have no wheel for {platform}"
    platform: str


@dataclass(frozen=True)
class WrongWheelTags(WrongPlatform):
    """The target does not support the tags of the wheel in a lock."""

    predicate_template = "are locked as a wheel for {tags}"
    tags: str


@dataclass(frozen=True)
class NotForRuntime(Incompatibility):
    """The library has no distribution for this runtime."""

    code = "wrong-runtime"
    blocker_template = "{wanted}"
    predicate_template = "have no build for {wanted.title}"
    remark_template = "{detail}"
    wanted: Runtime
    detail: str = field(default="", compare=False)


@dataclass(frozen=True)
class MissingExtra(Incompatibility):
    code = "missing-extra"
    predicate_template = "lack the extra {extra}, which brings its GPU libraries; --allow takes it without them"
    extra: str


@dataclass(frozen=True)
class Yanked(Incompatibility):
    code = "yanked"
    predicate_template = "are yanked"
    remark_template = "{why}"
    why: str = field(compare=False)


class TooRecent(Incompatibility):
    code = "excluded-newer"
    predicate_template = "are later than --exclude-newer"


class UnlistedHash(Incompatibility):
    code = "unlisted-hash"
    predicate_template = "have no usable file among the hashes given"


class SourceOnly(Incompatibility):
    code = "source-only"
    predicate_template = "have only a source distribution"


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
    predicate_template = "have invalid metadata"
    remark_template = "{fault}"
    fault: str = field(compare=False)


class NotCached(Incompatibility):
    code = "not-cached"
    predicate_template = "are not in the cache, and --offline is set"


class NotLocal(Incompatibility):
    code = "not-local"
    predicate_template = "are not installed on the target, and --local only forbids a download"


@dataclass(frozen=True)
class VariantUnsupported(Incompatibility):
    code = "variant-unsupported"
    predicate_template = "need a value of the variant property {feature} that the target lacks"
    feature: str

    @property
    def blocker(self) -> str:
        return next((kind for kind, names in VENDOR_NAMES.items() if self.feature.startswith(f"{names.maker} ")), "")


class NoGpuCode(Incompatibility):
    """Said of an older release, when the newer ones have GPU code that does not fit."""

    code = "no-gpu-code"
    predicate_template = "have no GPU code"


class NotChecked(Incompatibility):
    """Said of an older release, when the newer ones have GPU code that does not fit."""

    code = "unchecked"
    predicate_template = "are unchecked, and no more likely to fit than the newer releases"


class NotProbed(NotChecked):
    """The limit on probes was reached before this release, so it may or may not be compatible."""

    predicate_template = "are unchecked, as only the newest releases are read; pin an older one to have it checked"
