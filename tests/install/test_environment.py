from pathlib import Path

import pytest

from gpuresolve.host.environment import locate
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput
from support.environments import context_with, empty_venv, install, output_of, package, plan_of, versions


@pytest.mark.parametrize(
    ("prefix", "variables", "expected"),
    [
        ("named", {"VIRTUAL_ENV": "active"}, "named"),
        (None, {"VIRTUAL_ENV": "active", "CONDA_PREFIX": "conda"}, "active"),
        (None, {"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": "work"}, "conda"),
        (None, {"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": "base"}, ".venv"),
        (None, {"CONDA_PREFIX": "root"}, ".venv"),
        (None, {}, ".venv"),
    ],
)
def test_where_the_environment_goes(monkeypatch, prefix, variables, expected):
    Path("root/condabin").mkdir(parents=True)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    environment = locate(Settings(prefix=prefix and Path(prefix)))
    assert environment.prefix == Path(expected).absolute()
    assert not environment.exists
    assert environment.installed() == ()


def test_older_and_broken_records_are_read_or_passed_over(session):
    env = empty_venv()
    site = env.site_packages
    (site / "Old_One-2.0.egg-info").mkdir()
    (site / "Old_One-2.0.egg-info/PKG-INFO").write_bytes(b"Name: Old_One\r\nVersion: 2.0\r\n\r\nVersion: 9\r\n")
    (site / "Old_One-2.0.egg-info/requires.txt").write_text("six\n\n[fast]\nnumpy\n")
    (site / "leftover-1.0.dist-info").mkdir()
    (found,) = env.installed()
    assert (found.name, str(found.version), found.requires) == ("old-one", "2.0", ("six", 'numpy; extra == "fast"'))
    with pytest.raises(BadInput, match="does not list its files"):
        install(plan_of(package("old-one", "3.0")), env, session)


@pytest.mark.parametrize("damage", ["demo/\0\0\0\n", '"demo/a\nb.py",,\n', "x" * 200_000], ids=len)
def test_a_package_with_a_damaged_record_is_not_half_removed(session, damage):
    env = empty_venv()
    install(plan_of(package("demo")), env, session)
    (env.site_packages / "demo-1.0.dist-info/RECORD").write_text(damage)
    with pytest.raises(BadInput, match="does not list its files"):
        install(plan_of(removed=("demo",)), env, session)
    assert [installed.name for installed in env.installed()] == ["demo"]


def test_a_venv_whose_python_is_gone_is_named(session):
    env = empty_venv()
    for link in env.prefix.glob("bin/python*"):
        link.unlink()
    with pytest.raises(BadInput, match="is gone"):
        install(plan_of(), env, session)


def test_a_new_environment_sees_the_sites_framework_when_local_installs_are_preferred(session):
    site = empty_venv("site")
    install(plan_of(package("torch", "2.5.0"), package("numpy", "1.0")), site, session)
    assert locate(Settings(python=str(site.python))).installed() == ()
    session = context_with(python=str(site.python), local="prefer")
    env = locate(session.settings)
    assert {one.name: one.inherited for one in env.installed()} == {"numpy": True, "torch": True}
    install(plan_of(package("numpy", "2.0")), env, session)
    assert (
        output_of(env.python, "-c", "import numpy, torch; print(numpy.__version__, torch.__version__)") == "2.0 2.5.0"
    )
    assert [one.name for one in env.installed() if one.inherited] == ["torch"]
    assert versions(site)["numpy"] == "1.0"
