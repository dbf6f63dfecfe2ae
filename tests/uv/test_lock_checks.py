"""`doctor --lock`."""

import json
from pathlib import Path

import pytest

from gpuresolve import api
from gpuresolve.util.hashes import sha256_of

LINUX = "linux-x86_64-glibc+2.35"
V100, H100 = (("--target", f"{LINUX}-driver+580-sm+{sm}") for sm in (70, 90))
LAPTOP = ("--target", LINUX)


def faults(result):
    assert result.code == (0 if result.json["ok"] else 1), result.err
    return [finding["code"] for finding in result.json["findings"] if finding["severity"] == "error"]


def url_of(site, version):
    return site.url_of(next(entry.link for entry in site.entries if f"-{version}-" in entry.path.name)[1:])


@pytest.fixture
def uv_lock(torch_site, write):
    """A project whose conflicting extras choose the build of a torch that it gets through another package."""
    labels = ("cu126", "cu128")
    edges = ", ".join(
        f"""{{ name = "torch", version = "2.90.0+{label}", marker = "extra == 'extra-3-app-{label}'" }}"""
        for label in labels
    )
    text = f"""version = 1
    requires-python = "==3.12.*"
    conflicts = [[{{ package = "app", extra = "cu126" }}, {{ package = "app", extra = "cu128" }}]]
    [[package]]
    name = "app"
    source = {{ virtual = "." }}
    optional-dependencies = {{ cu126 = [{{ name = "model" }}], cu128 = [{{ name = "model" }}] }}
    [[package]]
    name = "model"
    version = "1"
    source = {{ registry = "{torch_site.url}" }}
    dependencies = [{edges}, {{ name = "absent", marker = "sys_platform == 'win32'" }}]
    wheels = [{{ url = "{torch_site.url}/model-1-py3-none-any.whl" }}]
    """
    for label in labels:
        text += f"""[[package]]
        name = "torch"
        version = "2.90.0+{label}"
        source = {{ registry = "{torch_site.url_of("whl")}/{label}" }}
        wheels = [{{ url = "{url_of(torch_site, f"2.90.0+{label}")}" }}]
        """
    return write("uv.lock", text)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--extra", "cu126", *V100), []),
        (("--extra", "cu128", *H100), []),
        (("--extra", "cu128", *H100, *V100), ["arch-unsupported"]),
        (("--extra", "cu128", *V100, "--allow", "torch"), []),
        (("--extra", "cu126", "--target", f"{LINUX}-driver+470-sm+70"), ["driver-too-old"]),
        (("--extra", "cu126", "--target", "linux-x86_64-glibc+2.17-sm+70"), ["glibc-too-old"]),
        (("--extra", "cu126", *V100, "--python", "3.10"), ["wrong-platform"]),
    ],
)
def test_uv_lock(uv_lock, cli, options, expected):
    assert faults(cli("doctor", "--lock", uv_lock, *options, "--json")) == expected


def test_extras_that_were_not_checked_are_named(uv_lock, cli):
    result = cli("doctor", "--lock", uv_lock, *V100)
    assert result.code == 0 and "Only with --extra cu128 is torch checked." in result.out
    assert cli("doctor", "--lock", uv_lock, *V100, "--extra", "cu126,cu128").code == 2


def test_the_api(uv_lock):
    diagnosis = api.doctor(lock=uv_lock, extras=["cu128"], settings=api.Settings.load(target=V100[1]))
    assert not diagnosis.ok and "torch 2.90.0+cu128 has no code for sm+70" in diagnosis.findings[0].message


def test_a_standard_lock(torch_site, cli, write):
    wheel = f'{{ url = "{url_of(torch_site, "2.90.0+cu128")}", hashes = {{ md5 = "{"0" * 32}" }} }}'
    head = 'lock-version = "1.0"\ncreated-by = "other"\n'
    lock = write("pylock.toml", head + f'[[packages]]\nname = "torch"\nversion = "2.90.0+cu128"\nwheels = [{wheel}]')
    assert faults(cli("doctor", "--lock", lock, *H100, "--json")) == []
    assert faults(cli("doctor", "--lock", lock, *V100, "--json")) == ["arch-unsupported"]


