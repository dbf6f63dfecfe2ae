"""Installs the conda package that stands for a local library."""

import json
import os
from collections.abc import Collection
from pathlib import Path

from gpuresolve.fetch.conda.records import stand_in_file
from gpuresolve.host.conda_prefix import META
from gpuresolve.model.plan import Package
from gpuresolve.resolver.conda.stand_ins import HOLDS_LINKS
from gpuresolve.util.files import write_atomically


def link_stand_in(package: Package, prefix: Path, *, occupied: Collection[str]) -> None:
    """Write the links, except at paths that are `occupied`, and the record by which conda can remove them again."""
    assert package.local and package.record
    record, paths = dict(package.record), []
    for path in package.local.files if record.get("features") == HOLDS_LINKS else ():
        link = prefix / "lib" / os.path.basename(path)
        link.parent.mkdir(exist_ok=True)
        if not os.path.lexists(link) and f"lib/{link.name}" not in occupied:
            link.symlink_to(path)
            paths.append(f"lib/{link.name}")
    file = stand_in_file(record)
    record |= {
        "fn": file.filename,
        "url": file.url,
        "channel": file.url.rsplit("/", 2)[0],
        "files": paths,
        "paths_data": {"paths_version": 1, "paths": [{"_path": path, "path_type": "softlink"} for path in paths]},
        "requested_specs": [package.name] if package.requested else [],
    }
    write_atomically(prefix / META / Path(file.filename).with_suffix(".json"), json.dumps(record, indent=2))
