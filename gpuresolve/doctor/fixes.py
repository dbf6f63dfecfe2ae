"""The commands that findings offer. Every word is quoted, since paths and names come from the environment."""

import dataclasses
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gpuresolve.binary.dynamic_loader import LoadedObject, SharedObject
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Remedy
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.host.local.places import loaded_module
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import INSTALLED_RUNTIMES, gpu_fields
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.local import LAYOUTS, distribution_for
from gpuresolve.util.redaction import redact

DOCTOR_SETTINGS = (
    *("target", "gpu", "driver", "glibc", "python", "cpu", "allow", "cache_dir"),
    *("index_url", "extra_index_url", "find_links", "no_index", "no_vendor_indexes", "channel", "exclude_newer"),
    *("index_strategy", "keyring_provider"),
    *("offline", "cert", "client_cert", "proxy", "trusted_host", "timeout", "retries"),
)
_CONDA_SYSTEM_LIBRARIES = {"libstdc++.so.6": "libstdcxx", "libgcc_s.so.1": "libgcc", "libgomp.so.1": "libgomp"}


def install(inventory: Inventory, requirements: Iterable[str], **changes: Any) -> str:
    """An `install` command. `changes` are settings that it needs, beyond those that the user gave."""
    return _command(inventory, "install", dict.fromkeys(requirements), changes)


def repair(inventory: Inventory, *flags: str) -> str:
    """A `doctor --fix` command. After an install, the settings for which `doctor` has no flag are left out."""
    others = {name: value for name, value in vars(inventory.configured).items() if name not in DOCTOR_SETTINGS}
    others.pop("prefix")
    return _command(inventory, "doctor", ["--fix", *flags, *["--verify"] * inventory.verify], others)


def _command(inventory: Inventory, command: str, words: Iterable[str], changes: dict[str, Any]) -> str:
    from gpuresolve.resolver.ways_out import flags_for

    prefix = changes.get("prefix", inventory.environment.prefix)
    changes = changes | {"prefix": None, "dry_run": False}
    settings = dataclasses.replace(inventory.settings, **changes)
    flags = flags_for(settings, inventory.configured)
    return shlex.join(map(redact, ["gpuresolve", command, "--prefix", str(prefix), *words, *flags]))


def request_for(key: str, runtime: Runtime | None, inventory: Inventory, *, conda: bool) -> str:
    """The requirement that installs a library. A key that no rule maps could name an unrelated project."""
    rules = inventory.rules
    library, layout = rules[LIBRARIES].get(key), rules[LAYOUTS].get(key)
    if not layout or conda or (library and library.request):
        return key
    wheel = distribution_for(key, runtime.release[0], rules) if runtime and runtime.release else None
    return wheel or next(iter(rules[LIBRARIES][key if library else layout.toolkit].distributions))


def reinstalling(distribution: Distribution) -> Remedy:
    return Remedy(reinstall=(distribution.name,), conda=distribution.conda)


def newer_conda_package(inventory: Inventory, library: SharedObject) -> Remedy | None:
    """The conda package that replaces a system library which is too old. The prefix's copy is found first."""
    if not inventory.environment.is_conda:
        return None
    from gpuresolve.fetch.conda.records import name_of
    from gpuresolve.host.conda_prefix import installed_records

    prefix = inventory.environment.prefix
    relative = os.path.relpath(library.real_path, os.path.realpath(prefix))
    owner = next((record for record in installed_records(prefix) if relative in map(str, record.files)), None)
    if owner:
        return Remedy(add=(f"{name_of(owner)}>{owner.version}",), conda=True)
    package = _CONDA_SYSTEM_LIBRARIES.get(library.name)
    return Remedy(add=(package,), conda=True) if package and not (prefix / "lib" / library.name).exists() else None


def put_first(folder: str, variable: str = "LD_LIBRARY_PATH") -> str:
    """The shell command that puts a folder at the start of a search path."""
    return f'export {variable}={shlex.quote(folder)}"${{{variable}:+:${variable}}}"'


def take_off_path(libraries: Sequence[LoadedObject], inventory: Inventory) -> str:
    """Undo the variable through which libraries came in. They all came through the same one."""
    environ = inventory.disk.loader_path.environ
    if libraries[0].found_via == "LD_PRELOAD":
        return "unset LD_PRELOAD"
    folders = {os.path.dirname(library.file.path) for library in libraries}
    entries = environ.get("LD_LIBRARY_PATH", "").split(":")
    at_fault = [entry for entry in entries if os.path.realpath(entry) in folders]
    modules = {
        os.path.realpath(entry): module for entry in at_fault if (module := loaded_module(Path(entry).parent, environ))
    }
    if modules.keys() == folders:
        return shlex.join(["module", "unload", *dict.fromkeys(modules.values())])
    rest = ":".join(entry for entry in entries if entry and entry not in at_fault)
    return f"export LD_LIBRARY_PATH={shlex.quote(rest)}" if rest else "unset LD_LIBRARY_PATH"


def bundle(inventory: Inventory, requirements: Iterable[str]) -> str:
    """A `prefetch` command, for a target that cannot run this machine's environments."""
    from gpuresolve.resolver.ways_out import flags_for

    given = inventory.settings
    machine = Settings(target=given.target, gpu=given.gpu, driver=given.driver, glibc=given.glibc)
    flags = list(flags_for(machine, Settings())) or [f"--target={target}" for target in inventory.targets]
    return shlex.join(["gpuresolve", "prefetch", *requirements, *flags, "-o", "bundle"])


def container(inventory: Inventory, requirements: Iterable[str]) -> str:
    """A `container` command. An image brings a newer libc, whereas the host's must never be replaced by hand."""
    tags = filter(None, map(_gpu_fields, inventory.targets))
    flags = [word for tag in tags for word in ("--target", tag)] or ["--cpu"]
    return shlex.join(["gpuresolve", "container", *requirements, *flags, "-o", "image"])


def _gpu_fields(target: Target) -> str:
    fields = str(target).split("-")
    return "-".join(field for field in fields if field.partition("+")[0] in {*gpu_fields()} - {*INSTALLED_RUNTIMES})
