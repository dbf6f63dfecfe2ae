"""What a lock looks like on disk."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tomli
from packaging.pylock import Pylock
from packaging.version import Version

from gpuresolve.commands.project.memory import recall_inputs, recall_settings
from gpuresolve.lock.load import Lock, locked_versions
from gpuresolve.model.plan import Artifact, DirectSource, Package
from gpuresolve.model.request import Inputs
from gpuresolve.model.target import LocalLibrary
from gpuresolve.util.errors import BadInput
from support.plans import conda, cuda, file_of, plan, wheel
from support.wheels import make_wheel

FROZEN = Path(__file__).with_name("pylock.format-1.toml")
LOCK = Path("pylock.toml")


def of_every_kind():
    cudnn = LocalLibrary("cudnn", "9.10.2", "/apps/cudnn/lib/libcudnn.so.9", build=cuda("12", 70, 80))
    archive = Artifact("main.zip", "https://code.example/main.zip", "a" * 64)
    return plan(
        conda("python", "3.12.3", depends=["__glibc >=2.17", "tzdata"]),
        Package("from-archive", "3.0", file=archive, direct=DirectSource("archive", archive.url, "python")),
        Package("from-git", "2.0", direct=DirectSource("git", "ssh://git@code.example/r", None, False, "v2", "b" * 40)),
        Package("from-source", "1.0", file=Artifact("from_source-1.0.tar.gz", "https://index.example/s", "d" * 64)),
        wheel(
            "torch",
            "2.10.0",
            cuda("12.8", 70, 90),
            variant="cu128",
            requested=True,
            dependencies=("from-source",),
            basis="measured",
        ),
        Package("nvidia-cudnn-cu12", "9.10.2.21+local", "local", local=cudnn, build=cudnn.build, basis="measured"),
        requirements=("torch",),
        allowed=("torch",),
    )


def test_the_first_format_is_still_read(rules):
    assert Lock.load(FROZEN).plan(rules) == of_every_kind()


def test_the_same_plan_in_any_order_gives_the_same_bytes(session):
    made = of_every_kind()
    session.write_lock(replace(made, packages=made.packages[::-1], warnings=("of the moment",)), LOCK)
    assert LOCK.read_bytes() == FROZEN.read_bytes()
    assert len(Pylock.from_dict(tomli.loads(LOCK.read_text())).packages) == 4


def test_what_was_not_checked_is_stored_beside_format_1(session):
    made = plan(
        wheel("a", basis="unchecked", unchecked_reason="too large", gpu_is_optional=True), overridden=("a==1.0",)
    )
    session.write_lock(made, LOCK)
    assert Lock.load(LOCK).plan(session.rules) == made
    assert tomli.loads(LOCK.read_text())["tool"]["gpuresolve"]["format"] == 1
    assert Lock.load(FROZEN.with_name("pylock.checks.toml")).plan(session.rules) == made


def test_a_stored_conda_project_gives_back_its_variables_inputs_and_flags(session):
    lock = Lock.load(FROZEN.with_name("pylock.conda-project.toml"))
    locked = lock.plan(session.rules)
    assert {("conda", "pytorch"), ("index", "small")} <= {(package.source, package.name) for package in locked.packages}
    assert (locked.variables, "HF_TOKEN" in locked.notes[0]) == ({"DATA": "/data"}, True)
    assert recall_inputs(Inputs(), lock) == Inputs(files=(Path("environment.yml"),), overrides=(Path("overrides.txt"),))
    settings = recall_settings(session, lock)[0].settings
    assert (settings.pre, settings.allow) == (True, ("pytorch",))
    assert lock.project.targets == ("linux-x86_64-glibc+2.28-driver+580-cuda+13.0-sm+70",)


def test_the_locked_versions_of_every_kind():
    expected = {"from-archive": "3.0", "from-source": "1.0", "torch": "2.10.0", "nvidia-cudnn-cu12": "9.10.2.21+local"}
    expected["python"] = "3.12.3"
    assert locked_versions(Lock.load(FROZEN)) == {name: Version(text) for name, text in expected.items()}


def test_no_credential_is_written(session):
    private = conda("private")
    url = "https://channel.example/t/SECRET-1/main/linux-64/private-1.0-0.conda"
    made = plan(
        replace(private, file=replace(private.file, url=url), index="https://channel.example/t/SECRET-1/main"),
        wheel("a", index="https://me:SECRET@index.example/simple"),
        Package("b", "1", direct=DirectSource("git", "https://SECRET@code.example/b", commit="b" * 40)),
        requirements=("b @ git+https://SECRET@code.example/b", "c @ git+ssh://git:SECRET@code.example/c"),
    )
    session.write_lock(made, LOCK)
    assert "SECRET" not in LOCK.read_text()
    assert "https://channel.example/main/linux-64/private-1.0-0.conda" in LOCK.read_text()


def test_local_files_are_hashed_and_move_with_the_lock(session, tmp_path):
    path = make_wheel(tmp_path / "project" / "my wheels", "a", "1.0+cu128")
    unhashed = Package("a", "1.0+cu128", file=Artifact(path.name, path.as_uri()), index=path.parent.as_uri())
    tree = Package("b", "2.0", direct=DirectSource("directory", (tmp_path / "project").as_uri(), editable=True))
    session.write_lock(plan(unhashed, tree), tmp_path / "project" / LOCK)
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    assert str(tmp_path) not in (moved / LOCK).read_text()
    a, b = Lock.load(moved / LOCK).plan(session.rules).packages
    assert a.file == file_of(moved / "my wheels" / path.name)
    assert (b.version, b.direct) == ("2.0", DirectSource("directory", moved.as_uri(), editable=True))


def test_a_variant_wheel_keeps_its_label(session):
    made = plan(wheel("a", tag="py3-none-any-cu128", index="https://index.example/simple"))
    session.write_lock(made, LOCK)
    assert Lock.load(LOCK).plan(session.rules) == made


def test_uv_installs_from_it(session, tmp_path):
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent) or pytest.skip("needs uv")
    a = Package("a", "1.0", file=file_of(make_wheel(tmp_path / "wheels", "a", "1.0")), build=cuda("12.8", 70))
    session.write_lock(plan(a, system=str(session.detector.host_target()).split("-driver")[0]), LOCK)
    subprocess.run(
        [uv, "pip", "install", "-q", "--offline", "-p", sys.executable, "--target=site", "-r", LOCK], check=True
    )
    assert (tmp_path / "site" / "a" / "__init__.py").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 3", "has format 3, and this gpuresolve reads up to 2"),
        ('lock-version = "1.0"', "", "is not a pylock.toml"),
        ('lock-version = "1.0"', 'lock-version = "2.0"', "version 2.0 is not supported"),
        ("sm+70", "sm+volta", "tool.gpuresolve.targets"),
        ('sha256 = "aaaa', 'md5 = "aaaa', "main.zip needs a sha256 hash"),
        ('filename = "python', 'filename = "../python', "is not a file name"),
        ('variant = "cu128"', "variant = 128", "packages.torch.tool.gpuresolve.variant should be text"),
        ('type = "git"', 'type = "hg"', "only git is supported"),
        ("[tool.gpuresolve]", "<<<<<<< HEAD", "is not valid TOML"),
    ],
)
def test_a_damaged_lock_is_refused_by_name(rules, old, new, message):
    LOCK.write_text(FROZEN.read_text().replace(old, new))
    with pytest.raises(BadInput, match=message):
        Lock.load(LOCK).plan(rules)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_that_passed_through_windows_reads_the_same(rules, encoding):
    LOCK.write_text(FROZEN.read_text(), encoding=encoding, newline="\r\n")
    assert Lock.load(LOCK).plan(rules) == of_every_kind()
