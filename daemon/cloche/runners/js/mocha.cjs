// Lists, runs or watches files through the project's own mocha command, so that its options and
// its configuration apply.
'use strict';

const childProcess = require('node:child_process');
const { EventEmitter } = require('node:events');
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const ahead = require('./ahead.cjs');
const batch = require('./batch.cjs');
const ending = require('./ending.cjs');
const results = require('./mocha-results.cjs');
const { followLoading, followRun } = require('./mocha-turns.cjs');
const { forMocha } = require('./options.cjs');
const packages = require('./packages.cjs');
const report = require('./report.cjs');
const turns = require('./turns.cjs');

const { around } = packages;
const { spawn } = childProcess;

const MAJORS = { oldest: 5, newest: 12 };
// In a whole command, this marks the process in which mocha starts itself again.
const RESTARTED = 'CLOCHE_MOCHA_RESTARTED';

// Drops the option that watches. From version 6, a configuration file can ask for that too.
function unwatched(given, directory) {
  const kept = given.filter((word) => !/^(-w|--watch(=.*)?)$/.test(word));
  return directory && packages.majorIn(directory) >= 6 ? ['--no-watch', ...kept] : kept;
}

const words = (given) => unwatched(given, report.attempt(() => packages.nearMain('mocha')));

function load(directory) {
  const main = ['lib/mocha.cjs', 'lib/mocha.js'].map((file) => path.join(directory, file));
  return require(main.find(fs.existsSync));
}

// Version 5 always starts Node again, and then only passes on signals and the exit code.
function restartInPlace(argv) {
  const listeners = process.listeners('SIGINT');
  process.nextTick(() => {
    for (const each of process.listeners('SIGINT')) if (!listeners.includes(each)) process.off('SIGINT', each);
    process.argv.splice(1, Infinity, ...argv);
    /** @type {any} */ (Module)._load(argv[0], null, true);
  });
  return new EventEmitter();
}

// The command starts Node again when it has flags for it. `options` gives that start's options.
// With `inPlace`, a start that has no flags happens in this process.
function followRestart(directory, options, { inPlace = false } = {}) {
  const isInPackage = (word) => word.startsWith(directory);
  around(childProcess, 'spawn', (start, command, given, ...rest) => {
    const isMocha = command === process.execPath && given.some(isInPackage);
    if (isMocha && inPlace && isInPackage(given[0])) return restartInPlace(given);
    return isMocha ? start(command, given, options(rest[0])) : start(command, given, ...rest);
  });
  Module.syncBuiltinESMExports();
}

// The command makes one Mocha, and then gives it the files that it found. It runs those that
// `choose(mocha, found)` returns. Any Mocha that a test makes is left alone.
function takeFiles({ prototype }, choose) {
  const resolved = (files) => files.map((file) => path.resolve(file));
  Object.defineProperty(prototype, 'files', {
    configurable: true,
    set(empty) {
      delete prototype.files;
      childProcess.spawn = spawn;
      Module.syncBuiltinESMExports();
      Object.defineProperty(this, 'files', {
        configurable: true,
        get: () => empty,
        set(found) {
          forMocha(this);
          const chosen = choose(this, resolved(found));
          Object.defineProperty(this, 'files', packages.plainProperty(chosen));
        },
      });
    },
  });
}

function unfocus(suite) {
  suite._onlyTests = [];
  suite._onlySuites = [];
  suite.suites.forEach(unfocus);
}

const isParallel = (mocha) => Boolean(mocha.options.parallel && mocha._lazyLoadFiles);

// Reports the run of this Mocha. `followSerial` gets its runner, unless workers run the files.
function takeRun(mocha, followSerial) {
  const prototype = (mocha._runnerClass ?? mocha.constructor.Runner).prototype;
  const { run } = prototype;
  results.listenToFixtures(mocha);
  around(prototype, 'run', function (start, ...given) {
    if (this.suite !== mocha.suite) return start(...given);
    prototype.run = run;
    ahead.park();
    if (isParallel(mocha)) {
      results.listenToWorkers(this);
    } else {
      const runEverything = () => this.forbidOnly || unfocus(mocha.suite);
      runEverything();
      // Under `--delay`, tests are declared until this event.
      mocha.suite.once('run', runEverything);
      followSerial(this);
    }
    return start(...given);
  });
}

// These are loaded before any test file. Before version 6, only the arguments tell of them.
function setUpFiles(mocha) {
  const named = process.argv.filter((_, index) => process.argv[index - 1] === '--file');
  return new Set([...(mocha.options.file ?? []), ...named].map((file) => path.resolve(file)));
}

