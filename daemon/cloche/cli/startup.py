"""Defers modules that libraries import up front and a blocking call never uses.

They are half of the command's start-up. This changes `sys.modules`, so it is for the `cloche`
process alone, and never for a program that imports the client.
"""

import argparse
import sys
from importlib import import_module
from types import ModuleType

# Each library imports these without using them, as of the versions in pyproject.toml. If a later
# one uses any of these, it gets the real module at that moment, and only the saving is lost.
UNUSED_BY = {
    "grpc": (
        *("asyncio", "grpc.aio", "grpc_tools", "grpc_health", "grpc_reflection"),
        *("inspect", "pkgutil", "socket", "traceback"),
    ),
    "cloche.v1.service_pb2": ("google.protobuf.internal.python_message", "calendar"),
    "pathlib": ("ipaddress",),
}


class _Deferred(ModuleType):
    """Unlike `importlib.util.LazyLoader`'s modules, it stays asleep through an `import`."""

    def __getattr__(self, attribute: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), attribute)


def import_lightly() -> None:
    # Cloche speaks only English, and each look for a translation searches the disk.
    vars(argparse)["_"] = str
    for library, unused in UNUSED_BY.items():
        deferred = {name: _Deferred(name) for name in unused if name not in sys.modules}
        sys.modules.update(deferred)
        import_module(library)
        for name, module in deferred.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
