"""`--relax` on environment files."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuresolve.resolver.conda.relax import _moved_packages
from support.conda import Channel

MACHINE = ("--target", "linux-x86_64-glibc+2.28-driver+580-sm+120", "--local", "never")


@pytest.fixture
def relax(cli, index, tmp_path, monkeypatch):
    """Returns the plan's versions and the written file."""
    channel = Channel(tmp_path / "channel")
    for version in ("3.7.10", "3.7.12", "3.8.5", "3.9.1", "3.10.2"):
        channel.add("python", version, depends=["zlib"])
    for name, version in (
        ("zlib", "1.3"),
        ("ca-certificates", "2026.1"),
        ("samtools", "1.9"),
        ("cuda-version", "12.8"),
    ):
        channel.add(name, version, depends=["ca-certificates"] if name == "zlib" else [])
    for version, python in (("1.19.2", "3.7"), ("1.21.0", "3.9"), ("1.22.0", "3.9"), ("1.22.0", "3.10")):
        channel.add("numpy", version, f"py{python.replace('.', '')}_0", [f"python {python}.*"])
    for version in ("3.10", "4.10", "4.16"):
        channel.add("typing_extensions", version, depends=["python"])
    for version, python in (("1.0", "3.8"), ("1.1", "3.9"), ("1.2", "3.9"), ("1.2", "3.10")):
        channel.add("dynamics", version, f"py{python.replace('.', '')}_0", [f"python {python}.*"])
    needs = ["cuda-version >=12.8,<13", "__cuda", "numpy"]
    for python in ("3.9", "3.10"):
        build = f"cuda128_py{python.replace('.', '')}_0"
        channel.add("pytorch", "2.8.0", build, [*needs, f"python {python}.*"], code=("cuda+12.8", ("120",)))
    channel.add("libtorch", "2.8.0", "cuda128_0", needs[:1], code=("cuda+12.8", ("120",)))
    channel.add("torchvision", "0.8.1", "cuda110_0", ["python", "pytorch 1.7.*"], code=("cuda+11.0", ("80",)))
    monkeypatch.setenv("GPURESOLVE_CHANNEL", str(channel.publish().folder))
    monkeypatch.setenv("GPURESOLVE_VARIANT_INDEX", str(channel.folder / "index"))

    def call(*lines):
        Path("in.yml").write_text("dependencies:\n" + "".join(f"  - {line}\n" for line in lines))
        result = cli("resolve", "-r", "in.yml", *MACHINE, "--write-relaxed", "out.yml", "--json")
        assert result.code == 0, result.err
        again = cli("resolve", "-r", "out.yml", *MACHINE)
        assert again.code == 0, again.err
        versions = {package["name"]: package["version"] for package in result.json["packages"]}
        return versions, [line.strip() for line in Path("out.yml").read_text().splitlines()[1:]]

    return call


def test_a_python_that_the_channel_lacks_moves_to_its_neighbour(relax):
    assert relax("python=3.7.13", "numpy=1.19.2")[1] == ["- python=3.7.12", "- numpy=1.19.2"]


def test_python_numpy_and_the_toolkit_move_with_pytorch(relax):
    _, written = relax("python=3.7.13", "pytorch=1.7.0", "cudatoolkit=11.0", "numpy=1.19.2")
    assert written == ["- python=3.9", "- pytorch=2.8.0", "- cuda-version=12.8", "- numpy=1.21.0"]


def test_an_export_keeps_what_matters(relax):
    plumbing = ["_openmp_mutex=5.1=1_gnu", "ca-certificates=2021.7.5=h06_1", "zlib=1.2.11=h7b_3"]
    _, written = relax(*plumbing, "numpy=1.19.2=py37h6c_3", "python=3.7.12=h12_0", "samtools=1.9=h8_0")
    assert written == [*(f"# - {line}" for line in plumbing), "- numpy=1.19.2", "- python=3.7.12", "- samtools=1.9"]


def test_python_moves_for_the_pip_part(relax, index):
    index.add("modern", "1", requires_python=">=3.9")
    assert relax("python=3.7.12", "pip:\n    - modern==1")[1] == ["- python=3.9", "- pip:", "- modern==1"]


