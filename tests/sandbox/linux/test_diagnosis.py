import pytest

from cloche_sandbox.linux import diagnosis
from cloche_sandbox.linux.diagnosis import lacks
from tests.support import write


@pytest.mark.parametrize(
    ("path", "content", "fix"),
    [
        ("proc/sys/user/max_user_namespaces", "0\n", "user.max_user_namespaces=15000"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser"),
        (".dockerenv", "", "--profile landlock"),
        ("bwrap", "#!/bin/sh\necho bubblewrap 0.6.1\n", "0.8 or later"),
    ],
)
def test_each_lack_comes_with_its_fix(tmp_path, path, content, fix):
    write(tmp_path, {"bwrap": "#!/bin/sh\necho bubblewrap 0.10.0\n"})
    (tmp_path / "bwrap").chmod(0o755)
    assert lacks(str(tmp_path / "bwrap"), tmp_path) == []
    write(tmp_path, {path: content})
    (lack,) = lacks(str(tmp_path / "bwrap"), tmp_path)
    assert fix in str(lack)


def test_the_copy_that_the_apparmor_fix_makes_is_the_default(tmp_path, monkeypatch):
    for name in ("own", "named"):
        (tmp_path / name).touch(0o755)
    monkeypatch.delenv("CLOCHE_BWRAP", raising=False)
    monkeypatch.setattr(diagnosis, "OWN_BUBBLEWRAP", str(tmp_path / "own"))
    assert diagnosis.find_bubblewrap(None) == str(tmp_path / "own")
    assert diagnosis.find_bubblewrap(str(tmp_path / "named")) == str(tmp_path / "named")


def test_systemd_is_offered_only_where_it_runs(tmp_path):
    assert not diagnosis.no_cgroup(tmp_path).commands
    (tmp_path / "run/systemd/system").mkdir(parents=True)
    assert "--scope -p Delegate=yes" in str(diagnosis.no_cgroup(tmp_path))
