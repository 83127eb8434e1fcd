"""jasmine, which lists its own files."""

from cloche.runners.runner import Runner, Sharing
from cloche.runners.spelling import Options, names
from cloche.v1.dispatch_pb2 import RUNNER_JASMINE

_OPTIONS = Options(
    known=names("""
        color config fail-fast helper list-not-applicable parallel random reporter require seed
        verbose
    """),
    filters=names("filter filter-path"),
    other_commands=("enumerate", "examples", "help", "init", "version"),
)

JASMINE = Runner(
    RUNNER_JASMINE,
    "jasmine",
    _OPTIONS.read,
    programs={"jasmine": ""},
    package="jasmine",
    internals="jasmine|jasmine-core",
    sharing=Sharing.REALM,
    runs_ahead=False,
    # It always exits after its last spec.
    spellings={"name": (), "force_exit": (), "runner_arguments": (), "inspect_port": ()},
)
