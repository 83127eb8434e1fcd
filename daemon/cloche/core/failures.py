"""How the failure of a step or of a whole command differs from a test's, for those who show it."""

from cloche.v1.result_pb2 import Failure


def is_of_command(failure: Failure) -> bool:
    """Such a failure is laid to the package's manifest, and its cause is in its output."""
    return not failure.test and failure.file.rpartition("/")[2] == "package.json"


def both_ends(output: str, characters: int) -> str:
    """A compiler's first errors matter most, and its last lines count them."""
    if len(output) <= characters:
        return output
    head, tail = characters * 2 // 3, characters // 3
    return f"{output[:head]}\n… ({len(output) - head - tail} more characters) …\n{output[-tail:]}"
