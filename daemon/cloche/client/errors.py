"""What a failed call means to its caller."""

import grpc

from cloche.core.errors import Reason, Refusal

_FAILURES = (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN, grpc.StatusCode.DATA_LOSS)


class Unavailable(Exception):
    """No daemon gave an answer. Sending the request again under its `request_id` is safe."""


class NotServing(Unavailable):
    """Nothing takes the connection, as opposed to a daemon that takes it and hangs or fails."""


def may_retry(error: grpc.RpcError) -> bool:
    # A server that stops ends its calls with either of these.
    return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


def explain(error: grpc.RpcError) -> Refusal | Unavailable:
    from google.rpc import error_details_pb2, status_pb2

    message = error.details() or error.code().name
    # The asyncio and the blocking errors agree only on iterating over pairs.
    trailers = dict(tuple(error.trailing_metadata() or ()))  # type: ignore[arg-type, var-annotated]
    status = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b""))
    info = error_details_pb2.ErrorInfo()
    if any(detail.Unpack(info) for detail in status.details):
        if info.reason in Reason.__members__:
            return Refusal(Reason[info.reason], message)
        if error.code() not in _FAILURES:
            # A newer daemon has reasons that this client does not know.
            return Refusal(Reason.INVALID_REQUEST, f"{info.reason}: {message}")
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        advice = "Upgrade it, or end it with `cloche stop`."
        return Refusal(Reason.INVALID_REQUEST, f"The daemon is too old for this call. {advice}")
    return Unavailable(f"The daemon failed ({error.code().name}): {message}")
