"""Records that the user asked for a package which was already there as a dependency, so that `uninstall` keeps it."""

from packaging.utils import canonicalize_name

from gpuresolve.host.environment import Environment
from gpuresolve.model.plan import Plan
from gpuresolve.util.files import write_atomically


def mark_requested(plan: Plan, environment: Environment) -> None:
    requested = {canonicalize_name(package.name) for package in plan.packages if package.requested}
    for installed in environment.installed():
        info = installed.info
        is_ours = info and not (installed.inherited or installed.fixed) and (info / "RECORD").is_file()
        if info and is_ours and installed.name in requested and not installed.requested:
            record = (info / "RECORD").read_bytes().rstrip(b"\r\n")
            write_atomically(info / "RECORD", record + f"\n{info.name}/REQUESTED,,\n".encode())
            write_atomically(info / "REQUESTED", b"")
