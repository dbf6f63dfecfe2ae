"""The names of environment variables."""

import re

_SECRET = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)", re.IGNORECASE)


def is_variable_name(name: str) -> bool:
    """Whether every shell can set a variable of this name."""
    return name.isascii() and name.isidentifier()


def names_a_secret(name: str) -> bool:
    return bool(_SECRET.search(name))
