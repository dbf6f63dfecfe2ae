"""The layout of the shipped rules, the stored format, the references between rules, and their documentation."""

import dataclasses
import re
import typing
from pathlib import Path

import pytest
import tomli

from gpuresolve.rules.check import rule_mistakes, sections
from gpuresolve.rules.libraries import LIBRARIES, Clause
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.references import REFERENCES
from gpuresolve.rules.source_builds import FRAMEWORKS
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import annotations

ROOT = Path(__file__).parents[2]
SAMPLE = Path(__file__).with_name("rules.format-1.toml")
TARGET = "linux-x86_64-glibc+2.28-python+3.12-driver+580-sm+90"


def test_all_that_is_known_of_a_library_is_in_its_own_file(rules):
    files_of = {}
    for file in (ROOT / "variants").rglob("*.toml"):
        for name, entries in tomli.loads(file.read_text(encoding="utf-8")).items():
            for key in entries if name != "format" else ():
                files_of.setdefault((name, key), []).append(file)
    libraries = {key: files[0] for (name, key), files in files_of.items() if name in ("library", "recipe")}
    assert all(libraries[key].name == f"{key}.toml" for key in rules[LIBRARIES])
    for (name, key), files in files_of.items():
        assert len(files) == 1, f"{name}.{key} is split between files"
        # These keys only happen to be spelt like a library's name.
        if key in libraries and name not in ("local_toolkit", "image", "projects"):
            assert files == [libraries[key]], f"{name}.{key}"


def test_a_file_that_amends_an_entry_finds_it_wherever_it_is_shipped():
    Path("site.toml").write_text(
        'built_against.torch.tools = ["ninja"]\n'
        'build_inputs.kernels.variables = ["LAB_*"]\n'
        'vendor.flash-attn.url = "https://lab.example/flash"\n'
        'mpi_binding.mpi4py.download = "openmpi"\n'
    )
    rules = Rules([Path("site.toml")])
    assert list(rule_mistakes(rules)) == []
    assert (rules[FRAMEWORKS]["torch"].tools, len(rules[FRAMEWORKS]["torch"].cxx11_abi)) == (("ninja",), 2)


def test_every_section_is_declared_in_the_rules_package():
    sources = (ROOT / "gpuresolve").rglob("*.py")
    assert {file.parent.name for file in sources if '= Section("' in file.read_text(encoding="utf-8")} == {"rules"}


def test_a_format_1_file_with_every_section_loads():
    assert tomli.loads(SAMPLE.read_text()).keys() - {"format"} == sections().keys()
    rules = Rules([SAMPLE])
    assert list(rule_mistakes(rules)) == []
    libraries = rules[LIBRARIES]
    assert (libraries["lab"].limits[0].min_sm, str(libraries["lab"].follows_loosely)) == (80, ">=2")
    assert (str(libraries["torch"].since), libraries["torch"].role) == ("2.1", "framework")


def test_references_name_real_fields():
    known = sections()
    for reference in REFERENCES:
        assert {reference.field, reference.unless} - {None} <= annotations(known[reference.section].entry).keys()


FATAL = {
    'library.vllm.follows = "troch"': "library.vllm.follows: 'troch' names no library distribution",
    'local_library.nccl.toolkit = "cdua"': "local_library.nccl.toolkit: 'cdua' names no local_toolkit",
    'local_library.nccl.needs = ["cublass"]': "local_library.nccl.needs: 'cublass' names no local_library",
    'local_toolkit.cuda.anchor = "cudrat"': "local_toolkit.cuda.anchor: 'cudrat' names no local_library",
}
HARMLESS = {
    'library.vllm.follows = "lightning"': "library.vllm.follows: 'lightning' names no library distribution",
    'library.numba.driver_jit = ["nvmv"]': "library.numba.driver_jit: 'nvmv' names no library; did you mean nvvm?",
    'conda.cudn = { packages = ["a"], source = "x" }': "conda.cudn names no library; did you mean cudnn?",
    'local_library.ncl = { source = "x" }': "local_library.ncl names no library; did you mean nccl?",
    "family.cudn.one_release = true": "family.cudn names no local_library; did you mean cudnn?",
    'jit.tritn = { variables = [], source = "x" }': "jit.tritn names no library; did you mean triton?",
    "sm.110.also = 111": "sm.110.also: 111 names no sm",
    'gfx_override.1031.runs_as = "gfx1030"': "gfx_override.1031.runs_as: 'gfx1030' names no AMD GPU",
    'vendor.pytorch.discover = "troch"': "vendor.pytorch.discover: 'troch' is not among its packages",
    'recipe.Flash_Attn.tools = ["ninja"]': "recipe.Flash_Attn is never matched; write flash-attn",
    'gpu.hopper = { names = ["H9"], source = "x" }': "gpu.hopper should be named for an architecture",
    "library.vllm.follows = [{}]": "library.vllm.follows should be text in quotes",
}


