"""Compiles the seccomp filters: one that reports path calls, and one that refuses calls."""

import errno
import functools
import os
import socket
import sys
from typing import Any

from cloche_sandbox.job import SandboxError
from cloche_sandbox.linux import kernel
from cloche_sandbox.linux.calls import ADDRESS_CALLS, PATH_CALLS, Filters, refusal_above

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

# Since number 424 all architectures share their numbers. Later calls than this one are unknown
# to us, and some take paths; programs fall back to older ones.
_LAST_KNOWN_CALL = 451
# Their paths or flags cannot be seen, and callers fall back. Killing on io_uring would kill Node.
_ABSENT = "io_uring_setup io_uring_enter io_uring_register openat2 clone3 name_to_handle_at uselib"
_FORBIDDEN = (
    "acct add_key bpf chroot delete_module fanotify_init fanotify_mark finit_module fsconfig "
    "fsmount fsopen fspick init_module ioperm iopl kcmp kexec_file_load kexec_load keyctl "
    "modify_ldt mount mount_setattr move_mount open_by_handle_at open_tree perf_event_open "
    "pidfd_getfd pivot_root process_vm_readv process_vm_writev ptrace quotactl quotactl_fd reboot "
    "request_key setns swapoff swapon syslog umount2 unshare userfaultfd"
)
# Without namespaces these reach the host's objects, and Landlock does not cover them.
_FORBIDDEN_WITHOUT_NAMESPACES = (
    "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open "
    "mq_unlink setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr utime utimes "
    "futimesat chown lchown fchown fchownat ioprio_set migrate_pages move_pages"
)
_ONLY_ON_ITSELF = "prlimit64 sched_setaffinity sched_setparam sched_setscheduler sched_setattr"
_CLONE_THREAD, _CLONE_NEWUSER = 0x10000, 0x10000000
_TIOCSTI, _TIOCLINUX, _FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x5412, 0x541C, 0x40086602, 0x401C5820
_MSG_FASTOPEN, _TCP_FASTOPEN_CONNECT = 0x20000000, 30
_NEW_LISTENER = 1 << 3
_INT = 0xFFFFFFFF


@functools.cache
def filters(*, namespaces: bool, network: str, child_processes: bool) -> Filters:
    try:
        import pyseccomp as seccomp
    except (ImportError, OSError, RuntimeError) as error:
        raise SandboxError(f"libseccomp is missing ({error}). Install libseccomp2.") from None

    def number(name: str) -> int:
        return int(seccomp.resolve_syscall(seccomp.Arch.NATIVE, name))

    def add(target: Any, action: int, names: str, *conditions: Any) -> None:
        # An architecture lacks some of the calls.
        for name in names.split():
            if number(name) >= 0:
                target.add_rule(action, name, *conditions)

    def masked(argument: int, mask: int, value: int) -> Any:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    observing = seccomp.SyscallFilter(seccomp.ALLOW)
    reported = [*PATH_CALLS, "bind", "connect", *(() if namespaces else ("fchmod",))]
    # The launcher makes such a sandbox's sockets, as sockets.py describes.
    brokered = network == "loopback" and not namespaces
    if brokered:
        reported += "socket", "listen"
    add(observing, seccomp.NOTIFY, " ".join(reported))
    add(observing, seccomp.NOTIFY, "sendto", seccomp.Arg(ADDRESS_CALLS["sendto"], seccomp.NE, 0))

    confining = seccomp.SyscallFilter(seccomp.ALLOW)
    confining.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    refuse = functools.partial(add, confining, seccomp.ERRNO(errno.EPERM))
    add(confining, seccomp.ERRNO(errno.ENOSYS), _ABSENT)
    refuse(_FORBIDDEN)
    # Once its launcher had gone, a program could answer its own reported calls.
    refuse("seccomp", masked(1, _NEW_LISTENER, _NEW_LISTENER))
    # Only root can drop its other groups, so programs are told that they have none.
    add(confining, seccomp.ERRNO(0), "getgroups")
    refuse("clone", masked(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    for request in (_TIOCSTI, _TIOCLINUX, _FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR):
        refuse("ioctl", masked(1, _INT, request))
    if not child_processes:
        # Node reports EACCES as a failed spawn; most other codes make it throw.
        add(confining, seccomp.ERRNO(errno.EACCES), "fork vfork")
        no_thread = masked(0, _CLONE_THREAD | _CLONE_NEWUSER, 0)
        add(confining, seccomp.ERRNO(errno.EACCES), "clone", no_thread)

    families = {socket.AF_UNIX, socket.AF_NETLINK} if namespaces or brokered else set()
    if network != "none":
        families |= {socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    for family in set(range(socket.AF_NETLINK + 1)) - families:
        refuse("socket", masked(0, _INT, family))
    refuse("socket", seccomp.Arg(0, seccomp.GT, socket.AF_NETLINK))
    if brokered:
        # Fast Open connects without `connect`, and a shared port would take a host server's calls.
        refuse("sendto sendmmsg", masked(3, _MSG_FASTOPEN, _MSG_FASTOPEN))
        refuse("sendmsg", masked(2, _MSG_FASTOPEN, _MSG_FASTOPEN))
        options = {
            socket.IPPROTO_TCP: _TCP_FASTOPEN_CONNECT,
            socket.SOL_SOCKET: socket.SO_REUSEPORT,
        }
        for level, option in options.items():
            refuse("setsockopt", masked(1, _INT, level), masked(2, _INT, option))
    if socket.AF_NETLINK in families:
        other_protocol = seccomp.Arg(2, seccomp.NE, socket.NETLINK_ROUTE)
        refuse("socket", masked(0, _INT, socket.AF_NETLINK), other_protocol)
    refuse("socketpair", seccomp.Arg(0, seccomp.NE, socket.AF_UNIX))
    if not namespaces:
        refuse(_FORBIDDEN_WITHOUT_NAMESPACES)
        refuse(_ONLY_ON_ITSELF, seccomp.Arg(0, seccomp.NE, 0))
        refuse("setpriority", seccomp.Arg(0, seccomp.NE, os.PRIO_PROCESS))
        refuse("setpriority", seccomp.Arg(1, seccomp.NE, 0))
        # A datagram socket can send to any address, even as one of a pair.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            refuse("socketpair", masked(1, 0xF, kind))

    names = {number(name): name for name in (*reported, "sendto") if number(name) >= 0}
    confined = refusal_above(_LAST_KNOWN_CALL) + _export(confining)
    return Filters(number("seccomp"), _export(observing), confined, names)


def _export(rules: Any) -> bytes:
    with open(kernel.memory_file(), "w+b", buffering=0) as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.readall()
