"""A mirror's cursor, after the ledger that it came from is restored or replaced."""

import shutil

import pytest

import cloche
from cloche.server.backup import back_up
from tests.support import write


def grow(daemon, checkout, *texts):
    for text in texts:
        write(checkout, {"a.txt": text})
        daemon.call("AcceptWorld", workspace=str(checkout))


def read(daemon, cursor=0, digest=""):
    with cloche.connect(home=daemon.home.root, start=False) as client:
        return list(client.watch_ledger(cursor, until_caught_up=True, cursor_digest=digest))


def copy_of_the_directory(home, copy):
    shutil.copytree(home.root, copy, ignore=shutil.ignore_patterns("daemon.sock", "scratch"))


def put_back(home, copy):
    shutil.rmtree(home.root)
    shutil.move(copy, home.root)


def put_back_the_ledger(home, copy):
    shutil.copy(copy / home.ledger.name, home.ledger)


@pytest.mark.parametrize(
    ("save", "restore"),
    [(back_up, put_back), (back_up, put_back_the_ledger), (copy_of_the_directory, put_back)],
)
def test_a_cursor_from_the_lost_history_is_refused(new_daemon, repo, tmp_path, save, restore):
    daemon, checkout = new_daemon(), repo({})
    grow(daemon, checkout, "shared")
    (shared,) = read(daemon)
    save(daemon.home, tmp_path / "copy")
    grow(daemon, checkout, "lost")
    (lost,) = read(daemon, shared.event.sequence)
    daemon.stop()
    restore(daemon.home, tmp_path / "copy")
    grow(daemon.start(), checkout, "new", "newer")

    for digest in ("", lost.digest):
        with pytest.raises(cloche.Refusal, match="not from this ledger's history"):
            read(daemon, lost.event.sequence, digest)
    new, newer = read(daemon, shared.event.sequence)
    assert read(daemon, new.event.sequence, new.digest) == [newer]
    # It stays refused when another mirror has read past it.
    for digest in (lost.digest, ""):
        with pytest.raises(cloche.Refusal):
            read(daemon, lost.event.sequence, digest)


def test_a_number_alone_resumes_across_restarts_and_an_upgrade(new_daemon, repo):
    daemon = new_daemon()
    grow(daemon, repo({}), "one", "two")
    first, second = read(daemon)
    daemon.kill()
    assert read(daemon.start(), first.event.sequence) == [second]
    daemon.stop()
    daemon.home.cursors.unlink()  # The first release kept none.
    assert read(daemon.start(), first.event.sequence) == [second]
    with pytest.raises(cloche.Refusal):
        read(daemon, 2**64 - 1, second.digest)
