"""Finds every mistake in the rules and the index, so that none waits for the resolve that happens to read it."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuresolve.rules.check import rule_mistakes
from gpuresolve.rules.index import DIGEST_LENGTH, read_records
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.torch_exports import EXPORTS_FILE, TorchExports
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput


@dataclass(frozen=True)
class Checked:
    rules: int
    records: int
    #: Each names its file and key.
    mistakes: tuple[str, ...]


def check(rules: Rules, index_files: Sequence[Path]) -> Checked:
    mistakes, count = list(rule_mistakes(rules)), 0
    for file in index_files:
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
    return Checked(sum(map(len, rules.raw.values())), count, tuple(mistakes))
