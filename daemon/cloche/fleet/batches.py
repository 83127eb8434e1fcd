"""Splits a run into batches: the longest files first, and smaller batches towards the end."""

import statistics

from cloche.core.groups import name_of
from cloche.core.limits import LIMITS
from cloche.execution.executor import Work
from cloche.runners import launching
from cloche.v1.dispatch_pb2 import TestFile

_UNKNOWN_MS = 500


def plan_batches(work: Work, slots: int) -> list[list[str]]:
    known = [past.duration_ms for past in work.past.values()]
    usual_ms = statistics.median(known) if known else _UNKNOWN_MS

    def cost_ms(*files: TestFile) -> float:
        pasts = (work.past.get(name_of(file)) for file in files)
        return sum(max(1, past.duration_ms if past else usual_ms) for past in pasts)

    # Files that share a sandbox stay together.
    units = [
        unit
        for group, files in work.groups
        for unit in launching.batches(group, sorted(files, key=cost_ms, reverse=True), slots)
    ]
    units.sort(key=lambda unit: -cost_ms(*unit))
    left_ms = sum(cost_ms(*unit) for unit in units)
    least_ms = max(LIMITS.batch_least_ms, left_ms / LIMITS.batches)
    batches: list[list[str]] = []
    room_ms = 0.0
    for unit in units:
        if room_ms <= 0:
            # A third of a slot's share of what is left, so that all slots end at about one time.
            room_ms = max(least_ms, min(LIMITS.batch_most_ms, left_ms / slots / 3))
            batches.append([])
        batches[-1] += (name_of(file) for file in unit)
        room_ms -= cost_ms(*unit)
        left_ms -= cost_ms(*unit)
    return batches
