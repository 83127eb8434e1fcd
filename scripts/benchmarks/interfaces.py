"""One run through each interface that users call. Each returns the number of tests that passed."""

import json
import subprocess

import cloche
from scripts.benchmarks.harness import ENV, run
from tests.support import CLOCHE


def interfaces(bench, daemon, project, files, node):
    home = {"CLOCHE_HOME": str(daemon.home.root)}
    toolchain = daemon.call("AcceptToolchain", path=node).digest
    client = bench.enter_context(cloche.connect(home=daemon.home.root))
    tools = _Mcp(bench, project, node, home)

    def command_line():
        printed = run([CLOCHE, "test", "--node", node, *files], project, home).decode()
        return int(printed.partition(" passed")[0].split()[-1].replace(",", ""))

    return {
        "gRPC": lambda: daemon.run(project, files=files, toolchain_digest=toolchain).counts.passed,
        "Python": lambda: client.test(project, files=files, node=node).counts.passed,
        "MCP": lambda: tools.run_tests(files)["counts"]["passed"],
        "`cloche test`": command_line,
    }


class _Mcp:
    """The protocol's own lines, so that no client library's cost is counted."""

    def __init__(self, bench, project, node, home):
        command = [CLOCHE, "mcp", "--node", node]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._server = subprocess.Popen(command, cwd=project, env=ENV | home, **pipes)
        bench.enter_context(self._server)
        hello = {"name": "bench", "version": "1"}
        self._call("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=hello)
        self._send(method="notifications/initialized")

    def run_tests(self, files):
        answer = self._call("tools/call", name="run_tests", arguments={"files": files})
        return answer["structuredContent"]

    def _call(self, method, **parameters):
        self._send(id=1, method=method, params=parameters)
        return json.loads(self._server.stdout.readline())["result"]

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._server.stdin, flush=True)
