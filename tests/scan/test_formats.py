import struct
from pathlib import Path

import msgpack
import pytest
import zstandard

from gpuresolve.binary.packages import scan_path as scan
from gpuresolve.model.build import Runtime
from support import device_code as made


def scan_bytes(data, name="file"):
    Path(name).write_bytes(data)
    return scan(Path(name))


def test_images_are_counted_by_target_and_suffix():
    (report,) = scan_bytes(made.cuda_library("120f 70:3 90a:2 90", "120:2 90a"))
    assert list(report.sass.items()) == [("70", 3), ("90", 1), ("90a", 2), ("120f", 1)]
    assert report.ptx == {"90a": 1, "120": 2}
    assert report.toolkit == Runtime("cuda", (12, 8))


def test_padding_is_skipped_and_a_magic_inside_an_image_is_not_a_container():
    decoy = made.container(made.image("80", payload=made.fatbin("50")))
    (report,) = scan_bytes(made.elf({".nv_fatbin": decoy + bytes(4094) + made.fatbin("90") + bytes(7)}))
    assert report.sass == {"80": 1, "90": 1}


NOTE = b"\x7fELF Cuda compilation tools, release 13.2, V13.2.51"
# Sixteen literals, a repeat of "release " from eight bytes back, then the rest as literals.
LZ4 = b"\xf4\x01junkjunkrelease \x08\0\xf0\x09Cuda compilation tools, "


@pytest.mark.parametrize(
    ("payload", "flags", "toolkit"),
    [
        (NOTE, 0, "cuda+13.2"),
        (zstandard.compress(NOTE), 0x8000, "cuda+13.2"),
        (LZ4.replace(b"\xf0\x09", b"\xf4\x09") + b"\x20\0\x4012.4", 0x2000, "cuda+12.4"),
        (b"not zstd", 0x8000, "None"),
        (b"\xff\xff", 0x2000, "None"),
    ],
    ids=["plain", "zstd", "lz4", "bad-zstd", "bad-lz4"],
)
def test_the_compiler_is_read_from_a_packed_cubin(payload, flags, toolkit):
    (report,) = scan_bytes(made.container(made.image("100", payload=payload, flags=flags)))
    assert (report.sass, str(report.toolkit)) == ({"100": 1}, toolkit)


def test_the_link_steps_empty_cubin_is_no_device_code():
    (report,) = scan_bytes(made.elf({".nv_fatbin": made.container(made.image("52", payload=made.cubin(kernel=False)))}))
    assert report.sass == {"52": 1}
    assert not report.has_device_code


@pytest.mark.parametrize(
    ("data", "target"),
    [
        (made.cubin(86), "86"),
        (made.cubin(0x800 | 90), "90a"),
        (made.elf({".note": b"-arch sm_100f -m 64"}, machine=190, flags=100 << 8, abi=8), "100f"),
    ],
    ids=["plain", "specific", "family"],
)
def test_a_bare_cubin(data, target):
    assert scan_bytes(data)[0].sass == {target: 1}


def test_a_windows_library():
    code = made.fatbin("75 86:2")
    headers = b"MZ\x90\0".ljust(0x3C, b"\0") + struct.pack("<I4s2xH12xH2x", 64, b"PE\0\0", 1, 0)
    table = struct.pack("<8s8xII16x", b".nv_fatb", len(code), 128)
    assert scan_bytes(headers + table + code)[0].sass == {"75": 1, "86": 2}


TARGETS = ("gfx90a:sramecc+:xnack-", "gfx1100", "gfx10-3-generic", "amdgcnspirv")


@pytest.mark.parametrize("packing", [None, (1, 0), (1, 1), (2, 1), (3, 1), (3, 0)])
def test_offload_bundles(packing):
    bundles = [made.bundle(*TARGETS), made.bundle("gfx1100")]
    section = b"".join((made.compressed(one, *packing) if packing else one).ljust(4096, b"\0") for one in bundles)
    (report,) = scan_bytes(made.elf({".hip_fatbin": section}))
    assert report.gfx == dict.fromkeys(TARGETS, 1) | {"gfx1100": 2}


@pytest.mark.parametrize("target", ["gfx942", "gfx90a:sramecc+:xnack-"])
def test_a_bare_code_object(target):
    note = msgpack.packb({"amdhsa.target": f"amdgcn-amd-amdhsa--{target}", "amdhsa.version": [1, 2]})
    assert scan_bytes(made.elf({".note": note}, machine=224))[0].gfx == {target: 1}


def test_a_split_library_points_to_its_kpack_archives():
    marker = msgpack.packb({"kernel_name": "rocblas", "kpack_search_paths": ["../.kpack/blas_lib_@GFXARCH@.kpack"]})
    files = {
        "lib/librocblas.so.5": made.elf({".hip_fatbin": bytes(8192), ".rocm_kpack_ref": marker + bytes(3)}),
        ".kpack/blas_lib_gfx942.kpack": made.kpack("gfx942", ["a", "b"]),
    }
    archive, library = scan_bytes(made.zipped(files))
    assert archive.gfx == {"gfx942": 2}
    assert (library.gfx, library.kpack) == ({}, ("../.kpack/blas_lib_@GFXARCH@.kpack",))


def test_tensile_targets_need_their_index_file():
    names = [
        "TensileLibrary_lazy_gfx90a.dat",
        "Kernels.so-000-gfx90a-xnack-.hsaco",
        "gfx1100/TensileLibrary_lazy_gfx1100.dat",
        "gfx1100/TensileLibrary_Type_HH_Contraction_gfx1100.co",
        "TensileLibrary_Type_SS_fallback_gfx900.hsaco",
        "TensileLibrary_Type_SS_fallback.dat",
    ]
    (report,) = scan_bytes(made.zipped({f"rocblas/library/{name}": b"" for name in names}))
    assert (report.path, report.kind) == ("rocblas/library", "tensile")
    assert report.gfx == {"gfx90a": 1, "gfx90a:xnack-": 1, "gfx1100": 2}


def test_one_tensile_index_for_all_targets():
    (report,) = scan_bytes(made.zipped({"l/TensileLibrary.dat": b"", "l/TensileLibrary_gfx906.co": b""}))
    assert report.gfx == {"gfx906": 1}


FILES = {"lib/libk.so.1": made.cuda_library("80:2"), "lib/k.py": b"pass", "share/empty": b""}


@pytest.mark.parametrize(
    "data",
    [made.zipped(FILES), made.zipped(FILES, 0), made.conda_package(FILES), made.tar(FILES, "w:bz2")],
    ids=["wheel", "stored", "conda", "tar.bz2"],
)
def test_packages(data):
    assert [(report.path, report.sass) for report in scan_bytes(data)] == [("lib/libk.so.1", {"80": 2})]


def test_a_member_that_inflates_to_many_chunks():
    library = made.elf({".rodata": bytes(9 << 20), ".nv_fatbin": made.fatbin("90")})
    assert scan_bytes(made.zipped({"big.so": library}))[0].sass == {"90": 1}
