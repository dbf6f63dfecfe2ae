"""When an index was built, and which of those that `index update` has brought is in use."""

import json
import os
import re
from datetime import datetime, timezone
from pathlib import Path

from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import check_format, read_json, write_atomically

FORMAT = 1
#: Where an index folder says when it was built.
EDITION_FILE = "meta/edition.json"
#: An edition is the time of the build in UTC. Such names sort by age, and are safe as folder names everywhere.
_LAYOUT, _EDITION = "%Y%m%dT%H%M%SZ", re.compile(r"\d{8}T\d{6}Z")


def edition_at(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).strftime(_LAYOUT)


def describe_edition(edition: str) -> str:
    """`2026-12-26 09:30 UTC`."""
    return f"{edition[:4]}-{edition[4:6]}-{edition[6:8]} {edition[9:11]}:{edition[11:13]} UTC"


def read_edition(folder: Path) -> str | None:
    """When an index folder was built, or None if it does not say."""
    file = folder / EDITION_FILE
    if not file.is_file():
        return None
    document = read_json(file)
    check_format(document.get("format") if isinstance(document, dict) else None, FORMAT, file)
    edition = document.get("edition")
    if not (isinstance(edition, str) and _EDITION.fullmatch(edition)):
        raise BadInput(f"{file}: edition should be a time such as 20261226T093000Z, not {edition!r:.40}")
    return edition


def write_edition(folder: Path) -> None:
    document = {"format": FORMAT, "edition": edition_at(datetime.now(timezone.utc))}
    write_atomically(folder / EDITION_FILE, json.dumps(document) + "\n")


def updates_folder() -> Path:
    """Where `index update` keeps what it downloads."""
    import platformdirs

    return platformdirs.user_data_path("gpuresolve") / "index"


def updates_in(folder: Path) -> list[Path]:
    """Oldest first. Each is named for its edition."""
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if _EDITION.fullmatch(name)]
    except OSError:
        return []


def update_in_use(folder: Path, shipped: Path) -> Path | None:
    """The newest update, unless gpuresolve has been upgraded since and ships a newer index itself."""
    updates = updates_in(folder)
    return updates[-1] if updates and updates[-1].name > (read_edition(shipped) or "") else None
