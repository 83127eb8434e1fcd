"""`cloche share`: the weights by which identities share the slots."""

import argparse

from cloche.cli import options
from cloche.cli.terminal import one_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Set an identity's weight, or list them all. While callers compete for slots,\n"
        "each gets them in proportion to its weight."
    )
    add = parser.add_argument
    add("identity", nargs="?", type=options.text, metavar="IDENTITY", help='"local" is the socket')
    add("weight", nargs="?", type=options.count, metavar="WEIGHT", help="1 until it is set")
    add("--json", action="store_true", help="one JSON object on each line")
    parser.set_defaults(daemon=None, certs=None, usage_error=parser.error)
    options.add_examples(parser, "cloche share", "cloche share ci 3")


def run(arguments: argparse.Namespace) -> int:
    if arguments.identity is not None and arguments.weight is None:
        arguments.usage_error("give the identity a weight, or name none to list them")
    client = options.client_for(arguments)
    if arguments.weight:
        client.set_share(caller=arguments.identity, weight=arguments.weight)
    shares = client.list_shares().shares
    width = max(len(each.caller) for each in shares)
    for each in shares:
        line = f"{each.caller:<{width}}  weight {each.weight}, holds {each.held}"
        line += f", waits for {each.waiting}"
        print(options.json_line(each) if arguments.json else one_line(line))
    return 0
