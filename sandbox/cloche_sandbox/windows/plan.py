"""What one AppContainer may reach, and the command and variables of its program."""

import ntpath
import subprocess
from dataclasses import dataclass

from cloche_sandbox.copied.backend import placed
from cloche_sandbox.job import ROOT, WORLD, Boot
from cloche_sandbox.profile import Profile
from cloche_sandbox.shells import CMD

# These are internetClient, internetClientServer and privateNetworkClientServer.
_NETWORK_CAPABILITIES = ("S-1-15-3-1", "S-1-15-3-2", "S-1-15-3-3")


@dataclass(frozen=True)
class Folders:
    """The host's places that a plan names."""

    private: str
    # This is a copy of `Boot.root`, in which each program ends in ".exe".
    root: str
    windows: str
    local_app_data: str


@dataclass(frozen=True)
class ContainerPlan:
    """Everything that one AppContainer's program starts with."""

    program: str
    command_line: str
    env: dict[str, str]
    directory: str
    capabilities: tuple[str, ...]
    writable: tuple[str, ...]

    def environment_block(self) -> str:
        return "".join(f"{name}={value}\0" for name, value in self.env.items()) + "\0"


def container_plan(profile: Profile, boot: Boot, folders: Folders) -> ContainerPlan:
    world, home, tmp = (ntpath.join(folders.private, name) for name in ("world", "home", "tmp"))
    system = ntpath.join(folders.windows, "System32")
    shell = ntpath.join(system, CMD.program)
    # A variable may quote the root, and there a backslash would escape.
    places = {ROOT: folders.root.replace("\\", "/"), WORLD: world}
    program, *arguments = (placed(argument, places) for argument in boot.argv)
    if program == CMD.program:
        # It undoes no quoting but the outermost.
        program, command_line = shell, f'{program} /d /s /c "{" ".join(arguments)}"'
    else:
        program = ntpath.normpath(program if ntpath.splitext(program)[1] else f"{program}.exe")
        command_line = subprocess.list2cmdline([program, *arguments])

    env = dict.fromkeys(("HOME", "USERPROFILE"), home)
    env |= dict.fromkeys(("TEMP", "TMP", "TMPDIR"), tmp)
    env |= {"TZ": "UTC", "USERNAME": "cloche", "COMSPEC": shell, "PATHEXT": ".COM;.EXE;.BAT;.CMD"}
    # Names ignore case.
    env |= {"PATH": f"{ROOT}/usr/bin"} | {name.upper(): value for name, value in boot.env}
    env["PATH"] = env["PATH"].replace(f":{ROOT}", f";{ROOT}") + f";{system}"
    env |= {name.upper(): value for name, value in profile.env}
    # Winsock needs the first, and no AppContainer starts without the second.
    env |= {"SYSTEMROOT": folders.windows, "LOCALAPPDATA": folders.local_app_data}
    return ContainerPlan(
        program,
        command_line,
        {placed(name, {}): placed(value, places) for name, value in sorted(env.items())},
        home if boot.directory is None else ntpath.normpath(f"{world}/{boot.directory}"),
        _NETWORK_CAPABILITIES if profile.network == "host" else (),
        (home, tmp) if profile.world == "read-only" else (world, home, tmp),
    )
