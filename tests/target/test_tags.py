"""Tags, and the wheel tags and markers that follow from them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.markers import Marker, default_environment
from packaging.tags import sys_tags
from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.model.platform import marker_environment, narrowest, wheel_tags
from gpuresolve.model.target import Target
from gpuresolve.rules.tags import parse_target
from gpuresolve.util.errors import BadInput

LINUX = "linux-x86_64-glibc+2.28-python+3.12"


def versions(major, minors):
    return st.integers(*minors).map(lambda minor: Version(f"{major}.{minor}"))


def runtimes(kind, majors):
    return st.tuples(st.integers(*majors), st.integers(0, 14)).map(lambda release: Runtime(kind, release))


def some(values):
    return st.sets(st.sampled_from(values)).map(lambda chosen: tuple(value for value in values if value in chosen))


@st.composite
def targets(draw):
    system = draw(st.sampled_from(["linux", "windows", "macos"]))
    fields = {"cpu": draw(st.sampled_from(["x86_64", "aarch64" if system == "linux" else "arm64"]))}
    fields |= {"python": draw(versions(3, (9, 15))), "free_threaded": draw(st.booleans())}
    if system == "macos":
        return Target(system, macos=draw(st.none() | versions(14, (0, 7))), **fields)
    if system == "linux":
        fields |= {"glibc": draw(versions(2, (5, 45)))} if draw(st.booleans()) else {"musl": draw(versions(1, (1, 2)))}
    if draw(st.booleans()):
        driver = draw(st.sampled_from(["470.82.01", "535", "535.104.05", "570.26", "610.47"]))
        fields |= {"driver": driver, "cuda": draw(runtimes("cuda", (11, 14))), "sm": draw(some([61, 70, 90, 120]))}
    fields |= {"rocm": draw(st.none() | runtimes("rocm", (5, 10))), "gfx": draw(some(["908", "90a", "942", "1100"]))}
    return Target(system, **fields)


@given(target=targets())
def test_tags_round_trip(target, rules):
    assert parse_target(str(target), rules) == target


NAMES = st.sampled_from(["driver", "cuda", "sm", "rocm", "gfx", "glibc", "macos", "x"])
VALUES = st.text("01259a.,", max_size=6) | st.sampled_from(["535", "12", "12.1.1", "90a", "70,80"])


@given(tail=st.lists(st.tuples(NAMES, VALUES).map("+".join), max_size=3))
def test_any_text_is_a_target_or_bad_input(tail, rules):
    try:
        target = parse_target("-".join([LINUX, *tail]), rules)
    except BadInput:
        return
    assert parse_target(str(target), rules) == target


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("driver+535.104.05", "driver+535.104.05-cuda+12.2"),
        ("cuda+12.4", "driver+550-cuda+12.4"),
        ("cuda+12", "driver+525-cuda+12.0"),
        ("driver+537.13", "driver+537.13-cuda+12.2"),
        ("driver+440.33.01", "driver+440.33.01-cuda+10.2"),
        ("cuda+13.0-driver+535", "driver+535-cuda+13.0"),
        ("cuda+12.6-sm+87", "cuda+12.6-sm+87"),
        ("SM+120,70,70-Driver+580", "driver+580-cuda+13.0-sm+70,120"),
        ("gfx+1100,90a-rocm+6.4.1", "rocm+6.4-gfx+90a,1100"),
    ],
)
def test_a_tag_is_completed_and_tidied(written, meant, rules):
    assert str(parse_target(f"{LINUX}-{written}", rules)) == f"{LINUX}-{meant}"


@pytest.mark.parametrize(
    ("tag", "words"),
    [
        (f"{LINUX}-drivr+535", "did you mean driver?"),
        (f"{LINUX}-sm+7.0", "sm should be like 70"),
        (f"{LINUX}-sm+70-sm+80", "gives sm twice"),
        (f"{LINUX}-musl+1.2", "both glibc and musl"),
        (f"{LINUX}-driver+100", "older than every CUDA release"),
        ("linux-x86_64-sm+70", "lacks python and glibc"),
        ("windows-x86_64-glibc+2.28-python+3.12", "has no glibc"),
        ("macos+14-arm64-python+3.12-sm+86", "runs on macOS"),
        ("sm+" + "70," * 1000, "at most"),
    ],
)
def test_a_wrong_tag_is_explained(tag, words, rules):
    with pytest.raises(BadInput, match=words):
        parse_target(tag, rules)


def test_this_machines_target_takes_the_wheels_that_its_python_does(session):
    assert set(wheel_tags(session.detector.without_local().host_target())) == set(sys_tags())


@pytest.mark.parametrize(
    ("tag", "best", "takes", "refuses"),
    [
        (LINUX, "cp312-cp312-manylinux_2_28_x86_64", "cp39-abi3-manylinux1_x86_64", "py3-none-manylinux_2_31_x86_64"),
        (
            "linux-aarch64-musl+1.2-python+3.10",
            "cp310-cp310-musllinux_1_2_aarch64",
            "py3-none-musllinux_1_1_aarch64",
            "py3-none-manylinux2014_aarch64",
        ),
        ("windows-x86_64-python+3.13t", "cp313-cp313t-win_amd64", "py3-none-any", "cp313-abi3-win_amd64"),
        (
            "macos+13.5-arm64-python+3.11",
            "cp311-cp311-macosx_13_0_arm64",
            "cp311-none-macosx_10_9_universal2",
            "cp311-none-macosx_14_0_arm64",
        ),
    ],
)
def test_wheel_tags_follow_the_target(tag, best, takes, refuses, rules):
    tags = list(map(str, wheel_tags(parse_target(tag, rules))))
    assert (tags[0], takes in tags, refuses in tags) == (best, True, False)


@pytest.mark.parametrize(
    ("tag", "marker"),
    [
        ("windows-x86_64-python+3.10", "sys_platform == 'win32' and os_name == 'nt' and platform_machine == 'AMD64'"),
        ("macos+14-arm64-python+3.12", "platform_system == 'Darwin' and platform_machine == 'arm64'"),
        ("macos+14-arm64-python+3.12", "platform_release >= '23.0' and platform_release < '24'"),
        ("linux-arm64-glibc+2.35-python+3.13t", "platform_machine == 'aarch64' and python_version == '3.13'"),
        (LINUX, "python_full_version >= '3.12.0' and python_full_version == '3.12.*' and platform_release < '20'"),
        ("linux-x86_64-glibc+2.28-python+3.11.4", "python_full_version >= '3.11.3'"),
    ],
)
def test_markers_follow_the_target(tag, marker, rules):
    environment = marker_environment(parse_target(tag, rules))
    assert environment.keys() == default_environment().keys()
    assert Marker(marker).evaluate(environment)


def test_the_narrowest_target_has_the_oldest_libc(rules):
    new, old = parse_target(LINUX, rules), parse_target(LINUX.replace("2.28", "2.17"), rules)
    assert narrowest([new, old]).glibc == Version("2.17")
    with pytest.raises(BadInput, match=r"both linux-x86_64-python\+3.12 and windows"):
        narrowest([new, parse_target("windows-x86_64-python+3.12", rules)])
