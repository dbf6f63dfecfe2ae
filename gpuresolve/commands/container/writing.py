"""Plans an image and writes its build context."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from packaging.version import Version

from gpuresolve.commands import planning
from gpuresolve.commands.bundle.layout import BundleLayout, folders_of
from gpuresolve.commands.bundle.locks import (
    earlier_contents,
    earlier_versions,
    lock_among,
    locked_targets,
    plan_of_lock,
)
from gpuresolve.commands.bundle.manifest import FORMAT, Manifest, replacing
from gpuresolve.commands.bundle.python import python_plan
from gpuresolve.commands.bundle.tool import LAUNCHER, OLDEST_PYTHON, Tool, write_tools
from gpuresolve.commands.container.digests import pinned
from gpuresolve.commands.container.edits import EarlierRecipe, finished
from gpuresolve.commands.container.host_requirements import host_needs
from gpuresolve.commands.container.images import Image, choose_image, is_default
from gpuresolve.commands.container.layers import Layer, early_layers, plan_up_to
from gpuresolve.commands.container.options import ImageOptions
from gpuresolve.commands.container.recipes import Recipe, Step
from gpuresolve.commands.flags import warn_of_unused
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import require_target
from gpuresolve.host.targets import names_a_target
from gpuresolve.lock.compare import Changes, Contents, compare
from gpuresolve.lock.load import Lock
from gpuresolve.lock.node import with_python_of
from gpuresolve.lock.write import lock_text
from gpuresolve.model.plan import Package, Plan, has_conda_part
from gpuresolve.model.platform import narrowest
from gpuresolve.model.request import Inputs
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Cause, Refusal
from gpuresolve.util.files import write_atomically
from gpuresolve.util.redaction import has_token, without_credentials
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.urls import local_path

LOCK = "pylock.toml"
MANIFEST = ".gpuresolve.json"
RECIPES = {"containerfile": "Containerfile", "apptainer": "apptainer.def"}

Format = Literal["containerfile", "apptainer"]


@dataclass(frozen=True)
class BuildContext:
    plan: Plan
    image: str
    recipe: Path
    #: How its lock differs from the one that the folder held, if it held one.
    changes: Changes | None = None


def write_context(
    inputs: Inputs,
    folder: Path,
    session: Session,
    *,
    format: Format = "containerfile",
    with_python: bool = False,
    user: str | None = None,
    system_packages: Sequence[str] | None = None,
    cache_mounts: bool | None = None,
    pin_base: bool | None = None,
    registry: str | None = None,
) -> BuildContext:
    """Solve for the configured targets' GPUs inside the base image, and write a recipe that needs no GPU to build.

    The options that are None stay as the folder's earlier recipe has them.
    """
    settings = session.settings
    if format not in RECIPES:
        raise BadInput(f"the format of a recipe is {' or '.join(RECIPES)}, not {format!r:.40}")
    if settings.local == "only":
        raise BadInput("an image cannot use this machine's libraries, so container does not take --local only")
    if user and format == "apptainer":
        warn_of_unused(["user"], "an Apptainer image runs as its caller", session)
    if registry and pin_base is False:
        warn_of_unused(["registry"], "the base image is not pinned", session)
    recipes = _earlier_recipes(folder, format)
    options = recipes[0].record.options if recipes else ImageOptions()
    pins = True if registry and pin_base is None else pin_base
    options = options.amended(system_packages, user=user, cache_mounts=cache_mounts, pin_base=pins)
    flags = [*["--with-python"] * with_python, *(["--base-image", settings.base_image] if settings.base_image else [])]
    flags += ["--user", user] if user else []
    flags += ["--system-package", ",".join(options.system_packages)] if system_packages else []
    switches = {"cache-mounts": cache_mounts, "pin-base": pin_base}
    flags += [f"--{name}" if is_on else f"--no-{name}" for name, is_on in switches.items() if is_on is not None]
    flags += ["--registry", without_credentials(registry)] if registry else []
    command = shlex.join(["container", *flags, *["--format", format] * (format == "apptainer"), "-o", str(folder)])
    preferred = earlier_versions([folder / LOCK], session)
    plan, image, session = _plan(inputs, preferred, command, session.amended(local="never"), with_python)
    require_target(plan, session.settings)
    target = narrowest(plan.targets)
    if not has_conda_part(plan) and (with_python or not image.has_python_of(target)):
        session.reporter.note(f"taking Python {target.python_minor} from conda, not from {image.name}")
        plan = replace(plan, packages=(*python_plan(target, session, preferred).packages, *plan.packages))
    earlier = earlier_contents([folder / LOCK], session)
    changes = compare(earlier, Contents.of_plan(plan)) if earlier.pins else None
    earlier_base = recipes[0].record.base if recipes else ""
    if earlier_base and not settings.base_image and not is_default(earlier_base, session.rules):
        session.reporter.warn(f"the base image changes to {image.name}; --base-image {earlier_base} keeps the old one")
    if options.pin_base:
        image = replace(image, name=pinned(image.name, earlier_base, registry, session))
    if not session.settings.dry_run:
        _write(session.with_hashes(_built_ahead(plan, session)), image, options, folder, format, session)
    if changes and (warning := changes.warning(folder, dry_run=session.settings.dry_run)):
        plan = replace(plan, warnings=(*plan.warnings, warning))
    return BuildContext(plan, image.name, folder / RECIPES[format], changes)


def _earlier_recipes(folder: Path, format: Format) -> list[EarlierRecipe]:
    """The recipes that an earlier run wrote, the one in this format first."""
    listed = Manifest.for_writing(folder / MANIFEST).files
    names = dict.fromkeys([RECIPES[format], *RECIPES.values()])
    return [EarlierRecipe.read(folder / name) for name in names if name in listed and (folder / name).is_file()]


def _save_edits(earlier: EarlierRecipe, name: str, reporter: Reporter) -> None:
    """Copy the recipe if the one called `name`, which takes its place, would lack something of the user's."""
    if earlier.path.name != name and (earlier.is_edited or any(map(str.strip, earlier.steps.values()))):
        reporter.warn(f"your steps do not carry over to {name}; the earlier recipe is now {earlier.save_copy()}")
    elif earlier.is_edited:
        state = "was edited outside the marks for your steps" if earlier.record.sha256 else "may have been edited"
        reporter.warn(f"{earlier.path} {state}, so it is saved as {earlier.save_copy()}; move your lines to the marks")


