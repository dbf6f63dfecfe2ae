import csv
import dataclasses
import errno
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from installer.records import RecordEntry, parse_record_file
from packaging.version import Version

from gpuresolve.host.environment import Environment
from gpuresolve.installer import stage
from gpuresolve.model.plan import DirectSource, Package
from gpuresolve.util.errors import BadInput, Fault, Refusal
from support.environments import (
    HERE,
    context_with,
    empty_venv,
    install,
    output_of,
    package,
    plan_of,
    snapshot,
    versions,
)


@pytest.fixture
def env():
    return empty_venv()


def tool(version="1.0", **fields):
    files = {
        "tool/__init__.py": f"def main():\n    print({version!r})\n",
        f"tool/v{version[0]}/only.py": "",
        f"tool-{version}.data/scripts/plain": "#!python\nimport sys; print(sys.prefix)\n",
        f"tool-{version}.data/data/share/tool/{version}.txt": "shared",
        f"tool-{version}.data/headers/tool.h": "",
    }
    return package(
        "tool", version, files=files, info={"entry_points.txt": "[console_scripts]\ntool = tool:main"}, **fields
    )


def test_a_new_environment_works_and_has_pip(session, real_pip):
    env = Environment(Path("deep/it's new"))
    assert install(plan_of(tool(requested=True), package("helper")), env, session).created
    assert output_of(env.prefix / "bin/tool") == "1.0"
    assert output_of(env.prefix / "bin/plain") == str(env.prefix)
    assert output_of(env.python, "-m", "pip", "check") == "No broken requirements found."
    assert {one.name: one.requested for one in env.installed()} == {"tool": True, "helper": False, "pip": True}
    assert (env.prefix / ".gitignore").read_text() == "*\n"
    assert not list(env.prefix.glob(".gpuresolve*"))


def test_activation_names_the_final_place(session):
    env = Environment(Path("new env"))
    install(plan_of(), env, session)
    assert output_of("sh", "-c", '. "new env/bin/activate" && command -v python') == str(env.python)
    assert not any(b".gpuresolve" in data for data in snapshot(env.prefix / "bin").values() if type(data) is bytes)


def test_record_lists_every_file_truly(env, session):
    before = snapshot(env.prefix)
    install(plan_of(tool()), env, session)
    site = env.site_packages
    rows = parse_record_file((site / "tool-1.0.dist-info/RECORD").read_text().splitlines())
    records = {os.path.relpath(site / row[0], env.prefix): RecordEntry.from_elements(*row) for row in rows}
    added = {path: data for path, data in snapshot(env.prefix).items() if path not in before and data is not True}
    assert records.keys() == added.keys()
    assert all(records[path].validate(data) for path, data in added.items())
    assert f"include/site/python{HERE.python_minor}/tool/tool.h" in added
    assert (site / "tool-1.0.dist-info/INSTALLER").read_text() == "gpuresolve\n"


def test_files_are_linked_and_an_edit_does_not_reach_later_installs(env):
    plan, session = plan_of(package("demo")), context_with()
    install(plan, env, session)
    edited = env.site_packages / "demo/__init__.py"
    assert edited.stat().st_nlink == 2
    with edited.open("a") as stream:
        stream.write("print('debugging')\n")
    later = empty_venv("later")
    install(plan, later, session)
    assert (later.site_packages / "demo/__init__.py").read_text() == "__version__ = '1.0'\n"
    assert "debugging" in edited.read_text()
    assert "demo/__init__.py was changed" in session.reporter.heard[0]


def test_files_are_copied_across_filesystems(env, session, monkeypatch):
    def elsewhere(source, target):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(os, "link", elsewhere)
    install(plan_of(tool()), env, session)
    assert (env.site_packages / "tool/__init__.py").stat().st_nlink == 1
    assert output_of(env.prefix / "bin/tool") == "1.0"


