"""Finds every mistake in the rules and the index, so that none waits for the resolve that happens to read it."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuresolve.commands.session import Session
from gpuresolve.rules.check import rule_mistakes
from gpuresolve.rules.index import DIGEST_LENGTH, read_records
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.torch_exports import EXPORTS_FILE, TorchExports
from gpuresolve.util.errors import BadInput, Cause
from gpuresolve.util.wording import counted


def check_all(paths: Sequence[Path], session: Session) -> tuple[int, int]:
    """Check the configured rules and index, and those at `paths`. Returns how many rules and records there are."""
    rule_paths = (path for path in paths if path.suffix != ".json")
    rules = Rules([*session.settings.rules, *rule_paths], check_references=False)
    files = [path for path in paths if path.suffix == ".json"]
    for folder in (*session.index.folders, *filter(Path.is_dir, paths)):
        if not folder.is_dir():
            raise BadInput(f"the variant index {folder} is not a folder")
        files += sorted([*folder.glob("*.json"), *folder.glob("conda/*.json"), *folder.glob(EXPORTS_FILE)])
    mistakes, count = list(rule_mistakes(rules)), 0
    for file in {file.resolve(): file for file in files}.values():
        try:
            if file.match(EXPORTS_FILE):
                TorchExports([file.parent.parent])
                continue
            records = read_records(file)
        except BadInput as error:
            mistakes.append(str(error))
            continue
        count += len(records)
        if file.stem != canonicalize_name(file.stem):
            mistakes.append(f"{file} is never read; name it {canonicalize_name(file.stem)}.json")
        for n, record in enumerate(records):
            if record.build.runtime is None and record.linkage is None:
                mistakes.append(f"{file}: records[{n}].build.runtime is missing")
            mistakes += (
                f"{file}: records[{n}].files.{digest} should be the first {DIGEST_LENGTH} hex digits of a SHA-256"
                for digest in record.files
                if len(digest) != DIGEST_LENGTH or digest.strip("0123456789abcdef")
            )
    if mistakes:
        causes = [Cause("mistake", mistake) for mistake in mistakes]
        raise BadInput(f"{counted(len(causes), 'mistake')} in the rules or the index", causes)
    return sum(map(len, rules.raw.values())), count