def _plan(
    inputs: Inputs, preferred: dict[str, Version], command: str, session: Session, with_python: bool
) -> tuple[Plan, Image, Session]:
    if lock := lock_among(inputs):
        targets, session = locked_targets(lock, session)
        environments = Lock.load(lock).environments()
        if len(environments) == 1:
            header = environments[0].header
            has_local, has_conda = bool(header and header.local), bool(header and header.conda)
        elif names_a_target(session.settings):
            chosen = plan_of_lock(lock, inputs, targets, session)
            has_local, has_conda = any(package.local for package in chosen.packages), has_conda_part(chosen)
            session = session.amended(python=chosen.targets[0].python_minor)
        else:
            tags = [Cause("target", f"--target {target}") for target in targets if target.os == "linux"]
            raise BadInput(f"{lock} holds several environments, and an image holds one; name its machine", tags)
        if has_local:
            raise Refusal(f"{lock} relies on local libraries, which an image does not have; resolve with --local never")
        image, targets = _in_image(targets, session, from_conda=with_python or has_conda)
        return plan_of_lock(lock, inputs, targets, session), image, session
    request, session = planning.make_request(inputs, session, command=command, for_lock=True)
    image, targets = _in_image(request.targets, session, from_conda=with_python or session.settings.backend == "conda")
    return planning.solve(replace(request, targets=targets, preferred=preferred), session), image, session


