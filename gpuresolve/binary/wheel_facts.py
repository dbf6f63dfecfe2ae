"""Works out the facts of any wheel from the reports on its libraries. It needs no rule on the wheel."""

import fnmatch
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.coverage import coverage, union
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.vendors import kind_of, scanners
from gpuresolve.binary.vendors.cuda import served_sm
from gpuresolve.model.build import Build, Runtime, most_precise
from gpuresolve.model.linkage import BuildFacts, Linkage, Module
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.measure import MeasureRule, matches
from gpuresolve.rules.sonames import Soname, linked_major, parse_soname, without_runtime_suffix
from gpuresolve.rules.torch_exports import symbol_hash
from gpuresolve.util.graphs import reachable

#: A library with less than this share of the kernels of the largest is a side module, unless it has `_MANY_KERNELS`.
_SIDE_SHARE, _MANY_KERNELS = 0.1, 10
_NATIVE = re.compile(r"\.(so(\.[\w.]+)?|pyd|dll)$")
_DEVICE_FILES = {suffix: kind for kind, scanner in scanners().items() for suffix in scanner.suffixes}
_TORCH_GPU_LIBRARIES = {name: kind for kind, scanner in scanners().items() for name in scanner.torch_libraries}
#: bitsandbytes numbers Intel's releases by their years.
_VARIANT_LABELS = {kind: scanner.file_label_pattern for kind, scanner in scanners().items()} | {"xpu": r"xpu\d*"}
_VARIANT_LABEL = re.compile(
    "|".join(f"(?<![a-z0-9])(?P<{kind}>{label})(?![a-z0-9])" for kind, label in _VARIANT_LABELS.items() if label)
)


def is_native(path: str) -> bool:
    """Whether a file is named like a shared library or an extension module."""
    return bool(_NATIVE.search(path))


def is_binary_name(path: str) -> bool:
    """Whether a file is named like a shared library or a file of kernels."""
    return is_native(path) or _is_device_file(path)


def own_libraries(paths: Iterable[str], subject: Subject) -> list[str]:
    """A wheel's libraries without its copies of a vendor's, unless it is the vendor's own wheel."""

    def is_own(path: str) -> bool:
        soname = parse_soname(posixpath.basename(path), subject.rules)
        return soname is None or soname.rule.distribution == without_runtime_suffix(subject.name)

    native = list(filter(is_native, paths))
    return list(filter(is_own, native)) or native


def wheel_facts(reports: Sequence[FileReport], paths: Collection[str], subject: Subject) -> BuildFacts:
    """`reports` are on the wheel's own libraries, and `paths` are all its files."""
    method, rules = subject.method, subject.rules
    named = subject.implied or Runtime.from_label(subject.name)
    labels = {report.path: _variant_label(report.path) for report in reports}
    runtimes = sorted(set(filter(None, labels.values())), key=lambda runtime: (runtime.kind, runtime.release))
    if len(runtimes) < 2:
        return _Wheel(reports, paths, method, rules).facts(named)
    shared = [report for report in reports if labels[report.path] is None]
    variants = []
    for runtime in runtimes:
        # An unlabelled file may be a second copy of one variant, and is then no part of the others.
        files = [report for report in reports if labels[report.path] == runtime]
        files += [report for report in shared if _links_match(report, runtime, rules)]
        facts = _Wheel(files, paths, method, rules).facts(runtime)
        # The label is what the package chooses by, so it wins over the compiler that made the file.
        built = most_precise(runtime, facts.build.runtime)
        variants.append(BuildFacts(replace(facts.build, runtime=built), facts.linkage))
    common = _Wheel(shared, paths, method, rules)
    linkage = Linkage(is_plugin=any(not common.uses_gpu(report) for report in shared), variants=tuple(variants))
    return BuildFacts(Build(glibc=_newest_glibc(shared)), linkage)


