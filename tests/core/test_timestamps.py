"""Timestamps as indexes and users write them."""

import pytest

from gpuresolve.util.timestamps import parse_timestamp


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-12-24T10:20:30Z", "2026-12-24T10:20:30+00:00"),
        ("2026-12-24T10:20:30.5Z", "2026-12-24T10:20:30.500000+00:00"),
        ("2026-12-24T10:20:30.123456789Z", "2026-12-24T10:20:30.123456+00:00"),
        ("2026-12-24 10:20", "2026-12-24T10:20:00+00:00"),
        ("20261224T102030-0530", "2026-12-24T10:20:30-05:30"),
        ("2026-12-24T10+02", "2026-12-24T10:00:00+02:00"),
    ],
)
def test_forms_of_iso_8601(text, expected):
    assert parse_timestamp(text).isoformat() == expected


@pytest.mark.parametrize("text", ["", "yesterday", "2026-13-01T00:00Z", "2026-12-24T25:00"])
def test_invalid_timestamps_are_refused(text):
    with pytest.raises(ValueError):
        parse_timestamp(text)
