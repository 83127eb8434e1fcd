"""node-tap, which lists its own files."""

from cloche.runners.runner import Runner
from cloche.runners.spelling import Options, names
from cloche.v1.dispatch_pb2 import RUNNER_TAP

_OPTIONS = Options(
    known=names("""
        100 after allow-empty-coverage allow-incomplete-coverage B b bail before branches browser C
        c changed check-coverage color comments cov coverage coverage-exclude coverage-map
        coverage-report d diag disable-coverage exclude expose-gc f fail-only fail-skip fail-todo
        files filter-quietly flow functions gc I i include invert J j jobs jobs-auto jsx lines n
        node-arg nyc-arg o omit-version omit-whitespace output-dir output-file passes R r rcfile
        reporter reporter-arg reporter-file save-fixture serial show-full-coverage shuffle snapshot
        statements strict T t test-arg test-env test-ignore test-regex timeout ts tsconfig
        type-strip-only typecheck w watch
    """),
    filters=names("g grep O only"),
    other_commands=(
        *("build", "config", "debug", "help", "list", "node-options", "plugin", "repl", "replay"),
        *("report", "version", "versions"),
    ),
)

TAP = Runner(
    RUNNER_TAP,
    "tap",
    _OPTIONS.read,
    programs={"tap": ""},
    package="tap",
    internals=r"@tapjs/[\w-]+|tap|libtap|async-hook-domain",
    has_workers=True,
    runs_ahead=False,
    spellings={"runner_arguments": ()},
)
