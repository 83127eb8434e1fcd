"""Has a project's own coverage tool add up one group's records, in a sandbox that runs no test."""

import asyncio
import functools
import json
import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cloche.core.errors import Fault
from cloche.core.groups import trees_of
from cloche.core.records import sha256
from cloche.execution.asked import revealed
from cloche.execution.trace import Trace
from cloche.plans.sandboxes import Sandboxes, Task
from cloche.reuse import parts
from cloche.reuse.flights import Made
from cloche.reuse.keys import dispatch_key
from cloche.runners.causes import output_tail
from cloche.runners.measures import launch_report, reported, take_events
from cloche.runners.places import uncoloured
from cloche.runners.report import read_report
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.job import Outcome


class Answer(NamedTuple):
    """What the tool gave. With no lcov, it has failed."""

    lcov: list[str]
    # A threshold was missed.
    is_short: bool
    output: str


async def ask_tool(
    sandboxes: Sandboxes, group: pb.Group, records: Sequence[bytes], needed: Collection[str]
) -> Answer:
    """The answer is reused, as a pass is, while the records and what it read are the same."""
    dispatch = sandboxes.dispatch
    given = (group.SerializeToString(deterministic=True), *records)
    key = f"coverage:{dispatch_key(dispatch)}:{sha256(''.join(map(sha256, given)).encode())}"
    ask = functools.partial(_ask, sandboxes, key, group, records, needed)
    return await sandboxes.once(key, trees_of(dispatch, group), ask, name_of_report(group))


async def _ask(
    sandboxes: Sandboxes,
    key: str,
    group: pb.Group,
    records: Sequence[bytes],
    needed: Collection[str],
) -> Made[Answer]:
    dispatch = sandboxes.dispatch
    trees, way = trees_of(dispatch, group), revealed(group, sandboxes.env)
    may_reuse = dispatch.effect_class == pb.EFFECT_CLASS_REPLAY_SAFE
    if may_reuse and not dispatch.fresh:
        found = await asyncio.to_thread(sandboxes.records.find, key, trees)
        if found and found.value:
            return Made(Answer(*json.loads(zlib.decompress(found.value))), trees, found.inputs)

    def read(outcome: Outcome, traced: Trace | None) -> Made[Answer]:
        outcome, events = take_events(outcome)
        errors = read_report(outcome.report, [], batched=True).shared.failures
        said = [*(each.message for each in errors), output_tail(outcome)]
        said += [f"It hit the {outcome.limit} limit."] if outcome.limit else []
        output = sandboxes.env.masked(uncoloured("\n".join(said)).strip())
        answer = Answer(*(reported(events) or ([], False)), output)
        if answer.lcov and traced and may_reuse:
            value = zlib.compress(json.dumps(answer).encode(), 1)
            sandboxes.records.add(key, trees, traced.inputs, value)
        return Made(answer, trees, traced.inputs if traced else None)

    texts = await asyncio.to_thread(_load_parts, sandboxes, needed)
    task = Task(trees, lambda image: launch_report(image.root, way, records, texts), read)
    return await sandboxes.step(task, name_of_report(group))


def name_of_report(group: pb.Group) -> str:
    return f"{group.directory}: coverage (report)" if group.directory else "coverage (report)"


def _load_parts(sandboxes: Sandboxes, needed: Collection[str]) -> dict[str, bytes]:
    texts = {digest: sandboxes.cache.get(parts.SPACE, digest) or b"" for digest in needed}
    if not all(texts.values()):
        raise Fault("FILE_DAMAGED", "The cache has lost a part of the coverage. Run again.")
    return texts
