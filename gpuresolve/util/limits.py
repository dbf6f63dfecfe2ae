"""The limit on numbers in versions. Python refuses to read one of thousands of digits, wherever it is first needed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gpuresolve.util.errors import BadInput

MAX_DIGITS = 200
_LONG_NUMBER = re.compile(rf"(?<!\d)\d{{{MAX_DIGITS + 1}}}")
TOO_LONG = f"a number longer than the limit of {MAX_DIGITS} digits"


def has_long_number(text: str) -> bool:
    return len(text) > MAX_DIGITS and _LONG_NUMBER.search(text) is not None


@contextmanager
def refusing_long_numbers() -> Iterator[None]:
    """Turns Python's error for a very long number into `BadInput`. Only its text identifies that error."""
    try:
        yield
    except ValueError as error:
        if "integer string conversion" not in str(error):
            raise
        raise BadInput(f"a version in the arguments, a file or the environment holds {TOO_LONG}") from None
