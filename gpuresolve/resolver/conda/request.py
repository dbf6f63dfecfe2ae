"""Reads a request's files and specs into one order: conda packages, channels, a runtime and a pip part."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuresolve.fetch.conda.channels import choose_channels, replaced
from gpuresolve.fetch.conda.records import name_of, runtime_in_build, version_of
from gpuresolve.fetch.session import Context
from gpuresolve.host.conda_prefix import installed_records
from gpuresolve.model.build import Runtime
from gpuresolve.model.request import Inputs, Request
from gpuresolve.requirements.environment_file import is_environment_file, read_environment_file
from gpuresolve.resolver.conda.specs import RuntimeWish, Want, combine, translate
from gpuresolve.rules.conda import WISHES, library_keys
from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import redact

# A path, an address or `name @ address`, which only pip's side can install.
_FOR_PIP = re.compile(r"^[.~/]|\.(whl|zip|tar\.gz)$|@|^[\w+]+://(?!.*::)")


@dataclass
class Order:
    wants: list[Want] = field(default_factory=list)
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


def read_order(request: Request, context: Context) -> Order:
    order, inputs = Order(), request.inputs
    listed: list[str] = []
    found: list[Want | RuntimeWish] = []
    for file in filter(is_environment_file, inputs.files):
        spec = read_environment_file(file)
        listed += spec.channels
        found += (item for typed in spec.dependencies for item in translate(typed, context.rules, file))
        if spec.pip:
            order.pip_sections[file] = spec.pip
        if spec.variables:
            order.warnings.append(f"{file}: `variables:` is not applied; set {', '.join(spec.variables)} yourself")
    if file_name := next((typed for typed in inputs.requirements if is_environment_file(Path(typed))), None):
        raise BadInput(f"{file_name} is not a package; to read it as an environment file, write -r {file_name}")
    for_pip = tuple(typed for typed in inputs.requirements if _FOR_PIP.search(typed))
    found += (item for typed in inputs.requirements if typed not in for_pip for item in translate(typed, context.rules))
    others = tuple(file for file in inputs.files if not is_environment_file(file))
    order.pip_inputs = replace(inputs, requirements=for_pip, files=others)
    order.wants = [item for item in found if isinstance(item, Want)]
    wishes = [item for item in found if isinstance(item, RuntimeWish)]
    _settle_channels(order, listed, wishes, context)
    _settle_runtime(order, wishes, request, context)
    _settle_python(order, request, context)
    return order


def _settle_channels(order: Order, listed: list[str], wishes: list[RuntimeWish], context: Context) -> None:
    order.channels = choose_channels(listed, context)
    instead = ", ".join(map(redact, context.settings.channel or order.channels[-1:]))
    for name in dict.fromkeys([*listed, *(want.channel for want in order.wants if want.channel)]):
        if (why := replaced(name, context)) and name not in context.settings.channel:
            order.foreign_builds = True
            order.warnings.append(f"the {name} channel {why}; {instead} is used in its place")
            if label := re.search(r"/label/cuda-(\d+)\.(\d+)", name):
                wishes.append(RuntimeWish(Runtime("cuda", (int(label[1]), int(label[2]))), name))
    for name in context.settings.channel:
        if why := replaced(name, context):
            order.warnings.append(f"the {name} channel {why}")
    order.wants = [
        replace(want, channel=None) if want.channel and _is_default(want.channel, context) else want
        for want in order.wants
    ]


def _is_default(channel: str, context: Context) -> bool:
    """Whether `channel::name` means no more than `name` from the channels that stand for the default."""
    return bool(replaced(channel, context) or (channel == "conda-forge" and context.settings.channel))


def _settle_runtime(order: Order, wishes: list[RuntimeWish], request: Request, context: Context) -> None:
    """A flag beats a wish, and takes the words that made the wish along."""
    flag = request.runtime
    overruled = [w for w in wishes if context.settings.retarget or (flag and not flag.agrees(w.runtime))]
    for wish in overruled:
        context.reporter.note(f"{wish.typed} asks for {wish.runtime.title}, which is set aside")
    typed = {wish.typed for wish in overruled}
    order.wants = [
        kept for want in order.wants for kept in (_unwished(want, flag, context) if want.typed in typed else [want])
    ]
    if context.settings.retarget:
        gpu = library_keys(context.rules)
        order.wants = [want.without_build() if want.name in gpu else want for want in order.wants]
    best = combine([wish for wish in wishes if wish not in overruled])
    if best and not (flag and len(flag.release) >= len(best.runtime.release)):
        order.runtime, order.wish = best.runtime, best.typed
    else:
        order.runtime = flag


def _unwished(want: Want, flag: Runtime | None, context: Context) -> list[Want]:
    wish = context.rules[WISHES].get(want.name)
    if wish and wish.versioned:
        return [] if flag and flag.kind != "cuda" else [replace(want, rest="")]
    return [want.without_build() if runtime_in_build(want.build or "") else want]


def _settle_python(order: Order, request: Request, context: Context) -> None:
    """--python or a tag decides, then a spec, then the prefix. With none of these, the solver is free."""
    settings, target = context.settings, request.targets[0]
    if settings.python or any("python+" in tag for tag in settings.target):
        is_exact = settings.python and re.fullmatch(r"\d+\.\d+\.\d+t?", settings.python)
        release = str(target.python) if is_exact else target.python_minor.removesuffix("t")
        rest = f" {release}.*" + (" *t" if target.free_threaded else "")
        asked = settings.python or any(want.name == "python" for want in order.wants)
        order.wants = [want for want in order.wants if want.name != "python"]
        order.python_pin = f"python{rest}"
        order.wants += [Want("python", rest, typed=f"python+{target.python_minor}")] if asked else []
    elif not any(want.name == "python" and want.version for want in order.wants):
        installed = (record for record in installed_records(request.prefix) if name_of(record) == "python")
        order.python_pin = next((f"python {version_of(r).major}.{version_of(r).minor}.*" for r in installed), None)
    if (order.pip_sections or order.has_pip_inputs) and not any(want.name == "python" for want in order.wants):
        order.wants.append(Want("python", typed="python"))
