"""The commands that findings offer. Every word is quoted, since paths and names come from the environment."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from gpuresolve.binary.loader import Loaded
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.host.local.places import loaded_module
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import gpu_fields
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.local import LAYOUTS, distribution_for


def install(
    inventory: Inventory, requirements: Iterable[str], runtime: Runtime | None = None, *, prefix: str = ""
) -> str:
    words = ["gpuresolve", "install", "--prefix", prefix or str(inventory.environment.prefix)]
    words += dict.fromkeys(requirements)
    if runtime:
        words += [f"--{runtime.kind}", runtime.number] if runtime.release else ["--cpu"] * (runtime.kind == "cpu")
    return shlex.join([*words, *_target_flags(inventory.session.settings)])


def _target_flags(settings: Settings) -> list[str]:
    """The flags with which the user named the target."""
    named = [("--target", value) for value in settings.target] + [("--gpu", value) for value in settings.gpu]
    named += [(flag, value) for flag, value in (("--driver", settings.driver), ("--glibc", settings.glibc)) if value]
    return [word for pair in named for word in pair]


def request_for(key: str, runtime: Runtime | None, inventory: Inventory) -> str:
    """What to ask for to get a library. A key that no rule maps would be taken for some stranger's package."""
    rules = inventory.rules
    library, layout = rules[LIBRARIES].get(key), rules[LAYOUTS].get(key)
    if not layout or inventory.environment.is_conda or (library and library.request):
        return key
    wheel = distribution_for(key, runtime.release[0], rules) if runtime and runtime.release else None
    return wheel or next(iter(rules[LIBRARIES][key if library else layout.toolkit].distributions))


def pip(inventory: Inventory, *arguments: str) -> str:
    """Through `--python`, because an environment that uv or gpuresolve made has no pip of its own."""
    return shlex.join(["pip", "--python", str(inventory.environment.prefix), *arguments])


def reinstall(inventory: Inventory, keep: Distribution, drop: Iterable[Distribution] = ()) -> str:
    if keep.conda:
        return shlex.join(["conda", "install", "-p", str(inventory.environment.prefix), "--force-reinstall", keep.name])
    removal = pip(inventory, "uninstall", "-y", keep.name, *(distribution.name for distribution in drop))
    return f"{removal} && {install(inventory, [keep.pin])}"


def conda_update(inventory: Inventory, path: str) -> str | None:
    """None if no conda package of the environment holds the file."""
    prefix = inventory.environment.prefix
    if not inventory.environment.is_conda:
        return None
    from gpuresolve.fetch.conda.records import name_of
    from gpuresolve.host.conda_prefix import installed_records

    relative = os.path.relpath(path, os.path.realpath(prefix))
    owner = next((record for record in installed_records(prefix) if relative in map(str, record.files)), None)
    return shlex.join(["conda", "update", "-p", str(prefix), name_of(owner)]) if owner else None


def put_first(folder: str, variable: str = "LD_LIBRARY_PATH") -> str:
    return f'export {variable}={shlex.quote(folder)}"${{{variable}:+:${variable}}}"'


def take_off_path(intruder: Loaded, inventory: Inventory) -> str:
    """Undo the variable through which a library came in."""
    environ = inventory.disk.loader_path.environ
    if intruder.step == "LD_PRELOAD":
        return "unset LD_PRELOAD"
    folder = os.path.dirname(intruder.file.path)
    entries = environ.get("LD_LIBRARY_PATH", "").split(":")
    at_fault = [entry for entry in entries if os.path.realpath(entry) == folder]
    if module := next(filter(None, (loaded_module(Path(entry).parent, environ) for entry in at_fault)), None):
        return shlex.join(["module", "unload", module])
    rest = ":".join(entry for entry in entries if entry and entry not in at_fault)
    return f"export LD_LIBRARY_PATH={shlex.quote(rest)}" if rest else "unset LD_LIBRARY_PATH"


def bundle(inventory: Inventory, requirements: Iterable[str]) -> str:
    """What to carry to a machine that cannot run this one's environments."""
    flags = _target_flags(inventory.session.settings) or [f"--target={target}" for target in inventory.targets]
    return shlex.join(["gpuresolve", "prefetch", *requirements, *flags, "-o", "bundle"])


def container(inventory: Inventory, requirements: Iterable[str]) -> str:
    """A container brings a newer libc than the host's, which must never be replaced by hand."""
    tags = filter(None, map(_gpu_fields, inventory.targets))
    flags = [word for tag in tags for word in ("--target", tag)] or ["--cpu"]
    return shlex.join(["gpuresolve", "container", *requirements, *flags, "-o", "image"])


def _gpu_fields(target: Target) -> str:
    fields = str(target).split("-")
    return "-".join(field for field in fields if field.partition("+")[0] in {*gpu_fields()} - {"rocm"})
