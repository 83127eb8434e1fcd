"""The file of passes, and its comparison with a world, with no daemon and no sandbox."""

import base64
import gzip
import json
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.execution.attribution import search_inputs
from cloche.execution.trace import trace
from cloche.ledger.keys import Keys
from cloche.reuse import pass_files
from cloche.reuse.exports import travelling_inputs
from cloche.reuse.imports import Imports
from cloche.reuse.records import Record, Records
from cloche.store.cache import Cache
from cloche.store.grafting import grafted
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.store import Store
from cloche.v1 import passes_pb2 as pb
from cloche.worlds.installs import install_digest
from cloche_sandbox.job import Access, Observations

DIRECTORIES = ["d", "d/sub", "e", "node_modules/dep", ".git"]
PATHS = [f"{directory}/{name}" for directory in DIRECTORIES for name in ("x", "y.snap", "\udcff")]
ACCESSES = [Access.READ] * 6 + [Access.EXAMINED] * 4 + [Access.LISTED] * 4
ACCESSES += [Access.MOVED, Access.REMOVED, Access.LINKED]
DAY_MS = 86_400_000


def machine(homes):
    directory = Path(tempfile.mkdtemp(dir=homes))
    cache = Cache(directory / "cache.sqlite")
    with closing(Store(directory / "store", cache, None)) as store:
        records, keys = Records(store, cache), Keys(directory / "keys")
        imports = Imports(store, cache, records, install_digest)
        yield SimpleNamespace(store=store, records=records, imports=imports, keys=keys)


here = pytest.fixture(machine, name="here")
there = pytest.fixture(machine, name="there")


def trees_of(store, files):
    parts = {}, {}, {}
    for path, (mode, data) in files.items():
        digest = EMPTY if mode is Mode.DIRECTORY else store.put_bytes(data)
        side = path.startswith("node_modules") + 2 * path.startswith(".git/")
        parts[side][path.removeprefix(".git/")] = Entry(mode, digest, len(data))
    return tuple(grafted(store.nodes, EMPTY, each) for each in parts)


def edited(files, chance):
    path = chance.choice(PATHS * 3 + DIRECTORIES[:-1])
    apart = {p: v for p, v in files.items() if not f"{p}/".startswith(f"{path}/")}
    apart = {p: v for p, v in apart.items() if not path.startswith(f"{p}/")}
    target = "../" * path.count("/") + chance.choice(PATHS[::3] + DIRECTORIES)
    choices = [(Mode.FILE, data) for data in (b"1", b"2", b"33")] * 2
    choices += [(Mode.EXECUTABLE, b"1"), (Mode.LINK, target.encode()), (Mode.DIRECTORY, b""), None]
    return apart | ({path: entry} if (entry := chance.choice(choices)) else {})


def inputs_of(store, trees, chance):
    source, installed, git = map(store.tree, trees)
    named = chance.choices(PATHS + DIRECTORIES + ["d/x/../x", "no/such"], k=3)
    paths = {f"/world/{path}": int(chance.choice(ACCESSES)) for path in named}
    world = source.over(installed).beside(".git", git)
    traced = trace(Observations("/world", paths, False), world, [], by_type=chance.random() < 0.2)
    return traced.inputs + search_inputs(chance.choice([[], [], ["sub"], ["*.snap"]]))


def a_pass(name="a.js", age_ms=0, **fields):
    run = {"summary": {"path": name, "verdict": "VERDICT_PASSED"}, "counts": {"passed": 1}}
    time_ms = round(time.time() * 1000) - age_ms
    return pb.Pass(**{"key": f"way:digest:{name}", "run": run, "passed_unix_ms": time_ms} | fields)


def exported(machine, passes, trees):
    packer = pass_files.Packer()
    packer.add(passes, machine.imports.surveying, trees, machine.store.tree(EMPTY))
    return pass_files.encode(packer.file(), machine.keys)


