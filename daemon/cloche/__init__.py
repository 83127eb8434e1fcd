"""Cloche runs Node tests on a frozen snapshot, in a sandbox, and commits one signed result."""

from typing import TYPE_CHECKING

__all__ = ["Refusal", "Unavailable", "connect", "connect_async", "verify"]

if TYPE_CHECKING:
    from cloche.client.asynchronous import connect_async
    from cloche.client.blocking import connect
    from cloche.client.errors import Unavailable
    from cloche.core.errors import Refusal
    from cloche.verifier.verifying import verify
else:
    # Every module of the package passes through here, and most have no use for a client.
    def __getattr__(name):
        from importlib import import_module

        modules = {
            "connect": "client.blocking",
            "connect_async": "client.asynchronous",
            "Unavailable": "client.errors",
            "Refusal": "core.errors",
            "verify": "verifier.verifying",
        }
        if name not in modules:
            raise AttributeError(f"module 'cloche' has no attribute {name!r}")
        return getattr(import_module(f"cloche.{modules[name]}"), name)
