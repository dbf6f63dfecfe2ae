"""The result of detecting a machine: its target, its GPUs and its problems."""

from dataclasses import asdict, field
from typing import Any, Literal

from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.schema import encode

#: The version of `Detection.to_json()`, which is also how targets are saved.
FORMAT = 1


@dataclass(frozen=True)
class Gpu:
    name: str
    #: `sm_90` or `gfx90a`; None if it could not be learnt.
    arch: str | None
    found_via: str
    #: Its place among its vendor's GPUs, before any is hidden.
    index: int = 0
    uuid: str = ""
    integrated: bool = False
    #: Why builds are not chosen for it; None if they are.
    left_out: str | None = None


@dataclass(frozen=True)
class Problem:
    """A fault of the machine. An error means that a GPU cannot be used. docs/targets.md lists the codes."""

    code: str
    message: str
    fix: str
    severity: Literal["error", "warning"] = "error"


@dataclass(frozen=True)
class Fact:
    name: str
    value: str
    found_via: str


@dataclass
class Findings:
    """Collects the results of one step of detection."""

    #: Fields of the target.
    fields: dict[str, Any] = field(default_factory=dict)
    facts: list[Fact] = field(default_factory=list)
    gpus: list[Gpu] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def record(self, name: str, value: object, found_via: str) -> None:
        """Set a field of the target, and remember where it came from."""
        self.fields[name] = value
        self.facts.append(Fact(name, str(getattr(value, "number", value)), found_via))


@dataclass(frozen=True)
class Detection:
    target: Target
    gpus: tuple[Gpu, ...] = ()
    facts: tuple[Fact, ...] = ()
    problems: tuple[Problem, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "tag": str(self.target),
            "gpus": [asdict(gpu) for gpu in self.gpus],
            "local": encode(self.target.local),
            "facts": [asdict(fact) for fact in self.facts],
            "problems": [asdict(problem) for problem in self.problems],
        }
