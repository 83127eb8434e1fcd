"""What the daemon makes of objects that a caller sends, and how batches are planned."""

import hashlib
import os
import struct
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloche
from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.execution.executor import Past, Work
from cloche.fleet.batches import plan_batches
from cloche.store.cache import Cache
from cloche.store.nodes import EMPTY
from cloche.store.store import Store
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.objects_pb2 import NodeEntry, Piece, UploadObjectsRequest
from cloche.v1.service_pb2 import UploadedWorld
from cloche.worlds.uploads import Uploads
from tests.support import PASSING, git, write


@pytest.fixture
def uploads(tmp_path):
    with closing(Cache(tmp_path / "cache")) as cache:
        yield Uploads(Store(tmp_path / "store", cache, None), cache)


class Sender:
    """Written from the proto's comments, so that it can send what no client would."""

    def __init__(self):
        self.objects = {}

    def file(self, name, data=b"text", mode=0, size=None):
        self.objects[sha256(data)] = {"data": data}
        digest = hashlib.sha256(data).digest()
        return NodeEntry(name=name, mode=mode, digest=digest, size_bytes=size or len(data))

    def directory(self, name, *entries):
        rows = (
            e.name + b"\0" + struct.pack(">BQ", e.mode, e.size_bytes) + e.digest for e in entries
        )
        digest = hashlib.sha256(b"cloche.tree.v1\0" + b"".join(sorted(rows))).digest()
        self.objects[digest.hex()] = {"entries": entries}
        return NodeEntry(name=name, mode=3, digest=digest)

    def send(self, uploads, caller, *entries, role="source"):
        top = self.directory(b"", *entries).digest.hex()
        request, self.asked = UploadObjectsRequest(manifests=[top]), 0
        while wanted := uploads.receive(caller, request):
            self.asked += len(wanted)
            pieces = [Piece(want=want, **self.objects[want.digest]) for want in wanted]
            request = UploadObjectsRequest(manifests=[top], pieces=pieces)
        manifests = {"source": EMPTY, "dependencies": EMPTY, role: top}
        world = UploadedWorld(workspace="/w", object_format="sha1", **manifests)
        uploads.snapshot(caller, world)
        return world


def altered(s):
    entry = s.file(b"a")
    s.objects[entry.digest.hex()] = {"data": b"next"}
    return [entry]


def altered_directory(s):
    entry = s.directory(b"d", s.file(b"a"))
    s.objects[entry.digest.hex()] = {"entries": [s.file(b"b")]}
    return [entry]


def nested(s, depth, *names):
    entries = [s.file(b"a")]
    for _ in range(depth):
        entries = [s.directory(name, *entries) for name in names]
    return entries


BAD = {
    **{
        repr(name[:8]): lambda s, name=name: [s.file(name)]
        for name in (b"", b".", b"..", b".git", b".GIT", b"a/b", b"a\0b", b"n" * 256)
    },
    "twice": lambda s: [s.file(b"a"), s.file(b"a", b"other")],
    "mode": lambda s: [s.file(b"a", mode=4)],
    "smaller": lambda s: [s.file(b"a", size=1)],
    "larger": lambda s: [s.file(b"a", size=100)],
    "link": lambda s: [s.file(b"a", b"x\0y", mode=2)],
    "content": altered,
    "directory": altered_directory,
    "deep": lambda s: nested(s, 2000, b"d"),
    "huge": lambda s: [s.file(b"a", size=3 * LIMITS.world_bytes)],
    "doubling": lambda s: nested(s, 40, b"l", b"r"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_object_is_refused(uploads, fault):
    sender = Sender()
    with pytest.raises(cloche.Refusal) as refused:
        sender.send(uploads, "alice", *BAD[fault](sender))
    too_large = fault in ("huge", "doubling")
    assert refused.value.reason == ("WORLD_TOO_LARGE" if too_large else "OBJECT_INVALID")


def test_dependencies_cannot_add_source_files(uploads):
    sender = Sender()
    modules = sender.directory(b"node_modules", sender.file(b"a.js"))
    sender.send(uploads, "alice", sender.directory(b"package", modules), role="dependencies")
    with pytest.raises(cloche.Refusal, match="outside node_modules"):
        sender.send(uploads, "alice", sender.file(b"a.js"), role="dependencies")
    hollow = sender.directory(b"tmp", sender.directory(b"node_modules"))
    with pytest.raises(cloche.Refusal, match="empty and not in the source"):
        sender.send(uploads, "alice", hollow, role="dependencies")


def test_a_digest_gives_no_use_or_news_of_what_another_sent(uploads):
    sender = Sender()
    entries = sender.file(b"a"), sender.directory(b"d", sender.file(b"b", b"other"))
    world = sender.send(uploads, "alice", *entries)
    with pytest.raises(cloche.Refusal, match="not uploaded"):
        uploads.snapshot("bob", world)
    for caller, asked in (("alice", 0), ("bob", 4)):
        sender.send(uploads, caller, *entries)
        assert sender.asked == asked


def test_an_upload_is_the_world_that_the_daemon_would_have_read(daemon, repo, tmp_path, node):
    files = {"a/b.test.js": PASSING, "a.b": "", "a-b": "x", ".gitignore": "dist\nnode_modules\n"}
    project = repo(files | {"package-lock.json": "{}", "dist/x": "x", "node_modules/m/i.js": "m"})
    os.symlink("a.b", project / "link")
    (project / "a-b").chmod(0o755)
    git(project, "add", "--all")
    client = cloche.connect(address=daemon.home.address.read_text(), home=tmp_path / "caller")
    result = client.test(project / "a", include=["../dist"], node=node, request_id="uploaded")
    sent = client.get_operation(operation_id=result.operation_id).dispatch
    read = daemon.call("AcceptWorld", workspace=str(project), include=["dist"])
    read.world.ClearField("base_commit")
    assert (result.counts.passed, sent.workspace) == (1, f"upload:{project}")
    assert (sent.world, sent.dependencies) == (read.world, read.dependencies)
    assert sent.world.git_tree == git(project, "write-tree")
    write(project, {"a/b.test.js": "edited"})
    again = client.test(project / "a", include=["../dist"], node=node, request_id="uploaded")
    assert again == result


@given(st.lists(st.none() | st.integers(0, 600_000), min_size=1), st.integers(1, 2000))
def test_each_file_is_in_one_batch(durations_ms, slots):
    files = [pb.TestFile(path=str(number)) for number in range(len(durations_ms))]
    past = {str(n): Past("", ms, False, ms) for n, ms in enumerate(durations_ms) if ms is not None}
    work = Work("", pb.FrozenDispatch(), [(pb.Group(runner=pb.RUNNER_NODE), files)], 0, past)
    planned = [path for batch in plan_batches(work, slots) for path in batch]
    assert sorted(planned) == sorted(file.path for file in files)
