import asyncio
import os
import shutil
from dataclasses import replace

import pytest

from cloche_sandbox.host import Host
from cloche_sandbox.job import ROOT, WORLD, Boot, Job
from cloche_sandbox.profile import BUILT_IN
from tests.sandbox.roots import NODE, make_root

# Debian and Ubuntu always have it, and it can make any system call.
PERL = "/usr/bin/perl"


class Bench:
    """A host and its event loop, for tests that are not asynchronous."""

    def __init__(self, scratch, root, **options):
        self._runner = asyncio.Runner()
        self.wait = self._runner.run
        self.root = root
        self.host = Host(scratch, **options)

    def close(self):
        self.wait(self.host.close())
        self._runner.close()

    def prove(self, profile="default"):
        return self.wait(self.host.prove(BUILT_IN.get(profile, profile), self.root))

    def conditions(self, profile):
        return self.wait(self.host.conditions(profile, self.root))

    def start(self, argv, profile="default", directory="", env=(), **limits):
        profile = BUILT_IN.get(profile, profile)
        profile = replace(profile, limits=replace(profile.limits, **limits))
        return self.wait(self.host.start(profile, Boot(self.root, argv, env, directory)))

    def run(
        self, argv, *, layers=(), changes=(), message=b"", timeout_s=60, tracking=None, **options
    ):
        job = Job(tuple(layers), tuple(changes), message, timeout_s, tracking)
        return self.wait(self.start(argv, **options).run(job))

    def node(self, code, **options):
        return self.run((f"{ROOT}/{NODE}", "-e", code, WORLD), **options)

    def shell(self, script, **options):
        return self.run((f"{ROOT}/bin/sh", "-c", script), **options)

    def perl(self, code, **options):
        return self.run((ROOT + PERL, "-e", code), env=(("LC_ALL", "C"),), **options)


@pytest.fixture(scope="session")
def node(nodes):
    return os.environ.get("CLOCHE_TEST_NODE") or nodes[24]


@pytest.fixture(scope="session")
def sandbox_root(tmp_path_factory, node):
    directory = tmp_path_factory.mktemp("state")
    yield make_root(directory / "root", node, [PERL])
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def bench(tmp_path_factory, sandbox_root):
    shared = Bench(tmp_path_factory.mktemp("scratch"), sandbox_root)
    yield shared
    shared.close()


@pytest.fixture
def new_bench(tmp_path, sandbox_root):
    benches = []

    def create(**options):
        benches.append(Bench(tmp_path / "scratch", sandbox_root, **options))
        return benches[-1]

    yield create
    for each in benches:
        each.close()
