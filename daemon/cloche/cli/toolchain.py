"""`cloche toolchain`: the admin's list of the toolchains that may run."""

import argparse
import os

from cloche.cli import options
from cloche.cli.terminal import one_line
from cloche.core.home import Home
from cloche.core.records import DIGEST
from cloche.toolchains.builds import Builds, allowed_toolchains


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(daemon=None, certs=None)
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser("add", help="allow a toolchain, and from then on only listed ones")
    add.add_argument("toolchain", metavar="NODE|DIGEST")
    actions.add_parser("list", help="print the accepted and the listed toolchains")
    remove = actions.add_parser("remove", help="take a toolchain off the list")
    which = remove.add_mutually_exclusive_group(required=True)
    which.add_argument("toolchain", metavar="NODE|DIGEST", nargs="?")
    which.add_argument("--all", action="store_true", help="drop the list, so that any may run")
    options.add_examples(parser, "cloche toolchain add /usr/bin/node", "cloche toolchain list")


def run(arguments: argparse.Namespace) -> int:
    home = Home()
    allowed = allowed_toolchains(home)
    if arguments.action == "list":
        _print_list(home, allowed)
    elif arguments.action == "add":
        digest = _digest(arguments)
        _save(home, {*(allowed or ()), digest})
        print(digest)
    elif arguments.all:
        home.allowed_toolchains.unlink(missing_ok=True)
        print("Any toolchain may run.")
    else:
        digest = _digest(arguments)
        listed = set(allowed or ())
        if not (named := listed & set(Builds(home).namesakes(digest))):
            raise SystemExit(f"{digest} is not listed. `cloche toolchain list` prints the list.")
        _save(home, listed - named)
        if listed == named:
            print("No toolchain may run now. `cloche toolchain remove --all` allows any.")
    return 0


def _digest(arguments: argparse.Namespace) -> str:
    named: str = arguments.toolchain
    if DIGEST.fullmatch(named.lower()):
        return named.lower()
    return options.client_for(arguments).toolchain(os.path.abspath(named))


def _save(home: Home, digests: set[str]) -> None:
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = home.allowed_toolchains.with_suffix(".new")
    draft.write_text("".join(f"{digest}\n" for digest in sorted(digests)))
    draft.replace(home.allowed_toolchains)


def _print_list(home: Home, allowed: list[str] | None) -> None:
    accepted = {
        path.name: path.read_text().partition("\n")[0] for path in home.toolchains.glob("*")
    }
    builds = Builds(home)
    listed = set(map(builds.of, allowed or ()))
    for digest in sorted({*accepted, *(allowed or ())}):
        state = "allowed" if allowed is None or builds.of(digest) in listed else "refused"
        print(digest, state, one_line(accepted.get(digest, "not accepted yet")))
