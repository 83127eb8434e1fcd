// Runs one node:test file as the main module, as a child of `node --test` would.
// Its arguments are `--force-exit`, `--file-timeout=MS` and `--forgive-nothing`.
'use strict';

const ending = require('./ending.cjs');
const tests = require('./node-tests.cjs');
const { awaitDebugger, given: asked } = require('./options.cjs');
const report = require('./report.cjs');

const FORCED_EXIT_POLL_MS = 50;
// The project's own command would run a test that is declared late, so `--force-exit` waits for one.
const QUIET_MS = 1000;
const QUIET_BEFORE_ANY_TEST_MS = 5000;
const WATCHING = /^--watch(-preserve-output|-(path|kill-signal)(=.*)?)?$/;
const WATCHING_WITH_VALUE = /^--watch-(path|kill-signal)$/;

const { apply } = Reflect;
const { setInterval, setTimeout } = globalThis;
const { reallyExit } = process;
const now = performance.now.bind(performance);

// Node's start takes this long, which counts towards `--file-timeout`.
let startMs;

function found(root) {
  tests.listen(root);
  const { reporter } = root;
  const { emit } = reporter;
  // The built-in reporter gets nothing, so the output is the tests' own, with their diagnostics.
  reporter.push = () => true;
  reporter.emit = function (type, data) {
    const isNote = type === 'test:diagnostic' || type === 'test:log';
    if (isNote && !root.reported) report.print(`ℹ ${report.attempt(() => `${data.message}`)}\n`);
    return apply(emit, this, arguments);
  };
}

// Does what needs no job, while the sandbox waits for one.
function prepare() {
  if (startMs !== undefined) return;
  ending.watch();
  tests.guardRun();
  tests.find(found);
  // Code looks at this variable to know that it is under test. On the prototype, no child inherits
  // it: a nested `node --test` that did would run nothing.
  Object.defineProperty(Object.getPrototypeOf(process.env), 'NODE_TEST_CONTEXT', {
    get: () => (tests.inNestedRun ? undefined : 'cloche'),
    configurable: true,
  });
  require('node:assert/strict');
  // The first test would load these.
  void require('node:test/reporters').dot;
  require('node:stream').Duplex.from(async function* () {});
  startMs = now();
}

const settled = ({ error, passed }) => passed || error;
const isOver = (root) => root.subtests.every((test) => test.finished) && root.hooks.after.every(settled);

// This is for a suite that leaves handles open. Node's own flag exits before late tests are declared.
async function exitWhenDone(file) {
  await import(require('node:url').pathToFileURL(file).href);
  let declared = 0;
  let busyAt = now();
  setInterval(() => {
    const count = tests.root?.subtests.length ?? 0;
    const isBusy = tests.root && !isOver(tests.root);
    if (isBusy || count !== declared) [declared, busyAt] = [count, now()];
    if (isBusy || (asked.force_exit && now() - busyAt < (count ? QUIET_MS : QUIET_BEFORE_ANY_TEST_MS))) return;
    ending.finished = () => true;
    ending.main = undefined;
    process.emit('beforeExit', 0);
    process.exit();
  }, FORCED_EXIT_POLL_MS).unref();
}

// Before Node 24, `--test-timeout` is held against the whole file, by the process that starts it.
function limitTime(limitMs) {
  const deadline = now() + limitMs - startMs;
  function expire() {
    const message = `The file timed out after ${limitMs}ms, the limit that its test command sets.`;
    report.failure('', { message });
  }
  setTimeout(() => {
    expire();
    reallyExit.call(process, 1);
  }, Math.max(deadline - now(), 0)).unref();
  // A test that never yields keeps the timer from firing.
  const { prove } = ending;
  ending.prove = (code) => {
    if (now() > deadline) expire();
    prove(code);
  };
}

function start(job) {
  prepare();
  awaitDebugger();
  [tests.file] = job.files;
  tests.forgivesNothing = job.arguments.includes('--forgive-nothing');
  if (job.arguments.includes('--force-exit')) setImmediate(exitWhenDone, tests.file);
  const limit = job.arguments.find((word) => word.startsWith('--file-timeout='));
  if (limit && job.ahead) require('./ahead.cjs').park();
  if (limit) limitTime(Number(limit.split('=')[1]));
  return job.files;
}

function words(given, program) {
  if (program === 'borp') return given.filter((word) => word !== '--watch' && word !== '-w');
  return given.filter((word, i) => !WATCHING.test(word) && !WATCHING_WITH_VALUE.test(given[i - 1]));
}

const watch = (place) => require('./node-whole.cjs').watch(place);

module.exports = Object.assign(start, { prepare, watch, words });

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/node.cjs
