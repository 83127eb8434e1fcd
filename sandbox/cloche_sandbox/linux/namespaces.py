"""A bubblewrap sandbox, from inside its launcher: the mounts, and the step into them."""

import contextlib
import os
import resource
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from cloche_sandbox.job import SEALED, VOLUME, Change, Job, Listing, SandboxError, Volume
from cloche_sandbox.limits import DISK_BYTES_PER_FILE
from cloche_sandbox.linux import diagnosis, kernel, observer
from cloche_sandbox.linux.callers import Call, Emulator
from cloche_sandbox.linux.kernel import MS_BIND, MS_NODEV, MS_NOSUID, MS_RDONLY, MS_REC, MS_REMOUNT
from cloche_sandbox.linux.overlay import Attributes, Overlay, lift_top_layer, mount_layers
from cloche_sandbox.linux.plan import HOME, OPTIONS_FD, RUN, STAGE, WORLD_PATH
from cloche_sandbox.linux.wire import Settings, Start
from cloche_sandbox.world import apply_changes, copy_world, merged
from cloche_sandbox.written import WrittenFiles, in_copy

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_PLAIN = MS_NOSUID | MS_NODEV
_ROOT = f"{RUN}/root"
_WORLD = _ROOT + WORLD_PATH
_VOLUME = f"{RUN}/volume"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}
# This leaves room for the watchdog to see an excess, even once Node's own threads have gone.
_SPARE_PROCESSES = 16


def prepare_launcher(settings: Settings) -> Attributes:
    """Gives a launcher its own /proc, and the /dev that its sandboxes share."""
    assert settings.bubblewrap
    # Another program might run a test with no confinement.
    if diagnosis.version_lack(settings.bubblewrap):
        raise SandboxError(f"{settings.bubblewrap} cannot be used.")
    if os.getpid() != 1 or os.readlink("/proc/self/ns/mnt") == settings.daemon_namespace:
        raise SandboxError(f"{settings.bubblewrap} made no namespaces, so it is not bubblewrap")
    kernel.mount("", "/", flags=kernel.MS_SLAVE | MS_REC)
    kernel.mount("proc", "/proc", "proc", _PLAIN | kernel.MS_NOEXEC)
    kernel.mount("tmpfs", STAGE, "tmpfs", _PLAIN, "mode=755,size=64k")
    for name in ("run", "dev", "dev/shm", "dev/pts", SEALED[1:]):
        os.mkdir(f"{STAGE}/{name}")
    for name in _DEVICES:
        os.mknod(f"{STAGE}/dev/{name}")
        kernel.mount(f"/dev/{name}", f"{STAGE}/dev/{name}", flags=MS_BIND)
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"{STAGE}/dev/{name}")
    with open("/proc/self/uid_map") as users:
        real_root = os.geteuid() == 0 and users.read().split() == ["0", "0", "4294967295"]
    attributes = Attributes.on(STAGE, real_root=real_root)
    kernel.mount("", STAGE, flags=MS_REMOUNT | MS_RDONLY | _PLAIN)
    return attributes


