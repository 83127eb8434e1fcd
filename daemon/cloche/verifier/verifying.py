"""`cloche.verify`, which `cloche verify --receipt` prints."""

import os
import time
from collections.abc import Iterable

from cloche.ledger.keys import trusted_keys
from cloche.verifier.checkout import expected_in
from cloche.verifier.policy import Policy, parse_policy, read_file
from cloche.verifier.rules import Verification, judge

Location = str | os.PathLike[str]


def verify(
    receipts: str | bytes | Iterable[str | bytes],
    keys: str,
    *,
    rev: str | None = None,
    checkout: Location = ".",
    policy: Location | None = None,
    allow_partial: bool = False,
) -> Verification:
    """Holds a receipt, or those of all the shards of a run, to every rule.

    `keys` is PEM text, `rev` a commit of `checkout`, and `policy` the path of a TOML file. A bad
    receipt gives a false answer. Bad keys, a bad policy or an unknown commit raise `Refusal`.
    """
    trusted = trusted_keys(keys)
    demands = Policy() if policy is None else parse_policy(read_file(policy), os.fspath(policy))
    expected = expected_in(os.path.abspath(checkout), rev, demands)
    texts = [receipts] if isinstance(receipts, str | bytes) else list(receipts)
    return judge(texts, trusted, demands, expected, time.time(), allow_partial=allow_partial)
