"""The daily options through MCP."""

import json

from cloche.client.kept import Delivery
from cloche.mcp import answers
from cloche.v1 import result_pb2 as pb
from tests.mcp.test_server import call, converse
from tests.options.shops import make_shop, source
from tests.support import write


def test_an_agent_has_the_daily_options(daemon, tmp_path):
    checkout = make_shop(tmp_path / "agent", "node")
    write(checkout, {"add.js": "exports.add = (a, b) => a - b;\nif (!exports) {\nunrun();\n}\n"})

    async def conversation(client):
        compared = await call(client, "run_tests", base="HEAD", coverage=True)
        (failure,) = compared["failures"]
        assert (failure["failed_before"], compared["base"]["verdict"]) == (False, "PASSED")
        assert compared["coverage"]["unrun_changes"] == ["add.js: 3-4"]
        plan = await call(client, "plan_tests", failed=True)
        assert list(plan["files_to_run"]) == ["cart.test.js"]
        named = await call(client, "run_tests", failed=True, name=failure["test"], rev="HEAD")
        assert (named["counts"], named["whole_suite"]) == (
            {"passed": 1, "failed": 0, "files": 1},
            False,
        )
        assert named["output"] == "three in all\n"
        repeated = await call(client, "run_tests", files=["stock.test.js"], repeat=2)
        assert repeated["failures"][0]["flaky"]
        refused = await client.call_tool("run_tests", {"update_snapshots": True})
        assert (refused.is_error, "--allow-snapshot" in refused.content[0].text) == (True, True)

    async def allowed(client):
        write(checkout, {"a.test.js": source("node", "test('a', (t) => t.assert.snapshot(1));")})
        options = {"files": ["a.test.js"], "update_snapshots": True, "wait_s": 0}
        started = await call(client, "run_tests", **options)
        answer = await call(client, "get_result", operation_id=started["operation_id"])
        assert answer["snapshots"]["written"] == ["a.test.js.snapshot"]
        assert (checkout / "a.test.js.snapshot").exists()

    converse(daemon, checkout, conversation)
    converse(daemon, checkout, allowed, "--allow-snapshot-updates")


def test_an_answer_that_has_everything_fits_a_small_context():
    long, many = "x" * 5000, range(20)
    texts = dict.fromkeys(["message", "expected", "actual", "stack", "source", "output"], long)
    failures = [texts | {"file": "a.js", "test": long, "stack": f"a.js:{n}{long}"} for n in many]
    tests = [{"file": long, "name": long} for _ in many]
    result = pb.Result(
        failures=failures,
        flaky=failures,
        output=long,
        coverage={
            "unmeasured": [long] * 20,
            "unrun_changed_lines": 1,
            "unrun_changes": [{"file": long} for _ in many],
        },
        base={
            "removed": tests,
            "removed_count": 20,
            "newly_skipped": tests,
            "newly_skipped_count": 20,
        },
    )
    answer = answers.answer(result, Delivery([long] * 2000, [long] * 2000, {long: long}))
    assert len(json.dumps(answer, ensure_ascii=False)) < 11_000
    assert answer["snapshots"]["written"][-1] == "… 1998 more"
    assert len(answer["failures"]) + answer["failures_not_shown"] == 20