def linkage_from_names(paths: Collection[str], rules: Rules) -> Linkage:
    """What a wheel supplies, for one whose libraries are too large to read for that alone."""
    held = {name: soname for name in map(posixpath.basename, paths) if (soname := parse_soname(name, rules))}
    supplies = sorted(name for name, soname in held.items() if not soname.is_renamed and soname.rule.role != "driver")
    bundles = sorted(name for name, soname in held.items() if soname.is_renamed)
    return Linkage(supplies=tuple(supplies), bundles=tuple(bundles), read_from="names")


def _is_device_file(path: str) -> bool:
    return path.endswith(tuple(_DEVICE_FILES)) and not re.search(r"/(tests?|examples?)/", path)


def _variant_label(path: str) -> Runtime | None:
    """The runtime in a file's name or in a folder of the package. The first folder is named for the distribution."""
    match = _VARIANT_LABEL.search(path.split("/", 1)[-1].lower())
    if not (match and match.lastgroup):
        return None
    _, *numbers = filter(None, match.groups())
    return Runtime(match.lastgroup, tuple(map(int, numbers)))


def _links_match(report: FileReport, runtime: Runtime, rules: Rules) -> bool:
    sonames = filter(None, (parse_soname(name, rules) for name in report.needed))
    return all(runtime.line in soname.runtimes for soname in sonames if soname.runtimes)


def _newest_glibc(reports: Iterable[FileReport]) -> Version | None:
    return max((report.glibc for report in reports if report.glibc), default=None)


