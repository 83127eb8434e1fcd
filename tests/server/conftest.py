from datetime import timedelta

import pytest

import cloche
from cloche.server import certificates
from tests.support import NODES, Daemon

DAY = timedelta(days=1)


class Site:
    """A daemon on TCP. Alice and Bob each have a root; the reader may only list operations.

    CI shares its passes with the laptop.
    """

    def __init__(self, directory):
        self.directory = directory
        config = 'listen = "127.0.0.1:0"\nkeepalive_s = 2\n'
        for name in ("alice", "bob", "laptop", "ci"):
            config += f'[identities.{name}]\nroots = ["{directory / "roots" / name}"]\n'
            config += f'toolchains = ["{NODES[24]}"]\n'
        config += 'calls = ["AcceptToolchain", "Dispatch", "ExportPasses", "ImportPasses"]\n'
        config += '[share_passes]\nci = ["laptop"]\n'
        config += f'[identities.merge-bot]\nroots = ["{directory / "roots/merge-bot"}"]\n'
        config += f'toolchains = ["{NODES[24]}"]\n'
        config += 'calls = ["AcceptToolchain", "Dispatch", "GetOperation"]\n'
        config += '[identities.reader]\ncalls = ["ListOperations"]\n'
        self.daemon = Daemon(directory / "home", config)
        home = self.daemon.home
        certificates.issue_authority(home.authority, DAY)
        certificates.issue_server(home.authority, home.server_certs, ["127.0.0.1"], DAY)
        self.address = self.daemon.start().call("DescribeDaemon").tcp_address
        self._issued = 0

    def certs(self, name, lifetime=DAY, authority=None):
        self._issued += 1
        directory = self.directory / f"certs{self._issued}"
        authority = authority or self.daemon.home.authority
        certificates.issue_client(authority, directory, name, lifetime)
        return directory

    def connect(self, certs, address=None):
        return cloche.connect(address=address or self.address, certs=certs, patience_s=0)

    def place(self, name, leaf):
        return self.directory / "roots" / name / leaf


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    yield site
    site.daemon.stop()


@pytest.fixture(scope="package")
def alice(site):
    return site.connect(site.certs("alice"))
