"""Making and changing a prefix."""

import json
import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from gpuresolve.commands.session import Session
from gpuresolve.host.conda_prefix import installed_records
from gpuresolve.installer.transaction import Transaction
from gpuresolve.util.errors import Refusal
from support import installs
from support.conda import PYTHON, SITE, Channel

V100 = ("--gpu", "V100", "--driver", "580")
H100 = ("--gpu", "H100", "--driver", "580")


def held(prefix="env"):
    return {record.name.normalized: str(record.version) for record in installed_records(Path(prefix))}


def snapshot(prefix="env"):
    return {path: path.is_file() and path.read_bytes() for path in Path(prefix).rglob("*")}


def test_a_lock_holds_both_parts_and_replays_without_a_listing(index, solve, cli, channel, environment_file, evaluate):
    index.add("helper", "1.0", requires=["cupy-cuda12x"])
    solve("-r", environment_file("cupy", "tzdata", pip=["helper"]), *V100, "-o", "pylock.toml")
    channel.server.clear_log()
    result = cli("install", "--lock", "pylock.toml", "--prefix", "env", "--cache-dir", "empty")
    assert result.code == 0, result.err
    assert (evaluate("cupy.__version__"), evaluate("helper.__version__")) == ("13.6.0", "1.0")
    assert all(request.path.endswith(".conda") for request, _ in channel.server.log)
    record = json.loads(Path("env/conda-meta/cupy-13.6.0-py_0.json").read_text())
    assert record["url"] == f"{channel.url}/linux-64/cupy-13.6.0-py_0.conda"
    assert cli("install", "--lock", "pylock.toml", "--prefix", "env", "--json").json["changed"] is False


def test_a_lock_keeps_its_versions_until_upgrade(solve):
    solve("numpy", "--cpu", "--exclude-newer", "2024-06-01", "-o", "pylock.toml")
    assert solve("numpy", "zlib", "--cpu", "-o", "pylock.toml")["builds"]["numpy"] == "1.26.4"
    assert solve("numpy", "--cpu", "-o", "pylock.toml", "--upgrade")["builds"]["numpy"] == "2.3.0"


def test_a_lock_holds_no_login(solve, channel):
    solve("zlib", "--cpu", "--channel", channel.url.replace("//", "//user:secret@"), "-o", "pylock.toml")
    assert "secret" not in Path("pylock.toml").read_text()


def test_the_explicit_file_lists_dependencies_first(solve, channel):
    solve("cudnn", *V100, "-o", "explicit.txt")
    head, _, addresses = Path("explicit.txt").read_text().partition("@EXPLICIT\n")
    assert head.startswith("# platform: linux-64\n")
    names = [line.partition("#")[0].rsplit("/")[-1].rsplit("-", 2)[0] for line in addresses.splitlines()]
    assert names == ["cuda-version", "libcublas", "libcudnn", "cudnn"]


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_micromamba_installs_the_explicit_file(solve, tmp_path):
    solve("cudnn", *V100, "-o", "explicit.txt")
    command = ["micromamba", "create", "-y", "--no-rc", "-r", tmp_path / "root", "-p", tmp_path / "env"]
    subprocess.run([*command, "-f", "explicit.txt"], check=True)
    assert held()["cudnn"] == "9.10.2.21"


def test_another_python_warns_of_the_wheels_that_it_leaves_behind(install, index, environment_file):
    index.add("kept", "1.0")
    index.add("lost", "1.0")
    install("-r", environment_file("python", pip=["kept", "lost"]), "--cpu")
    result = install("-r", environment_file("python=3.9", pip=["kept"]), "--cpu", "--dry-run", "--json")
    assert result.json["warnings"] == [f"Python 3.9.20 will not see what pip installed for {PYTHON}.0: lost"]


def test_an_update_keeps_the_other_packages(install, index, cli, evaluate):
    index.add("helper", "1.0")
    install("numpy<2", "zlib", "--cpu")
    assert cli("install", "--prefix", "env", "--backend", "pip", "helper", "--cpu").code == 0
    assert cli("install", "--prefix", "env", "pytorch", "--cpu").code == 0
    assert held() == {
        "python": f"{PYTHON}.0",
        "numpy": "1.26.4",
        "zlib": "1.3",
        "pytorch": "2.13.0",
        "libtorch": "2.13.0",
    }
    install("numpy", "--upgrade", "--cpu")
    assert (evaluate("numpy.__version__"), evaluate("helper.__version__")) == ("2.3.0", "1.0")
    assert not Path("env", SITE, "numpy-1.26.4.dist-info").exists()