@pytest.mark.parametrize(("target", "code"), [(H100, 0), (V100, 1), ((*H100, "--python", "3.9"), 1)])
def test_doctor_and_install_agree_on_a_standard_lock(torch_site, cli, write, target, code):
    """The entry need not state its version, which is then the wheel's."""
    (entry,) = (entry for entry in torch_site.entries if "-2.90.0+cu128-" in entry.path.name)
    wheel = f'{{ url = "{url_of(torch_site, "2.90.0+cu128")}", hashes = {{ sha256 = "{sha256_of(entry.path)}" }} }}'
    head = 'lock-version = "1.0"\ncreated-by = "other"\nrequires-python = ">=3.12"\n'
    lock = write("pylock.toml", head + f'[[packages]]\nname = "torch"\nwheels = [{wheel}]')
    installed = cli("install", "--lock", lock, "--dry-run", *target)
    examined = cli("doctor", "--lock", lock, *target)
    assert (installed.code, examined.code) == (code, code), installed.err + examined.out
    for text in (installed.err, examined.out):
        assert ("torch 2.90.0+cu128 has no code for sm+70" in text) == (target is V100), text


def test_our_own_lock_with_a_damaged_hash_does_not_pass(index, cli):
    digest = sha256_of(index.add("small", "1.0"))
    assert cli("resolve", "small", "--cpu", "-o", "pylock.toml").code == 0
    lock = Path("pylock.toml")
    lock.write_text(lock.read_text().replace(digest, digest[4:]))
    for command in (["doctor"], ["install", "--dry-run"]):
        result = cli(*command, "--lock", lock, "--cpu")
        assert (result.code, "needs a sha256 hash" in result.err) == (2, True)


def test_our_own_lock(torch_site, cli):
    assert cli("resolve", "torch", *H100, "-o", "pylock.toml").code == 0
    assert faults(cli("doctor", "--lock", "pylock.toml", *H100, "--json")) == []
    assert faults(cli("doctor", "--lock", "pylock.toml", *V100, "--json")) == ["arch-unsupported"]
    assert faults(cli("doctor", "--lock", "pylock.toml", "--target", "linux-aarch64-sm+90", "--json")) == [
        "wrong-platform"
    ]


@pytest.mark.parametrize(
    ("locked_for", "checked_on", "code", "found"),
    [
        ((*H100, "--cpu"), H100, 0, [("cpu-build", "warning")]),
        ((*H100, "--cpu"), (*H100, "--cpu"), 0, []),
        (LAPTOP, H100, 1, [("cpu-build", "error")]),
        (LAPTOP, (*H100, "--cpu"), 0, []),
        (H100, LAPTOP, 0, []),
    ],
)
def test_doctor_and_install_agree_on_our_own_lock(index, cli, locked_for, checked_on, code, found):
    index.add_torch("2.10.0", "cu128", [90])
    index.add_torch("2.9.0", "cpu", [])
    assert cli("resolve", "torch", *locked_for, "-o", "pylock.toml").code == 0

    installed = cli("install", "--lock", "pylock.toml", "--dry-run", *checked_on)
    examined = cli("doctor", "--lock", "pylock.toml", "--json", *checked_on)

    assert (installed.code, examined.code) == (code, code)
    assert [(finding["code"], finding["severity"]) for finding in examined.json["findings"]] == found
    assert ("was made for the CPU" in installed.err) == (("cpu-build", "warning") in found)


@pytest.fixture
def pixi_lock(write):
    channel = "https://example.invalid/channel/linux-64"
    files = {"cpu": "pytorch-2.7.1-cpu_mkl_py312_h0_100", "gpu": "pytorch-2.7.1-cuda126_mkl_py312_h0_300"}
    lines = ["version: 6", "environments:"]
    for name, file in files.items():
        lines.append(f"  {name}: " + json.dumps({"packages": {"linux-64": [{"conda": f"{channel}/{file}.conda"}]}}))
    lines.append("packages:")
    lines += [f"- conda: {channel}/{file}.conda\n  depends:\n  - __glibc >=2.28" for file in files.values()]
    return write("pixi.lock", "\n".join(lines))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (H100, []),
        (("--target", LINUX), []),
        (("--target", f"{LINUX}-driver+470-sm+80"), ["driver-too-old"]),
        (("--target", "linux-x86_64-glibc+2.17-sm+90"), ["glibc-too-old"]),
        ((*H100, "--environment", "cpu"), ["cpu-build"]),
        (("--target", "linux-aarch64-sm+90"), ["wrong-platform"]),
    ],
)
def test_pixi_lock(pixi_lock, cli, options, expected):
    assert faults(cli("doctor", "--lock", pixi_lock, *options, "--json")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[project]", "is not a uv.lock, a pylock.toml or a pixi.lock"),
        ('version = 2\nrequires-python = ""', "has uv's lock format 2"),
        ('version = 1\nrequires-python = ""\n[[package]]\nname = "a"', "is damaged ('source' is missing)"),
        ("version: 99\nenvironments:", "has pixi's lock format 99"),
        ("environments:\n  [", "is not valid YAML"),
    ],
)
def test_a_file_that_is_no_lock(cli, write, text, message):
    result = cli("doctor", "--lock", write("some.lock", text), *H100)
    assert result.code == 2 and message in result.err
