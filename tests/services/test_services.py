import json

import grpc
import pytest

from cloche.v1 import result_pb2 as pb
from tests.options.shops import SECRET
from tests.services.shops import (
    ALONE_IN_POSTGRES,
    ALONE_IN_REDIS,
    BOTH,
    REDIS,
    assert_passed,
    checking,
    preparations,
    ran,
    shop,
)
from tests.support import PASSING, reason, write

MIGRATING = (
    "prepare = 'cat migrations/*.sql | psql -v ON_ERROR_STOP=1 && redis-cli SET seeded yes'\n"
)
SEEDED = "assert.equal(redis('GET', 'seeded'), 'yes');"


def test_twenty_files_each_have_the_prepared_databases_to_themselves(daemon, repo):
    migrated = "assert.equal(sql('SELECT name FROM users'), 'ada');"
    text = checking(ALONE_IN_POSTGRES + ALONE_IN_REDIS + migrated)
    users = {f"n{number}": text for number in range(19)}
    users["seed"] = checking(ALONE_IN_POSTGRES + ALONE_IN_REDIS + migrated + SEEDED)
    files = shop(BOTH + MIGRATING, pure=PASSING, **users)
    project = repo(files | {"migrations/1.sql": "CREATE TABLE users AS SELECT 'ada' AS name;"})
    before = preparations(daemon)

    assert_passed(first := daemon.run(project), 21)
    assert_passed(daemon.run(project), 21, reused=21)
    write(project, {"test/n3.test.js": f"{text}// edited\n"})
    assert ran(daemon.run(project)) == {"test/n3.test.js"}
    assert preparations(daemon) == before + 1

    write(project, {"migrations/2.sql": "ALTER TABLE users ADD age int;"})
    planned = daemon.cli("plan", cwd=project).stdout
    assert planned.count("migrations/2.sql changed") == 20, planned
    assert "21 files, 1 to reuse" in planned
    assert_passed(result := daemon.run(project, patterns=["test/{n0,seed,pure}.*"]), 3, reused=1)
    assert ran(result) == {"test/n0.test.js", "test/seed.test.js"}
    assert preparations(daemon) == before + 2

    write(project, {"migrations/2.sql": "UPDATE users SET name = 'bob';"})
    result = daemon.run(project, files=["test/n0.test.js"])
    assert (result.verdict, result.failures[0].actual) == (pb.VERDICT_FAILED, "'bob'")
    daemon.run(project, files=["test/n0.test.js", "test/pure.test.js"], fresh=True)
    assert preparations(daemon) == before + 4

    write(project, {"migrations/2.sql": "DROP TABLE absent;"})
    result = daemon.run(project)
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, "SERVICE_FAILED")
    assert "`prepare` command of `postgres` and `redis`" in result.error.message
    assert 'table "absent" does not exist' in result.error.message
    assert (result.counts.failed, list(result.failures)) == (0, [])
    assert preparations(daemon) == before + 5

    (settled,) = (e.settled for e in daemon.events() if e.settled.result == first)
    write(project.parent, {"receipt": settled.receipt, "key": daemon.cli("key").stdout})
    words = "--receipt", "../receipt", "--key", "../key", "--rev", "HEAD"
    shown = daemon.cli("verify", *words, cwd=project)
    assert shown.returncode == 0, shown.stdout + shown.stderr
    assert "postgres, redis" in shown.stdout


@pytest.mark.parametrize(
    ("script", "head"),
    [
        ("jest", ""),
        ("vitest run --globals", ""),
        ("mocha", "const test = it;"),
        (
            "tape test/*.js",
            "const test = (n, f) => require('tape')(n, async (t) => t.ok(f() ?? 1));",
        ),
    ],
    ids=["jest", "vitest", "mocha", "tape"],
)
def test_files_that_would_share_a_process_have_a_server_each(daemon, installed_repo, script, head):
    text = checking(ALONE_IN_REDIS, head)
    project = installed_repo("runners", shop(REDIS, script, a=text, b=text))
    assert_passed(daemon.run(project), 2)
    if script == "mocha":
        write(project, {"cloche.toml": f"{REDIS}isolate = false\n"})
        counts = daemon.run(project).counts
        assert (counts.passed, counts.failed) == (1, 1)


