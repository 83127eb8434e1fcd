"""Playwright Test, which lists its own files."""

from dataclasses import replace

from cloche.runners.runner import Call, Reading, Runner, Sharing
from cloche.runners.spelling import Options, names
from cloche.v1.dispatch_pb2 import RUNNER_PLAYWRIGHT

_COMMAND = "test"
_OPTIONS = Options(
    known=names("""
        add-reporter browser c config deps fail-on-flaky-tests forbid-only fully-parallel
        global-timeout ignore-snapshots j max-failures only-changed output pass-with-no-tests
        project quiet repeat-each reporter retries shard shuffle timeout trace tsconfig u ui ui-host
        ui-port update-snapshots update-source-method workers x
    """),
    filters=names("G g grep grep-invert test-list test-list-invert"),
)


def _read(call: Call) -> Reading:
    has_command = call.arguments[:1] == (_COMMAND,)
    return _OPTIONS.read(replace(call, arguments=call.arguments[has_command:]))


PLAYWRIGHT = Runner(
    RUNNER_PLAYWRIGHT,
    "playwright",
    _read,
    programs={"playwright": _COMMAND},
    package="@playwright/test",
    launchers=("playwright",),
    internals="@playwright/test|playwright|playwright-core",
    # Its files share a web server and a global set-up, unless the listing finds them independent.
    sharing=Sharing.REALM,
    has_workers=True,
    gives_coverage=False,
    runs_ahead=False,
    spellings={
        "name": ("--pass-with-no-tests",),
        # It always ends its workers.
        "force_exit": (),
        "runner_arguments": (),
    },
)
