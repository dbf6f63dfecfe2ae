"""requirements.txt, as people and other tools write it."""

import codecs
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuresolve.model.settings import Settings
from gpuresolve.requirements.requirements_file import MAX_DEPTH
from gpuresolve.util.errors import BadInput, GpuresolveError

A, B = "a" * 64, "b" * 64
CLEAN = f"# tools\nalpha==1.0 \\\n    --hash=sha256:{A}\nbeta[x]>=2 ; os_name == 'posix'  # why\n--pre\n"


def names(requirements):
    return [str(requirement) for requirement in requirements]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \t\n"),
        CLEAN.replace("\nbeta", "\n\n\n  beta"),
        CLEAN.replace("\nbeta", "\n\ufeffbeta"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("--hash=", "--hash "),
        CLEAN.replace(A, A.upper()),
        CLEAN.replace("# tools", "# a comment does not continue \\"),
        CLEAN.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    ],
)
def test_every_way_of_saving_a_file_reads_the_same(read_text, saved):
    parsed = read_text(saved)
    assert names(parsed.requirements) == ["alpha==1.0", 'beta[x]>=2; os_name == "posix"']
    assert parsed.hashes == {"alpha": {A}}
    assert parsed.settings == {"pre": True}


def test_pip_compile_output(read_text):
    text = f"Alpha_One==1 \\\n  --hash=sha256:{A} \\\n  --hash=sha256:{B}\n  # via\n  #   -r base.in\nbeta==2 \\\n"
    parsed = read_text(text)
    assert names(parsed.requirements) == ["Alpha_One==1", "beta==2"]
    assert parsed.hashes == {"alpha-one": {A, B}}


def test_index_options_add_to_the_settings(read, write):
    write("deps/wheels/.keep", "")
    text = "-i https://a.test/simple\n--extra-index=https://b.test/s --trusted-host b.test\n-fwheels\n--no-index\n"
    parsed = read(files=[write("deps/r.txt", text)], settings=Settings(extra_index_url=("https://own.test/s",)))
    assert parsed.settings == {
        "index_url": "https://a.test/simple",
        "extra_index_url": ("https://own.test/s", "https://b.test/s"),
        "trusted_host": ("b.test",),
        "find_links": (str(Path("deps/wheels")),),
        "no_index": True,
    }


def test_wheel_and_source_preferences(read_text):
    parsed = read_text("--only-binary=:all:\n--no-binary a\n--no-binary :none:\n--no-binary B_b,c\nd --no-binary d")
    assert parsed.settings == {"only_binary": (":all:",), "no_binary": ("b-b", "c", "d")}


def test_an_empty_file_is_pointed_out(read_text, heard):
    assert read_text("# nothing yet").requirements == ()
    assert heard.lines == ["-r requirements.txt names no packages"]


def test_a_file_says_when_it_replaces_the_index(read_text, heard):
    read_text("alpha\n-i https://a.test/s", settings=Settings(index_url="https://own.test/s"))
    assert heard.lines == ["requirements.txt:2: its --index-url replaces the one named earlier"]


def test_includes_are_relative_to_their_file_and_constraints_stay_constraints(read, write):
    write("deps/base dir/base.txt", "alpha\n-c ../pins.txt")
    write("deps/pins.txt", "alpha<2\n-r more.txt")
    write("deps/more.txt", "beta<3")
    parsed = read(files=[write("deps/dev.txt", '-r "base dir/base.txt"\ngamma\n--requirement="base dir/base.txt"')])
    assert names(parsed.requirements) == ["alpha", "gamma"]
    assert names(parsed.constraints) == ["alpha<2", "beta<3"]


def test_includes_by_url(read, httpserver):
    httpserver.expect_request("/env/all.txt").respond_with_data("alpha\n-c pins.txt")
    httpserver.expect_request("/env/pins.txt").respond_with_data("alpha==1")
    httpserver.expect_request("/gone.txt").respond_with_data("", status=404)
    parsed = read(files=[httpserver.url_for("/env/all.txt")])
    assert (names(parsed.requirements), names(parsed.constraints)) == (["alpha"], ["alpha==1"])
    with pytest.raises(BadInput, match=r"gone\.txt: the server answered 404"):
        read(files=[httpserver.url_for("/gone.txt")])


def test_include_depth_is_limited(read, write):
    for level in range(MAX_DEPTH):
        write(f"{level}.txt", f"-r {level + 1}.txt")
    write(f"{MAX_DEPTH}.txt", "alpha")
    assert names(read(files=["0.txt"]).requirements) == ["alpha"]
    with pytest.raises(BadInput, match=f"deeper than the limit of {MAX_DEPTH}"):
        read(files=[write("top.txt", "-r 0.txt")])


