"""Checks the names by which one rule refers to another.

This works on the fields as they were written, so that loading a user's rules need not import every schema.
"""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gpuresolve.util.schema import did_you_mean

#: Maps a section's name and an entry's key to the last file that wrote the entry, and to its fields.
RawRules = Mapping[str, Mapping[str, tuple[Path, Mapping[str, Any]]]]


class Reference(NamedTuple):
    """A field whose value must name something that another rule defines."""

    section: str
    #: None stands for the entry's own key.
    field: str | None
    #: A section, whose keys are the valid names, or one of the two kinds that `_known_names` works out.
    refers_to: str
    #: When an unknown name stops every command. `index check` reports it in any case.
    fatal: Literal["always", "if misspelt", "never"] = "never"
    #: An entry that sets this field is complete without the rule that it would refer to.
    unless: str | None = None


REFERENCES = (
    # Following a distribution that has no rule only adds a requirement on it, which some sites may rely on.
    # A misspelt name would bring in a stranger's package.
    Reference("library", "follows", "library distribution", "if misspelt"),
    Reference("library", "driver_jit", "library"),
    Reference("conda", None, "library"),
    Reference("local_library", None, "library"),
    Reference("local_library", "toolkit", "local_toolkit", "always"),
    Reference("local_library", "needs", "local_library", "always"),
    Reference("local_toolkit", "anchor", "local_library", "always"),
    Reference("local_toolkit", "coverage_from", "local_library", "always"),
    Reference("family", None, "local_library", unless="files"),
    Reference("startup", None, "library"),
    Reference("jit", None, "library"),
    Reference("measure", None, "library", unless="distributions"),
    Reference("sm", "also", "sm"),
    Reference("jetson_linux", "sm", "sm"),
    Reference("gfx_override", None, "AMD GPU"),
    Reference("gfx_override", "runs_as", "AMD GPU"),
)


class BrokenReference(NamedTuple):
    message: str
    is_fatal: bool


def broken_references(raw: RawRules) -> Iterator[BrokenReference]:
    """Every name in `REFERENCES` that no rule defines."""
    for reference in REFERENCES:
        known = _known_names(reference.refers_to, raw)
        for key, (file, fields) in raw.get(reference.section, {}).items():
            if reference.unless and fields.get(reference.unless):
                continue
            value = fields.get(reference.field) if reference.field else key
            for name in value if isinstance(value, list) else [value]:
                # A value of the wrong type is the schema's to report.
                if isinstance(name, str | int) and name != "" and str(name) not in known:
                    field = f".{reference.field}: {name!r:.80}" if reference.field else ""
                    hint = did_you_mean(str(name), known)
                    message = f"{file}: {reference.section}.{key}{field} names no {reference.refers_to}{hint}"
                    misspelt = reference.fatal == "if misspelt" and _is_misspelt(str(name), known)
                    yield BrokenReference(message, reference.fatal == "always" or misspelt)


def _known_names(kind: str, raw: RawRules) -> Collection[str]:
    if kind == "library distribution":
        tables = (fields.get("distributions") for _, fields in raw["library"].values())
        return {name for table in tables if isinstance(table, dict) for name in table}
    if kind == "AMD GPU":
        return {key.partition("-")[0].removeprefix("gfx") for key in raw["gpu"] if key.startswith("gfx")}
    return raw.get(kind, {}).keys()


def _is_misspelt(name: str, known: Collection[str]) -> bool:
    """Whether a known name is a slip of the hand away. `troch` is that close to `torch`, and `torchao` is not."""
    return bool(did_you_mean(name, (word for word in known if abs(len(word) - len(name)) <= 1), cutoff=0.8))
