"""The rules that receipts are held to, in order. No I/O.

clients/node/src/receipts.ts has the same rules, and tests/verifier/fixtures.py tests both.
"""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from cloche.core.limits import LIMITS
from cloche.core.proto_json import Json
from cloche.ledger.keys import PublicKey
from cloche.ledger.receipts import IMPORTS, UNPROVEN, read_receipt
from cloche.verifier.policy import Policy

# This is a receipt's parts, by name.
Receipt = dict[str, Json]
# It gives what is wrong with one receipt, or nothing.
_Rule = Callable[[Receipt], str]

# Each of these either has a rule, or cannot turn a failure into a pass of the whole suite.
_KNOWN_OPTIONS = {
    *("name", "failed", "bail", "shard", "shards", "retries", "repeat", "force_exit", "env"),
    *("update_snapshots", "outputs", "runner_arguments", "inspect_port", "reuse", "coverage"),
    "base",
}
# After any other verdict, some of the base's tests may be unknown.
_BASE_VERDICTS = ("VERDICT_PASSED", "VERDICT_FAILED", "VERDICT_NO_TESTS")
_PARTIAL = "(--allow-partial accepts that)"
_UNSAID = "it is from a release whose receipts do not say"


@dataclass(frozen=True)
class Expected:
    """What the gate knows by itself."""

    # This is the Git tree of the commit. When it is empty, any source will do.
    tree: str = ""
    # These are the digests of the gate's own install.
    installs: tuple[str, ...] = ()
    # When it has none, this says why.
    why_no_install: str = "the gate gave no install to compare them with"
    # A comparison with any of these commits satisfies the policy's `base`.
    bases: tuple[str, ...] = ()
    # This is the id of the commit whose tree is `tree`.
    commit: str = ""


@dataclass(frozen=True)
class Outcome:
    """How one rule came out."""

    rule: str
    ok: bool
    # This is empty when it is kept.
    problem: str = ""


@dataclass(frozen=True)
class Verification:
    """It is true only if every rule is kept."""

    rules: tuple[Outcome, ...]
    # These are empty unless every signature is good.
    receipts: tuple[Receipt, ...] = ()
    whole_suite: bool = False

    @property
    def verified(self) -> bool:
        return all(each.ok for each in self.rules)

    def __bool__(self) -> bool:
        return self.verified


def judge(
    texts: Sequence[str | bytes],
    keys: Sequence[PublicKey],
    policy: Policy,
    expected: Expected,
    now_s: float,
    *,
    allow_partial: bool = False,
) -> Verification:
    receipts = []
    for number, text in enumerate(texts, 1):
        try:
            # As bytes, JSON may begin with a byte order mark.
            receipts.append(read_receipt(text.encode() if isinstance(text, str) else text, keys))
        except ValueError as error:
            which = f"receipt {number}" if len(texts) > 1 else "the receipt"
            return Verification((Outcome("signature", False, f"{which} does not verify: {error}"),))
    if not receipts:
        return Verification((Outcome("signature", False, "there is no receipt"),))

    mixed, left_out = _why_not_one_run(receipts), _why_not_whole(receipts)
    problems = {
        "signature": "",
        "one_run": mixed,
        "verdict": _why_no_pass(receipts),
        "whole_suite": "" if allow_partial else left_out,
    }
    rules = (
        *(_of_the_commit(policy, expected, allow_partial) if expected.tree else ()),
        *_of_dependencies(policy, expected),
        *_unless_allowed(policy),
        *_demanded(policy, expected, now_s, receipts),
    )
    for name, rule in rules:
        problems[name] = next(filter(None, map(rule, receipts)), "")
    outcomes = tuple(Outcome(name, not problem, problem) for name, problem in problems.items())
    return Verification(outcomes, tuple(receipts), not (mixed or left_out))


def listed(names: Sequence[str], count: int = 0) -> str:
    more = f" and {count - len(names)} more" if count > len(names) else ""
    return ", ".join(json.dumps(name, ensure_ascii=False) for name in names) + more or "nothing"


def install_of(receipt: Receipt) -> str:
    """Earlier releases name only the manifest, in which the installer's times and places count."""
    dependencies = receipt["dependencies"]
    return str(dependencies.get("install_digest") or dependencies["digest"])


def _options(receipt: Receipt) -> Json:
    options: Json = receipt["dispatch"].get("options", {})
    return {name: value for name, value in options.items() if name != IMPORTS}


def _shared_by_shards(receipt: Receipt) -> Json:
    dispatch, options = receipt["dispatch"], _options(receipt)
    # The digests of values are keyed for each daemon and caller.
    asked = options | {"shard": 0, "env": sorted(options.get("env", ()))}
    return {
        "trees": (receipt["source"]["gitTree"], receipt["world"]["included"]),
        "dependencies": install_of(receipt),
        "builds of Node": receipt["toolchain"].get("node_build"),
        "profiles": receipt["profile"]["profile_name"],
        "options": (asked, dispatch.get("script"), dispatch.get("checks")),
        "test files": dispatch.get("suite_digest"),
    }


