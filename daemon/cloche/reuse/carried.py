"""Lets the probes of a plan travel with its passes, since they are half of a new machine's run.

Only a probe travels, which runs no step and so has no verdict. One that is taken from a file makes
the run rest on that file's keys, as a pass does.
"""

import marshal
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from cloche.core.groups import Trees, world_trees
from cloche.core.records import sha256
from cloche.core.text import clean
from cloche.reuse import imports
from cloche.reuse.foreign import Foreign
from cloche.reuse.keys import dispatch_key
from cloche.reuse.records import Record
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.passes_pb2 import Pass


@dataclass(frozen=True)
class CarriedProbes:
    """Those of one dispatch. A `key` is that of a probe's own record. Each method blocks."""

    foreign: Foreign
    dispatch: FrozenDispatch
    may_import: bool = False
    # These are the ids of the keys that the probes which were taken rest on.
    key_ids: set[str] = field(default_factory=set)

    def find(self, key: str, trees: Trees) -> Record | None:
        """An imported probe that holds, where the caller has none of its own."""
        if self.foreign.records.find(key, trees):
            return None
        offers = self.foreign.offers(self.dispatch, ())
        for found in offers.imported(f"{offers.probe_prefix}{self._name(key)}", trees):
            if not isinstance(found, str):
                each, record = found
                self.key_ids.update(each.keys)
                return record._replace(value=each.probe)
        return None

    def why_whole(self, command_key: str) -> str:
        """Why a command ran whole where an imported pass of it was made."""
        if not (each := self.foreign.offers(self.dispatch, ()).imported_command(command_key)):
            return ""
        # Only its exit code then counts, so a gate must know whose word this is.
        self.key_ids.update(each.keys)
        return clean(each.why_whole)

    def note(self, key: str, trees: Trees, inputs: bytes, value: bytes) -> None:
        """Keeps a probe that was just made, for an export of this very world."""
        if trees != world_trees(self.dispatch) or self.dispatch.options.env:
            return
        name, place = self._name(key), self._place()
        with self.foreign.imports.lock:
            names = " ".join({*self._names(), name}).encode()
            row = marshal.dumps((time.time(), trees, inputs, value))
            self.foreign.cache.put(imports.SPACE, {place: names, f"{place}:{name}": row})

    def to_export(self) -> Iterator[tuple[Pass, Record]]:
        """Those that were made on the dispatch's world, and the imported ones that hold there."""
        offers, names = self.foreign.offers(self.dispatch, ()), self._names()
        for name in sorted(names):
            if row := self.foreign.cache.get(imports.SPACE, f"{self._place()}:{name}"):
                record = Record("", *marshal.loads(row))
                if time.time() - record.time_s < self.foreign.records.age_s:
                    made = Pass(key=f"{offers.probe_prefix}{name}", probe=record.value)
                    made.passed_unix_ms = int(record.time_s * 1000)
                    made.commit = self.dispatch.world.base_commit
                    yield made, record
        for key in offers.imported_probes():
            if key.removeprefix(offers.probe_prefix) not in names:
                found = offers.imported(key, world_trees(self.dispatch))
                yield from (each for each in found if not isinstance(each, str))

    def _name(self, key: str) -> str:
        return sha256(key.replace(dispatch_key(self.dispatch), "").encode(errors="surrogatepass"))

    def _place(self) -> str:
        return f"probes:{dispatch_key(self.dispatch)}:{self.dispatch.world_digest}"

    def _names(self) -> list[str]:
        return (self.foreign.cache.get(imports.SPACE, self._place()) or b"").decode().split()
