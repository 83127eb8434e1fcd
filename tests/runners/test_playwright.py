"""Playwright Test and vitest's browser mode, on the host's Chromium and with no network."""

import json
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.runners.results import FAILED, PASSED, counts, failures, told, verdicts
from tests.support import TOOLS, write

NEEDS = "browsers"

HEAD = "import { test, expect } from '@playwright/test';\n"
SERVER = """
const page = () => require('node:fs').readFileSync('index.html');
require('node:http').createServer((_, answer) => answer.end(page())).listen(4173);
"""
SITE = {
    "cloche.toml": "tools = ['chromium']",
    "server.js": SERVER,
    "index.html": "<!doctype html><button onclick='this.textContent++'>1</button>",
    "playwright.config.ts": """export default {
      testDir: 'e2e',
      timeout: 300_000,
      use: { baseURL: 'http://localhost:4173', trace: 'on-first-retry' },
      webServer: { command: 'node server.js', port: 4173, timeout: 300_000 },
    };""",
    "e2e/counts.spec.ts": HEAD
    + """test('counts', async ({ page }) => {
      await page.goto('/');
      await page.click('button');
      expect(await page.textContent('button')).toBe('2');
    });
    test.skip('not now', () => {});""",
    "e2e/wrong.spec.ts": HEAD
    + """test.only('focused', () => {});
    test.describe('button', () => {
      test('starts at 0', async ({ page }) => {
        await page.goto('/');
        expect(await page.textContent('button')).toBe('0');
      });
    });""",
}


def test_a_site_is_tested_and_a_failure_leaves_its_screenshot_and_trace(daemon, package, tmp_path):
    root = package("playwright test", SITE)
    result = daemon.run(root)
    assert verdicts(result) == {"counts": PASSED, "wrong": FAILED}
    assert counts(result) == (2, 1, 1, 0)
    failure = failures(result)["wrong"]
    assert (failure.test, failure.line) == ("button > starts at 0", 6)
    assert daemon.cli("archive", "extract", result.operation_id, tmp_path).returncode == 0
    (screenshot,), (trace,) = tmp_path.rglob("*.png"), tmp_path.rglob("trace.zip")
    assert screenshot.read_bytes().startswith(b"\x89PNG")
    assert "test.trace" in zipfile.ZipFile(trace).namelist()
    assert str(trace.relative_to(tmp_path)) in failure.message

    write(root, {"e2e/wrong.spec.ts": HEAD + "test('looks', () => expect('a').toMatchSnapshot());"})
    assert daemon.run(root).counts.files_reused == 1
    updated = daemon.cli("test", "-u", "e2e/wrong.spec.ts", cwd=root)
    assert [each.read_text() for each in root.glob("e2e/*-snapshots/*")] == ["a"], updated.stderr


def test_a_command_that_runs_whole_is_counted_and_keeps_no_secret(daemon, package, tmp_path):
    files = {
        "playwright.config.js": "module.exports = { timeout: 300_000, workers: 1, retries: 1 };",
        "a.spec.js": HEAD
        + """test('flaky', ({}, { retry }) => expect(retry).toBe(1));
        test('left out', () => { throw new Error('it ran'); });
        test('needs a browser', async ({ page }) => {});
        test('looks', () => expect('a').toMatchSnapshot());""",
    }
    root = package("playwright test -u | cat", files)
    options = {"name": "^(flaky|needs|looks)", "env": {"TOKEN": "a-secret-value"}}
    result = daemon.run(root, options=options)
    assert (result.verdict, counts(result)) == (FAILED, (1, 2, 0, 0))
    assert 'tools = ["chromium"]' in told(result, "a")
    assert "--update-snapshots" in told(result, "a")
    extracted = daemon.cli("archive", "extract", result.operation_id, tmp_path)
    assert ("--env" in extracted.stderr, list(tmp_path.iterdir())) == (True, [])


@pytest.fixture
def own_browsers(daemon):
    """A directory as `playwright install` leaves it, whose browser has a name of its own."""
    listed = TOOLS / "packages-browsers/node_modules/playwright-core/browsers.json"
    builds = {each["name"]: each["revision"] for each in json.loads(listed.read_text())["browsers"]}
    build = f"chromium_headless_shell-{builds['chromium-headless-shell']}"
    # A sandbox hides /tmp.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        for platform in ("linux64", "linux-arm64"):
            program = f"{build}/chrome-headless-shell-{platform}/chrome-headless-shell"
            write(directory, {program: '#!/bin/sh\nexec chromium --user-agent=OwnBuild "$@"'})
            Path(directory, program).chmod(0o755)
        recipe = f"directories = ['{directory}']\nenv.PLAYWRIGHT_BROWSERS_PATH = '{directory}'"
        write(daemon.home.recipes, {"playwright.toml": recipe})
        yield
    (daemon.home.recipes / "playwright.toml").unlink()


def test_vitest_runs_in_a_browser_of_playwrights_own_directory(daemon, package, own_browsers):
    files = {
        "cloche.toml": "tools = ['chromium', 'playwright']",
        "vitest.config.mjs": """import { playwright } from '@vitest/browser-playwright';
        const instances = [{ browser: 'chromium' }];
        const browser = { enabled: true, headless: true, provider: playwright(), instances };
        export default { test: { browser: { ...browser, connectTimeout: 300_000 } } };""",
        "a.test.js": """import { expect, test } from 'vitest';
        test('has a browser', () => expect(navigator.userAgent).toBe('OwnBuild'));
        test('has no title', () => expect(document.querySelector('h1')).not.toBe(null));""",
    }
    result = daemon.run(package("vitest", files))
    assert (result.verdict, counts(result)) == (FAILED, (1, 1, 0, 0))
    assert failures(result)["a"].test == "has no title"
