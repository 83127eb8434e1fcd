"""All that Temporal sees: one workflow for an operation, and one activity for each batch."""

import asyncio
import functools
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig

from cloche.core.limits import LIMITS

RUN_BATCH = "cloche.batch"


@dataclass(frozen=True)
class BatchList:
    operation_id: str
    plan_id: str
    dispatch_digest: str
    queue: str
    batches: list[int]
    at_once: int
    attempts: int
    deadline_ms: int


@dataclass(frozen=True)
class Batch:
    operation_id: str
    plan_id: str
    dispatch_digest: str
    number: int


@workflow.defn(name="cloche.operation", sandboxed=False)
class Operation:
    @workflow.run
    async def run(self, plan: BatchList) -> None:
        numbers = iter(plan.batches)

        async def lane() -> None:
            for number in numbers:
                await workflow.execute_activity(
                    RUN_BATCH,
                    Batch(plan.operation_id, plan.plan_id, plan.dispatch_digest, number),
                    task_queue=plan.queue,
                    start_to_close_timeout=timedelta(milliseconds=plan.deadline_ms),
                    heartbeat_timeout=timedelta(seconds=LIMITS.worker_silence_s),
                    retry_policy=RetryPolicy(maximum_attempts=plan.attempts),
                )

        await asyncio.gather(*(lane() for _ in range(min(plan.at_once, len(plan.batches)))))


async def connect(address: str) -> Client:
    """The namespace, TLS and any key come from Temporal's own variables and profile."""
    settings = ClientConfig.load_client_connect_config()
    settings["target_host"] = address
    return await Client.connect(**settings, runtime=_runtime())


@functools.cache
def _runtime() -> Runtime:
    # Its own log is not JSON, and has a line for each retry.
    return Runtime(telemetry=TelemetryConfig(logging=None))
