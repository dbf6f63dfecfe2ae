"""Tells other tools that an installed distribution meets requirements on another name.

pip and uv know nothing of the `provides` rule. An alias is a dist-info with no code, under the name that is required,
which keeps `pip check` clean and stops pip from installing the original over its substitute's files. Aliases are
derived from the installed packages, so no plan or lock lists them.
"""

import json
from collections.abc import Iterable, Iterator, Sequence

from packaging.utils import canonicalize_name

from gpuresolve.host.distributions import ALIAS, conda_infos, read_info
from gpuresolve.host.environment import Environment
from gpuresolve.model.plan import Package
from gpuresolve.model.request import Installed
from gpuresolve.rules.libraries import provided_name
from gpuresolve.rules.loader import Rules
from gpuresolve.util.requires_dist import requirement_name

FORMAT = 1


def read_aliases(environment: Environment) -> list[Installed]:
    markers = sorted(environment.path("platlib").glob(f"*.dist-info/{ALIAS}")) if environment.python else []
    infos = (marker.parent for marker in markers if marker.parent.name not in conda_infos(environment.prefix))
    return [alias for info in infos for alias in read_info(info)]


def is_stale(alias: Installed, staying: Sequence[Installed], added: Iterable[Package]) -> bool:
    """Whether an alias must go: its substitute is gone or being removed, or a real distribution has its name."""
    taken = {canonicalize_name(package.name) for package in added} | {distribution.name for distribution in staying}
    return alias.name in taken or not any(_pin(distribution) in alias.requires for distribution in staying)


def missing_aliases(distributions: Sequence[Installed], rules: Rules) -> Iterator[dict[str, bytes]]:
    """The files of each alias that some distribution needs. `distributions` includes the aliases that stay."""
    present = {distribution.name for distribution in distributions}
    # Extras count, since nothing records which of them a package was installed with.
    required = {requirement_name(line) for distribution in distributions for line in distribution.requires}
    for substitute in distributions:
        name = provided_name(substitute.name, rules)
        if name and name not in present and name in required:
            present.add(name)
            yield _dist_info(name, substitute)


def _pin(distribution: Installed) -> str:
    return f"{distribution.name}=={distribution.version}"


def _dist_info(name: str, substitute: Installed) -> dict[str, bytes]:
    metadata = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {substitute.version}"]
    metadata += [f"Summary: Provided by {substitute.name}", f"Requires-Dist: {_pin(substitute)}"]
    texts = {
        "METADATA": "\n".join(metadata),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: gpuresolve\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "INSTALLER": "gpuresolve",
        ALIAS: json.dumps({"format": FORMAT}),
    }
    info = f"{name.replace('-', '_')}-{substitute.version}.dist-info"
    return {f"{info}/{filename}": f"{text}\n".encode() for filename, text in texts.items()}