def _in_image(targets: tuple[Target, ...], session: Session, *, from_conda: bool) -> tuple[Image, tuple[Target, ...]]:
    """Choose the base image, and return it with the targets as a program inside it sees them."""
    settings = session.settings
    image = choose_image(targets[0], settings, session.rules, session.reporter, needs_python=not from_conda)
    # The nodes' own Pythons may differ, and none of them matters.
    hosts = (with_python_of(targets[0], target.without_gpus() if settings.cpu else target) for target in targets)
    keep_python = from_conda or bool(settings.python) or image.python is None
    return image, tuple(dict.fromkeys(image.target_inside(host, keep_python=keep_python) for host in hosts))


def _built_ahead(plan: Plan, session: Session) -> Plan:
    """Pure Python is built here. Anything else is left to the image, if the image can get at its source."""
    packages = []
    for package in plan.packages:
        try:
            if package.needs_building:
                (package,) = session.build_wheels(replace(plan, packages=(package,)), python=None).packages
        except Refusal:
            if package.file is None and package.direct and local_path(package.direct.url):
                raise
            session.reporter.warn(f"{package.name} will be built in the image, so the base image needs its build tools")
        packages.append(package)
    return replace(plan, packages=tuple(packages))


def _write(plan: Plan, image: Image, options: ImageOptions, folder: Path, format: Format, session: Session) -> None:
    layers = early_layers(plan, session.rules) if format == "containerfile" else []
    layout = BundleLayout(folder)
    plan = layout.place(plan, lambda package: _subfolder(package, layers))
    placed = {(package.source, package.name): package for package in plan.packages}
    layers = [replace(layer, adds=tuple(placed[new.source, new.name] for new in layer.adds)) for layer in layers]
    locks = {f"layers/pylock.{layer.name}.toml": plan_up_to(layers[:n], plan) for n, layer in enumerate(layers, 1)}
    locks[LOCK] = plan
    texts = {name: lock_text(part, (folder / name).parent, session.settings) for name, part in locks.items()}
    steps = [Step(name, folders_of(layout.placed(part))) for name, part in locks.items()]
    recipe = Recipe(image.name, plan, steps, *host_needs(plan, session.rules), options)
    generated = recipe.containerfile() if format == "containerfile" else recipe.apptainer()
    tool = _tool(plan, image, earlier_versions([folder / LOCK], session), session)
    files = sorted({*texts, RECIPES[format], *layout.files, tool.name, LAUNCHER})
    with replacing(folder / MANIFEST, Manifest(FORMAT, files=tuple(files)), session.reporter):
        layout.fill(session)
        write_tools([tool], folder, session)
        # The downloads may have been long, so the recipe is read as it is now.
        recipes = _earlier_recipes(folder, format)
        for earlier in recipes:
            _save_edits(earlier, RECIPES[format], session.reporter)
        own_steps = recipes[0].steps if recipes and recipes[0].path.name == RECIPES[format] else {}
        texts[RECIPES[format]] = finished(generated, image.name, options, own_steps)
        for name, text in texts.items():
            write_atomically(folder / name, text)


def _subfolder(package: Package, layers: list[Layer]) -> str | None:
    """Files that the build could not fetch go into the context, each layer's apart, so that it mounts only its own."""
    if not (package.file and (local_path(package.file.url) or has_token(package.file.url))):
        return None
    return f"files/{next((layer.name for layer in layers if package in layer.adds), 'rest')}"


def _tool(plan: Plan, image: Image, preferred: dict[str, Version], session: Session) -> Tool:
    target = narrowest(plan.targets)
    if image.python and image.python >= OLDEST_PYTHON:
        return Tool.plan(replace(target, python=image.python), session, preferred, with_python=False)
    return Tool.plan(target, session, preferred, with_python=True)
