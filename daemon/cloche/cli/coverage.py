"""`cloche coverage`, which adds up lcov files."""

import argparse

from cloche.cli import options
from cloche.cli.measures import coverage_lines
from cloche.client.lcov_files import check_place, read_lcov, write_lcov
from cloche.core.lcov import Lcov


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="lcov, such as that of each shard")
    parser.add_argument("--lcov", metavar="FILE", help="write the sum here")
    parser.add_argument("--json", action="store_true", help="print the totals as JSON")
    options.add_examples(parser, "cloche coverage shard-1.info shard-2.info --lcov lcov.info")


def run(arguments: argparse.Namespace) -> int:
    lcov = Lcov()
    for path in arguments.files:
        lcov.add(read_lcov(path))
    if arguments.lcov:
        check_place(arguments.lcov)
        write_lcov(arguments.lcov, lcov.text().encode())
    totals = lcov.totals()
    print(options.json_line(totals) if arguments.json else "\n".join(coverage_lines(totals)))
    return 0
