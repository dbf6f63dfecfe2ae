"""Output, exit codes and `--run`."""

import shlex
import shutil

import pytest

from gpuresolve.doctor import launch
from support.linking import Site, add_cudnn, add_torch, library

# Enough of torch for the launch: the same arithmetic in plain Python.
TORCH = """
from types import SimpleNamespace as Space

class Tensor:
    def __init__(self, rows, device=None): self.rows = rows
    def __getitem__(self, index): return self
    def tolist(self): return self.rows
    def __matmul__(self, other):
        return Tensor([[sum(a * b for a, b in zip(row, column)) for column in zip(*other.rows)] for row in self.rows])

def conv2d(image, kernel):
    taps = [(i, j, kernel.rows[FLIP * (i - 1) + 1][j]) for i in range(3) for j in range(3)]
    inner = range(len(image.rows) - 2)
    return Tensor([[sum(w * image.rows[y + i][x + j] for i, j, w in taps) for x in inner] for y in inner])

FLIP = 1
tensor, nn, cuda = Tensor, Space(functional=Space(conv2d=conv2d)), Space(get_device_name=lambda: "NVIDIA H100")
"""


@pytest.fixture
def h100(site, machine):
    machine.driver("580.65.06", 13000, {"NVIDIA H100": 90}).boot()


def test_the_text(site, cli):
    add_torch(site, "2.10.0", None)
    tag = "linux-x86_64-glibc+2.28-python+3.12-driver+580-cuda+13.0-sm+90"
    no_network = ("--index-url", "http://127.0.0.1:9/simple", "--offline")
    result = cli("doctor", "--prefix", site.prefix, "--target", tag, *no_network)
    assert result.code == 1
    assert result.out.splitlines() == [
        f"error [cpu-build]: torch 2.10.0 ({site.folder}/torch) is built for the CPU only.",
        f"  fix (not checked): gpuresolve doctor --prefix {site.prefix} --fix --target {tag} {' '.join(no_network)}",
        f"1 error in {site.prefix} for {tag}",
    ]


def test_the_active_environment_is_the_default(site, cli, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(site.prefix))
    result = cli("doctor", "--gpu", "A100")
    assert result.code == 0 and result.out.startswith(f"No problems in {site.prefix} ")


@pytest.mark.parametrize(("flags", "says"), [((), "not a Python environment"), (("--run", "--gpu", "T4"), "--run")])
def test_bad_input(cli, flags, says):
    result = cli("doctor", "--json", *flags)
    assert result.code == 2 and not result.json["ok"] and says in result.json["error"]


def test_an_awkward_path_stays_one_word_in_a_fix(tmp_path, ld_cache, examine):
    site = add_cudnn(Site(tmp_path / "it's $(an) [env]"))
    no_network = ("--index-url", "http://127.0.0.1:9/simple", "--offline")
    assert shlex.split(examine(site.prefix, "--gpu", "A100", *no_network).only("missing-library")[1])[3] == str(
        site.prefix
    )


def test_nothing_is_imported_without_run(site, doctor):
    add_torch(site, "2.10.0", "12.8", init="raise SystemExit(7)")
    assert doctor().findings == []


def test_odd_packages_are_passed_over(site, doctor):
    site.add("odd", "1.0", {"odd/libtext.so": "INPUT(-lc)", "odd/empty.so.1": ""})
    site.add("cupy-cuda12x", "14.2.0")
    (site.folder / "cupy_cuda12x-14.2.0.dist-info/RECORD").write_bytes(b'\xff\0"a.so,\n\n,,,,\nx\0y.so,,\n')
    assert doctor().findings == []


def test_a_truncated_library_is_named_as_unchecked(site, doctor):
    site.add("odd", "1.0", {"odd/cut.so": b"\x7fELF\2\1"})
    assert "cut.so is truncated or damaged" in doctor().only("unchecked", "warning")[0]


def test_the_cache_does_not_outlive_a_change(site, doctor):
    add_torch(site, "2.10.0", "12.8", sass=(80,))
    doctor().only("arch-unsupported")
    add_torch(site, "2.10.0", "12.8", sass=(90,))
    assert doctor().findings == []
    site.add("user", "1.0", library("user/c.so"))
    assert doctor().findings == []
    site.add("user", "1.0", library("user/c.so", needs=["libcublas.so.12"]))
    doctor().only("missing-library")


def test_an_environment_whose_python_is_gone(site, cli):
    shutil.rmtree(site.prefix / "bin")
    add_torch(site, "2.10.0", None)
    result = cli("doctor", "--prefix", site.prefix, "--gpu", "A100")
    assert result.code == 2 and "is gone" in result.err


def test_run_checks_the_answers(site, doctor, h100):
    add_torch(site, "2.10.0", "12.8", init=TORCH)
    report = doctor(None, "--run")
    assert (report.findings, report.json["launches"]) == ([], [{"framework": "torch", "device": "NVIDIA H100"}])


def test_run_uses_the_cpu_where_there_is_no_gpu(site, doctor):
    add_torch(site, "2.10.0", "12.8", init=TORCH)
    assert doctor(None, "--run", "--cpu").json["launches"] == [{"framework": "torch", "device": "CPU"}]


@pytest.mark.parametrize(
    ("code", "expected", "says"),
    [
        ("FLIP = -1", "launch-failed", "computed a wrong convolution"),
        ("Tensor.__matmul__ = lambda a, b: a", "launch-failed", "computed a wrong matrix product"),
        (
            "raise RuntimeError('no kernel image is available\\nadvice')",
            "arch-unsupported",
            "RuntimeError: no kernel image",
        ),
        (
            "import os; os.write(2, b'Cannot load symbol cublasLtCreate'); os.kill(os.getpid(), 9)",
            "missing-library",
            "cublasLtCreate (Killed)",
        ),
        ("import time; time.sleep(30)", "launch-failed", "did not finish"),
    ],
)
def test_a_launch_that_fails(site, doctor, h100, monkeypatch, code, expected, says):
    monkeypatch.setattr(launch, "TIME_LIMIT", 0.3 if "sleep" in code else 60)
    add_torch(site, "2.10.0", "12.8", init=TORCH + code)
    assert says in doctor(None, "--run").only(expected)[0]


def test_run_says_when_it_had_nothing_to_launch(site, cli):
    result = cli("doctor", "--prefix", site.prefix, "--run", "--cpu")
    assert (result.code, "--run launched nothing" in result.err) == (0, True)
