"""Answers workers, about the fleet's unsettled operations and nothing else."""

import asyncio
import functools
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cloche.core.errors import Reason, Refusal
from cloche.core.groups import all_manifests
from cloche.core.identities import LOCAL_CALLER
from cloche.core.limits import LIMITS
from cloche.core.records import record_digest, sha256
from cloche.core.text import clean, shorten
from cloche.fleet.run import Run
from cloche.store.nodes import Mode
from cloche.store.store import Damaged, Missing, Store
from cloche.store.transfer import Key, pieces
from cloche.toolchains.images import Images
from cloche.v1 import fleet_pb2 as pb
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.objects_pb2 import ReadObjectsRequest, ReadObjectsResponse

_Queue = pb.ListQueuesResponse.Queue


class WorkerService:
    """Each public coroutine is the call of the same name."""

    def __init__(self, store: Store, images: Images, daemon_key: str) -> None:
        self._store = store
        self._images = images
        # Keeps daemons that share a Temporal namespace apart.
        self.name = f"cloche-{sha256(daemon_key.encode())[:16]}"
        self._runs: dict[str, tuple[Run, _Queue]] = {}
        self._version = uuid.uuid4().hex
        self._changed = asyncio.Event()
        # The slots that each worker last said it had, and when. Oldest first.
        self._heard: dict[tuple[str, str], tuple[int, float]] = {}
        self._objects_of = functools.lru_cache(8)(self._reach)

    @property
    def slots(self) -> int:
        since_s = time.monotonic() - 2 * LIMITS.queue_wait_s
        return sum(slots for slots, heard_s in self._heard.values() if heard_s > since_s)

    @contextmanager
    def serving(self, run: Run) -> Iterator[str]:
        """Yields the run's task queue, which only workers that meet its demands poll."""
        operation_id, dispatch = run.work.operation_id, run.work.dispatch
        demands = FrozenDispatch(
            platform=dispatch.platform,
            toolchain_digest=dispatch.toolchain_digest,
            profile_digest=dispatch.profile_digest,
            recipes=dispatch.recipes,
            guarantees=dispatch.guarantees,
            host_limits=dispatch.host_limits,
        )
        name = f"{self.name}-{record_digest('demands', demands)[:32]}"
        self._runs[operation_id] = (
            run,
            _Queue(name=name, operation_id=operation_id, demands=demands),
        )
        self._version = uuid.uuid4().hex
        self._changed.set()
        self._changed.clear()
        try:
            yield name
        finally:
            del self._runs[operation_id]

    async def list_queues(
        self, caller: str, request: pb.ListQueuesRequest
    ) -> pb.ListQueuesResponse:
        key = caller, request.worker_id[:64]
        self._heard.pop(key, None)
        self._heard[key] = request.slots, time.monotonic()
        if len(self._heard) > LIMITS.workers:
            del self._heard[next(iter(self._heard))]
        if request.version == self._version:
            with suppress(TimeoutError):
                async with asyncio.timeout(LIMITS.queue_wait_s):
                    await self._changed.wait()
        queues = {queue.name: queue for _, queue in self._runs.values()}
        return pb.ListQueuesResponse(version=self._version, queues=queues.values())

    async def get_dispatch(self, _: str, request: pb.GetDispatchRequest) -> pb.GetDispatchResponse:
        return pb.GetDispatchResponse(dispatch=self._run(request.operation_id).work.dispatch)

    async def take_batch(self, caller: str, request: pb.TakeBatchRequest) -> pb.TakeBatchResponse:
        name = shorten(clean(request.worker), 64) or "worker"
        worker = name if caller == LOCAL_CALLER else f"{caller}/{name}"
        run = self._run(request.operation_id)
        paths = run.take(caller, worker, request)
        env = run.work.env.values if paths else {}
        return pb.TakeBatchResponse(paths=paths, env=env, attempt=run.work.attempt)

    async def report_files(
        self, caller: str, request: pb.ReportFilesRequest
    ) -> pb.ReportFilesResponse:
        self._run(request.operation_id).report(caller, request)
        return pb.ReportFilesResponse()

    async def read_objects(self, _: str, request: ReadObjectsRequest) -> ReadObjectsResponse:
        dispatch = self._run(request.operation_id).work.dispatch
        try:
            return await asyncio.to_thread(self._read, dispatch, request)
        except (Damaged, Missing) as error:
            raise Refusal(Reason.FILE_DAMAGED, f"On the daemon, {error}. Run again.") from None

    def _read(self, dispatch: FrozenDispatch, request: ReadObjectsRequest) -> ReadObjectsResponse:
        wanted = request.wanted[: LIMITS.transfer_objects]
        image = dispatch.toolchain_digest, dispatch.profile_digest, *self._images.programs(dispatch)
        foreign = {(want.is_node, want.digest) for want in wanted} - {(False, d) for d in image}
        for manifest in (*all_manifests(dispatch), *self._images.trees(dispatch)):
            foreign = foreign and foreign - self._objects_of(manifest)
        if foreign:
            raise Refusal(Reason.NOT_ALLOWED, "A worker reads only the objects of its operation.")
        return ReadObjectsResponse(pieces=pieces(self._store, wanted))

    def _reach(self, manifest: str) -> set[Key]:
        entries = self._store.tree(manifest).entries()
        return {(True, manifest), *((e.mode is Mode.DIRECTORY, e.digest) for _, e in entries)}

    def _run(self, operation_id: str) -> Run:
        if operation_id not in self._runs:
            raise Refusal(Reason.OPERATION_UNKNOWN, "This operation is not running on the fleet.")
        return self._runs[operation_id][0]
