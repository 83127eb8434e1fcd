"""Starts a project's own command under js/command.cjs, and names the programs that it may meet."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.runners.known import RUNNERS
from cloche.runners.launching import booting
from cloche.runners.node_options import VALUED
from cloche.toolchains.images import Image
from cloche_sandbox.job import MARK, STOP_MARK, Boot, Outcome

# These judge the source and change nothing. Each is a check when its arguments match.
CHECKS = dict.fromkeys(
    (
        *("eslint", "standard", "semistandard", "ts-standard", "snazzy", "xo", "oxlint", "jshint"),
        *("tslint", "biome", "prettier", "stylelint", "markdownlint", "markdownlint-cli2"),
    ),
    "",
) | {
    "dprint": "^check",
    "oxfmt": "--check",
    "tsc": "--noEmit(?! false)",
    "vue-tsc": "--noEmit(?! false)",
    "eclint": "^check",
    "aud": "",
    "template-oss-check": "",
    **dict.fromkeys(("npm", "pnpm", "yarn"), "^audit(?! fix)"),
}
# With one of these, a check is a step.
_CHANGING = r"(^| )(--(fix|write|apply)\S*|-w)( |$)"
# These packages start commands and pass their exit codes on, and nothing else.
TRANSPARENT = (
    *("npm", "pnpm", "yarn", "@yarnpkg/cli-dist", "corepack", "npm-run-all", "npm-run-all2"),
    *("cross-env", "dotenv-cli", "@dotenvx/dotenvx", "env-cmd", "turbo", "nx", "lerna", "wireit"),
)
# With one of these first, a package manager is a step.
_INSTALLING = r"^(i|install|ci|add|pack|publish|rebuild|link|dlx)( |$)"
# A hit in the cache of a task runner would start no runner, and a frozen file's time means nothing.
_FORCING = {
    "TURBO_FORCE": "true",
    "TURBO_DAEMON": "false",
    "TURBO_TELEMETRY_DISABLED": "1",
    "NX_SKIP_NX_CACHE": "true",
    "NX_DAEMON": "false",
    "NX_TUI": "false",
    "NX_NO_CLOUD": "true",
    "WIREIT_CACHE": "none",
    "MAKEFLAGS": "B",
}
# A process looks at this path and its id, so that an observer can tell which one sent an event.
TAG = "/cloche-process/"
_PROGRAMS = {
    "runners": [
        {"name": r.name, "programs": dict(r.programs), "package": r.package, "library": r.library}
        | {"takes_c8": r.gives_coverage and not r.loads_modules}
        for r in RUNNERS.values()
    ],
    "checks": CHECKS,
    "changing": _CHANGING,
    "transparent": TRANSPARENT,
    "installing": _INSTALLING,
    "forcing": _FORCING,
    "valued": VALUED.pattern,
    "tag": TAG,
    "mark": MARK,
    "stop_mark": STOP_MARK,
}
_OWN_EVENT = re.compile(rb'^\["script",.*\n?', re.MULTILINE)


def launch_command(
    image: Image,
    directory: str,
    command: Sequence[str],
    variables: Mapping[str, str],
    **settings: object,
) -> tuple[Boot, bytes]:
    """The boot and the job's message. js/command.cjs lists the `settings`."""
    given = dict(image.profile.env).keys() - {"PATH"}
    message = {
        "directory": directory,
        "files": [],
        "arguments": list(command),
        "variables": {name: value for name, value in variables.items() if name not in given},
        "settings": _PROGRAMS | settings,
    }
    return booting(image.root, "command"), json.dumps(message).encode()


def take_script_events(outcome: Outcome) -> tuple[Outcome, list[dict[str, Any]]]:
    """Parts what js/intercept.cjs said of the script's programs from what runners reported."""
    events = []
    for line in _OWN_EVENT.findall(outcome.report)[: LIMITS.script_events]:
        match json.loads(line) if len(line) <= LIMITS.report_event_bytes else None:
            case ["script", dict(event)]:
                events.append(event)
    return replace(outcome, report=_OWN_EVENT.sub(b"", outcome.report)), events


def command_text(text: object) -> str:
    return shorten(clean(str(text)), LIMITS.receipt_name_characters)
