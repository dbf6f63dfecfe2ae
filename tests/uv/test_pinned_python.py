"""`doctor --lock` reads `.python-version` as `lock` does."""

import pytest


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ("3.9.7\n", "3.9"),
        ("# 3.8 is too old\n3.9\n", "3.9"),
        ("3.13t\n", "3.13t"),
        ("cpython@3.14\n", "3.14"),
        ("3.14.0rc1\n", "3.14"),
        ("3.14t-dev\n", "3.14t"),
        ("cpython-3.9.21-linux-x86_64-gnu\n", "3.9"),
        ("cpython-3.13.1+freethreaded-macos-aarch64-none\n", "3.13t"),
    ],
)
def test_a_uv_lock_is_checked_for_the_pinned_python(cli, write, text, python):
    write(".python-version", text)
    lock = write("uv.lock", 'version = 1\nrequires-python = ">=3.8"\n')
    (target,) = cli("doctor", "--lock", lock, "--target", "driver+580-sm+90", "--json").json["targets"]
    assert f"-python+{python}-" in target
