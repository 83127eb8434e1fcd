"""The values of `--env`, which may be secrets, and the marks that stand for them in stored text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, AnyStr

from google.protobuf.message import Message

from cloche.core.limits import LIMITS

_MARK = re.compile(r"\[\$(\w+)\]")


class Env:
    """One run's variables. It prints as their names, so that no log or traceback has a value."""

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self.values = dict(sorted((values or {}).items()))
        # A runner indents and quotes the lines of a value one by one.
        self._marks = {
            line.strip(): f"[part of ${name}]"
            for name, value in self.values.items()
            for line in value.splitlines()
        }
        self._marks |= {value: f"[${name}]" for name, value in self.values.items()}
        # A short value, such as "1" or "true", is in every text.
        long = (text for text in self._marks if len(text) >= LIMITS.secret_characters)
        self._pattern = "|".join(map(re.escape, sorted(long, key=len, reverse=True)))

    def __bool__(self) -> bool:
        return bool(self.values)

    def __repr__(self) -> str:
        return f"Env({', '.join(self.values)})"

    def masked(self, text: AnyStr) -> AnyStr:
        """The text with a mark in place of each value."""
        if not self._pattern:
            return text
        if isinstance(text, str):
            return re.sub(self._pattern, lambda found: self._marks[found[0]], text)
        return re.sub(
            self._pattern.encode(), lambda found: self._marks[found[0].decode()].encode(), text
        )

    def revealed(self, text: str) -> str:
        return _MARK.sub(lambda found: self.values.get(found[1], found[0]), text)

    def mask(self, message: Message, *fields: str) -> None:
        """Masks these text fields of a message in place."""
        for holder, key, text in _texts(message, fields):
            _put(holder, key, self.masked(text))

    def scrub(self, message: Message, *fields: str) -> None:
        """As `mask`, and also where a value was cut short. That cannot be revealed again."""
        for holder, key, text in _texts(message, fields):
            text = self.masked(text)
            for name, value in self.values.items():
                secret, mark = (
                    each.encode() if isinstance(text, bytes) else each
                    for each in (value, f"[part of ${name}]")
                )
                text = _without_start(text, secret, mark)
                if secret[-LIMITS.secret_part_characters :] in text:
                    text = _without_start(text[::-1], secret[::-1], mark[::-1])[::-1]
            _put(holder, key, text)

    def reveal(self, message: Message, *fields: str) -> None:
        for holder, key, text in _texts(message, fields):
            _put(holder, key, self.revealed(text))


def _without_start(text: Any, secret: Any, mark: Any) -> Any:
    """The three are all text, or all bytes."""
    least, pieces, done = LIMITS.secret_part_characters, [], 0
    while len(secret) > least and (start := text.find(secret[:least], done)) >= 0:
        pieces.append(text[done:start])
        done, end = start + least, min(start + len(secret), len(text))
        while done < end and text[done] == secret[done - start]:
            done += 1
    return mark.join([*pieces, text[done:]])


def _texts(message: Message, fields: tuple[str, ...]) -> Iterator[tuple[Any, Any, Any]]:
    for name in fields:
        value = getattr(message, name)
        if isinstance(value, str | bytes):
            yield message, name, value
        else:
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            yield from [(value, key, text) for key, text in items]


def _put(holder: Any, key: Any, text: str | bytes) -> None:
    if isinstance(holder, Message):
        setattr(holder, key, text)
    else:
        holder[key] = text


# A script can copy a value into any of these fields of a `Group`.
GROUP_TEXTS = ("coverage_tool", "node_arguments", "runner_arguments", "variables", "command")