function list(mocha, found) {
  const setUp = setUpFiles(mocha);
  if (isParallel(mocha)) report.send('independent');
  report.found(found.filter((file) => !setUp.has(file)));
}

// A search would make every other test file an input of a lone one. Mocha begins it with this very
// file, and takes any pattern for a file's name if there seems to be such a file.
function skipSearch() {
  const { existsSync } = fs;
  let own;
  const replace = (functions) => Object.assign(fs, functions) && Module.syncBuiltinESMExports();
  // Until then, a module of `--require` may wrap these functions too.
  around(fs, 'existsSync', (exists, name) => {
    if (own || name !== __filename) return exists(name);
    own = { existsSync: fs.existsSync === watching ? existsSync : fs.existsSync, statSync: fs.statSync };
    const file = fs.statSync(name);
    replace({ existsSync: () => true, statSync: () => file });
    return true;
  });
  const watching = fs.existsSync;
  Module.syncBuiltinESMExports();
  return () => replace(own);
}

function run(mocha, found, job) {
  let complete = false;
  // Another file may have the tests, and a run in which none has any does not pass.
  if (job.isolate) mocha.options.failZero = false;
  if (isParallel(mocha)) mocha.bail(false).options.bail = false;
  else followLoading(mocha, job);
  takeRun(mocha, (runner) => followRun(runner, job));
  around(mocha, 'run', (start, exit) => {
    const runner = start((failures) => {
      complete = true;
      results.explain(failures);
      // Each failure is its own file's, and the exit code is everyone's.
      exit(0);
    });
    // The reporter would print each failure again, with a second diff and mocha's frames.
    return runner.prependListener('end', () => Reflect.set(mocha.constructor.reporters.Base, 'list', () => {}));
  });
  // With `--exit`, mocha itself ends the process once the run is complete.
  ending.finished = () => complete;
  ending.end = () => {
    if (!complete) report.failure('', { message: 'The process ended before mocha finished.' });
  };
  const setUp = setUpFiles(mocha);
  const wanted = found.filter((file) => setUp.has(file) || job.living.includes(file));
  return [...new Set([...wanted, ...job.living])];
}

function start(job) {
  const directory = packages.directoryOf('mocha');
  const unchecked = packages.whyUnchecked(directory, MAJORS);
  if (unchecked && !job.living) report.found([], unchecked);
  const Mocha = load(directory);
  const endSearch = job.living?.length === 1 ? skipSearch() : undefined;
  takeFiles(Mocha, (mocha, found) => {
    endSearch?.();
    return job.living ? run(mocha, found, job) : list(mocha, found);
  });
  if (job.flagged) {
    report.send('pid', process.pid);
    return process.argv.slice(1);
  }
  function handOver() {
    // That process reports, and not this one.
    ending.delegate();
    return job.spawnOptions({ flagged: true }, report.REPORT_FD);
  }
  followRestart(directory, handOver, { inPlace: true });
  // Mocha gives up when it finds no file, and would read the test file's name as a glob.
  const placeholder = job.living ? [__filename] : [];
  return [packages.programOf('mocha'), ...placeholder, ...unwatched(job.arguments, directory)];
}

// Files share the process, so each is proven only by the end of the whole run.
function observe(mocha, files) {
  const loaded = [];
  mocha.suite.on('pre-require', (_, file) => {
    loaded.push(file);
    turns.begin(file);
  });
  results.listenToLoading(mocha, (error) => {
    report.failure('', report.describe(error));
    // The run has failed, and no other file is to blame.
    for (const file of loaded) turns.done(file);
  });
  takeRun(mocha, (runner) => {
    const ownerOf = (runnable) => (files.includes(runnable.file) ? runnable.file : undefined);
    const takeTurn = (runnable) => turns.begin(ownerOf(runnable) ?? turns.current);
    runner.on('suite', takeTurn).on('test', takeTurn);
    results.listen(runner, ownerOf);
    runner.on('end', () => {
      if (runner._abort) report.failure('', { message: 'Mocha aborted the run.' });
      for (const file of files) turns.done(file);
      turns.begin();
    });
  });
  return files;
}

function watch({ program, nested }) {
  const restarted = process.env[RESTARTED];
  delete process.env[RESTARTED];
  // A script that uses the API decides for itself what a run means.
  if (!program || (nested && !restarted)) return;
  const directory = restarted ?? report.attempt(() => packages.nearMain('mocha'));
  if (!directory || !packages.vouchFor(directory, MAJORS)) return;
  takeFiles(load(directory), observe);
  followRestart(directory, (own) => ({ ...own, env: { ...process.env, [RESTARTED]: directory } }));
}

module.exports = Object.assign(batch(start, { shared: true }), { watch, words });
