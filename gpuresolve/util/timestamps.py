"""Parses ISO 8601 timestamps, alike on every supported Python, and the values of `exclude-newer`."""

import re
from datetime import datetime, timedelta, timezone

_TIMESTAMP = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d).(\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)? ?(?:Z|([+-]\d\d)(?::?(\d\d))?)?"
)
_UNITS = {
    "weeks": "w|wks?|weeks?",
    "days": "d|days?",
    "hours": "h|hrs?|hours?",
    "minutes": "m|mins?|minutes?",
    "seconds": "s|secs?|seconds?",
}
_NUMBER = r"\d{1,6}(?:\.\d{1,9})?"
_IN_WORDS = "".join(rf"(?:(?P<{unit}>{_NUMBER}) ?(?:{spellings}),? ?)?" for unit, spellings in _UNITS.items())
_ISO_8601 = "p{weeks}{days}(?:t{hours}{minutes}{seconds})?".format_map(
    {unit: rf"(?:(?P<{unit}>{_NUMBER}){unit[0]})?" for unit in _UNITS}
)


def parse_timestamp(text: str) -> datetime:
    """A timestamp that names no time zone is in UTC. Raises `ValueError` for an invalid one."""
    # Python 3.10 reads only what `isoformat` writes: no "Z", and a fraction of exactly three or six digits.
    if match := _TIMESTAMP.fullmatch(text):
        year, month, day, hour, minute, second, fraction, zone_hours, zone_minutes = match.groups("00")
        text = f"{year}-{month}-{day}T{hour}:{minute}:{second}.{fraction:0<6.6}{zone_hours:+>3}:{zone_minutes}"
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def parse_cutoff(text: str, now: datetime | None = None) -> datetime:
    """A date means the end of that day, in UTC. Raises `ValueError` for an invalid value.

    A duration is written `7 days` or `P7D`. As in uv it has no months or years, whose length varies.
    """
    words = " ".join(text.lower().split()).removesuffix(" ago")
    match = re.fullmatch(_IN_WORDS, words) or re.fullmatch(_ISO_8601, words)
    if match and (amounts := {unit: float(amount) for unit, amount in match.groupdict().items() if amount}):
        try:
            return (now or datetime.now(timezone.utc)) - timedelta(**amounts)
        except OverflowError as error:
            raise ValueError(text) from error
    return parse_timestamp(text if len(text) > 10 else f"{text}T23:59:59.999999")