def test_an_imported_pass_holds_just_where_its_own_record_does(here, there):
    """The second machine never has the world that the passes were made in."""
    outcomes = []
    for seed in range(40):
        chance, files = random.Random(seed), {}
        for _ in range(20):
            files = edited(files, chance)
        made_on = trees_of(here.store, files)
        inputs = [inputs_of(here.store, made_on, chance) for _ in range(8)]
        passes = [(a_pass(str(n)), travelling_inputs(each)) for n, each in enumerate(inputs)]
        there.imports.add(str(seed), exported(here, passes, made_on), here.keys.public_pem)
        (file,) = there.imports.files_of(str(seed))
        for _ in range(10):
            other = edited(edited(files, chance), chance)
            trees = trees_of(here.store, other)
            assert trees_of(there.store, other) == trees
            # Only a local record counts a search for a name as having entered `.git`.
            for (each, _), own in zip(passes, inputs, strict=True):
                why = here.records.difference(Record("", 0, made_on, own, b""), trees)
                (imported,) = file.passes_like(each.key)
                theirs = file.difference(imported, trees, there.store.tree(EMPTY))
                is_searched = why.startswith(".git/") and search_inputs(["*.snap"]) in own
                assert is_searched or bool(why) == bool(theirs), (seed, why, theirs)
                outcomes.append(bool(theirs))
    assert 0.2 < sum(outcomes) / len(outcomes) < 0.8


def test_another_install_of_one_lockfile_is_equal_and_another_package_is_not(here, there):
    def world(store, place, code=b"1"):
        shim = f'  export NODE_PATH="{place}/node_modules/.pnpm/node_modules"\n'.encode()
        record = json.dumps({"prunedAt": place, "layoutVersion": 5}).encode()
        files = {".bin/tool": shim, ".modules.yaml": record, "dep/x": code}
        return trees_of(store, {f"node_modules/{p}": (Mode.FILE, v) for p, v in files.items()})

    made_on, passes = world(here.store, "/ci/job"), []
    for name, access in {".bin/tool": Access.READ, ".modules.yaml": Access.LINKED}.items():
        seen = Observations("/world", {f"/world/node_modules/{name}": int(access)}, False)
        passes.append((a_pass(name), trace(seen, here.store.tree(made_on[1]), []).inputs))
    there.imports.add("local", exported(here, passes, made_on), here.keys.public_pem)
    (file,) = there.imports.files_of("local")

    def differences(*given):
        trees, root = world(there.store, *given), there.store.tree(EMPTY)
        return [file.difference(*file.passes_like(each.key), trees, root) for each, _ in passes]

    assert differences("/home/me/project") == ["", ""]
    assert differences("/ci/job", b"2") == ["", "the world differs from what its imported pass saw"]


def test_a_tracked_file_with_an_installers_name_counts_byte_for_byte(here):
    path, root = "fixtures/node_modules/.modules.yaml", here.store.tree(EMPTY)

    def world(time):
        return trees_of(here.store, {path: (Mode.FILE, b'{"prunedAt": %d}' % time)})

    seen = Observations("/world", {f"/world/{path}": int(Access.READ)}, False)
    passes = [(a_pass(), trace(seen, here.store.tree(world(1)[0]), []).inputs)]
    here.imports.add("local", exported(here, passes, world(1)), here.keys.public_pem)
    (file,) = here.imports.files_of("local")
    (each,) = file.passes_like(a_pass().key)
    assert [file.difference(each, world(n), root).partition(" ")[0] for n in (1, 2)] == ["", path]


def signed(machine, *passes, inputs=({"absent": [1]},), **fields):
    passes = [a_pass(**{"inputs": [0]} | each) for each in passes]
    return pass_files.encode(pb.PassFile(inputs=inputs, passes=passes, **fields), machine.keys)


def test_a_failure_withdraws_the_earlier_passes_that_its_file_no_longer_has(here):
    failure, kept = a_pass(age_ms=1000), {"operation_id": "kept", "age_ms": 2000}
    data = signed(here, kept, failed_unix_ms={failure.key: failure.passed_unix_ms})
    here.imports.add("local", data, here.keys.public_pem)
    (file,) = here.imports.files_of("local")
    assert file.withdraws(a_pass(age_ms=2000))
    assert not any(map(file.withdraws, (a_pass(), a_pass(**kept), a_pass("b.js", age_ms=2000))))


