// Tells whose turn it is in a serial, split run of mocha, where all files share one root suite.
'use strict';

const results = require('./mocha-results.cjs');
const report = require('./report.cjs');
const turns = require('./turns.cjs');

// The file that declared each suite, test and hook of the root suite.
const owners = new Map();

// Another file's failure keeps no test from running.
function ignoreBail(suite) {
  Object.defineProperty(suite, '_bail', { get: () => false, set() {}, configurable: true });
  suite.suites.forEach(ignoreBail);
}

// This is undefined for a hook of a set-up file, which belongs to all files.
function ownerOf(runnable) {
  while (runnable.parent?.parent) runnable = runnable.parent;
  return owners.get(runnable) ?? owners.get(runnable.retriedTest?.());
}

// A file that was done before a restart is loaded again, for its hooks and globals only.
function watchLoading(root, job) {
  const declared = () => [root.suites, root.tests, root._beforeAll, root._afterAll].flat();
  root.on('pre-require', (_, file) => {
    if (job.files.includes(file)) turns.load(file);
    else turns.begin(job.living.includes(file) ? file : undefined);
    for (const each of declared()) if (!owners.has(each)) owners.set(each, undefined);
  });
  root.on('post-require', () => {
    for (const each of declared()) if (!owners.has(each)) owners.set(each, turns.current);
    turns.begin();
  });
}

// Mocha runs the root's own tests first, and then its suites in order.
function takeTurns(runner, root, job) {
  const waiting = new Set(job.files);
  // This has each file's last suite, or else its last test.
  const last = new Map();
  function finish(isOver) {
    if (runner._abort) turns.abandon({ message: 'Mocha aborted the run.' });
    for (const file of waiting) if (isOver(last.get(file)) && waiting.delete(file)) turns.done(file);
  }
  const isOutsideSuites = (unit) => !unit?.suites;
  runner.prependListener('start', () => {
    for (const kind of ['tests', 'suites']) {
      root[kind] = root[kind].filter((unit) => {
        // Those of set-up files, and those declared after a `--delay`, have no owner yet.
        const file = ownerOf(unit) ?? (job.living.includes(unit.file) ? unit.file : job.living[0]);
        owners.set(unit, file);
        const selected = runner.grepTotal(unit.suites ? unit : { eachTest: (visit) => visit(unit) });
        if (selected) last.set(file, unit);
        return waiting.has(file);
      });
    }
    finish((unit) => !unit);
  });
  runner.on('suite', (suite) => {
    if (suite.parent !== root) return;
    finish(isOutsideSuites);
    turns.begin(ownerOf(suite));
  });
  runner.on('test', (test) => turns.begin(ownerOf(test) ?? turns.current));
  runner.on('hook', (hook) => owners.has(hook) && turns.begin(owners.get(hook)));
  runner.on('suite end', (suite) => {
    finish(suite === root ? isOutsideSuites : (unit) => unit === suite);
  });
  runner.on('end', () => {
    if (waiting.size) turns.abandon({ message: 'Mocha ended the run early.' });
    turns.begin();
  });
}

function followLoading(mocha, job) {
  watchLoading(mocha.suite, job);
  results.listenToLoading(mocha, (error) => turns.abandon(report.describe(error)));
}

function followRun(runner, job) {
  const root = runner.suite;
  runner.on('start', () => ignoreBail(root));
  takeTurns(runner, root, job);
  results.listen(runner, ownerOf);
  runner.prependListener('fail', (runnable, error) => {
    // After the failure of a root hook, mocha would run nothing more.
    if (runnable.type !== 'hook' || !runnable.parent?.root) return;
    const details = report.describe(error);
    turns.abandon({ ...details, message: `${runnable.title}: ${details.message}` });
  });
}

module.exports = { followLoading, followRun };
