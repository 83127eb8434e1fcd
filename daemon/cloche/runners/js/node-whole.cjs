// Reports node:test from inside a command that runs whole. Node's reporters and exit code stay.
'use strict';

const claim = require('./claim.cjs');
const ending = require('./ending.cjs');
const tests = require('./node-tests.cjs');
const report = require('./report.cjs');

const LIBRARY_LOADED = 'NativeModule test';

const now = performance.now.bind(performance);
let since = 0;

function begin(file) {
  if (!file || file === tests.file) return;
  if (tests.file) report.done(tests.file, now() - since);
  since = now();
  tests.file = file;
  report.begin(file);
}

function beginProcess(file) {
  claim.take();
  ending.prove = (code) => {
    if (code && !tests.failed) report.send('died', code);
    else if (tests.file) report.done(tests.file, now() - since);
  };
  ending.watch();
  ending.followReplacedEmit();
  ending.main = file;
  begin(file);
}

function found(root) {
  const { config = { forceExit: process.execArgv.includes('--test-force-exit') } } = root.harness;
  if (config.isTestRunner) {
    // With isolation, this process only starts those that have the tests.
    if (config.isolation !== 'none') return;
    beginProcess(undefined);
    tests.turn = begin;
  } else if (!tests.file) {
    // Tape may have claimed the process by now.
    if (claim.isTaken()) return;
    beginProcess(process.argv[1]);
  }
  ending.finished = () => config.forceExit && root.reported;
  tests.listen(root);
}

// An async hook slows every promise, so a process that may be a build gets none until it loads the
// library. Node notes each built-in module in this list, whether it was required or imported.
function whenLoaded(start) {
  const list = process.moduleLoadList;
  if (list.includes(LIBRARY_LOADED)) return start();
  const trap = new Proxy(Array.prototype, {
    set(target, index, name) {
      Reflect.set(target, index, name, list);
      if (name !== LIBRARY_LOADED) return true;
      Object.setPrototypeOf(list, Array.prototype);
      start();
      return true;
    },
  });
  Object.setPrototypeOf(list, trap);
}

function watch({ nested }) {
  if (claim.isTaken()) return;
  const isChildOfRunner = Boolean(process.env.NODE_TEST_CONTEXT && process.argv[1]);
  const isRunner = process.execArgv.includes('--test');
  if (nested && !isChildOfRunner && !isRunner) return;
  if (isRunner) return tests.find(found);
  if (isChildOfRunner) beginProcess(process.argv[1]);
  whenLoaded(() => {
    tests.guardRun();
    tests.find(found);
  });
}

module.exports = { watch };

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/node-whole.cjs
