"""What a record's metadata tells of its runtime. The shapes are conda-forge's."""

import pytest

from gpuresolve.fetch.conda.records import declared_runtime, from_fields


@pytest.mark.parametrize(
    ("build", "depends", "constrains", "runtime"),
    [
        ("cuda129_mkl_py313_h1_303", ["cuda-version >=12.9,<13"], [], "cuda+12.9"),
        ("cuda_130py310h1_0", [], [], "cuda+13.0"),
        ("py37cuda102h1_1_cuda", ["cudatoolkit 10.2|10.2.*"], [], "cuda+10.2"),
        ("py312h1_200_cuda", ["cuda-version >=12.6,<13"], [], "cuda+12.6"),
        ("h1_0", ["cuda-version >=12,<13.0a0"], [], "cuda+12"),
        ("h1_0", ["cuda-version >=12.9,<12.10.0a0"], [], "cuda+12.9"),
        ("h1_0", ["cudatoolkit", "cuda-version >=11.2,<12"], [], "cuda+11.2"),
        ("pyh1_0", ["cuda-version >=12.0,<14"], [], "cuda"),
        ("py312h1_0", [], ["__cuda >=13.0", "cuda-version >=13,<14.0a0"], "cuda+13"),
        ("h1_0", ["hip-runtime-amd >=6.3.3,<7.0a0"], [], "rocm+6.3"),
        ("h1_0", [], ["cuda-version >=12,<13"], "None"),
        ("nompi_nocuda_h1_0", [], [], "None"),
        ("cpu_mkl_py312_h1_100", [], [], "None"),
    ],
)
def test_the_declared_runtime(build, depends, constrains, runtime):
    fields = {"name": "a", "version": "1", "build": build, "build_number": 0, "subdir": "linux-64"}
    fields |= {"depends": depends, "constrains": constrains}
    record = from_fields(fields, f"a-1-{build}.conda", f"file:///channel/linux-64/a-1-{build}.conda", None)
    assert str(declared_runtime(record)) == runtime
