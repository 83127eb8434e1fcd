import asyncio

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
