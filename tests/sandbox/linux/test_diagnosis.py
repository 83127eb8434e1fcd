import pytest

from cloche_sandbox.linux.diagnosis import lacks
from tests.support import write


@pytest.mark.parametrize(
    ("path", "content", "fix"),
    [
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl -w user.max_user_namespaces="),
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
    assert fix in lack.fix
