"""`index build --backend conda`."""

from pathlib import Path

from gpuresolve.rules.index import read_records
from support.conda import Channel
from support.device_code import cuda_library


def test_a_sites_package_is_measured_and_then_judged(cli, solve, tmp_path, monkeypatch):
    channel = Channel(tmp_path / "site")
    for version in range(1, 8):
        library = cuda_library("70 80" if version < 3 else "80")
        channel.add("solver", str(version), depends=["cuda-version >=12,<13"], files={"lib/libsolver.so": library})
    channel.add("cuda-version", "12.8", subdir="noarch")
    monkeypatch.setenv("GPURESOLVE_CHANNEL", str(channel.publish().folder))
    assert solve("solver", "--gpu", "V100")["builds"]["solver"] == "7 cu12"

    assert cli("index", "build", "--backend", "conda", "solver", "-o", "measured").code == 0
    records = read_records(Path("measured/conda/solver.json"))
    assert [record.build.sass for record in records] == [("70", "80")] * 2 + [("80",)] * 5
    assert [str(record.version) for record in records if record.build.origin == "inferred"] == ["5", "6"]
    monkeypatch.setenv("GPURESOLVE_VARIANT_INDEX", "measured")
    assert solve("solver", "--gpu", "V100")["builds"]["solver"] == "2 cu12"

    channel.add("solver", "8", depends=["cuda-version >=12,<13"])
    channel.publish()
    plan = solve("solver", "--gpu", "A100")
    assert plan["notes"] == ["solver 8 was never measured; its GPU support is inferred from 7"]
