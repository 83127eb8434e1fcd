import ipaddress
from pathlib import Path

import pytest

from cloche_sandbox.job import Access
from cloche_sandbox.linux.observer import is_outside
from tests.sandbox.roots import make_layer


def test_every_way_of_naming_a_path_is_seen(bench, tmp_path):
    code = """const fs = require('fs');
    fs.readFileSync('read'); fs.existsSync('absent'); fs.readdirSync('d'); fs.readlinkSync('link');
    fs.renameSync('from', 'to'); fs.unlinkSync('to'); fs.symlinkSync('read', 'made');
    fs.existsSync('long/'.repeat(200) + 'x'); fs.existsSync(Buffer.from([0xff]));
    require('child_process').execSync('cd d; test -e ../by-child; ./tool || :');
    new (require('worker_threads').Worker)('require("fs").existsSync("by-thread")', {eval: true});
    require('net').connect('socket').on('error', () => {})"""
    files = {"read": "", "d/x": "", "link": Path("read"), "from": ""}
    seen = bench.node(code, layers=[make_layer(tmp_path, files)]).observations
    expected = {
        "read": Access.READ,
        "d": Access.LISTED,
        "from": Access.MOVED,
        "to": Access.MOVED | Access.REMOVED,
        "made": Access.LINKED,
        "d/./tool": Access.EXECUTED,
    }
    examined = ["absent", "link", "long/" * 200 + "x", "\udcff", "d/../by-child", "by-thread"]
    expected |= dict.fromkeys([*examined, "socket"], Access.EXAMINED)
    for path, access in expected.items():
        assert seen.paths[f"{seen.world}/{path}"] & access == access, path
    assert seen.paths["/world/absent"] == Access.EXAMINED
    assert "/world/d/x" not in seen.paths


@pytest.mark.parametrize(
    ("script", "counts"),
    [
        ("symlink 'host-1', '/tmp/l'; readlink '/tmp/l'; -e '/tmp/l'; unlink '/tmp/l'", False),
        ("symlink '/tmp/d/socket', \"$ENV{HOME}/l\"", False),
        ("symlink '/world/a', '/tmp/l'", True),
        ("symlink '/tmp/../world/a', '/tmp/l'", True),
        ("symlink '..', '/tmp/l'", True),
        ("symlink 'a', '/tmp/../world/l'", True),
        ("symlink 'a', '/tmp/l'; open F, '/tmp/l'", True),
        ("symlink 'a', '/tmp/l'; rename '/tmp/l', '/tmp/m'", True),
        ('symlink \'/tmp/\', "$ENV{HOME}/l"; -e "$ENV{HOME}/./l/../world/a"', True),
    ],
)
def test_a_link_counts_unless_it_can_hide_nothing_of_the_world(bench, script, counts):
    accesses = bench.perl(script).observations.paths.values()
    assert any(access & Access.LINKED for access in accesses) == counts


def test_a_path_that_cannot_be_read_leaves_no_observations(bench):
    bad_pointer = "syscall(439, -100, 1, 0, 0)"
    assert bench.perl(bad_pointer).observations is None


def test_too_many_paths_leave_no_observations(bench):
    outcome = bench.perl("-e '/x' x 2000 . $_ for 1..5000")
    assert (outcome.exit_code, outcome.observations) == (0, None)


@pytest.mark.parametrize(
    ("host", "port", "outside"),
    [
        ("127.8.0.1", 80, False),
        ("0.0.0.0", 80, False),
        ("::1", 80, False),
        ("::ffff:127.0.0.1", 80, False),
        ("127.0.0.1", 53, True),
        ("192.0.2.1", 80, True),
        ("::ffff:192.0.2.1", 80, True),
        ("2001:db8::1", 80, True),
    ],
)
def test_an_outside_address_or_a_name_look_up_counts_as_the_network(host, port, outside):
    assert is_outside(ipaddress.ip_address(host).packed, port) == outside
