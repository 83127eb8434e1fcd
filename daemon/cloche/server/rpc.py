"""Puts the service on gRPC: who is calling, and how a refusal becomes a status."""

import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
import structlog
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from cloche.admission.admission import no_fleet
from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.runtime.faults import is_disk_full
from cloche.server.access import (
    WORKER_CALLS,
    Context,
    authenticate,
    authorize,
    check_file_view,
    check_signing_key,
    is_local,
)
from cloche.server.service import Service
from cloche.v1 import fleet_pb2, objects_pb2, service_pb2

SERVICE = service_pb2.DESCRIPTOR.services_by_name["ClocheService"]
SERVICES = (
    SERVICE,
    objects_pb2.DESCRIPTOR.services_by_name["ObjectService"],
    fleet_pb2.DESCRIPTOR.services_by_name["FleetService"],
)

log = structlog.get_logger()


class Handlers:
    """Serves every method of the protos, and counts the calls."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.open_calls = 0
        self.last_call_s = time.monotonic()
        self.count_call: Callable[[str, str, float], None] = lambda *_: None

    def register(self, server: grpc.aio.Server) -> None:
        for service in SERVICES:
            handlers = {method.name: self._handler(method) for method in service.methods}
            generic = grpc.method_handlers_generic_handler(service.full_name, handlers)
            server.add_generic_rpc_handlers([generic])

    def _handler(self, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
        owner = self._service.worker_service if method.name in WORKER_CALLS else self._service
        name = re.sub(r"\B([A-Z])", r"_\1", method.name).lower()
        serve: Any = getattr(owner, name) if owner else _no_fleet

        async def unary(request: Message, context: Context) -> Message:
            with self._call(method, context):
                caller = self._caller(method, context)
                check_file_view(context, request)
                if method.name != "DescribeDaemon":  # Its reply names the key.
                    check_signing_key(context, self._service.keys)
                answer: Message = await serve(caller, request)
                return answer
            return reply()

        async def stream(request: Message, context: Context) -> AsyncIterator[Message]:
            with self._call(method, context):
                async for answer in serve(self._caller(method, context), request):
                    yield answer

        parse = message_factory.GetMessageClass(method.input_type).FromString
        reply = message_factory.GetMessageClass(method.output_type)
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, parse, reply.SerializeToString)
        return grpc.unary_unary_rpc_method_handler(unary, parse, reply.SerializeToString)

    def _caller(self, method: MethodDescriptor, context: Context) -> str:
        identities = self._service.admission.identities
        caller = authenticate(context, identities)
        structlog.contextvars.bind_contextvars(caller=caller)
        authorize(caller, method.name, identities)
        return caller

    @contextmanager
    def _call(self, method: MethodDescriptor, context: Context) -> Iterator[None]:
        self.open_calls += 1
        started_s, outcome = time.monotonic(), "CANCELLED"
        try:
            yield
            outcome = "OK"
        except Refusal as refusal:
            outcome = refusal.reason.value
            log.info("refused", call=method.name, reason=outcome, peer=context.peer())
            _set_status(context, refusal.reason.code, refusal.reason, str(refusal))
        except Exception as error:
            if is_disk_full(error):
                outcome = Reason.DISK_FULL.value
                message = "The disk of the state directory is full. Make room, or run `cloche gc`."
                _set_status(context, Reason.DISK_FULL.code, outcome, message)
            else:
                outcome = "INTERNAL"
                log.exception("failed", call=method.name)
                # An error's text can name any path of the host.
                cause = repr(error) if is_local(context) else type(error).__name__
                message = f"Cloche failed: {cause}. The daemon's log has more."
                _set_status(context, outcome, outcome, message)
        finally:
            self.open_calls -= 1
            self.last_call_s = time.monotonic()
            self.count_call(method.name, outcome, self.last_call_s - started_s)


async def _no_fleet(_caller: str, _request: Message) -> Message:
    raise no_fleet()


def _set_status(context: Context, code_name: str, reason: str, message: str) -> None:
    code = grpc.StatusCode[code_name]
    message = clean(message)
    message = shorten(message, len(message.encode()[: LIMITS.status_bytes].decode(errors="ignore")))
    status = status_pb2.Status(code=code.value[0], message=message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain="cloche"))
    context.set_code(code)
    context.set_details(message)
    context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))