def test_an_upgrade_leaves_just_what_a_fresh_install_would(env, session):
    new = plan_of(tool("2.0"))
    install(new, env, session)
    fresh = snapshot(env.prefix)
    shutil.rmtree(env.prefix)
    empty_venv()
    install(plan_of(tool(), package("gone")), env, session)
    output_of(env.python, "-m", "compileall", env.site_packages)
    changes = install(dataclasses.replace(new, removed=("Gone", "never-there")), env, session)
    assert [one.name for one in changes.removed] == ["gone", "tool"]
    assert snapshot(env.prefix) == fresh


def test_a_folder_may_become_a_file_and_back(env, session):
    for version, path in (("1", "demo/part/x"), ("2", "demo/part"), ("3", "demo/part/x")):
        install(plan_of(package("demo", version, files={path: version})), env, session)
        assert (env.site_packages / path).read_text() == version


def test_what_already_fits_is_left_alone_even_without_its_wheel(env, session):
    plan = plan_of(tool())
    install(plan, env, session)
    shutil.rmtree("wheels")
    shutil.rmtree(session.cache_dir)
    assert not install(plan, env, session)


def test_the_same_version_from_another_file_is_replaced(env, session):
    for text in ("first", "second"):
        install(plan_of(package("demo", files={"demo.py": text})), env, session)
    assert (env.site_packages / "demo.py").read_text() == "second"


def test_kept_and_conda_packages_are_not_touched(env, session):
    assert not install(plan_of(Package("a", "1", kept=True), Package("b", "1!x", source="conda")), env, session)


def cudnn(major):
    return package(f"cudnn-cu{major}", files={"nvidia/__init__.py": "", "nvidia/libcudnn.so.9": f"for CUDA {major}"})


@pytest.mark.parametrize("order", [(12, 13), (13, 12)])
@pytest.mark.parametrize("cached", [True, False])
def test_removing_one_of_two_builds_that_share_files_leaves_the_other_whole(env, order, cached):
    session, alone = context_with(find_links="wheels"), empty_venv("alone")
    install(plan_of(cudnn(12)), alone, session)
    for major in order:
        install(plan_of(cudnn(major)), env, session)
    if not cached:
        shutil.rmtree(session.cache_dir)
    install(plan_of(removed=("cudnn-cu13",)), env, session)
    assert snapshot(env.site_packages) == snapshot(alone.site_packages)


def test_nothing_is_removed_if_the_survivor_cannot_be_restored(env, session):
    install(plan_of(cudnn(12), cudnn(13)), env, session)
    shutil.rmtree(session.cache_dir)
    before = snapshot(env.prefix)
    with pytest.raises(Fault, match=r"cudnn-cu12 1\.0 shares files"):
        install(plan_of(removed=("cudnn-cu13",)), env, session)
    assert snapshot(env.prefix) == before


def test_a_record_cannot_remove_anything_outside(env, session, tmp_path):
    install(plan_of(package("demo")), env, session)
    (tmp_path / "outside").mkdir()
    (precious := tmp_path / "outside/file").write_text("precious")
    (env.site_packages / "door").symlink_to(precious.parent)
    with (env.site_packages / "demo-1.0.dist-info/RECORD").open("a") as record:
        record.write(f"{precious},,\n../../../../outside/file,,\ndoor/file,,\n")
    install(plan_of(removed=("demo",)), env, session)
    assert precious.read_text() == "precious"
    assert not versions(env)


def test_nothing_is_written_through_a_link(env, session, tmp_path):
    (tmp_path / "outside").mkdir()
    (env.site_packages / "demo").symlink_to(tmp_path / "outside")
    with pytest.raises(BadInput, match="leads out of the environment"):
        install(plan_of(package("demo")), env, session)
    assert not snapshot(tmp_path / "outside")