def _why_not_one_run(receipts: Sequence[Receipt]) -> str:
    if len(receipts) == 1:
        return ""
    shards = [_options(each).get("shard") for each in receipts]
    if None in shards or len(set(shards)) < len(shards):
        return "several receipts verify together only if each is a different shard"
    first, *rest = map(_shared_by_shards, receipts)
    differing = [what for what in first if any(each[what] != first[what] for each in rest)]
    return f"the shards had different {differing[0]}" if differing else ""


def _why_not_whole(receipts: Sequence[Receipt]) -> str:
    if all(each["dispatch"]["whole_suite"] for each in receipts):
        return ""
    if not all(each["dispatch"].get("suite_digest") for each in receipts):
        return f"only a selection ran {_PARTIAL}"
    # What else can narrow such a run is an option that has a rule of its own.
    shards = _options(receipts[0]).get("shards", 1)
    present = len({_options(each).get("shard") for each in receipts})
    if present < shards:
        return f"only {present} of {shards} shards are here. Give each with --receipt"
    return ""


def _why_no_pass(receipts: Sequence[Receipt]) -> str:
    verdicts = {each["result"]["verdict"] for each in receipts}
    if UNPROVEN in verdicts:
        return "a run that updates snapshots, or has a debugger, proves no pass"
    # A shard may be dealt no test, as a file of a passing run may have none.
    return "" if verdicts - {"VERDICT_NO_TESTS"} == {"VERDICT_PASSED"} else "the tests did not pass"


def _of_the_commit(
    policy: Policy, expected: Expected, allow_partial: bool
) -> Iterator[tuple[str, _Rule]]:
    def tree(receipt: Receipt) -> str:
        if receipt["source"]["gitTree"] == expected.tree:
            return ""
        return f"the run was not on that commit, whose tree is {expected.tree}"

    def included(receipt: Receipt) -> str:
        if allow_partial or not receipt["world"]["included_count"]:
            return ""
        return f"it included paths that are not in the commit {_PARTIAL}"

    def empty_directories(receipt: Receipt) -> str:
        if allow_partial or not (empty := receipt["world"].get("seen_empty_directories")):
            return ""
        return (
            f"it may rest on empty directories that a commit cannot hold ({listed(empty)})."
            " Test the commit itself with `cloche test --rev`"
        )

    def git(receipt: Receipt) -> str:
        world = receipt["world"]
        is_same = expected.commit and world.get("git_commit") == expected.commit
        if is_same or not world.get("saw_git") or policy.allow.any_git:
            return ""
        return (
            "it may have asked Git about a checkout that was not of that commit, or was uploaded."
            " Run `cloche test` again on the commit, or have a policy with `allow.any_git`"
        )

    return ((rule.__name__, rule) for rule in (tree, included, empty_directories, git))


def _of_dependencies(policy: Policy, expected: Expected) -> Iterator[tuple[str, _Rule]]:
    def dependencies(receipt: Receipt) -> str:
        theirs = install_of(receipt)
        if policy.allow.any_dependencies or theirs in (policy.dependencies or expected.installs):
            return ""
        if policy.dependencies:
            return f"its dependencies, {theirs}, are not among the policy's"
        if not expected.installs:
            return f"its dependencies are unverified: {expected.why_no_install}"
        return (
            f"its dependencies, {theirs}, are not those installed here, {expected.installs[0]}."
            " Install from the lockfile afresh on both sides, or list them in a policy"
        )

    if expected.tree or expected.installs or policy.dependencies:
        yield "dependencies", dependencies


