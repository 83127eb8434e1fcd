import asyncio
import heapq
import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.execution.slots import Slots


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


@given(st.integers(1, 3), st.lists(st.sampled_from("abc") | st.integers(0, 20), max_size=40))
def test_slots_are_never_overfilled_leaked_or_given_to_the_richer_caller(count, steps):
    async def scenario():
        slots = Slots(count)
        tasks, holding = {}, set()

        async def hold(caller):
            async with slots.hold(caller):
                holding.add(asyncio.current_task())
                await asyncio.Event().wait()

        for step in steps:
            before = set(holding)
            if isinstance(step, str):
                tasks[asyncio.create_task(hold(step))] = step
            elif tasks:
                ended = list(tasks)[step % len(tasks)]
                ended.cancel()
                del tasks[ended]
                holding.discard(ended)
            await settle()
            assert len(holding) == min(count, len(tasks))
            held = [tasks[task] for task in holding & before]
            for granted in holding - before:
                for waiting in tasks.keys() - holding:
                    assert held.count(tasks[granted]) <= held.count(tasks[waiting])

    asyncio.run(scenario())


@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize("weights", [(1, 1), (3, 1), (1, 10), (2, 3, 5)], ids=str)
def test_callers_who_compete_get_time_in_proportion_to_their_weights(count, weights):
    now_s, ends, numbers, used_s = 0, [], itertools.count(), Counter()

    async def lane(slots, caller, length_s):
        while True:
            async with slots.hold(caller):
                heapq.heappush(ends, (now_s + length_s, next(numbers), end := asyncio.Event()))
                await end.wait()
                used_s[caller] += length_s

    async def scenario():
        nonlocal now_s
        slots = Slots(count, lambda: now_s)
        slots.weights = dict(zip("abc", weights, strict=False))
        # Each has one run, with a lane for each slot, and files of a length of its own.
        lengths = zip(slots.weights, (1, 3, 2), strict=False)
        lanes = [asyncio.create_task(lane(slots, *each)) for each in lengths for _ in range(count)]
        for _ in range(400):
            await settle()
            assert len(ends) == count
            now_s, _, end = heapq.heappop(ends)
            end.set()
        assert not any(each.done() for each in lanes)

    asyncio.run(scenario())
    shares = [used_s[caller] / used_s.total() for caller in "abc"[: len(weights)]]
    assert shares == pytest.approx([weight / sum(weights) for weight in weights], abs=0.04)
