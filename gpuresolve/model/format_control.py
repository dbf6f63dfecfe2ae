"""Which of `--only-binary` and `--no-binary` applies to a package."""

from typing import Literal

from packaging.utils import canonicalize_name

from gpuresolve.model.settings import Settings


def format_control(name: str, settings: Settings) -> Literal["only_binary", "no_binary"] | None:
    """As in pip, an option that names the package overrides `:all:`."""
    for word in map(canonicalize_name, (name, ":all:")):
        if word in map(canonicalize_name, settings.only_binary):
            return "only_binary"
        if word in map(canonicalize_name, settings.no_binary):
            return "no_binary"
    return None
