"""What an exception after T1 means for the operation."""

import errno
import sqlite3
import traceback

import structlog

from cloche.core.errors import Fault, Reason, Refusal

log = structlog.get_logger()


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, Refusal):
        return error.reason == Reason.DISK_FULL
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL


def as_fault(error: BaseException) -> Fault:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Fault):
        return error
    if isinstance(error, Refusal):
        return Fault(error.reason, str(error))
    if is_disk_full(error):
        return Fault(Reason.DISK_FULL, "The disk filled up. Make room, and run again.")
    log.error("fault", exc_info=error)
    said = "".join(traceback.format_exception_only(error)).strip()
    return Fault("INTERNAL", f"Cloche failed: {said}. The daemon's log has more.")
