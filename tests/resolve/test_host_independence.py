"""Once a back end has been given its inputs, nothing on the host changes its answer."""

import ast
import os
import platform
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import pytest

import gpuresolve.resolver
from gpuresolve.commands.conda_inputs import conda_backend
from gpuresolve.commands.planning import make_request, solve
from gpuresolve.model.request import Inputs
from gpuresolve.resolver import driver
from gpuresolve.resolver.pypi.backend import PypiBackend
from support.projects import make_project
from support.scenario_channel import publish_channel

TARGET = "linux-x86_64-glibc+2.28-python+3.12"
#: Functions that read settings, input files or the machine. Their results are passed to the resolver.
READERS = {"config_of", "read_config", "pip_settings", "read", "read_lines", "read_conda_request", "read_prefix"}


@pytest.mark.parametrize("backend", ["pip", "conda"])
def test_a_misleading_host_changes_nothing(backend, index, session, tmp_path, monkeypatch):
    packages = {"app 1": ["lib"], "lib 1": [], "lib 2": []}
    for key, requires in packages.items():
        index.add(*key.split(), requires=requires)
    channel = publish_channel(tmp_path / "channel", packages)
    file = Path("environment.yml" if backend == "conda" else "requirements.txt")
    file.write_text("dependencies: [app]\n" if backend == "conda" else "app\n")
    session = session.amended(target=(TARGET,), index_url=index.url, channel=(channel,))
    request, session = make_request(Inputs(files=(file,)), session, command="resolve")
    conda = conda_backend(request, session) if backend == "conda" else None

    file.unlink()
    Path("old.txt").write_text("lib<2\n")
    Path("pip.conf").write_text("[global]\nno-index = true\nconstraint = old.txt\n")
    Path("condarc").write_text("channels: [nowhere]\npinned_packages: [lib<2]\n")
    Path("gpuresolve.toml").write_text("no-index = true\n")
    Path("site/lib-1.dist-info").mkdir(parents=True)
    Path("site/lib-1.dist-info/METADATA").write_text("Name: lib\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    misleading = {"PIP_CONFIG_FILE": "pip.conf", "PIP_CONSTRAINT": "old.txt", "CONDARC": "condarc"}
    misleading |= {"CONDA_OVERRIDE_GLIBC": "2.5", "CONDA_SUBDIR": "win-64", "GPURESOLVE_NO_INDEX": "1"}
    for name, value in (misleading | {"VIRTUAL_ENV": os.getcwd(), "CONDA_PREFIX": os.getcwd()}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(platform, "machine", lambda: "s390x")
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.5"))

    plan = driver.solve(conda or PypiBackend(request, session.wheel_catalog)).plan

    assert {("app", "1"), ("lib", "2")} <= {(package.name, package.version) for package in plan.packages}
    assert list(map(str, plan.targets)) == [TARGET]


@pytest.mark.parametrize("backend", ["pip", "conda"])
def test_a_duration_counts_back_from_the_time_of_the_request(backend, index, session, tmp_path):
    packages = {f"lib {year}": {"uploaded": f"{year}-01-01T00:00:00Z"} for year in (2025, 2026)}
    for key, fields in packages.items():
        index.add(*key.split(), **fields)
    channel = publish_channel(tmp_path / "channel", packages)
    session = session.amended(target=(TARGET,), index_url=index.url, channel=(channel,), backend=backend)
    request, session = make_request(Inputs(("lib",)), session.amended(exclude_newer="7 days"), command="resolve")

    plan = solve(replace(request, now=datetime(2026, 1, 5, tzinfo=timezone.utc)), session)

    assert ("lib", "2025") in {(package.name, package.version) for package in plan.packages}


def test_a_dependencys_relative_url_starts_from_the_folder_of_the_request(index, session, tmp_path, monkeypatch):
    index.add("app", "1", requires=["lib @ file:lib"])
    make_project(Path("lib"), "lib", "1")
    make_project(tmp_path / "elsewhere" / "lib", "lib", "2")
    session = session.amended(target=(TARGET,), index_url=index.url)
    request, session = make_request(Inputs(("app",)), session, command="resolve")
    monkeypatch.chdir(tmp_path / "elsewhere")

    assert ("lib", "1") in {(package.name, package.version) for package in solve(request, session).packages}


def test_the_resolver_imports_nothing_that_reads_the_host():
    host_modules = {"os", "sys", "platform", "sysconfig", "site", "shutil", "subprocess", "importlib"}
    for file in Path(gpuresolve.resolver.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = {alias.name for alias in node.names}
                modules = {node.module} if isinstance(node, ast.ImportFrom) else names
                assert not {module.partition(".")[0] for module in modules} & host_modules, file
                assert not names & READERS, file
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                assert node.func.attr not in ("now", "today", "cwd", "home", "absolute", "expanduser"), file
