"""What was read from a conda package's own files."""

from typing import TYPE_CHECKING

from gpuresolve.model.build import Build
from gpuresolve.util.dataclass import dataclass

if TYPE_CHECKING:
    from rattler import RepoDataRecord


@dataclass(frozen=True)
class Scan:
    record: "RepoDataRecord"
    build: Build
    #: The package also works on the CPU.
    gpu_is_optional: bool
