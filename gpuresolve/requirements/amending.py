"""`--write-relaxed`: a requirements file, pyproject.toml or environment.yml with only some pins changed."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from packaging.requirements import InvalidRequirement, Requirement

from gpuresolve.model.build import Runtime
from gpuresolve.model.pins import PinChange
from gpuresolve.model.request import Inputs
from gpuresolve.requirements.environment_file import is_environment_file
from gpuresolve.requirements.requirements_file import PASTED_CHARACTERS
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text, write_atomically

#: What people paste from web pages, and what the reader therefore ignores.
_BLANKS = " \t\xa0\u200b\ufeff"
# A requirement runs to a comment or to the end of a line that does not end in a backslash.
_LINE = re.compile(rf"(?:^|(?<=[\r\n]))[{_BLANKS}]*((?:\\[ \t]*(?:\r\n|\r|\n)|(?<=\S)#|[^#\r\n])*)")
_TOML_TOKEN = re.compile(
    r"""^[ \t]*\[+(?P<table>[\w. "'-]+)\]+[ \t]*(?=#|\r?$)|#.*"""
    r"""|(?P<string>"{3}(?s:.*?)"{3}|'{3}(?s:.*?)'{3}|"(?:\\.|[^"\\\n])*"|'[^'\n]*')""",
    re.MULTILINE,
)
_OPTIONS = re.compile(r"(?:\s|\\)+--?[A-Za-z].*", re.DOTALL)
_INDEX_OPTION = re.compile(r"(?:-[if]|--(?:extra-)?index(?:-url)?|--find-links)[=\s]*(\S+://\S+)")
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", codecs.BOM_UTF8: "utf-8"}


class _Entry(NamedTuple):
    """Where a requirement stands in the text, without its quotes."""

    start: int
    end: int
    source: str = "index"


def amendable_file(inputs: Inputs) -> Path:
    """The file that `--write-relaxed` copies."""
    if len(inputs.files) != 1 or not inputs.files[0].is_file() or inputs.files[0].name in ("setup.py", "setup.cfg"):
        raise BadInput("--write-relaxed needs one requirements file, pyproject.toml or environment.yml after -r")
    return inputs.files[0]


def write_amended(original: Path, destination: Path, changes: Sequence[PinChange]) -> list[str]:
    """Write the file in its own encoding, and return warnings about what is left for the user to do."""
    text = read_text(original)
    amended, missed = amend(text, original, changes)
    with original.open("rb") as stream:
        head = stream.read(3)
    mark, encoding = next((pair for pair in _ENCODINGS.items() if head.startswith(pair[0])), (b"", "utf-8"))
    write_atomically(destination.resolve(), mark + amended.encode(encoding))
    warnings = [
        f"{destination} lacks the change of {change.before}, which is not written in {original} itself"
        for change in missed
    ]
    if 0 < amended.count("--hash") < text.count("--hash"):
        warnings.append(f"the changed lines of {destination} have no hashes, which pip will ask for")
    return warnings


def amend(text: str, path: Path, changes: Sequence[PinChange]) -> tuple[str, list[PinChange]]:
    """The text with the changes made, and the changes whose pins it does not hold. `path` tells the format."""
    to_pip = [change for change in changes if change.source == "conda-to-pip"]
    if to_pip:
        text = _with_pip_lines(text, [change.after for change in to_pip if change.after])
        changes = [replace(change, after=None, source="conda") if change in to_pip else change for change in changes]
    by_pin: dict[object, PinChange] = {
        (change.source, _key(change.before, change.source)): change for change in changes
    }
    is_toml = path.suffix.lower() == ".toml"
    entries = _in_yaml(text) if is_environment_file(path) else _in_toml(text) if is_toml else _in_lines(text)
    made = set()
    for start, end, source in sorted(entries, reverse=True):
        written = text[start:end]
        change = by_pin.get((source, _key(written.replace('\\"', '"') if is_toml else written, source)))
        if change:
            made.add(change)
        if change and change.after:
            new = change.after if source == "conda" else _rewritten(written, change.before, change.after)
            text = text[:start] + new + text[end:]
        elif change or _is_index_of_one_runtime(written):
            text = _without(text, start, end)
    if is_environment_file(path):
        text = _without_empty_pip(text)
    return text, [change for change in changes if change not in made]


def _key(written: str, source: str) -> object:
    """What is equal for all spellings of one requirement."""
    plain = written.translate(PASTED_CHARACTERS).strip()
    try:
        return Requirement(re.sub(r"\\\s*[\r\n]", "", _OPTIONS.sub("", plain))) if source == "index" else plain
    except InvalidRequirement:
        return plain


def _is_index_of_one_runtime(written: str) -> bool:
    option = _INDEX_OPTION.fullmatch(written.translate(PASTED_CHARACTERS).strip())
    return bool(option and Runtime.from_url(option[1]))


def _rewritten(written: str, before: str, after: str) -> str:
    """The marker stays as it is written, and so does all but the version if nothing else changed. Hashes go."""
    head, semicolon, marker = _OPTIONS.sub("", written).partition(";")
    old, new = Requirement(before), Requirement(after)
    removed, added = set(old.specifier) - set(new.specifier), set(new.specifier) - set(old.specifier)
    if len(removed) == len(added) == 1 and (old.name, old.extras) == (new.name, new.extras):
        (old_clause,), (new_clause,) = removed, added
        clause = rf"{re.escape(old_clause.operator)}(\s*){re.escape(old_clause.version)}(?![\w.+*])"
        edited, count = re.subn(clause, lambda match: f"{new_clause.operator}{match[1]}{new_clause.version}", head)
        if count == 1:
            return edited + semicolon + marker
    return after.partition(";")[0] + head[len(head.rstrip()) :] + semicolon + marker


def _without(text: str, start: int, end: int) -> str:
    """An entry that has its line to itself becomes a comment. One in a longer line is cut out, with its comma."""
    line_start = max(text.rfind("\n", 0, start), text.rfind("\r", 0, start)) + 1
    before = re.fullmatch(rf"""([{_BLANKS}]*)(?:-\s+)?["']*""", text[line_start:start])
    if before and re.compile(rf"""["']*[{_BLANKS}]*,?[{_BLANKS}]*(?:[#\r\n]|$)""").match(text, end):
        indent = line_start + len(before[1])
        return text[:indent] + "# " + re.sub(r"(\r\n|\r|\n)", r"\1# ", text[indent:end]) + text[end:]
    return text[:start].rstrip("\"'") + re.sub(r"""^["']*\s*(?:,[ \t]*)?""", "", text[end:], count=1)


def _dependencies(text: str) -> tuple[Any, Any, Any]:
    """An environment file's `dependencies:` list, and the key and the value of its `pip:` entry."""
    document = yaml.compose(text, yaml.BaseLoader)
    assert document
    dependencies = next(value for key, value in document.value if key.value == "dependencies")
    mappings = (item for item in dependencies.value if isinstance(item, yaml.MappingNode))
    return dependencies, *next((pair for mapping in mappings for pair in mapping.value), (None, None))


def _without_empty_pip(text: str) -> str:
    _, key, pip = _dependencies(text)
    return _without(text, key.start_mark.index, pip.end_mark.index) if key and pip and pip.value == "" else text


def _with_pip_lines(text: str, requirements: Sequence[str]) -> str:
    """Add to the start of an environment file's `pip:` list, which is made if there is none."""
    dependencies, _, pip = _dependencies(text)
    first = (pip or dependencies).value[0].start_mark
    if (pip or dependencies).flow_style:
        items = ", ".join(f'"{requirement}"' for requirement in requirements)
        return text[: first.index] + (f"{items}, " if pip else f"{{pip: [{items}]}}, ") + text[first.index :]
    newline = next(iter(re.findall(r"\r\n|\r|\n", text)))
    dash = text[first.index - first.column : first.index]
    if pip:
        return text[: first.index] + "".join(line + newline + dash for line in requirements) + text[first.index :]
    end = re.compile(r"[\r\n]|$").search(text, dependencies.value[-1].end_mark.index)
    assert end
    lines = [f"{dash}pip:", *(f"  {dash}{requirement}" for requirement in requirements)]
    return text[: end.start()] + "".join(newline + line for line in lines) + text[end.start() :]


def _in_lines(text: str) -> Iterator[_Entry]:
    for line in _LINE.finditer(text):
        if content := line[1].rstrip(_BLANKS):
            yield _Entry(line.start(1), line.start(1) + len(content))


def _in_toml(text: str) -> Iterator[_Entry]:
    """The strings of the tables that list dependencies."""
    table = ""
    for token in _TOML_TOKEN.finditer(text):
        table = token["table"].strip(" \"'") if token["table"] and "," not in token[0] else table
        if token["string"] and not table.startswith(("tool.", "build-system")):
            quotes = 3 if token[0].startswith(('"""', "'''")) else 1
            yield _Entry(token.start() + quotes, token.end() - quotes)


def _in_yaml(text: str) -> Iterator[_Entry]:
    def walk(node: yaml.Node | None, source: str | None) -> Iterator[_Entry]:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                yield from walk(value, {"dependencies": "conda", "pip": "index"}.get(str(key.value)))
        elif isinstance(node, yaml.SequenceNode) and source:
            for item in node.value:
                yield from walk(item, source)
        elif source and node and node.value:
            start = text.find(node.value, node.start_mark.index, node.end_mark.index)
            yield from [_Entry(start, start + len(node.value), source)] if start >= 0 else []

    return iter(set(walk(yaml.compose(text, yaml.BaseLoader), None)))
