"""Gives a Landlock sandbox stream sockets that reach its own servers, and no other.

Landlock filters by port alone, and a default container forbids taking a descriptor from another
process. So the launcher makes each socket, and keeps a copy until it listens or connects. It binds
and connects through that copy, to an address that it has read once and checked.
"""

import contextlib
import errno
import functools
import os
import signal
import socket
import struct
import sys
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from cloche_sandbox.limits import LISTENERS, UNUSED_SOCKETS
from cloche_sandbox.linux import kernel
from cloche_sandbox.linux.callers import INT, Call, Emulator, descriptor_link
from cloche_sandbox.linux.own_files import OwnFiles
from cloche_sandbox.world import Owner

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_LOOPBACK = "lo"
_FIRST_UNPRIVILEGED_PORT = 1024
# A blocking connection to a full backlog holds up the launcher for at most this long.
_CONNECT_S = 2.0
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_NETLINK_HEADER = struct.Struct("IHHII")
_INODE_OFFSET = _NETLINK_HEADER.size + 68
_HOST_BYTES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}

Host = IPv4Address | IPv6Address


class _Unused(NamedTuple):
    copy: socket.socket
    # The program's descriptor was last seen at this link, under /proc.
    link: bytes


class Sockets:
    """The sockets of one sandbox."""

    def __init__(self, files: OwnFiles, owner: Owner) -> None:
        self._files = files
        self._owner = owner
        # Both are by the target of a descriptor's link, which holds the socket's inode number.
        self._unused: dict[bytes, _Unused] = {}
        self._listeners: set[bytes] = set()
        self.emulators: dict[str, Emulator] = {
            "socket": self._create,
            "bind": self._bind,
            "listen": self._listen,
            "connect": self._connect,
        }
        # The default would end the launcher, and the signal must only interrupt a connection.
        signal.signal(signal.SIGALRM, lambda *_: None)

    def close(self) -> None:
        for each in self._unused.values():
            each.copy.close()

    def _create(self, call: Call) -> int:
        family, kind, protocol = (each & INT for each in call.arguments[:3])
        is_stream = kind & ~(socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC) == socket.SOCK_STREAM
        is_tcp_or_unix = is_stream and protocol in (0, socket.IPPROTO_TCP)
        # Libraries that find a free port first list the interfaces, which takes this kind.
        if not is_tcp_or_unix and (family, protocol) != (socket.AF_NETLINK, socket.NETLINK_ROUTE):
            raise _error(errno.EPERM)
        if len(self._unused) >= UNUSED_SOCKETS:
            self._drop_closed()
        if len(self._unused) >= UNUSED_SOCKETS:
            raise _error(errno.EMFILE)
        with contextlib.ExitStack() as failure:
            copy = failure.enter_context(_new_socket(family, kind, protocol))
            if self._owner:
                # Only its owner may change its mode, as libuv does for a Unix socket.
                os.fchown(copy.fileno(), *self._owner)
            number = call.give(copy.fileno(), kind)
            self._unused[_identity(copy)] = _Unused(copy, descriptor_link(call.thread, number))
            failure.pop_all()
        return number

    def _drop_closed(self) -> None:
        """Our copy of a socket that the program has closed would go on holding its port."""
        for identity, each in list(self._unused.items()):
            with contextlib.suppress(OSError):
                if os.readlink(each.link) == identity:
                    continue
            self._unused.pop(identity).copy.close()

    def _operands(self, call: Call, when_used: int) -> tuple[socket.socket, bytes]:
        if not (unused := self._unused.get(_named(call))):
            raise _error(when_used)
        address = call.memory.read_socket_address(call.thread, *call.arguments[1:3])
        if int.from_bytes(address[:2], sys.byteorder) != unused.copy.family:
            raise _error(errno.EAFNOSUPPORT)
        # The program may have passed the socket on since it made it.
        link = descriptor_link(call.thread, call.arguments[0] & INT)
        self._unused[_identity(unused.copy)] = unused._replace(link=link)
        return unused.copy, address

    def _bind(self, call: Call) -> int:
        copy, address = self._operands(call, when_used=errno.EINVAL)
        if copy.family == socket.AF_NETLINK:
            with self._unused.pop(_identity(copy)).copy:
                copy.bind((0, 0))
            return 0
        if copy.family == socket.AF_UNIX:
            self._bind_to_path(copy, call.thread, _unix_path(address))
            return 0
        host, port = _host_and_port(copy.family, address)
        if not (host.is_loopback or host.is_unspecified):
            raise _error(errno.EADDRNOTAVAIL)
        if 0 < port < _FIRST_UNPRIVILEGED_PORT:
            raise _error(errno.EACCES)
        if port:
            self._drop_closed()
        copy.bind((_spelling(copy.family, host), port))
        return 0

    def _bind_to_path(self, copy: socket.socket, thread: int, path: bytes) -> None:
        parent, name = os.path.split(path)
        with self._files.opened(thread, parent) as directory:
            checked = os.path.join(os.fsencode(directory), name)
            # A socket keeps the name that it was bound by, and libuv changes its mode by that.
            # Only a name under /proc would mean something else here.
            named = checked if path.startswith(b"/proc/") else path
            self._files.act_confined(thread, lambda: copy.bind(named))
            if self._owner:
                os.lchown(checked, *self._owner)

    def _listen(self, call: Call) -> None:
        """The kernel may make this call itself, as the socket hears only the loopback device."""
        if len(self._listeners) >= LISTENERS:
            raise _error(errno.ENOBUFS)
        if (identity := _named(call)).startswith(b"socket:"):
            self._listeners.add(identity)
        if unused := self._unused.pop(identity, None):
            unused.copy.close()

    def _connect(self, call: Call) -> int:
        copy, address = self._operands(call, when_used=errno.EISCONN)
        if copy.family == socket.AF_UNIX:
            with self._files.opened(call.thread, _unix_path(address)) as file:
                return self._connect_to(copy, address[:2] + os.fsencode(file))
        host, port = _host_and_port(copy.family, address)
        if host.is_unspecified:
            host = ip_address("127.0.0.1" if host.version == 4 else "::1")
        if not host.is_loopback:
            raise _error(errno.ENETUNREACH)
        if listener_at(host, port) not in self._listeners:
            raise _error(errno.ECONNREFUSED)
        checked = bytearray(address)
        checked[_HOST_BYTES[copy.family]] = ip_address(_spelling(copy.family, host)).packed
        return self._connect_to(copy, bytes(checked))

    def _connect_to(self, copy: socket.socket, address: bytes) -> int:
        signal.setitimer(signal.ITIMER_REAL, _CONNECT_S, _CONNECT_S)
        code = kernel.connect(copy.fileno(), address)
        signal.setitimer(signal.ITIMER_REAL, 0)
        # The peer sees the connection end only once every copy is closed.
        if code in (0, errno.EINPROGRESS, errno.EINTR):
            self._unused.pop(_identity(copy)).copy.close()
        if code:
            raise _error(errno.ETIMEDOUT if code == errno.EINTR else code)
        return 0


