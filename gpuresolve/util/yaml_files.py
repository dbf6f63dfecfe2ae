"""Loads the YAML files that users write."""

from pathlib import Path

from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text

MAX_CHARACTERS = 1 << 20
#: The ways to write "nothing", since every scalar is loaded as text.
NULLS = (None, "", "~", "null")


def read_yaml_text(path: Path, kind: str) -> str:
    """`kind` names the file in a message: "an environment file"."""
    text = read_text(path)
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{path} is larger than the limit of {MAX_CHARACTERS >> 20} MiB for {kind}")
    return text


def parse_yaml(text: str, path: Path) -> object:
    """Every scalar stays text, so that `3.10` is not 3.1 and a package called `on` is not true."""
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[object, object]:
            """A second `dependencies:` would otherwise hide the first."""
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                    seen.add(key.value)
            return dict(super().construct_mapping(node, deep).items())

    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"{path}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from error