def test_what_a_step_leaves_in_a_service_reaches_each_file(daemon, repo):
    scripts = {
        "pretest": "psql -f schema.sql && redis-cli SET seeded yes",
        "test": "node --test",
    }
    text = checking(f"{SEEDED}{ALONE_IN_REDIS} sql('INSERT INTO users VALUES (1)');")
    files = shop(BOTH, scripts, a=text, b=text) | {
        "schema.sql": "CREATE TABLE users (id int UNIQUE)"
    }
    project = repo(files)
    assert_passed(result := daemon.run(project), 2)
    assert ran(result) == {"test/a.test.js", "test/b.test.js"}
    write(project, {"test/a.test.js": f"{text}// edited\n"})
    assert_passed(daemon.run(project), 2, reused=1)
    write(project, {"schema.sql": "CREATE TABLE users (id int CHECK (id > 1))"})
    assert daemon.run(project).counts.failed == 2


def test_prepare_may_need_what_a_step_builds_and_keeps_secrets(daemon, repo):
    settings = f"{REDIS}prepare = 'echo $KEY && redis-cli -x SET seeded < built'"
    files = shop(settings, "cp word built && node --test", a=checking(SEEDED))
    project = repo(files | {"word": "yes"})
    assert_passed(daemon.run(project), 1)
    for script in ("redis-cli PING && node --test", "node --test"):
        write(project, shop(settings, script))
        error = daemon.run(project, options={"env": {"KEY": SECRET}}).error
        assert (error.reason, "[$KEY]" in error.message) == ("SERVICE_FAILED", True), error


def test_a_whole_command_and_a_named_file_of_it_have_the_services(daemon, repo):
    script = "redis-cli SET seeded yes && node --test && redis-cli FLUSHALL"
    project = repo(shop(REDIS, script, a=checking(SEEDED)))
    assert_passed(result := daemon.run(project), 1)
    assert ran(result) == {"npm test"}
    assert_passed(result := daemon.run(project, files=["test/a.test.js"]), 1)
    assert ran(result) == {"test/a.test.js"}
    # A directory needs the whole script to be planned, and its files come before the last step.
    assert_passed(result := daemon.run(project, patterns=["test"], fresh=True), 1)
    assert ran(result) == {"test/a.test.js"}


def test_a_runner_whose_data_is_not_known_is_refused_alone(daemon, repo):
    script = "node --test test/a.test.js && redis-cli SET seeded yes && node --test test/b.test.js"
    files = shop(REDIS, f"{script} && redis-cli FLUSHALL", a=PASSING, b=checking(SEEDED))
    result = daemon.run(repo(files), files=["test/b.test.js"])
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, "PROJECT_INVALID")
    assert "--script" in result.error.message


def test_a_directory_has_its_own_services_and_a_refused_port_gets_a_hint(daemon, repo):
    def connecting(port):
        attempt = f"require('node:events').once(require('node:net').connect({port}), 'connect')"
        return f"require('node:test')('connects', () => {attempt});"

    own = f"require('node:net').createServer().listen(5432).unref(); {connecting(3306)}"
    files = shop("", "node --test", a=connecting(6379), b=own) | {
        "test/db/cloche.toml": REDIS,
        "test/db/c.test.js": checking(ALONE_IN_REDIS).replace("../", "../../"),
        "examples/package.json": "{}",
        "examples/cloche.toml": 'services = ["unheard-of"]',
    }
    result = daemon.run(repo(files))
    hints = {failure.file: failure.hint for failure in result.failures}
    assert result.counts.passed == 1, result
    assert 'Add `services = ["redis"]`' in hints["test/a.test.js"]
    assert "MySQL" in hints["test/b.test.js"]
    assert "5432" not in hints["test/b.test.js"]


