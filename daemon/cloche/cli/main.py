"""The `cloche` command: picks a subcommand, imports only that, and turns errors into exit codes."""

import argparse
import gc
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from cloche.cli.interrupt import INTERRUPTED, exit_on_interrupt
from cloche.cli.terminal import complain, plain
from cloche.core.errors import Reason, Refusal
from cloche.core.version import VERSION

# A module has `configure(parser)` and `run(arguments) -> int`. One that serves several commands
# is named as "module:prefix", and has `configure_PREFIX` and `run_PREFIX`.
COMMANDS = {
    "test": ("test", "Run tests on a snapshot of this checkout"),
    "plan": ("plan", "Print what `cloche test` would run and reuse"),
    "show": ("operations:show", "Print the result of an operation"),
    "log": ("operations:log", "List operations, newest first"),
    "cancel": ("operations:cancel", "Cancel an operation"),
    "archive": ("archive", "Read a run's whole output and test records"),
    "coverage": ("coverage", "Add up lcov files, such as those of shards"),
    "cache": ("cache", "Export this checkout's passes, or import another machine's"),
    "receipt": ("operations:receipt", "Print an operation's signed receipt"),
    "key": ("admin:key", "Print the public key that checks receipts"),
    "verify": ("admin:verify", "Check the ledger, or receipts"),
    "serve": ("admin:serve", "Run the daemon in the foreground"),
    "worker": ("worker", "Run a fleet's test files on this host"),
    "start": ("admin:start", "Start the daemon if needed, and print its address"),
    "status": ("admin:status", "Say whether the daemon is running"),
    "stop": ("admin:stop", "Stop the daemon"),
    "doctor": ("admin:doctor", "Check that this host can sandbox tests"),
    "profile": ("profile", "List, show and check sandbox profiles"),
    "toolchain": ("toolchain", "Restrict which builds of Node may run"),
    "certs": ("certs", "Issue the certificates of mutual TLS"),
    "share": ("shares", "List or set the identities' shares of the slots"),
    "gc": ("upkeep:gc", "Bring the store within its budget, and expire archives"),
    "backup": ("upkeep:backup", "Copy the ledger, keys, archives and settings"),
    "mcp": ("admin:mcp", "Serve this checkout's tests to an agent, over MCP"),
    "completion": ("completion", "Print a shell completion script"),
}

# These only make blocking calls, so their time is mostly start-up.
QUICK_CALLS = (
    "test",
    "plan",
    "show",
    "log",
    "cancel",
    "archive",
    "receipt",
    "start",
    "status",
    "cache",
)
# These start the host's programs, such as bubblewrap, and may be typed in a checkout.
HOSTS_SANDBOXES = ("serve", "worker", "doctor")

REFUSED = 2
BROKEN = 3
PIPE_CLOSED = 141


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, and reports bad usage as a refusal."""

    def __init__(self, **settings: Any) -> None:
        # Each `add_argument` makes a formatter, and one with no width imports shutil.
        settings.setdefault(
            "formatter_class", lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=79)
        )
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(REFUSED, f"{self.prog}: {plain(message)}\nSee `{self.prog} --help`.\n")


def parser_for(command: str) -> Parser:
    target, summary = COMMANDS[command]
    name, _, prefix = target.partition(":")
    module, suffix = import_module(f"cloche.cli.{name}"), prefix and f"_{prefix}"
    parser = Parser(prog=f"cloche {command}", description=f"{summary}.")
    parser.set_defaults(main=getattr(module, f"run{suffix}"))
    if configure := getattr(module, f"configure{suffix}", None):
        configure(parser)
    return parser


def _explain_usage(words: Sequence[str]) -> NoReturn:
    listing = "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = Parser(
        prog="cloche",
        usage="cloche COMMAND [ARGUMENT ...]",
        description="Runs Node tests on a frozen snapshot, in a sandbox, and signs the result."
        f"\n\ncommands:\n{listing}",
        epilog="examples:\n  cloche test\n  cloche test test/api.test.js --watch\n"
        "  cloche test --help",
    )
    parser.add_argument("--version", action="version", version=f"cloche {VERSION}")
    if words and words[0] != "help" and not words[0].startswith("-"):
        from difflib import get_close_matches

        guess = "".join(
            f" Did you mean {name}?" for name in get_close_matches(words[0], COMMANDS, 1)
        )
        parser.error(f"{words[0]!r} is not a command.{guess}")
    parser.parse_args(["--help"] if words[:1] in ([], ["help"]) else words)
    parser.error("name a command")


def _run(words: list[str]) -> int:
    # Until now the interpreter has only been starting, which is work for the processor.
    started_s = time.monotonic() - time.process_time()
    if not words or words[0] not in COMMANDS:
        _explain_usage(words)
    if words[0] in QUICK_CALLS:
        from cloche.cli.startup import import_lightly

        exit_on_interrupt()
        import_lightly()
    elif words[0] in HOSTS_SANDBOXES:
        from cloche.core.home import Home
        from cloche.core.signing import KEY_VARIABLES
        from cloche.worlds.host_paths import Untrusted

        kept = Untrusted(os.curdir).environment(os.environ) | {"CLOCHE_HOME": str(Home().root)}
        if words[0] == "serve":
            kept |= {name: os.environ[name] for name in KEY_VARIABLES if name in os.environ}
        os.environ.clear()
        os.environ.update(kept)
    parser = parser_for(words[0])
    parser.set_defaults(started_s=started_s)
    # Options may stand between test files. That way of parsing mishandles "--" and subcommands.
    intermixed = words[0] in ("test", "plan") and "--" not in words
    if intermixed:
        # It would otherwise lay out the whole usage first.
        parser.usage = parser.usage or "%(prog)s [OPTION ...] [FILE ...]"
    arguments = (parser.parse_intermixed_args if intermixed else parser.parse_args)(words[1:])
    gc.freeze()
    gc.enable()
    code: int = arguments.main(arguments)
    return code


def _exit_code(words: list[str]) -> int:
    try:
        try:
            return _run(words)
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        if isinstance(stop.code, str):
            complain(stop.code)
            return REFUSED
        return stop.code or 0
    except Refusal as refusal:
        complain(f"{refusal} [{refusal.reason}]")
        # This one can also come after a run, when its outcome cannot be stored.
        return BROKEN if refusal.reason is Reason.LEDGER_DAMAGED else REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except BaseException as error:
        if os.environ.get("CLOCHE_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        expected = isinstance(error, OSError) or type(error).__module__.startswith("cloche")
        complain(str(error) if expected else f"{error!r}. CLOCHE_DEBUG=1 shows where.")
        return BROKEN


def main() -> NoReturn:
    gc.disable()  # Importing makes no garbage worth a collection.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            stream.reconfigure(errors="backslashreplace")
        else:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    code = BROKEN
    with suppress(OSError):  # Even the message of an error may have nowhere to go.
        code = _exit_code(sys.argv[1:])
    # Tearing down the interpreter and gRPC's threads takes longer than a small run.
    os._exit(code)
