import re
import sys
import time

import pytest

from gpuresolve.cli import terminal as status_line
from gpuresolve.cli.terminal import Terminal
from support.index import Index


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    for name in ("ON_TERMINAL", "IN_LOGS"):
        monkeypatch.setattr(status_line, name, (0.005, 0.005))


@pytest.mark.parametrize("quiet", [(), ("--quiet",)])
def test_a_log_says_what_a_slow_solve_is_doing(cli, monkeypatch, request, quiet):
    respond = Index.respond
    monkeypatch.setattr(Index, "respond", lambda *arguments: time.sleep(0.1) or respond(*arguments))
    request.getfixturevalue("index").add("alpha", "1")
    result = cli("resolve", "alpha", "--json", *quiet)
    assert result.json["ok"] and "\r" not in result.err
    assert bool(re.search(r"(?m)^resolving \(\d+ s\): looking for a release of alpha", result.err)) != bool(quiet)


def test_a_terminal_has_one_line_that_makes_way_for_notes(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    terminal, shown = Terminal(), ""
    with terminal.working("resolving"):
        terminal.activity("trying \x1b[31malpha")
        while "alpha" not in shown:
            time.sleep(0.005)
            shown += capsys.readouterr().err
        terminal.note("hello")
    shown += capsys.readouterr().err
    assert "\r\x1b[Knote: hello\n" in shown and "\x1b[31m" not in shown
    assert shown.endswith(("\r\x1b[K", "hello\n"))
