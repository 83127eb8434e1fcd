"""Keeps the store within its budget and the cache fresh, on a thread beside the runs."""

import asyncio
import gc
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog

from cloche.archive import lending
from cloche.core.errors import Refusal
from cloche.core.limits import LIMITS
from cloche.reuse import foreign, imports, passes
from cloche.store.cache import Cache
from cloche.store.pins import names_of
from cloche.store.store import Store, frozen_names
from cloche.toolchains.images import Image, Images
from cloche.toolchains.toolchains import Toolchains
from cloche.v1.dispatch_pb2 import FrozenDispatch, Recipe, Toolchain

# An automatic collection leaves room, so that the next is not due at once.
_REFILL_SHARE = 0.8

log = structlog.get_logger()


class HeldImages(Images):
    """An image's root stays in the store while a run or a warm sandbox has the image."""

    def verified(
        self, toolchain: Toolchain, profile_digest: str, recipes: Iterable[Recipe] = ()
    ) -> Image:
        image = super().verified(toolchain, profile_digest, recipes)
        self._store.hold(image, image.root)
        return image


def needed_by(dispatches: Iterable[FrozenDispatch], images: Images) -> Iterator[str]:
    """The names of all that these would need to start again."""
    for dispatch in dispatches:
        yield from frozen_names(dispatch)
        with suppress(Refusal):  # The operation finds the damage for itself.
            yield from names_of(images.trees(dispatch), images.programs(dispatch))


class Janitor:
    """Collects when the store is over its budget, once a day, and when it is asked to."""

    def __init__(
        self,
        store: Store,
        cache: Cache,
        in_flight: Callable[[], Iterable[FrozenDispatch]],
        images: HeldImages,
        toolchains: Toolchains,
        budget_bytes: int,
        pass_age_s: int,
    ) -> None:
        self._pass_age_s = pass_age_s
        self._store = store
        self._cache = cache
        self._in_flight = in_flight
        self._images = images
        self._toolchains = toolchains
        self._budget_bytes = budget_bytes
        # It has its own, since a collection waits for admissions, which need the loop's threads.
        self._thread = ThreadPoolExecutor(1)
        # This is the last measured size, less what `_growth_bytes` was then.
        self._base_bytes = 0

    @property
    def store_bytes(self) -> int:
        return self._base_bytes + self._growth_bytes()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def watch(self) -> None:
        measured, busy_s = False, time.monotonic()
        while True:
            await asyncio.sleep(LIMITS.upkeep_check_s)
            if list(self._in_flight()):
                busy_s = time.monotonic()
            # A caller that has just had its result is likely to call again.
            is_quiet = time.monotonic() - busy_s > LIMITS.full_pass_quiet_s
            if is_quiet and gc.get_count()[2] > LIMITS.young_passes:
                gc.collect()
            try:
                if not measured:
                    await asyncio.wrap_future(self._thread.submit(self._measure))
                    measured = True
                over = self.store_bytes > self._budget_bytes
                if not over and time.time() - self._store.collected_s < LIMITS.upkeep_age_s:
                    continue
                await self.collect(int(self._budget_bytes * (_REFILL_SHARE if over else 1)))
            except Exception:
                log.exception("not collected")
            await asyncio.sleep(LIMITS.upkeep_pause_s)

    async def collect(self, budget_bytes: int | None) -> tuple[int, int]:
        """The bytes that stay, and those that went."""
        budget_bytes = self._budget_bytes if budget_bytes is None else budget_bytes
        return await asyncio.wrap_future(self._thread.submit(self._collect, budget_bytes))

    def _growth_bytes(self) -> int:
        return self._store.added_bytes + self._store.database_bytes()

    def _measure(self) -> None:
        self._base_bytes = self._store.size_bytes() - self._growth_bytes()

    def _collect(self, budget_bytes: int) -> tuple[int, int]:
        for space in ("reuse", passes.SPACE, lending.SPACE, imports.SPACE, foreign.SPACE):
            self._cache.expire(max(LIMITS.reuse_age_s, self._pass_age_s), space)
        self._cache.expire(LIMITS.cache_age_s)
        before, after = self._store.collect(
            budget_bytes, lambda: needed_by(self._in_flight(), self._images)
        )
        self._base_bytes = after - self._growth_bytes()
        self._toolchains.forget_evicted()
        log.info("collected", store_bytes=after, freed_bytes=before - after)
        return after, max(0, before - after)
