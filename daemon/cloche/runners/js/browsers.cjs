// Playwright looks for its own builds of Chromium. Where the sandbox has another, at CHROME_BIN,
// this puts scripts that start it in their places, for whatever loads Playwright.
'use strict';

const fs = require('node:fs');
const { homedir } = require('node:os');
const path = require('node:path');
const { directoryOf } = require('./packages.cjs');
const { attempt } = require('./report.cjs');

// Each of these depends on the next, which is the only way to it under pnpm.
const PACKAGES = ['@playwright/test', 'playwright', 'playwright-core'];
// The layout of a build differs between versions and processors.
const PROGRAMS = {
  chromium: ['chrome-linux/chrome', 'chrome-linux64/chrome', 'chrome-linux-arm64/chrome'],
  'chromium-headless-shell': [
    'chrome-linux/headless_shell',
    'chrome-headless-shell-linux64/chrome-headless-shell',
    'chrome-headless-shell-linux-arm64/chrome-headless-shell',
  ],
};

// Whether Playwright's own builds are absent, and another stands in for them.
const standsIn = () => Boolean(process.env.CHROME_BIN) && !process.env.PLAYWRIGHT_BROWSERS_PATH;

function coreFrom(first, directory) {
  return PACKAGES.slice(first).reduce((from, name) => directoryOf(name, from), directory);
}

function offerTo(core) {
  const script = `#!/bin/sh\nexec '${process.env.CHROME_BIN.replaceAll("'", `'\\''`)}' "$@"\n`;
  for (const { name, revision } of JSON.parse(fs.readFileSync(path.join(core, 'browsers.json'), 'utf8')).browsers) {
    const build = path.join(homedir(), '.cache/ms-playwright', `${name.replaceAll('-', '_')}-${revision}`);
    for (const program of PROGRAMS[name] ?? []) {
      fs.mkdirSync(path.dirname(path.join(build, program)), { recursive: true });
      fs.writeFileSync(path.join(build, program), script, { mode: 0o755 });
      // Otherwise Playwright would run ldd on the script.
      fs.writeFileSync(path.join(build, 'DEPENDENCIES_VALIDATED'), '');
    }
  }
}

// Serves each copy of Playwright that the code in this directory would load.
function offer(directory) {
  if (!standsIn()) return;
  const cores = PACKAGES.map((_, first) => attempt(() => coreFrom(first, directory)));
  for (const core of new Set(cores)) if (core) attempt(() => offerTo(core));
}

module.exports = { offer, standsIn };
