"""Packs installed distributions, and all that they require, into wheels, for a machine that reaches no index.

python benchmarks/repack.py FOLDER torch torchvision torchaudio
"""

import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def required(names: list[str]) -> set[str]:
    seen, waiting = set(), [(canonicalize_name(name), "") for name in names]
    while waiting:
        if (item := waiting.pop()) not in seen:
            seen.add(item)
            for need in map(Requirement, distribution(item[0]).requires or ()):
                if not need.marker or need.marker.evaluate({"extra": item[1]}):
                    waiting += [(canonicalize_name(need.name), extra) for extra in ("", *need.extras)]
    return {name for name, _ in seen}


def repack(name: str, folder: Path) -> None:
    installed = distribution(name)
    tags = [line[5:].split("-") for line in installed.read_text("WHEEL").splitlines() if line.startswith("Tag: ")]
    tag = "-".join(".".join(dict.fromkeys(part)) for part in zip(*tags, strict=True))
    path = folder / f"{name.replace('-', '_')}-{installed.version}-{tag}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        rows = []
        for file in installed.files:
            if file.hash and file.parts[0] != ".." and file.name not in ("INSTALLER", "REQUESTED", "direct_url.json"):
                wheel.write(file.locate(), str(file))
                rows.append(f'"{file}",{file.hash.mode}={file.hash.value},{file.size}\n')
        record = next(str(file) for file in installed.files if file.match("*.dist-info/RECORD") and not file.hash)
        wheel.writestr(record, "".join(rows) + f"{record},,\n")


if __name__ == "__main__":
    destination, names = Path(sys.argv[1]), sorted(required(sys.argv[2:]))
    destination.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(repack, names, [destination] * len(names)))
