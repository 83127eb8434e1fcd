"""Does the slow part of writing or reading a large event once, and outside the ledger's lock."""

import threading
from dataclasses import dataclass

from cachetools import LRUCache

from cloche.core.limits import LIMITS
from cloche.core.proto_json import Json
from cloche.core.records import canonical_record, record_digest
from cloche.ledger.decoder import VERSION, candidate_json, decode, decode_json
from cloche.ledger.scanner import GENESIS
from cloche.v1 import ledger_pb2 as pb
from cloche.v1.dispatch_pb2 import FrozenDispatch, Plan

_lock = threading.Lock()
# The keys are the stored bytes themselves, so a row that was changed is never found here.
_decoded = LRUCache[bytes, pb.Event](LIMITS.remembered_large_events)


def header(sequence: int, previous: str, time_unix_ms: int) -> Json:
    return {
        "version": VERSION,
        "sequence": str(sequence),
        "previous": previous,
        "time_unix_ms": str(time_unix_ms),
    }


def prepared_body(operation_id: str, dispatch: FrozenDispatch) -> Json:
    frozen = candidate_json(dispatch)
    prepared = {"dispatch": frozen, "dispatch_digest": record_digest("dispatch", frozen)}
    return {"prepared": prepared | {"operation_id": operation_id}}


def planned_body(operation_id: str, plan: Plan) -> Json:
    value = candidate_json(plan)
    planned = {"plan": value, "plan_digest": record_digest("plan", value)}
    return {"planned": planned | {"operation_id": operation_id}}


@dataclass(frozen=True)
class Draft:
    """An event that has passed the decoder and is encoded, and lacks only its place."""

    body: Json
    _event: pb.Event
    _encoded: bytes

    @classmethod
    def of(cls, body: Json) -> "Draft":
        (value,) = body.values()
        return cls(body, decode_json(body | header(1, GENESIS, 1)), canonical_record(value))

    def placed(self, place: Json) -> tuple[pb.Event, bytes]:
        """The event with this header, and its bytes."""
        event = pb.Event()
        event.CopyFrom(self._event)
        event.sequence, event.time_unix_ms = int(place["sequence"]), int(place["time_unix_ms"])
        event.previous = place["previous"]
        # No value of a header is null.
        data = canonical_record(place | dict.fromkeys(self.body)).replace(b"null", self._encoded, 1)
        with _lock:
            _decoded[data] = event
        return event, data


def decode_once(data: bytes) -> pb.Event:
    """`decode`, but it remembers the last few large events."""
    if len(data) < LIMITS.large_event_bytes:
        return decode(data)
    with _lock:
        event = _decoded.get(data)
    if event is None:
        event = decode(data)
        with _lock:
            _decoded[data] = event
    return event
