"""Who is calling, and whether that caller may make this call."""

from typing import Any

import grpc

from cloche.core.errors import Reason, Refusal
from cloche.core.identities import LOCAL_CALLER, Identities
from cloche.server.certificates import holder

# An identity may make these, unless its `calls` narrows them. Any other call is for the Unix
# socket alone, so a new one is closed to TCP until it is listed.
CLIENT_CALLS = (
    *("DescribeDaemon", "AcceptToolchain", "AcceptWorld", "Admit", "Dispatch", "GetOperation"),
    *("WatchOperation", "CancelOperation", "ListOperations", "WatchLedger", "ArchiveRead"),
    "UploadObjects",
)
# An identity with `worker = true` may make these instead.
WORKER_CALLS = ("ListQueues", "GetDispatch", "TakeBatch", "ReportFiles", "ReadObjects")
# Clients greet with the first. The second decodes results, and so is no permission.
IRREMOVABLE_CALLS = ("DescribeDaemon", "ArchiveRead")

Context = grpc.aio.ServicerContext[Any, Any]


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
