"""Amended sessions share their HTTP client and store, unless a setting that governs those changes."""

from pathlib import Path

import pytest

from gpuresolve.util.reporter import Reporter


def test_other_settings_keep_the_client_and_the_store(session):
    amended = session.amended(local="never", python="3.12").amended(cpu=True)
    assert amended.store is session.store
    assert amended.network is session.network
    assert (amended.settings.local, session.settings.cpu) == ("never", False)


@pytest.mark.parametrize(
    "change",
    [
        {"offline": True},
        {"proxy": "proxy.test:1"},
        {"timeout": 1234},
        {"retries": 77},
        {"cert": Path("ca.pem")},
        {"client_cert": Path("me.pem")},
        {"trusted_host": ("a.test",)},
        {"index_url": "https://me:secret@a.test/simple"},
    ],
)
def test_network_settings_make_a_new_client(session, change):
    amended = session.amended(**change)
    assert amended.network is not session.network
    assert amended.store is not session.store


def test_a_store_follows_its_folder_and_reporter(session, tmp_path):
    store, moved, quiet = session.store, session.amended(cache_dir=tmp_path / "moved"), session.amended()
    quiet.reporter = Reporter()
    assert (moved.store.folder, moved.network) == (tmp_path / "moved", session.network)
    assert quiet.store.reporter is quiet.reporter
    assert session.amended(reinstall=True).store is not store
