"""Real repos and real daemons for the tests and the scripts."""

import os
import random
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import grpc
from google.protobuf import message_factory
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from cloche.core.home import Home
from cloche.v1 import service_pb2

PROJECT = Path(__file__).resolve().parent.parent
TOOLS = PROJECT / ".tools"
NODES = {major: str(TOOLS / f"node{major}/bin/node") for major in (20, 22, 24, 26)}
CLOCHE = str(Path(sys.executable).with_name("cloche"))

PASSING = "require('node:test')('passes', () => {});\n"
FAILING = "require('node:test')('fails', () => require('node:assert').equal(1, 2));\n"


def sleeping(milliseconds):
    wait = f"new Promise((done) => setTimeout(done, {milliseconds}))"
    return f"require('node:test')('sleeps', () => {wait});\n"


def git(directory, *arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    # Maintenance would go on in the background, in a directory that a test reads or removes.
    command = ["git", *identity, "-c", "maintenance.auto=false", *map(str, arguments)]
    done = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(directory, files):
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def make_repo(directory, files, commit=True):
    directory.mkdir(parents=True, exist_ok=True)
    git(directory, "init", "--initial-branch=main")
    write(directory, files)
    if commit:
        git(directory, "add", "--all")
        git(directory, "commit", "--allow-empty", "--message", "start")
    return directory


def wait_until(condition, timeout_s=120):
    started = time.monotonic()
    while not (value := condition()):
        waited_s = time.monotonic() - started
        assert waited_s < timeout_s, "the condition never held"
        # Some conditions walk every process, which would take a core from what they wait for.
        time.sleep(min(0.01 + waited_s / 20, 0.1))
    return value


def free_port():
    """It is below those that the kernel hands out, so no connection takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def reason(error):
    """The ErrorInfo reason of a `grpc.RpcError`."""
    info = error_details_pb2.ErrorInfo()
    rpc_status.from_call(error).details[0].Unpack(info)
    return info.reason


def patched(**limits):
    """The command of a daemon with other limits."""
    change = f"import runpy, cloche.core.limits as m; m.LIMITS = m.LIMITS._replace(**{limits}); "
    return [sys.executable, "-I", "-c", f"{change}runpy.run_module('cloche.server')"]


class Daemon:
    """A daemon process, called over a plain gRPC channel: `daemon.call("Dispatch", wait=True)`."""

    def __init__(self, home, config="", env=None):
        self.home = Home(home)
        self.home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if config:
            self.home.config.write_text(config)
        self.env = os.environ | {"CLOCHE_HOME": str(home)} | (env or {})
        self.process = None

    def start(self, command=(sys.executable, "-I", "-m", "cloche.server")):
        self.home.address.unlink(missing_ok=True)
        with self.home.log.open("a") as log:
            self.process = subprocess.Popen(command, env=self.env, stderr=log)
        wait_until(lambda: self.home.address.exists() or self.process.poll() is not None)
        assert self.home.address.exists(), self.home.log.read_text()
        # A shared subchannel would carry over the reconnect back-off from a killed daemon.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(self.home.address.read_text(), options)
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, name, /, **fields):
        method = service_pb2.DESCRIPTOR.services_by_name["ClocheService"].methods_by_name[name]
        request = message_factory.GetMessageClass(method.input_type)
        response = message_factory.GetMessageClass(method.output_type)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        path = f"/cloche.v1.ClocheService/{name}"
        return kind(path, request.SerializeToString, response.FromString)(request(**fields))

    def dispatch(self, workspace, node=NODES[24], **fields):
        fields.setdefault("request_id", os.urandom(8).hex())
        if "toolchain_digest" not in fields:
            fields["toolchain_digest"] = self.call("AcceptToolchain", path=node).digest
        return self.call("Dispatch", workspace=str(workspace), **fields)

    def run(self, workspace, **fields):
        return self.dispatch(workspace, wait=True, **fields).result

    def end_operations(self):
        """Cancels what still runs, and waits until the ledger has stopped growing."""
        if self.call("DescribeDaemon").active_operations:
            for each in self.call("ListOperations").operations:
                self.call("CancelOperation", operation_id=each.operation_id)
            wait_until(lambda: not self.call("DescribeDaemon").active_operations)

    def events(self):
        return [reply.event for reply in self.call("WatchLedger", until_caught_up=True)]

    def cli(self, *arguments, cwd=None):
        env = self.env | {"PATH": f"{Path(NODES[24]).parent}{os.pathsep}{self.env['PATH']}"}
        command = [CLOCHE, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
