"""`mirrors` holds both conda channels and vendors' wheel indexes, and neither disturbs the other."""


def test_a_channels_mirror_serves_conda_and_leaves_pip_alone(cli, solve, channel, index, monkeypatch):
    index.add("a", "1")
    monkeypatch.setenv("GPURESOLVE_CHANNEL", "conda-forge")
    monkeypatch.setenv("GPURESOLVE_MIRRORS", f"conda-forge={channel.url} bioconda={channel.url}")
    assert "python" in solve("python", "--cpu")["builds"]
    assert cli("resolve", "a", "--cpu").code == 0


def test_a_misspelt_vendor_is_still_caught(cli, index, monkeypatch):
    monkeypatch.setenv("GPURESOLVE_MIRRORS", f"pytroch={index.url}")
    result = cli("resolve", "a", "--cpu")
    assert result.code == 2 and "pytorch" in result.err


def test_the_mirror_of_pytorchs_wheels_is_not_the_channel_of_that_name(solve, index, monkeypatch, tmp_path):
    monkeypatch.setenv("GPURESOLVE_MIRRORS", f"pytorch={index.url_of('whl')}")
    (tmp_path / "environment.yml").write_text("channels: [pytorch, conda-forge]\ndependencies: [python]\n")
    assert "python" in solve("-r", "environment.yml", "--cpu")["builds"]
