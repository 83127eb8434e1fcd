"""Reads a TOML file into a dataclass, and words its mistakes: the key, the nearest match, the fix.

Profiles, config.toml and cloche.toml are all read here. pydantic is imported only once there is a
file to check, since it would add a tenth of a second to every start.
"""

import dataclasses
import difflib
import functools
import json
import operator
import tomllib
import typing
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from cloche_sandbox.limits import SETTINGS_FILE_BYTES

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails

_SHOWN_CHARACTERS = 100
# What is wanted, by pydantic's name for the error.
_KINDS = {
    "string_type": "a string, in quotes",
    "int_type": "a whole number",
    "bool_type": "true or false",
    "tuple_type": 'a list of strings, such as ["one", "two"]',
    "dict_type": "a table",
    "dataclass_type": "a table",
}


class Table:
    """The base of a dataclass that describes a TOML table. It allows no key but its fields."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}


_Table = TypeVar("_Table", bound=Table)


class Mistake(ValueError):
    """What is wrong with a file, and the fix. Whoever read the file adds its name."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{quoted(key)}: {problem}" if key else problem)


@dataclasses.dataclass(frozen=True)
class Check:
    """Annotates a field. The function returns its value, or raises ValueError with the fix."""

    function: Callable[[Any], object]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import AfterValidator

        return AfterValidator(self.function).__get_pydantic_core_schema__(source, handler)


def quoted(text: str) -> str:
    """A user's own word, made short and safe to print."""
    return f"`{_cut(repr(text)[1:-1])}`"


def suggestion(word: str, known: Collection[str]) -> str:
    lowered = {each.lower(): each for each in known}
    near = difflib.get_close_matches(word.lower()[:_SHOWN_CHARACTERS], lowered, n=1, cutoff=0.5)
    guess = f"Did you mean `{lowered[near[0]]}`? " if near else ""
    return f"{guess}Choose from: {', '.join(known)}."


def choice(word: str, known: Collection[str], what: str, key: str = "") -> str:
    if word not in known:
        raise Mistake(key, f"unknown {what} {quoted(word)}. {suggestion(word, known)}")
    return word


def one_of(known: Collection[str], what: str) -> Check:
    return Check(lambda word: choice(word, known, what))


def within(least: int, most: int | None = None) -> Check:
    def check(number: int) -> int:
        if number < least or (most is not None and number > most):
            bounds = f"above {least - 1}" if most is None else f"from {least} to {most}"
            raise ValueError(f"must be {bounds}, not {_shown(number)}.")
        return number

    return Check(check)


def _variables(table: dict[str, str]) -> dict[str, str]:
    for name, value in table.items():
        if not name or "=" in name or "\0" in name + value:
            rule = "must be a table of strings with no NUL, whose names have no `=`"
            raise ValueError(f"{rule}. Fix {quoted(name)}.")
    return table


Variables = typing.Annotated[dict[str, str], Check(_variables)]


def read_table(kind: type[_Table], data: bytes) -> _Table:
    """Raises Mistake."""
    from pydantic import ValidationError

    table = _parse(data)
    try:
        # As JSON, a table is a dataclass and a list is a tuple, with no other conversion. JSON
        # has no dates, so each becomes a fraction, which no key takes either.
        text = json.dumps(table, default=lambda _: 0.5)
        return typing.cast(
            _Table, _adapter(typing.cast(type, kind)).validate_json(text, strict=True)
        )
    except ValidationError as error:
        raise _mistake(kind, table, error.errors()[0]) from None
    except (ValueError, RecursionError):
        raise Mistake("", "it holds a value that is too large or too deeply nested.") from None


def _parse(data: bytes) -> dict[str, Any]:
    if len(data) > SETTINGS_FILE_BYTES:
        raise Mistake("", f"it is larger than {SETTINGS_FILE_BYTES >> 20} MiB. Shorten it.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Mistake("", f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise Mistake("", "it has NUL bytes, as UTF-16 does. Save the file as UTF-8.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Mistake("", f"not valid TOML: {str(error)[: 3 * _SHOWN_CHARACTERS]}.") from None


@functools.cache
def _adapter(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _mistake(kind: type, table: dict[str, Any], error: "ErrorDetails") -> Mistake:
    place = error["loc"]
    key = ".".join(each for each in place if isinstance(each, str))
    if error["type"] == "unexpected_keyword_argument":
        known = suggestion(str(place[-1]), _keys(kind, place[:-1]))
        return Mistake("", f"unknown key {quoted(key)}. {known}")
    if error["type"] == "value_error":
        return Mistake(key, str(error["ctx"]["error"]))
    if wanted := _KINDS.get(error["type"]):
        value = functools.reduce(operator.getitem, place, table)  # type: ignore[arg-type]
        each = "each item " if isinstance(place[-1], int) else ""
        return Mistake(key, f"{each}must be {wanted}, not {_shown(value)}.")
    return Mistake(key, f"{error['msg']}.")


def _keys(kind: Any, place: Sequence[int | str]) -> list[str]:
    """The keys of the table at this place."""
    for name in place:
        is_table = dataclasses.is_dataclass(kind)
        kind = typing.get_type_hints(kind)[str(name)] if is_table else typing.get_args(kind)[-1]
    return [field.name for field in dataclasses.fields(kind)]


def _shown(value: object) -> str:
    return _cut(str(value).lower() if isinstance(value, bool) else repr(value))


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
