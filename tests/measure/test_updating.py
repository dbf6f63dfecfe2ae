"""`index update`."""

import hashlib
import json
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from gpuresolve import api
from gpuresolve.rules.editions import edition_at, updates_folder, updates_in
from support.device_code import zipped

RECORDS = '{"format":1,"records":[{"version":"%s","platform":"linux-x86_64","build":{"runtime":"cuda+12.8"}}]}'


def edition(hours):
    return edition_at(datetime.now(timezone.utc) + timedelta(hours=hours))


@pytest.fixture(autouse=True)
def old_shipped_index(monkeypatch, tmp_path):
    """So that the tests hold whatever the clock says."""
    Path("shipped/meta").mkdir(parents=True)
    Path("shipped/meta/edition.json").write_text(json.dumps({"format": 1, "edition": edition(-48)}))
    for name in ("demo", "kept"):
        Path(f"shipped/{name}.json").write_text(RECORDS % "0.1")
    for module in ("gpuresolve.rules.index", "gpuresolve.commands.index.updating"):
        monkeypatch.setattr(f"{module}.shipped", lambda _: tmp_path / "shipped")


def publish(hours=0, version="1.0", root="index/", **others):
    files = {"meta/edition.json": json.dumps({"format": 1, "edition": edition(hours)}), "demo.json": RECORDS % version}
    data = zipped({root + name: text for name, text in (files | others).items()})
    Path("index.zip").write_bytes(data)
    Path("index.zip.sha256").write_text(f"{hashlib.sha256(data).hexdigest()}  index.zip\n")
    return data


def known(cli):
    listed = json.loads(cli("index", "list", "--json").out)["distributions"]
    return {entry["name"]: (entry["first"], entry["last"]) for entry in listed}


@pytest.mark.parametrize("root", ["", "index/"])
def test_a_newer_index_replaces_the_files_that_it_has(cli, root):
    publish(root=root)
    assert "is now in use" in cli("index", "update", "index.zip", "--offline").out
    assert known(cli) == {"demo": ("1.0", "1.0"), "kept": ("0.1", "0.1")}
    assert not api.update_index("index.zip").changed


def test_the_configured_address_is_used(cli, httpserver, monkeypatch):
    httpserver.expect_request("/index.zip").respond_with_data(publish())
    httpserver.expect_request("/index.zip.sha256").respond_with_data(Path("index.zip.sha256").read_text())
    monkeypatch.setenv("GPURESOLVE_INDEX_SOURCE", httpserver.url_for("/index.zip"))
    assert cli("index", "update", "--offline").code == 3
    assert json.loads(cli("index", "update", "--json").out)["changed"]
    assert known(cli)["demo"] == ("1.0", "1.0")


def test_the_hash_may_follow_the_address(cli):
    digest = hashlib.sha256(publish()).hexdigest()
    Path("index.zip.sha256").unlink()
    assert "pass --sha256" in cli("index", "update", "index.zip").err
    assert cli("index", "update", f"index.zip#sha256={digest}").code == 0


@pytest.mark.parametrize(
    ("change", "options", "code", "message"),
    [
        ({"hours": -5}, [], 2, "the index in use is newer"),
        ({"hours": 100}, [], 2, "in the future"),
        ({}, ["--sha256", "0" * 64], 3, "was expected"),
        ({}, ["--sha256", "abc"], 2, "64 hex digits"),
        ({"x.json": "{"}, [], 2, "index.zip/x.json is not valid JSON"),
        ({"x.json": '{"format":9,"records":[]}'}, [], 2, "upgrade gpuresolve"),
        ({"meta/edition.json": '{"format":1,"edition":"../x"}'}, [], 2, "edition should be a time"),
    ],
)
def test_an_older_or_damaged_index_changes_nothing(cli, change, options, code, message):
    publish(hours=-1)
    cli("index", "update", "index.zip")
    publish(version="2.0", **change)
    result = cli("index", "update", "index.zip", *options)
    assert (result.code, message in result.err) == (code, True), result.err
    assert (known(cli)["demo"], len(list(updates_folder().iterdir()))) == (("1.0", "1.0"), 1)


@pytest.mark.parametrize(("data", "message"), [(b"text", "damaged"), (zipped({"a": ""}), "not a variant index")])
def test_what_is_no_index(cli, data, message):
    Path("index.zip").write_bytes(data)
    assert message in cli("index", "update", "index.zip", "--sha256", hashlib.sha256(data).hexdigest()).err


def test_only_index_files_are_written(cli):
    publish(**{"../outside.json": "{}", "rules.toml": ""})
    cli("index", "update", "index.zip")
    assert sorted(file.name for file in updates_folder().parent.rglob("*.*")) == ["demo.json", "edition.json"]


def test_old_updates_are_removed_and_a_newer_shipped_index_wins(cli):
    for hours in (-3, -2, -1):
        publish(hours)
        cli("index", "update", "index.zip")
    assert len(updates_in(updates_folder())) == 2
    Path("shipped/meta/edition.json").write_text(json.dumps({"format": 1, "edition": edition(0)}))
    assert known(cli)["demo"] == ("0.1", "0.1")
