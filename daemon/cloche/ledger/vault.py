"""Keeps the values of `--env` beside the ledger, and only from T1 to T2."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from cloche.core.env import Env
from cloche.core.errors import Fault
from cloche.ledger.durable import make_directory, publish
from cloche.ledger.keys import Keys
from cloche.v1.dispatch_pb2 import FrozenDispatch


def keyed_digests(keys: Keys, caller: str, values: Mapping[str, str]) -> dict[str, str]:
    """These stand for the values in all that is stored. Nobody can test a guess without the key."""
    return {
        name: keys.seal(json.dumps(["variable", caller, name, value]).encode())
        for name, value in values.items()
    }


class Vault:
    """One private file for each unsettled operation that has variables, for its replay."""

    def __init__(self, directory: Path, keys: Keys) -> None:
        self._directory = directory
        self._keys = keys

    def keep(self, operation_id: str, values: Mapping[str, str]) -> None:
        if values:
            make_directory(self._directory)
            publish(self._directory / operation_id, json.dumps(dict(values)).encode())

    def load(self, operation_id: str, dispatch: FrozenDispatch) -> Env:
        """The values that were frozen, or else a fault."""
        if not (frozen := dict(dispatch.options.env)):
            return Env()
        with suppress(OSError, ValueError, TypeError):
            values = dict(json.loads((self._directory / operation_id).read_bytes()))
            if keyed_digests(self._keys, dispatch.caller, values) == frozen:
                return Env(values)
        message = "The values of this run's `--env` are no longer stored. Send a new request."
        raise Fault("ENV_LOST", message)

    def erase(self, operation_id: str) -> None:
        with suppress(OSError):
            (self._directory / operation_id).unlink()

    def erase_all_but(self, operation_ids: Collection[str]) -> None:
        """A daemon can die before a T1, or just after a T2."""
        for path in self._directory.glob("*"):
            if path.name not in operation_ids:
                self.erase(path.name)
