// Reports files through the project's own mocha command, so that its configuration applies.
'use strict';

const childProcess = require('node:child_process');
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const batch = require('./batch.cjs');
const ending = require('./ending.cjs');
const { directoryOf, programOf } = require('./packages.cjs');
const report = require('./report.cjs');
const turns = require('./turns.cjs');

const { apply } = Reflect;
const { spawn } = childProcess;

let complete = false;
// The file that declared each suite, test and hook of the root suite.
const owners = new Map();

function fullName(runnable) {
  let name = runnable.title;
  for (let suite = runnable.parent; suite?.title; suite = suite.parent) {
    name = `${suite.title} > ${name}`;
  }
  return name;
}

// Neither `.only` nor another file's failure keeps a test from running.
function runEverything(suite) {
  suite._onlyTests = [];
  suite._onlySuites = [];
  Object.defineProperty(suite, '_bail', { get: () => false, set() {}, configurable: true });
  suite.suites.forEach(runEverything);
}

// Undefined for a hook of a set-up file, which belongs to all files.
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
  // For each file, its last suite or else its last test.
  const last = new Map();
  function finish(isOver) {
    if (runner._abort) turns.abandon({ message: 'Mocha aborted the run.' });
    for (const file of waiting) if (isOver(last.get(file)) && waiting.delete(file)) turns.done(file);
  }
  const isOutsideSuites = (unit) => !unit?.suites;
  runner.prependListener('start', () => {
    for (const kind of ['tests', 'suites']) {
      root[kind] = root[kind].filter((unit) => {
        // Those of set-up files, and those declared after a `--delay`.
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
    complete = true;
    turns.begin();
  });
}

function listen(runner) {
  const as = (runnable, tell) => turns.as(ownerOf(runnable) ?? turns.current, tell);
  const record = (status) => (test) => {
    as(test, () => report.test(status, fullName(test), test.duration));
    report.leave(0);
  };
  runner.on('test', (test) => report.enter(0, fullName(test)));
  runner.on('pass', record('passed'));
  runner.on('pending', record('skipped'));
  // First, because mocha's reporters replace the compared values with text.
  runner.prependListener('fail', (runnable, error) => {
    const details = report.describe(error);
    // Mocha would run nothing more.
    if (runnable.type === 'hook' && runnable.parent?.root) {
      turns.abandon({ ...details, message: `${runnable.title}: ${details.message}` });
    }
    if (runnable.type === 'test') record('failed')(runnable);
    as(runnable, () => report.failure(fullName(runnable), details));
  });
}

// The files that `--file` loads before any test file. Before version 6, only the arguments tell.
function setUpFiles(mocha) {
  const named = process.argv.filter((_, index) => process.argv[index - 1] === '--file');
  return new Set([...(mocha.options.file ?? []), ...named].map((file) => path.resolve(file)));
}

// The command makes one Mocha, and then gives it the files that it found.
function takeFiles(Mocha, job) {
  function chosen(mocha, found) {
    const setUp = setUpFiles(mocha);
    const files = found.map((file) => path.resolve(file));
    if (!job.living) report.found(files.filter((file) => !setUp.has(file)));
    watchLoading(mocha.suite, job);
    const wanted = files.filter((file) => setUp.has(file) || job.living.includes(file));
    return [...new Set([...wanted, ...job.living])];
  }
  const own = (value) => ({ value, writable: true, enumerable: true, configurable: true });
  Object.defineProperty(Mocha.prototype, 'files', {
    configurable: true,
    set(empty) {
      delete Mocha.prototype.files;
      childProcess.spawn = spawn;
      Module.syncBuiltinESMExports();
      Object.defineProperty(this, 'files', {
        configurable: true,
        get: () => empty,
        set: (found) => Object.defineProperty(this, 'files', own(chosen(this, found))),
      });
    },
  });
}

// The command would only print an error from loading a file.
function catchLoading({ prototype }) {
  const { loadFiles, loadFilesAsync } = prototype;
  const crashed = (error) => turns.abandon(report.describe(error));
  prototype.loadFiles = function () {
    prototype.loadFiles = loadFiles;
    try {
      return apply(loadFiles, this, arguments);
    } catch (error) {
      crashed(error);
    }
  };
  if (!loadFilesAsync) return;
  prototype.loadFilesAsync = function () {
    Object.assign(prototype, { loadFiles, loadFilesAsync });
    return apply(loadFilesAsync, this, arguments).catch(crashed);
  };
}

function takeRun({ prototype }, job) {
  const { run } = prototype;
  prototype.run = function (ended, ...rest) {
    prototype.run = run;
    const root = this.suite;
    runEverything(root);
    root.once('run', () => runEverything(root));
    takeTurns(this, root, job);
    listen(this);
    // Each failure is its own file's, and the exit code is everyone's.
    return apply(run, this, [() => ended(0), ...rest]);
  };
}

// The command starts Node again when it has flags for it. Then that process reports, and not this.
function followRestart(directory, job) {
  childProcess.spawn = function (command, words) {
    if (command !== process.execPath || !words.some((word) => word.startsWith(directory))) {
      return apply(spawn, this, arguments);
    }
    ending.delegate();
    return spawn(command, words, job.spawnOptions({ flagged: true }, report.REPORT_FD));
  };
}

function start(job) {
  const directory = directoryOf('mocha');
  const main = ['lib/mocha.cjs', 'lib/mocha.js'].map((file) => path.join(directory, file));
  const Mocha = require(main.find(fs.existsSync));
  takeFiles(Mocha, job);
  catchLoading(Mocha);
  takeRun(Mocha.Runner, job);
  // With `--exit`, mocha itself ends the process once the run is complete.
  ending.finished = () => complete;
  ending.end = () => {
    if (!complete) report.failure('', { message: 'The process ended before mocha finished.' });
  };
  if (job.flagged) {
    report.send('pid', process.pid);
    return process.argv.slice(1);
  }
  followRestart(directory, job);
  // Mocha gives up when it finds no file, and would read the test file's name as a glob.
  const placeholder = job.living ? [__filename] : [];
  const words = job.arguments.filter((word) => word !== '--parallel' && word !== '-p');
  const serial = Mocha.prototype.parallelMode ? ['--no-parallel'] : [];
  return [programOf('mocha'), ...placeholder, ...words, ...serial];
}

module.exports = batch(start, { shared: true });
