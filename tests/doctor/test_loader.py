"""The model of the loader, held against the real one."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuresolve.binary.dynamic_loader import LibraryFiles, Process
from gpuresolve.binary.loader_path import LoaderPath
from support.linking import library, write_files

NAMES = ("libone.so.1", "libtwo.so.1", "libthree.so.1")
FOLDERS = ("a", "b", "c")
LOAD = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]; print(open('/proc/self/maps').read())"

search_lists = st.sampled_from(
    [{}, {"rpath": "$ORIGIN/../b"}, {"runpath": "$ORIGIN/../b"}, {"rpath": "${ORIGIN}/../c"}]
)
layouts = st.dictionaries(st.tuples(st.sampled_from(FOLDERS), st.sampled_from(NAMES)), search_lists, min_size=6)


@settings(max_examples=25)
@given(layouts, st.lists(st.sampled_from(FOLDERS), max_size=2), st.lists(st.integers(0, 8), min_size=1, max_size=2))
def test_it_loads_the_files_that_glibc_loads(layout, path, picks):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        for (folder, soname), traits in layout.items():
            write_files(root, library(f"{folder}/{soname}", needs=list(NAMES[NAMES.index(soname) + 1 :][:1]), **traits))
        first = [str(root.joinpath(*sorted(layout)[pick % len(layout)])) for pick in picks]
        environ = {"LD_LIBRARY_PATH": ":".join(str(root / folder) for folder in path)}
        real = subprocess.run([sys.executable, "-SI", "-c", LOAD, *first], env=environ, capture_output=True, text=True)
        process = Process(LibraryFiles(LoaderPath(environ=environ)))
        for file in first:
            process.load(process.disk.file(file))

        assert all(lookup.found for lookup in process.lookups) == (real.returncode == 0), real.stderr
        if real.returncode == 0:
            mapped = {word for word in real.stdout.split() if word.startswith(str(root))}
            assert {loaded.file.path for loaded in process.loaded.values()} == mapped


def test_origin_is_the_folder_of_a_link_and_not_of_its_target(tmp_path):
    write_files(tmp_path, library("real/libone.so.1", needs=["libtwo.so.1"], runpath="$ORIGIN"))
    write_files(tmp_path, library("real/libtwo.so.1") | library("links/libtwo.so.1"))
    (link := tmp_path / "links/libone.so.1").symlink_to("../real/libone.so.1")
    process = Process(LibraryFiles(LoaderPath(environ={})))
    process.load(process.disk.file(str(link)))

    maps = subprocess.run([sys.executable, "-c", LOAD, link], capture_output=True, text=True, check=True).stdout
    assert process.lookups[0].found.file.path == str(tmp_path / "links/libtwo.so.1")
    assert "links/libtwo" in maps and "real/libtwo" not in maps


def test_a_library_for_another_cpu_is_passed_over(tmp_path):
    write_files(tmp_path, library("libone.so.1", needs=["libtwo.so.1"]) | library("b/libtwo.so.1"))
    data = (tmp_path / "b/libtwo.so.1").read_bytes()
    write_files(tmp_path, {"a/libtwo.so.1": data[:18] + (21).to_bytes(2, "little") + data[20:]})
    process = Process(LibraryFiles(LoaderPath(environ={"LD_LIBRARY_PATH": os.pathsep.join(["a", "b"])})))
    process.load(process.disk.file(str(tmp_path / "libone.so.1")))

    assert process.lookups[0].found.file.path == str(tmp_path / "b/libtwo.so.1")
