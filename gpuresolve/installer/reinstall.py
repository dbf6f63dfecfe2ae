"""`--reinstall` and `--reinstall-package`: installs again what an environment already has."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from gpuresolve.fetch.cache.store import Store
from gpuresolve.host.environment import Environment
from gpuresolve.installer.wheels import Installer
from gpuresolve.model.plan import Plan
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import Fault, GpuresolveError


def names_to_reinstall(plan: Plan, settings: Settings) -> frozenset[str]:
    """The packages that the settings ask to reinstall, spelt as in the plan."""
    named = set(map(canonicalize_name, settings.reinstall_package))
    return frozenset(
        package.name for package in plan.packages if settings.reinstall or canonicalize_name(package.name) in named
    )


def with_reinstalls(plan: Plan, environment: Environment, settings: Settings, installer: Installer) -> Plan:
    """The plan, in which a package to be reinstalled is no longer kept, and has the file that it came from."""
    if not (settings.reinstall or settings.reinstall_package):
        return plan
    from gpuresolve.installer.removal import file_of

    names = names_to_reinstall(plan, settings)
    planned = {canonicalize_name(package.name) for package in plan.packages}
    warnings = [
        f"{name} is not reinstalled, because it is not among the packages asked for or their dependencies"
        for name in settings.reinstall_package
        if canonicalize_name(name) not in planned
    ]
    installed = {distribution.name: distribution for distribution in environment.installed()}
    packages = []
    for package in plan.packages:
        present = installed.get(package.name)
        if not package.kept or package.name not in names:
            packages.append(package)
        elif package.record is not None:
            packages.append(replace(package, kept=False))
        elif present is None or present.inherited or present.fixed or present.is_direct:
            packages.append(package)
            if present and present.fixed:
                warnings.append(f"{package.name} is not reinstalled, because conda installed it; use --backend conda")
            elif present and not present.inherited:
                warnings.append(f"{package.name} is not reinstalled; give the folder or URL that it came from")
        elif file := file_of(present, plan, installer.store, installer.indexes, or_source=True):
            packages.append(replace(package, kept=False, file=file))
        else:
            raise Fault(
                f"cannot reinstall {package.name} {package.version}: its file is neither in the cache nor on the"
                " indexes; name the index or folder that it came from"
            )
    return replace(plan, packages=tuple(packages), warnings=(*plan.warnings, *warnings))


def repair_interpreter(environment: Environment, settings: Settings, store: Store) -> None:
    """Reinstall a prefix's conda packages if its Python no longer starts, since planning has to run it."""
    if (settings.reinstall or settings.reinstall_package) and environment.is_conda:
        try:
            environment.installed()
        except GpuresolveError:
            from gpuresolve.installer.conda.install import reinstall_all

            store.reporter.note(f"the Python of {environment.prefix} does not start; reinstalling its conda packages")
            reinstall_all(environment, store)
