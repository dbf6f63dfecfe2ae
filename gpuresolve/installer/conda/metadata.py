"""Stages conda's own files about a prefix: its `history`, and the variables in its `state`."""

import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from rattler import RepoDataRecord

from gpuresolve.fetch.conda.records import name_of
from gpuresolve.host.conda_activation import STATE, read_state
from gpuresolve.host.conda_prefix import META, record_stem
from gpuresolve.util.redaction import redact


def stage_history(
    staged: Path,
    prefix: Path,
    unlinked: Iterable[RepoDataRecord],
    linked: Iterable[RepoDataRecord],
    requested: Iterable[str],
) -> None:
    """Add a revision, as `conda list --revisions` and `conda env export --from-history` read it."""
    old, new = ({name_of(record): _entry(record) for record in records} for records in (unlinked, linked))
    lines = [f"==> {time.strftime('%Y-%m-%d %H:%M:%S')} <==", "# cmd: gpuresolve"]
    lines += [f"-{entry}" for entry in sorted(set(old.values()) - set(new.values()))]
    lines += [f"+{entry}" for entry in sorted(set(new.values()) - set(old.values()))]
    for action, names in (("remove", sorted(old.keys() - new.keys())), ("update", sorted(requested))):
        lines += [f"# {action} specs: {names!r}"] if names else []
    history = prefix / META / "history"
    earlier = history.read_bytes().splitlines() if history.is_file() else []
    (staged / META / "history").write_bytes(b"\n".join([*earlier, *map(str.encode, lines), b""]))


def has_variables(prefix: Path, variables: Mapping[str, str]) -> bool:
    return not variables or variables.items() <= read_state(prefix)["env_vars"].items()


def stage_variables(staged: Path, prefix: Path, variables: Mapping[str, str]) -> None:
    """As with `conda env update`, the prefix's other variables stay."""
    if not has_variables(prefix, variables):
        state = read_state(prefix)
        state["env_vars"] |= variables
        (staged / META).mkdir(exist_ok=True)
        (staged / STATE).write_text(json.dumps(state))


def _entry(record: RepoDataRecord) -> str:
    channel = redact(record.channel or "").rstrip("/")
    return f"{channel}/{record.subdir}::{record_stem(record)}" if channel else record_stem(record)
