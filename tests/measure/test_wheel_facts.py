"""What is worked out from the libraries of a wheel that has no rule."""

from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.model.build import Runtime
from support import device_code as made
from support.linking import library, write_files

CHECK_FAIL = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
EMPTY = "_ZN2at5emptyEv"


def kernels(path, sass="80 90", ptx="", toolkit="12.8", **traits):
    return library(path, fatbin=made.fatbin(sass, ptx, toolkit), **traits)


@pytest.fixture
def facts_of(session):
    def inspect(files, name="demo"):
        write_files(Path("wheel"), files)
        places = {path: Path("wheel", path) for path in files}
        return session.inspector().of_unpacked(name, Version("1.0"), "linux-x86_64", places).facts

    return inspect


def test_cublas_opened_by_name_is_required_and_nccl_is_not(facts_of):
    facts = facts_of(kernels("d/libd.so", opens=["libcublas.so.12", "libnccl.so.2", "libcuda.so.1", "libz.so.1"]))
    assert (str(facts.build.runtime), facts.build.sass) == ("cuda+12.8", ("80", "90"))
    assert facts.linkage.opens == ("libcublas.so.12", "libcuda.so.1", "libnccl.so.2")
    assert (facts.linkage.links, facts.linkage.requires) == ((), ("libcublas.so.12",))


@pytest.mark.parametrize("name", ["libcufft.so.%d", "libcufft.so.", "libcufft.so.{}"])
def test_a_name_built_from_parts_is_completed_for_the_runtime(facts_of, name):
    assert facts_of(kernels("d/libd.so", opens=[name])).linkage.requires == ("libcufft.so.11",)


def test_of_several_versions_tried_only_its_own_is_required(facts_of):
    facts = facts_of(kernels("d/libd.so", opens=["libcublas.so.11", "libcublas.so.12", "libcublas.so"]))
    assert facts.linkage.requires == ("libcublas.so.12",)


def test_a_binding_that_only_opens_libraries_needs_no_gpu(facts_of):
    facts = facts_of(library("d/binding.so", opens=["libcuda.so.1", "libcublas.so.12", "libnvidia-ml.so.1"]))
    assert (facts.has_gpu_code, facts.linkage.requires) == (False, ())


def test_a_linked_library_fixes_the_major_without_any_kernel(facts_of):
    facts = facts_of(library("d/libd.so", needs=["libcufft.so.12", "libcuda.so.1", "libcurl.so.4"]))
    assert (str(facts.build.runtime), facts.linkage.requires) == ("cuda+13", ("libcufft.so.12",))
    assert facts.linkage.links == ("libcuda.so.1", "libcufft.so.12")


def test_a_renamed_copy_needs_only_the_driver_and_its_kernels_do_not_count(facts_of):
    copy = "libcublas-5a077122.so.12.0.107"
    facts = facts_of(kernels("d/libd.so", needs=[copy]) | kernels(f"d.libs/{copy}", "50"))
    assert (facts.linkage.requires, facts.linkage.supplies, facts.linkage.bundles) == ((), (), (copy,))
    assert facts.build.sass == ("80", "90")


def test_a_copy_of_cudnns_front_still_requires_cudnn(facts_of):
    copy = "libcudnn-74a4c495.so.9.1.0"
    facts = facts_of(kernels("d/libd.so", needs=[copy]) | library(f"d.libs/{copy}"))
    assert facts.linkage.requires == ("libcudnn.so.9",)


def test_an_add_on_counts_only_where_the_kernels_link_it(facts_of):
    files = kernels("d/core.so", needs=["libcudnn.so.9"]) | library("d/a.so", needs=["libnccl.so.2", "libcurand.so.10"])
    assert facts_of(files).linkage.requires == ("libcudnn.so.9", "libcurand.so.10")


def test_a_vendors_wheel_supplies_its_soname(facts_of):
    files = kernels("lib/libnvcomp.so.6") | library("lib/libnvcomp_cpu.so.6")
    facts = facts_of(files, "nvidia-libnvcomp-cu12")
    assert (facts.linkage.supplies, facts.build.sass) == (("libnvcomp.so.6",), ("80", "90"))


