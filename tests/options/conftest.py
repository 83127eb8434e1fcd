import functools
import json

import pytest

import cloche
from cloche.core.result_json import result_json
from cloche.ledger.keys import public_keys
from cloche.ledger.receipts import read_receipt


@pytest.fixture(scope="session")
def client(daemon):
    with cloche.connect(home=daemon.home.root, start=False) as connected:
        yield connected


@pytest.fixture(scope="session")
def run(client, node):
    """Runs a checkout's tests, and checks the verdict and the counts that are named."""

    def checked(checkout, verdict, counts=None, **options):
        result = client.test(checkout, **{"node": node} | options)
        shown = json.loads(text := result_json(result))
        assert shown["verdict"] == f"VERDICT_{verdict}", text
        assert {name: shown["counts"][name] for name in counts or {}} == (counts or {}), text
        return result

    return checked


@pytest.fixture(scope="session")
def receipt(client):
    keys = functools.cache(lambda: public_keys(client.describe_daemon().public_key))

    def parts(result):
        return read_receipt(client.get_operation(operation_id=result.operation_id).receipt, keys())

    return parts
