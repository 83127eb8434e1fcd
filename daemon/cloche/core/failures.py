"""What those who show failures must know: which are a command's, and which have one cause."""

import re
from collections.abc import Iterable

from cloche.v1.result_pb2 import Failure

# Node and jest end this error with the modules that led to it, of which the test file is the last.
_REQUIRE_STACK = re.compile(r"\n\s*Require stack:.*", re.DOTALL)


def is_of_command(failure: Failure) -> bool:
    """Such a failure is laid to the package's manifest, and its cause is in its output."""
    return not failure.test and failure.file.rpartition("/")[2] == "package.json"


def both_ends(output: str, characters: int) -> str:
    """A compiler's first errors matter most, and its last lines count them."""
    if len(output) <= characters:
        return output
    head, tail = characters * 2 // 3, characters // 3
    return f"{output[:head]}\n… ({len(output) - head - tail} more characters) …\n{output[-tail:]}"


def grouped(failures: Iterable[Failure]) -> list[list[Failure]]:
    """Failures with one cause, such as a module that many files cannot load, come together."""
    groups: dict[object, list[Failure]] = {}
    for number, failure in enumerate(failures):
        groups.setdefault(_cause(failure) or number, []).append(failure)
    return list(groups.values())


def _cause(failure: Failure) -> tuple[str, ...] | None:
    """A test's failure has one only where it was thrown outside the test's own file."""
    origin = failure.stack.partition("\n")[0]
    is_own = failure.test and (not origin or failure.file in origin)
    if is_own or is_of_command(failure):
        return None
    message = _REQUIRE_STACK.sub("", failure.message).replace(failure.file, "")
    return message, failure.expected, failure.actual, origin if failure.test else ""
