"""Our quick `dataclass` must behave as the standard one does, so each test runs with both."""

import copy
import dataclasses
import inspect

import pytest

from gpuresolve.util import dataclass as quick

pytestmark = pytest.mark.parametrize("dataclass", [dataclasses.dataclass, quick.dataclass], ids=["standard", "quick"])


def wheel_class(dataclass):
    @dataclass(frozen=True)
    class Wheel:
        name: str
        size: int = 0
        tags: tuple = dataclasses.field(default_factory=tuple)
        url: str = dataclasses.field(default="", compare=False, repr=False)

        def __post_init__(self):
            if self.size < 0:
                raise ValueError("negative size")

    return Wheel


def test_values_are_compared_hashed_and_shown_by_their_fields(dataclass):
    Wheel = wheel_class(dataclass)
    assert {Wheel("a", url="x"), Wheel("a", 0, (), "y"), Wheel("a", 1)} == {Wheel("a"), Wheel("a", size=1)}
    assert Wheel("a") != wheel_class(dataclass)("a")
    assert repr(Wheel("a", url="x")).endswith(".Wheel(name='a', size=0, tags=())")
    assert dataclasses.replace(Wheel("a"), size=2) == copy.deepcopy(Wheel("a", 2))


def test_the_signature_is_there_before_the_first_instance(dataclass):
    assert str(inspect.signature(wheel_class(dataclass))) == (
        "(name: str, size: int = 0, tags: tuple = <factory>, url: str = '') -> None"
    )


def test_mistakes_are_refused(dataclass):
    Wheel = wheel_class(dataclass)
    with pytest.raises(ValueError, match="negative size"):
        Wheel("a", -1)
    with pytest.raises(TypeError, match=r"Wheel.__init__.*name"):
        Wheel()
    with pytest.raises(dataclasses.FrozenInstanceError):
        Wheel("a").size = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        del Wheel("a").size


@pytest.mark.parametrize("base_dataclass", [dataclasses.dataclass, quick.dataclass])
def test_a_subclass_adds_fields_and_keeps_its_own_methods(dataclass, base_dataclass):
    Wheel = wheel_class(base_dataclass)

    @dataclass(frozen=True, kw_only=True)
    class Variant(Wheel):
        label: str

        def __hash__(self):
            return 7

    assert dataclasses.astuple(Variant("a", 1, label="cu12")) == ("a", 1, (), "", "cu12")
    assert hash(Variant("a", label="cu12")) == 7
    assert dataclasses.astuple(Wheel("b")) == ("b", 0, (), "")


def test_a_field_can_be_compared_and_not_hashed(dataclass):
    @dataclass(frozen=True)
    class Environment:
        variables: dict = dataclasses.field(hash=False)

    assert len({Environment({"A": "1"}), Environment({"A": "1"}), Environment({})}) == 2


def test_without_eq_values_are_compared_by_identity(dataclass):
    @dataclass(frozen=True, eq=False)
    class Candidate:
        name: str

    assert len({Candidate("a"), Candidate("a")}) == 2


def test_a_plain_subclass_may_set_attributes_of_its_own(dataclass):
    class LabelledWheel(wheel_class(dataclass)):
        pass

    wheel = LabelledWheel("a")
    wheel.label = "cu12"
    assert wheel.label == "cu12"
    del wheel.label
    with pytest.raises(dataclasses.FrozenInstanceError):
        wheel.size = 1