def test_a_prefix_moves_to_another_runtime_only_when_it_must(install):
    install("cupy", *V100)
    install("cudnn", *H100)
    assert (held()["cupy"], held()["cudnn"]) == ("13.6.0", "9.11.0.98")
    install("cutensor=2.5", *H100)
    assert (held()["cupy"], held()["cudnn"], held()["cuda-version"]) == ("14.0.1", "9.20.0.48", "13.0")


def test_a_gpu_prefix_stays_one_where_no_gpu_is_in_sight(install, evaluate):
    install("pytorch", *H100)
    install("zlib", "--target", "linux-x86_64")
    assert evaluate("torch.build") == "cuda130_mkl_py_0"


def test_an_installed_cpu_build_stays_with_a_warning_until_it_is_asked_for(install, evaluate):
    install("pytorch", "--cpu")
    assert "pytorch 2.13.0 is built for the CPU only" in install("zlib", *H100, "--dry-run").err
    install("pytorch", *H100)
    assert evaluate("torch.build") == "cuda130_mkl_py_0"


def test_condas_pinned_file_holds(install):
    install("zlib", "--cpu")
    Path("env/conda-meta/pinned").write_text("# ours\nnumpy 1.*\n")
    install("numpy", "--cpu")
    assert held()["numpy"] == "1.26.4"


def test_a_lock_leaves_other_packages_alone_or_is_refused(install, solve, cli):
    install("oldstats", "--cpu")
    solve("zlib", "--cpu", "-o", "pylock.toml")
    assert cli("install", "--lock", "pylock.toml", "--prefix", "env").code == 0
    assert held().keys() == {"python", "numpy", "oldstats", "zlib"}
    solve("numpy>=2", "--cpu", "-o", "pylock.toml")
    assert "the lock would break oldstats" in cli("install", "--lock", "pylock.toml", "--prefix", "env").err
    assert held()["numpy"] == "1.26.4"


def test_conda_does_not_put_a_second_torch_over_pips(install, index, cli):
    index.add_torch("2.9.0", "cu128", [90])
    install("python", "--cpu")
    cli("install", "--prefix", "env", "--backend", "pip", "torch", *H100)
    assert "would be a second torch" in install("torchvision", *H100, code=1).err


