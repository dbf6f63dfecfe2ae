"""Runs docs/projects.md. In its output, `...` stands for any text and a space for any number of them."""

import re
import shlex
import shutil
from pathlib import Path

from support.machines import Machine

PAGE = Path(__file__).parents[2] / "docs" / "projects.md"


def pattern_of(line):
    return re.escape(" ".join(line.split())).replace(r"\.\.\.", ".*")


def test_the_page_runs_as_written(world, cli, installed, machine, driver_library, monkeypatch, tmp_path):
    # The look-alike torch has no kernels to launch.
    monkeypatch.setattr("gpuresolve.doctor.launch.launch_all", lambda inventory, findings: [])
    commands = 0
    for prose, kind, block in re.findall(r"(?ms)(.*?)^```(\w+)\n(.*?)^```", PAGE.read_text().split("## Reference")[0]):
        if "with an H100" in prose:
            machine.driver("595.45.04", 13020, {"NVIDIA H100": 90})
        if "Some weeks later" in prose:
            world.add("numpy", "2.4.0")
            world.add("tqdm", "4.68.0")
        if "with a V100" in prose:
            Machine(tmp_path / "node", monkeypatch, driver_library).driver("535.104.05", 12020, {"V100": 70}).boot()
            Path("checkout").mkdir()
            for name in ("pyproject.toml", "pylock.toml"):
                shutil.copy(name, "checkout")
            monkeypatch.chdir("checkout")
        if kind == "toml":
            file = Path("pyproject.toml")
            file.write_text(re.sub(r"(?m)^dependencies = .*\n", block, file.read_text()) if file.exists() else block)
            continue
        for command, expected in re.findall(r"(?m)^\$ gpuresolve (.*)\n((?:[^$].*\n)*)", block):
            result = cli(*shlex.split(command))
            printed = [" ".join(line.split()) for line in (result.out + result.err).splitlines()]
            assert result.code == expected.startswith("error"), result.err
            for line in expected.splitlines():
                assert any(re.fullmatch(pattern_of(line), shown) for shown in printed), (command, line, printed)
            commands += 1
    assert commands == PAGE.read_text().count("\n$ ")
    assert installed() == {"numpy-2.4.0", "pytest-9.0.0", "tqdm-4.67.0"}
