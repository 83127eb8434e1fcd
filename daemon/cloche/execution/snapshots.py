"""Fails a whole command that wrote a snapshot, whatever its runner and its exit code."""

import re

from cloche.core.text import clean
from cloche.core.verdict import CLEAN
from cloche.store.trees import Tree
from cloche.v1.result_pb2 import VERDICT_FAILED, FileRun
from cloche_sandbox.job import Access, Observations

# A runner keeps them beside the tests. Those in a directory that a test made are its fixtures.
_SNAPSHOT = re.compile(r"(.*?)/?(?:__snapshots__/|snapshots/)?[^/]+\.snap")


def check_snapshots(run: FileRun, observations: Observations | None, tree: Tree) -> None:
    """A snapshot that is written and thrown away can never fail a test."""
    if not observations or run.summary.verdict not in CLEAN:
        return
    world = f"{observations.world}/"
    for path, access in observations.paths.items():
        if access & (Access.REPLACED | Access.MOVED) and path.startswith(world):
            found = _SNAPSHOT.fullmatch(inside := path.removeprefix(world))
            if found and tree.entry(found[1]) and "fixtures/" not in inside:
                message = (
                    "This snapshot is missing or out of date."
                    " Write it with `cloche test --update-snapshots`, and commit it."
                )
                run.failures.add(file=clean(inside), message=message)
                run.summary.verdict = VERDICT_FAILED
