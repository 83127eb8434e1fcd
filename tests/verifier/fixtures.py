"""Signed receipts, each with what a gate expects and the rules that it breaks.

Python's verifier and the Node client's are both held to these.
"""

import base64
import json
import shutil
import time
from contextlib import closing
from pathlib import Path

from cloche.core.home import Home
from cloche.ledger.keys import Keys
from cloche.v1.dispatch_pb2 import World
from tests.ledger.build import digest, frozen, open_ledger, run

TREE, BASE = digest("tree")[:40], digest("base")[:40]
INSTALL, BUILD, SUITE, OTHER = map(digest, ("install", "build", "suite", "other"))
GATE = {"tree": TREE, "installs": [INSTALL]}
HOUR_MS = 3_600_000


def build(directory):
    """`keys`, and `cases` with `name`, `receipts`, `expected`, `policy`, `now_ms` and `broken`."""
    stored = Path(__file__).parent.parent / "ledger/format-1"
    with closing(open_ledger(Home(shutil.copytree(stored, directory / "home")))) as ledger:
        cases = list(_cases(ledger, Keys(directory / "stranger")))
        return {"keys": "".join(ledger.keys.public_pems()), "cases": cases}


def _cases(ledger, stranger):
    now_ms = round(time.time() * 1000)
    events = ledger.events("local", 0, 1000)
    first_release = [each.settled.receipt for each in events if each.settled.result.verdict == 1]

    def receipt(result=None, world=None, caller="agent", **fields):
        name = f"run{ledger.head}"
        world = World(object_format="sha1", git_tree=TREE, manifest=OTHER, **world or {})
        fields = {"install_digest": INSTALL, "node_build": BUILD, "workspace": f"/{name}"} | fields
        return run(ledger, name, frozen(1, caller, world=world, **fields), **result or {}).receipt

    def part(result=None, suite_digest=SUITE, fields=None, **options):
        narrowed = {"whole_suite": False, "suite_digest": suite_digest, "options": options}
        return receipt(result, **narrowed, **fields or {})

    def shard(number, result=None, **more):
        return part(result, shard=number, shards=2, **more)

    def compared(**fields):
        whole = {"commit": BASE, "operation_id": "base", "verdict": "VERDICT_PASSED"}
        return {"base": whole | {"files": 2, "files_run": 1} | fields}

    def case(name, receipts, *broken, policy=None, later_ms=0, **expected):
        return {
            "name": name,
            "receipts": [receipts] if isinstance(receipts, str) else receipts,
            "expected": {key: value for key, value in (GATE | expected).items() if value},
            "policy": policy or {},
            "now_ms": now_ms + later_ms,
            "broken": list(broken),
        }

    good, failed = receipt(), receipt({"verdict": "VERDICT_FAILED"})
    envelope, statement = json.loads(failed), _statement(good)
    yield case("a pass", good)
    yield case("as an editor saves it", "\ufeff" + json.dumps(json.loads(good), indent=2))
    yield case("a failure", failed, "verdict")
    yield case("no tests", receipt({"verdict": "VERDICT_NO_TESTS"}), "verdict")
    yield case("updated snapshots", receipt(options={"update_snapshots": True}), "verdict")
    for name, text in {
        "another payload": json.dumps(envelope | {"payload": json.loads(good)["payload"]}),
        "no signature": json.dumps(json.loads(good) | {"signatures": []}),
        "a stranger's": stranger.sign(envelope["payloadType"], statement),
        "another type": ledger.keys.sign("text/plain", statement),
        "another statement": ledger.keys.sign(envelope["payloadType"], {"_type": "other"}),
        "no JSON": "",
        "no envelope": "[]",
    }.items():
        yield case(name, text, "signature")
    yield case("no receipt", [], "signature")
    statement["predicate"]["configuration"][0]["annotations"]["options"] = {"newer": True}
    newer = ledger.keys.sign(envelope["payloadType"], statement)
    yield case("a newer release's option", newer, "known_options")

    selection, included = receipt(whole_suite=False), receipt(world={"included": ["dist"]})
    hollow = receipt({"saw_empty_directory": True}, {"empty_directories": ["tmp"]})
    yield case("another tree", good, "tree", tree=BASE)
    for rule, text in (("whole_suite", selection), ("included", included)):
        yield case(f"partial: {rule}", text, rule)
        yield case(f"partial, and allowed: {rule}", text, allowPartial=True)
    yield case("an empty directory", hollow, "empty_directories")
    asked = receipt({"saw_git": True}, git={"manifest": OTHER, "commit": BASE})
    staged = receipt({"saw_git": True}, git={"manifest": OTHER})
    yield case("Git was asked on that commit", asked, commit=BASE)
    yield case("Git was asked on another commit", asked, "git", commit=TREE)
    yield case("Git was asked, and the gate names no commit", staged, "git")
    yield case("Git was asked, and allowed", staged, policy={"allow": {"any_git": True}})

    yield case("other dependencies", good, "dependencies", installs=[OTHER])
    yield case("no install", good, "dependencies", installs=[])
    yield case("no commit, and no install", good, tree="", installs=[])
    yield case("listed dependencies", good, policy={"dependencies": [INSTALL.upper()]}, installs=[])
    yield case("unlisted dependencies", good, "dependencies", policy={"dependencies": [OTHER]})
    yield case("any dependencies", good, policy={"allow": {"any_dependencies": True}}, installs=[])

    outside = receipt(effect_class="EFFECT_CLASS_AT_MOST_ONCE")
    by_function = receipt({"counts": {"passed": 1, "files_reused_by_function": 1}})
    imported, one_key = receipt({"imported_keys": [BUILD, OTHER]}), {"imported_keys": [BUILD]}
    for rule, text, allowed, others in (
        ("outside_effects", outside, {"outside_effects": True}, {"flaky": True}),
        ("reuse_by_function", by_function, {"reuse_by_function": True}, {}),
        ("imported_keys", imported, {"imported_keys": [BUILD.upper(), OTHER]}, one_key),
        ("flaky", receipt({"counts": {"passed": 1, "flaky": 1}}), {"flaky": True}, {}),
        ("force_exit", receipt(options={"force_exit": True}), {"force_exit": True}, {}),
        ("absent_submodules", receipt(absent_submodules=["v"]), {"absent_submodules": True}, {}),
        ("env", receipt(options={"env": {"CI": OTHER}}), {"env": ["CI"]}, {"env": ["C"]}),
        ("runner_arguments", part(runner_arguments=["-b"]), {"runner_arguments": ["-b"]}, {}),
        ("script", part(script="ci"), {"scripts": ["ci"]}, {"scripts": ["unit"]}),
    ):
        yield case(rule, text, rule, policy={"allow": others}, allowPartial=True)
        yield case(f"{rule}, allowed", text, policy={"allow": allowed})
    names = [f"A{number:02}" for number in range(20)]
    crowded = receipt(options={"env": dict.fromkeys([*names, "Z"], OTHER)})
    yield case("a variable past the list's end", crowded, "env", policy={"allow": {"env": names}})

    keys = [digest(str(number)) for number in range(20)]
    crowded, policy = receipt({"imported_keys": keys}), {"allow": {"imported_keys": keys}}
    yield case("a key past the list's end", crowded, "imported_keys", policy=policy)
    shards = [shard(1), shard(2, one_key)]
    yield case("one shard imported", shards, policy={"allow": one_key})
    yield case("one shard imported, with no policy", shards, "imported_keys")
    fed = receipt({"shared_by": ["ci"]})
    yield case("a shared pass", fed)
    yield case("a shared pass of a listed caller", fed, policy={"callers": ["agent", "ci"]})
    yield case("a shared pass of another caller", fed, "callers", policy={"callers": ["agent"]})

    demands = {"callers": ["agent"], "node_builds": [BUILD], "profiles": ["default"]}
    digests = {"node_builds": [digest("toolchain")], "profiles": [digest("profile")]}
    yield case("demands by name", good, policy=demands | {"max_age": "1h"})
    yield case("demands by digest", good, policy=digests)
    for rule in demands:
        yield case(f"other {rule}", good, rule, policy=demands | {rule: [OTHER]})
    yield case("old", good, "max_age", policy={"max_age": "1h"}, later_ms=2 * HOUR_MS)
    yield case("future", good, "max_age", policy={"max_age": "1h"}, later_ms=-2 * HOUR_MS)
    reused = receipt({"oldest_pass_unix_ms": now_ms - 2 * HOUR_MS})
    yield case("an old pass, reused", reused, "max_age", policy={"max_age": "90m"})
    yield case("a recent pass, reused", reused, policy={"max_age": "1d"})
    thorough = {"fresh": True, "checks": True}
    yield case("not thorough", good, "fresh", "checks", policy=thorough)
    replaced = receipt(fresh=True, options={"checks": True}, not_run=["eslint ."])
    yield case("checks asked for, and left out", replaced, "checks", policy=thorough)
    yield case("thorough", receipt(fresh=True, options={"checks": True}), policy=thorough)

    since = {"policy": {"base": BASE}, "bases": [BASE]}
    gone = [{"file": "a.test.js", "name": "adds"}]
    yield case("compared", receipt(compared()), **since)
    yield case("compared with a failing base", receipt(compared(verdict=2)), **since)
    for name, result in {
        "not compared": {},
        "compared with another": compared(commit=TREE),
        "nothing ran on the base": compared(operation_id="", verdict=0),
        "the base timed out": compared(verdict="VERDICT_TIMED_OUT"),
        "removed": compared(removed=gone, removed_count=1),
        "skipped": compared(newly_skipped=gone, newly_skipped_count=1),
    }.items():
        yield case(name, receipt(result), "base", **since)

    one, two, halves = shard(1), shard(2), [shard(1, compared()), shard(2, compared())]
    yield case("shards", [two, one])
    yield case("a shard with no tests", [one, shard(2, {"verdict": "VERDICT_NO_TESTS"})])
    yield case("a shard that failed", [one, shard(2, {"verdict": "VERDICT_FAILED"})], "verdict")
    yield case("one shard", one, "whole_suite")
    yield case("one shard twice", [one, shard(1)], "one_run", "whole_suite")
    yield case("a shard and a whole run", [one, good], "one_run", "whole_suite")
    yield case("shards of a selection", [shard(n, suite_digest="") for n in (1, 2)], "whole_suite")
    yield case("shards of two plans", [one, shard(2, suite_digest=OTHER)], "one_run")
    yield case("shards of two deals", [one, part(shard=2, shards=3)], "one_run")
    yield case("shards on two Nodes", [one, shard(2, fields={"node_build": OTHER})], "one_run")
    yield case("shards, compared", halves, **since)
    yield case("a file in no shard", [halves[0], shard(2, compared(files_run=0))], "base", **since)

    old = next(each for each in first_release if _parts(each)["dispatch"]["whole_suite"])
    tree = _statement(old)["subject"][0]["digest"]["gitTree"]
    manifest = _statement(old)["predicate"]["configuration"][2]["digest"]["sha256"]
    yield case("the first release's", old, tree="", installs=[])
    yield case("the first release's, for a commit", old, tree=tree, installs=[OTHER, manifest])
    yield case("the first release's, elsewhere", old, "dependencies", tree=tree)
    unsaid = {"callers": ["local"], "max_age": "36500d", "dependencies": [manifest]}
    yield case(
        "the first release's, asked more", old, "callers", "max_age", policy=unsaid, tree=tree
    )


def _statement(receipt):
    return json.loads(base64.b64decode(json.loads(receipt)["payload"]))


def _parts(receipt):
    parts = _statement(receipt)["predicate"]["configuration"]
    return {part["name"]: part["annotations"] for part in parts}
