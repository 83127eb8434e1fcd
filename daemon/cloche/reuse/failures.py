"""Keeps how a file failed, so that a pass on the same inputs in another run is known as flaky."""

import marshal
from collections.abc import Iterable

from cloche.execution.flakes import History
from cloche.reuse.records import Record
from cloche.store.cache import Cache

_SPACE = "failures"


class Failures:
    """Each key has one row, with a history for each of its records that is no pass."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def history(self, key: str, records: Iterable[Record]) -> History:
        history, stored = History(), self._load(key)
        for record in records:
            if record.value is not None:
                history.all_passed = True
            elif data := stored.get(record.operation_id):
                history.add_encoded(data)
        return history

    def keep(self, key: str, operation_id: str, history: History, others: Iterable[Record]) -> None:
        wanted = {record.operation_id for record in others if record.value is None}
        row = {name: data for name, data in self._load(key).items() if name in wanted}
        self._cache.put(_SPACE, {key: marshal.dumps(row | {operation_id: history.encode()})})

    def _load(self, key: str) -> dict[str, bytes]:
        stored = self._cache.get(_SPACE, key)
        return dict(marshal.loads(stored)) if stored else {}
