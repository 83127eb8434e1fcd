"""`cloche gc` and `cloche backup`."""

import argparse
import shutil
from pathlib import Path

from cloche.cli import options
from cloche.cli.terminal import counted, one_line
from cloche.core.home import Home
from cloche.core.limits import LIMITS, MIB


def configure_gc(parser: argparse.ArgumentParser) -> None:
    parser.description = "Bring the store within its budget now. Never deletes an event."
    parser.set_defaults(daemon=None, certs=None)
    parser.add_argument("--all", action="store_true", help="evict all that is not in use")
    parser.add_argument(
        "--expire-archives",
        type=options.age_s,
        metavar="AGE",
        help="also remove the archives of runs older than this, such as 30d",
    )
    options.add_examples(parser, "cloche gc", "cloche gc --expire-archives 30d")


def run_gc(arguments: argparse.Namespace) -> int:
    home, budget_bytes = Home(), 0 if arguments.all else None
    freed_bytes = _make_room(home, budget_bytes)
    done = options.client_for(arguments).collect_garbage(
        store_budget_bytes=budget_bytes, archive_age_s=arguments.expire_archives
    )
    freed, size = (freed_bytes + done.store_freed_bytes) / MIB, done.store_bytes / MIB
    print(f"Freed {freed:.1f} MiB of the store, which now takes {size:.1f} MiB.")
    if arguments.expire_archives is not None:
        archives = counted(done.archives_expired, "archive")
        print(f"Expired {archives}, which took {done.archives_freed_bytes / MIB:.1f} MiB.")
    return 0


def _make_room(home: Home, budget_bytes: int | None) -> int:
    """A daemon needs some room to start, so on a full disk this process collects first."""
    if not home.ledger.exists() or shutil.disk_usage(home.root).free > LIMITS.disk_reserve_bytes:
        return 0
    from cloche.server.rescue import make_room
    from cloche.server.state import HomeTaken

    try:
        return make_room(home, budget_bytes)
    except HomeTaken:
        return 0


def configure_backup(parser: argparse.ArgumentParser) -> None:
    parser.description = "Copy the ledger, keys, archives and settings. The daemon may be serving."
    parser.add_argument("directory", type=Path, metavar="DIR", help="new or empty")
    options.add_examples(parser, "cloche backup monday && CLOCHE_HOME=monday cloche verify")


def run_backup(arguments: argparse.Namespace) -> int:
    from cloche.server.backup import back_up

    events = counted(back_up(Home(), arguments.directory), "event")
    print(one_line(f"Copied {events}, with keys, archives and settings, to {arguments.directory}."))
    return 0