def test_a_venv_cannot_take_conda_packages(install):
    venv.create("env")
    assert "is not a conda prefix" in install("zlib", "--cpu", code=2).err


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A channel in which version 2 of `tool` has the right hash and is no package."""
    channel = Channel(tmp_path / "own")
    channel.add("tool", "1", files={"bin/tool": "one"})
    channel.add("tool", "2", depends=["extra"], contents=b"not a package")
    channel.add("tool", "3", depends=["extra"], files={"bin/tool": "three", "share/tool/new": ""})
    channel.add("extra", "1")
    monkeypatch.setenv("GPURESOLVE_CHANNEL", str(channel.publish().folder))
    return channel


def test_a_package_that_cannot_be_unpacked_leaves_the_prefix_as_it_was(own, install):
    install("tool=1", "--cpu")
    before = snapshot()
    assert "left as it was" in install("tool=2", "--cpu", code=3).err
    assert snapshot() == before
    install("tool=2", "--cpu", prefix="new", code=3)
    assert not Path("new").exists()


def test_a_damaged_download_is_found_before_the_prefix_is_touched(own, install):
    install("tool=1", "--cpu")
    before = snapshot()
    (own.folder / "linux-64/tool-3-h0_0.conda").write_bytes(b"damaged")
    assert "tool-3-h0_0.conda" in install("tool=3", "--cpu", code=3).err
    assert snapshot() == before


def test_a_damaged_wheel_is_found_before_the_conda_part_changes(install, solve, cli, index, environment_file):
    wheel = index.add("helper", "1.0")
    install("python", "numpy<2", "--cpu")
    before = snapshot()
    solve("-r", environment_file("numpy>=2", pip=["helper"]), "--cpu", "-o", "pylock.toml")
    wheel.write_bytes(wheel.read_bytes()[::-1])
    result = cli("install", "--lock", "pylock.toml", "--prefix", "env", "--cache-dir", "empty")
    assert result.code == 3 and wheel.name in result.err
    assert snapshot() == before


def test_installed_wheels_are_not_fetched_again_for_a_change_to_the_conda_part(solve, cli, index, environment_file):
    index.add("helper", "1.0")
    for numpy in ("numpy<2", "numpy>=2"):
        solve("-r", environment_file(numpy, pip=["helper"]), "--cpu", "-o", "pylock.toml")
        index.requests.clear()
        assert cli("install", "--lock", "pylock.toml", "--prefix", "env", "--no-cache").code == 0
    assert (held()["numpy"], index.requests) == ("2.3.0", [])


def test_a_failed_build_undoes_the_conda_part(install, environment_file):
    Path("broken").mkdir()
    Path("broken/backend.py").write_text("def build_wheel(*_, **__): raise SystemExit('no compiler')")
    Path("broken/pyproject.toml").write_text(
        'project = {name = "broken", version = "1"}\n'
        'build-system = {requires = [], build-backend = "backend", backend-path = ["."]}'
    )
    install("python", "numpy<2", "--cpu")
    before = snapshot()
    for prefix in ("env", "new"):
        failed = install("-r", environment_file("numpy>=2", pip=["./broken"]), "--cpu", prefix=prefix, code=1)
        assert "no compiler" in failed.err
    assert snapshot() == before and not Path("new").exists()


def test_an_interrupt_is_undone_at_once_and_a_kill_by_the_next_install(own, install, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    install("tool=1", "--cpu")
    before = snapshot()
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "finish", interrupt)
        install("tool=3", "--cpu", code=130)
        assert snapshot() == before
        patch.setattr(Transaction, "clean_up", lambda self: False)
        install("tool=3", "--cpu", code=130)
    assert (Path("env/bin/tool").read_text(), held()) == ("three", {"tool": "1"})
    install("tool", "--cpu")
    assert snapshot() == before


def test_a_kill_is_undone_before_the_next_plan_is_made(install, cli, index, monkeypatch, evaluate):
    def interrupt(*_):
        raise KeyboardInterrupt

    index.add("numpy", "2.0")
    install("python", "--cpu")
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "finish", interrupt)
        patch.setattr(Transaction, "clean_up", lambda self: False)
        install("numpy", "--cpu", code=130)
    assert "undid an interrupted install" in cli("install", "--prefix", "env", "--backend", "pip", "numpy").err
    install("zlib", "--cpu")
    assert evaluate("numpy.__version__") == "2.0"


def test_a_journal_of_format_1_is_reported_and_undone(own, install, cli):
    install("tool=1", "--cpu")
    before = snapshot()
    shutil.copytree("env/conda-meta", "env/.gpuresolve-undo/conda-meta")
    paths = [str(path.relative_to("env")) for path in before]
    Path("env/.gpuresolve-undo/journal.json").write_text(f'{{"format": 1, "paths": {json.dumps(paths)}}}')
    Path("env/bin/new").touch()
    record = json.loads(Path("env/conda-meta/tool-1-h0_0.json").read_text()) | {"name": "new", "files": ["bin/new"]}
    Path("env/conda-meta/new-1-h0_0.json").write_text(json.dumps(record))
    Path("env/model.ckpt").write_text("precious")
    assert "interrupted-install" in cli("doctor", "--prefix", "env", "--cpu").out
    assert "kept model.ckpt" in install("tool", "--cpu").err
    assert snapshot() == before | {Path("env/model.ckpt"): b"precious"}


def test_a_provided_python_lives_outside_the_cache(session):
    python = session.provide_python(PYTHON)
    assert python.is_relative_to(os.environ["XDG_DATA_HOME"])
    shutil.rmtree(session.cache_dir)
    later_run = Session(session.settings)
    assert later_run.amended(offline=True).provide_python(PYTHON) == python
    assert subprocess.check_output([python, "-c", "print(6 * 7)"], text=True) == "42\n"
    with pytest.raises(Refusal, match=r"this machine has no Python 3\.7"):
        later_run.provide_python("3.7")


@pytest.fixture
def local_cudnn(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDNN_ROOT", str(installs.cudnn(tmp_path / "sw/cudnn")))
    monkeypatch.delenv("GPURESOLVE_LOCAL")
    return tmp_path / "sw/cudnn"


def test_a_local_library_stands_in_through_a_lock_and_can_be_replaced(local_cudnn, solve, cli, install):
    plan = solve("jax", *V100, "--local", "prefer", "-o", "pylock.toml")
    assert {one["name"]: one["source"] for one in plan["packages"]}["cudnn"] == "local"
    result = cli("install", "--lock", "pylock.toml", "--prefix", "env")
    assert result.code == 0, result.err
    assert Path("env/lib/libcudnn.so.9").resolve().is_relative_to(local_cudnn)
    install("cudnn>=9.11", *H100)
    assert held()["libcudnn"] == "9.11.0.98" and not os.path.lexists("env/lib/libcudnn.so.9")
    assert list(local_cudnn.rglob("libcudnn.so.9"))


def test_local_only_says_what_no_local_library_can_replace(local_cudnn, solve):
    refusal = solve("cudatoolkit=11.8", *V100, "--local", "only", code=1)
    assert refusal["reasons"][-1]["message"] == "No local library can stand in for the conda package cudatoolkit."
    assert refusal["ways_out"][0]["summary"] == "download what is not installed"
