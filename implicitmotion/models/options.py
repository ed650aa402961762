"""A model's constructor arguments: recording them, and writing them as JSON that names no code to run."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from typing import Any

from implicitmotion import backward, solvers

WINDOW = ("past", "future")
_TYPE = "__type__"
_SETTINGS: dict[str, type] = {
    name: kind
    for package in (solvers, backward)
    for name in package.__all__
    if isinstance(kind := getattr(package, name), type)
    and issubclass(kind, solvers.Solver | solvers.Stop | backward.Backward)
}
"""The only classes that a checkpoint can have built."""


class UnsavedError(ValueError):
    """A value was an object of the user's own, which only their code can build."""


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, also where annotations name types that were imported only for a type checker."""
    return inspect.signature(function, annotation_format=Format.STRING)


def keywords_of(cls: type, method: str) -> frozenset[str]:
    """The parameters that a method names, with its parent's if it passes `**keywords` on."""
    names: set[str] = set()
    for owner in (owner for owner in cls.__mro__ if method in vars(owner)):
        parameters = list(signature(getattr(owner, method)).parameters.values())[1:]
        names |= {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return frozenset(names)


def constructor_arguments(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `cls(*args, **kwargs)` by name, other than the skeleton and the window.

    Defaults that are plain values are included, so that a later change of default leaves saved models alone.
    """
    constructor = signature(cls.__init__)
    try:
        given = constructor.bind_partial(None, *args, **kwargs).arguments
    except TypeError:
        return {}  # The constructor is about to raise its own error.
    arguments: dict[str, Any] = {}
    for name, parameter in list(constructor.parameters.items())[1:]:
        value = given.get(name, parameter.default)
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= given.get(name, {})
        elif parameter.kind is not parameter.VAR_POSITIONAL and (
            name in given or isinstance(value, int | float | str | None)
        ):
            arguments[name] = value
    skeleton = list(constructor.parameters)[1:2]
    return {key: value for key, value in arguments.items() if key not in (*skeleton, "skeleton", *WINDOW)}


def to_json(value: Any) -> Any:
    """`value` as plain data. A dataclass is its type and fields; of any other object only the type is kept.

    >>> to_json({"gradient": backward.Neumann(3)})["gradient"]["k"]
    3
    """
    if isinstance(value, bool | str | None):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_json(item) for key, item in value.items()}
    kind = type(value)
    name = (
        kind.__name__
        if _SETTINGS.get(kind.__name__) is kind
        else f"<{getattr(value, '__name__', kind.__name__)}>"
    )
    # A subclass may fix some of its fields, as JFB does Neumann's, so only its constructor's are kept.
    saved = [field.name for field in fields(kind) if field.name != "rough"] if is_dataclass(kind) else []
    return {_TYPE: name} | {
        key: to_json(getattr(value, key)) for key in saved if key in keywords_of(kind, "__init__")
    }


def from_json(data: Any) -> Any:
    """The inverse of `to_json`, for plain data and our own solvers, gradients and stops.

    >>> from_json(to_json(solvers.Broyden(memory=4))) == solvers.Broyden(memory=4)
    True
    """
    if isinstance(data, list):
        return [from_json(item) for item in data]
    if not isinstance(data, dict):
        return data
    if _TYPE in data and data[_TYPE] not in _SETTINGS:
        raise UnsavedError(f"a {data[_TYPE]}")
    values = {key: from_json(item) for key, item in data.items() if key != _TYPE}
    return _SETTINGS[data[_TYPE]](**values) if _TYPE in data else values
