import json

import pytest

from cloche.core.errors import Refusal
from cloche.ledger.keys import public_keys
from cloche.verifier.policy import parse_policy
from cloche.verifier.rules import Expected, judge
from tests.verifier import fixtures


def as_toml(policy):
    lines = [f"{key} = {json.dumps(value)}" for key, value in policy.items() if key != "allow"]
    lines += [f"allow.{key} = {json.dumps(v)}" for key, v in policy.get("allow", {}).items()]
    return "\n".join(lines).encode()


def test_each_fixture_breaks_exactly_its_rules(tmp_path):
    built = fixtures.build(tmp_path)
    for case in built["cases"]:
        known = dict(case["expected"])
        partial = known.pop("allowPartial", False)
        given = public_keys(built["keys"]), parse_policy(as_toml(case["policy"])), Expected(**known)
        found = judge(case["receipts"], *given, case["now_ms"] / 1000, allow_partial=partial)
        broken = [each.rule for each in found.rules if not each.ok]
        assert (broken, bool(found)) == (case["broken"], not case["broken"]), case["name"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('caller = ["a"]', "unknown key `caller`. Did you mean `callers`?"),
        ("allow.flakey = true", "Did you mean `flaky`?"),
        ('callers = "a"', "`callers`: must be a list of strings"),
        ("profiles = []", "`profiles`: it is empty"),
        ('dependencies = ["abc"]', "`abc` is not 64 hexadecimal digits"),
        ("max_age = 60", "`max_age`: needs a number and a unit"),
        ('max_age = "2 days"', "unknown unit `days`"),
        ('fresh = "yes"', "`fresh`: must be true or false"),
        ('base = ""', "`base`: must name a commit"),
        (f'dependencies = ["{"a" * 64}"]\nallow.any_dependencies = true', "contradicts"),
        ("fresh", "not valid TOML"),
    ],
)
def test_a_mistake_in_a_policy_is_named(text, said):
    with pytest.raises(Refusal) as caught:
        parse_policy(text.encode(), "gate.toml")
    assert str(caught.value).startswith("gate.toml: ")
    assert said in str(caught.value)


def test_a_policy_reads_as_editors_save_it():
    policy = parse_policy('\ufeffmax_age = "2h"\r\n\r\n[allow]\r\nenv = ["CI"]\r\n'.encode())
    assert (policy.max_age, policy.allow.env) == (7_200_000, ("CI",))
