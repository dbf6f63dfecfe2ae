"""GPU runtimes, and the facts about a build of a package that decide where it runs."""

import re
from typing import Literal
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.util.dataclass import dataclass

_WORDS = "|".join(f"(?P<{kind}>{names.label_pattern})" for kind, names in VENDOR_NAMES.items())
# A major release is 10 to 29 or 3 to 9, which tells `cu92` (9.2) from `cu12`.
_RELEASE = r"(?P<major>[12]\d|[3-9])(?P<packed>\d{0,2})(?!\d)(?:[-_.](?P<minor>\d\d?)(?!\d))?"
_LABEL = rf"(?<![a-z])(?:(?P<plain>cpu|xpu)(?![a-z])|(?:{_WORDS})[-_.]?{_RELEASE})"


@dataclass(frozen=True)
class Runtime:
    """`cuda+12.8`, `rocm+7.2` or `cpu`. With fewer numbers (`cuda+12`, `rocm`) it stands for every such release."""

    kind: str
    release: tuple[int, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Runtime":
        match = re.fullmatch(r"(cpu|xpu)|([a-z]+)(?:\+(\d{1,4}(?:\.\d{1,6})*))?", text)
        if not match or not (match[1] or match[2] in VENDOR_NAMES):
            raise ValueError(f"{text!r} is not a runtime such as cuda+12.8, rocm+7.2 or cpu")
        return cls(match[1] or match[2], tuple(map(int, match[3].split(".")[:2])) if match[3] else ())

    @classmethod
    def from_label(cls, label: str | None) -> "Runtime | None":
        """The runtime named anywhere in a local version label or a distribution's name.

        `cu128`, `pt210cu130`, `git4cff872c.rocm10.0.0`, `cpu`, `cudf-cu13` and `cupy-cuda12x` each name one.
        """
        match = re.search(_LABEL, (label or "").lower())
        if not match:
            return None
        if match["plain"]:
            return cls(match["plain"])
        kind, packed = next(kind for kind in VENDOR_NAMES if match[kind]), match["packed"]
        # vLLM packs a patch number too, so `rocm714` could be 7.1.4 or 7.14.
        is_ambiguous = kind == "rocm" and len(packed) > 1 and packed.startswith("1")
        minor = None if is_ambiguous else packed[:1] or match["minor"]
        return cls(kind, (int(match["major"]), int(minor)) if minor else (int(match["major"]),))

    @classmethod
    def from_folder(cls, name: str) -> "Runtime | None":
        """`rocm6.2.4` and `cpu` are named for a runtime alone; `cu121.with.pypi.cudnn` says more, and gives None."""
        return cls.from_label(name) if re.fullmatch(rf"(?:{_LABEL})(?:\.\d+)*", name) else None

    @classmethod
    def from_url(cls, url: str) -> "Runtime | None":
        """The runtime that an address is for, as `/whl/cu121/` and `/torch-2.1.0+cu121.html` are."""
        parts = re.split(r"[/+]", unquote(urlsplit(url).path).removesuffix(".html"))
        return next(filter(None, map(cls.from_folder, reversed(parts))), None)

    def __str__(self) -> str:
        return f"{self.kind}+{self.number}" if self.release else self.kind

    @property
    def number(self) -> str:
        return ".".join(map(str, self.release))

    @property
    def title(self) -> str:
        """For prose: `CUDA 12.8`."""
        return f"{VENDOR_NAMES[self.kind].title if self.is_gpu else self.kind.upper()} {self.number}".strip()

    @property
    def is_gpu(self) -> bool:
        """Whether this is the runtime of a supported GPU vendor."""
        return self.kind in VENDOR_NAMES

    @property
    def label(self) -> str:
        """In PyTorch's spelling: `cu128`, `rocm7.2`, `cpu`."""
        return "cu" + self.number.replace(".", "") if self.kind == "cuda" else self.kind + self.number

    @property
    def variant(self) -> str | None:
        """The label that a package is shown with. A build for any release of a GPU runtime has none."""
        return None if self.is_gpu and not self.release else self.label

    @property
    def line(self) -> "Runtime":
        """The major release, within which libraries can be mixed."""
        return Runtime(self.kind, self.release[:1])

    def agrees(self, other: "Runtime") -> bool:
        """Whether the two match in every number that both give: `cuda+12` agrees with `cuda+12.8`."""
        return self.kind == other.kind and all(a == b for a, b in zip(self.release, other.release, strict=False))


def most_precise(*runtimes: Runtime | None) -> Runtime | None:
    """The first one, refined by each later one that agrees with it and gives more numbers."""
    best = None
    for runtime in filter(None, runtimes):
        if best is None or (best.agrees(runtime) and len(runtime.release) > len(best.release)):
            best = runtime
    return best


CPU = Runtime("cpu")

Origin = Literal["measured", "inferred", "vendor"]


@dataclass(frozen=True)
class Build:
    """The facts that decide where a build runs. An empty field sets no limit."""

    runtime: Runtime | None = None
    #: NVIDIA architectures ("80", "90a", "100f") for which the whole build has machine code, and PTX.
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    #: AMD target IDs: "gfx90a", "gfx906:xnack-", "gfx11-generic".
    gfx: tuple[str, ...] = ()
    #: The CUDA releases of the compilers that it carries, such as Triton's ptxas. One of them must know the GPU.
    compilers: tuple[Runtime, ...] = ()
    glibc: Version | None = None
    origin: Origin = "measured"
    #: The architectures that it has code for, if its vendor has no field above.
    archs: tuple[str, ...] = ()

    @property
    def device_code(self) -> tuple[tuple[str, ...], ...]:
        return self.sass, self.ptx, self.gfx, self.archs

    @property
    def has_device_code(self) -> bool:
        return any(self.device_code)

    @property
    def limits_gpus(self) -> bool:
        """Whether its device code or its compilers say which GPUs it supports."""
        return self.has_device_code or bool(self.compilers)
