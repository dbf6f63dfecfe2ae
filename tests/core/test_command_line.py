"""What every command has in common."""

import os
import subprocess
import sys

import pytest

from gpuresolve.cli.main import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    text = cli(command, "--help").out
    assert f"Usage: gpuresolve {command}" in text
    assert "\n  --target " not in text or "--target TAG|FILE|NAME " in text


def test_help_imports_nothing_heavy():
    program = "import sys; from gpuresolve.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"requests", "rattler", "rich", "packaging", "resolvelib"} & set(loaded)


@pytest.mark.parametrize(
    "words", [["resolve"], ["resolve", "a", "--nope"], ["resolve", "a b"], ["install", "--lock", "x"]]
)
def test_bad_input_is_one_json_object(cli, words):
    result = cli(*words, "--json")
    assert (result.code, result.json["ok"], result.json["ways_out"]) == (2, False, [])


def test_text_from_an_index_cannot_drive_the_terminal(index, cli):
    index.add("a", "1", yanked="\x1b[2Jgone")
    err = cli("resolve", "a").err
    assert "\\x1b[2Jgone" in err
    assert "\x1b" not in err


@pytest.mark.parametrize(
    ("line", "offered"), [("gpuresolve ins", "install"), ("gpuresolve resolve --local pr", "prefer")]
)
def test_completion(line, offered):
    words = {"_GPURESOLVE_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    done = subprocess.run([sys.executable, "-m", "gpuresolve"], env=os.environ | words, capture_output=True, text=True)
    assert done.stdout == f"plain,{offered}\n"


@pytest.mark.parametrize(
    "words",
    [
        ["resolve", "a", "-f", "~nobody-has-this-name/x"],
        ["resolve", "a", "-i", "file://[x/simple"],
        ["resolve", "a", "-i", "me:secret@127.0.0.1/simple"],
        ["explain", "==", "a"],
    ],
)
def test_odd_places_and_names_are_bad_input(index, cli, words):
    index.add("a", "1")
    result = cli(*words)
    assert (result.code, "secret" in result.err) == (2, False)


def test_way_out_leaves_a_login_out_and_says_so(index, cli):
    index.add("a", "1")
    result = cli("resolve", "a==2", "--no-index", "-f", index.root / "simple", "--proxy", "me:secret@127.0.0.1:1")
    assert "put your login back" in result.err
    assert "secret" not in result.err
