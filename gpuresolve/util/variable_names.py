"""The names of environment variables."""

import re

from gpuresolve.util.redaction import redact

_SECRET = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)", re.IGNORECASE)


def is_variable_name(name: str) -> bool:
    """Whether every shell can set a variable of this name."""
    return name.isascii() and name.isidentifier()


def is_secret(name: str, value: str) -> bool:
    """Whether the variable looks like a credential, which no lock or image may hold."""
    return bool(_SECRET.search(name)) or redact(value) != value
