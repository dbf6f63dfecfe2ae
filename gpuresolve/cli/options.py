"""The options that commands share, and the session that is built from them."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpuresolve.cli.terminal import Terminal
from gpuresolve.commands.session import Session
from gpuresolve.commands.startup import running
from gpuresolve.model.settings import Settings
from gpuresolve.model.vendors import VENDOR_NAMES

if TYPE_CHECKING:
    from gpuresolve.model.request import Inputs

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def _group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def _flag(*names: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, is_flag=True, help=help)


json_option = _flag("--json", "as_json", help="Print one JSON object, also on failure.")
name_option = click.option("-n", "--name", "env_name", metavar="NAME", help="A conda environment, by its name.")
prefix_option = _group(
    click.option("--prefix", type=FOLDER, help="The environment. Default: the active one, else ./.venv."), name_option
)
link_scripts_option = _flag("--run-link-scripts", help="Run conda packages' post-link and pre-unlink scripts.")
install_options = _group(
    _flag("--compile-bytecode", help="Compile the environment's modules after installing."),
    _flag("--reinstall", help="Install the packages again even if they are installed."),
    click.option("--reinstall-package", multiple=True, metavar="NAME", help="Install this package again; repeatable."),
    prefix_option,
    link_scripts_option,
)

common_options = _group(
    click.option("--cache-dir", type=FOLDER, help="Default: the user's cache folder."),
    _flag("-v", "--verbose", help="Say more on stderr."),
    _flag("-q", "--quiet", help="Say only warnings and errors on stderr."),
)

target_options = _group(
    click.option("--target", multiple=True, metavar="TAG|FILE|NAME", help="A machine to suit; repeatable."),
    click.option("--gpu", multiple=True, metavar="NAME", help="A GPU, such as V100, sm_70 or gfx90a; repeatable."),
    click.option("--driver", metavar="VERSION", help="The target's NVIDIA driver, such as 535."),
    click.option("--glibc", metavar="VERSION", help="The target's glibc, such as 2.28."),
    click.option("--python", metavar="VERSION|PATH", help="The target's Python, such as 3.12."),
)

network_options = _group(
    _flag("--offline", help="Use only the cache and local files."),
    click.option("--cert", type=click.Path(path_type=Path), help="The certificate authorities to trust."),
    click.option("--client-cert", type=FILE, help="A client certificate, with its key."),
    click.option("--proxy", metavar="URL", help="The proxy for all requests."),
    click.option("--trusted-host", multiple=True, metavar="HOST", help="Do not check this host's certificate."),
    click.option(
        "--keyring-provider",
        type=click.Choice(["auto", "disabled", "import", "subprocess"]),
        help="How to ask keyring for an index's login. Default: auto.",
    ),
    click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Default: 15."),
    click.option("--retries", type=click.IntRange(0), metavar="N", help="Default: 5."),
)

index_options = _group(
    click.option("-i", "--index-url", metavar="URL", help="The index to use in place of the default one."),
    click.option("--extra-index-url", multiple=True, metavar="URL", help="A further index; repeatable."),
    click.option(
        "--index-strategy",
        type=click.Choice(["first-index", "unsafe-best-match"]),
        help="Take a package from the first index that has it, or from any. Default: any, except in uv projects.",
    ),
    click.option("-f", "--find-links", multiple=True, metavar="DIR|URL", help="A folder or page of wheels."),
    _flag("--no-index", help="Use only --find-links."),
    _flag("--no-vendor-indexes", help="Use only the indexes named, or the default one."),
    click.option("--channel", multiple=True, metavar="NAME", help="A conda channel. Default: conda-forge."),
    click.option(
        "--exclude-newer", metavar="DATE", help="Ignore files uploaded after this date, or in the last '7 days'."
    ),
    network_options,
)

#: Everything that a command needs in order to plan. `inputs_of` and `session_of` read the result.
planning_options = _group(
    click.argument("requirements", nargs=-1, metavar="[REQ]..."),
    click.option("-r", "--requirement", "files", multiple=True, type=FILE, help="A requirements or project file."),
    click.option("-c", "--constraint", "constraints", multiple=True, type=FILE, help="A constraints file."),
    click.option("--override", "overrides", multiple=True, type=FILE, help="Versions that replace what packages ask."),
    click.option("-e", "--editable", "editables", multiple=True, metavar="DIR|URL", help="A project to edit in place."),
    click.option("--extra", "extras", multiple=True, metavar="NAME", help="An extra of the pyproject.toml."),
    click.option("--group", "groups", multiple=True, metavar="NAME", help="A dependency group of the pyproject.toml."),
    target_options,
    *(
        click.option(f"--{kind}", metavar="VERSION", help=f"Use this {names.title} release.")
        for kind, names in VENDOR_NAMES.items()
    ),
    _flag("--cpu", help="Use CPU builds."),
    click.option("--backend", type=click.Choice(["pip", "conda"]), help="Default: pip; conda for conda's inputs."),
    click.option(
        "--local",
        type=click.Choice(["never", "fallback", "prefer", "only"]),
        help="When installed libraries stand in for downloads. Default: fallback.",
    ),
    click.option("--allow", multiple=True, metavar="NAME", help="Turn this package's GPU rejections into warnings."),
    _flag("--strict", help="Refuse a plan that holds a package whose GPU code could not be checked."),
    _flag("--retarget", help="Keep the versions of frozen pins, but choose builds for this target."),
    _flag("--relax", help="Retarget, and move the fewest pins by the least that makes them run on the target."),
    click.option("--write-relaxed", type=FILE, help="Relax, and write a copy of the -r file with the changes."),
    click.option("--only-binary", multiple=True, metavar="NAME|:all:", help="Never build this from source."),
    click.option("--no-binary", multiple=True, metavar="NAME|:all:", help="Always build this from source."),
    _flag("--pre", help="Consider pre-releases."),
    _flag("-U", "--upgrade", help="Prefer newer releases to those installed or locked."),
    click.option("-P", "--upgrade-package", multiple=True, metavar="NAME", help="Upgrade only this; repeatable."),
    _flag("--dry-run", help="Print the plan and change nothing."),
    index_options,
    _flag("--no-cache", help="Leave no cache behind."),
    common_options,
)


def session_of(flags: dict[str, Any]) -> Session:
    """Start a session from a command's flags. An unset flag does not override a variable or a settings file."""
    given = {field.name: flags.get(field.name) for field in fields(Settings)}
    settings = Settings.load(**{name: value for name, value in given.items() if value is not False and value != ()})
    reporter = Terminal(verbose=flags["verbose"], quiet=flags["quiet"])
    return click.get_current_context().with_resource(running(settings, reporter))


def inputs_of(flags: dict[str, Any]) -> "Inputs":
    from gpuresolve.model.request import Inputs

    flags = flags | {"extras": [name for text in flags["extras"] for name in text.split(",")]}
    return Inputs(**{field.name: tuple(flags[field.name]) for field in fields(Inputs)})
