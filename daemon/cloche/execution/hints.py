"""Tells a failing file what it looked for and was not given, and which setting gives it."""

import posixpath
import re
import shlex
from itertools import islice

from cloche.core.text import clean
from cloche.execution.trace import Trace
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.result_pb2 import FileRun
from cloche_sandbox.profile import Profile

_NAMES_SHOWN = 3
_FAILURES_READ = 20


def hint(run: FileRun, traced: Trace, dispatch: FrozenDispatch, profile: Profile) -> str:
    left_out = "".join(f"\0{path}/" for path in dispatch.left_out)
    ignored = (
        f"It looked for {path}, which is in the checkout but is ignored."
        f" To add it, pass `--include {shlex.quote(path)}` from the checkout's root."
        for path in traced.absent
        if f"\0{path}/" in left_out
    )
    links = (
        f"{path} is a link that leaves the world, so it was not followed. Copy its target in."
        for path in traced.escaping
    )
    given = {"node", *map(posixpath.basename, profile.programs)}
    said = " ".join(f"{each.message} {each.output}" for each in run.failures[:_FAILURES_READ])
    programs = (
        f'It looked for the program {name}, which the profile "{profile.name}" withholds.'
        " Use a profile that lists it under `programs`."
        for name in map(posixpath.basename, traced.programs)
        # Runners look for programs that they can do without, such as watchman.
        if name not in given and re.search(rf"\b{re.escape(name)}\b", said)
    )
    hints = [each for kind in (ignored, links, programs) for each in islice(kind, _NAMES_SHOWN)]
    if traced.wanted_network and profile.network != "host":
        hints.append(
            f'It tried to reach the network, which the profile "{profile.name}" withholds.'
            ' Use a profile with `network = "host"`.'
        )
    return clean(" ".join(hints))
