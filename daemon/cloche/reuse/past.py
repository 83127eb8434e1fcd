"""Keeps each file's last run in a workspace, whatever its inputs were."""

import dataclasses
import marshal

from cloche.execution.executor import Past
from cloche.store.cache import Cache
from cloche.v1.dispatch_pb2 import FrozenDispatch

_SPACE = "past"


def past_of(cache: Cache, dispatch: FrozenDispatch, name: str) -> Past | None:
    stored = cache.get(_SPACE, _key(dispatch, name))
    return Past(*marshal.loads(stored)) if stored else None


def keep_past(cache: Cache, dispatch: FrozenDispatch, name: str, past: Past) -> None:
    cache.put(_SPACE, {_key(dispatch, name): marshal.dumps(dataclasses.astuple(past))})


def _key(dispatch: FrozenDispatch, name: str) -> str:
    return repr((dispatch.caller, dispatch.workspace, name))
