"""mocha, which lists its own files."""

from cloche.runners.runner import Runner, Sharing
from cloche.runners.spelling import Options, names
from cloche.v1.dispatch_pb2 import RUNNER_MOCHA

_OWN = """
    A allow-uncaught async-only b bail C c check-leaks clear-screen color colors compilers config
    delay diff exclude exit extension fail-hook-affected-tests fail-zero file forbid-only
    forbid-pending full-trace global globals i ignore inline-diffs invert j jobs n node-option O
    opts p package parallel posix-exit-codes R r recursive reporter reporter-option
    reporter-options require retries S s slow sort spec t timeout timeouts u ui w watch
    watch-extensions watch-files watch-ignore
"""
# Mocha starts Node again with these.
_NODES = """
    conditions deprecation disable-warning enable-source-maps env-file
    experimental-json-modules experimental-loader experimental-modules experimental-require-module
    experimental-specifier-resolution experimental-strip-types experimental-transform-types
    experimental-vm-modules expose-gc harmony import loader max-old-space-size pending-deprecation
    preserve-symlinks stack-size throw-deprecation trace-deprecation trace-uncaught trace-warnings
    unhandled-rejections use-strict warnings
"""
_OPTIONS = Options(known=names(_OWN + _NODES), filters=names("f fgrep g grep"))

MOCHA = Runner(
    RUNNER_MOCHA,
    "mocha",
    _OPTIONS.read,
    programs={"mocha": "", "_mocha": ""},
    package="mocha",
    internals="mocha",
    sharing=Sharing.REALM,
    spellings={"name": (), "force_exit": ("--exit",), "runner_arguments": (), "inspect_port": ()},
)
