"""Keeps the executors away from an identity's checkout."""

from dataclasses import dataclass, replace

from cloche.admission.confinement import NO_CHECKOUT
from cloche.admission.identities import LOCAL_CALLER
from cloche.execution.executor import Executor, Progress, Work
from cloche.v1.dispatch_pb2 import FrozenDispatch


@dataclass(frozen=True)
class BlindingExecutor:
    """A hint says whether the checkout has a path, which a link could put anywhere on the host."""

    _inner: Executor

    async def execute(self, work: Work, progress: Progress) -> None:
        if work.dispatch.caller != LOCAL_CALLER:
            dispatch = FrozenDispatch()
            dispatch.CopyFrom(work.dispatch)
            dispatch.workspace = NO_CHECKOUT
            work = replace(work, dispatch=dispatch)
        await self._inner.execute(work, progress)
