"""The parts of Windows support that need no Windows."""

import io
from contextlib import suppress

import pytest

from gpuresolve.binary.files import report_on
from gpuresolve.binary.region import Malformed, Region
from gpuresolve.host.detect.host_facts import HostFacts
from gpuresolve.host.detect.vendors.rocm import describe
from gpuresolve.host.local.shells import script
from gpuresolve.rules.sonames import parse_soname
from gpuresolve.util.errors import BadInput
from support.device_code import fatbin
from support.dlls import dll
from support.wheels import make_wheel


def report(data):
    return report_on(Region.of(io.BytesIO(data), "a.dll"), "a.dll", opened=True)


def test_imports_delay_imports_and_kernels_are_read():
    read = report(dll(["KERNEL32.dll", "cudart64_12.dll"], ["cublas64_12.dll"], fatbin("86:2"), module="a"))
    assert (read.needed, read.opened) == (("KERNEL32.dll", "cudart64_12.dll"), ("cublas64_12.dll",))
    assert (read.sass, read.is_module, report(dll()).is_module) == ({"86": 2}, True, False)


def test_a_damaged_dll_is_refused_without_a_crash():
    data = dll(["a.dll"], ["b.dll"], module="a")
    for at in range(4, len(data)):
        with pytest.raises(Malformed):
            report(data[:at])
        with suppress(Malformed):
            report(data[:at] + b"\xff" + data[at + 1 :])
    with pytest.raises(Malformed, match="has no end"):
        report(dll(["a.dll"] * 1025))


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("cudart64_110.dll", ("libcudart", "11.0")),
        ("cublasLt64_12.dll", ("libcublasLt", "12")),
        ("nvrtc64_120_0.dll", ("libnvrtc", "12.0")),
        ("cudnn_ops64_9.dll", ("libcudnn_ops", "9")),
        ("amdhip64_6.dll", ("libamdhip64", "6")),
        ("nvcuda.dll", ("libcuda", None)),
        ("cuda.dll", None),
        ("KERNEL32.dll", None),
    ],
)
def test_vendors_dlls_are_recognised(rules, name, meaning):
    soname = parse_soname(name, rules)
    assert (soname and (soname.stem, soname.version)) == meaning


def test_a_wheel_without_kernels_is_judged_by_its_imports(cli, tmp_path):
    files = {"solver/core.pyd": dll(["cublas64_13.dll"], module="core")}
    make_wheel(tmp_path, "solver", "1", tag="py3-none-win_amd64", files=files)
    resolve = ["resolve", "solver", "--find-links", tmp_path, "--target"]
    assert cli(*resolve, "windows-x86_64-python+3.12-driver+580-sm+89").code == 0
    refused = cli(*resolve, "windows-x86_64-python+3.12-driver+551.61-sm+89")
    assert refused.code == 1
    assert "CUDA 13" in refused.err


@pytest.mark.parametrize(
    ("names", "beside_nvidia", "used", "problems"),
    [
        (("AMD Radeon(TM) Graphics", "AMD Radeon RX 7900 XTX"), False, ["gfx1100"], []),
        (("AMD Radeon 780M Graphics",), True, [], []),
        (("AMD Radeon(TM) Graphics",), True, [], []),
        (("AMD Radeon(TM) Graphics",), False, [None], ["warning"]),
    ],
)
def test_amd_cards_are_known_by_name(rules, names, beside_nvidia, used, problems):
    host_facts = HostFacts(True, "win32", "AMD64", "", "", amd_adapters=names)
    findings = describe(host_facts, rules, beside_nvidia)
    assert [gpu.arch for gpu in findings.gpus if not gpu.left_out] == used
    assert [problem.severity for problem in findings.problems] == problems


def test_text_stays_text():
    assert script({"A": "it's $(x)\u2019"}, "powershell") == "$env:A = 'it''s $(x)' + [char]0x2019 + '';\n"
    assert script({"A": '"%B%" & x'}, "cmd") == '@set A=^"%%B%%^" ^& x\r\n'
    with pytest.raises(BadInput, match="line break"):
        script({"A": "a\nb"}, "cmd")
