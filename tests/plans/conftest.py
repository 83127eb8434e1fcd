import grpc
import pytest

from tests.support import reason


@pytest.fixture
def admit(daemon, nodes):
    def call(workspace, major=24, **fields):
        fields["toolchain_digest"] = daemon.call("AcceptToolchain", path=nodes[major]).digest
        return daemon.call("Admit", dispatch={"workspace": str(workspace)} | fields).dispatch

    return call


@pytest.fixture
def refused(admit):
    def call(workspace, **fields):
        with pytest.raises(grpc.RpcError) as caught:
            admit(workspace, **fields)
        return reason(caught.value), caught.value.details()

    return call
