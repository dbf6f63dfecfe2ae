"""Paths and URLs in place of names."""

from pathlib import Path

import pytest

from gpuresolve.model.plan import DirectSource
from gpuresolve.util.errors import BadInput
from support.wheels import make_wheel

PROJECT = '[project]\nname = "My_Tool"\nversion = "1"\n'


@pytest.mark.parametrize(
    ("text", "requirement", "source"),
    [
        ("tool @ git+https://a.test/o/r.git", "tool", DirectSource("git", "https://a.test/o/r.git")),
        ("tool@git+https://a.test/r@fix/x", "tool", DirectSource("git", "https://a.test/r", revision="fix/x")),
        ("git+ssh://git@a.test/r@v1#egg=tool[x]", "tool[x]", DirectSource("git", "ssh://git@a.test/r", revision="v1")),
        ("git+https://a.test/r#egg=tool-dev&subdirectory=py", "tool", DirectSource("git", "https://a.test/r", "py")),
        ("git://a.test/r#egg=tool", "tool", DirectSource("git", "git://a.test/r")),
        ("tool[x] @ https://a.test/main.zip", "tool[x]", DirectSource("archive", "https://a.test/main.zip")),
        (
            "https://a.test/My_Tool-1%2Bcu118-py3-none-any.whl ; os_name == 'posix'",
            'my-tool; os_name == "posix"',
            DirectSource("archive", "https://a.test/My_Tool-1%2Bcu118-py3-none-any.whl"),
        ),
    ],
)
def test_urls(read, text, requirement, source):
    parsed = read(text)
    assert [str(one) for one in parsed.requirements] == [requirement]
    assert list(parsed.direct.values()) == [source]


def test_a_urls_hash_is_kept(read):
    assert read(f"tool @ https://a.test/t.zip#sha256={'c' * 64}").hashes == {"tool": {"c" * 64}}


@pytest.mark.parametrize("text", ["./my proj[x]", "my proj/[x]", "file:my proj[x]", "my-tool[x] @ ./my proj"])
def test_a_folder(read, write, text):
    folder = write("my proj/pyproject.toml", PROJECT).parent
    parsed = read(text)
    assert parsed.requirements[0].extras == {"x"}
    assert parsed.direct == {"my-tool": DirectSource("directory", folder.absolute().as_uri())}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("setup.py", "import torch\nfrom setuptools import setup\nsetup(name='my_tool', version=torch.__version__)"),
        ("setup.cfg", "[metadata]\nname = my.tool"),
        ("pyproject.toml", '[tool.poetry]\nname = "my-tool"'),
    ],
)
def test_a_name_is_read_without_running_the_project(read, write, file, content):
    write("setup.py", "raise SystemExit(1)")
    write(file, content)
    assert list(read(".").direct) == ["my-tool"]


@pytest.mark.parametrize("line", ["-e .[x]", "--editable=.[x]", '-e ".[x]"', "-e .[x] ; os_name != 'no such'"])
def test_editables(read_text, write, line):
    write("pyproject.toml", PROJECT)
    parsed = read_text(f".\n{line}")
    assert parsed.direct["my-tool"].editable
    assert parsed.requirements[1].extras == {"x"}


def test_a_path_is_sought_here_and_then_beside_its_file(read, write):
    beside = make_wheel(Path("deps/w"), "tool", "1")
    file = write("deps/r.txt", f"w/{beside.name}")
    assert read(files=[file]).direct["tool"].url == beside.absolute().as_uri()
    here = make_wheel(Path("w"), "tool", "1")
    assert read(files=[file]).direct["tool"].url == here.absolute().as_uri()


def test_a_bare_word_is_a_name_even_beside_such_a_folder(read, write):
    write("torch/setup.py", "")
    assert read("torch").direct == {}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["requirements.txt"], "use -r requirements.txt"),
        (["./requirements.txt"], "use -r requirements.txt"),
        (["."], "neither pyproject.toml nor setup.py"),
        (["git@a.test:o/r.git"], r"git\+ssh://git@a.test/o/r.git"),
        (["https://a.test/r.git"], r"write git\+https://a.test/r.git"),
        (["t @ git+https://a.test/r@--help"], "a branch, tag or commit"),
        (["t @ git+ext::helper"], "not a git URL"),
        (["t @ https://a.test/t.zip#subdirectory=../x"], "outside its project"),
        (["https://a.test/tool.whl"], "not named as a wheel"),
        (["t @ https://a.test/u-1-py3-none-any.whl"], "a wheel of u, not of t"),
        (["t @ https://a.test/1.zip", "t @ https://a.test/2.zip"], "from two places"),
    ],
)
def test_mistakes(read, write, texts, message):
    write("requirements.txt", "")
    with pytest.raises(BadInput, match=message):
        read(*texts)


def test_a_lock_is_recognised_and_stands_alone(read, write):
    for name in ("pylock.toml", "pylock.v100.toml", "frozen.toml"):
        assert read(files=[write(name, 'lock-version = "1.0"')]).lock == Path(name)
    with pytest.raises(BadInput, match="is a lock"):
        read("alpha", files=["pylock.toml"])
    with pytest.raises(BadInput, match=r"export a pylock\.toml"):
        read(files=[write("uv.lock", "version = 1")])
