"""`cloche cache export` and `cloche cache import`."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path

from cloche.cli import options
from cloche.cli.terminal import complain, counted, one_line
from cloche.core.errors import Reason, Refusal
from cloche.core.limits import KIB, LIMITS, MIB


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    writing = actions.add_parser("export", help="write this checkout's signed, reusable passes")
    reading = actions.add_parser("import", help="read the passes that one of the keys signed")
    for each in (writing, reading):
        each.add_argument("file", type=Path, metavar="FILE")
        options.add_daemon_options(each)
    reading.add_argument(
        "--key",
        type=Path,
        action="append",
        required=True,
        metavar="PEM",
        help="a file of public keys to trust, as `cloche key --all` prints them. It may repeat",
    )
    options.add_examples(
        parser,
        "cloche cache export ~/passes.json",
        "cloche cache import ~/passes.json --key ~/ci.pem",
    )


def run(arguments: argparse.Namespace) -> int:
    (_export if arguments.action == "export" else _import)(arguments)
    return 0


def _export(arguments: argparse.Namespace) -> None:
    done = options.client_for(arguments).export_passes(options.working_directory())
    _write(arguments.file, done.file)
    size = f"{-(-len(done.file) // KIB):,} KiB"
    print(one_line(f"Exported {_passes(done.passes)} to {arguments.file} ({size})."))
    print(f"Signed by the key {done.key_id}.")
    _print_failures(done.failures)
    _print_left_out(done.left_out)
    if not (done.passes or done.failures):
        complain(
            "Only passes from runs of a commit travel."
            " Run `cloche test --rev HEAD --fresh` in this checkout, and export again."
        )


def _import(arguments: argparse.Namespace) -> None:
    keys = b"\n".join(_read(path, LIMITS.verified_file_bytes) for path in arguments.key)
    data = _read(arguments.file, LIMITS.pass_file_bytes, Reason.PASSES_UNUSABLE)
    done = options.client_for(arguments).import_passes(data, keys.decode(errors="replace"))
    print(f"Imported {_passes(done.passes)}.")
    for key_id in done.key_ids:
        print(one_line(f"Signed by the key {key_id}."))
    _print_failures(done.failures)
    _print_left_out(done.left_out)


def _read(path: Path, most_bytes: int, if_larger: Reason = Reason.INVALID_REQUEST) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise Refusal(Reason.INVALID_REQUEST, f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > most_bytes:
        message = f"{path} is larger than {most_bytes // MIB} MiB. Check that it is the right file."
        raise Refusal(if_larger, message)
    return data


def _write(path: Path, data: bytes) -> None:
    """An earlier file stays until the new one is whole."""
    draft = path.parent / f".cloche-{os.urandom(8).hex()}"
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Refusal(Reason.INVALID_REQUEST, f"Cannot write {path}: {error.strerror}.") from None


def _passes(count: int) -> str:
    return f"{count:,} pass{'' if count == 1 else 'es'}"


def _print_failures(count: int) -> None:
    if count:
        print(f"Withdrew the earlier passes of {counted(count, 'file')} that failed.")


def _print_left_out(left_out: Mapping[str, int]) -> None:
    for why, count in sorted(left_out.items()):
        print(one_line(f"Left out {_passes(count)}: {why}."))
