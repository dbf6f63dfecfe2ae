import struct

import pytest
from packaging.version import Version

from gpuresolve.binary.elf import newest_version, opened_by_name, read_elf
from gpuresolve.util.errors import BadInput
from support.device_code import compile_library

USER = """
#include <dlfcn.h>
#include <stdio.h>
#include <sys/random.h>
int base(void);
int use(char *name) {
    getrandom(name, 1, 0);
    sprintf(name, "libnvrtc.so.%d", 12);
    puts("libbase.so.1");
    return base() + !dlopen("libcudnn_ops.so.9", RTLD_NOW) + !dlopen("libplain.so", RTLD_NOW);
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elf")
    script = folder / "versions"
    script.write_text("BASE_1.2 { global: base; local: *; };")
    options = f"-Wl,-soname,libbase.so.1,--version-script={script},--disable-new-dtags,-rpath,/old"
    base = compile_library(folder / "libbase.so.1", "int base(void) { return 1; }", options)
    user = compile_library(folder / "user.so", USER, base, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../lib:/opt/lib")
    return base, user


def test_what_a_library_offers(built):
    elf = read_elf(built[0])
    assert (elf.soname, elf.rpath, elf.runpath) == ("libbase.so.1", ("/old",), ())
    assert elf.versions_defined == ("libbase.so.1", "BASE_1.2")


def test_what_a_library_needs(built):
    elf = read_elf(built[1])
    assert elf.needed[0] == "libbase.so.1"
    assert elf.runpath == ("$ORIGIN/../lib", "/opt/lib")
    assert elf.versions_needed["libbase.so.1"] == ("BASE_1.2",)
    assert elf.glibc >= Version("2.25")  # getrandom


def test_names_opened_at_run_time_leave_out_what_is_linked(built):
    assert opened_by_name(built[1]) == ("libcudnn_ops.so.9", "libnvrtc.so.%d", "libplain.so")


def test_a_file_without_section_headers_reads_the_same(built, tmp_path):
    data = bytearray(built[1].read_bytes())
    struct.pack_into("<Q", data, 40, 0)
    (tmp_path / "bare.so").write_bytes(data)
    assert read_elf(tmp_path / "bare.so") == read_elf(built[1])


def test_versions_compare_as_numbers():
    names = ["GLIBC_2.4", "GLIBC_2.28", "GLIBC_PRIVATE", "GLIBC_ABI_DT_RELR", "GLIBCXX_3.4.30", "GLIBCXX_3.4.9"]
    assert (newest_version("GLIBC", names), newest_version("GLIBCXX", names)) == (Version("2.28"), Version("3.4.30"))


def test_a_linker_script_is_not_elf(tmp_path):
    (tmp_path / "libc.so").write_text("GROUP ( libc.so.6 )")
    with pytest.raises(BadInput, match="is not an ELF file"):
        read_elf(tmp_path / "libc.so")


@pytest.mark.parametrize(("number", "cpu"), [(22, "s390x"), (243, "riscv64"), (258, "loongarch64")])
def test_a_processor_is_named_as_in_a_tag(built, tmp_path, number, cpu):
    data = bytearray(built[0].read_bytes())
    struct.pack_into("<H", data, 18, number)
    (tmp_path / "other.so").write_bytes(data)
    assert read_elf(tmp_path / "other.so").machine == cpu
