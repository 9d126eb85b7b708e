"""Named components and their typed options: what encodings, positions and tasks have in common."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Literal, TypeVar


class OptionError(ValueError):
    """A setting that cannot work. `key` is its dotted name, so that a caller can point to where it was written."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"

    def under(self, section: str) -> "OptionError":
        return type(self)(f"{section}.{self.key}", self.problem)


class UnknownName(OptionError):
    """A key or a value that is not among the choices, whatever the other settings are."""


class Unregistered(UnknownName):
    """The name of a component that no imported file has registered."""


def require(condition: bool, key: str, value: object, expected: str) -> None:
    if not condition:
        raise OptionError(key, f"must be {expected}, not {value!r}")


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: its likely spelling, and everything that would work."""
    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    guess = f"Did you mean '{close[0]}'? " if close else ""
    return f"{guess}Choose from: {', '.join(choices)}."


# Marks an option that came after runs were stored. Their records lack it, and so does any other's at its default.
OMITTED_AT_DEFAULT = {"omitted_at_default": True}
_TYPE_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "a mapping"}


def checked(key: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type. An int serves as a float and a `Literal` ignores case; nothing else converts."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union) and len(arguments) == 2 and arguments[1] is type(None):
        return None if value is None else checked(key, value, arguments[0])
    if origin is Literal:
        for choice in arguments:
            if str(choice).lower() == str(value).lower():
                return choice
        raise UnknownName(key, f"unknown value {value!r}. {suggest(str(value), map(str, arguments))}")
    kind = origin or annotation
    if kind is float and type(value) is int:
        value = float(value)
    if kind in _TYPE_WORDS:
        fits = isinstance(value, kind) and isinstance(value, bool) == (kind is bool)
        require(fits and (kind is not float or math.isfinite(value)), key, value, _TYPE_WORDS[kind])
    return value


class Component:
    """Something chosen by name. Its options are the fields of a nested class, `Options`: by default a dataclass."""

    name: ClassVar[str]
    Options: ClassVar[Any] = dataclasses.make_dataclass("Options", [], frozen=True)

    @classmethod
    def parse_options(cls, given: Mapping[str, Any]) -> Any:
        hints = typing.get_type_hints(cls.Options)
        fields = {field.name: field for field in dataclasses.fields(cls.Options)}
        for key in given:
            if key not in fields:
                hint = suggest(str(key), fields) if fields else "It takes none; remove it."
                raise OptionError(str(key), f"'{cls.name}' has no such option. {hint}")
        for key, field in fields.items():
            if key not in given and field.default is field.default_factory is dataclasses.MISSING:
                raise OptionError(key, f"'{cls.name}' needs a value for this option")
        try:
            return cls.Options(**{key: checked(key, value, hints[key]) for key, value in given.items()})
        except OptionError:
            raise
        except ValueError as error:  # of a plug-in's own check, which most likely names its option
            blamed = next((key for key in given if key in str(error)), next(iter(given or fields)))
            raise OptionError(blamed, str(error)) from None


C = TypeVar("C", bound=Component)
Registered = TypeVar("Registered", bound=type[Component])


class Registry(dict[str, type[C]]):
    """Name -> class. `find` also takes aliases, any letter case, and `-` for `_`."""

    def __init__(self, kind: str, base: type[C]) -> None:
        super().__init__()
        self.kind, self.base = kind, base
        self.aliases: dict[str, str] = {}

    def register(self, name: str, *, aliases: Iterable[str] = ()) -> Callable[[Registered], Registered]:
        """A class decorator that makes the class available as `name`."""
        if not isinstance(name, str) or not name.isidentifier() or name != name.lower():
            raise ValueError(f"register a {self.kind} under a lower-case name, as in @register_{self.kind}('my_idea')")

        def decorate(cls: Any) -> Any:
            if not issubclass(cls, self.base):
                raise TypeError(f"{cls.__name__} must be a subclass of {self.base.__name__}")
            taken = self.get(self.aliases.get(name, name))
            # Running a definition again, as a notebook does, replaces it.
            if taken and (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
                raise ValueError(f"the {self.kind} name '{name}' is taken by {taken.__qualname__}; choose another")
            cls.name = name
            self[name] = cls
            self.aliases.update(dict.fromkeys(aliases, name))
            return cls

        return decorate

    def find(self, name: str, key: str | None = None) -> type[C]:
        plain = str(name).strip().lower().replace("-", "_")
        found = self.get(self.aliases.get(plain, plain))
        if found is None:
            raise Unregistered(key or self.kind, f"unknown {self.kind} {name!r}. {suggest(plain, self)}")
        return found