def _kernel_count(report: FileReport) -> int:
    """About how many compiled source files a library holds for each GPU."""
    counts = report.kernels(report.sass) or report.kernels(report.ptx) or report.gfx or report.archs
    return sorted(counts.values())[len(counts) // 2] if counts else 0


def _alternative_groups(reports: Iterable[FileReport]) -> list[list[FileReport]]:
    """Files whose paths differ only in numbers are alternatives: `sm90/ops.so` and `sm100/ops.so`."""
    families: dict[str, list[FileReport]] = {}
    for report in reports:
        families.setdefault(re.sub(r"\d+", "#", report.path), []).append(report)
    return list(families.values())


def _compiler_of(report: FileReport) -> Runtime | None:
    """Each CUDA release has its version of PTX: 7.8 is from 11.8, 8.5 from 12.5, 8.7 from 12.8, 9.0 from 13.0."""
    isa = report.ptx_isa
    if report.toolkit or isa is None or isa.major < 7:
        return report.toolkit
    return Runtime("cuda", (isa.major + 4, isa.minor + (isa.major == 8 and isa.minor >= 6)))


class _Wheel:
    """The libraries that are loaded together: a whole wheel, or one variant of it."""

    def __init__(
        self, reports: Sequence[FileReport], paths: Collection[str], method: MeasureRule, rules: Rules
    ) -> None:
        self._reports, self._paths, self._method, self._rules = reports, paths, method, rules
        self._held = {*map(posixpath.basename, paths), *(report.soname for report in reports if report.soname)}
        self._by_path = {report.path: report for report in reports}
        path_of = {name: r.path for r in reports for name in (r.soname, posixpath.basename(r.path)) if name}
        self._linked_by = {r.path: [path_of[name] for name in r.needed if name in path_of] for r in reports}
        self._with_kernels = [report for report in reports if report.has_device_code]
        self._main = self._main_files()

    def facts(self, named: Runtime | None) -> BuildFacts:
        runtime = self._runtime(named)
        covered, narrower = self._coverage()
        links = {name for report in self._reports for name in self._vendors(report.needed) if name not in self._held}
        opens = {name for report in self._reports for name in self._opened(report, runtime)} - links
        unseen = {*self._bundled_without_backends(), *(self._method.opens if self._with_kernels else ())}
        linkage = replace(
            linkage_from_names(self._paths, self._rules),
            links=tuple(sorted(links)),
            opens=tuple(sorted(opens | unseen)),
            requires=tuple(sorted(self._required(links, runtime) | unseen)),
            is_plugin=self._is_plugin(),
            narrower_modules=narrower,
            torch_symbols=self._torch_symbols(),
            torch_is_optional=self._torch_is_optional(),
            read_from="binaries",
        )
        return BuildFacts(replace(covered, runtime=runtime, glibc=_newest_glibc(self._reports)), linkage)

    def uses_gpu(self, report: FileReport) -> bool:
        return any(
            file.has_device_code
            or file.kpack
            or self._vendors(file.needed)
            or _TORCH_GPU_LIBRARIES.keys() & file.needed
            for file in self._loaded_with([report])
        )

    def _main_files(self) -> list[FileReport]:
        """The libraries whose kernels say which GPUs the wheel is for."""
        files = [report for report in self._with_kernels if not matches(report.path, *self._method.optional)]
        if decisive := [report for report in files if self._method.decisive(report.path)]:
            return decisive
        # A file of nothing but `a` and `f` code is a fast path for those GPUs, beside the general ones.
        files = [
            file for file in files if file.gfx or file.archs or any(map(str.isdigit, (*file.sass, *file.ptx)))
        ] or files
        least = min(max(map(_kernel_count, files), default=0) * _SIDE_SHARE, _MANY_KERNELS)
        return [report for report in files if _kernel_count(report) >= least]

    def _coverage(self) -> tuple[Build, tuple[Module, ...]]:
        """Nothing says which modules a user needs, so a GPU is ruled out only if none of them serves it."""
        is_vendors = all(self._vendors([posixpath.basename(report.path)]) for report in self._main)
        if is_vendors or any(self._method.decisive(report.path) for report in self._main):
            return coverage(self._main, self._rules), ()
        parts = {family[0].path: self._union(family) for family in _alternative_groups(self._main)}
        whole = self._union(self._main)
        served = served_sm(whole, self._rules)
        narrower = {
            (part.sass, part.ptx): Module(path, part.sass, part.ptx)
            for path, part in reversed(parts.items())
            if (part.sass or part.ptx) and served_sm(part, self._rules) != served
        }
        return whole, tuple(reversed(narrower.values()))

    def _union(self, reports: Iterable[FileReport]) -> Build:
        return union([coverage([report], self._rules) for report in reports])

    def _runtime(self, named: Runtime | None) -> Runtime | None:
        """The major that the files link, refined by the compiler of the most kernels, and then by the wheel's name."""
        files = self._loaded_with(self._main) or self._reports
        linked = [soname for report in files for soname in self._vendors(report.needed).values()]
        kinds: set[str] = {soname.rule.runtime for soname in linked}
        kinds |= {_TORCH_GPU_LIBRARIES[name] for r in files for name in r.needed if name in _TORCH_GPU_LIBRARIES}
        kinds |= set(filter(None, map(kind_of, files)))
        # Loose files of kernels are each for one GPU and one use, so they tell the runtime and set no other limit.
        kinds = kinds or {_DEVICE_FILES[posixpath.splitext(path)[1]] for path in self._paths if _is_device_file(path)}
        if not kinds:
            return named if self._reports else None
        kind = named.kind if named and named.kind in kinds else min(kinds)
        largest = max(filter(_compiler_of, self._main or self._with_kernels), key=_kernel_count, default=None)
        major = linked_major((name for report in files for name in report.needed), self._rules)
        return most_precise(Runtime(kind), major, _compiler_of(largest) if largest else None, named)

    def _required(self, links: set[str], runtime: Runtime | None) -> set[str]:
        """See `SonameRule.role`. In a wheel without kernels, whatever uses the GPU stands for them."""
        users = self._users_of(self._main) if self._main else self._reports
        counted = [report for report in users if not matches(report.path, *self._method.optional)]
        beside_kernels = {name for report in self._loaded_with(counted) for name in report.needed}
        opened = {name for report in self._main for name in self._opened(report, runtime)}
        return {
            name
            for name, soname in self._vendors(links | opened).items()
            if soname.rule.role != "driver" and not soname.is_renamed and self._is_for(soname, runtime)
            # Where Windows would find a DLL is not modelled, so none is asked for.
            if not soname.is_dll
            if (name in links and (soname.rule.role != "add-on" or name in beside_kernels))
            or (soname.rule.role == "core" and soname.version and self._has_no_own_copy(soname))
        }

    def _has_no_own_copy(self, soname: Soname) -> bool:
        """A wheel that has its own copy of a library, or links the runtime statically, only looks for another."""
        return not soname.rule.linked_statically and not any(
            held.stem == soname.stem for held in self._vendors(self._held).values()
        )

    @staticmethod
    def _is_for(soname: Soname, runtime: Runtime | None) -> bool:
        """Of a program's tries at several versions of a library, only the one for its own runtime counts."""
        if runtime is None or runtime.kind != soname.rule.runtime:
            return False
        return not (soname.runtimes and runtime.release) or runtime.line in soname.runtimes

    def _opened(self, report: FileReport, runtime: Runtime | None) -> set[str]:
        """`libcublas.so.%d` is completed for the wheel's runtime, and left out if that is not known."""
        names = {
            (runtime and soname.name_in(runtime)) if soname.is_template else name
            for name, soname in self._vendors(report.opened).items()
        }
        return {name for name in names if name and name not in self._held}

    def _bundled_without_backends(self) -> Iterable[str]:
        """auditwheel copies libcudnn into a wheel, and misses the libraries that it opens to do its work."""
        linked = {name for report in self._reports for name in report.needed}
        for soname in self._vendors(linked & self._held).values():
            major, pattern = (soname.version or "0").partition(".")[0], soname.rule.front_for
            if pattern and soname.is_renamed and not soname.is_dll and not fnmatch.filter(self._held, pattern):
                yield f"{soname.stem}.so.{major}"

    def _is_plugin(self) -> bool:
        with_gpu = [report for report in self._reports if self.uses_gpu(report)]
        if not with_gpu:
            return any(map(_is_device_file, self._paths))
        # Open3D has `cpu/pybind.so` to fall back on beside `cuda/pybind.so`.
        fallbacks = {posixpath.basename(r.path) for r in self._reports if r.is_module and not self.uses_gpu(r)}
        if any(report.is_module and posixpath.basename(report.path) not in fallbacks for report in with_gpu):
            return False
        helpers = {report.path for report in self._loaded_with(with_gpu)}
        return any(report.path not in helpers and ".libs/" not in report.path for report in self._reports)

    def _torch_symbols(self) -> tuple[str, ...]:
        """Of alternatives, such as one library for each release of torch, only what they all import is certain."""
        defined = {value for report in self._reports for value in report.torch_exports}
        importers = _alternative_groups(report for report in self._reports if report.torch_imports)
        needed = (set.intersection(*(set(report.torch_imports) for report in family)) for family in importers)
        return tuple(sorted({name for names in needed for name in names if symbol_hash(name) not in defined}))

    def _torch_is_optional(self) -> bool:
        def imports_torch(report: FileReport) -> bool:
            return any(file.torch_imports for file in self._loaded_with([report]))

        importers = [report.path for report in self._reports if report.torch_imports]
        if all(matches(path, *self._method.optional) for path in importers):
            return bool(importers)
        if self._main:
            most = max(map(_kernel_count, self._main))
            users = self._users_of(report for report in self._main if _kernel_count(report) == most)
            return not any(map(imports_torch, users))
        modules = [report for report in self._reports if report.is_module]
        return 2 * sum(map(imports_torch, modules)) < len(modules)

    def _loaded_with(self, reports: Iterable[FileReport]) -> list[FileReport]:
        """These files, and all of the wheel's that they link, directly or not."""
        paths = reachable((report.path for report in reports), self._linked_by.__getitem__)
        return [self._by_path[path] for path in paths]

    def _users_of(self, reports: Iterable[FileReport]) -> list[FileReport]:
        """These files, and all of the wheel's that link one of them, directly or not."""
        paths = {report.path for report in reports}
        return [user for user in self._reports if paths & {file.path for file in self._loaded_with([user])}]

    def _vendors(self, names: Iterable[str]) -> dict[str, Soname]:
        return {name: soname for name in names if (soname := parse_soname(name, self._rules))}
