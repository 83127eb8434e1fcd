import shutil
import tempfile
from pathlib import Path

import grpc
import pytest

from cloche.core.errors import Refusal
from cloche.plans.settings import parse_settings
from cloche.toolchains.directories import frozen_directories
from cloche.toolchains.recipe_file import load_recipe
from cloche.v1.dispatch_pb2 import EFFECT_CLASS_REPLAY_SAFE
from tests.services.shops import assert_passed
from tests.support import PASSING, reason, write

BROWSING = """
const { execFile } = require('node:child_process');
const { once } = require('node:events');
const page = `<span id=a>text</span>
  <script>document.title = a.offsetWidth ? 6 * 7 : 'no font'</script>`;
require('node:test')('browses', async (t) => {
  const answer = (_, reply) => reply.setHeader('content-type', 'text/html').end(page);
  const server = require('node:http').createServer(answer);
  await once(server.listen(8080), 'listening');
  t.after(() => server.close());
  const words = ['--headless', '--dump-dom', 'http://localhost:8080'];
  const { stdout } = await require('node:util').promisify(execFile)(process.env.CHROME_BIN, words);
  require('node:assert').match(stdout, /<title>42</);
});
"""


def expecting(command, text):
    said = f"require('node:child_process').execSync({command!r}, {{ encoding: 'utf8' }})"
    return f"require('node:test')('runs', () => require('node:assert').equal({said}, {text!r}));"


def install_greeter(directory):
    """A script with data, and a helper whose libraries no other program of a sandbox has."""
    script = (
        f"#!/bin/sh\n{directory}/libexec/helper --version >/dev/null && cat {directory}/share/word"
    )
    write(directory, {"bin/greet": script, "share/word": "hello", "libexec/helper": ""})
    shutil.copy(shutil.which("redis-cli"), directory / "libexec/helper")
    (directory / "bin/greet").chmod(0o755)
    return directory


@pytest.fixture
def greeter():
    # A sandbox hides /tmp.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        yield install_greeter(Path(directory))


def test_a_profile_freezes_a_program_with_its_data_and_helpers(daemon, repo, tmp_path):
    greeter = install_greeter(tmp_path / "greeter")
    write(daemon.home.profiles, {"greeting.toml": f'directories = ["{greeter}"]'})
    project = repo({"a.test.js": expecting(f"{greeter}/bin/greet", "hello")})
    assert_passed(first := daemon.run(project, profile="greeting"), 1)
    assert_passed(daemon.run(project, profile="greeting"), 1, reused=1)
    (prepared,) = (
        e.prepared for e in daemon.events() if e.prepared.operation_id == first.operation_id
    )
    assert prepared.dispatch.effect_class == EFFECT_CLASS_REPLAY_SAFE
    assert prepared.dispatch.profile_digest in daemon.cli("profile", "check", "greeting").stdout

    (greeter / "share/word").write_text("howdy")
    assert daemon.run(project, profile="greeting").failures[0].actual == "'howdy'"
    shutil.rmtree(greeter)
    with pytest.raises(grpc.RpcError, match="does not exist") as caught:
        daemon.run(project, profile="greeting")
    assert reason(caught.value) == "PROFILE_INVALID"
    (daemon.home.profiles / "greeting.toml").unlink()


def test_chromium_shows_a_page_of_the_tests_own_server(daemon, repo):
    project = repo({"cloche.toml": 'tools = ["chromium"]', "a.test.js": BROWSING})
    assert_passed(daemon.run(project), 1)
    write(project, {"README.md": "The browser's locks are links, which hide no path."})
    assert_passed(daemon.run(project), 1, reused=1)


def test_an_admin_adds_a_recipe_and_forbids_it(daemon, repo, greeter):
    recipe = f"""
        programs = ["{greeter}/bin/greet"]
        directories = ["{greeter}/{{share,libexec}}"]
        env = {{ WHOM = "world", MARK = "." }}
        install = "Ask for the greeter."
    """
    write(daemon.home.recipes, {"greeter.toml": recipe})
    test = expecting('greet && printf " $WHOM$MARK"', "hello world!")
    settings = 'tools = ["greeter"]\nenv = { MARK = "!" }'
    project = repo({"cloche.toml": settings, "a.test.js": test})
    assert_passed(daemon.run(project), 1)
    assert_passed(daemon.run(project), 1, reused=1)
    (greeter / "share/word").write_text("howdy")
    assert daemon.run(project).failures[0].actual == "'howdy world!'"

    def refused(expected, **fields):
        with pytest.raises(grpc.RpcError, match=expected) as caught:
            daemon.run(project, **fields)
        return reason(caught.value)

    assert refused("starts none", profile="strict") == "RECIPE_UNAVAILABLE"
    write(project, {"cloche.toml": 'services = ["greeter"]'})
    assert refused("has no server") == "RECIPE_UNAVAILABLE"
    (greeter / "bin/greet").unlink()
    assert refused(r"cloche.toml: .* has no \S+/greet. Ask for the greeter") == "RECIPE_UNAVAILABLE"
    write(daemon.home.recipes, {"greeter.toml": "forbidden = true"})
    assert refused("forbidden") == "NOT_ALLOWED"
    write(project, {"cloche.toml": 'services = ["postgresql"]'})
    assert refused("Did you mean `postgres`") == "RECIPE_UNAVAILABLE"