def test_a_range_of_pythons_serves_the_pip_pins(relax, index):
    index.add("old", "1", tag="cp39-cp39-manylinux1_x86_64")
    index.add("old", "2")
    versions, _ = relax("python>=3.8", "pip:\n    - old==1")
    assert (versions["python"], versions["old"]) == ("3.9.1", "1")


def test_frameworks_that_the_channel_cannot_serve_come_as_wheels(relax, index):
    index.add_torch("2.8.0", "cu128", ["120"])
    index.add_torch("0.23.0", "cu128", ["120"], name="torchvision", requires=["torch==2.8.0"])
    _, written = relax("python=3.9", "pytorch=1.7.0", "torchvision=0.8.1")
    assert written[3:] == ["- pip:", "- torch==2.8.0", "- torchvision==0.23.0"]


def test_of_the_pythons_admitted_the_one_with_the_least_move_is_taken(relax):
    versions, written = relax("python>=3.8", "dynamics=1.3")
    assert (versions["python"], written) == ("3.9.1", ["- python>=3.8", "- dynamics=1.2"])


def test_a_conda_pin_moves_for_what_a_wheel_needs(relax, index):
    index.add("typed", "1", requires=["typing-extensions>=4.5"])
    _, written = relax("python=3.9", "typing_extensions=3.10", "pip:\n    - typed==1")
    assert written == ["- python=3.9", "- typing_extensions=4.10", "- pip:", "- typed==1"]


def test_a_pip_pin_of_a_conda_package_moves_for_what_a_wheel_needs(relax, index):
    index.add("typed", "1", requires=["typing-extensions>=4.11"])
    _, written = relax("python=3.9", "typing_extensions", "pip:\n    - typed==1\n    - typing-extensions==3.10")
    assert written[-2:] == ["- typed==1", "- typing-extensions==4.16"]


def test_a_pip_pin_of_a_conda_package_moves_into_the_conda_range(relax):
    _, written = relax("python=3.9", "typing_extensions<4.12", "pip:\n    - typing-extensions==4.16")
    assert written[1:] == ["- typing_extensions<4.12", "- pip:", "- typing-extensions==4.10"]


def test_a_need_that_conda_cannot_meet_is_named(relax, cli, index):
    index.add("typed", "1", requires=["typing-extensions>=5"])
    Path("in.yml").write_text("dependencies: [python=3.9, typing_extensions=3.10, pip: [typed==1]]")
    result = cli("resolve", "-r", "in.yml", *MACHINE, "--relax")
    assert result.code == 1
    assert "typed 1 needs typing-extensions>=5, which conda cannot bring" in result.err


def test_a_need_of_conda_is_found_behind_another_conflict(relax, index):
    index.add("core", "1")
    index.add("vision", "1", requires=["core==0.5"])
    index.add("vision", "2", requires=["core==1", "typing-extensions>=4.5"])
    versions, _ = relax("python=3.9", "typing_extensions=3.10", "pip:\n    - core==1\n    - vision==1")
    assert (versions["vision"], versions["typing_extensions"]) == ("2", "4.10")


def test_a_pin_kept_by_building_its_source_counts_like_a_moved_one():
    def answer(moved, built):
        plan = SimpleNamespace(
            relaxed=[SimpleNamespace(name=name) for name in moved], packages=[SimpleNamespace(needs_building=built)]
        )
        return SimpleNamespace(plan=plan)

    assert _moved_packages(answer(["python"], built=True)) == _moved_packages(answer(["imgui"], built=False)) == 1


def test_a_pip_pin_moves_to_the_first_release_whose_own_dependencies_fit(cli, index, tmp_path):
    channel = Channel(tmp_path / "channel")
    channel.add("python", "3.10.2")
    channel.add("viewer", "1", depends=["python", "pillow", "jpeg >=2"])
    for version in ("1", "2"):
        channel.add("jpeg", version)
    for version, jpeg in (("8.1", "1"), ("9", "2"), ("12", "2")):
        channel.add("pillow", version, depends=["python", f"jpeg {jpeg}.*"])
    Path("in.yml").write_text("dependencies: [viewer, {pip: [pillow==8.0]}]")
    plan = cli(
        "resolve", "-r", "in.yml", *MACHINE, "--channel", str(channel.publish().folder), "--relax", "--json"
    ).json
    assert [change["after"] for change in plan["relaxed"]] == ["pillow==9"]