class NamespaceCell:
    """A `Cell` made of namespaces."""

    world = WORLD_PATH
    # These are bubblewrap's monitor and its init.
    own_processes = 2

    def __init__(
        self,
        attributes: Attributes,
        settings: Settings,
        start: Start,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._settings = settings
        self._plan = plan = start.plan
        self._owner = settings.owner
        self._given_bytes = self._given_files = 0
        self._attributes = attributes
        self._overlay: Overlay | None = None
        self._is_copy = plan.world == "copy"
        self._lifts_top_layer = False
        self.emulators: dict[str, Emulator] = {}
        if plan.world == "overlay":
            if start.replay_safe and observer.is_possible(start.filters.seccomp_number):
                self.emulators = dict.fromkeys(attributes.risky_calls, self._check_overlay)
            else:
                # This job cannot start again on a copy, so the weakest overlay will not do.
                self._is_copy = attributes is Attributes.NONE
                self._lifts_top_layer = attributes is Attributes.USER
        kernel.mount("tmpfs", RUN, "tmpfs", _PLAIN, f"mode=755,{self._size(0, 64)}")
        cleanup.callback(kernel.unmount, RUN)
        for name in ("root", "work", "empty", "merged", "sealed"):
            os.mkdir(f"{RUN}/{name}")
        self._mount_root()
        kernel.mount(f"{STAGE}/dev", f"{_ROOT}/dev", flags=MS_BIND | MS_REC)
        terminals = "newinstance,ptmxmode=666,mode=620,max=64"
        kernel.mount("devpts", f"{_ROOT}/dev/pts", "devpts", MS_NOSUID, terminals)
        places = {"tmp": "/tmp", "home": HOME, "shm": "/dev/shm"}
        for name in (*places, "upper"):
            os.mkdir(f"{RUN}/{name}")
            if self._owner:
                os.chown(f"{RUN}/{name}", *self._owner)
        for name, place in (*places.items(), ("empty", WORLD_PATH)):
            kernel.mount(f"{RUN}/{name}", _ROOT + place, flags=MS_BIND)
        # The sandbox's copy of this mount is a slave, so the world that we mount later reaches it.
        kernel.mount("", _WORLD, flags=kernel.MS_SHARED)
        _bind_read_only(f"{RUN}/sealed", _ROOT + SEALED)
        kernel.mount("", _ROOT + SEALED, flags=kernel.MS_SHARED)
        options = b"".join(os.fsencode(option) + b"\0" for option in plan.options)
        self.descriptors = [_memory_file(options, cleanup)]
        self.descriptors.append(_memory_file(start.filters.confining, cleanup))

    def _size(self, used_bytes: int, used_files: int) -> str:
        allowed = self._plan.limits.disk_bytes
        files = used_files + allowed // DISK_BYTES_PER_FILE
        return f"size={used_bytes + allowed},nr_inodes={files}"

    def _mount_root(self) -> None:
        root = self._plan.root
        if not self._plan.read_only:
            _bind_read_only(root, _ROOT)
            return
        # The root is shared, so the mount points of host paths go in a layer above it.
        kernel.mount("", RUN, flags=MS_REMOUNT | _PLAIN, options=self._size(0, 1 << 20))
        for number, (place, source) in enumerate(self._plan.read_only.items()):
            if not os.path.exists(source):
                raise SandboxError(f"The profile's path {source} does not exist")
            for point in (f"{RUN}/host{number}", f"{RUN}/points{place}"):
                os.makedirs(point if os.path.isdir(source) else os.path.dirname(point), 0o755, True)
                if not os.path.exists(point):
                    os.mknod(point)
            kernel.mount(source, f"{RUN}/host{number}", flags=MS_BIND | MS_REC)
        mount_layers((f"{RUN}/points", root), _ROOT)

    @property
    def _place(self) -> str:
        return self._overlay.merged if self._overlay else f"{RUN}/upper"

    @contextlib.contextmanager
    def _giving(self, used_bytes: int = 0, used_files: int = 0) -> Iterator[None]:
        """What we write is not the program's doing, so the cap is set again afterwards."""
        kernel.mount("", RUN, flags=MS_REMOUNT | _PLAIN, options=self._size(1 << 46, 1 << 30))
        yield
        now_bytes, now_files = _disk_use()
        self._given_bytes += now_bytes - used_bytes
        self._given_files += now_files - used_files
        size = self._size(self._given_bytes, self._given_files)
        kernel.mount("", RUN, flags=MS_REMOUNT | _PLAIN, options=size)

    def open_world(self, job: Job) -> None:
        with self._giving():
            for name, source in job.sealed:
                # A remount would not reach the sandbox's copy, so it is read-only beforehand.
                os.mkdir(staged := f"{RUN}/sealed-{name}")
                os.mkdir(f"{RUN}/sealed/{name}")
                _bind_read_only(source, staged)
                kernel.mount(staged, f"{_ROOT}{SEALED}/{name}", flags=MS_BIND)
            if job.volume:
                self._open_volume(job.volume)
            if self._is_copy:
                copy_world(job, self._place, self._owner)
            else:
                layers = job.layers
                if self._lifts_top_layer:
                    layers = lift_top_layer(layers, f"{RUN}/upper", self._owner)
                self._overlay = Overlay(RUN, layers or (f"{RUN}/empty",), self._attributes)
                self._overlay.mount(job.changes, self._owner)
                if self._plan.world == "read-only":
                    kernel.mount("", self._place, flags=MS_REMOUNT | MS_RDONLY | _PLAIN)
        # Any sooner, a running program could put a link in the way of our writes.
        kernel.mount(self._place, _WORLD, flags=MS_BIND)

    def _open_volume(self, volume: Volume) -> None:
        for name in ("", "upper", "work", "merged"):
            os.mkdir(f"{_VOLUME}/{name}")
        if self._owner:
            os.chown(f"{_VOLUME}/upper", *self._owner)
        place, layers = f"{_VOLUME}/upper", (volume.source,) if volume.source else ()
        if layers and not self._is_copy and self._attributes is not Attributes.NONE:
            overlay = Overlay(_VOLUME, layers, self._attributes)
            overlay.mount((), self._owner)
            place = overlay.merged
        else:
            apply_changes(merged(layers), place, self._owner)
        os.mkdir(f"{RUN}/sealed/{os.path.basename(VOLUME)}")
        kernel.mount(place, _ROOT + VOLUME, flags=MS_BIND)

    def kept_volume(self, keep_in: str) -> Listing:
        os.makedirs(keep_in, exist_ok=True)
        most_bytes = self._plan.limits.disk_bytes
        return WrittenFiles(_ROOT + VOLUME, keep_in, most_bytes, lambda *_: False).listing()

    def change_world(self, changes: Iterable[Change]) -> None:
        with self._giving(*_disk_use()):
            apply_changes(changes, self._place, self._owner)

    def _check_overlay(self, call: Call) -> None:
        if self._overlay:
            self._overlay.check(call)

    def written_files(self, keep_in: str) -> WrittenFiles:
        most_bytes = self._plan.limits.disk_bytes
        if self._overlay:
            return self._overlay.written_files(keep_in, most_bytes)
        return in_copy(f"{RUN}/upper", keep_in, most_bytes)

    def enter(self) -> Callable[[], NoReturn]:
        path = self._settings.bubblewrap
        assert path
        # The sandbox's user may be unable to reach it by name.
        opened = os.open(path, os.O_PATH)
        argv = ["bwrap", "--args", str(OPTIONS_FD), "--", *self._plan.argv]
        return lambda: os.execve(path if os.access(path, os.X_OK) else opened, argv, {})

    def cap_processes(self, pid: int) -> None:
        """The program has its own user namespace by now, so only its own processes count."""
        cap = self._plan.limits.processes + _SPARE_PROCESSES
        user = os.geteuid()
        # The owner of a user namespace has every capability in it. Root in a container may not.
        os.seteuid(self._owner[0] if self._owner else user)
        try:
            kernel.lower_limit(pid, resource.RLIMIT_NPROC, cap)
        finally:
            os.seteuid(user)

    def disk_full(self, *, thorough: bool) -> bool:
        disk = os.statvfs(RUN)
        return disk.f_bfree == 0 or disk.f_ffree == 0

    def files_in_memory_bytes(self) -> int:
        return max(0, _disk_use()[0] - self._given_bytes)

    def ran_program(self, status: bytes) -> bool:
        # Bubblewrap reports an exit code only for a program that it managed to execute.
        return b'"exit-code"' in status


def _bind_read_only(source: str, target: str) -> None:
    kernel.mount(source, target, flags=MS_BIND)
    # Without privilege, a remount must keep the flags that it found.
    kept = os.statvfs(target).f_flag & os.ST_NOEXEC
    kernel.mount("", target, flags=MS_REMOUNT | MS_BIND | MS_RDONLY | _PLAIN | kept)


def _disk_use() -> tuple[int, int]:
    """Bytes and files."""
    disk = os.statvfs(RUN)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize, disk.f_files - disk.f_ffree


def _memory_file(content: bytes, cleanup: contextlib.ExitStack) -> int:
    descriptor = kernel.memory_file()
    cleanup.callback(os.close, descriptor)
    os.pwrite(descriptor, content, 0)
    return descriptor