def test_the_highest_version_that_is_whole_is_chosen(daemon, repo, greeter):
    versions = {f"{each}/share/version": each for each in ("9", "10", "11")}
    write(greeter, versions | {"9/lib/it": "", "10/lib/it": ""})
    recipe = f'directories = ["{greeter}/{{version}}/{{share,lib}}"]'
    write(daemon.home.recipes, {"versioned.toml": recipe})
    test = expecting(f"cat {greeter}/*/share/version", "10")
    assert_passed(daemon.run(repo({"cloche.toml": 'tools = ["versioned"]', "a.test.js": test})), 1)


def test_playwrights_cache_gives_its_browsers_and_no_users_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    builds = {"chromium-1200/chrome", "ffmpeg-1011/ffmpeg", "webkit_debian12_special-2092/run"}
    private = (".links/a", ".settings/a", "b/a", "daemon/a/ud-default-chrome/Cookies", "cli/a")
    profiles = "mcp-chrome/Cookies", "mcp-chrome-1234567/Cookies"
    write(tmp_path / ".cache/ms-playwright", dict.fromkeys((*builds, *private, *profiles), ""))
    write(tmp_path, {"fonts/fonts.conf": ""})
    recipe = load_recipe("playwright", tmp_path)
    found = frozen_directories([*recipe.layouts[0].directories, "~/fonts"], recipe.without)
    expected = {f"opt/home/.cache/ms-playwright/{path}" for path in builds}
    assert set(found.files) == expected | {"opt/home/fonts/fonts.conf"}


def test_a_tool_that_the_world_does_not_name_is_absent(daemon, repo):
    test = expecting("command -v psql redis-cli chromium; echo $DATABASE_URL", "\n")
    assert_passed(daemon.run(repo({"a.test.js": test, "b.test.js": PASSING})), 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('tools = ["/usr/bin/jq"]', "is not a name"),
        ('services = ["../profiles/default"]', "is not a name"),
        ('services = ["Redis"]', "is not a name"),
        ('services = "redis"', "must be a list"),
        ('directories = ["/etc"]', "unknown key"),
        ('network = "host"', "unknown key"),
        ('prepare = "npm run migrate"', "Name them in this file"),
        ('services = ["redis"]\nprepare = " "', "must be a command"),
    ],
)
def test_a_repo_names_recipes_and_nothing_of_the_host(text, expected):
    with pytest.raises(Refusal, match=expected):
        parse_settings("cloche.toml", text.encode())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "nothing to freeze"),
        ('program = ["/usr/bin/jq"]', "Did you mean `programs`"),
        ('programs = ["jq"]', "absolute path"),
        ('directories = ["/tmp/browsers"]', "hidden"),
        ('directories = ["/opt/{1..99999}"]', "too many paths"),
        ('extends = "postgre"', "Did you mean `postgres`"),
        ('extends = "redis"\n[server]\nstart = "redis-server"', "`ports` or `ready`"),
        ('extends = "redis"\n[server]\nports = [80]', "from 1024"),
        ('extends = "redis"\n[server]\nstrat = "x"', "Did you mean `start`"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, text, expected):
    write(tmp_path, {"own.toml": text})
    with pytest.raises(Refusal, match=f"own.toml: .*{expected}"):
        load_recipe("own", tmp_path)


def test_a_file_with_a_built_in_name_changes_only_what_it_says(tmp_path):
    write(tmp_path, {"redis.toml": '\ufeffprograms = ["/opt/redis-server"]\r\n'})
    write(tmp_path, {"chromium.toml": "forbidden = true"})
    recipe = load_recipe("redis", tmp_path)
    assert [layout.programs for layout in recipe.layouts] == [("/opt/redis-server",)]
    assert recipe.server.ports == (6379,)
    assert load_recipe("chromium", tmp_path).forbidden