def test_variables_are_expanded(read_text, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    parsed = read_text("--extra-index-url https://me:${TOKEN}@a.test/s  # ${UNSET}")
    assert parsed.settings == {"extra_index_url": ("https://me:s3cret@a.test/s",)}


def test_lines_for_other_machines_are_left_out(read_text):
    lines = [f"alpha @ https://a.test/{name}.zip ; os_name == '{name}'" for name in ("nt", "posix")]
    parsed = read_text("\n".join([*lines, "./absent ; os_name == 'nt'"]), markers={"os_name": "posix"})
    assert parsed.direct["alpha"].url == "https://a.test/posix.zip"
    assert len(parsed.requirements) == 1


def test_what_is_ignored_is_said(read_text, heard):
    parsed = read_text("--global-option=x\n--prefer-binary\npkg_resources==0.0.0\nalpha")
    assert names(parsed.requirements) == ["alpha"]
    assert heard.lines[0] == "requirements.txt:1: --global-option is not supported, and was ignored"
    assert heard.lines[1].startswith("requirements.txt:3: left out pkg-resources==0.0.0")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("numpy=1.26", "write == for an exact version"),
        ("numpy@1.26", "write == for an exact version"),
        ("-e x" + " " * 200_000 + "y", "a line of its own"),
        ("-f " + "x" * 300_000, "longer than the limit of 256 KiB"),
        ("numpy=1.26=py311_0", "conda's syntax"),
        ("@EXPLICIT", "conda's explicit format"),
        ("numpy    1.26.4", "write name==version"),
        ("pip install numpy", "this is a command"),
        ("pip install -U numpy", "this is a command"),
        ("torch>=2.1+cu118", "goes only with =="),
        ("numpy scipy", "'numpy scipy' is not a requirement"),
        ("--idnex-url x", "did you mean --index-url?"),
        ("--index-url", "--index-url needs a value"),
        ("-i https://a.test/s torch", "give each requirement a line of its own"),
        ("torch --index-url https://a.test/s", "a line of its own"),
        ("-r 'open", "quotation mark is not closed"),
        ("-r absent.txt", "cannot read absent.txt"),
        ("-r requirements.txt", "includes itself"),
        ("-i https://${NO_SUCH_TOKEN}@a.test", "NO_SUCH_TOKEN is not set"),
        (f"--hash=sha256:{A}", "follows no requirement"),
        ("beta==1 --hash=sha256:abc", "not a valid SHA-256 digest"),
        ("beta==1 --hash=md5:abc", "not a valid MD5 digest"),
        ("./absent", "absent does not exist"),
        ("beta @ file:///no/such/work", "--retarget finds beta by name"),
        ("hg+https://a.test/repo#egg=beta", "hg+https URLs are not supported"),
        ("beta; " + "(" * 4000, "is not a requirement"),
        ("beta" + "x" * 20_000, "longer than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_file_the_line_and_the_cause(read_text, line, message):
    with pytest.raises(BadInput, match=rf"^requirements\.txt:4: .*{re.escape(message)}"):
        read_text(f"alpha \\\n  >=1\n\n{line}\n")


def test_utf16_without_a_mark_is_named(read_text):
    with pytest.raises(BadInput, match="holds zero bytes"):
        read_text("alpha\n".encode("utf-16-le"))


def test_lines_inside_another_file(session, write):
    write("env/extra.txt", "beta")
    parsed = session.input_reader.read_lines(["alpha", "-r file:extra.txt"], Path("env/environment.yml"))
    assert names(parsed.requirements) == ["alpha", "beta"]


PIECES = [
    "a",
    "==1",
    " ",
    "\n",
    "\\",
    "#",
    ";",
    "@",
    "[",
    "]",
    "-e",
    "-r",
    "-f",
    "--hash=",
    "'",
    "git+",
    "https://",
    "file:",
]
PIECES += ["./", ".whl", "egg=", "${", "}", "os_name", "<", "'x'", "~", "%00", "=", "&", ":"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join), st.booleans())
def test_any_text_is_read_or_refused_with_its_line(read_text, text, retarget):
    options = Settings(offline=True, retarget=retarget)
    try:
        parsed = read_text(text, settings=options, markers={"os_name": "posix"})
    except GpuresolveError as error:
        assert re.match(r"requirements\.txt:\d+: ", str(error)) or "--offline" in str(error)
    else:
        assert all(requirement.url is None for requirement in parsed.requirements)


def test_require_hashes_demands_one_for_each_requirement(read_text):
    hashed = f"--require-hashes\nsix==1.17.0 --hash=sha256:{'a' * 64}\n"
    assert read_text(hashed + "colorama; os_name == 'nt'", markers={"os_name": "posix"}).hashes.keys() == {"six"}
    with pytest.raises(BadInput, match=r"requirements\.txt:1: --require-hashes .* no hash for idna and 1 more"):
        read_text(hashed + "idna==3.10\ntool @ https://example.org/tool.zip")
