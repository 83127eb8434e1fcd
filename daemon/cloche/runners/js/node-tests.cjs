// Reports the tests of node:test. A reporter would get its events late, or never after an exit, so
// this listens to the root test's stream, which emits them synchronously.
'use strict';

const { createHook, executionAsyncResource } = require('node:async_hooks');
const { resolve } = require('node:path');
const ending = require('./ending.cjs');
const { given } = require('./options.cjs');
const report = require('./report.cjs');

const { apply } = Reflect;

const tests = {
  // This is Node's own root test, once there is one.
  root: undefined,
  // Events are about this file.
  file: undefined,
  failed: false,
  // The tests that a file runs through run() are not its own.
  inNestedRun: false,
  // borp fails a run for any failing test, also one that is marked as todo or skipped.
  forgivesNothing: false,
  // This is called with a top-level test's file, before anything is reported of that test.
  turn(_file) {},
  find,
  guardRun,
  listen,
  fail,
};

// These name the test being reported and its parents, by depth.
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
  if (error?.cause?.code === 'ERR_INVALID_STATE') details.message = details.message.replace('--test-update-', '--update-');
  const here = place && place.file === tests.file;
  tests.failed ||= kind !== 'excused';
  report.failure(name, here ? { ...details, line: place.line, column: place.column } : details, kind);
}

const marked = (directive) => directive !== undefined && directive !== false;

// Without isolation, Node makes up a test for a file that declares none.
const standsForFile = ({ nesting, name, file, line, column }) =>
  !nesting && line === 1 && column === 1 && resolve(name) === file;

function finished(data, passed) {
  const { error, type, duration_ms: milliseconds } = data.details;
  // A failing top-level after hook is reported as a test that is named for its file.
  if (error?.failureType === 'hookFailed' && data.name === data.file) return fail('', error, data);
  if (standsForFile(data)) return passed ? report.leave(0) : fail('', error);
  const name = fullName(data);
  const forgiven = passed || !tests.forgivesNothing;
  const skipped = forgiven && marked(data.skip);
  const todo = forgiven && marked(data.todo);
  if (type !== 'suite') {
    const status = skipped ? 'skipped' : todo ? 'todo' : passed ? 'passed' : 'failed';
    report.test(status, name, milliseconds);
  }
  report.leave(data.nesting);
  if (!data.nesting && data.testNumber >= tests.root.subtests.length) ending.followReplacedEmit();
  if (passed || todo) return report.flush();
  const cause = error?.failureType;
  const follows = cause === 'subtestsFailed' || cause === 'cancelledByParent';
  fail(name, error, data, skipped ? 'excused' : follows ? 'consequence' : 'failure');
}

// An error that no running test owns becomes a note on the root, and an exit code that can be reset.
let notes = 0;
function caught(error) {
  const { diagnostics } = tests.root;
  if (diagnostics.length === notes) return;
  notes = diagnostics.length;
  const details = report.describe(error);
  details.message += `\n${diagnostics[notes - 1]}`;
  tests.failed = true;
  report.failure('', details);
}

// Node is silent about a top-level hook that never ends, or that fails with no test to blame.
function checkHooks(hooks) {
  for (let i = 0; i < hooks.length && !tests.failed; i++) {
    const { error, startTime, passed, loc } = hooks[i];
    if (error) fail('', error, loc);
    else if (startTime !== null && !passed) fail('', 'A top-level hook never finished.', loc);
  }
}

function checkEnd() {
  const { subtests, hooks } = tests.root;
  for (let i = 0; i < subtests.length; i++) {
    const test = subtests[i];
    if (!test.finished) return fail(test.name, 'The file ended before this test did.', test.loc);
  }
  checkHooks(hooks.before);
  checkHooks(hooks.after);
}

function listen(root) {
  tests.root = root;
  ending.caught = caught;
  ending.end = checkEnd;
  const { harness, reporter } = root;
  // As in the children of `node --test`, `.only` selects nothing without `--test-only`.
  harness.isFilteringByOnly = Boolean(harness.config?.only);
  // A snapshot that was written and then thrown away with the sandbox would prove nothing.
  if (harness.config) harness.config.updateSnapshots = Boolean(given.update_snapshots);
  const { emit } = reporter;
  reporter.emit = function (type, data) {
    if ((type === 'test:dequeue' || type === 'test:start') && !data.nesting) tests.turn(data.file);
    if (type === 'test:dequeue') report.enter(data.nesting, data.name);
    else if (type === 'test:start') names[data.nesting] = data.name;
    else if (type === 'test:pass') finished(data, true);
    else if (type === 'test:fail') finished(data, false);
    return apply(emit, this, arguments);
  };
}

const isRoot = (resource) => resource?.parent === null && resource.harness;

// Tests are async resources. The root is made first, and is complete when the next one is made.
function find(found) {
  // Without isolation, `node --test` runs its preloads inside the root test.
  if (isRoot(executionAsyncResource())) return found(executionAsyncResource());
  let previous;
  const finder = createHook({
    init(_id, type, _trigger, resource) {
      if (type !== 'Test' || tests.inNestedRun) return;
      if (isRoot(previous)) {
        finder.disable();
        found(previous);
      }
      previous = resource;
    },
  }).enable();
}

function guardRun() {
  const nodeTest = require('node:test');
  const { run } = nodeTest;
  nodeTest.run = function (options) {
    tests.inNestedRun = true;
    try {
      return run(options);
    } finally {
      tests.inNestedRun = false;
    }
  };
}

module.exports = tests;

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/node-tests.cjs
