"""Works out each conda package's `basis`: how its GPU code was checked. No archive is read while solving."""

from collections.abc import Iterable, Mapping

from rattler import RepoDataRecord

from gpuresolve.fetch.conda.records import name_in
from gpuresolve.model.plan import Basis
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.resolver.conda.builds import Builds
from gpuresolve.util.graphs import reachable

UNCHECKED_REASON = "the variant index has no record of it, and only an install reads conda packages"
#: conda-forge's names for the parts of the vendors' toolkits, which serve every GPU of their release.
_TOOLKIT_PREFIXES = tuple(prefix for names in VENDOR_NAMES.values() for prefix in names.conda_prefixes)
#: These are a sign of GPU code in a package that names no release of a toolkit.
_GPU_DEPENDENCIES = {"cuda-cudart", "cuda-nvrtc", "libcublas", "libcufft", "cudnn", "libcudnn"}
_GPU_DEPENDENCIES |= {f"__{kind}" for kind in VENDOR_NAMES}
#: A package this small only pins others.
_METAPACKAGE_BYTES = 64 << 10


def basis_by_name(records: Mapping[str, RepoDataRecord], builds: Builds) -> dict[str, Basis]:
    """The basis of each package. A known library's dependencies, such as MAGMA, are taken to serve its GPUs."""

    def direct(name: str) -> Iterable[str]:
        return (dependency for dependency in map(name_in, records[name].depends) if dependency in records)

    covered = set(reachable(builds.listed & records.keys(), direct))

    def basis(name: str, record: RepoDataRecord) -> Basis:
        build, is_pure = builds.of(record), record.subdir == "noarch"
        if record.file_name in builds.scans:
            return "measured"
        is_for_gpu = bool(build and build.runtime and build.runtime.is_gpu)
        is_metapackage = is_pure or 0 < (record.size or 0) < _METAPACKAGE_BYTES
        has_sign = is_for_gpu or _GPU_DEPENDENCIES.intersection(map(name_in, record.depends))
        # The index has nothing to infer a library's code from if it has measured no build for that CUDA major.
        is_unknown = is_for_gpu and build and build.origin == "inferred" and not build.has_device_code
        is_covered = name in covered and not (is_unknown and builds.holds_device_code(name))
        if has_sign and not (is_covered or is_metapackage or name.startswith(_TOOLKIT_PREFIXES)):
            return "unchecked"
        return build.origin if build and is_for_gpu else "no-gpu-code" if is_pure else "no-sign"

    return {name: basis(name, record) for name, record in records.items()}
