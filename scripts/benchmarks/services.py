"""One edited file with a service and without, beside setting that server up by hand."""

import itertools
import os
import shutil
import subprocess

from cloche.toolchains.recipe_file import load_recipe
from cloche.toolchains.recipes import installed_layout
from scripts.benchmarks.harness import ENV, NODE, fact, interleave, row
from tests.support import make_repo, write

ROUNDS = 25
# It asks in the server's own protocol, so that no client's start-up is counted on one side only.
TEST = r"""
const { DATABASE_URL, REDIS_URL } = process.env;
const sized = (kind, text) => {
  const size = Buffer.alloc(4);
  size.writeInt32BE(text.length + 4);
  return Buffer.concat([Buffer.from(kind), size, Buffer.from(text)]);
};
const login = sized('', '\0\x03\0\0user\0postgres\0\0');
const sql = [login, sized('Q', 'INSERT INTO users VALUES (1)\0')];
const [port, question, answer] = DATABASE_URL
  ? [5432, Buffer.concat(sql), 'INSERT 0 1']
  : [6379, 'SET a 1\r\n', '+OK'];
require('node:test')('writes', async () => {
  if (!DATABASE_URL && !REDIS_URL) return;
  const socket = require('node:net').connect(port, '127.0.0.1');
  socket.write(question);
  let said = '';
  for await (const chunk of socket) if ((said += chunk).includes(answer)) return;
  throw new Error(said);
});
"""
SETTINGS = {
    "none": "",
    "PostgreSQL": "services = ['postgres']\nprepare = \"psql -c 'CREATE TABLE users (id int)'\"",
    "Redis": "services = ['redis']",
}


def measure(bench):
    daemon, numbers = bench.daemon().start(), itertools.count()
    digest = daemon.call("AcceptToolchain", path=NODE).digest

    def after_an_edit(project):
        def run():
            write(project, {"a.test.js": f"{TEST}// {next(numbers)}\n"})
            counts = daemon.run(project, toolchain_digest=digest).counts
            assert (counts.passed, counts.files_reused) == (1, 0)

        run()
        return run

    projects = {n: make_repo(bench.directory(), {"cloche.toml": t}) for n, t in SETTINGS.items()}
    times = interleave(ROUNDS, {name: after_an_edit(each) for name, each in projects.items()})
    for name in ("PostgreSQL", "Redis"):
        row(f"Edit one file that writes to {name}", "No service", times[name], times["none"])
        fact(f"What {name} adds to a file", f"{(times[name] - times['none']) * 1000:.0f} ms")
    by_hand = interleave(bench.rounds, {"it": lambda: _initdb_and_start(bench, daemon)})["it"]
    added_s = times["PostgreSQL"] - times["none"]
    row("A new PostgreSQL for one file", "`initdb` and a start", added_s, by_hand)


def _initdb_and_start(bench, daemon):
    """With the recipe's own commands, which write nothing durably."""
    recipe = load_recipe("postgres", daemon.home.recipes)
    programs = os.path.dirname(installed_layout("postgres", recipe).programs[0])
    (data := bench.directory()).mkdir()
    # PostgreSQL refuses to run as root, and another user must be able to reach its data.
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        bench.scratch.chmod(0o711)
        shutil.chown(data, user)
    env = ENV | {"PATH": f"{programs}:{ENV['PATH']}", "DATA": str(data)}
    script = f"{recipe.server.init} && exec {recipe.server.start}"
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(script, shell=True, cwd=data, env=env, user=user, **options) as server:
        assert any(recipe.server.ready in line for line in server.stderr)
        server.terminate()
