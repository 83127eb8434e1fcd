"""Pieces of projects that use PostgreSQL and Redis through the servers' own clients."""

import json

from cloche.v1 import result_pb2 as pb

CLIENTS = """
const { execFileSync } = require('node:child_process');
const ask = (...words) => execFileSync(words[0], words.slice(1), { encoding: 'utf8' }).trim();
exports.sql = (text) => ask('psql', process.env.DATABASE_URL, '-qAtc', text);
exports.redis = (...words) => ask('redis-cli', '-u', process.env.REDIS_URL, ...words);
"""
BOTH = 'services = ["postgres", "redis"]\n'
REDIS = 'services = ["redis"]\n'
# Each of these fails if another file has had the same server.
ALONE_IN_REDIS = "assert.equal(redis('INCR', 'visits'), '1');"
ALONE_IN_POSTGRES = "sql('CREATE TABLE orders (id int)');"


def checking(body, head="const test = require('node:test');"):
    imports = (
        "const assert = require('node:assert');\nconst { sql, redis } = require('../clients');"
    )
    return f"{head}\n{imports}\ntest('checks', () => {{ {body} }});\n"


def shop(settings, script="", **tests):
    files = {f"test/{name}.test.js": text for name, text in tests.items()}
    manifest = {"scripts": script if isinstance(script, dict) else {"test": script}}
    files |= {"package.json": json.dumps(manifest)} if script else {}
    return files | {"cloche.toml": settings, "clients.js": CLIENTS, ".gitignore": "node_modules\n"}


def assert_passed(result, files, reused=0):
    assert result.verdict == pb.VERDICT_PASSED, result
    assert (result.counts.files, result.counts.files_reused) == (files, reused), result


def ran(result):
    return {file.path for file in result.files if not file.reused_from}


def preparations(daemon):
    """How often a project's `prepare` has run."""
    lines = (line for line in daemon.home.log.read_text().splitlines() if '"preparing"' in line)
    return sum(not json.loads(line)["is_empty"] for line in lines)
