"""Failures as annotations for GitHub Actions."""

from collections.abc import Iterator
from itertools import chain, zip_longest

from cloche.cli.report import verdict_name
from cloche.cli.terminal import plain
from cloche.core.failures import both_ends, grouped, is_of_command
from cloche.core.limits import LIMITS
from cloche.v1.result_pb2 import Result

OUTPUT_CHARACTERS = 3000

_MESSAGE = {ord(character): f"%{ord(character):02X}" for character in "%\r\n"}
_PROPERTY = {ord(character): f"%{ord(character):02X}" for character in "%\r\n:,"}


def annotations(result: Result) -> Iterator[str]:
    # Failures with one cause must not crowd out the others.
    rounds = zip_longest(*grouped(result.failures))
    for failure in [*filter(None, chain(*rounds))][: LIMITS.annotations]:
        output = both_ends(failure.output, OUTPUT_CHARACTERS) if is_of_command(failure) else ""
        message = "\n\n".join(filter(None, [failure.message.strip(), output.strip(), failure.hint]))
        title = failure.test or failure.file
        yield _error(message, file=failure.file, line=failure.line, col=failure.column, title=title)
    if not result.failures:
        yield _error(result.error.message or verdict_name(result.verdict), title="cloche")


def _error(message: str, **properties: object) -> str:
    pairs = [
        f"{name}={plain(str(value)).translate(_PROPERTY)}"
        for name, value in properties.items()
        if value
    ]
    return f"::error {','.join(pairs)}::{plain(message).translate(_MESSAGE)}"
