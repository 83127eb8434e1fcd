"""What several commands have in common: the way to the daemon, and JSON output."""

import argparse
import os
import re
from typing import TYPE_CHECKING

from cloche.core.errors import Reason, Refusal

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from cloche.client.blocking import Client


def add_daemon_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("another daemon")
    group.add_argument("--daemon", metavar="ADDRESS", help="HOST:PORT or unix:PATH")
    group.add_argument("--certs", metavar="DIR", help="holds ca.pem, cert.pem and key.pem")


def add_examples(parser: argparse.ArgumentParser, *examples: str) -> None:
    parser.epilog = "\n  ".join(["examples:", *examples])


def client_for(arguments: argparse.Namespace, *, start: bool = True) -> "Client":
    from cloche.client.blocking import connect

    patience_s = 30 if start else 0
    return connect(
        address=arguments.daemon,
        certs=arguments.certs,
        upload=getattr(arguments, "upload", None),
        start=start,
        patience_s=patience_s,
    )


def text(argument: str) -> str:
    """The type of an argument that goes into a protobuf string."""
    try:
        argument.encode()
    except UnicodeError:
        raise argparse.ArgumentTypeError(f"{os.fsencode(argument)!r} is not UTF-8") from None
    return argument


def temporal(argument: str) -> str:
    from cloche.server.config import temporal_problem

    if problem := temporal_problem(argument):
        raise argparse.ArgumentTypeError(problem)
    return argument


def count(argument: str) -> int:
    if not argument.isdecimal() or not 0 < int(argument) < 2**32:
        raise argparse.ArgumentTypeError(f"{argument!r} is not a whole number above zero")
    return int(argument)


def age_s(argument: str) -> int:
    units_s = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
    age = re.fullmatch(r"([0-9]{1,10})([smhd])", argument.lower())
    if not age or (seconds := int(age[1]) * units_s[age[2]]) >= 2**32:
        raise argparse.ArgumentTypeError(f"{argument!r} is not a time like 0s, 15m, 12h or 30d")
    return seconds


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        message = "The working directory has been deleted. Change to a Git checkout."
        raise Refusal(Reason.NOT_A_REPOSITORY, message) from None


def json_line(message: "Message", **extra: object) -> str:
    import json

    from cloche.core.proto_json import to_full_json

    return json.dumps(extra | to_full_json(message))
