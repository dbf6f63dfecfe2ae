"""`--override`, and the fix-ups for old metadata."""

import pytest
from packaging.requirements import InvalidRequirement, Requirement

from gpuresolve.util.lenient import lenient_requirement, lenient_specifiers
from support.index import LINUX


@pytest.fixture
def site(index):
    for version in "123":
        index.add("base", version)
    index.add("app", "1", requires=["base<2"])
    return index


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("base==2", {"app": "1", "base": "2"}),
        ("base", {"app": "1", "base": "3"}),
        ("base; sys_platform == 'never'", {"app": "1"}),
        ("base==2; python_version >= '3'\nbase==3; python_version < '3'", {"app": "1", "base": "2"}),
        ("unused==9", {"app": "1", "base": "1"}),
    ],
)
def test_an_override_replaces_a_dependency(site, resolve, write, overrides, expected):
    assert resolve("app", "--override", write("o.txt", overrides)) == expected


def test_it_replaces_a_requirement_too_but_not_a_constraint(site, resolve, write):
    files = ("--override", write("o.txt", "base>=2"), "-c", write("c.txt", "base<3"))
    assert resolve("base==1", *files) == {"base": "2"}


def test_it_replaces_a_marker_but_selects_no_extra(site, resolve, write):
    site.add("windows", "1", requires=["base<2; sys_platform == 'win32'"])
    site.add("optional", "1", requires=["base<2; extra == 'more'"])
    overrides = ("--override", write("o.txt", "base==2"))
    assert resolve("windows", *overrides) == {"windows": "1", "base": "2"}
    assert resolve("optional", *overrides) == {"optional": "1"}
    assert resolve("optional[more]", *overrides) == {"optional": "1", "base": "2"}


def test_gpu_checks_still_apply(index, cli, write):
    index.add_torch("2.90.0", "cu130", [90])
    index.add_torch("2.89.0", "cu126", [70])
    index.add("app", "1", requires=["torch==2.89.0"])
    result = cli("resolve", "app", "--override", write("o.txt", "torch==2.90.0"), "--gpu", "V100")
    assert result.code == 1 and "torch" in result.err and "sm+70" in result.err


def test_an_extension_keeps_to_the_torch_that_it_was_built_against(index, resolve, write):
    for torch, vision in (("2.6.0", "0.21.0"), ("2.7.0", "0.22.0")):
        index.add_torch(torch, "cu126", [70])
        index.add_torch(vision, "cu126", name="torchvision", requires=[f"torch=={torch}"])
    overrides = ("--override", write("o.txt", "torch==2.6.0"))
    assert resolve("torchvision", *overrides) == {"torch": "2.6.0", "torchvision": "0.21.0"}


@pytest.mark.parametrize("through_lock", [False, True])
def test_doctor_accepts_what_an_override_chose(index, cli, write, through_lock):
    index.add_torch("2.90.1", "cu126", [90])
    index.add("xformers", "9.0+cu126", tag=LINUX, requires=["torch==2.90.0"])
    target, wanted = ("--gpu", "H100", "--driver", "580"), ["xformers", "--override", write("o.txt", "torch==2.90.1")]
    if through_lock:
        assert cli("resolve", *wanted, *target, "-o", "pylock.toml").code == 0
    result = cli("install", *(["--lock", "pylock.toml"] if through_lock else wanted), *target)
    assert result.code == 0, result.err
    assert through_lock or "asks for torch==2.90.0, and an override gives it 2.90.1" in result.err
    assert cli("doctor", *target).code == 0
    write(".venv/.gpuresolve-overrides", "# format 1\ntorch==2.90.2\n")
    assert "mixed-builds" in cli("doctor", *target).out


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('numpy (>=1.19.*) ; python_version >= "3.7"', 'numpy>=1.19; python_version >= "3.7"'),
        ("urllib3>=1.2.0<2", "urllib3>=1.2.0,<2"),
        ("core (!=~5.0,>=4.12)", "core!=5.0.*,>=4.12"),
        ("six!=3.0*", "six!=3.0.*"),
        ("pytz (>dev)", "pytz>0.0.0dev"),
        ("azure>=9.0.0a1.0", "azure>=9.0.0a1"),
        ("attrs>='19.1'; os_name == 'posix'", "attrs>=19.1; os_name == 'posix'"),
        ("scipy==1.5.*", "scipy==1.5.*"),
    ],
)
def test_old_mistakes_are_forgiven(written, meant):
    assert lenient_requirement(written) == Requirement(meant)


def test_other_mistakes_are_not():
    assert str(lenient_specifiers(">=3.6.*,")) == ">=3.6"
    with pytest.raises(InvalidRequirement):
        lenient_requirement("numpy >= newest")


def test_a_wheel_with_such_metadata_is_used(site, resolve):
    site.add("old", "1", requires=["base (>=2.*,<3.*)"])
    assert resolve("old") == {"old": "1", "base": "2"}
