"""CEP 24's selectors, which keep a line of environment.yml to some platforms: `# [linux]` and `sel(win): ...`."""

import ast
import re
from pathlib import Path

from gpuresolve.util.errors import BadInput

_COMMENT = re.compile(r"\s*[^\s#].*\s#\s*\[(?P<expression>[^\[\]]{1,200})\]\s*")
_KEY = re.compile(r"sel\((?P<expression>.{1,200})\)")
#: Words that make a comment look like a selector of conda-build's, which depends on more than the platform.
_RECIPE_WORDS = re.compile(r"\b(py\d*|py[23]k|np|(build|target)_platform)\b")


def without_unselected_lines(text: str, platform: str, path: Path) -> str:
    """The lines that are left out become empty, so that the others keep their numbers."""
    lines, names = text.split("\n"), _names(platform)
    for number, line in enumerate(lines):
        match = _COMMENT.fullmatch(line) if line.rstrip().endswith("]") else None
        expression = match["expression"] if match else ""
        # Any other remark in brackets, such as `# [optional]`, is a comment.
        is_selector = names.keys() & re.findall(r"\w+", expression) or _RECIPE_WORDS.search(expression)
        if is_selector and not _evaluate(expression, names, f"{path}, line {number + 1}"):
            lines[number] = ""
    return "\n".join(lines)


def selected_by_key(key: str, platform: str, path: Path) -> bool | None:
    """Whether `sel(...)` holds for the platform; None for any other key."""
    match = _KEY.fullmatch(key)
    return _evaluate(match["expression"], _names(platform), str(path)) if match else None


def _names(platform: str) -> dict[str, bool]:
    system, _, cpu = platform.partition("-")
    linux, osx, win = (system == name for name in ("linux", "macos", "windows"))
    is_x86, is_arm = cpu == "x86_64", cpu in ("aarch64", "arm64")
    return {
        "linux": linux,
        "osx": osx,
        "win": win,
        "unix": not win,
        "x86": is_x86,
        "x86_64": is_x86,
        "linux64": linux and is_x86,
        "osx64": osx and is_x86,
        "win64": win and is_x86,
        "aarch64": linux and is_arm,
        "arm64": is_arm and not linux,
        "ppc64le": cpu == "ppc64le",
        "s390x": cpu == "s390x",
    } | dict.fromkeys(("linux32", "win32", "armv6l", "armv7l"), False)


def _evaluate(expression: str, names: dict[str, bool], where: str) -> bool:
    def value(node: ast.expr) -> bool:
        if isinstance(node, ast.Name):
            return names[node.id]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not value(node.operand)
        if isinstance(node, ast.BoolOp):
            operands = [value(operand) for operand in node.values]
            return all(operands) if isinstance(node.op, ast.And) else any(operands)
        raise ValueError

    try:
        return value(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, MemoryError):
        raise BadInput(
            f"{where}: cannot read the selector [{expression}]; it may join platforms such as linux, osx, win, unix"
            " and aarch64 with and, or and not"
        ) from None
