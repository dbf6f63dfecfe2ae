"""Reads a request's files and specs into one order: conda packages, channels, a runtime and a pip part."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuresolve.fetch.conda.channels import choose_channels, replaced
from gpuresolve.fetch.conda.records import name_of, runtime_in_build, version_of
from gpuresolve.host.conda_prefix import installed_records
from gpuresolve.model.build import Runtime
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.environment_file import is_environment_file, read_environment_file
from gpuresolve.resolver.conda.specs import CondaSpec, RuntimeWish, combine, translate
from gpuresolve.rules.conda import WISHES, library_keys
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import redact
from gpuresolve.util.reporter import Reporter

# A path, an address or `name @ address`, which only pip's side can install.
_FOR_PIP = re.compile(r"^[.~/]|\.(whl|zip|tar\.gz)$|@|^[\w+]+://(?!.*::)")


@dataclass
class CondaRequest:
    wants: list[CondaSpec] = field(default_factory=list)
    channels: tuple[str, ...] = ()
    #: Fixed by a flag, or else by a wish such as `cudatoolkit=11.8`. It may be just `cuda`.
    runtime: Runtime | None = None
    #: The words that asked for `runtime`, where no flag did.
    wish: str | None = None
    #: The `pip:` section of each environment file, and the rest of what goes to pip.
    pip_sections: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    pip_inputs: Inputs = field(default_factory=Inputs)
    #: Some channel was replaced, so the build strings in the files may be that channel's.
    foreign_builds: bool = False
    warnings: list[str] = field(default_factory=list)
    #: A spec that holds Python, if it comes at all, to the release that a target's tag or the prefix has.
    python_pin: str | None = None

    @property
    def has_pip_inputs(self) -> bool:
        """Whether the command line names something for pip to install."""
        return replace(self.pip_inputs, constraints=()) != Inputs()


def read_request(request: Request, settings: Settings, rules: Rules, reporter: Reporter) -> CondaRequest:
    order, inputs = CondaRequest(), request.inputs
    listed: list[str] = []
    found: list[CondaSpec | RuntimeWish] = []
    for file in filter(is_environment_file, inputs.files):
        spec = read_environment_file(file)
        listed += spec.channels
        found += (item for typed in spec.dependencies for item in translate(typed, rules, file))
        if spec.pip:
            order.pip_sections[file] = spec.pip
        if spec.variables:
            order.warnings.append(f"{file}: `variables:` is not applied; set {', '.join(spec.variables)} yourself")
    if file_name := next((typed for typed in inputs.requirements if is_environment_file(Path(typed))), None):
        raise BadInput(f"{file_name} is not a package; to read it as an environment file, write -r {file_name}")
    for_pip = tuple(typed for typed in inputs.requirements if _FOR_PIP.search(typed))
    found += (item for typed in inputs.requirements if typed not in for_pip for item in translate(typed, rules))
    others = tuple(file for file in inputs.files if not is_environment_file(file))
    order.pip_inputs = replace(inputs, requirements=for_pip, files=others)
    order.wants = [item for item in found if isinstance(item, CondaSpec)]
    wishes = [item for item in found if isinstance(item, RuntimeWish)]
    _settle_channels(order, listed, wishes, settings, rules)
    _settle_runtime(order, wishes, request, settings, rules, reporter)
    _settle_python(order, request, settings)
    return order


def _settle_channels(
    order: CondaRequest, listed: list[str], wishes: list[RuntimeWish], settings: Settings, rules: Rules
) -> None:
    order.channels = choose_channels(listed, settings, rules)
    instead = ", ".join(map(redact, settings.channel or order.channels[-1:]))
    for name in dict.fromkeys([*listed, *(want.channel for want in order.wants if want.channel)]):
        if (why := replaced(name, settings, rules)) and name not in settings.channel:
            order.foreign_builds = True
            order.warnings.append(f"the {name} channel {why}; {instead} is used in its place")
            if label := re.search(r"/label/cuda-(\d+)\.(\d+)", name):
                wishes.append(RuntimeWish(Runtime("cuda", (int(label[1]), int(label[2]))), name))
    for name in settings.channel:
        if why := replaced(name, settings, rules):
            order.warnings.append(f"the {name} channel {why}")
    order.wants = [
        replace(want, channel=None) if want.channel and _is_default(want.channel, settings, rules) else want
        for want in order.wants
    ]


def _is_default(channel: str, settings: Settings, rules: Rules) -> bool:
    """Whether `channel::name` means no more than `name` from the channels that stand for the default."""
    return bool(replaced(channel, settings, rules) or (channel == "conda-forge" and settings.channel))


def _settle_runtime(
    order: CondaRequest,
    wishes: list[RuntimeWish],
    request: Request,
    settings: Settings,
    rules: Rules,
    reporter: Reporter,
) -> None:
    """A flag beats a wish, and takes the words that made the wish along."""
    flag = request.runtime
    overruled = [w for w in wishes if settings.retarget or (flag and not flag.agrees(w.runtime))]
    for wish in overruled:
        reporter.note(f"{wish.typed} asks for {wish.runtime.title}, which is set aside")
    typed = {wish.typed for wish in overruled}
    order.wants = [
        kept for want in order.wants for kept in (_unwished(want, flag, rules) if want.typed in typed else [want])
    ]
    if settings.retarget:
        gpu = library_keys(rules)
        order.wants = [want.without_build() if want.name in gpu else want for want in order.wants]
    best = combine([wish for wish in wishes if wish not in overruled])
    if best and not (flag and len(flag.release) >= len(best.runtime.release)):
        order.runtime, order.wish = best.runtime, best.typed
    else:
        order.runtime = flag


def _unwished(want: CondaSpec, flag: Runtime | None, rules: Rules) -> list[CondaSpec]:
    wish = rules[WISHES].get(want.name)
    if wish and wish.versioned:
        return [] if flag and flag.kind != "cuda" else [replace(want, rest="")]
    return [want.without_build() if runtime_in_build(want.build or "") else want]


def _settle_python(order: CondaRequest, request: Request, settings: Settings) -> None:
    """--python or a tag decides, then a spec, then the prefix. With none of these, the solver is free."""
    target = request.targets[0]
    if settings.python or any("python+" in tag for tag in settings.target):
        is_exact = settings.python and re.fullmatch(r"\d+\.\d+\.\d+t?", settings.python)
        release = str(target.python) if is_exact else target.python_minor.removesuffix("t")
        rest = f" {release}.*" + (" *t" if target.free_threaded else "")
        asked = settings.python or any(want.name == "python" for want in order.wants)
        order.wants = [want for want in order.wants if want.name != "python"]
        order.python_pin = f"python{rest}"
        order.wants += [CondaSpec("python", rest, typed=f"python+{target.python_minor}")] if asked else []
    elif not any(want.name == "python" and want.version for want in order.wants):
        installed = (record for record in installed_records(request.prefix) if name_of(record) == "python")
        order.python_pin = next((f"python {version_of(r).major}.{version_of(r).minor}.*" for r in installed), None)
    if (order.pip_sections or order.has_pip_inputs) and not any(want.name == "python" for want in order.wants):
        order.wants.append(CondaSpec("python", typed="python"))
