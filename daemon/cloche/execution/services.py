"""What a job asks for when it needs services. reuse/services.py answers, and keeps their data."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from cloche.core.env import Env
from cloche.core.groups import Trees
from cloche.runners.services import ServiceFailed
from cloche.toolchains.images import Image
from cloche.v1.dispatch_pb2 import FrozenDispatch, Recipe, Services
from cloche_sandbox.job import Job, Outcome

Start = Callable[[Job], Awaitable[Outcome]]


@dataclass(frozen=True)
class Occasion:
    """What the jobs of one run have in common."""

    dispatch: FrozenDispatch
    image: Image
    env: Env
    # Under `--fresh`, only data that was prepared under this name is used.
    name: str
    # A preparation that has failed is not tried again for each file.
    failures: dict[tuple[str, Trees], ServiceFailed] = field(default_factory=dict)


@dataclass(frozen=True)
class Wanted:
    """The services of one job."""

    services: Sequence[Services]
    trees: Trees
    # This manifest stands in for all that would be prepared.
    data: str = ""

    def recipes(self, dispatch: FrozenDispatch) -> list[Recipe]:
        names = {name for each in self.services for name in each.names}
        return [each for each in dispatch.recipes if each.name in names]


class Serving(Protocol):
    async def run(self, occasion: Occasion, wanted: Wanted, job: Job, start: Start) -> Outcome:
        """Has `start` run the job beside its services. Raises ServiceFailed."""
