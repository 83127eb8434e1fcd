"""What one run takes from the parked sandboxes, and what it leaves for the next ones."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from cloche.core.groups import name_of
from cloche.core.limits import LIMITS
from cloche.execution.order import Batch
from cloche.execution.spots import Spot, Waiting
from cloche.runners.ahead import head_in
from cloche.store.errors import Damaged, Missing
from cloche.store.trees import Tree
from cloche.v1.dispatch_pb2 import Group, TestFile
from cloche_sandbox.job import Access, Admit, Change, Job, Outcome, SandboxError


@dataclass(frozen=True)
class Claim:
    """A spot that a run has taken for one of its batches."""

    spot: Spot
    tree: Tree
    changes: tuple[Change, ...]
    # This sandbox is known to hold in that tree.
    checked: Waiting | None

    async def resume(self, job: Job, admit: Admit) -> Outcome | None:
        """None if the batch must run cold after all. Nothing outside the sandbox has happened."""
        spot = self.spot
        try:
            if not spot.waiting and spot.coming:
                spot.waiting, spot.coming = await spot.coming, None
            spot.stop_coming()
            if not (waiting := spot.waiting) or not waiting.sandbox.alive or waiting.is_old:
                return None
            if waiting is self.checked or await asyncio.to_thread(spot.holds, waiting, self.tree):
                outcome = await waiting.sandbox.resume(job, self.changes, admit)
                spot.tell("resumed")
                return outcome
        except (SandboxError, Damaged, Missing) as error:
            spot.tell("not_resumed", why=str(error))
        finally:
            spot.end()
        return None


@dataclass
class Visit:
    """One run's dealings with parking."""

    # These are by the name of the batch's first file.
    claims: dict[str, tuple[Batch, Claim]] = field(default_factory=dict)
    # These files were edited lately, by the `id` of each group that can park.
    edited: dict[int, tuple[str, ...]] = field(default_factory=dict)
    # For each file that ran, this has those of them that its sandbox read, and its leading imports.
    used: dict[str, tuple[frozenset[str], object]] = field(default_factory=dict)

    @property
    def batches(self) -> list[Batch]:
        return [batch for batch, _ in self.claims.values()]

    async def resume(self, files: Sequence[TestFile], job: Job, admit: Admit) -> Outcome | None:
        _, claim = self.claims.get(name_of(files[0]), (None, None))
        return await claim.resume(job, admit) if claim else None

    def note(self, group: Group, files: Sequence[TestFile], outcome: Outcome) -> None:
        edited, seen = self.edited.get(id(group)), outcome.observations
        if not (edited and seen) or outcome.limit or len(self.used) >= LIMITS.parked_files:
            return
        read = (each for each in edited if seen.paths.get(f"{seen.world}/{each}", 0) & Access.READ)
        if used := frozenset(read):
            # A coverage tool must see the test file loaded as it always is.
            head = None if group.coverage else head_in(outcome.report)
            self.used |= dict.fromkeys(map(name_of, files), (used, head))
