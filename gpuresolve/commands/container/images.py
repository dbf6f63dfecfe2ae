"""Base images. An image's libc and Python replace the target's; only the GPUs and the driver are the host's."""

import re
from dataclasses import field, replace

from packaging.version import Version

from gpuresolve.commands.container.digests import DIGEST
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import INSTALLED_RUNTIMES, VENDOR_NAMES
from gpuresolve.rules.images import DEFAULT_IMAGES, IMAGES
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter

_NAME = re.compile(r"[A-Za-z0-9./][\w./:@+-]{0,300}", re.ASCII)


@dataclass(frozen=True)
class Image:
    name: str
    glibc: Version | None = None
    musl: Version | None = None
    #: The Python that it has, if any.
    python: Version | None = None
    #: The GPU runtimes that are installed in it, by kind.
    runtimes: dict[str, Runtime] = field(default_factory=dict, hash=False)

    def target_inside(self, target: Target, *, keep_python: bool) -> Target:
        """The target as seen from inside this image, which lacks the host's own libraries, ROCm included."""
        python = self.python if self.python and not keep_python else Version(target.python_minor.removesuffix("t"))
        kinds = {gpu.kind for gpu in target.gpus if gpu.kind in INSTALLED_RUNTIMES}
        return replace(
            target.updated({kind: self.runtimes.get(kind) for kind in kinds}),
            glibc=self.glibc,
            musl=self.musl,
            python=python,
            free_threaded=target.free_threaded and keep_python,
            local=(),
        )

    def has_python_of(self, target: Target) -> bool:
        return str(self.python) == target.python_minor


def choose_image(target: Target, settings: Settings, rules: Rules, reporter: Reporter, *, needs_python: bool) -> Image:
    """The configured base image, else a default. Facts that its name lacks come from `target`, with a warning."""
    if target.os != "linux":
        raise BadInput(f"a container runs Linux, not {target.os}; name a linux target")
    keys = (*target.kinds, "python" if needs_python and not target.free_threaded else "bare")
    default = next(rules[DEFAULT_IMAGES][key] for key in keys if key in rules[DEFAULT_IMAGES])
    name = settings.base_image or default.name.replace("{python}", target.python_minor)
    if not _NAME.fullmatch(name):
        raise BadInput(f"{name!r:.80} is not an image name such as python:3.12-slim-bookworm")
    if "@" in name and not name.endswith(".sif") and not DIGEST.fullmatch(name.partition("@")[2]):
        raise BadInput(f"the digest of {name} should be sha256: and 64 hexadecimal digits")
    image, bare = describe(name, rules)
    assumed = []
    if settings.glibc or not (image.glibc or image.musl):
        image = replace(image, glibc=target.glibc, musl=target.musl)
        assumed += (
            [] if settings.glibc else [f"musl {target.musl}" if target.musl else f"glibc {target.glibc} (--glibc)"]
        )
    if needs_python and not (image.python or bare):
        image = replace(image, python=Version(target.python_minor.removesuffix("t")))
        assumed += [] if settings.python else [f"Python {image.python} (--python, or --with-python if it has none)"]
    if assumed:
        reporter.warn(f"assuming that {name} has {' and '.join(assumed)}; the build fails if that will not do")
    return image


def is_default(name: str, rules: Rules) -> bool:
    """Whether the image is one that `choose_image` takes unasked, for any Python and with any digest."""
    patterns = (re.escape(image.name).replace(r"\{python\}", r"[\d.]+") for image in rules[DEFAULT_IMAGES].values())
    return any(re.fullmatch(pattern, name.partition("@")[0]) for pattern in patterns)


def describe(name: str, rules: Rules) -> tuple[Image, bool]:
    """What the rules say about an image, and whether it is known to have no Python."""
    matches = [(rule, match) for rule in rules[IMAGES].values() if (match := re.search(rule.pattern, name))]
    groups = {key: value for _, match in matches for key, value in match.groupdict().items() if value}
    musl = next((rule.musl for rule, _ in matches if rule.musl), None)
    glibc = None if musl else max((rule.glibc for rule, _ in matches if rule.glibc), default=None)
    try:
        python = Version(groups["python"]) if "python" in groups else None
        runtimes = {kind: Runtime.parse(f"{kind}+{groups[kind]}") for kind in VENDOR_NAMES if kind in groups}
    except ValueError as error:
        raise BadInput(f"an [image] rule captures no version in {name}: {error}") from error
    return Image(name, glibc, musl, python, runtimes), any(rule.bare for rule, _ in matches)
