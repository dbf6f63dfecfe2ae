"""Parses ISO 8601 timestamps in the same way on every supported Python."""

import re
from datetime import datetime, timezone

_TIMESTAMP = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d).(\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)? ?(?:Z|([+-]\d\d)(?::?(\d\d))?)?"
)


def parse_timestamp(text: str) -> datetime:
    """A timestamp that names no time zone is in UTC. Raises `ValueError` for an invalid one."""
    # Python 3.10 reads only what `isoformat` writes: no "Z", and a fraction of exactly three or six digits.
    if match := _TIMESTAMP.fullmatch(text):
        year, month, day, hour, minute, second, fraction, zone_hours, zone_minutes = match.groups("00")
        text = f"{year}-{month}-{day}T{hour}:{minute}:{second}.{fraction:0<6.6}{zone_hours:+>3}:{zone_minutes}"
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
