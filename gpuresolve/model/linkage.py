"""What a wheel's binaries need from the rest of the environment. docs/scanning.md says how each fact is worked out."""

from __future__ import annotations

import re
from typing import Literal

from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class Module:
    """A library of a wheel that has kernels for fewer GPUs than the wheel as a whole."""

    path: str
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()


@dataclass(frozen=True)
class Linkage:
    #: The sonames of GPU libraries that the wheel links, and that it opens by name, without holding them itself.
    links: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    #: Those among them that its GPU code cannot work without. The driver's are never listed here.
    requires: tuple[str, ...] = ()
    #: The GPU libraries that it holds under their own sonames, and those that it holds as renamed copies.
    supplies: tuple[str, ...] = ()
    bundles: tuple[str, ...] = ()
    #: Its GPU code is all in plug-ins: it has other native code, and no Python module without a CPU twin links it.
    is_plugin: bool = False
    #: On a GPU that one of these lacks, some features fail and the rest work.
    narrower_modules: tuple[Module, ...] = ()
    #: The symbols that torch must export for it to load.
    torch_symbols: tuple[str, ...] = ()
    #: Only a side module imports those, so the rest works with any torch or none.
    torch_is_optional: bool = False
    #: Where it holds one library for each runtime release and loads one of them: the facts with each.
    variants: tuple[BuildFacts, ...] = ()
    #: `names`: only the list of its files was read, so that only `supplies` and `bundles` are known.
    #: `neighbours`: the releases before and after it were read, and agree.
    read_from: Literal["binaries", "names", "neighbours"] = "binaries"

    def holds(self, soname: str) -> bool:
        """Whether it has the library under that name or as a renamed copy.

        Ask this of torch on behalf of its extensions: its copies keep their sonames, and are loaded before them.
        """
        return soname in self.supplies or soname in (re.sub(r"[-.][0-9a-f]{8}(?=\.so)", "", n) for n in self.bundles)


@dataclass(frozen=True)
class BuildFacts:
    """All that is known of one wheel."""

    build: Build
    #: None if its libraries were not looked at.
    linkage: Linkage | None = None

    @property
    def has_gpu_code(self) -> bool:
        """Whether it holds kernels or is tied to a GPU runtime. Only opening the driver by name does not count."""
        return self.build.runtime not in (None, CPU) or bool(self.linkage and self.linkage.variants)

    def for_runtime(self, runtime: Runtime | None) -> BuildFacts | None:
        """The facts that hold where the framework is built for `runtime`; None if no variant is for its major.

        A wheel without variants gives itself. Otherwise this is the variant of that very release, or the newest
        before it within the major, or else the oldest in the major. Compare its runtime to tell which.
        """
        if not (self.linkage and self.linkage.variants):
            return self
        if runtime is None or runtime == CPU:
            return BuildFacts(self.build, Linkage())
        by_release = {
            variant.build.runtime.release: variant
            for variant in self.linkage.variants
            if variant.build.runtime and variant.build.runtime.agrees(runtime.line)
        }
        earlier = [release for release in by_release if release[: len(runtime.release)] <= runtime.release]
        return by_release[max(earlier) if earlier else min(by_release)] if by_release else None
