"""Keeps what a user wrote in a recipe: the marked steps stay in place, and any other edit is saved in a copy."""

import hashlib
import itertools
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from gpuresolve.commands.container.options import ROOT, ImageOptions
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text
from gpuresolve.util.schema import decode_stored, encode

FORMAT = 1
_RECORD = re.compile(r"^# gpuresolve-recipe (.*)\n", re.MULTILINE)
_RELEASED_HEADER = "# Written by `gpuresolve container`, which replaces it on each run."
#: The steps named `last` run to the end of the file, so that lines added there are kept too.
_STEPS = re.compile(
    r"^([ \t]*# >>> your steps \((before|after|last)\)[^\n]*\n)(.*?)(^[ \t]*# <<< end of your steps|\Z)",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Record:
    """The recipe's last generated line."""

    format: int
    #: Of the generated text, without this record and the user's steps.
    sha256: str = ""
    #: The base image, with its digest if it has one.
    base: str = ""
    options: ImageOptions = field(default_factory=ImageOptions)


@dataclass(frozen=True)
class EarlierRecipe:
    path: Path
    record: Record
    #: The user's steps, by the name of their place.
    steps: Mapping[str, str]
    #: Whether it may differ from what was generated, outside those steps.
    is_edited: bool

    @classmethod
    def read(cls, path: Path) -> "EarlierRecipe":
        text = read_text(path).replace("\r\n", "\n")
        text += "" if text.endswith("\n") else "\n"
        steps: dict[str, str] = {}
        is_damaged = False
        for match in _STEPS.finditer(text):
            if "# >>> your steps (" in match[3] or match[2] in steps or bool(match[4]) == (match[2] == "last"):
                is_damaged = True
            else:
                steps[match[2]] = match[3]
        if not (line := _RECORD.search(text)):
            # An image that has run as root stays so, since others may be built on it.
            options = ImageOptions(user=ROOT) if _RELEASED_HEADER in text else ImageOptions()
            return cls(path, Record(FORMAT, options=options), steps, is_edited=True)
        try:
            document = json.loads(line[1])
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path}: the gpuresolve-recipe line is not valid JSON; correct or delete it") from error
        record = decode_stored(Record, document, FORMAT, path)
        return cls(path, record, steps, is_damaged or record.sha256 != _digest(text))

    def save_copy(self) -> Path:
        names = (self.path.with_name(f"{self.path.name}.saved-{number}") for number in itertools.count(1))
        return Path(shutil.copy2(self.path, next(name for name in names if not name.exists())))


def place_for_steps(name: str, explanation: str) -> list[str]:
    return [f"# >>> your steps ({name}): {explanation}", *(["# <<< end of your steps"] if name != "last" else [])]


def finished(generated: str, base: str, options: ImageOptions, steps: Mapping[str, str]) -> str:
    """The recipe with its record, and with the user's steps in their places."""
    record = json.dumps(encode(Record(FORMAT, _digest(generated), base, options)))
    body, _, last_line = generated.removesuffix("\n").rpartition("\n")
    text = f"{body}\n# gpuresolve-recipe {record}\n{last_line}\n"
    return _STEPS.sub(lambda match: match[1] + steps.get(match[2], "") + match[4], text)


def _digest(text: str) -> str:
    return hashlib.sha256(_RECORD.sub("", _STEPS.sub(r"\1\4", text)).encode()).hexdigest()
