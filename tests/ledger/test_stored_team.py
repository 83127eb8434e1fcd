"""Imported, shared, joined and borrowing runs still open, and so does a file of passes."""

import time
from contextlib import closing

import cloche
from cloche.cli.verify import verify_ledger
from cloche.ledger.keys import public_keys
from cloche.reuse import pass_files
from cloche.reuse.imports import Imports
from cloche.reuse.records import Records
from cloche.store.cache import Cache
from cloche.store.grafting import grafted, unstored_tree
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.store import Store
from cloche.v1.passes_pb2 import QUESTION_PROGRAM
from tests.ledger.build import CALLER

STORED = "team"
SOURCE = {
    "a.test.js": "require('node:test')('looks', () => "
    "{ require('./lib'); require('node:fs').readdirSync('lib'); });\n",
    "lib/index.js": "exports.a = 1;\n",
    "package.json": '{"scripts": {"test": "node --test"}}',
}


def test_it_verifies(home):
    assert verify_ledger(home) == 0


def test_it_answers_as_it_did(home, ledger):
    foreign, joining, borrowing = (
        ledger.request(CALLER, name) for name in ("foreign", "joining", "borrowing")
    )
    (key,), result = public_keys((home.root / "exporter.pem").read_text()), foreign.settled.result
    assert [each.reused_from for each in result.files] == [
        f"import:{key.keyid[:12]}",
        "identity:ci",
    ]
    assert (result.imported_keys, result.shared_by) == ([key.keyid], ["ci"])
    assert foreign.dispatch.imported_keys == [key.keyid]
    assert (result.counts.files_reused, result.counts.files_imported) == (2, 1)
    found = cloche.verify(foreign.settled.receipt, ledger.keys.public_pem)
    assert [each.rule for each in found.rules if not each.ok] == ["imported_keys"]
    result = joining.settled.result
    assert (result.files[0].joined, result.counts.files_joined) == (True, 1)
    borrowed = borrowing.settled.result.borrowed_dependencies
    assert borrowed == borrowing.dispatch.dependencies.borrowed
    assert all((borrowed.lenders, borrowed.mismatch))


def test_its_file_of_passes_holds_where_it_did(home, ledger, monkeypatch):
    data, pem = (home.root / "passes.json").read_bytes(), (home.root / "exporter.pem").read_text()
    stored, _ = pass_files.decode(data, public_keys(pem))
    (only,) = stored.passes
    assert [test.name for test in only.run.tests] == ["looks"]
    assert [bool(each.probe) for each in stored.probes] == [True]
    monkeypatch.setattr(time, "time", lambda: only.passed_unix_ms / 1000)
    with closing(Store(home.store, cache := Cache(home.cache), None)) as store:
        imports = Imports(store, cache, Records(store, cache), None)
        imports.add(CALLER, data, pem)
        (file,), programs = imports.files_of(CALLER), {}
        for seen in (seen for place in only.inputs for seen in stored.inputs[place].seen):
            kind, _, digest = seen.answer.partition(" ")
            if seen.question == QUESTION_PROGRAM:
                programs[seen.path.decode()] = Entry(Mode[kind.upper()], digest or EMPTY, 0)
        root = unstored_tree(store.nodes, store.blobs, programs)

        def difference(edits):
            texts = (SOURCE | edits).items()
            files = {p: Entry(Mode.FILE, store.put_bytes(t.encode()), len(t)) for p, t in texts}
            trees = grafted(store.nodes, EMPTY, files), EMPTY, EMPTY
            return file.difference(only, trees, root).partition(" ")[0]

        assert difference({"README.md": ""}) == ""
        for path, blamed in (("lib/index.js",) * 2, ("lib.js",) * 2, ("lib/new", "lib")):
            assert difference({path: ""}) == blamed

        imports.add(CALLER, (home.root / "failures.json").read_bytes(), ledger.keys.public_pem)
        assert [each.withdraws(only) for each in imports.files_of(CALLER)] == [True, False]
