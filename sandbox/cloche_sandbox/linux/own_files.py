"""Acts on a Landlock sandbox's own files in its place, for calls that Landlock lets be."""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Sequence

from cloche_sandbox.linux import kernel, rulesets
from cloche_sandbox.linux.callers import AT_FDCWD, INT, Call, descriptor_link

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

METADATA_CALLS = ("chmod", "fchmod", "fchmodat", "utimensat")
_AT_SYMLINK_NOFOLLOW = 0x100
_TIMES_BYTES = 32


class OwnFiles:
    """The files beneath the directories that one sandbox may write to."""

    def __init__(self, writable: Sequence[str]) -> None:
        self._prefixes = tuple(f"{place}/" for place in writable)

    @contextlib.contextmanager
    def opened(
        self, thread: int, path: bytes, directory: int = AT_FDCWD, flags: int = 0
    ) -> Iterator[str]:
        """Yields a name for the very file that it checked, so that the program cannot swap it."""
        link = descriptor_link(thread, directory)
        # Here that name would mean the launcher. The C library uses it to change a mode.
        path = re.sub(rb"^/proc/(thread-)?self/", b"/proc/%d/" % thread, path)
        descriptor = os.open(os.path.join(link, path) if path else link, os.O_PATH | flags)
        try:
            file = f"/proc/self/fd/{descriptor}"
            if not f"{os.readlink(file)}/".startswith(self._prefixes):
                raise PermissionError(errno.EPERM, "The file is not the sandbox's own.")
            yield file
        finally:
            os.close(descriptor)

    def act_confined(self, thread: int, action: Callable[[], object]) -> None:
        """For a call that must name a path as the program did, whatever is swapped on the way.

        It is made by a child that is in the thread's directory, and that Landlock confines.
        """
        if not (child := os.fork()):
            code = errno.EPERM
            try:
                os.chdir(descriptor_link(thread, AT_FDCWD))
                rulesets.confine_to(self._prefixes)
                action()
                code = 0
            except OSError as error:
                code = error.errno or errno.EINVAL
            finally:
                os._exit(code)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise OSError(code if code > 0 else errno.EINTR, "The confined call failed.")

    def change_metadata(self, call: Call) -> int:
        """Emulates the `METADATA_CALLS`."""
        arguments = call.arguments
        if call.name == "chmod":
            arguments = (AT_FDCWD, *arguments)
        elif call.name == "fchmod":
            # libuv changes a socket's own mode beside its file's. Only the file's has any effect.
            if os.readlink(descriptor_link(call.thread, arguments[0] & INT)).startswith(b"socket:"):
                return 0
            arguments = (arguments[0], 0, arguments[1], 0)
        directory, pointer, value, flags = arguments[:4]
        no_follow = call.name == "utimensat" and flags & _AT_SYMLINK_NOFOLLOW
        path = call.memory.read_path(call.thread, pointer) if pointer else b""
        with self.opened(call.thread, path, directory & INT, no_follow and os.O_NOFOLLOW) as file:
            if call.name != "utimensat":
                os.chmod(file, stat.S_IMODE(value & 0xFFFF))
            elif value:
                times = call.memory.read(call.thread, value, _TIMES_BYTES)
                kernel.set_times(file, times.ljust(_TIMES_BYTES, b"\0"))
            else:
                kernel.set_times(file, None)
        return 0
