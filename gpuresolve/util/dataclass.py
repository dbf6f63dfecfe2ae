"""`dataclasses.dataclass`, made quick to import. Type checkers see the standard decorator.

The standard one compiles six methods for each frozen class, which for our classes took 40% of the time that a command
spends on imports. This one shares five of them between all classes, and compiles `__init__` when it is first needed.
The result is an ordinary dataclass: `fields`, `replace`, `inspect.signature`, pickling and subclassing all work.
"""

import dataclasses
from operator import attrgetter
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]

if TYPE_CHECKING:
    from dataclasses import dataclass
else:

    def dataclass(cls=None, /, **options):
        if options.get("frozen") and options.keys() <= {"frozen", "eq", "kw_only"}:
            return lambda cls: _frozen_dataclass(cls, options.get("eq", True), options.get("kw_only", False))
        return dataclasses.dataclass(cls, **options)


def _frozen_dataclass(cls: Any, eq: bool, kw_only: bool) -> Any:
    # Without a docstring, `dataclasses` writes one from the signature, which is slow.
    cls.__doc__ = cls.__doc__ or cls.__name__
    # A subclass of a frozen dataclass has to be declared frozen.
    frozen = dataclasses.is_dataclass(cls)
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, frozen=frozen, kw_only=kw_only)
    cls.__dataclass_params__.frozen = True
    fields = dataclasses.fields(cls)
    compared = attrgetter(*[field.name for field in fields if field.compare] or ["__class__"])
    hashed = attrgetter(*[field.name for field in fields if field.compare and field.hash is not False] or ["__class__"])

    def equals(self: object, other: object) -> Any:
        return compared(self) == compared(other) if other.__class__ is self.__class__ else NotImplemented

    def check_mutable(self: object, name: str) -> Any:
        """A subclass may have attributes of its own."""
        if type(self) is cls or name in cls.__dataclass_fields__:
            raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")
        return super(cls, self)

    methods = {
        "__init__": _LazyInit(cls),
        "__repr__": _repr,
        "__setattr__": lambda self, name, value: check_mutable(self, name).__setattr__(name, value),
        "__delattr__": lambda self, name: check_mutable(self, name).__delattr__(name),
    }
    if eq:
        methods |= {"__eq__": equals, "__hash__": lambda self: hash(hashed(self))}
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


class _LazyInit:
    """Replaces itself with the class's `__init__` when that is first looked up."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._cls.__init__ = init = _compile_init(self._cls)
        return init.__get__(instance, owner)


class _FromFactory:
    """The default of a parameter whose field has a `default_factory`."""

    def __repr__(self) -> str:
        return "<factory>"


def _compile_init(cls: Any) -> Any:
    fields = dataclasses.fields(cls)
    scope: dict[str, Any] = {"_set": object.__setattr__, "_from_factory": _FromFactory()}
    positional: list[str] = []
    keywords, body = ["*"], []
    for field in fields:
        name = parameter = value = field.name
        if field.default_factory is not dataclasses.MISSING:
            scope[f"_new_{name}"] = field.default_factory
            parameter, value = f"{name}=_from_factory", f"_new_{name}() if {name} is _from_factory else {name}"
        elif field.default is not dataclasses.MISSING:
            scope[f"_default_{name}"] = field.default
            parameter = f"{name}=_default_{name}"
        (keywords if field.kw_only else positional).append(parameter)
        body.append(f"_set(self, {name!r}, {value})")
    body.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    parameters = positional + keywords if len(keywords) > 1 else positional
    exec(f"def __init__(self, {', '.join(parameters)}): {'; '.join(body)}", scope)
    init = scope["__init__"]
    init.__qualname__ = f"{cls.__qualname__}.__init__"
    init.__annotations__ = {field.name: field.type for field in fields} | {"return": None}
    return init


def _repr(self: Any) -> str:
    shown = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
