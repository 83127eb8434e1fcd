"""The weights by which callers share the slots. An admin sets them, and a file keeps them."""

import json
from pathlib import Path

from cloche.core.errors import Reason, Refusal
from cloche.core.identities import LOCAL_CALLER, Identities
from cloche.core.limits import LIMITS
from cloche.core.text import shorten
from cloche.execution.slots import Slots
from cloche.ledger.durable import publish
from cloche.server.config import ConfigError
from cloche.v1.service_pb2 import Share


class Shares:
    """Gives the slots their weights, at the start and at each change."""

    def __init__(self, path: Path, slots: Slots, identities: Identities) -> None:
        self._path = path
        self._slots = slots
        declared = (each.name for each in identities.declared if "Dispatch" in each.calls)
        self._callers = (LOCAL_CALLER, *declared)
        slots.weights = _read(path)

    def listed(self) -> list[Share]:
        return list(map(self._share, self._callers))

    def set(self, caller: str, weight: int) -> Share:
        if caller not in self._callers:
            message = (
                f"No identity named {shorten(caller, 64)!r} may run tests here."
                f" Those that may are: {', '.join(self._callers)}."
            )
            raise Refusal(Reason.INVALID_REQUEST, message)
        if not _is_weight(weight):
            message = f"A weight is from 1 to {LIMITS.slot_weight}, and not {weight}."
            raise Refusal(Reason.INVALID_REQUEST, message)
        weights = self._slots.weights | {caller: weight}
        publish(self._path, json.dumps(weights).encode())
        self._slots.weights = weights
        return self._share(caller)

    def _share(self, caller: str) -> Share:
        held, waiting = self._slots.load(caller)
        return Share(caller=caller, weight=self._slots.weight(caller), held=held, waiting=waiting)


def _is_weight(value: object) -> bool:
    return type(value) is int and 1 <= value <= LIMITS.slot_weight


def _read(path: Path) -> dict[str, int]:
    try:
        weights = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        weights = None
    if isinstance(weights, dict) and all(map(_is_weight, weights.values())):
        return weights
    raise ConfigError(
        f"{path} must be a JSON object of weights from 1 to {LIMITS.slot_weight}."
        " Delete it, and set them again with `cloche share`."
    )