def test_only_what_is_signed_whole_and_in_date_is_taken(here, there, monkeypatch):
    good, pem = signed(here, {}), here.keys.public_pem
    there.imports.add("local", good, there.keys.public_pem + pem)
    (kept,) = there.imports.files_of("local")

    def refused(data, keys=pem):
        with pytest.raises(Refusal) as caught:
            there.imports.add("local", data, keys)
        assert there.imports.files_of("local") == [kept]
        assert caught.value.reason is Reason.PASSES_UNUSABLE
        return str(caught.value)

    def raw(payload, kind=pass_files.PAYLOAD_TYPE):
        return here.keys.sign_bytes(kind, payload).encode()

    other = json.loads(signed(here, {"name": "b.js"}))["payload"]
    failed = {"summary": {"path": "a.js", "verdict": "VERDICT_FAILED"}}
    for said, data in (
        ("another key", signed(there, {})),
        ("does not match", json.dumps(json.loads(good) | {"payload": other}).encode()),
        ("another key", json.dumps(json.loads(good) | {"signatures": []}).encode()),
        ("payload type", raw(b"{}", "application/vnd.in-toto+json")),
        *(("not a DSSE envelope", data) for data in (b"", good[:-9], b"[" * 10**5, b"\xff\xfe")),
        *(("no list of passes", raw(data)) for data in (b"text", gzip.compress(b"\xff"))),
        ("it has none", signed(here)),
        ("it has none", signed(here, failed_unix_ms={"long ago": 1})),
        ("malformed", signed(here, {"inputs": [1]})),
        ("malformed", signed(here, {"inputs": []})),
        ("malformed", signed(here, {"run": failed})),
        ("does not know", signed(here, {}, inputs=[{"seen": [{"question": 99}]}])),
        ("1 older than", signed(here, {"age_ms": DAY_MS + 1000})),
        ("1 dated in the future", signed(here, {"age_ms": -DAY_MS})),
        ("1 first signed by a key", signed(here, {"keys": [there.keys.key_id]})),
        ("larger than 48 MiB", bytes(LIMITS.pass_file_bytes + 1)),
    ):
        assert said in refused(data), said
    chance, payload = random.Random(1), base64.b64decode(json.loads(good)["payload"])
    for _ in range(200):
        changed = bytearray(payload)
        changed[chance.randrange(len(changed))] ^= 1 << chance.randrange(8)
        envelope = json.loads(good) | {"payload": base64.b64encode(changed).decode()}
        assert "does not match" in refused(json.dumps(envelope).encode())
    monkeypatch.setattr(pass_files, "LIMITS", LIMITS._replace(unpacked_passes_bytes=1 << 20))
    assert "larger than 1 MiB" in refused(raw(gzip.compress(bytes(8 << 20))))
    assert not there.imports.files_of("another")


def test_a_file_reads_as_an_editor_saves_it_and_its_good_passes_are_taken(here, there):
    file = signed(here, {}, {"name": "b.js", "age_ms": 2 * DAY_MS}, {"age_ms": -60_000})
    text = "\ufeff" + json.dumps(json.loads(file), indent=2).replace("\n", "\r\n")
    done = there.imports.add("local", text.encode(), here.keys.public_pem.replace("\n", "\r\n"))
    assert (done.passes, done.left_out) == (2, {"older than `pass_age`": 1})
    assert done.key_ids == [here.keys.key_id]


def test_records_and_imports_last_as_long_as_an_admin_says(here, monkeypatch):
    here.records.add("key", (EMPTY,) * 3, b"", b"pass")
    here.imports.add("local", signed(here, {}), here.keys.public_pem)
    later_s = time.time() + 3 * DAY_MS / 1000
    monkeypatch.setattr(time, "time", lambda: later_s)
    for days, count in ((1, 0), (4, 1)):
        here.records.age_s = days * DAY_MS / 1000
        assert len(here.records.load("key")) == len(here.imports.files_of("local")) == count
