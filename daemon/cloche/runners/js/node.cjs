// Reports a node:test file. A reporter would get its events late, or never after an exit, so this
// listens to the root test's stream, which emits them synchronously.
'use strict';

const { createHook } = require('node:async_hooks');
const nodeTest = require('node:test');
const ending = require('./ending.cjs');
const report = require('./report.cjs');

ending.watch();

const FORCED_EXIT_POLL_MS = 50;

const { apply } = Reflect;
const { setInterval } = globalThis;

let root;
let failed = false;
let nestedRun = false;
// The names of the test being reported and its parents, by depth.
const names = [];

function fullName({ nesting, name }) {
  let prefix = '';
  for (let i = 0; i < nesting; i++) prefix += `${names[i]} > `;
  return prefix + name;
}

function fail(name, error, place, kind) {
  const wrapped = error?.code === 'ERR_TEST_FAILURE' && 'cause' in error;
  const details = report.describe(wrapped ? error.cause : error);
  if (error?.failureType === 'hookFailed') details.message = `A hook failed: ${details.message}`;
  if (place?.file === process.argv[1]) {
    details.line = place.line;
    details.column = place.column;
  }
  failed ||= kind !== 'excused';
  report.failure(name, details, kind);
}

const marked = (directive) => directive !== undefined && directive !== false;

function finished(data, passed) {
  const { error, type, duration_ms: milliseconds } = data.details;
  // A failing top-level after hook is reported as a test that is named for its file.
  if (error?.failureType === 'hookFailed' && data.name === data.file) return fail('', error, data);
  const name = fullName(data);
  const skipped = marked(data.skip);
  const todo = marked(data.todo);
  if (type !== 'suite') {
    const status = skipped ? 'skipped' : todo ? 'todo' : passed ? 'passed' : 'failed';
    report.test(status, name, milliseconds);
  }
  report.leave(data.nesting);
  if (!data.nesting && data.testNumber >= root.subtests.length) ending.followReplacedEmit();
  if (passed || todo) return report.flush();
  const cause = error?.failureType;
  const follows = cause === 'subtestsFailed' || cause === 'cancelledByParent';
  fail(name, error, data, skipped ? 'excused' : follows ? 'consequence' : 'failure');
}

function listen() {
  // What `node --test` does for its children: `.only` selects nothing.
  root.harness.isFilteringByOnly = false;
  const stream = root.reporter;
  const { emit } = stream;
  stream.emit = function (type, data) {
    if (type === 'test:dequeue') report.enter(data.nesting, data.name);
    else if (type === 'test:start') names[data.nesting] = data.name;
    else if (type === 'test:pass') finished(data, true);
    else if (type === 'test:fail') finished(data, false);
    return apply(emit, this, arguments);
  };
  // The built-in reporter gets nothing, so the output is the tests' own.
  stream.push = () => true;
}

// Tests are async resources. The root is made first, and is complete when the next one is made.
let previous;
const finder = createHook({
  init(id, type, trigger, resource) {
    if (type !== 'Test' || nestedRun) return;
    if (previous?.parent === null && previous.harness) {
      root = previous;
      finder.disable();
      listen();
    }
    previous = resource;
  },
}).enable();

// The tests that a file runs through run() are not its own.
const { run } = nodeTest;
nodeTest.run = function (options) {
  nestedRun = true;
  try {
    return run(options);
  } finally {
    nestedRun = false;
  }
};

// Code looks at this variable to know that it is under test. On the prototype, no child inherits
// it: a nested `node --test` that did would run nothing.
Object.defineProperty(Object.getPrototypeOf(process.env), 'NODE_TEST_CONTEXT', {
  get: () => (nestedRun ? undefined : 'cloche'),
  configurable: true,
});

// An error that no running test owns becomes a note on the root, and an exit code that can be reset.
let notes = 0;
ending.caught = (error) => {
  if (!root || root.diagnostics.length === notes) return;
  notes = root.diagnostics.length;
  const details = report.describe(error);
  details.message += `\n${root.diagnostics[notes - 1]}`;
  failed = true;
  report.failure('', details);
};

// Node is silent about a top-level hook that never ends, or that fails with no test to blame.
function checkHooks(hooks) {
  for (let i = 0; i < hooks.length && !failed; i++) {
    const { error, startTime, passed, loc } = hooks[i];
    if (error) fail('', error, loc);
    else if (startTime !== null && !passed) fail('', 'A top-level hook never finished.', loc);
  }
}

ending.end = () => {
  if (!root) return;
  for (let i = 0; i < root.subtests.length; i++) {
    const test = root.subtests[i];
    if (!test.finished) return fail(test.name, 'The file ended before this test did.', test.loc);
  }
  checkHooks(root.hooks.before);
  checkHooks(root.hooks.after);
};

// Loaded now, while the sandbox waits for its job.
require('node:assert/strict');

const settled = ({ error, passed }) => passed || error;

// For a suite that leaves handles open. Node's own flag exits before late tests are declared.
async function exitWhenDone(file) {
  await import(require('node:url').pathToFileURL(file));
  setInterval(() => {
    if (root && !(root.subtests.every((test) => test.finished) && root.hooks.after.every(settled))) {
      return;
    }
    ending.finished = () => true;
    ending.main = undefined;
    process.emit('beforeExit', 0);
    process.exit();
  }, FORCED_EXIT_POLL_MS).unref();
}

module.exports = (job) => {
  if (job.arguments.includes('--force-exit')) setImmediate(exitWhenDone, job.files[0]);
  return job.files;
};
