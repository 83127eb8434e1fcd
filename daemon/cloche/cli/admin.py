"""The commands about the daemon, its host and its state directory."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cloche.cli import options
from cloche.cli.terminal import counted, one_line
from cloche.core.home import Home

if TYPE_CHECKING:
    from cloche.v1.service_pb2 import DescribeDaemonResponse


def configure_serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--temporal", type=options.temporal, metavar="HOST:PORT", help="enable the fleet"
    )
    options.add_examples(parser, "CLOCHE_HOME=/var/lib/cloche cloche serve")


def run_serve(arguments: argparse.Namespace) -> int:
    from cloche.server.daemon import serve

    return serve(Home(), temporal=arguments.temporal)


def _describe(arguments: argparse.Namespace) -> "DescribeDaemonResponse | None":
    from cloche.client.errors import NotServing

    try:
        return options.client_for(arguments, start=False).describe_daemon()
    except NotServing:
        if arguments.daemon:
            raise
        return None


def configure_start(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(daemon=None, certs=None)
    options.add_examples(parser, 'grpcurl -plaintext "$(cloche start)" list')


def run_start(arguments: argparse.Namespace) -> int:
    print(options.client_for(arguments).describe_daemon().address)
    return 0


def configure_status(parser: argparse.ArgumentParser) -> None:
    parser.description = "Say whether the daemon is running, and exit 1 if not. Never starts it."
    parser.add_argument("--json", action="store_true", help="print a JSON object")
    options.add_daemon_options(parser)
    options.add_examples(parser, "cloche status --json")


def run_status(arguments: argparse.Namespace) -> int:
    daemon = _describe(arguments)
    if daemon is None:
        print('{"running": false}' if arguments.json else "The daemon is not running.")
        return 1
    if arguments.json:
        print(options.json_line(daemon, running=True))
        return 0
    facts = {
        "version": daemon.version,
        "pid": f"{daemon.pid}{' (started by a client)' if daemon.auto_started else ''}",
        "address": daemon.address,
        "tcp": daemon.tcp_address or "off",
        "caller": daemon.caller,
        "load": counted(daemon.active_operations, "operation"),
        "slots": str(daemon.slots),
        "archive": "on" if daemon.capabilities.archive else "off",
    }
    for name, value in facts.items():
        print(f"{name:<9}{one_line(value)}")
    return 0


def configure_stop(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(daemon=None, certs=None)
    options.add_examples(parser, "cloche stop")


def run_stop(arguments: argparse.Namespace) -> int:
    from cloche.client.launch import stop_daemon

    if daemon := _describe(arguments):
        stop_daemon(Home(), daemon.pid)
    print("Stopped the daemon." if daemon else "The daemon is not running.")
    return 0


def configure_key(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--all", action="store_true", help="retired keys too")
    action.add_argument("--rotate", action="store_true", help="sign with a new key from now on")
    options.add_examples(parser, "cloche key > cloche.pem")


def run_key(arguments: argparse.Namespace) -> int:
    from cloche.cli.verify import print_keys, rotate_key

    return rotate_key(Home()) if arguments.rotate else print_keys(Home(), all_keys=arguments.all)


def configure_verify(parser: argparse.ArgumentParser) -> None:
    parser.description = "Check the whole ledger, or the receipts of one run. Needs no daemon."
    add = parser.add_argument
    receipts = "from `cloche receipt`; one for each shard"
    add("--receipt", type=Path, metavar="FILE", nargs="+", action="extend", help=receipts)
    add("--key", type=Path, metavar="PEM", help="from `cloche key`")
    add("--rev", help="require this commit's tree, and the dependencies that are installed here")
    add("--policy", type=Path, metavar="FILE", help="what else to demand, and what to allow")
    add("--allow-partial", action="store_true", help="accept less than the suite")
    add("--json", action="store_true", help="print each rule's outcome as a JSON object")
    parser.set_defaults(usage_error=parser.error)
    options.add_examples(
        parser,
        "cloche verify",
        "cloche verify --receipt receipt.json --key cloche.pem --rev HEAD",
        "cloche verify --receipt shard-*.json --key cloche.pem --policy gate.toml",
    )


def run_verify(arguments: argparse.Namespace) -> int:
    given = arguments.receipt, arguments.key, arguments.rev, arguments.allow_partial
    if (*given, arguments.policy, arguments.json) == (None, None, None, False, None, False):
        from cloche.cli.verify import verify_ledger

        return verify_ledger(Home())
    if not (arguments.receipt and arguments.key):
        arguments.usage_error("checking a receipt takes both --receipt and --key")
    from cloche.cli.receipts import verify_receipts

    return verify_receipts(*given, arguments.policy, arguments.json)


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    options.add_examples(parser, "cloche doctor")


def run_doctor(arguments: argparse.Namespace) -> int:
    from cloche.cli.doctor import doctor

    return doctor(Home())


def configure_mcp(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--node", metavar="PATH", help="default: the node on PATH")
    parser.add_argument("--profile", default="", metavar="NAME", help="the profile of every run")
    parser.add_argument(
        "--allow-snapshot-updates", action="store_true", help="let the agent write snapshots"
    )
    options.add_daemon_options(parser)
    options.add_examples(parser, "cd my-project && cloche mcp")


def run_mcp(arguments: argparse.Namespace) -> int:
    from importlib.util import find_spec

    if not find_spec("mcp"):
        raise SystemExit("This command needs the MCP SDK. Install Cloche with its [mcp] extra.")
    from cloche.client.asynchronous import connect_async
    from cloche.mcp.server import build_server

    client = connect_async(address=arguments.daemon, certs=arguments.certs)
    directory = options.working_directory()
    fixed = {"node": arguments.node, "profile": arguments.profile}
    build_server(client, directory, **fixed, may_write=arguments.allow_snapshot_updates).run()
    return 0
