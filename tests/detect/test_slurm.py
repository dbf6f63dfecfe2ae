"""Capturing a partition: through a make-believe srun, and through a real one-node Slurm."""

import ast
import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from gpuresolve.commands.session import Session
from gpuresolve.host.detect.host_facts import source_of
from gpuresolve.host.interpreter import find_python
from gpuresolve.host.local.find import LibraryFinder
from gpuresolve.host.targets import choose_targets
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary
from support import installs
from support.machines import add_program

A100 = {"NVIDIA A100-SXM4-80GB": 80}
SRUN = """
echo "$@ job=$SLURM_JOB_ID" > srun-arguments
echo 'Welcome to the cluster'
while [ "${1#-}" != "$1" ]; do shift; done
CUDA_VISIBLE_DEVICES=3 exec "$@"
"""


@pytest.fixture
def cluster(machine, monkeypatch):
    add_program(monkeypatch, "srun", SRUN)
    add_program(monkeypatch, "sinfo", "echo 'gpu:a100:4(S:0-1)'")
    add_program(monkeypatch, "python3", f'exec {sys.executable} "$@"')
    return machine.driver("550.54.15", 12040, A100)


def test_a_partition_becomes_a_named_target(cli, cluster):
    cluster.set(SLURM_JOB_ID=77)
    result = cli("detect", "--slurm", "big", "--save", "a100", "--python", "3.12")
    assert result.code == 0, result.err
    (target,) = choose_targets(Session(Settings.load(target="a100")).detector)
    assert str(target).endswith("-python+3.12-driver+550.54.15-cuda+12.4-sm+80")
    arguments = Path("srun-arguments").read_text()
    assert "--partition=big" in arguments and "--gres=gpu:1" in arguments and arguments.endswith("job=\n")


@pytest.mark.parametrize("module", ["probe", "ask_driver"])
def test_the_probe_is_plain_python_3_6(module):
    tree = ast.parse(source_of(module), feature_version=(3, 6))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", node.names[0].name) for node in imports} <= sys.stdlib_module_names


def test_the_nodes_old_python_runs_the_probe_and_stays_out_of_the_tag(cli, cluster, monkeypatch):
    if not (old := find_python("3.6")):
        pytest.skip("needs Python 3.6")
    add_program(monkeypatch, "python3", f'exec {old} "$@"')
    tag = cli("detect", "--slurm", "big", "--json").json["tag"]
    assert tag.endswith(f"-python+3.{sys.version_info.minor}-driver+550.54.15-cuda+12.4-sm+80")


def test_local_installs_are_those_that_gpuresolve_finds_on_the_node(cli, cluster, monkeypatch, tmp_path):
    installs.cudnn(tmp_path / "cudnn", "9.10.2")
    add_program(monkeypatch, "srun", f"export CUDNN_PATH={tmp_path}/cudnn{SRUN}")
    cluster.set(GPURESOLVE_LOCAL="fallback")
    local = cli("detect", "--slurm", "big", "--json").json["local"]
    assert ("cudnn", "9.10.2") in [(library["name"], library["version"]) for library in local]


def test_without_gpuresolve_on_the_node_only_shared_installs_are_carried(cli, cluster, monkeypatch, tmp_path):
    libraries = tuple(LocalLibrary(name, "9.1", str(tmp_path / name)) for name in ("cudnn", "nccl"))
    for library in libraries:
        Path(library.path).write_text("code")
    monkeypatch.setattr(LibraryFinder, "find", lambda finder: libraries)
    monkeypatch.setattr("sys.executable", "/only/on/the/login/node")
    away = SRUN.replace('exec "$@"', '"$@"')
    add_program(monkeypatch, "srun", f"mv nccl away{away}mv away nccl")
    cluster.set(GPURESOLVE_LOCAL="fallback")
    result = cli("detect", "--slurm", "big", "--json")
    assert [library["name"] for library in result.json["local"]] == ["cudnn"]
    assert "gpuresolve does not run on" in result.err


def test_a_mixed_partition_is_pointed_out(cli, cluster, monkeypatch):
    add_program(monkeypatch, "sinfo", "echo gpu:a100:4; echo gpu:v100:2")
    assert "several kinds of GPU (a100, v100)" in cli("detect", "--slurm", "big").err


@pytest.mark.parametrize(("said", "code"), [("Invalid partition name specified", 2), ("Unable to contact slurm", 3)])
def test_sruns_own_words_explain_a_failure(cli, cluster, monkeypatch, said, code):
    add_program(monkeypatch, "srun", f"echo 'srun: error: {said}' >&2; exit 1")
    result = cli("detect", "--slurm", "big", "--save", "a100")
    assert (result.code, said in result.err) == (code, True)
    assert "saved" not in result.err


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def slurm_configuration(folder):
    node = socket.gethostname().partition(".")[0]
    return f"""
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser={getpass.getuser()}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MailProg=/bin/true
GresTypes=gpu
NodeName={node} NodeAddr=127.0.0.1 CPUs=1 Gres=gpu:a100:1
PartitionName=gpu Nodes={node} State=UP
"""


@pytest.fixture
def slurm(monkeypatch):
    """Debian's slurmctld, slurmd and munge on loopback. The node's one GPU is a file that stands for a device."""
    if os.geteuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "srun"))):
        pytest.skip("needs root, munge and Slurm")
    # A socket's path may be only about 100 characters long.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "gpu0").touch()
        (folder / "slurm.conf").write_text(slurm_configuration(folder))
        (folder / "gres.conf").write_text(f"Name=gpu Type=a100 File={folder}/gpu0\n")
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        commands = (["munged", "-F", f"--socket={folder}/munge.socket", *files], ["slurmctld", "-D"], ["slurmd", "-D"])
        daemons = []
        try:
            for command in commands:
                daemons.append(subprocess.Popen(command, cwd=folder))
                wait_until((folder / "munge.socket").exists)
            wait_until(lambda: b"idle" in subprocess.run(["sinfo", "-h", "-o%T"], capture_output=True).stdout)
            yield
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "Slurm did not start"
        time.sleep(0.2)


@pytest.mark.system
def test_a_real_slurm(cli, slurm, machine, monkeypatch):
    machine.driver("550.54.15", 12040, A100).set(GPURESOLVE_LOCAL="fallback")
    if old := find_python("3.6"):
        add_program(monkeypatch, "python3", f'exec {old} "$@"')

    result = cli("detect", "--slurm", "gpu", "--save", "a100", "--json")
    assert result.code == 0, result.err
    assert result.json["facts"][0]["found_via"] == "srun in partition gpu"
    assert "does not run on" not in result.err
    (target,) = choose_targets(Session(Settings.load(target="a100")).detector)
    assert (target.driver, target.sm, target.python.minor) == ("550.54.15", (80,), sys.version_info.minor)

    result = cli("detect", "--slurm", "absent")
    assert (result.code, "nvalid partition" in result.err) == (2, True)
