"""Whether a version is in one of npm's ranges. What follows its three numbers is not compared."""

import re
from itertools import takewhile

Version = tuple[int, ...]

_VERSION = re.compile(r"[v= ]*(\d{1,16})\.(\d{1,16})\.(\d{1,16})")
_PART = r"(?:\d{1,16}|[xX*])"
_COMPARATOR = re.compile(rf"([~^]|[<>]?=?)v?({_PART}(?:\.{_PART}){{0,2}})([-+][\w.+-]+)?")


def numbers(version: object) -> Version:
    """Empty for what is no version."""
    found = _VERSION.match(str(version))
    return tuple(map(int, found.groups())) if found else ()


def rules_out(wanted: str, version: Version) -> bool:
    """False too for what is no range, such as a tag, a path or a URL."""
    for choice in wanted.split("||"):
        words = re.sub(r"(?<=[~^<>=]) +", "", choice).split()
        if len(words) == 3 and words[1] == "-":
            words = [f">={words[0]}", f"<={words[2]}"]
        comparators = [_COMPARATOR.fullmatch(word) for word in words]
        if not all(comparators) or all(_holds(each, version) for each in comparators if each):
            return False
    return True


def _holds(comparator: re.Match[str], version: Version) -> bool:
    operator = comparator[1]
    given = tuple(map(int, takewhile(str.isdigit, comparator[2].split("."))))
    head = version[: len(given)]
    if operator in ("^", "~"):
        zeros = len(list(takewhile((0).__eq__, given)))
        fixed = 2 if operator == "~" else zeros + 1
        return head >= given and head[:fixed] == given[:fixed]
    signs = operator or "="
    return ("<" if head < given else ">" if head > given else "=") in signs
