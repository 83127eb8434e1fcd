import json
import subprocess

from tests.support import PASSING, TOOLS


def test_grpcurl_dispatches_a_run_by_reflection_alone(daemon, repo, node):
    def grpcurl(method, **fields):
        address = daemon.home.address.read_text()
        command = [TOOLS / "grpcurl/bin/grpcurl", "-plaintext", "-d", json.dumps(fields), address]
        return json.loads(subprocess.check_output([*command, method]))

    assert grpcurl("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    toolchain = grpcurl("cloche.v1.ClocheService/AcceptToolchain", path=node)
    reply = grpcurl(
        "cloche.v1.ClocheService/Dispatch",
        request_id="grpcurl",
        workspace=str(repo({"a.test.js": PASSING})),
        toolchain_digest=toolchain["digest"],
        wait=True,
    )
    assert reply["result"]["verdict"] == "VERDICT_PASSED"
