"""The writer of amended files changes the pins and nothing else."""

from pathlib import Path

import pytest

from gpuresolve.model.pins import PinChange
from gpuresolve.requirements.amending import amend, write_amended

TORCH = PinChange("torch", "torch==2.1.2", "torch==2.8.0", "")
NCCL = PinChange("nccl", "nccl==2", None, "")
NUMPY = PinChange("numpy", "numpy=1.19", "numpy=1.21", "", "conda")
TO_PIP = PinChange("pytorch", "pytorch=1.7", "torch==2.8.0", "", "conda-to-pip")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("r.txt", "Torch == 2.1.2  # torch==2.1.2\r\nnccl==2", "Torch == 2.8.0  # torch==2.1.2\r\n# nccl==2"),
        ("r.txt", "torch==2.1.2 \\\n  --hash=sha256:00\na==1\n", "torch==2.8.0\na==1\n"),
        ("r.txt", "nccl==2 \\\n  --hash=sha256:00\n", "# nccl==2 \\\n#   --hash=sha256:00\n"),
        ("r.txt", "torch==2.1.2; os_name == 'nt'\n", "torch==2.1.2; os_name == 'nt'\n"),
        ("r.txt", "-i https://example.org/whl/cu118\n", "# -i https://example.org/whl/cu118\n"),
        ("p.toml", "[project]\nd = ['nccl==2', \"torch==2.1.2\"]\n", '[project]\nd = ["torch==2.8.0"]\n'),
        ("p.toml", '[project]\nd = [\n  "nccl==2",  # x\n]\n', '[project]\nd = [\n  # "nccl==2",  # x\n]\n'),
        ("p.toml", '[tool.x]\nd = ["torch==2.1.2"]\n', '[tool.x]\nd = ["torch==2.1.2"]\n'),
        (
            "e.yml",
            "dependencies: ['numpy=1.19', {pip: [torch==2.1.2]}]",
            "dependencies: ['numpy=1.21', {pip: [torch==2.8.0]}]",
        ),
        ("e.yml", "dependencies:\n- pip:\n  - nccl==2\n- a\n", "dependencies:\n# - pip:\n  # - nccl==2\n- a\n"),
    ],
)
def test_only_the_pins_change(name, before, after):
    assert amend(before, Path(name), [TORCH, NCCL, NUMPY])[0] == after


def test_a_spec_that_becomes_a_wheel_joins_the_pip_list():
    amended, _ = amend("dependencies:\n- pytorch=1.7\n- pip:\n  - a\n", Path("e.yml"), [TO_PIP])
    assert amended == "dependencies:\n# - pytorch=1.7\n- pip:\n  - torch==2.8.0\n  - a\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_encoding_is_kept_and_a_pin_from_elsewhere_is_reported(encoding):
    file = Path("r.txt")
    file.write_bytes("# café\r\ntorch==2.1.2\r\n-r more.txt\r\n".encode(encoding))

    warnings = write_amended(file, file, [TORCH, NCCL])

    assert file.read_bytes() == "# café\r\ntorch==2.8.0\r\n-r more.txt\r\n".encode(encoding)
    assert warnings == ["r.txt lacks the change of nccl==2, which is not written in r.txt itself"]
