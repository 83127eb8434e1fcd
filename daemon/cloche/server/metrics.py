"""Prometheus metrics on loopback. Imported only when `metrics_port` asks for them."""

from contextlib import AsyncExitStack

from prometheus_client import Counter, Gauge, Histogram, start_http_server
from structlog.typing import EventDict

from cloche.server.config import ConfigError
from cloche.server.service import Service

_BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 3600)
_CALLS = Counter("cloche_calls", "Calls, by how they ended", ["call", "outcome"])
_DURATIONS = Histogram("cloche_call_seconds", "Time to answer", ["call"], buckets=_BUCKETS_S)
_SETTLED = Counter("cloche_operations_settled", "Operations that reached T2", ["verdict"])
_FILES = Counter("cloche_files", "Test files of settled operations, by their source", ["source"])
_WAITS = Histogram("cloche_slot_wait_seconds", "Time to get a slot", buckets=_BUCKETS_S)


def count_call(call: str, outcome: str, duration_s: float) -> None:
    _CALLS.labels(call, outcome).inc()
    _DURATIONS.labels(call).observe(duration_s)


def count_event(_logger: object, _level: str, event: EventDict) -> EventDict:
    if event["event"] == "settled":
        _SETTLED.labels(event["verdict"]).inc()
        for source, count in event["files"].items():
            _FILES.labels(source).inc(count)
    return event


def serve_metrics(stack: AsyncExitStack, port: int, service: Service) -> None:
    service.slots.on_wait = _WAITS.observe
    archive = service.runtime.archive
    for name, meaning, read in (
        ("operations_active", "Operations between T1 and T2", lambda: len(service.runtime.active)),
        ("slots", "Test files that may run at once", lambda: service.slots.count),
        ("ledger_events", "Events in the ledger", lambda: service.ledger.head),
        ("store_bytes", "The size of the store", lambda: service.janitor.store_bytes),
        ("archive_bytes", "The size of the archive", archive.size_bytes if archive else lambda: 0),
    ):
        Gauge(f"cloche_{name}", meaning).set_function(read)
    try:
        server, _ = start_http_server(port, addr="127.0.0.1")
    except OSError as error:
        raise ConfigError(f"`metrics_port` {port}: {error.strerror}. Choose another.") from None
    stack.callback(server.server_close)
    stack.callback(server.shutdown)
