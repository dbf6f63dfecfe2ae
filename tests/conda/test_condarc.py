"""conda's configuration: where it is found, how it is merged, and what it changes."""

import os
from pathlib import Path

import pytest

from gpuresolve.fetch.conda import condarc
from gpuresolve.fetch.conda.channels import choose_channels
from gpuresolve.fetch.conda.condarc import CondaConfig, read_config
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput
from support.conda import Channel
from support.linking import write_files


@pytest.fixture(autouse=True)
def configure(channel, tmp_path, monkeypatch):
    """Writes the user's .condarc. The system's folder is ./etc."""
    monkeypatch.delenv("CONDARC")
    monkeypatch.delenv("GPURESOLVE_CHANNEL")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(condarc, "SYSTEM_FOLDERS", (str(tmp_path / "etc"),))
    return (tmp_path / ".condarc").write_text


def test_lists_and_maps_are_merged_with_the_strongest_first(configure, tmp_path, monkeypatch):
    site = "channels: [site, shared]\ncustom_channels: {a: /site, b: /site}\nchannel_priority: disabled\n"
    write_files(tmp_path, {"etc/condarc.d/site.yml": site, "active/.condarc": "channels: [own]"})
    configure("channels: [shared, $LAB]\ncustom_channels: {b: /user}\nauto_activate_base: false\n")
    for name, value in {"LAB": "lab", "CONDA_PREFIX": "active", "CONDA_CHANNEL_PRIORITY": "true"}.items():
        monkeypatch.setenv(name, value)
    config = read_config()
    assert config.channels == ("own", "shared", "lab", "site")
    assert (config.address("a"), config.address("b/label/dev")) == ("/site/a", "/user/b/label/dev")
    assert config.channel_priority == "flexible"
    monkeypatch.setenv("CONDARC", os.devnull)
    assert read_config().channels == ()


def test_a_site_can_fix_a_key_or_an_entrys_place(configure, tmp_path):
    write_files(tmp_path, {"etc/.condarc": "channel_alias: /site  #!final\nchannels:\n  - vetted  #!top\n"})
    configure("channel_alias: /mine\nchannels: [mine]")
    assert (read_config().channel_alias, read_config().channels) == ("/site", ("vetted", "mine"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("channels: conda-forge", "channels should be a list"),
        ("channels: [", "not valid YAML"),
        ("- conda-forge", "not conda's configuration"),
        ("ssl_verify: gone.pem", "there is no file gone.pem"),
        ("channel_priority: hard", "strict, flexible or disabled"),
        ("custom_channels: [a]", "`name: address`"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(configure, text, cause):
    configure(text)
    with pytest.raises(BadInput, match=rf"\.condarc.*{cause}"):
        read_config()


@pytest.mark.parametrize(
    ("listed", "config", "chosen"),
    [
        ([], {}, ["conda-forge"]),
        (["lab"], {}, ["lab", "conda-forge"]),
        (["lab", "nodefaults"], {"channels": ("site",)}, ["lab"]),
        (["lab"], {"channels": ("site", "lab")}, ["lab", "site"]),
        ([], {"channels": ("site", "defaults")}, ["site", "conda-forge"]),
        (["defaults"], {"default_channels": ("/main", "/r")}, ["/main", "/r"]),
        (["all", "nodefaults"], {"custom_multichannels": {"all": ("a", "b")}}, ["a", "b"]),
    ],
)
def test_the_default_channels_follow_a_files_own(rules, listed, config, chosen):
    assert list(choose_channels(listed, Settings(), rules, CondaConfig(**config))) == chosen


def test_the_channel_setting_comes_before_condas(rules):
    assert choose_channels([], Settings(channel=("own",)), rules, CondaConfig(channels=("site",))) == ("own",)


@pytest.mark.parametrize(
    "text",
    [
        "channels: [main]\nchannel_alias: BASE",
        "channels: [main]\ncustom_channels: {main: BASE}",
        "mirrored_channels: {conda-forge: [BASE/main]}",
        "default_channels: [BASE/main]",
    ],
)
def test_names_lead_to_the_sites_server(configure, channel, solve, text):
    configure(text.replace("BASE", channel.url.removesuffix("/main")))
    solve("zlib", "--cpu", "-o", "explicit.txt")
    assert f"{channel.url}/linux-64/zlib-1.3" in Path("explicit.txt").read_text()


def test_a_lock_is_replayed_from_the_sites_mirror(configure, channel, solve, cli):
    from rattler import Channel

    solve("zlib", "--cpu", "--channel", channel.url, "-o", "pylock.toml")
    lock = Path("pylock.toml")
    lock.write_text(lock.read_text().replace(channel.url, Channel("conda-forge").base_url.rstrip("/")))
    configure(f"mirrored_channels: {{conda-forge: ['{channel.folder.as_uri()}']}}")
    assert cli("install", "--lock", lock, "--prefix", "env", "--offline").code == 0


@pytest.mark.parametrize(
    ("priority", "spec", "version"),
    [
        ("strict", "zlib", "1.0"),
        ("flexible", "zlib", "1.0"),
        ("disabled", "zlib", "1.3"),
        ("flexible", "zlib>1", "1.3"),
    ],
)
def test_channel_priority(configure, channel, solve, tmp_path, priority, spec, version):
    first = Channel(tmp_path / "first")
    first.add("zlib", "1.0")
    configure(f"channels: [{first.publish().folder}, {channel.url}]\nchannel_priority: {priority}")
    assert solve(spec, "--cpu")["builds"]["zlib"] == version


def test_pinned_packages(configure, channel, solve):
    configure(f"channels: [{channel.url}]\npinned_packages: [numpy <2]")
    assert solve("numpy", "--cpu")["builds"]["numpy"] == "1.26.4"


def test_an_environment_by_name(configure, channel, cli, tmp_path):
    (tmp_path / "file").touch()
    configure(f"channels: [{channel.url}]\nenvs_dirs: [~/file/envs, ~/scratch/envs]")
    assert cli("install", "-n", "work", "zlib", "--cpu").code == 0
    assert (tmp_path / "scratch/envs/work/share/zlib").is_dir()
    configure("envs_dirs: [~/other, ~/scratch/envs]")
    variables = cli("env", "-n", "work", "--json", "--gpu", "V100").json["variables"]
    assert (variables["CONDA_PREFIX"], variables["CONDA_DEFAULT_ENV"]) == (f"{tmp_path}/scratch/envs/work", "work")
    for arguments in (["-n", "base"], ["-n", "../up"], ["-n", ".."], ["-n", "work", "--prefix", "env"]):
        assert cli("install", "zlib", *arguments).code == 2


def test_archspec_override(solve, tmp_path, monkeypatch):
    tuned = Channel(tmp_path / "tuned")
    tuned.add("fft", "1.0")
    tuned.add("fft", "2.0", depends=["__archspec 1.* x86_64_v3"])
    request = ("fft", "--cpu", "--channel", tuned.publish().folder)
    assert solve(*request)["builds"]["fft"] == "1.0"
    monkeypatch.setenv("CONDA_OVERRIDE_ARCHSPEC", "x86_64_v3")
    assert solve(*request)["builds"]["fft"] == "2.0"
