"""The Seatbelt policy and the command for one sandbox. No path ever becomes policy text."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from cloche_sandbox.copied.backend import MESSAGE, placed
from cloche_sandbox.job import MESSAGE_FD, REPORT_FD, ROOT, WORLD, Boot
from cloche_sandbox.profile import Profile

GREETING = "confined;"
# A child can be handed only three descriptors by number, so a confined shell moves them.
_ENTER = f'printf "{GREETING}" >&2; exec "$@" {REPORT_FD}>&2 2>&1 {MESSAGE_FD}<&0 </dev/null'
_F_MAKECOMPRESSED, _F_TRANSFEREXTENTS = 80, 110

# The system's programs and libraries are on a sealed volume. /System as a whole is not:
# /System/Volumes/Data holds every user's files. `fs.watch` needs the FSEvents service.
_BASE = """\
(version 1)
(deny default)
(allow signal (target same-sandbox))
(deny process-info*)
(allow process-info* (target same-sandbox))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.maxfilesperproc"
    "kern.secure_kernel" "kern.usrstack64" "kern.version" "sysctl.proc_translated" "vm.loadavg"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.FSEvents"))
(allow file-read* file-map-executable process-exec (subpath "/bin") (subpath "/usr/bin"))
(allow file-read* file-map-executable
  (subpath "/usr/lib") (subpath "/System/Library")
  (subpath "/System/Cryptexes") (subpath "/System/Volumes/Preboot/Cryptexes"))
(allow file-read*
  (literal "/") (subpath "/usr/share") (subpath "/private/var/db/timezone")
  (literal "/private/var/select/sh") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-read-metadata (literal "/dev") (literal "/etc") (literal "/tmp") (literal "/var"))
(allow system-socket (socket-domain AF_UNIX))"""
_HOST_NETWORK = """\
(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow file-read* (literal "/private/etc/hosts") (literal "/private/var/run/resolv.conf"))
(allow sysctl-read (sysctl-name-prefix "net.routetable."))"""


@dataclass(frozen=True)
class SeatbeltPlan:
    """Everything that sandbox-exec is given for one sandbox."""

    policy: str
    parameters: dict[str, str]
    env: dict[str, str]
    argv: tuple[str, ...]
    directory: str

    def arguments(self) -> list[str]:
        """The variables come last, so that none reaches an unconfined process."""
        defined = (f"-D{name}={path}" for name, path in self.parameters.items())
        variables = (f"{name}={value}" for name, value in self.env.items())
        enter = ("/bin/bash", "-c", _ENTER, "cloche", "/usr/bin/env", "-i", "--")
        return ["-p", self.policy, *defined, *enter, *variables, *self.argv]


def seatbelt_plan(profile: Profile, boot: Boot, private: str) -> SeatbeltPlan:
    """Seatbelt matches real paths, so none of those given may hold a link."""
    world, home, tmp = (f"{private}/{name}" for name in ("world", "home", "tmp"))
    rules, parameters = [_BASE], dict[str, str]()

    def allow(operations: str, match: str, **paths: str) -> None:
        parameters.update(paths)
        # A rule with no filter would allow everything.
        rules.extend(f'(allow {operations} ({match} (param "{name}")))' for name in paths)

    own = {"WORLD": world, "HOME": home, "TMP": tmp}
    shown = {f"READ_ONLY_{number}": path for number, path in enumerate(profile.read_only)}
    allow("file-read* file-map-executable process-exec", "subpath", ROOT=boot.root, **own, **shown)
    allow("file-read*", "literal", MESSAGE=f"{private}/{MESSAGE}")
    # Resolving a path examines each directory on the way.
    above = {str(each) for path in parameters.values() for each in PurePosixPath(path).parents}
    allow("file-read-metadata", "literal", **{f"ABOVE_{n}": p for n, p in enumerate(sorted(above))})
    if profile.world == "read-only":
        del own["WORLD"]
    allow("file-write* network-bind network-inbound network-outbound", "subpath", **own)
    # A hard link would give a file that may only be read a name that may be written.
    rules.append("(deny file-link)")
    allow("file-link", "subpath", **own)
    # Nothing could remove a file that was made immutable.
    rules.append("(deny file-write-flags)")
    # These two commands change a file through a descriptor that was opened for reading.
    rules.append(f"(deny system-fcntl (fcntl-command {_F_MAKECOMPRESSED} {_F_TRANSFEREXTENTS}))")
    if profile.child_processes:
        rules.append("(allow process-fork)")
    if profile.network == "host":
        rules.append(_HOST_NETWORK)

    env = {"HOME": home, "TMPDIR": tmp, "TZ": "UTC", "LANG": "en_US.UTF-8", "USER": "cloche"}
    # OpenSSL gives up on a configuration file that exists and cannot be read.
    env |= {"OPENSSL_CONF": "/dev/null", "PATH": f"{ROOT}/usr/bin"} | dict(boot.env)
    env |= {"PATH": f"{env['PATH']}:/usr/bin:/bin"} | dict(profile.env)
    places = {ROOT: boot.root, WORLD: world}
    return SeatbeltPlan(
        "\n".join(rules),
        parameters,
        {placed(name, {}): placed(value, places) for name, value in env.items()},
        tuple(placed(argument, places) for argument in boot.argv),
        home if boot.directory is None else f"{world}/{boot.directory}",
    )
