import asyncio
import json

from mcp import Client, StdioServerParameters

from cloche.v1 import result_pb2 as pb
from tests.client.daemons import prepared
from tests.support import CLOCHE, NODES, PASSING, sleeping, wait_until

NOISY = """\
const assert = require('node:assert/strict');
for (let n = 0; n < 3000; n++) console.log(`line ${n}`);
for (let n = 0; n < 200; n++) require('node:test')(`sum ${n}`, () => assert.equal(n, -1));
"""


def converse(daemon, checkout, conversation):
    arguments = ["mcp", "--node", NODES[24]]
    server = StdioServerParameters(command=CLOCHE, args=arguments, env=daemon.env, cwd=checkout)

    async def main():
        async with Client(server) as client:
            await conversation(client)

    asyncio.run(main())


async def call(client, tool, **arguments):
    reply = await client.call_tool(tool, arguments)
    assert not reply.is_error, reply.content
    assert len(json.dumps(reply.structured_content)) < 10_000
    return reply.structured_content


def test_an_agent_runs_a_failing_suite_and_pages_its_output(daemon, repo):
    async def conversation(client):
        answer = await call(client, "run_tests")
        first = answer["failures"][0]
        assert (answer["verdict"], answer["counts"]["failed"]) == ("FAILED", 200)
        assert (first["test"], first["line"], first["expected"]) == ("sum 0", 3, "-1")
        assert len(answer["failures"]) + answer["failures_not_shown"] == 200
        assert await call(client, "get_result", operation_id=answer["operation_id"]) == answer

        request = {"archive": answer["archive"], "file": "noisy.test.js"}
        pages = [await call(client, "archive_read", **request)]
        while token := pages[-1].get("next_page_token"):
            pages.append(await call(client, "archive_read", **request, page_token=token))
        output = "".join(text["text"] for page in pages for text in page["texts"])
        assert len(pages) > 1
        assert output.splitlines()[:3000] == [f"line {n}" for n in range(3000)]

        query = {"action": "query", "text": "sum 199", "status": "failed"}
        (found,) = (await call(client, "archive_read", **request, **query))["tests"]
        assert found["failure"]["actual"] == "199"

    converse(daemon, repo({"a.test.js": PASSING, "noisy.test.js": NOISY}), conversation)


def test_an_agent_is_confined_to_its_checkout(daemon, repo):
    other = repo({"a.test.js": PASSING})
    foreign = daemon.run(other)
    checkout = repo({"a.test.js": PASSING, ".gitignore": "dist", "dist/b.test.js": PASSING})

    async def conversation(client):
        for tool, arguments, reason in [
            ("run_tests", {"files": [str(other / "a.test.js")]}, "FILE_OUTSIDE_WORLD"),
            ("run_tests", {"files": ["dist/b.test.js"], "include": ["dist"]}, "FILE_IGNORED"),
            ("get_result", {"operation_id": foreign.operation_id}, "OPERATION_UNKNOWN"),
            ("archive_read", {"archive": foreign.archives[0].uri}, "ARCHIVE_UNKNOWN"),
        ]:
            reply = await client.call_tool(tool, arguments)
            assert reply.is_error
            assert reason in reply.content[0].text
        answer = await call(client, "run_tests", profile="strict")
        dispatch = daemon.call("GetOperation", operation_id=answer["operation_id"]).dispatch
        assert dispatch.profile_name == "default"

    converse(daemon, checkout, conversation)


def test_a_long_run_is_collected_later_and_an_abandoned_one_is_cancelled(new_daemon, repo):
    daemon = new_daemon()

    async def conversation(client):
        abandoned = asyncio.create_task(call(client, "run_tests", files=["long.test.js"]))
        operation_id = (await asyncio.to_thread(prepared, daemon, "")).operation_id
        abandoned.cancel()

        def verdict():
            return daemon.call("GetOperation", operation_id=operation_id).result.verdict

        assert await asyncio.to_thread(wait_until, verdict) == pb.VERDICT_CANCELLED

        started = await call(client, "run_tests", files=["short.test.js"], wait_s=0)
        settled = await call(client, "get_result", operation_id=started["operation_id"])
        assert (started["verdict"], settled["verdict"]) == ("RUNNING", "PASSED")

    suite = {"long.test.js": sleeping(100_000), "short.test.js": sleeping(300)}
    converse(daemon, repo(suite), conversation)
