"""Rules on the toolkits and libraries that are installed on a machine, and on the wheels that they can replace."""

import os
import re
from collections.abc import Iterator
from dataclasses import field
from typing import TYPE_CHECKING

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.rules.loader import Rules, Section
from gpuresolve.util.dataclass import dataclass

if TYPE_CHECKING:
    from gpuresolve.rules.libraries import Library


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """Where a vendor's software is installed. Paths are shell patterns, in which `{name}` is a folder's last part."""

    source: str
    #: The `local_library` whose presence makes a prefix a toolkit.
    anchor: str
    compiler: str
    #: Variables that name a prefix, and the prefixes that are searched without one.
    variables: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    #: Its names as a module or a Spack package.
    packages: tuple[str, ...] = ()
    #: From a prefix to others that belong with it, to its library folders, and to its include folders.
    related: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()
    #: From a prefix that holds only some parts to the toolkit that they belong to.
    home: tuple[str, ...] = ()
    #: Maps a processor to the folder names that `{target}` stands for.
    targets: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The release is read from files in the prefix, from macros in headers, or from the anchor's file name.
    release_files: tuple[str, ...] = ()
    release_headers: tuple[str, ...] = ()
    release_macros: tuple[str, ...] = ()
    anchor_tells_release_before: Version | None = None
    #: Its wheels' folders in site-packages.
    wheels: tuple[str, ...] = ()
    #: The variables that `env` sets to its prefix, and to its compiler.
    sets: tuple[str, ...] = ()
    sets_compiler: tuple[str, ...] = ()
    #: The variables that list the GPUs to compile for. Each maps to the form of one entry, then the separator.
    arch_lists: dict[str, str] = field(default_factory=dict)
    #: The toolkit stands in as a whole, for the distribution of its own name. This library's kernels are its coverage.
    coverage_from: str | None = None
    #: From this major on, the wheels of all its parts share the folder `merged`.
    merged_since: int | None = None
    merged: str = ""

    def __post_init__(self) -> None:
        for variable, form in self.arch_lists.items():
            if not re.fullmatch(r"([^{}]|\{(name|number|major|minor)\})+[^{}]", form):
                raise ValueError(f'arch_lists.{variable} should be an entry and a separator, like "{{name}};"')


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The files of one library. The key is that of its `library` rule."""

    source: str
    toolkit: str = "cuda"
    #: It is released with the toolkit, so the toolkit around it tells its runtime.
    part: bool = False
    #: The main file's name up to `.so`; or, for a compiler, its path in the prefix.
    stem: str | None = None
    later_stem: str | None = None
    program: str | None = None
    #: Patterns for the stems of its other files, and the ones among them without which it does not work.
    also: tuple[str, ...] = ()
    complete_with: tuple[str, ...] = ()
    #: The stems that it opens with no search path of its own.
    preloads: tuple[str, ...] = ()
    #: It asks for its other files by their whole version before it asks for their sonames.
    opens_full_names: bool = False
    #: Maps a runtime to what follows `.so.` in the soname.
    so: dict[str, str] = field(default_factory=dict)
    #: Releases at which the soname changed although the major did not.
    renamed_at: tuple[Version, ...] = ()
    variables: tuple[str, ...] = ()
    #: The version is read from the file's name, an entry of the toolkit's version.json or macros in `header`.
    #: Failing those, it may be the toolkit's release.
    version_in_name: bool = True
    manifest: str | None = None
    header: str | None = None
    macros: tuple[str, ...] = ()
    numbered_like_toolkit: bool = False
    #: Folders of kernels, relative to the library's folder, and the variable that overrides them.
    kernels: tuple[str, ...] = ()
    kernels_variable: str | None = None
    #: Its wheel's folders in site-packages.
    folders: tuple[str, ...] = ()
    #: What else the wheel holds: from the include folder (default: `header`), the library folder, and the prefix.
    headers: tuple[str, ...] | None = None
    members: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    tools_before_merge: tuple[str, ...] = ()
    #: The libraries that it links or opens.
    needs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for runtime in self.so:
            Runtime.parse(runtime)

    @property
    def stems(self) -> tuple[str, ...]:
        return tuple(stem for stem in (self.stem, self.later_stem) if stem)

    def so_number(self, major: int) -> str | None:
        template = self.so.get(f"{self.toolkit}+{major}", self.so.get(self.toolkit))
        return template and template.replace("{major}", str(major))


TOOLKITS = Section("local_toolkit", Toolkit)
LAYOUTS = Section("local_library", Layout)


def is_whole_toolkit(key: str, rules: Rules) -> bool:
    """Whether this is a toolkit whose libraries stand in only all together, as ROCm's do."""
    return key in rules[TOOLKITS] and rules[TOOLKITS][key].coverage_from is not None


def layouts_of(toolkit: str, rules: Rules) -> dict[str, Layout]:
    return {key: layout for key, layout in rules[LAYOUTS].items() if layout.toolkit == toolkit}


def stem_of(file: str | os.PathLike[str]) -> str:
    """`libcudnn` for `/usr/lib/libcudnn.so.9`."""
    return os.path.basename(file).partition(".so")[0]


def _library_rule(key: str, rules: Rules) -> "Library | None":
    # `detect` seldom gets here, and this import would take a sixth of the time that it is allowed.
    from gpuresolve.rules.libraries import LIBRARIES

    return rules[LIBRARIES].get(key)


def title_of(key: str, rules: Rules) -> str:
    return rule.title if (rule := _library_rule(key, rules)) else key


def distributions_of(key: str, rules: Rules) -> Iterator[str]:
    if rule := _library_rule(key, rules):
        yield from rule.distributions


def distribution_for(key: str, major: int, rules: Rules) -> str | None:
    """A library's distribution for a major release, such as `nvidia-cublas-cu12`, or `nvidia-cublas` from 13 on."""
    names = list(distributions_of(key, rules))
    suffixed = {int(suffix[1]): name for name in names if (suffix := re.search(r"-cu(\d+)$", name))}
    bare = [name for name in names if name not in suffixed.values()]
    toolkit = rules[TOOLKITS][rules[LAYOUTS][key].toolkit] if bare else None
    is_bare = toolkit and (is_merged(key, major, rules) or not (toolkit.merged_since or toolkit.coverage_from))
    return suffixed.get(major) or (bare[0] if is_bare else None)


def is_merged(key: str, major: int, rules: Rules) -> bool:
    """Whether the library's wheel installs into the one folder that all parts of the toolkit share."""
    layout = rules[LAYOUTS][key]
    since = rules[TOOLKITS][layout.toolkit].merged_since
    return layout.part and since is not None and major >= since


def wheel_folders(key: str, major: int, rules: Rules) -> tuple[str, ...]:
    """Where in site-packages frameworks expect a library's `lib` and `include`."""
    layout = rules[LAYOUTS][key]
    merged = rules[TOOLKITS][layout.toolkit].merged.replace("{major}", str(major))
    return (merged,) if is_merged(key, major, rules) else layout.folders
