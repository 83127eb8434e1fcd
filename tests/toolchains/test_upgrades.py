"""An upgrade changes every toolchain's digest, and the admin's lists stay valid."""

import shutil
import sys
from datetime import timedelta

import grpc
import pytest

import cloche
from cloche.runners.launching import SCRIPTS
from cloche.server import certificates
from cloche.toolchains.builds import build_name
from cloche.v1.dispatch_pb2 import Toolchain
from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.support import PASSING, reason

DAY = timedelta(days=1)


def test_a_build_is_named_as_the_first_release_named_its_toolchain():
    files = {"lib64/ld.so": "2" * 64, "opt/cloche/new.cjs": "3" * 64, "opt/node/bin/node": "1" * 64}
    toolchain = Toolchain(
        files=[{"path": path, "digest": digest} for path, digest in files.items()],
        node_version="v24.1.0",
        platform="linux-x86_64",
        package_managers="4" * 64,
    )
    released = "801144f128f273373701dc2df32e0da423df6467f1c745fc17e0aa992796ac82"
    assert build_name(toolchain) == released


def test_both_kinds_of_list_outlast_an_upgrade(new_daemon, repo, nodes, tmp_path):
    project = repo({"a.test.js": PASSING})
    older = shutil.copytree(SCRIPTS, tmp_path / "js")
    (older / "dropped.cjs").write_text("// A later version does without this.\n")
    patch = f"import pathlib, cloche.server.machine as m; m.SCRIPTS = pathlib.Path({str(older)!r})"
    daemon = new_daemon(start=False)
    daemon.start([sys.executable, "-c", f"{patch}; import cloche.server.__main__"])
    listed = daemon.call("AcceptToolchain", path=nodes[24]).digest
    assert daemon.cli("toolchain", "add", listed).returncode == 0
    daemon.stop()

    home = daemon.home
    certificates.issue_authority(home.authority, DAY)
    certificates.issue_server(home.authority, home.server_certs, ["127.0.0.1"], DAY)
    certificates.issue_client(home.authority, tmp_path / "ci", "ci", DAY)
    home.config.write_text(f'listen = "127.0.0.1:0"\n[identities.ci]\ntoolchains = ["{listed}"]')
    address = daemon.start().call("DescribeDaemon").tcp_address
    with cloche.connect(address=address, certs=tmp_path / "ci", patience_s=0) as client:
        # It uploads, and knows only the listed digest.
        assert client.test(project).verdict == VERDICT_PASSED
        renewed = daemon.call("AcceptToolchain", path=nodes[24]).digest
        assert renewed != listed
        assert client.test(project, toolchain_digest=renewed).verdict == VERDICT_PASSED
        other = daemon.call("AcceptToolchain", path=nodes[22]).digest
        with pytest.raises(cloche.Refusal, match="No toolchain"):
            client.test(project, toolchain_digest=other)
        # This is how an eviction of the older toolchain leaves the directory.
        (home.toolchains / listed).unlink()
        assert client.test(project).verdict == VERDICT_PASSED

    def refusal(digest):
        with pytest.raises(grpc.RpcError) as caught:
            daemon.run(project, toolchain_digest=digest)
        return reason(caught.value)

    assert daemon.run(project).verdict == VERDICT_PASSED
    assert refusal(other) == "TOOLCHAIN_NOT_ALLOWED"
    assert f"{renewed} allowed" in daemon.cli("toolchain", "list").stdout
    assert daemon.cli("toolchain", "remove", renewed).returncode == 0
    assert refusal(renewed) == refusal(listed) == "TOOLCHAIN_NOT_ALLOWED"