@pytest.mark.parametrize("path", ["scripts/python3", "data/pyvenv.cfg", "data/.gpuresolve-lock"])
def test_a_wheel_cannot_replace_the_environment_itself(env, session, path):
    with pytest.raises(Fault, match="belongs to the environment itself"):
        install(plan_of(package("demo", files={f"demo-1.0.data/{path}": "x"})), env, session)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            DirectSource("git", "https://me:secret@example.test/a.git", "sub", revision="main", commit="abc"),
            {
                "url": "https://example.test/a.git",
                "subdirectory": "sub",
                "vcs_info": {"vcs": "git", "commit_id": "abc", "requested_revision": "main"},
            },
        ),
        (
            DirectSource("directory", "file:///src", editable=True),
            {"url": "file:///src", "dir_info": {"editable": True}},
        ),
        (DirectSource("archive", "file:///a.tar.gz"), {"url": "file:///a.tar.gz", "archive_info": {}}),
    ],
)
def test_a_direct_source_is_recorded(env, session, source, expected):
    install(plan_of(package("demo")), env, session)
    assert install(plan_of(package("demo", direct=source)), env, session)
    assert json.loads((env.site_packages / "demo-1.0.dist-info/direct_url.json").read_text()) == expected


def test_an_origin_of_format_1_is_read(env, session):
    install(plan_of(demo := package("demo")), env, session)
    origin = '{"format": 1, "filename": "demo-1.0-py3-none-any.whl", "sha256": "00"}'
    (env.site_packages / "demo-1.0.dist-info/gpuresolve.json").write_text(origin)
    assert install(plan_of(demo), env, session).added == (demo,)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"damaged")])
def test_a_missing_or_damaged_file_is_named_and_nothing_is_made(session, harm):
    plan = plan_of(package("good"), package("bad"))
    harm(Path("wheels/bad-1.0-py3-none-any.whl"))
    with pytest.raises(Fault, match=r"bad-1\.0-py3-none-any\.whl is (missing|damaged)"):
        install(plan, Environment(Path("deep/env")), session)
    assert not Path("deep").exists()


@pytest.mark.parametrize("change", [{"os": "windows"}, {"cpu": "ppc64le"}, {"musl": Version("1.2")}])
def test_a_target_that_cannot_run_here_is_refused(session, change):
    with pytest.raises(Refusal, match=r"cannot install for .* on this machine.*prefetch"):
        install(plan_of(target=dataclasses.replace(HERE, **change)), Environment(Path("env")), session)


def test_an_environment_of_another_python_is_refused(env, session):
    with pytest.raises(Refusal, match=r"the plan is for Python 3\.9"):
        install(plan_of(target=dataclasses.replace(HERE, python=Version("3.9"))), env, session)


