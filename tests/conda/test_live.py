"""On conda-forge itself."""

import shlex
import subprocess

import pytest
from packaging.version import Version


@pytest.mark.live
def test_a_v100_gets_cuda_12_and_an_h100_cuda_13(solve):
    volta = solve("cupy", "cudnn", "--gpu", "V100", "--driver", "580")
    assert volta["runtime"].startswith("cuda+12.") and volta["builds"]["cupy"].endswith("cu12")
    assert Version("9") <= Version(volta["builds"]["cudnn"].split()[0]) < Version("9.11")
    assert solve("cupy", "cudnn", "--gpu", "H100", "--driver", "580")["runtime"].startswith("cuda+13.")


@pytest.mark.live
def test_cutensor_2_5_is_refused_on_cuda_12_1_with_a_way_out(solve, cli):
    refusal = solve("cutensor==2.5.*", "--cuda", "12.1", "--gpu", "H100", "--driver", "580", code=1)
    assert refusal["error"] == "cuTENSOR ==2.5.* unsupported on cuda+12.1"
    assert cli(*shlex.split(refusal["ways_out"][0]["command"])[1:]).code == 0


@pytest.mark.live
def test_an_environment_file_with_a_pip_section_installs_and_imports(install, evaluate, environment_file):
    install("-r", environment_file("python=3.12", "six", channels=["conda-forge"], pip=["python-dateutil"]), "--cpu")
    assert evaluate("dateutil.__name__, __import__('dateutil.tz').tz.UTC") == "dateutil tzutc()"


@pytest.mark.live
def test_a_missing_python_comes_from_conda(session):
    python = session.provide_python("3.10")
    assert subprocess.check_output([python, "-c", "import ssl, sys; print(sys.version[:4])"], text=True) == "3.10\n"


@pytest.mark.heavy
def test_cupy_installs_for_a_v100_and_passes_doctor(install, evaluate, environment_file):
    install("-r", environment_file("cupy", pip=["opt-einsum", "cupy-cuda12x"]), "--gpu", "V100", "--driver", "580")
    assert evaluate("cupy.cuda.runtime.runtimeGetVersion() // 1000") == "12"
