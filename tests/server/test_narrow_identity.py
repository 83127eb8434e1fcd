"""An identity that may dispatch, and may not watch."""

from tests.mcp.test_server import call, converse
from tests.support import NODES, make_repo, sleeping


def test_it_gets_the_result_of_its_run(site):
    checkout = make_repo(site.place("merge-bot", "app"), {"a.test.js": sleeping(300)})
    remote = ["--daemon", site.address, "--certs", str(site.certs("merge-bot"))]
    done = site.daemon.cli("test", *remote, "--node", NODES[24], cwd=checkout)
    assert (done.returncode, done.stdout[:6]) == (0, "PASSED"), done.stderr

    async def conversation(client):
        started = await call(client, "run_tests", fresh=True, wait_s=0)
        settled = await call(client, "get_result", operation_id=started["operation_id"])
        assert (started["verdict"], settled["verdict"]) == ("RUNNING", "PASSED")

    converse(site.daemon, checkout, conversation, *remote)