@pytest.mark.parametrize("rule", FATAL)
def test_a_reference_that_would_break_a_command_stops_it(cli, monkeypatch, rule):
    Path("site.toml").write_text(rule)
    monkeypatch.setenv("GPURESOLVE_RULES", "site.toml")
    result = cli("resolve", "numpy", "--target", TARGET)
    assert result.code == 2
    assert f"site.toml: {FATAL[rule]}; did you mean " in " ".join(result.err.split())


@pytest.mark.parametrize("rule", HARMLESS)
def test_a_harmless_mistake_loads_and_is_left_to_the_check(rule):
    Path("site.toml").write_text(rule)
    [mistake] = rule_mistakes(Rules([Path("site.toml")]))
    assert mistake.startswith(f"site.toml: {HARMLESS[rule]}")


UNREADABLE = {
    'cuda.next = { driver = "700", source = "x" }': "cuda.next should be named by its number",
    'cuda."13.0".driver = "R580"': "cuda.13.0: Invalid version: 'R580'",
    'cuda."13.0".floor = "R580"': "cuda.13.0: Invalid version: 'R580'",
    'retired_cuda.old = { branch = 300, source = "x" }': "retired_cuda.old should be named by its number",
    'rocm.seven = { source = "x" }': "rocm.seven should be named by its number",
    'sm.90a = { generation = "x", first = "cuda+12", source = "x" }': "sm.90a should be named by its number",
    'jetson_linux.R36 = { cuda = "cuda+12", sm = [87], source = "x" }': "jetson_linux.R36 should be named by its",
    'nvcc_host.cu12 = { gcc = 1, clang = 1, source = "x" }': "nvcc_host.cu12 should be named by its number",
    'clang_cuda."18.1" = { cuda = "cuda+12", source = "x" }': "clang_cuda.18.1 should be named by its number",
    'mpi.mpich.macros = ["MPICH("]': "mpi.mpich: not a regular expression",
    'recipe.mmcv.tools = ["ninja >"]': "recipe.mmcv: tools: 'ninja >' is not a requirement",
    'built_against.torch.tools = ["a b"]': "built_against.torch: tools: 'a b' is not a requirement",
    'recipe.rocm.gfx_spellings = ["{arch}"]': "recipe.rocm: gfx_spellings may hold only {gfx} and {family}",
}


@pytest.mark.parametrize("rule", UNREADABLE)
def test_a_key_or_text_that_the_code_could_not_parse_is_named(rule):
    Path("site.toml").write_text(rule)
    rules = Rules([Path("site.toml")])
    [mistake] = rule_mistakes(rules)
    assert mistake.startswith(f"site.toml: {UNREADABLE[rule]}")
    with pytest.raises(BadInput, match=re.escape(mistake)):
        rules[sections()[rule.partition(".")[0]]]


def test_index_check_lists_every_broken_reference(cli):
    Path("site.toml").write_text("\n".join(FATAL))
    result = cli("index", "check", "site.toml")
    assert (result.code, f"{len(FATAL)} mistakes" in result.err) == (2, True)


def field_names(entry, prefix=""):
    """`limits` and `limits.min_sm`, without the fields that the page explains once for all sections."""
    shared = annotations(Clause) if issubclass(entry, Clause) else ["source"]
    for name, annotation in annotations(entry).items():
        if name not in shared:
            yield prefix + name
        for item in typing.get_args(annotation):
            if dataclasses.is_dataclass(item) and not hasattr(item, "parse"):
                yield from field_names(item, f"{prefix}{name}.")


def test_the_reference_lists_exactly_the_sections_and_fields_that_exist():
    page = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    documented = {
        name: {field for cell in re.findall(r"(?m)^\|(.*?)\|", text) for field in re.findall(r"`(.+?)`", cell)}
        for name, text in re.findall(r"(?ms)^### `(\w+)`$(.*?)(?=^##|\Z)", page)
    }
    assert documented == {name: set(field_names(section.entry)) for name, section in sections().items()}
