"""What gives a warning, and what a rejection."""

import dataclasses
import re
from dataclasses import dataclass

import pytest
from packaging.version import Version

from gpuresolve.compat import incompatibilities as kinds
from gpuresolve.compat import unavailable
from gpuresolve.compat.policy import Decision, Policy, Waiver
from gpuresolve.compat.unavailable import WrongWheelTags
from gpuresolve.model.build import Runtime

CUDA_12 = Runtime("cuda", (12, 2))
NO_CODE = kinds.ArchUnsupported("sm+70")
OLD_DRIVER = kinds.DriverTooOld("CUDA 13", "580", "535", CUDA_12)
NEW_COMPILER = kinds.CompilerNewerThanDriver("the PTX that it writes", "575", "535", CUDA_12)
MEASURED_GLIBC = kinds.GlibcTooOld(Version("2.28"), Version("2.17"))
UNWAIVABLE = [
    kinds.DeclaredGlibcTooOld(Version("2.28"), Version("2.17")),
    kinds.WrongRuntime(CUDA_12, Runtime("rocm")),
    WrongWheelTags("glibc+2.17", "py3-none-manylinux_2_28_x86_64"),
]


@pytest.mark.parametrize(
    ("allow", "key", "reason", "usage", "waiver"),
    [
        ("", "torch", NO_CODE, {}, None),
        ("Torch", "torch", OLD_DRIVER, {"requested": True}, Waiver.ALLOWED),
        ("pytorch", "torch", MEASURED_GLIBC, {}, Waiver.ALLOWED),
        ("some_package", "cudnn", NO_CODE, {}, Waiver.ALLOWED),
        ("torch", "cudnn", NO_CODE, {}, None),
        ("torch", "cudnn", NO_CODE, {"required_by_allowed": True}, Waiver.INHERITED),
        ("torch", "torchvision", NO_CODE, {}, Waiver.INHERITED),
        ("", "nccl", NO_CODE, {}, Waiver.OPTIONAL),
        ("", "nccl", NO_CODE, {"requested": True}, None),
        ("", "nccl", MEASURED_GLIBC, {}, None),
        ("", "nvvm", NEW_COMPILER, {}, None),
        ("nvvm", "nvvm", NEW_COMPILER, {}, Waiver.ALLOWED),
        ("", None, NO_CODE, {"runs_on_cpu": True, "requested": True}, Waiver.RUNS_ON_CPU),
        ("", None, MEASURED_GLIBC, {"runs_on_cpu": True}, None),
        ("", "nvvm", NEW_COMPILER, {"requested": True}, None),
        ("", "cudnn", NO_CODE, {"unused": True}, Waiver.UNUSED),
    ],
)
def test_waivers(rules, allow, key, reason, usage, waiver):
    decision = Policy(rules, allow.split()).decide("Some.Package", key, [reason], **usage)
    assert (decision.is_rejected, decision.waiver) == (waiver is None, waiver)
    assert decision.incompatibilities == (reason,)
    assert len(decision.warnings("it")) == bool(waiver)


@pytest.mark.parametrize("reason", UNWAIVABLE)
def test_allow_does_not_waive_what_cannot_load(rules, reason):
    assert Policy(rules, ["torch"]).decide("torch", "torch", [NO_CODE, reason], required_by_allowed=True).is_rejected


def test_a_compatible_package_is_accepted(rules):
    assert Policy(rules, ["torch"]).decide("torch", "torch", []) == Decision()
    assert not Decision().is_rejected


def test_a_new_kind_needs_only_its_class(rules):
    @dataclass(frozen=True)
    class TooLittleMemory(kinds.Incompatibility):
        code = "too-little-memory"
        waivable = kinds.Waivable.WITH_ALLOW
        predicate_template = "need more memory"

    assert Policy(rules).decide("torch", "torch", [TooLittleMemory()]).is_rejected
    decision = Policy(rules, ["torch"]).decide("torch", "torch", [TooLittleMemory()])
    assert decision.warnings("torch 2.0") == ["torch 2.0 needs more memory; --allow lets it through"]


def test_every_kind_words_itself_from_fields_that_it_has():
    defined = [kind for module in (kinds, unavailable) for kind in vars(module).values() if isinstance(kind, type)]
    with_templates = [
        kind for kind in defined if hasattr(kind, "predicate_template") or getattr(kind, "blocker_template", "")
    ]
    assert len(with_templates) > 20
    for kind in with_templates:
        templates = " ".join([kind.blocker_template, getattr(kind, "predicate_template", ""), kind.remark_template])
        assert set(re.findall(r"\{(\w+)", templates)) <= {field.name for field in dataclasses.fields(kind)}, kind
