"""Writes to a terminal, where users' text must stay text."""

import os
import re
import sys
from typing import TextIO

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}

# These are the controls but tab and line feed, line separators, and overrides of text direction.
_ACTIVE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# GitHub's runner obeys "::" after any indentation. It and Azure's obey "##[" anywhere in a line.
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*)(?=::)|(#)(?=#(?:vso)?\[)", re.MULTILINE)


def visible(text: str) -> str:
    """`text` with each character that a terminal would act on spelt out."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def plain(text: str) -> str:
    """`text` made inert for a terminal and for a CI log."""
    return _WORKFLOW_COMMAND.sub(lambda match: f"{match[0]}\\", visible(text))


def one_line(text: str) -> str:
    return plain(text.replace("\n", "\\n"))


def is_live(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, *styles: str, stream: TextIO | None = None) -> str:
    """Colour text that is already inert. Importing rich for this would outlast a small run."""
    if os.environ.get("NO_COLOR") or not is_live(stream or sys.stdout):
        return text
    return f"\x1b[{';'.join(str(_STYLES[style]) for style in styles)}m{text}\x1b[0m"


def complain(message: str) -> None:
    prefix = paint("cloche:", "bold", "red", stream=sys.stderr)
    print(prefix, plain(message), file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(milliseconds: int) -> str:
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"