def test_a_folder_of_other_things_is_not_made_an_environment(session, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(BadInput, match="neither empty nor a Python environment"):
        install(plan_of(), Environment(tmp_path), session)


def test_an_error_of_the_venv_module_is_a_fault(session, tmp_path, monkeypatch):
    def refuse(builder, folder):
        raise ValueError("it contains the PATH separator")

    monkeypatch.setattr("venv.EnvBuilder.create", refuse)
    with pytest.raises(Fault, match=r"could not make a virtual environment in .*: it contains the PATH separator"):
        install(plan_of(), Environment(tmp_path / "new"), session)


def test_a_callers_own_venv_module_is_not_imported(session, tmp_path, monkeypatch):
    (tmp_path / "venv.py").write_text("raise SystemExit('the script of the caller ran again')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("venv", "gpuresolve.installer.venv_builder"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.delattr("gpuresolve.installer.venv_builder", raising=False)
    env = Environment(tmp_path / "new")
    install(plan_of(package("demo")), env, session)
    assert output_of(env.python, "-I", "-c", "import demo, sys; print(sys.prefix)") == str(env.prefix)


def test_a_new_environment_outlives_the_one_that_it_was_made_from(session, tmp_path, monkeypatch):
    tool = empty_venv("tool")
    # What Python 3.10 says of itself in a venv, such as the one that pipx or uvx makes for gpuresolve.
    monkeypatch.setattr(sys, "prefix", str(tool.prefix))
    monkeypatch.setattr(sys, "_base_executable", str(tool.python))
    env = Environment(tmp_path / "new")
    install(plan_of(package("demo")), env, session)
    shutil.rmtree(tool.prefix)
    assert output_of(env.prefix / "bin/python", "-c", "import demo, sys; print(sys.prefix)") == str(env.prefix)


def python_installation(prefix):
    """A prefix that is no venv: a copy of the interpreter over links to its standard library."""
    library = Path(prefix, "lib", f"python{HERE.python_minor}")
    (library / "site-packages").mkdir(parents=True)
    for entry in Path(os.__file__).parent.iterdir():
        if entry.name not in ("site-packages", "EXTERNALLY-MANAGED"):
            (library / entry.name).symlink_to(entry)
    Path(prefix, "bin").mkdir()
    shutil.copy(os.path.realpath(sys.executable), Path(prefix, "bin/python"))
    return Environment(Path(prefix))


def test_an_externally_managed_python_is_refused(session):
    env = python_installation("system")
    (env.prefix / "lib" / f"python{HERE.python_minor}" / "EXTERNALLY-MANAGED").touch()
    with pytest.raises(BadInput, match="externally managed"):
        install(plan_of(package("demo")), env, session)


def test_in_a_conda_prefix_what_conda_owns_stays(session):
    env = python_installation("conda")
    install(plan_of(package("owned")), env, session)
    (env.prefix / "conda-meta").mkdir()
    files = [f"lib/python{HERE.python_minor}/site-packages/owned-1.0.dist-info/METADATA"]
    (env.prefix / "conda-meta/owned-1.0-0.json").write_text(json.dumps({"files": files}))
    install(plan_of(package("demo")), env, session)
    assert {one.name: one.fixed for one in env.installed()} == {"demo": False, "owned": True}
    with pytest.raises(Refusal, match="installed by conda"):
        install(plan_of(package("owned", "2.0")), env, session)


def test_a_path_that_needs_quoting_is_recorded_whole(env, session):
    path = 'demo/a,"b".txt'
    install(plan_of(package("demo", files={path: "x"})), env, session)
    rows = csv.reader((env.site_packages / "demo-1.0.dist-info/RECORD").read_text().splitlines())
    assert {row[0]: row[2] for row in rows}[path] == "1"


@pytest.fixture(params=[0, 10**6], ids=["processes", "threads"])
def linkers(request, monkeypatch):
    monkeypatch.setattr(stage, "_FILES_FOR_PROCESSES", request.param)
    monkeypatch.setattr(stage, "_BATCH", 2)


def test_of_two_packages_with_one_path_the_later_wins(env, session, linkers):
    shared = [f"shared/{number}/part.py" for number in range(20)]
    install(plan_of(*(package(name, files=dict.fromkeys(shared, name)) for name in "abc")), env, session)
    assert {(env.site_packages / path).read_text() for path in shared} == {"c"}


@pytest.mark.parametrize("paths", [("both", "both/deep/x"), ("both/deep/x", "both")])
def test_a_path_that_is_a_file_and_a_folder_is_named(env, session, linkers, paths):
    before = snapshot(env.prefix)
    packages = [package(name, files={path: ""}) for name, path in zip("ab", paths, strict=True)]
    with pytest.raises(Fault, match="site-packages/both is a file in one package and a folder in another"):
        install(plan_of(*packages), env, session)
    assert snapshot(env.prefix) == before


def test_an_install_reports_damage_to_the_packages_that_it_keeps(cli, index):
    index.add("onnxruntime-gpu", "1.26.0", extras=["cuda", "cudnn"], files={"onnxruntime/__init__.py": "x = 1"})
    index.add("plain", "1", files={"plain/core.py": "x = 1"})
    request = ("onnxruntime-gpu", "plain", "--target", "driver+580-sm+90", "--json")
    assert cli("install", *request).json["findings"] == []
    next(Path(".venv").glob("lib/*/site-packages/plain/core.py")).unlink()
    assert [finding["code"] for finding in cli("install", *request).json["findings"]] == ["damaged-files"]
