// Shortens the start of vitest's workers. Each gets the sealed code and look-ups, and a standby has the
// first one waiting, with its environment loaded.
'use strict';

const childProcess = require('node:child_process');
const path = require('node:path');
const { isDeepStrictEqual } = require('node:util');
const { around } = require('./packages.cjs');
const sealed = require('./sealed.cjs');

const PRELOAD = `--require=${__dirname}/vitest-worker.cjs`;
// Each has the package that it loads. Loading one may change globals, so a file must have asked for it.
const ENVIRONMENTS = { node: '', jsdom: 'jsdom', 'happy-dom': 'happy-dom' };
const OWN_ENVIRONMENT = /@(vitest|jest)-environment/;

const { fork } = childProcess;

// What NODE_OPTIONS loads would run before the preload has hidden itself. The configuration can set it.
const takesPreload = ({ env }) => !env?.NODE_OPTIONS;

function forkWith(settings, main, words, { env, execArgv, ...options }) {
  const CLOCHE_WORKER = JSON.stringify(settings);
  return fork(main, words, { ...options, env: { ...env, CLOCHE_WORKER }, execArgv: [PRELOAD, ...execArgv] });
}

// What vitest 4 and 5 will give to `fork`. A wrong forecast only loses the head start.
function forecast(vitest, main) {
  const [{ config, vite }] = vitest.projects;
  const mode = vite.config.isProduction ? 'production' : 'development';
  const named = [...new Set(vite.config.ssr.resolve?.conditions)];
  const conditions = named.flatMap((each) => ['--conditions', each === 'development|production' ? mode : each]);
  const quiet = path.join(vitest.distPath, '../suppress-warnings.cjs');
  const execArgv = ['--experimental-import-meta-resolve', '--require', quiet, ...conditions, ...config.execArgv];
  const own = { TEST: 'true', VITEST: 'true', NODE_ENV: process.env.NODE_ENV || 'test', VITEST_MODE: 'RUN', FORCE_TTY: '' };
  const env = { ...process.env, ...own, ...vitest.config.env, ...config.env };
  return [main, [], { env, execArgv, stdio: 'pipe', serialization: 'advanced' }];
}

// The project's own code, in a global set-up or in an option for Node, must not run before its time.
function canStartEarly(vitest) {
  const [{ config }, ...others] = vitest.projects;
  const isPlain = !others.length && !config.globalSetup.length && config.execArgv?.length === 0;
  return isPlain && config.pool === 'forks' && config.environment in ENVIRONMENTS;
}

async function startEarly(vitest, main, code) {
  const given = forecast(vitest, main);
  if (!takesPreload(given[2])) return undefined;
  const environment = { name: ENVIRONMENTS[vitest.projects[0].config.environment] };
  const child = forkWith({ code, environment }, given[0], given[1], given[2]);
  await new Promise((resolve) => child.once('message', resolve).once('exit', resolve).once('error', resolve));
  return { given, child };
}

async function hasten(vitest, job) {
  const [code, isStandby] = [job.shortcuts?.code, job.ahead?.awaits_files];
  for (const { config } of code && !process.env.NODE_COMPILE_CACHE ? [vitest, ...vitest.projects] : []) {
    // vitest-turn.mjs takes it away before the project's code runs.
    config.env = { NODE_COMPILE_CACHE: code, ...config.env };
  }
  // Before version 4, another package forks the workers.
  if (!(Number.parseInt(vitest.version) >= 4) || process.versions.pnp || !(code || isStandby)) return;
  const main = path.join(vitest.distPath, 'workers/forks.js');
  let early = isStandby && canStartEarly(vitest) ? await startEarly(vitest, main, code) : undefined;
  around(childProcess, 'fork', (plain, ...given) => {
    if (given[0] !== main || !given[2]?.execArgv) return plain(...given);
    const first = early;
    early = undefined;
    const isSame = first?.child.connected && isDeepStrictEqual(first.given, given);
    if (isSame && !job.files.some((file) => OWN_ENVIRONMENT.test(sealed.read(file)))) return first.child;
    first?.child.kill('SIGKILL');
    return takesPreload(given[2]) ? forkWith({ code }, given[0], given[1], given[2]) : plain(...given);
  });
  require('node:module').syncBuiltinESMExports();
}

module.exports = { hasten };