def test_a_narrower_module_is_named_and_rules_out_no_gpu(facts_of):
    facts = facts_of(kernels("d/gemm.so", "75 80 90") | kernels("d/flash.so", "80 90") | kernels("d/hopper.so", "90a"))
    assert facts.build.sass == ("75", "80", "90")
    assert [(module.path, module.sass) for module in facts.linkage.narrower_modules] == [("d/flash.so", ("80", "90"))]


def test_a_small_helper_neither_widens_nor_narrows_the_coverage(facts_of):
    facts = facts_of(kernels("d/main.so", "70:20 80:20") | kernels("d/helper.so", "52", "52"))
    assert (facts.build.sass, facts.build.ptx, facts.linkage.narrower_modules) == (("70", "80"), (), ())


def test_templates_and_loose_kernels_set_no_limit(facts_of):
    facts = facts_of({"d/k.ptx": ".target sm_52", "d/k.cubin": made.cubin(90)})
    assert (str(facts.build.runtime), facts.build.sass, facts.linkage.is_plugin) == ("cuda", (), True)


def test_kernels_among_the_tests_are_no_gpu_code(facts_of):
    assert not facts_of({"d/tests/k.cubin": made.cubin(90)}).has_gpu_code


@pytest.mark.parametrize(("needs", "is_plugin"), [([], True), (["libd_cuda.so"], False)])
def test_a_plugin_is_what_no_python_module_links(facts_of, needs, is_plugin):
    files = kernels("d/libd_cuda.so") | library("d/_d.so", defines=["PyInit__d"], needs=needs)
    assert facts_of(files).linkage.is_plugin == is_plugin


@pytest.mark.parametrize(
    ("runtime", "expected"),
    [
        ("cuda+11.8", ("cuda+11.8", ("60",), ("libcudart.so.11.0",))),
        ("cuda+12.6", ("cuda+12.4", ("70",), ("libcudart.so.12",))),
        ("cuda+12.1", ("cuda+12.4", ("70",), ("libcudart.so.12",))),
        ("cuda+12", ("cuda+12.8", ("120",), ("libcudart.so.12",))),
        ("cuda+13.0", None),
        ("cpu", ("None", (), ())),
    ],
)
def test_one_library_for_each_release_is_judged_by_the_one_that_loads(facts_of, runtime, expected):
    files = library("d/libd_cpu.so") | kernels("d/libd_cuda118.so", "60", toolkit="11.8", needs=["libcudart.so.11.0"])
    files |= kernels("d/libd_cuda124.so", "70", toolkit="12.4", needs=["libcudart.so.12"])
    files |= kernels("d/libd_cuda128.so", "120", needs=["libcudart.so.12"])
    facts = facts_of(files)
    chosen = facts.for_runtime(Runtime.parse(runtime))
    assert (chosen and (str(chosen.build.runtime), chosen.build.sass, chosen.linkage.requires)) == expected
    assert (facts.has_gpu_code, facts.build.runtime, facts.linkage.is_plugin) == (True, None, True)


def test_torch_symbols_leave_out_what_the_wheel_defines_itself(facts_of):
    own = "_ZN2at6native4mineEv"
    facts = facts_of(kernels("d/_C.so", uses=[CHECK_FAIL, own, "malloc"]) | library("d/libd.so", defines=[own]))
    assert (facts.linkage.torch_symbols, facts.linkage.torch_is_optional) == ((CHECK_FAIL,), False)


def test_libraries_for_several_torch_releases_need_only_what_they_share(facts_of):
    files = library("d/lib_torch_2.1.so", uses=[CHECK_FAIL, EMPTY]) | library("d/lib_torch_2.2.so", uses=[EMPTY])
    assert facts_of(files).linkage.torch_symbols == (EMPTY,)


def test_torch_is_optional_where_only_a_bridge_imports_it(facts_of):
    assert facts_of(kernels("d/core.so") | library("d/bridge.so", uses=[EMPTY])).linkage.torch_is_optional


def test_a_gpu_module_with_a_cpu_twin_is_a_plugin_and_its_torch_operators_are_optional(facts_of):
    files = kernels("d/cuda/bind.so", "80:9", defines=["PyInit_bind"]) | library(
        "d/cpu/bind.so", defines=["PyInit_bind"]
    )
    linkage = facts_of(files | kernels("d/cuda/torch_ops.so", "80:3", uses=[EMPTY])).linkage
    assert (linkage.is_plugin, linkage.torch_is_optional) == (True, True)
