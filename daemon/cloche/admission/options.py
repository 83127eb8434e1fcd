"""Checks a request's `RunOptions`, and gives them the form in which they are frozen. No I/O."""

import posixpath
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace

from wcmatch import glob

from cloche.core.errors import Reason, Refusal
from cloche.core.identities import LOCAL_CALLER
from cloche.core.limits import KIB, LIMITS
from cloche.plans.names import quoted
from cloche.plans.settings import check_variables
from cloche.v1.dispatch_pb2 import Capabilities, RunOptions
from cloche.v1.service_pb2 import DispatchRequest
from cloche.worlds import globs
from cloche_sandbox.backends import BACKENDS
from cloche_sandbox.profile import Profile
from cloche_sandbox.toml_files import Mistake

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# A sandbox has directories of its own for these.
_PLACES = ("HOME", "TMPDIR")
# Python and JavaScript differ in what else is a mistake in a regular expression.
_MISTAKES = re.compile(
    r"missing \)|unbalanced|nothing to repeat|multiple repeat|unterminated character set"
    r"|bad escape \(end"
)


def _invalid(message: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, message)


def check_options(caller: str, request: DispatchRequest, capabilities: Capabilities) -> None:
    options = request.options
    texts = options.name, *options.outputs, *options.runner_arguments, *options.env.values()
    is_inspected = options.inspect_port > 0
    table = (
        (
            options.ByteSize() > LIMITS.option_bytes,
            f"A run's options take at most {LIMITS.option_bytes // KIB} KiB. Give fewer.",
        ),
        (any("\0" in text for text in texts), "An option holds a NUL character. Remove it."),
        (
            (options.shard or options.shards) and not 0 < options.shard <= options.shards,
            "A shard is K/N with K from 1 to N, such as 2/3.",
        ),
        (options.retries and options.repeat, "Give --retries or --repeat, and not both."),
        (
            max(options.retries + 1, options.repeat) > LIMITS.attempts_of_a_file,
            f"A file runs at most {LIMITS.attempts_of_a_file:,} times. Ask for fewer.",
        ),
        (
            (options.outputs or options.update_snapshots) and not capabilities.archive,
            "Written files come out through the archive, which this daemon has turned off.",
        ),
        (options.inspect_port >= 2**16, "A port is a number from 1 to 65535."),
        (
            is_inspected and (caller != LOCAL_CALLER or request.fleet),
            "--inspect works only on the daemon's own host, through its Unix socket.",
        ),
        (
            is_inspected and (options.retries or options.repeat),
            "--inspect runs a file once. Leave out --retries and --repeat.",
        ),
        (
            is_inspected and len(request.files) + len(request.patterns) != 1,
            "--inspect runs one file. Name it.",
        ),
    )
    for applies, message in table:
        if applies:
            raise _invalid(message)
    _check_name(options.name)
    _check_env(options.env)


def _check_name(pattern: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern.replace("[^]", ".").replace("[]", "."))
    except (re.error, RecursionError, OverflowError) as error:
        if _MISTAKES.match(str(error)):
            problem = f"--name takes a regular expression, and {quoted(pattern)} is none: {error}."
            raise _invalid(f"{problem} Put a backslash before a character such as (.") from None


def _check_env(values: Mapping[str, str]) -> None:
    if not all(map(_VARIABLE.fullmatch, values)):
        # What was taken for a name may be a value, so it is not shown.
        raise _invalid("A name in --env has letters, digits and _ only, and no digit first.")
    if own := values.keys() & _PLACES:
        raise _invalid(f"--env cannot set {min(own)}, which is the sandbox's own. Remove it.")
    try:
        check_variables(dict(values))
    except (ValueError, Mistake) as error:
        raise _invalid(f"--env: {error}") from None


def check_against_profile(options: RunOptions, profile: Profile) -> None:
    if fixed := options.env.keys() & dict(profile.env).keys():
        problem = f'The profile "{profile.name}" sets {min(fixed)}, and --env cannot replace that.'
        raise _invalid(f"{problem} Remove it, or use another profile.")


def for_inspecting(profile: Profile) -> Profile:
    """A debugger is on the host's network, and a person takes their time."""
    if "host" not in BACKENDS[profile.backend].networks:
        raise _invalid(f"No debugger can reach a sandbox of the {profile.backend} backend.")
    return replace(
        profile,
        network="host",
        require=tuple(name for name in profile.require if name != "network"),
        limits=replace(profile.limits, time_s=max(profile.limits.time_s, LIMITS.inspected_s)),
    )


def from_root(pattern: str, place: str) -> str:
    """A glob of `outputs`, which the caller wrote for their own directory."""
    rooted = posixpath.normpath(posixpath.join(glob.escape(place, unix=True), pattern))
    if not pattern or rooted.split("/")[0] in ("", ".."):
        problem = f"--output {quoted(pattern)} is not inside the checkout."
        raise _invalid(f"{problem} Give a relative glob, such as 'reports/**'.")
    rooted = "**" if rooted == "." else rooted
    # This refuses a glob that is too complex.
    globs.matches([rooted], "")
    return rooted
