"""Every hash that is stated is verified, wherever it is stated and whether or not the file is in the cache."""

import hashlib
from pathlib import Path

import pytest

from support.wheels import make_wheel


@pytest.fixture
def wheel(tmp_path, httpserver):
    path = make_wheel(tmp_path / "wheels", "demo", "1.0")
    httpserver.expect_request(f"/{path.name}").respond_with_data(path.read_bytes())
    return path, httpserver.url_for(f"/{path.name}")


def digest(path, algorithm, right=True):
    return hashlib.new(algorithm, path.read_bytes() if right else b"").hexdigest()


@pytest.mark.parametrize("algorithm", ["md5", "sha512"])
@pytest.mark.parametrize("place", ["url", "file", "dependency", "page", "lock", "option"])
def test_a_right_hash_installs_and_then_a_wrong_one_does_not(cli, wheel, httpserver, index, place, algorithm):
    path, url = wheel

    def arguments(value):
        if place in ("url", "file"):
            return [f"demo @ {url if place == 'url' else path.as_uri()}#{algorithm}={value}"]
        if place == "dependency":
            return [make_wheel(Path(value[:8]), "parent", "1.0", requires=[f"demo @ {url}#{algorithm}={value}"])]
        if place == "page":
            link = f'<a href="{url}#sha256={digest(path, "sha256")}&{algorithm}={value}">{path.name}</a>'
            httpserver.expect_request(f"/{value}/demo/").respond_with_data(link, content_type="text/html")
            return ["demo", "--index-url", httpserver.url_for(f"/{value}")]
        if place == "option":
            Path("requirements.txt").write_text(f"demo==1.0 --hash={algorithm}:{value}")
            return ["-r", "requirements.txt", "--find-links", path.parent]
        assert cli("resolve", "--cpu", f"demo @ {url}", "-o", "pylock.toml").code == 0
        lock = Path("pylock.toml")
        lock.write_text(lock.read_text().replace("sha256 = ", f'{algorithm} = "{value}"\nsha256 = '))
        return ["--lock", lock]

    right = cli("install", "--cpu", "--prefix", "right", *arguments(digest(path, algorithm)))
    assert right.code == 0, right.err
    wrong = cli("install", "--cpu", "--prefix", "wrong", *arguments(digest(path, algorithm, right=False)))
    assert wrong.code == (1 if place == "option" else 3), wrong.err
    assert "hash" in wrong.err
    assert not list(Path().glob("wrong/**/demo*"))


@pytest.mark.parametrize("fragment", [f"sha265={'0' * 64}", "sha512=abc"])
def test_a_hash_that_cannot_be_checked_is_refused(cli, wheel, fragment):
    assert cli("resolve", "--cpu", f"demo @ {wheel[1]}#{fragment}").code == 2


def test_the_hashes_of_an_address_given_twice_are_all_verified(cli, wheel):
    assert cli("install", "--cpu", f"demo @ {wheel[1]}", f"demo @ {wheel[1]}#md5={'0' * 32}").code == 3
