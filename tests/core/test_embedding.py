"""What a program that uses the API counts on: results cross processes, and its own settings are the only ones."""

import pickle
from pathlib import Path

import pytest

from gpuresolve import api
from gpuresolve.resolver.refusal import Unsolvable
from support.conda import gpu_channel


@pytest.fixture(params=["pip", "conda"])
def volta(request, index, tmp_path_factory):
    """Settings for a V100, a request that suits it and one that does not."""
    flags = {"gpu": "V100", "driver": "580", "prefix": "env", "backend": request.param, "local": "never"}
    if request.param == "conda":
        channel = gpu_channel(tmp_path_factory.mktemp("channel"))
        settings = api.Settings.load(**flags, channel=str(channel.folder), variant_index=channel.folder / "index")
        return settings, "pytorch", ["pytorch", "cuda-version>=13"]
    index.add_torch("2.10.0", "cu128", [70, 90])
    index.add_torch("2.16.0", "cu132", [90])
    return api.Settings.load(**flags), "torch", ["torch>=2.11"]


def copied(value):
    return pickle.loads(pickle.dumps(value))


def test_results_and_refusals_pickle(volta):
    settings, suits, refused = volta
    results = [settings, api.detect(settings=settings), api.resolve(suits, settings=settings)]
    results += [api.explain(suits, settings=settings), api.install(suits, settings=settings)]
    results += [api.doctor(settings=settings), api.prefetch(suits, "bundle", settings=settings), api.scan("env")]
    results += [api.BuildContext(results[2], "image", Path("Containerfile"))]
    for result in results:
        assert copied(result) == result
    with pytest.raises(api.Refusal) as raised:
        api.resolve(refused, settings=settings)
    refusal, copy = raised.value, copied(raised.value)
    assert (type(copy), str(copy)) == (type(refusal), str(refusal))
    assert (copy.reasons, copy.ways_out) == (refusal.reasons, refusal.ways_out)


@pytest.mark.parametrize("kind", [api.GpuresolveError, api.BadInput, api.Fault, Unsolvable])
def test_every_kind_of_error_pickles(kind):
    copy = copied(kind("no", [api.Cause("code", "why")]))
    assert (type(copy), str(copy), copy.reasons[0].message) == (kind, "no", "why")


@pytest.mark.parametrize("text", ["not toml [", 'gpu = "V100"'])
def test_explicit_settings_do_not_depend_on_the_folder(volta, text):
    settings, _, refused = volta
    with pytest.raises(api.Refusal) as before:
        api.resolve(refused, settings=settings)
    Path("gpuresolve.toml").write_text(text)
    with pytest.raises(api.Refusal) as after:
        api.resolve(refused, settings=settings)
    assert after.value.ways_out == before.value.ways_out != ()
