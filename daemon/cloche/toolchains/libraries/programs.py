"""Reads a program or a library, of any format, once for each version of its file."""

import functools
import os
import stat
from collections.abc import Callable
from typing import TypeVar

from cloche.core.limits import LIMITS

_Parsed = TypeVar("_Parsed")


class UnusableProgram(Exception):
    """Its message completes a sentence that starts with the program's path."""


def parser(parse: Callable[[str], _Parsed]) -> Callable[[str], _Parsed]:
    cached = functools.lru_cache(1024)(lambda path, _stamp: parse(path))

    def read(path: str) -> _Parsed:
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise UnusableProgram("is not a file")
            if status.st_size > LIMITS.program_bytes:
                raise UnusableProgram(f"is larger than {LIMITS.program_bytes} bytes")
            stamp = status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns
            return cached(path, stamp)
        except OSError as error:
            raise UnusableProgram(f"cannot be read ({error.strerror})") from None

    return read