def listener_at(host: Host, port: int) -> bytes | None:
    """Asks the kernel which socket would get a connection to this loopback address."""
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    any_state, no_cookie = INT, b"\xff" * 8
    request = struct.pack("BBxxI", family, socket.IPPROTO_TCP, any_state)
    request += struct.pack("!HH16s16s", port, 0, host.packed, host.packed)
    request += struct.pack("I", socket.if_nametoindex(_LOOPBACK)) + no_cookie
    size_bytes = _NETLINK_HEADER.size + len(request)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as diagnostics:
        header = _NETLINK_HEADER.pack(size_bytes, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
        diagnostics.send(header + request)
        reply = diagnostics.recv(4096)
    if _NETLINK_HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    return b"socket:[%d]" % struct.unpack_from("I", reply, _INODE_OFFSET)[0]


@functools.cache
def are_possible() -> bool:
    """Whether this host lets a launcher tie a socket to loopback, and find it again by its port."""
    with contextlib.suppress(OSError), _new_socket(socket.AF_INET, socket.SOCK_STREAM, 0) as trial:
        trial.bind(("127.0.0.1", 0))
        trial.listen()
        return listener_at(ip_address("127.0.0.1"), trial.getsockname()[1]) == _identity(trial)
    return False


def _new_socket(family: int, kind: int, protocol: int) -> socket.socket:
    made = socket.socket(family, kind, protocol)
    if family in _HOST_BYTES:
        # Undoing this takes a capability. With it, even a server on 0.0.0.0 hears only loopback.
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _LOOPBACK.encode())
    return made


def _identity(of: socket.socket) -> bytes:
    return b"socket:[%d]" % os.fstat(of.fileno()).st_ino


def _named(call: Call) -> bytes:
    return os.readlink(descriptor_link(call.thread, call.arguments[0] & INT))


def _unix_path(address: bytes) -> bytes:
    if not (path := address[2:].partition(b"\0")[0]):
        # Abstract names are shared with the host.
        raise _error(errno.EPERM)
    return path


def _host_and_port(family: socket.AddressFamily, address: bytes) -> tuple[Host, int]:
    if family not in _HOST_BYTES or len(address) < _HOST_BYTES[family].stop:
        raise _error(errno.EINVAL)
    host = ip_address(address[_HOST_BYTES[family]])
    return getattr(host, "ipv4_mapped", None) or host, int.from_bytes(address[2:4])


def _spelling(family: socket.AddressFamily, host: Host) -> str:
    return f"::ffff:{host}" if family == socket.AF_INET6 and host.version == 4 else str(host)


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
