"""The limits on the size of a world, of its dependencies, and of its record."""

from collections.abc import Iterable
from itertools import islice

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import GIB, LIMITS
from cloche.core.text import clean


def check_size(files: int, size_bytes: int, subject: str, where: str) -> None:
    if files > LIMITS.world_files:
        excess = f"{LIMITS.world_files:,} files"
    elif size_bytes > LIMITS.world_bytes:
        excess = f"{LIMITS.world_bytes / GIB:g} GiB"
    else:
        return
    message = f"{subject} more than {excess} (passed at {where or '.'})."
    advice = "Remove what the tests do not need, or have Git ignore it."
    raise Refusal(Reason.WORLD_TOO_LARGE, clean(f"{message} {advice}"))


def listed_empty(paths: Iterable[str]) -> list[str]:
    """The value of `World.empty_directories`, in which "." stands for any."""
    some = sorted(islice(paths, LIMITS.listed_empty_directories + 1))
    is_exact = len(some) <= LIMITS.listed_empty_directories and some == list(map(clean, some))
    return some if is_exact else ["."]
