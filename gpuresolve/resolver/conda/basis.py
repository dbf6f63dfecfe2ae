"""Says what the verdict on each conda package rests on. Their archives are not read while solving."""

from collections.abc import Iterable, Mapping

from rattler import RepoDataRecord

from gpuresolve.fetch.conda.records import name_in
from gpuresolve.model.plan import Basis
from gpuresolve.resolver.conda.builds import Builds
from gpuresolve.resolver.ranking import dependencies_of

UNCHECKED_REASON = "the variant index has no record of it, and conda packages are not read while solving"
#: conda-forge's names for the parts of the vendors' toolkits, which serve every GPU of their release.
_TOOLKIT_PREFIXES = ("cuda-", "cudatoolkit", "libnv", "libnpp", "libcuobj", "gds-", "nsight-", "hip-", "rocm-")
#: A package this small only pins others.
_METAPACKAGE_BYTES = 64 << 10


def bases(records: Mapping[str, RepoDataRecord], builds: Builds) -> dict[str, Basis]:
    """What a known library depends on, such as pytorch's MAGMA, is taken to serve the same GPUs."""

    def direct(name: str) -> Iterable[str]:
        return (dependency for dependency in map(name_in, records[name].depends) if dependency in records)

    known = builds.names & records.keys()
    covered = known.union(*(dependencies_of(name, direct) for name in known))

    def basis(name: str, record: RepoDataRecord) -> Basis:
        build, is_pure = builds.of(record), record.subdir == "noarch"
        if build is None or build.runtime is None or not build.runtime.is_gpu:
            return "no-gpu-code" if is_pure else "no-sign"
        is_metapackage = is_pure or 0 < (record.size or 0) < _METAPACKAGE_BYTES
        return build.origin if name in covered or is_metapackage or name.startswith(_TOOLKIT_PREFIXES) else "unchecked"

    return {name: basis(name, record) for name, record in records.items()}
