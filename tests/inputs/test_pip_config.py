"""What is inherited from pip's configuration."""

import os
from pathlib import Path

import pytest

from gpuresolve.model.settings import Settings
from gpuresolve.requirements import pip_config
from gpuresolve.requirements.pip_config import pip_settings
from gpuresolve.util.errors import BadInput


@pytest.fixture(autouse=True)
def places(monkeypatch, tmp_path):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.setattr(pip_config, "MACHINE_FOLDER", tmp_path / "etc")
    for name, folder in (("XDG_CONFIG_DIRS", "site"), ("XDG_CONFIG_HOME", "user"), ("HOME", "home")):
        monkeypatch.setenv(name, str(tmp_path / folder))


def test_each_file_beats_those_before_it(write, monkeypatch):
    for name in ("site/pip", "etc", "home/.pip", "user/pip", ".venv"):
        write(f"{name}/pip.conf", f"[global]\nindex-url = https://a.test/{name}")
        assert pip_settings(Settings()) == {"index_url": f"https://a.test/{name}"}
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write("named.conf", "[global]\nindex_url: https://a.test/named")))
    assert pip_settings(Settings()) == {"index_url": "https://a.test/named"}
    write("etc/pip.conf", "[install]\nindex-url = https://a.test/install")
    assert pip_settings(Settings()) == {"index_url": "https://a.test/install"}
    monkeypatch.setenv("PIP_INDEX_URL", "https://a.test/variable")
    assert pip_settings(Settings()) == {"index_url": "https://a.test/variable"}


def test_a_named_file_replaces_the_users_and_the_null_device_replaces_all(write, monkeypatch):
    write("etc/pip.conf", "[global]\nproxy = http://proxy.test")
    write("user/pip/pip.conf", "[global]\nno-index = yes")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write("named.conf", "")))
    assert pip_settings(Settings()) == {"proxy": "http://proxy.test"}
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert pip_settings(Settings()) == {}


EVERYTHING = """\ufeff[global]\r
index-url = https://me:s3cret%21@a.test/simple\r
extra-index-url =\r
    https://b.test/simple\r
    https://c.test/simple\r
find-links = /wheels\r
cert = ~/ca.pem\r
trusted-host = b.test\r
constraint = /pins.txt\r
[download]\r
no-index = true\r
"""


def test_index_settings_are_inherited_and_noted_without_credentials(write, heard, tmp_path):
    file = write(tmp_path / "user/pip/pip.conf", EVERYTHING)
    assert pip_settings(Settings(find_links=("own",)), heard) == {
        "index_url": "https://me:s3cret%21@a.test/simple",
        "extra_index_url": ("https://b.test/simple", "https://c.test/simple"),
        "find_links": ("own", "/wheels"),
        "cert": tmp_path / "home/ca.pem",
        "trusted_host": ("b.test",),
    }
    assert heard.lines[0] == f"using pip's index-url https://a.test/simple (from {file})"
    assert len(heard.lines) == 3


@pytest.mark.parametrize("own", [{"index_url": "https://own.test"}, {"no_index": True}])
def test_an_index_of_our_own_leaves_only_the_connection_settings(write, heard, own):
    write("user/pip/pip.conf", EVERYTHING)
    assert pip_settings(Settings(**own), heard).keys() == {"cert", "trusted_host"}
    assert pip_settings(Settings(cert=Path("own.pem"), **own)).keys() == {"trusted_host"}
    assert heard.lines == []


@pytest.mark.parametrize("line", ["\nindex-url = 'https://a.test'", "\rindex-url=https://a.test  # ours"])
def test_quotes_comments_and_line_ends(write, line):
    write("user/pip/pip.conf", f"[global]{line}")
    assert pip_settings(Settings()) == {"index_url": "https://a.test"}


def test_an_empty_variable_is_unset(write, monkeypatch):
    write("user/pip/pip.conf", "[global]\nfind-links = /wheels")
    monkeypatch.setenv("PIP_FIND_LINKS", "")
    assert pip_settings(Settings()) == {"find_links": ("/wheels",)}


@pytest.mark.parametrize("content", ["\nindex-url = https://me:s3cret@a.test", "[global]\ns3cret"])
def test_a_broken_file_is_named_and_not_quoted(write, content):
    write("user/pip/pip.conf", content)
    with pytest.raises(BadInput, match=r"pip\.conf:2: ") as caught:
        pip_settings(Settings())
    assert "s3cret" not in str(caught.value)
