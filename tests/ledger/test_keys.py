import pytest

from cloche.ledger.keys import Keys, signed_payload


def supply(directory, elsewhere):
    Keys(elsewhere)
    directory.mkdir(exist_ok=True)
    (elsewhere / "signing.pem").replace(directory / "signing.pem")


@pytest.mark.parametrize("by_hand", [False, True])
def test_what_a_supplied_key_signed_verifies_after_it_is_replaced(tmp_path, by_hand):
    supply(tmp_path / "keys", tmp_path / "first")
    keys = Keys(tmp_path / "keys")
    supplied, envelope = keys.public_pem, keys.sign("text", {"a": 1})
    if by_hand:
        supply(tmp_path / "keys", tmp_path / "second")
    else:
        keys.rotate()
    assert keys.public_pem != supplied
    assert signed_payload(envelope, "text", keys.trusted()) == {"a": 1}


def test_rotation_keeps_a_supplied_key_that_an_earlier_release_signed_with(tmp_path):
    supply(tmp_path / "keys", tmp_path / "first")
    keys = Keys(tmp_path / "keys")
    supplied = keys.public_pem
    keys.rotate()
    assert keys.public_pems()[1:] == [supplied]