def test_a_package_that_turns_services_off_has_none_of_their_variables(daemon, repo):
    unset = "require('node:assert').equal(process.env.REDIS_URL, undefined);"
    files = shop(REDIS, "node --test test/a.test.js && cd unit && node --test")
    files |= {"test/a.test.js": checking(ALONE_IN_REDIS), "unit/b.test.js": unset + PASSING}
    assert_passed(daemon.run(repo(files | {"unit/cloche.toml": "services = []"})), 2)


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "throw new Error('the connection was lost');",
        "return new Promise(() => setInterval(() => {}, 1000));",
    ],
    ids=["passing", "failing", "waiting"],
)
def test_a_server_that_ends_under_a_test_is_an_error_with_its_log(daemon, repo, ending):
    body = f"if (process.env.CLOCHE_ATTEMPT) {{ redis('SHUTDOWN'); {ending} }}"
    project = repo(shop(REDIS, a=checking(body)))
    result = daemon.run(project, options={"retries": 2})
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, "SERVICE_FAILED"), result
    assert "The service `redis`" in result.error.message
    assert "User requested shutdown" in result.error.message
    assert (result.counts.passed, result.counts.failed) == (0, 0)
    # It is not remembered as a failure of the file.
    assert not daemon.run(project).counts.flaky
    assert_passed(daemon.run(project), 1, reused=1)


@pytest.mark.parametrize(
    ("name", "server", "expected", "timeout_ms"),
    [
        ("exits", "start = 'sh -c \"echo no room; exit 3\"'", "`exits` exited with code 3", 0),
        ("unmade", "init = 'echo no room; exit 4'\nstart = 'sleep 99'", "exited with code 4", 0),
        ("silent", "start = 'sleep 99'", "`silent`", 500),
    ],
)
def test_a_server_that_does_not_start_is_an_error(daemon, repo, name, server, expected, timeout_ms):
    recipe = f"programs = ['/bin/sh']\n[server]\nports = [4000]\n{server}"
    write(daemon.home.recipes, {f"{name}.toml": recipe})
    project = repo({"cloche.toml": f"services = ['{name}']", "a.test.js": PASSING})
    result = daemon.run(project, file_timeout_ms=timeout_ms)
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, "SERVICE_FAILED"), result
    assert expected in result.error.message
    assert timeout_ms or "no room" in result.error.message


@pytest.mark.parametrize(
    ("handler", "verdict"),
    [("echo no room; exit 5", pb.VERDICT_ERROR), ("-", pb.VERDICT_PASSED)],
)
def test_a_server_that_crashes_as_it_saves_has_prepared_nothing(daemon, repo, handler, verdict):
    start = f"""sh -c 'trap "{handler}" TERM; echo up; sleep 999 & wait'"""
    recipe = f"programs = ['/bin/sh']\n[server]\nready = 'up'\nstart = {json.dumps(start)}"
    write(daemon.home.recipes, {f"saves{verdict}.toml": recipe})
    settings = f"services = ['saves{verdict}']\nprepare = 'true'"
    result = daemon.run(repo({"cloche.toml": settings, "a.test.js": PASSING}))
    assert result.verdict == verdict, result
    if verdict == pb.VERDICT_ERROR:
        assert "exited with code 5. Its log ends:\nup\nno room" in result.error.message


def test_an_admins_server_is_ready_once_its_port_listens(daemon, repo):
    recipe = """
        extends = "redis"
        [server]
        start = "redis-server --port 7000"
        ports = [7000]
        env = { REDIS_URL = "redis://127.0.0.1:7000" }
    """
    write(daemon.home.recipes, {"cache.toml": recipe})
    assert_passed(daemon.run(repo(shop('services = ["cache"]', a=checking(ALONE_IN_REDIS)))), 1)


def test_a_service_is_refused_where_its_port_would_not_be_private(daemon, repo):
    write(daemon.home.profiles, {"open.toml": 'network = "host"'})
    project = repo(shop(REDIS, a=PASSING))
    for profile, expected in (("open", "private loopback"), ("landlock", "the host's ports")):
        with pytest.raises(grpc.RpcError, match=expected) as caught:
            daemon.run(project, profile=profile)
        assert reason(caught.value) == "RECIPE_UNAVAILABLE"
