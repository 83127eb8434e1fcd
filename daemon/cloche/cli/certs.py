"""`cloche certs`: the certificates of mutual TLS."""

import argparse
from datetime import timedelta
from pathlib import Path

from cloche.cli import options
from cloche.cli.terminal import one_line
from cloche.core.home import Home


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    authority = actions.add_parser("ca", help="make the authority that signs the others")
    server = actions.add_parser("server", help="issue or renew the daemon's certificate")
    server.add_argument("hosts", nargs="+", metavar="HOST", help="what clients call the daemon")
    client = actions.add_parser("client", help="issue an identity's certificate")
    client.add_argument("name", metavar="NAME", help="as in [identities.NAME] of config.toml")
    client.add_argument("directory", type=Path, metavar="DIR", help="for the client's --certs")
    for action, default in ((authority, "3650d"), (server, "365d"), (client, "90d")):
        action.add_argument(
            "--expires-in",
            type=options.age_s,
            default=default,
            metavar="AGE",
            help=f"default: {default}",
        )
    options.add_examples(
        parser,
        "cloche certs ca",
        "cloche certs server build.example.com 192.0.2.7",
        "cloche certs client ci ./ci-certs --expires-in 30d",
    )


def run(arguments: argparse.Namespace) -> int:
    from cloche.server import certificates

    home, lifetime = Home(), timedelta(seconds=arguments.expires_in)
    if arguments.action == "ca":
        directory, then = home.authority, "Next: `cloche certs server HOST`."
        expiry = certificates.issue_authority(directory, lifetime)
    elif arguments.action == "server":
        directory, then = home.server_certs, "Set `listen` in config.toml, and restart the daemon."
        expiry = certificates.issue_server(home.authority, directory, arguments.hosts, lifetime)
    else:
        directory = arguments.directory.absolute()
        then = f"It gets what [identities.{arguments.name}] in config.toml allows."
        expiry = certificates.issue_client(home.authority, directory, arguments.name, lifetime)
    print(one_line(f"Wrote {directory}, valid until {expiry:%Y-%m-%d %H:%M} UTC."), then, sep="\n")
    return 0
