"""Who is calling, and whether that caller may make this call."""

from typing import Any

import grpc
from google.protobuf.message import Message

from cloche.core.errors import Reason, Refusal
from cloche.core.identities import LOCAL_CALLER, Identities
from cloche.core.signing import KEY_HEADER, check_signer
from cloche.ledger.keys import Keys
from cloche.server.certificates import holder
from cloche.v1 import service_pb2 as pb
from cloche.v1.passes_pb2 import ExportPassesRequest
from cloche.worlds import file_view
from cloche.worlds.uploads import UPLOADED

# An identity may make these, unless its `calls` narrows them. Any other call is for the Unix
# socket alone, so a new one is closed to TCP until it is listed.
CLIENT_CALLS = (
    *("DescribeDaemon", "AcceptToolchain", "AcceptWorld", "Admit", "Dispatch", "GetOperation"),
    *("WatchOperation", "CancelOperation", "ListOperations", "WatchLedger", "ArchiveRead"),
    "UploadObjects",
)
# It may make these only if its `calls` lists them. The first signs with the daemon's key, and the
# second takes passes on the caller's word.
GRANTED_CALLS = ("ExportPasses", "ImportPasses")
# An identity with `worker = true` may make these instead.
WORKER_CALLS = ("ListQueues", "GetDispatch", "TakeBatch", "ReportFiles", "ReadObjects")
# Clients greet with the first. The second decodes results, and so is no permission.
IRREMOVABLE_CALLS = ("DescribeDaemon", "ArchiveRead")

Context = grpc.aio.ServicerContext[Any, Any]

_OWN_VIEW = file_view.file_view()


def is_local(context: Context) -> bool:
    return context.peer().startswith("unix:")


def authenticate(context: Context, identities: Identities) -> str:
    if is_local(context):
        return LOCAL_CALLER
    for pem in context.auth_context().get("x509_pem_cert", ()):
        return identities.named(holder(pem)).name
    raise Refusal(Reason.NOT_ALLOWED, "A call on TCP needs a client certificate.")


def authorize(caller: str, call: str, identities: Identities) -> None:
    identity = identities.limiting(caller)
    if identity and call not in (*identity.calls, *IRREMOVABLE_CALLS):
        raise identity.refusal(f"the call {call}", "calls")


def check_file_view(context: Context, request: Message) -> None:
    """Refuses to read a path for a caller who sees other files there, as in another container."""
    view = _headers(context).get(file_view.HEADER, _OWN_VIEW)
    if view != _OWN_VIEW and _names_callers_files(request):
        raise Refusal(
            Reason.OTHER_FILE_VIEW,
            "The daemon is in another container or mount namespace, and sees other files than you."
            " Send the checkout with `upload`, or give each container a CLOCHE_HOME of its own.",
        )


def check_signing_key(context: Context, keys: Keys) -> None:
    """Refuses a caller who names another key than the one that would sign its result."""
    if wanted := _headers(context).get(KEY_HEADER):
        check_signer(keys.public_pem, wanted)


def _headers(context: Context) -> dict[str, Any]:
    return dict(tuple(context.invocation_metadata() or ()))


def _names_callers_files(request: Message) -> bool:
    match request:
        case pb.AcceptToolchainRequest():
            return not request.sha256
        case ExportPassesRequest():
            return True
        case pb.AdmitRequest():
            return _names_callers_files(request.dispatch)
        case pb.DispatchRequest(use_accepted_world=True):
            return not request.workspace.startswith(UPLOADED)
        case pb.AcceptWorldRequest() | pb.DispatchRequest():
            return not request.HasField("upload")
    return False
