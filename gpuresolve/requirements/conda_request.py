"""Reads a request's files and specs into conda packages, channels, a runtime and a pip part."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gpuresolve.fetch.conda.channels import DEFAULT, choose_channels, members_of, replaced
from gpuresolve.fetch.conda.condarc import CondaConfig
from gpuresolve.fetch.conda.records import name_of, runtime_in_build, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.settings import Settings, names_python
from gpuresolve.requirements.conda_specs import CondaSpec, RuntimeHint, combine, translate
from gpuresolve.requirements.environment_file import is_environment_file, read_environment_file
from gpuresolve.rules.conda import library_keys
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import redact
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.variable_names import is_secret

# A path, an address or `name @ address`, which only pip's side can install.
_FOR_PIP = re.compile(r"^[.~/]|\.(whl|zip|tar\.gz)$|@|^[\w+]+://(?!.*::)")


@dataclass
class CondaRequest:
    roots: list[CondaSpec] = field(default_factory=list)
    channels: tuple[str, ...] = ()
    channel_priority: str = "strict"
    #: Fixed by a flag, or else by a spec such as `cudatoolkit=11.8`. It may be just `cuda`.
    runtime: Runtime | None = None
    #: The words that asked for `runtime`, where no flag did.
    hint: str | None = None
    #: The words whose runtime a flag overruled.
    set_aside: list[RuntimeHint] = field(default_factory=list)
    #: The `pip:` section of each environment file, and the rest of what goes to pip.
    pip_sections: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    pip_inputs: Inputs = field(default_factory=Inputs)
    #: Some channel was replaced, so the build strings in the files may be that channel's.
    foreign_builds: bool = False
    warnings: list[str] = field(default_factory=list)
    #: A spec that holds Python, if it comes at all, to the release that a target's tag or the prefix has.
    python_pin: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    #: The `pinned_packages` of conda's configuration.
    pins: tuple[str, ...] = ()
    archspec: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def has_pip_inputs(self) -> bool:
        """Whether the command line names something for pip to install."""
        return replace(self.pip_inputs, constraints=(), overrides=()) != Inputs()


def read_conda_request(
    request: Request, settings: Settings, rules: Rules, reporter: Reporter, config: CondaConfig
) -> CondaRequest:
    parsed, inputs = CondaRequest(channel_priority=config.channel_priority), request.inputs
    # The Pythons and compilers that gpuresolve fetches for itself are no environments of the user's.
    if request.settings:
        parsed.pins, parsed.archspec = config.pinned_packages, config.archspec
    listed: list[str] = []
    items: list[CondaSpec | RuntimeHint] = []
    for file in filter(is_environment_file, inputs.files):
        spec = read_environment_file(file, request.targets[0].platform)
        listed += spec.channels
        items += (item for typed in spec.dependencies for item in translate(typed, rules, file))
        if spec.pip:
            parsed.pip_sections[file] = spec.pip
        parsed.variables |= spec.variables
        parsed.warnings += (f"{file}: `{key}:` is not part of the format, and is ignored" for key in spec.unknown_keys)
    if file_name := next((typed for typed in inputs.requirements if is_environment_file(Path(typed))), None):
        raise BadInput(f"{file_name} is not a package; to read it as an environment file, write -r {file_name}")
    for_pip = tuple(typed for typed in inputs.requirements if _FOR_PIP.search(typed))
    items += (item for typed in inputs.requirements if typed not in for_pip for item in translate(typed, rules))
    others = tuple(file for file in inputs.files if not is_environment_file(file))
    parsed.pip_inputs = replace(inputs, requirements=for_pip, files=others)
    parsed.roots = [item for item in items if isinstance(item, CondaSpec)]
    hints = [item for item in items if isinstance(item, RuntimeHint)]
    hints += _set_channels(parsed, listed, settings, rules, config)
    _set_runtime(parsed, hints, request.runtime, settings, rules)
    for hint in () if settings.relax else parsed.set_aside:
        reporter.note(f"{hint.typed} asks for {hint.runtime.title}, which is set aside")
    _set_python(parsed, request, settings)
    if request.for_lock and (secrets := [name for name, value in parsed.variables.items() if is_secret(name, value)]):
        parsed.warnings.append(f"a lock holds no credentials, so it leaves out {', '.join(secrets)} of `variables:`")
    if parsed.pins:
        parsed.notes.append(f"keeping to {', '.join(parsed.pins)} (pinned in {config.origins['pinned_packages']})")
    if parsed.archspec:
        parsed.notes.append(f"CONDA_OVERRIDE_ARCHSPEC is set, so builds may need a CPU with {parsed.archspec}")
    if not parsed.roots:
        raise BadInput("nothing to install: name a conda package, or list some under `dependencies:`")
    return parsed


def _set_channels(
    parsed: CondaRequest, listed: list[str], settings: Settings, rules: Rules, config: CondaConfig
) -> list[RuntimeHint]:
    """Returns the runtimes that replaced channels such as `nvidia/label/cuda-11.8.0` asked for."""
    hints, why_replaced = [], partial(replaced, settings=settings, rules=rules, config=config)
    parsed.channels = choose_channels(listed, settings, rules, config)
    if parsed.channels != choose_channels(listed, settings, rules, CondaConfig()):
        origin = config.origins.get("channels", "conda's configuration")
        parsed.notes.append(f"using the channels {', '.join(map(redact, parsed.channels))} (from {origin})")
    instead = ", ".join(map(redact, settings.channel or [DEFAULT]))
    for name in dict.fromkeys(members_of([*listed, *(root.channel for root in parsed.roots if root.channel)], config)):
        if (why := why_replaced(name)) and name not in settings.channel:
            parsed.foreign_builds = True
            parsed.warnings.append(f"the {name} channel {why}; {instead} is used in its place")
            if label := re.search(r"/label/cuda-(\d+)\.(\d+)", name):
                hints.append(RuntimeHint(Runtime("cuda", (int(label[1]), int(label[2]))), name))
    for name in settings.channel:
        if why := why_replaced(name):
            parsed.warnings.append(f"the {name} channel {why}")

    def is_default(channel: str) -> bool:
        """Whether `channel::name` means no more than `name` from the channels that stand for the default."""
        return all(map(why_replaced, config.members(channel))) or (channel == DEFAULT and bool(settings.channel))

    parsed.roots = [
        replace(root, channel=None) if root.channel and is_default(root.channel) else root for root in parsed.roots
    ]
    return hints


def _set_runtime(
    parsed: CondaRequest, hints: list[RuntimeHint], flag: Runtime | None, settings: Settings, rules: Rules
) -> None:
    """`--cuda` overrides a CUDA version named in the file, and drops the specs that named it."""
    overruled = [hint for hint in hints if settings.retarget or (flag and not flag.agrees(hint.runtime))]
    parsed.set_aside = overruled
    typed = {hint.typed for hint in overruled}
    parsed.roots = [
        kept for root in parsed.roots for kept in (_without_hint(root, flag, rules) if root.typed in typed else [root])
    ]
    if settings.retarget:
        gpu = library_keys(rules)
        parsed.roots = [root.without_build() if root.name in gpu else root for root in parsed.roots]
    best = combine([hint for hint in hints if hint not in overruled])
    if best and not (flag and len(flag.release) >= len(best.runtime.release)):
        parsed.runtime, parsed.hint = best.runtime, best.typed
    else:
        parsed.runtime = flag


def _without_hint(root: CondaSpec, flag: Runtime | None, rules: Rules) -> list[CondaSpec]:
    if root.is_toolkit(rules):
        return [] if flag and flag.kind != "cuda" else [replace(root, rest="")]
    return [root.without_build() if runtime_in_build(root.build or "") else root]


def _set_python(parsed: CondaRequest, request: Request, settings: Settings) -> None:
    """--python or a tag decides, then a spec, then the prefix. With none of these, the solver is free."""
    target = request.targets[0]
    if names_python(settings):
        is_exact = settings.python and re.fullmatch(r"\d+\.\d+\.\d+t?", settings.python)
        release = str(target.python) if is_exact else target.python_minor.removesuffix("t")
        rest = f" {release}.*" + (" *t" if target.free_threaded else "")
        is_requested = settings.python or any(root.name == "python" for root in parsed.roots)
        parsed.roots = [root for root in parsed.roots if root.name != "python"]
        parsed.python_pin = f"python{rest}"
        parsed.roots += [CondaSpec("python", rest, typed=f"python+{target.python_minor}")] if is_requested else []
    elif not any(root.name == "python" and root.version for root in parsed.roots):
        installed = (version_of(record) for record in request.conda_prefix.records if name_of(record) == "python")
        parsed.python_pin = next((f"python {version.major}.{version.minor}.*" for version in installed), None)
    if (parsed.pip_sections or parsed.has_pip_inputs) and not any(root.name == "python" for root in parsed.roots):
        parsed.roots.append(CondaSpec("python", typed="python"))
