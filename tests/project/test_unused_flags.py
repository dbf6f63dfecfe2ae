"""A flag that can have no effect gets a warning, and the command goes on."""

import pytest

from gpuresolve import api


@pytest.fixture(autouse=True)
def locked(index, project, ok):
    index.add("alpha", "1.0")
    project("alpha")
    ok("lock", "--no-binary", "beta")
    ok("prefetch", "alpha", "-o", "bundle")


@pytest.mark.parametrize(
    ("command", "flags", "named"),
    [
        ("install --lock pylock.toml --dry-run", "-U --relax", "--upgrade and --relax have"),
        ("install -r pylock.toml --dry-run", "--exclude-newer 2020-01-01", "--exclude-newer has"),
        ("install --from bundle --dry-run", "--extra plots", "--extra has"),
        ("prefetch -r pylock.toml -o other --dry-run", "-P alpha", "--upgrade-package has"),
        ("container -r pylock.toml -o image --dry-run", "--pre", "--pre has"),
        ("container alpha -o image --format apptainer --dry-run", "--user 5", "--user has"),
        ("sync --no-binary beta --dry-run", "--pre", "--pre has"),
        ("doctor --lock pylock.toml --cpu", "--name base-two", "--name has"),
    ],
)
def test_an_unused_flag_is_named(ok, command, flags, named):
    assert "no effect" not in ok(*command.split()).err
    assert f"so {named} no effect" in ok(*command.split(), *flags.split()).err


@pytest.mark.parametrize("output", ["--format lua", "--json"])
def test_a_shell_is_only_for_shell_output(ok, output):
    ok("sync")
    assert "no effect" not in ok("env", *output.split()).err + ok("env", "--shell", "fish").err
    assert "so --shell has no effect" in ok("env", "--shell", "fish", *output.split()).err


@pytest.mark.parametrize("command", ["sync", "install --lock pylock.toml", "install --from bundle"])
def test_a_lock_keeps_its_back_end(ok, command):
    assert "no effect" not in ok(*command.split(), "--dry-run", "--backend", "pip").err
    assert "so choosing conda has no effect" in ok(*command.split(), "--dry-run", "--backend", "conda").err


@pytest.mark.parametrize("command", ["install --dry-run", "resolve"])
def test_an_upgrade_of_nothing_in_the_plan(ok, command):
    said = ok(*command.split(), "alpha", "-P", "Alpha", "-P", "alpah").err
    assert said.count("names nothing") == 1 and "--upgrade-package alpah names nothing that is in the plan" in said


def test_a_configured_setting_is_no_unused_flag(ok, monkeypatch):
    monkeypatch.setenv("GPURESOLVE_PRE", "1")
    assert "no effect" not in ok("install", "--lock", "pylock.toml", "--dry-run").err


def test_a_channel_does_not_choose_the_back_end(ok, tmp_path):
    assert "--backend conda" not in ok("resolve", "alpha").err
    assert "without --backend conda, packages are wheels" in ok("resolve", "alpha", "--channel", tmp_path).err


def test_the_api_warns_that_a_lock_is_not_verified():
    warnings, reporter = [], api.Reporter()
    reporter.warn = warnings.append
    assert api.doctor(lock="pylock.toml", verify=True, reporter=reporter).ok
    assert "verify hashes an environment's files, so it has no effect on a lock" in warnings
