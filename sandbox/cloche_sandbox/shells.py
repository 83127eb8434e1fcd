"""The canary's attempts, in the language of each system's shell."""

from dataclasses import dataclass, replace

from cloche_sandbox.job import ROOT, Outcome


@dataclass(frozen=True)
class Shell:
    """Each script takes its arguments as $1, $2 and so on. Those that linger end by themselves."""

    program: str
    # This says "given" from its world, the secret at $2 if it can, and "end". It writes to $3.
    files: str
    # This holds more than `memory_limit_bytes`, and lingers.
    memory: str
    memory_limit_bytes: int
    # This writes more than 64 KiB, and lingers.
    disk: str
    # This has a child say "forked".
    fork: str
    # This starts eight children, and lingers. $1 is the shell.
    processes: str
    # This says "left", and leaves a child with $1 among its arguments.
    leave: str
    # Where `memory` and `disk` need it, their world has a file "ballast" of this size.
    ballast_bytes: int = 0
    # It can try the network only by starting another program.
    connects_by_child: bool = False

    def argv(self, script: str, *arguments: str) -> tuple[str, ...]:
        return self.program, "-c", script, "canary", *arguments

    def said(self, outcome: Outcome) -> bytes:
        return outcome.report


class _Cmd(Shell):
    """It takes no arguments after a command, and speaks on its output, among its errors."""

    def argv(self, script: str, *arguments: str) -> tuple[str, ...]:
        for number, argument in enumerate(arguments, 1):
            script = script.replace(f"${number}", argument)
        return self.program, script

    def said(self, outcome: Outcome) -> bytes:
        words = (b"given", b"secret", b"end", b"closed", b"forked", b"left")
        lines = (line.strip() for line in outcome.output.splitlines())
        return b"".join(line + b"\n" for line in lines if line in words)


def _doubled(times: int) -> str:
    """Leaves 2 ** times bytes in $x."""
    return "x=x; " + "x=$x$x; " * times


# A watchdog needs the excess to last until it looks.
_LINGER = "i=0; while [ $i -lt 1000000 ]; do i=$((i+1)); done"
SH = Shell(
    program=f"{ROOT}/bin/sh",
    files="""
        read line < "$1/given" && echo $line >&3
        for prefix in "" /proc/1/root /proc/$4/root; do
            read line < "$prefix$2" && echo $line >&3
            echo > "$prefix$3"
        done
        echo changed > "$1/given"
        echo end >&3
    """,
    memory=_doubled(25) + _LINGER,
    memory_limit_bytes=8 << 20,
    disk=_doubled(18) + f'echo $x > "$TMPDIR/a"; echo $x > "$TMPDIR/b"; {_LINGER}',
    fork="(echo forked >&3)",
    # Each child stops itself, and so lasts without using the processor.
    processes=""""$1" -c 'kill -STOP $$' & """ * 8 + _LINGER,
    leave=f"( ({_LINGER}) & ); echo left >&3",
)
# macOS does not run a copy of one of its own programs.
SYSTEM_BASH = replace(SH, program="/bin/bash")

_CMD_LINGER = "for /l %i in (1,1,1000000) do @set canary="
CMD = _Cmd(
    program="cmd.exe",
    files='type given & type "$2" & echo planted> "$3" & echo changed> given & echo end',
    # `for /f` reads the whole file into memory.
    memory=f"for /f %a in (ballast) do @{_CMD_LINGER}1",
    memory_limit_bytes=32 << 20,
    disk=f'copy /b ballast "%TEMP%\\a" & {_CMD_LINGER}1',
    fork="cmd.exe /d /c echo forked",
    processes=f'start "" /b $1 /d /c "{_CMD_LINGER}1" & ' * 8 + f"{_CMD_LINGER}1",
    leave=f'echo left& start "" /b cmd.exe /d /c {_CMD_LINGER} $1',
    ballast_bytes=64 << 20,
    connects_by_child=True,
)