def _unless_allowed(policy: Policy) -> Iterator[tuple[str, _Rule]]:
    allow = policy.allow

    def flag(key: str, problem: str, applies: Callable[[Receipt], object]) -> tuple[str, _Rule]:
        said = f"{problem}, and no policy has `allow.{key}`"
        return key, lambda receipt: said if not getattr(allow, key) and applies(receipt) else ""

    def among(key: str, option: str, given: Collection[str], *usual: str) -> str:
        if len(given) >= LIMITS.receipt_names:
            return f"the caller gave {option} more often than a receipt lists"
        others = [name for name in given if name not in (*usual, *getattr(allow, key))]
        problem = f"the caller gave {option} {listed(others)}, which no policy has in `allow.{key}`"
        return problem if others else ""

    def imported_keys(receipt: Receipt) -> str:
        keys = receipt["result"].get("imported_keys", ())
        if len(keys) >= LIMITS.receipt_names:
            return "its passes were imported with more keys than a receipt lists"
        if not (others := [key for key in keys if key not in allow.imported_keys]):
            return ""
        return (
            f"it reused passes imported with the key {listed(others)},"
            " which no policy has in `allow.imported_keys`"
        )

    def known_options(receipt: Receipt) -> str:
        unknown = sorted(_options(receipt).keys() - _KNOWN_OPTIONS)
        problem = f"this release does not know the option {listed(unknown)}. Upgrade it"
        return problem if unknown else ""

    yield flag(
        "outside_effects",
        "its profile opens the host's network or a host path",
        lambda r: r["profile"]["effect_class"] != "EFFECT_CLASS_REPLAY_SAFE",
    )
    yield flag(
        "reuse_by_function",
        "passes were reused by function",
        lambda r: r["result"]["counts"].get("files_reused_by_function"),
    )
    yield flag("flaky", "a test was flaky", lambda r: r["result"]["counts"].get("flaky"))
    yield flag(
        "force_exit", "the caller gave --force-exit", lambda r: _options(r).get("force_exit")
    )
    yield flag(
        "absent_submodules",
        "a submodule was not checked out",
        lambda r: r["world"].get("absent_submodules"),
    )
    yield "env", lambda r: among("env", "--env", _options(r).get("env", ()))
    yield (
        "runner_arguments",
        lambda r: among(
            "runner_arguments", "--runner-arg", _options(r).get("runner_arguments", ())
        ),
    )
    yield (
        "script",
        lambda r: among("scripts", "--script", [r["dispatch"].get("script") or "test"], "test"),
    )
    yield "imported_keys", imported_keys
    yield "known_options", known_options


def _demanded(
    policy: Policy, expected: Expected, now_s: float, receipts: Sequence[Receipt]
) -> Iterator[tuple[str, _Rule]]:
    def one_of(key: str, what: str, part: str, *names: str) -> _Rule:
        def rule(receipt: Receipt) -> str:
            theirs = [value for name in names if (value := receipt[part].get(name))]
            if set(theirs) & set(getattr(policy, key)):
                return ""
            if not theirs:
                return f"{_UNSAID} its {what}"
            return f"its {what}, {listed(theirs[:1])}, is not among the policy's `{key}`"

        return rule

    def callers(receipt: Receipt) -> str:
        feeders = receipt["result"].get("shared_by", ())
        others = [name for name in feeders if name not in policy.callers]
        if others or len(feeders) >= LIMITS.receipt_names:
            return f"it reused passes of {listed(others or feeders)}, beyond the policy's `callers`"
        return one_of("callers", "caller", "dispatch", "caller")(receipt)

    def max_age(receipt: Receipt) -> str:
        result = receipt["result"]
        if "time" not in result:
            return f"{_UNSAID} when it ran"
        began_s = datetime.fromisoformat(receipt["dispatch"]["time"]).timestamp()
        oldest_s = datetime.fromisoformat(result["time"]).timestamp() - result["oldest_pass_age_s"]
        if abs(age_s := now_s - min(began_s, oldest_s)) * 1000 <= policy.max_age:
            return ""
        if age_s < 0:
            return "it is dated in the future. Check the clocks"
        return f"its oldest pass is {age_s:.0f} s old, which is past the policy's `max_age`"

    def fresh(receipt: Receipt) -> str:
        return "" if receipt["dispatch"]["fresh"] else "the policy demands a run with --fresh"

    def checks(receipt: Receipt) -> str:
        # A script that was replaced leaves its checks out, even under --checks.
        if receipt["dispatch"].get("checks") and not receipt["dispatch"]["not_run"]:
            return ""
        return "the policy demands a run with --checks, which leaves no command out"

    def base(receipt: Receipt) -> str:
        compared = receipt["result"].get("base")
        if not compared or compared["commit"] not in expected.bases:
            return f"the policy demands a run with --base {policy.base}"
        if compared["verdict"] not in _BASE_VERDICTS:
            return f"the run on {policy.base} did not finish, so its tests are not known"
        for key in ("removed", "newly_skipped"):
            if count := compared[f"{key}_count"]:
                tests = listed(compared[key], count)
                return f"since {policy.base}, tests were {key.replace('_', ' ')}: {tests}"
        # A shard cannot tell a file that was excluded from one that was dealt to another.
        compared_count = sum(
            each["result"].get("base", {}).get("files_run", 0) for each in receipts
        )
        if not receipt["dispatch"]["whole_suite"] and compared_count < compared["files"]:
            return f"some test files of {policy.base} still exist, but did not run"
        return ""

    rules = {
        "callers": callers,
        "node_builds": one_of("node_builds", "build of Node", "toolchain", "node_build", "digest"),
        "profiles": one_of("profiles", "profile", "profile", "profile_name", "digest"),
        "max_age": max_age,
        "fresh": fresh,
        "checks": checks,
        "base": base,
    }
    return ((key, rule) for key, rule in rules.items() if getattr(policy, key))
