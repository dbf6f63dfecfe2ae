"""conda's explicit file: a list of addresses that conda, mamba and micromamba install without solving."""

from pathlib import Path

from rattler import PackageRecord

from gpuresolve.fetch.conda.records import restore
from gpuresolve.model.plan import Plan
from gpuresolve.resolver.conda.virtual_packages import subdir
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import write_atomically
from gpuresolve.util.redaction import redact


def write_explicit(plan: Plan, path: Path) -> None:
    """The format has no place for wheels or local libraries, so those are listed in comments."""
    packages = {package.name: package for package in plan.packages if package.source == "conda"}
    if not packages:
        raise BadInput(
            f"{path} would be conda's explicit file, and the plan has no conda packages; write a pylock.toml"
        )
    lines = [f"# platform: {subdir(plan.targets[0])}", *(f"# made for {target}" for target in plan.targets)]
    if omitted := [package for package in plan.packages if package.source != "conda"]:
        lines.append("# Also in the plan, and not installed by this file:")
        lines += (f"#   {' '.join(f'{package.name}=={package.version}'.split())}" for package in omitted)
    lines.append("@EXPLICIT")
    for record in PackageRecord.sort_topologically([*restore(packages.values())]):
        file = packages[record.name.normalized].file
        assert file
        lines.append(redact(file.url) + (f"#{file.sha256}" if file.sha256 else ""))
    write_atomically(path, "\n".join(lines) + "\n")
