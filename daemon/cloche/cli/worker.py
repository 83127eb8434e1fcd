"""`cloche worker`."""

import argparse

from cloche.cli import options
from cloche.core.home import Home


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--temporal", required=True, type=options.temporal, metavar="HOST:PORT", help="the server")
    add("-j", "--jobs", type=options.count, default=0, metavar="N", help="default: the cores")
    add("--name", type=options.text, default="", help="in results; default: from the host's")
    options.add_daemon_options(parser)
    options.add_examples(
        parser, "cloche worker --temporal hub:7233 --daemon hub:7443 --certs ./certs -j 8"
    )


def run(arguments: argparse.Namespace) -> int:
    from cloche.client.asynchronous import connect_async
    from cloche.worker.worker import work

    daemon = connect_async(address=arguments.daemon, certs=arguments.certs, start=False)
    work(Home(), daemon, arguments.temporal, arguments.name, arguments.jobs)
    return 0
