"""A fleet in new network namespaces: one for Temporal and the daemon, and one for each worker."""

import json
import os
import subprocess
from datetime import timedelta

from cloche.server import certificates
from tests.support import CLOCHE, NODES, TOOLS, Daemon, wait_until

HUB = "10.77.0.1"
TEMPORAL = f"{HUB}:7233"
DAEMON = f"{HUB}:7443"
DAY = timedelta(days=1)
CONFIG = f"""listen = "{DAEMON}"
[identities.farm]
worker = true
[identities.alice]
toolchains = ["{NODES[24]}"]
"""


class Network:
    """A namespace lasts as long as its holder, which ends when this process does."""

    def __init__(self, beside=None):
        # Without root, the networks share a user namespace, so that cables can join them.
        unprivileged = os.geteuid() != 0
        unshare = [*beside.as_root, "unshare"] if beside else ["unshare"]
        if unprivileged and not beside:
            unshare += ["--map-root-user"]
        command = [*unshare, "--net", "sh", "-c", "echo made && exec cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), "the fleet's tests need to make network namespaces"
        assert os.readlink(f"/proc/{self.holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        self.as_root = self.enter = ["nsenter", f"--target={self.holder.pid}", "--net"]
        if unprivileged:
            self.as_root = [*self.as_root, "--user", "--preserve-credentials"]
            ours = [f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
            self.enter = [*self.as_root, "unshare", *ours]
        self.ip("link set lo up")

    def ip(self, *lines):
        script = "".join(f"{line}\n" for line in lines)
        subprocess.run([*self.as_root, "ip", "-batch", "-"], input=script, text=True, check=True)

    def close(self):
        self.holder.communicate()


class Worker:
    def __init__(self, fleet, number, slots, command):
        self.network = fleet.host()
        self.name = f"w{len(fleet.networks)}"
        # It inherits a stopped worker's store, since fetching Node takes longer than most tests.
        self.home = fleet.directory / f"worker{number}"
        self.store = self.home / "workers/1/store"
        self._log = fleet.directory / f"{self.name}.log"
        words = ["worker", "--temporal", TEMPORAL, "--daemon", DAEMON, "--name", self.name]
        words += ["--certs", fleet.certs("farm"), "-j", str(slots)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*self.network.enter, *command, *words],
                env=os.environ | {"CLOCHE_HOME": str(self.home)},
                stderr=log,
            )

    def logged(self, event):
        lines = self._log.read_text().split("\n")[:-1]
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return [record for record in records if record["event"] == event]

    def ready(self):
        wait_until(lambda: self.logged("working") or self.process.poll() is not None)
        assert self.process.poll() is None, self._log.read_text()
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()


class Fleet:
    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.hub = Network()
        self.hub.ip("link add hub type bridge", f"address add {HUB}/24 dev hub", "link set hub up")
        self.networks, self.workers = [], []
        self.daemon = Daemon(directory / "home", CONFIG)
        home = self.daemon.home
        certificates.issue_authority(home.authority, DAY)
        certificates.issue_server(home.authority, home.server_certs, [HUB], DAY)
        self.start_temporal()
        self.start_daemon()

    def start_temporal(self, remembering=True):
        command = [TOOLS / "temporal/bin/temporal", "server", "start-dev", "--headless"]
        command += ["--ip", "0.0.0.0"]
        if remembering:
            command += ["--db-filename", self.directory / "temporal.sqlite"]
        with (self.directory / "temporal.log").open("a") as log:
            self.temporal = subprocess.Popen([*self.hub.enter, *command], stdout=log, stderr=log)

    def kill_temporal(self):
        self.temporal.kill()
        self.temporal.wait()

    def ask_temporal(self, *words):
        command = [*self.hub.enter, TOOLS / "temporal/bin/temporal", *words, "--output", "json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    def start_daemon(self):
        self.daemon.start([*self.hub.enter, CLOCHE, "serve", "--temporal", TEMPORAL])

    def certs(self, name):
        directory = self.directory / f"certs-{name}"
        if not directory.exists():
            certificates.issue_client(self.daemon.home.authority, directory, name, DAY)
        return directory

    def host(self):
        network = Network(self.hub)
        self.networks.append(network)
        number = len(self.networks)
        self.hub.ip(
            f"link add to{number} type veth peer name cable netns {network.holder.pid}",
            f"link set to{number} master hub up",
        )
        network.ip(f"address add 10.77.0.{number + 1}/24 dev cable", "link set cable up")
        return network

    def add_workers(self, count, slots=1, command=(CLOCHE,)):
        added = [Worker(self, len(self.workers) + each, slots, command) for each in range(count)]
        self.workers += added
        return [worker.ready() for worker in added]

    def stop_workers(self):
        while self.workers:
            self.workers.pop().stop()

    def close(self):
        self.stop_workers()
        self.daemon.stop()
        self.kill_temporal()
        for network in (*self.networks, self.hub):
            network.close()
