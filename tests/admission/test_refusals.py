"""Each refusal, over a real gRPC connection, with the ledger unchanged."""

import hashlib
import os
import shutil
from pathlib import Path

import grpc
import pytest

from cloche.core.limits import LIMITS
from cloche.runners import launching
from cloche.toolchains.libraries import closure
from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.support import PASSING, TOOLS, reason, write

TREE = {"a.test.js": PASSING, ".gitignore": "dist/\n"}
OTHER = "0" * 64


def refused(daemon, call, *arguments, **fields):
    before = daemon.events()
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    assert daemon.events() == before
    assert len(caught.value.details()) > 20
    return reason(caught.value)


def digest_of(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def change_a_stored_byte(daemon, original):
    """As quietly as a program can: the size and the mtime stay."""
    for stored in daemon.home.store.rglob(digest_of(original)):
        before = stored.stat()
        with stored.open("r+b") as file:
            file.seek(-1, os.SEEK_END)
            last = file.read(1)[0]
            file.seek(-1, os.SEEK_END)
            file.write(bytes([last ^ 1]))
        os.utime(stored, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_changed_byte_is_refused_and_accepting_again_repairs_it(new_daemon, repo, node):
    daemon = new_daemon("warm = false")
    project = repo(TREE)
    libraries = closure(node, "bin/node", is_node=True)
    originals = {
        "TOOLCHAIN_DAMAGED": node,
        "LIBRARY_DAMAGED": next(host for host in libraries.values() if "libuv" in host),
        "ENTRYPOINT_DAMAGED": min(launching.SCRIPTS.iterdir()),
        "PROGRAM_DAMAGED": "/usr/bin/env",
        "FILE_DAMAGED": project / "a.test.js",
    }
    assert daemon.run(project).verdict == VERDICT_PASSED
    for expected, original in originals.items():
        change_a_stored_byte(daemon, original)
        assert refused(daemon, daemon.run, project) == expected
        assert daemon.run(project, fresh=True).verdict == VERDICT_PASSED


def test_a_changed_byte_in_a_file_that_a_test_reads_is_never_a_verdict(new_daemon, repo):
    daemon = new_daemon()
    project = repo({"a.test.js": f"require('./lib.js');{PASSING}", "lib.js": "// sound\n"})
    assert daemon.run(project).verdict == VERDICT_PASSED
    change_a_stored_byte(daemon, project / "lib.js")
    assert daemon.run(project, fresh=True).error.reason == "FILE_DAMAGED"
    assert daemon.run(project, fresh=True).verdict == VERDICT_PASSED


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"pins": {"epoch": 7}}, "EPOCH_MISMATCH"),
        ({"pins": {"epoch": 0}}, "EPOCH_MISMATCH"),
        ({"pins": {"world_digest": OTHER}}, "WORLD_MISMATCH"),
        ({"pins": {"toolchain_digest": OTHER}}, "TOOLCHAIN_MISMATCH"),
        ({"pins": {"profile_digest": OTHER}}, "PROFILE_MISMATCH"),
        ({"pins": {"file_digests": {"a.test.js": OTHER}}}, "FILE_DIGEST_MISMATCH"),
        ({"pins": {"file_digests": {"a.test.js": ""}}}, "FILE_DIGEST_MISMATCH"),
        ({"pins": {"file_digests": {"gone.js": OTHER}}}, "FILE_DIGEST_MISMATCH"),
        ({"files": ["gone.test.js"]}, "FILE_MISSING"),
        ({"files": ["dist/b.test.js"]}, "FILE_IGNORED"),
        ({"files": ["a.test.js", "./a.test.js"]}, "FILE_DUPLICATED"),
        ({"files": ["../outside.test.js"]}, "FILE_OUTSIDE_WORLD"),
        ({"files": ["link.js"]}, "FILE_OUTSIDE_WORLD"),
        ({"files": ["up/outside.test.js"]}, "FILE_OUTSIDE_WORLD"),
        ({"files": [f"{n}.js" for n in range(10_001)]}, "TOO_MANY_FILES"),
        ({"patterns": ["*.spec.js"]}, "PATTERN_UNMATCHED"),
        ({"profile": "defualt"}, "PROFILE_UNKNOWN"),
        ({"profile": "../config"}, "PROFILE_UNKNOWN"),
        ({"toolchain_digest": OTHER}, "TOOLCHAIN_UNKNOWN"),
        ({"toolchain_digest": "../daemon.lock"}, "TOOLCHAIN_UNKNOWN"),
        ({"rev": "no-such-branch"}, "REVISION_UNKNOWN"),
        ({"include": ["../outside.test.js"]}, "INCLUDE_INVALID"),
        ({"use_accepted_world": True}, "WORLD_NOT_ACCEPTED"),
        ({"request_id": ""}, "INVALID_REQUEST"),
        ({"file_timeout_ms": 301_000}, "INVALID_REQUEST"),
        ({"fleet": True}, "FLEET_UNAVAILABLE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused(daemon, repo, fields, expected):
    project = repo(TREE)
    write(project, {"dist/b.test.js": PASSING, "../outside.test.js": PASSING})
    (project / "link.js").symlink_to(project.parent / "outside.test.js")
    (project / "up").symlink_to("..")
    assert refused(daemon, daemon.run, project, **fields) == expected


def test_pins_that_match_are_admitted(daemon, repo, node):
    project = repo(TREE)
    toolchain = daemon.call("AcceptToolchain", path=node).digest
    request = {"workspace": str(project), "toolchain_digest": toolchain}
    before = daemon.events()
    frozen = daemon.call("Admit", dispatch=request).dispatch
    assert daemon.events() == before
    pins = {
        "epoch": 1,
        "world_digest": frozen.world_digest,
        "toolchain_digest": toolchain,
        "profile_digest": frozen.profile_digest,
        "file_digests": {"a.test.js": digest_of(project / "a.test.js")},
    }
    result = daemon.run(project, pins=pins)
    assert result.verdict == VERDICT_PASSED
    assert daemon.call("GetOperation", operation_id=result.operation_id).dispatch == frozen


def test_the_epoch_rises_only_with_a_different_world(daemon, repo):
    project = repo(TREE)

    def accept(**fields):
        return daemon.call("AcceptWorld", workspace=str(project), **fields).epoch

    assert [accept(expected_epoch=0), accept(expected_epoch=1)] == [1, 1]
    write(project, {"new.js": ""})
    assert refused(daemon, accept, expected_epoch=0) == "EPOCH_MISMATCH"
    assert refused(daemon, daemon.run, project, pins={"epoch": 1}) == "EPOCH_MISMATCH"
    assert accept(expected_epoch=1) == 2
    shutil.rmtree(project)
    assert daemon.run(project, use_accepted_world=True, pins={"epoch": 2}).counts.passed == 1


def test_a_program_that_is_not_a_supported_node_is_refused(daemon, tmp_path):
    ran = tmp_path / "ran"
    write(tmp_path, {"script": f"#!/bin/sh\ntouch {ran}\necho v24.0.0\n", "cut": b"\x7fELF\2\1\1"})
    (tmp_path / "script").chmod(0o755)
    paths = ["/bin/true", "/bin/sh", "node", "", tmp_path, "/dev/zero"]
    for path in [*paths, *(tmp_path / name for name in ("script", "cut", "gone"))]:
        found = refused(daemon, daemon.call, "AcceptToolchain", path=str(path))
        assert found == "TOOLCHAIN_UNSUPPORTED", path
    assert not ran.exists()


def test_a_node_that_is_too_old_is_refused(daemon):
    with pytest.raises(grpc.RpcError, match=r"is Node v18") as caught:
        daemon.call("AcceptToolchain", path=str(TOOLS / "node18/bin/node"))
    assert reason(caught.value) == "TOOLCHAIN_UNSUPPORTED"


def test_a_world_past_the_size_limit_is_refused(daemon, repo):
    project = repo(TREE)
    with (project / "huge.bin").open("wb") as sparse:
        sparse.truncate(LIMITS.world_bytes + 1)
    assert refused(daemon, daemon.run, project) == "WORLD_TOO_LARGE"


def test_a_folder_that_is_no_repository_is_refused(daemon, tmp_path):
    assert refused(daemon, daemon.run, tmp_path) == "NOT_A_REPOSITORY"
    assert refused(daemon, daemon.run, "relative") == "INVALID_REQUEST"


@pytest.mark.parametrize("fake", [None, "runs its arguments"])
def test_every_dispatch_is_refused_where_the_sandbox_does_not_hold(
    new_daemon, repo, node, tmp_path, fake
):
    daemon = new_daemon()
    toolchain = daemon.call("AcceptToolchain", path=node).digest
    daemon.stop()
    bubblewrap = tmp_path / "bwrap"
    if fake:
        bubblewrap.write_text(
            '#!/bin/sh\nwhile [ "$1" != -- ]; do shift || exit; done\nshift\nexec "$@"\n'
        )
        bubblewrap.chmod(0o755)
    daemon.home.config.write_text(f'bubblewrap = "{bubblewrap}"')
    daemon.start()
    project = repo(TREE)
    for profile in ("default", "strict"):
        found = refused(daemon, daemon.run, project, toolchain_digest=toolchain, profile=profile)
        assert found == "SANDBOX_UNAVAILABLE"


def test_only_listed_toolchains_run_once_there_is_a_list(new_daemon, repo, nodes):
    daemon = new_daemon()
    project = repo(TREE)
    digest = daemon.cli("toolchain", "add", nodes[24]).stdout.strip()
    assert daemon.run(project, node=nodes[24]).verdict == VERDICT_PASSED
    assert refused(daemon, daemon.run, project, node=nodes[22]) == "TOOLCHAIN_NOT_ALLOWED"
    assert f"{digest} allowed v24." in daemon.cli("toolchain", "list").stdout
    assert daemon.cli("toolchain", "remove", digest).returncode == 0
    assert refused(daemon, daemon.run, project, node=nodes[24]) == "TOOLCHAIN_NOT_ALLOWED"
    assert daemon.cli("toolchain", "remove", "--all").returncode == 0
    assert daemon.run(project, node=nodes[22]).verdict == VERDICT_PASSED


def test_an_ignored_path_enters_only_when_asked_for_or_remembered(daemon, repo):
    project = repo({**TREE, "a.test.js": f"require('./dist/built.js');{PASSING}"})
    write(project, {"dist/built.js": ""})
    assert "--include dist" in daemon.run(project).failures[0].hint
    assert daemon.run(project, include=["dist"]).verdict == VERDICT_PASSED
    assert refused(daemon, daemon.run, project, include=["dist"], remember=True, files=["x"])
    assert daemon.run(project).verdict != VERDICT_PASSED
    assert daemon.run(project, include=["dist"], remember=True).verdict == VERDICT_PASSED
    assert daemon.run(project).verdict == VERDICT_PASSED
    assert daemon.run(project, remember=True).verdict != VERDICT_PASSED
    assert daemon.run(project).verdict != VERDICT_PASSED
