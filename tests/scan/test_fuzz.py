"""Whatever is done to a file, the scanner answers or says that it is damaged."""

import json

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuresolve.binary.packages import scan_path as scan
from gpuresolve.fetch.library_builds import measure_reports
from gpuresolve.util.errors import BadInput
from support import device_code as made

BUNDLE = made.bundle("gfx90a:xnack-", "gfx1100")
MARKER = msgpack.packb({"kpack_search_paths": ["a"]})
FILES = {"lib/a.so": made.cuda_library("80"), "lib/TensileLibrary_gfx942.dat": b""}
SAMPLES = {
    "cuda": made.cuda_library("70 90a", "90"),
    "fatbin": made.container(made.image("80", payload=made.cubin(), flags=0x2000), made.image("90", flags=0x8000)),
    "cubin": made.cubin(),
    "hip": made.elf({".hip_fatbin": BUNDLE + made.compressed(BUNDLE, 1, 0), ".rocm_kpack_ref": MARKER}),
    "bundle": BUNDLE,
    "compressed": made.compressed(BUNDLE, 2) + made.compressed(BUNDLE),
    "code-object": made.elf({".note": msgpack.packb({"amdhsa.target": "amdgcn-amd-amdhsa--gfx942"})}, machine=224),
    "kpack": made.kpack("gfx942"),
    "wheel": made.zipped(FILES),
    "conda": made.conda_package(FILES),
    "tar": made.tar(FILES, "w:bz2"),
}
_EXTREMES = [b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\xff\xff"]
patches = st.lists(
    st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=4) | st.sampled_from(_EXTREMES)), max_size=4
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module")
def linked(folder):
    source = '#include <stdio.h>\nint f(void) { return puts("libx.so.1"); }'
    options = "-Wl,-soname,liblinked.so,--default-symver,-rpath,/a,-z,noseparate-code,-z,norelro,-s"
    return made.compile_library(folder / "linked.so", source, options).read_bytes()


def survives(data, changes, keep, folder, rules):
    data = bytearray(data)
    for place, patch in changes:
        at = int(place * len(data))
        data[at : at + len(patch)] = patch
    file = folder / "sample"
    file.write_bytes(data[: int(keep * len(data))])
    try:
        reports = scan(file)
    except BadInput as error:
        assert "sample" in str(error)
        return
    assert all(count > 0 for report in reports for count in (report.sass | report.ptx | report.gfx).values())
    json.dumps([report.to_json() for report in reports])
    measure_reports(reports, None, rules)


@pytest.mark.parametrize("kind", SAMPLES)
@given(changes=patches, keep=st.just(1) | st.floats(0, 1))
def test_damaged_device_code(kind, folder, rules, changes, keep):
    survives(SAMPLES[kind], changes, keep, folder, rules)


@settings(max_examples=200)
@given(changes=patches, keep=st.just(1) | st.floats(0, 1))
def test_a_damaged_real_library(linked, folder, rules, changes, keep):
    survives(linked, changes, keep, folder, rules)


targets = st.dictionaries(st.from_regex(r"\A[1-9][0-9]{1,2}[af]?\Z"), st.integers(1, 5), max_size=5)


@given(sass=targets, ptx=targets)
def test_what_is_packed_is_counted(folder, sass, ptx):
    words = (" ".join(f"{target}:{count}" for target, count in counts.items()) for counts in (sass, ptx))
    (folder / "packed").write_bytes(made.cuda_library(*words))
    (report,) = scan(folder / "packed")
    assert (report.sass, report.ptx) == (sass, ptx)
