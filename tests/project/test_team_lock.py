"""One lock for machines that differ in system, CPU, Python and GPU."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from packaging.pylock import Pylock

from gpuresolve.lock.load import Lock
from gpuresolve.model.platform import marker_environment, wheel_tags
from gpuresolve.rules.tags import parse_target
from support.machines import add_program

LINUX = "linux-x86_64-glibc+2.28-python+3.12"
H100, V100 = f"{LINUX}-driver+595-sm+90", f"{LINUX}-driver+535-sm+70"
MAC, CI = "macos+14-arm64-python+3.12", "linux-x86_64-glibc+2.28-python+3.10"
ARM = "linux-aarch64-glibc+2.28-python+3.12-driver+595-sm+90"
TEAM = [H100, V100, MAC, CI, ARM]
OPTIONAL = '[project.optional-dependencies]\nplots = ["matplotlib"]\n[dependency-groups]\ndev = ["pytest"]'
SAMPLE = Path(__file__).parents[1] / "lock" / "pylock.format-2.toml"


def on(*tags):
    return [word for tag in tags for word in ("--target", tag)]


def document():
    return tomli.loads(Path("pylock.toml").read_text())


def versions(plan):
    return {package["name"]: package["version"] for package in plan["packages"]}


@pytest.fixture
def team(world, project, ok):
    project("torch", "numpy", rest=OPTIONAL)
    return ok("lock", *on(*TEAM), "--json")


def test_the_team_gets_one_release_in_each_machines_build(team, ok):
    chosen = {}
    for tag in TEAM:
        plan = ok("install", "--lock", "pylock.toml", "--dry-run", "--json", "--target", tag).json
        chosen[tag] = next((p["version"], p["variant"]) for p in plan["packages"] if p["name"] == "torch")
        assert "pytest" in versions(plan) and "matplotlib" not in versions(plan)
    assert chosen == {
        H100: ("2.14.1", "cu132"),
        V100: ("2.14.1+cu126", "cu126"),
        MAC: ("2.14.1", "cpu"),
        CI: ("2.14.1+cpu", "cpu"),
        ARM: ("2.14.1", "cu132"),
    }
    before = Path("pylock.toml").read_bytes()
    assert ok("lock", "--json").json["changed"] is False
    assert Path("pylock.toml").read_bytes() == before


def test_it_is_a_standard_lock_that_gives_other_tools_the_first_gpu(team, rules):
    standard = Pylock.from_dict(document())

    def select(tag, **options):
        target = parse_target(tag, rules)
        selected = standard.select(environment=marker_environment(target), tags=wheel_tags(target), **options)
        return {f"{package.name} {package.version}" for package, _ in selected}

    assert select(V100) == select(H100) == {"torch 2.14.1", "numpy 2.3.0", "pytest 9.0.0"}
    assert select(CI, extras=["plots"], dependency_groups=[]) == {
        "torch 2.14.1+cpu",
        "numpy 2.3.0",
        "matplotlib 3.10.0",
    }
    assert "pip and uv cannot tell" in team.err


def test_uv_installs_it_for_two_systems(team):
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent) or pytest.skip("needs uv")
    for platform, tag in (("aarch64-apple-darwin", "macosx_11_0_arm64"), ("aarch64-manylinux_2_28", "aarch64")):
        options = ["--python-platform", platform, "--python-version", "3.12", "--target", platform, "--extra", "plots"]
        subprocess.run([uv, "pip", "install", "-q", "-p", sys.executable, *options, "-r", "pylock.toml"], check=True)
        assert Path(platform, "torch-2.14.1.dist-info", "WHEEL").read_text().strip().endswith(tag)
        assert Path(platform, "matplotlib").is_dir()


def test_the_sample_of_format_2_opens_whole(rules):
    lock = Lock.load(SAMPLE)
    plans = [environment.plan(rules) for environment in lock.environments(extras=(), groups=("dev",))]
    assert [(str(plan.runtime), sorted(package.name for package in plan.packages)) for plan in plans] == [
        ("cuda+13.2", ["numpy", "pytest", "torch"]),
        ("cuda+12.6", ["numpy", "nvidia-cudnn-cu12", "pytest", "torch"]),
        *[("cpu", ["numpy", "pytest", "torch"])] * 2,
        ("cuda+13.2", ["numpy", "pytest", "torch"]),
    ]
    assert "group dev: pytest" in lock.project.summary
    assert next(package.basis for package in plans[1].packages if package.name == "torch") == "measured"


def test_machines_that_one_environment_serves_get_format_1(world, project, ok):
    project("torch")
    ok("lock", *on(H100, f"{LINUX}-driver+595-sm+80"))
    assert document()["tool"]["gpuresolve"]["format"] == 1
    assert len(document()["tool"]["gpuresolve"]["targets"]) == 2


def test_versions_meet_only_where_they_can(index, project, ok):
    index.add("both", "1.0")
    index.add("both", "2.0", requires_python=">=3.11")
    index.add("apart", "1.0", requires_python="<3.11")
    index.add("apart", "2.0", requires_python=">=3.11")
    project("both", "apart")
    result = ok("lock", *on(LINUX, CI), "--json")
    assert list(map(versions, result.json["environments"])) == [
        {"both": "1.0", "apart": "2.0"},
        {"both": "1.0", "apart": "1.0"},
    ]
    assert "the targets have no apart in common, and get 1.0 and 2.0" in result.err


def test_a_dependency_is_not_aligned_at_the_cost_of_a_requested_package(index, project, ok):
    index.add("app", "1.0", requires=["base"])
    index.add("app", "2.0", requires=["base>=2; python_version >= '3.11'", "base"])
    index.add("base", "1.0")
    index.add("base", "2.0", requires_python=">=3.11")
    project("app")
    environments = ok("lock", *on(LINUX, CI), "--json").json["environments"]
    assert list(map(versions, environments)) == [{"app": "2.0", "base": "2.0"}, {"app": "2.0", "base": "1.0"}]


def test_a_runtime_flag_leaves_the_machines_without_that_vendor_alone(world, project, ok):
    project("torch")
    environments = ok("lock", *on(V100, MAC), "--cuda", "12.6", "--json").json["environments"]
    assert [plan["runtime"] for plan in environments] == ["cuda+12.6", "cpu"]


def test_a_login_node_must_say_whether_it_means_the_cpu(world, project, cli, ok, monkeypatch):
    project("torch")
    ok("lock", *on("driver+595-sm+90", "linux-x86_64"))
    assert ok("sync", "--dry-run", "--json").json["runtime"] == "cpu"
    add_program(monkeypatch, "sbatch", "true")
    assert "login node" in cli("sync", "--dry-run", "--json").json["error"]
    assert ok("sync", "--dry-run", "--json", "--cpu").json["runtime"] == "cpu"


def test_other_commands_take_a_team_lock_or_say_why_not(team, cli, ok):
    before = Path("pylock.toml").read_bytes()
    refused = cli("resolve", "numpy", "-o", "pylock.toml")
    assert refused.code == 2 and "`gpuresolve lock` updates" in refused.err
    assert Path("pylock.toml").read_bytes() == before
    ok("prefetch", "-r", "pylock.toml", "-o", "bundle")
    assert len(list(Path("bundle").glob("pylock*.toml"))) == len(TEAM)
    refused = cli("container", "-r", "pylock.toml", "-o", "image")
    assert refused.code == 2 and "name its machine" in refused.err
    image = ok("container", "-r", "pylock.toml", "-o", "image", "--target", V100, "--dry-run", "--json")
    assert versions(image.json)["torch"] == "2.14.1+cu126"
    assert cli("doctor", "--lock", "pylock.toml", "--target", V100).code == 0


def test_aligning_a_new_dependency_moves_nothing_that_was_locked(index, project, ok):
    index.add("app", "1.0", requires=["nvidia-helper"])
    index.add("nvidia-helper", "1.0")
    project("app")
    ok("lock", *on(LINUX, CI))
    index.add("nvidia-helper", "2.0")
    index.add("both", "1.0")
    index.add("both", "2.0", requires_python=">=3.11")
    project("app", "both")
    changes = ok("lock", "--json", "--no-cache").json["changes"]
    assert (changes["changed"], changes["added"][0]["new"]) == ([], [{"version": "1.0", "build": None}])


def test_doctor_and_install_select_the_same_groups(world, project, cli, ok):
    project("numpy", rest='[dependency-groups]\ndev = ["torch"]\ndocs = ["matplotlib"]')
    ok("lock", *on(H100))
    for command in (["doctor"], ["install", "--dry-run"]):
        assert cli(*command, "--lock", "pylock.toml", *on(V100)).code == 1
        assert cli(*command, "--lock", "pylock.toml", "--group", "docs", *on(V100)).code == 0
