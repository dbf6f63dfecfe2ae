"""The Python API."""

import re
from pathlib import Path

import pytest

from gpuresolve import api


@pytest.fixture
def volta(index):
    index.add_torch("2.10.0", "cu128", [70, 90])
    index.add_torch("2.16.0", "cu132", [90])
    return api.Settings.load(gpu="V100", driver="580", prefix="env")


def test_resolve_lock_install_and_examine(volta, capfd):
    plan = api.resolve("torch", lock="pylock.toml", settings=volta)
    assert [(one.name, one.version, one.variant) for one in plan.packages] == [("torch", "2.10.0", "cu128")]
    done = api.install(lock="pylock.toml", settings=volta)
    assert (done.ok, done.changed, done.prefix) == (True, True, Path("env").absolute())
    assert api.doctor(settings=volta).ok
    assert api.env(settings=volta)["TORCH_CUDA_ARCH_LIST"].startswith("7.0")
    assert capfd.readouterr() == ("", "")


def test_prefetch_and_install_from_the_bundle(volta):
    Path("wanted.txt").write_text("torch\n")
    api.prefetch(api.Inputs(files=(Path("wanted.txt"),)), "bundle", settings=volta)
    assert api.install(bundle="bundle", settings=volta).plan.packages[0].version == "2.10.0"


def test_refusal_carries_reasons_and_ways_out(volta):
    with pytest.raises(api.Refusal, match="unsupported on sm\\+70") as raised:
        api.resolve(["torch>=2.11"], settings=volta)
    assert raised.value.reasons[0].code == "arch-unsupported"
    assert raised.value.ways_out[0].summary == "use torch 2.10.0"


def test_one_string_is_one_name(volta, index):
    index.add("small", "1.0")
    Path("pyproject.toml").write_text(
        '[project]\nname = "demo"\nversion = "1"\noptional-dependencies.plots = ["small"]'
    )
    assert len(api.lock(add_targets="driver+580-sm+90", settings=volta).plans[0].targets) == 2
    synced = api.sync(extras="plots", settings=api.Settings.load(gpu="V100", driver="580", dry_run=True))
    assert [package.name for package in synced.installation.plan.packages] == ["small"]
    assert api.doctor(lock="pylock.toml", extras="plots", settings=volta).ok


def test_explain(volta):
    assert "no code for sm+70" in api.explain("torch", settings=volta).rejected[0].message


def test_reporter_hears_notes(volta):
    class Listener(api.Reporter):
        def note(self, text):
            heard.append(text)

    heard = []
    api.resolve("torch", settings=api.Settings.load(gpu="V100"), reporter=Listener())
    assert heard[0].startswith("assuming driver 580")


def test_manual_lists_every_public_name_and_setting():
    docs = Path(__file__).parents[2] / "docs"
    assert set(api.__all__) <= set(re.findall(r"\w+", (docs / "api.md").read_text()))
    assert set(vars(api.Settings())) <= set(re.findall(r"\w+", (docs / "settings.md").read_text().replace("-", "_")))


def test_an_unknown_kind_of_recipe_is_bad_input(volta):
    with pytest.raises(api.BadInput, match="containerfile or apptainer, not 'docker'"):
        api.container("torch", "image", format="docker", settings=volta)


def test_config_shows_condas_settings_only_where_they_apply(monkeypatch):
    Path("condarc").write_text("channel_priority: strict\n")
    monkeypatch.setenv("CONDARC", "condarc")
    assert "conda.channel_priority" in [setting.name for setting in api.config().settings]
    assert "conda.channel_priority" not in [setting.name for setting in api.config(settings=api.Settings()).settings]
