"""Kills daemons, sandbox launchers and clients at random, then checks every answer."""

import argparse
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from bisect import bisect
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import cloche
from cloche.core.home import Home
from cloche.server.daemon import serve
from tests.crash.callers import audit, call, read_journal
from tests.crash.orphans import adopt_orphans, descendants
from tests.support import PASSING, Daemon, make_repo

# How often each victim is drawn, and each phase of a daemon's life.
WEIGHTS = {"daemon": 80, "launcher": 10, "client": 10}
PHASES = {"starting": 35, "recovering": 20, "serving": 45}
# Every other client has a step, so that kills also fall in it and around the commit of its plan.
BUILDING = {"package.json": '{"scripts": {"test": "cp changing.js built.test.js && node --test"}}'}
PATIENCE_S = 120
ORPHAN_GRACE_S = 30
VERIFY_EVERY_KILLS = 100

# Forked with their imports done, so that the kills fall where state is touched.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["cloche.server.daemon", "cloche.client.blocking", "tests.crash.callers"]
)


class Unsound(Exception):
    pass


def run_daemon(root):
    home = Home(root)
    os.dup2(os.open(home.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    sys.exit(serve(home))


class Soak:
    def __init__(self, directory, clients, seed):
        self.random = random.Random(seed)
        self.directory = directory
        self.state = Daemon(directory / "home", "slots = 4")
        self.home = self.state.home
        self.journal = directory / "journal"
        self.journal.touch()
        self.stop_file = directory / "stop"
        self.kills = Counter()
        self.births_s, self.lost_a_launcher = [], set()
        self.startup_s = 0.1
        self.orphans = {}
        self.clients = {}
        for number in range(clients):
            files = {"steady.test.js": PASSING} | (BUILDING if number % 2 else {})
            make_repo(directory / f"client{number}", files)
            self.start_client(f"client{number}")
        self.own = set(psutil.Process().children())
        self.start_daemon()

    def start_client(self, name):
        arguments = (self.home.root, self.directory / name, self.journal, name, self.stop_file)
        self.clients[name] = processes.Process(target=call, args=arguments, daemon=True)
        self.clients[name].start()

    def start_daemon(self):
        self.old_address = self.address()
        self.births_s.append(time.time())
        self.daemon = processes.Process(target=run_daemon, args=[self.home.root], daemon=True)
        self.daemon.start()
        self.forked_s = time.time()

    def address(self):
        with suppress(FileNotFoundError):
            return self.home.address.stat().st_mtime_ns

    def serving(self):
        return self.address() not in (None, self.old_address)

    def wait(self, condition, what):
        deadline_s = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            if not self.daemon.is_alive():
                raise Unsound(f"A daemon exited by itself with {self.daemon.exitcode}.")
            if time.monotonic() > deadline_s:
                raise Unsound(f"Waited {PATIENCE_S} s in vain for {what}.")
            time.sleep(0.01)
        return value

    def wait_for_runs(self, count):
        """So that kills leave room for work however slow the machine is."""
        before = len(os.listdir(self.home.archive))
        self.wait(lambda: len(os.listdir(self.home.archive)) >= before + count, "runs to end")

    def draw(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def kill(self):
        victim = self.draw(WEIGHTS)
        if victim == "client":
            time.sleep(self.random.uniform(0, 0.1))
            self.end(self.clients[name := self.random.choice(list(self.clients))])
            self.start_client(name)
        elif victim == "launcher":
            self.reach(self.random.choice(["recovering", "serving"]))
            self.wait(self.kill_launcher, "a launcher")
        else:
            self.reach(self.draw(PHASES))
            victim = f"daemon, {'after' if self.serving() else 'during'} start-up"
            self.end(self.daemon)
            self.check_orphans()
            self.start_daemon()
        self.kills[victim] += 1

    def reach(self, phase):
        """Waits until a random instant in this phase of the daemon's life."""
        if phase == "starting":
            return time.sleep(self.random.uniform(0, max(0, self.startup_s)))
        if not self.serving():
            self.wait(self.serving, "a daemon to start")
            self.startup_s = self.address() / 1e9 - self.forked_s
        if phase == "serving":
            self.wait_for_runs(self.random.randint(1, 3))
        return time.sleep(self.random.uniform(0, 0.2))

    def end(self, process):
        process.kill()
        process.join()
        if process.exitcode != -9:
            raise Unsound(f"A process exited by itself with {process.exitcode}.")

    def kill_launcher(self):
        """A launcher, or the bubblewrap around it."""
        with suppress(psutil.Error):
            if found := descendants(self.daemon.pid, "linux.launcher"):
                self.lost_a_launcher.add(len(self.births_s))
                self.random.choice(found).kill()
                return True
        return False

    def check_orphans(self):
        """Called while there is no daemon. Returns those that are still on their way out."""
        now_s, left = time.monotonic(), {}
        for orphan in set(psutil.Process().children()) - self.own:
            if os.waitpid(orphan.pid, os.WNOHANG)[0]:
                continue
            left[orphan] = self.orphans.get(orphan, now_s)
            if now_s - left[orphan] > ORPHAN_GRACE_S:
                raise Unsound(f"A process outlived its daemon: {orphan.cmdline()}")
        self.orphans = left
        return left

    def verify(self):
        if (done := self.state.cli("verify")).returncode:
            raise Unsound(done.stdout + done.stderr)

    def finish(self):
        self.stop_file.touch()
        clients = self.clients.values()
        self.wait(lambda: not any(each.is_alive() for each in clients), "the last answers")
        with cloche.connect(home=self.home.root, start=False) as client:
            events = [reply.event for reply in client.watch_ledger(until_caught_up=True)]
        self.daemon.terminate()
        self.daemon.join(PATIENCE_S)
        while self.check_orphans():
            time.sleep(0.05)
        self.verify()

        def launcher_was_killed(time_s):
            return bisect(self.births_s, time_s) in self.lost_a_launcher

        figures, faults = audit(read_journal(self.journal), events, launcher_was_killed)
        if any(codes := [each.exitcode != 0 for each in (self.daemon, *clients)]):
            faults.append(f"{sum(codes)} processes did not exit cleanly")
        archived = {event.settled.operation_id for event in events if event.settled.result.archives}
        if strays := set(os.listdir(self.home.archive)) ^ archived:
            faults.append(f"archives and references differ in {sorted(strays)}")
        if "Traceback" in self.home.log.read_text():
            faults.append(f"{self.home.log} holds a traceback")
        return figures, faults

    def close(self):
        for process in (self.daemon, *self.clients.values()):
            process.kill()
        for orphan in self.orphans:
            with suppress(psutil.Error):
                orphan.kill()


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--minutes", type=float, default=60, help="fail if the kills take longer")
    parser.add_argument("--seed", type=int, default=0, help="for the kinds and delays of kills")
    options = parser.parse_args()
    if min(options.kills, options.clients, options.minutes) <= 0:
        parser.error("--kills, --clients and --minutes must be above zero")

    adopt_orphans()
    directory = Path(tempfile.mkdtemp(prefix="cloche-soak-"))
    started_s = time.monotonic()
    soak = Soak(directory, options.clients, options.seed)
    try:
        while soak.kills.total() < options.kills:
            if time.monotonic() - started_s > options.minutes * 60:
                break
            soak.kill()
            if soak.kills.total() % VERIFY_EVERY_KILLS == 0:
                soak.verify()
                print(
                    f"{soak.kills.total()} kills, and the ledger is sound",
                    file=sys.stderr,
                    flush=True,
                )
        figures, faults = soak.finish()
    except Unsound as error:
        figures, faults = {}, [str(error)]
    finally:
        soak.close()

    if soak.kills.total() < options.kills:
        faults.append(f"It stopped after {soak.kills.total()} of {options.kills} kills.")
    figures = {f"kills: {kind}": count for kind, count in soak.kills.items()} | figures
    for name, count in sorted(figures.items()):
        print(f"{count:8} {name}")
    print(f"{len(faults)} faults in {time.monotonic() - started_s:.0f} s", *faults[:50], sep="\n")
    if faults:
        print(f"The state directory and the clients' journal are kept in {directory}.")
        return 1
    shutil.rmtree(directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
