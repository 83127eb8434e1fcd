import asyncio
import json

from mcp import Client, StdioServerParameters

from cloche.v1 import result_pb2 as pb
from tests.client.daemons import prepared
from tests.support import CLOCHE, NODES, PASSING, git, sleeping, wait_until

NOISY = """\
const assert = require('node:assert/strict');
for (let n = 0; n < 3000; n++) console.log(`line ${n}`);
for (let n = 0; n < 200; n++) require('node:test')(`sum ${n}`, () => assert.equal(n, -1));
"""


def converse(daemon, checkout, conversation, *options):
    arguments = ["mcp", "--node", NODES[24], *options]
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
            ("run_tests", {"files": ["dist/b.test.js"]}, "FILE_IGNORED"),
            ("run_tests", {"include": ["dist"]}, "no argument 'include'"),
            ("run_tests", {"profile": "strict"}, "no argument 'profile'"),
            ("get_result", {"operation_id": foreign.operation_id}, "OPERATION_UNKNOWN"),
            ("archive_read", {"archive": foreign.archives[0].uri}, "ARCHIVE_UNKNOWN"),
        ]:
            reply = await client.call_tool(tool, arguments)
            assert reply.is_error
            assert reason in reply.content[0].text

    converse(daemon, checkout, conversation)


def test_an_agent_in_another_worktree_reads_an_archive_that_it_was_handed(daemon, repo, tmp_path):
    parent = repo({"a.test.js": PASSING})
    git(parent, "worktree", "add", tmp_path / "child")
    handed = daemon.run(parent).archives[0].uri

    async def conversation(client):
        page = await call(client, "archive_read", archive=handed, action="query")
        assert len(page["tests"]) == 1

    converse(daemon, tmp_path / "child", conversation)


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


def test_no_argument_is_ignored_and_an_upload_finds_its_own_run(daemon, repo):
    checkout, answers = repo({"a.test.js": PASSING}), []
    remote = ["--daemon", daemon.home.address.read_text()]

    async def first(client):
        answers.append(await call(client, "run_tests"))
        for tool in (await client.list_tools()).tools:
            assert tool.input_schema["additionalProperties"] is False
            reply = await client.call_tool(tool.name, {"env": {"A": "b"}})
            assert (reply.is_error, "no argument 'env'" in reply.content[0].text) == (True, True)
        for unused in ({"text": "x"}, {"action": "search", "text": "x", "status": "failed"}):
            reply = await client.call_tool(
                "archive_read", {"archive": answers[0]["archive"]} | unused
            )
            assert (reply.is_error, "takes no" in reply.content[0].text) == (True, True)

    async def later(client):
        operation_id = answers[0]["operation_id"]
        assert await call(client, "get_result", operation_id=operation_id) == answers[0]

    converse(daemon, checkout, first, *remote)
    converse(daemon, checkout, later, *remote)
