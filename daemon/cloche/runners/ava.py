"""ava, which lists its own files."""

from cloche.runners.runner import Runner
from cloche.runners.spelling import Options, names
from cloche.v1.dispatch_pb2 import RUNNER_AVA

_OPTIONS = Options(
    known=names("""
        c color concurrency config fail-fast node-arguments s serial T t tap timeout u
        update-snapshots v verbose w watch worker-threads
    """),
    filters=names("m match"),
    other_commands=("debug", "reset-cache"),
)

AVA = Runner(
    RUNNER_AVA,
    "ava",
    _OPTIONS.read,
    programs={"ava": ""},
    package="ava",
    internals="ava",
    has_workers=True,
    runs_ahead=False,
    spellings={"name": (), "update_snapshots": (), "runner_arguments": ()},
)
