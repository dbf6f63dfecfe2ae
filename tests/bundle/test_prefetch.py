"""`prefetch` on the login node, and `install --from` on the nodes."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gpuresolve.commands.bundle.layout import BundleLayout
from gpuresolve.model.plan import Package
from gpuresolve.rules.tags import parse_target
from support.fleets import BLACKWELL, HOPPER, PASCAL, TURING, add_two_builds, lend_dependencies, on, version_in
from support.plans import file_of, plan
from support.wheels import make_wheel

BUNDLE = Path("bundle")


@pytest.fixture(autouse=True)
def fleet(index):
    add_two_builds(index)


@pytest.fixture
def prefetch(cli):
    def call(*arguments):
        result = cli("prefetch", *arguments, "-o", BUNDLE, "--no-cache")
        assert result.code == 0, result.err
        return result

    return call


@pytest.fixture
def node(session, monkeypatch):
    """Gives this machine other GPUs, or none."""
    system = str(session.detector.without_local().host_target()).split("-driver")[0]

    def become(gpus=""):
        target = parse_target(f"{system}-{gpus}".rstrip("-"), session.rules)
        monkeypatch.setattr("gpuresolve.lock.node._this_machine", lambda *_: target)

    become()
    return become


def files(folder=BUNDLE):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def downloads(index):
    return [path.rpartition("/")[2] for path, part in index.requests if path.endswith(".whl") and not part]


def chosen(cli, *arguments):
    result = cli("install", "--from", BUNDLE, "--dry-run", "--json", *arguments)
    assert result.code == 0, result.err
    return {package["name"]: package["version"] for package in result.json["packages"]}["torch"]


def test_a_moved_read_only_bundle_installs_with_no_socket(prefetch, cli, node, monkeypatch):
    prefetch("torch", *on(PASCAL))
    moved = BUNDLE.rename("scratch copy")
    before = {name: (moved / name).stat().st_mtime_ns for name in (".", *files(moved))}
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("opened a socket"))
    result = cli("install", "--from", moved, "--prefix", "env")
    assert (result.code, version_in("env", "torch")) == (0, "2.7.1+cu126")
    assert "no GPU in sight: installing for sm+60" in result.err
    assert {name: (moved / name).stat().st_mtime_ns for name in (".", *files(moved))} == before


def test_targets_share_one_environment_where_they_can(prefetch, cli, node):
    prefetch("torch", *on(PASCAL, HOPPER))
    wheels = ["wheels/small-1.0-py3-none-any.whl", "wheels/torch-2.7.1-py3-none-manylinux_2_28_x86_64.whl"]
    assert files() == ["bundle.json", "pylock.toml", "requirements.txt", *wheels]
    assert chosen(cli) == "2.7.1"


@pytest.mark.parametrize(
    "targets", [on(PASCAL, TURING, BLACKWELL), ["--gpu=P100", "--gpu=T4", "--gpu=sm_120", "--driver=580"]]
)
def test_a_fleet_from_pascal_to_blackwell_gets_two_environments(prefetch, cli, node, targets):
    environments = prefetch("torch", *targets, "--json").json["environments"]
    assert [one["lock"] for one in environments] == ["pylock.sm75-120.toml", "pylock.sm60.toml"]
    assert len(list(BUNDLE.rglob("small*"))) == 1
    for gpus, version in ((PASCAL, "2.7.1"), (TURING, "2.10.0"), (BLACKWELL, "2.10.0")):
        node(gpus)
        assert chosen(cli) == version
    node()
    assert chosen(cli, *on(PASCAL)) == "2.7.1"
    undecided = cli("install", "--from", BUNDLE)
    assert undecided.code == 2
    assert "gpuresolve install --from bundle --target driver+580-cuda+13.0-sm+60" in undecided.err
    node("driver+580-sm+50")
    refused = cli("install", "--from", BUNDLE)
    assert refused.code == 1
    assert "bundle was made for sm+75,120 or sm+60, this node has sm+50" in refused.err


def test_a_node_that_cannot_run_it_is_refused_by_name(prefetch, cli, node):
    prefetch("torch", *on(PASCAL))
    node(BLACKWELL)
    result = cli("install", "--from", BUNDLE, "--prefix", "env")
    assert (result.code, Path("env").exists()) == (1, False)
    assert result.err.startswith("error: bundle was made for sm+60, this node has sm+120\n  torch 2.7.1 has no code")


def test_the_names_of_targets_travel_with_it(prefetch, cli, node, monkeypatch):
    monkeypatch.setenv("GPURESOLVE_TARGETS", f"old={PASCAL} new={BLACKWELL}")
    prefetch("torch", *on("old", "new"))
    monkeypatch.delenv("GPURESOLVE_TARGETS")
    assert (chosen(cli, *on("old")), chosen(cli, *on("new"))) == ("2.7.1", "2.10.0")


@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda path: os.truncate(path, 100), lambda path: path.write_bytes(path.read_bytes()[::-1])],
    ids=["missing", "short", "changed"],
)
def test_a_bad_file_is_named_first_and_mended_by_the_next_run(prefetch, cli, node, index, damage):
    prefetch("torch", *on(PASCAL))
    (wheel,) = BUNDLE.rglob("small*")
    damage(wheel)
    result = cli("install", "--from", BUNDLE, "--prefix", "env")
    assert (result.code, Path("env").exists()) == (3, False)
    assert str(wheel) in result.err
    prefetch("torch", *on(PASCAL))
    assert wheel.read_bytes() == index.entries[0].path.read_bytes()


def test_a_second_run_keeps_versions_and_fetches_only_what_changed(cli, index):
    index.sidecars = True
    index.add("extra", "1.0")
    index.add("dropped", "1.0")
    assert cli("prefetch", "torch", "dropped", *on(HOPPER), "-o", BUNDLE).code == 0
    (BUNDLE / "wheels" / "mine.txt").touch()
    index.add("small", "2.0")
    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "gpuresolve", "files"))
    index.requests.clear()
    assert cli("prefetch", "torch", "extra", *on(HOPPER), "-o", BUNDLE).code == 0
    assert downloads(index) == ["extra-1.0-py3-none-any.whl"]
    assert [name.split("-")[0] for name in files(BUNDLE / "wheels")] == ["extra", "mine.txt", "small", "torch"]
    assert cli("prefetch", "torch", *on(HOPPER), "-o", BUNDLE, "--upgrade", "--no-cache").code == 0
    assert "small==2.0" in (BUNDLE / "requirements.txt").read_text()


def test_an_interrupted_bundle_says_so_and_resumes(prefetch, cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("gpuresolve.commands.bundle.prefetch.write_atomically", interrupt)
        assert cli("prefetch", "small", "-o", BUNDLE).code == 130
    unfinished = cli("install", "--from", BUNDLE)
    assert (unfinished.code, "is unfinished" in unfinished.err) == (3, True)
    assert "Downloading" not in prefetch("small").err


def test_files_of_the_users_are_never_replaced(cli):
    Path("requirements.txt").write_text("small\n")
    result = cli("prefetch", "-r", "requirements.txt", "-o", ".")
    assert (result.code, files(Path())) == (2, ["requirements.txt"])
    assert Path("requirements.txt").read_text() == "small\n"


def test_plain_pip_installs_from_it(prefetch):
    prefetch("torch", *on(PASCAL))
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--disable-pip-version-check", "--target=site"]
    subprocess.run([*pip, "--no-index", "-r", BUNDLE / "requirements.txt"], check=True)
    assert "2.7.1+cu126" in Path("site/torch/version.py").read_text()


def test_a_lock_can_be_gathered_as_it_is(prefetch, cli, index, node):
    assert cli("resolve", "torch", *on(PASCAL), "-o", "pylock.toml").code == 0
    index.add("small", "2.0")
    assert "taking pylock.toml for linux-" in prefetch("-r", "pylock.toml").err
    assert (chosen(cli), "wheels/small-1.0-py3-none-any.whl" in files()) == ("2.7.1", True)
    assert cli("prefetch", "-r", "pylock.toml", *on(BLACKWELL), "-o", BUNDLE).code == 1


def test_two_builds_under_one_name_are_kept_apart(session):
    wheels = [make_wheel(Path(label).absolute(), "same", "1.0", files={"same.py": label}) for label in ("a", "b")]
    layout = BundleLayout(BUNDLE)
    for wheel in wheels:
        layout.place(plan(Package("same", "1.0", file=file_of(wheel))), lambda package: "wheels")
    layout.fill(session)
    assert {path.read_bytes() for path in BUNDLE.rglob("*.whl")} == {wheel.read_bytes() for wheel in wheels}


def test_a_node_without_the_python_is_told_what_to_do(prefetch, cli, node):
    prefetch("small", "--python", "3.47")
    result = cli("install", "--from", BUNDLE)
    assert result.code == 1
    assert "made for python+3.47, and this node has no Python 3.47" in result.err
    assert "--with-python" in result.err


def test_it_carries_gpuresolve_itself(prefetch, index, monkeypatch, tmp_path):
    lend_dependencies(index, monkeypatch)
    assert "sh bundle/gpuresolve install --from bundle" in prefetch("small", "--with-gpuresolve").out
    assert not [path for path, _ in index.requests if "gpuresolve" in path]
    (tmp_path / "tmp").mkdir()
    variables = os.environ | {"TMPDIR": str(tmp_path / "tmp"), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    start = ["sh", BUNDLE / "gpuresolve", "install", "--from", BUNDLE, "--prefix", "my env"]
    subprocess.run(start, env=variables, check=True)
    assert (version_in("my env", "small"), os.listdir(tmp_path / "tmp")) == ("1.0", [])
    (archive,) = BUNDLE.glob("tool/*")
    intact = archive.read_bytes()
    os.truncate(archive, 1000)
    damaged = subprocess.run(start, env=variables, capture_output=True, text=True)
    assert (damaged.returncode, f"{archive} is damaged" in damaged.stderr) == (3, True)
    prefetch("small", "--with-gpuresolve")
    assert archive.read_bytes() == intact


def test_the_first_format_is_still_read(cli, node):
    frozen = Path(__file__).with_name("bundle.format-1.json")
    assert (
        cli("resolve", "torch", *on(PASCAL), "-o", "pylock.toml").code
        == cli("prefetch", "-r", "pylock.toml", "-o", BUNDLE).code
    )
    shutil.copy(frozen, BUNDLE / "bundle.json")
    assert chosen(cli, *on("pascal")) == "2.7.1"
    (BUNDLE / "bundle.json").write_text(json.dumps(json.loads(frozen.read_text()) | {"format": 3}))
    assert "upgrade gpuresolve" in cli("install", "--from", BUNDLE).err


def test_each_gpu_flag_is_a_node_with_a_driver_of_its_own(prefetch, index):
    index.add_torch("2.0.1", "cu117", [37, 60])
    index.add("numpy", "1.26.4")
    prefetch("torch", "--gpu", "K80", "--gpu", "sm_120")
    wheels = {name.split("-")[1] for name in files() if name.startswith("wheels/torch")}
    assert wheels == {"2.0.1", "2.10.0"}


def test_the_runtime_flag_chooses_among_environments_that_run(prefetch, cli, node):
    prefetch("torch", *on(PASCAL, BLACKWELL))
    node("driver+580-sm+90")
    assert (chosen(cli, "--cuda", "12.6"), chosen(cli, "--cuda", "12.8")) == ("2.7.1", "2.10.0")
