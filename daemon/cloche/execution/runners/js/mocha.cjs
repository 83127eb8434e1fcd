// Reports a file through the project's own mocha command, so that its configuration applies.
'use strict';

const childProcess = require('node:child_process');
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const ending = require('./ending.cjs');
const { directoryOf, programOf } = require('./packages.cjs');
const report = require('./report.cjs');

const { apply } = Reflect;
const { spawn } = childProcess;

let complete = false;

function fullName(runnable) {
  let name = runnable.title;
  for (let suite = runnable.parent; suite?.title; suite = suite.parent) {
    name = `${suite.title} > ${name}`;
  }
  return name;
}

function forgetOnly(suite) {
  suite._onlyTests = [];
  suite._onlySuites = [];
  suite.suites.forEach(forgetOnly);
}

function listen(runner) {
  const record = (status) => (test) => {
    report.test(status, fullName(test), test.duration);
    report.leave(0);
  };
  runner.on('test', (test) => report.enter(0, fullName(test)));
  runner.on('pass', record('passed'));
  runner.on('pending', record('skipped'));
  // First, because mocha's reporters replace the compared values with text.
  runner.prependListener('fail', (runnable, error) => {
    if (runnable.type === 'test') record('failed')(runnable);
    report.failure(fullName(runnable), report.describe(error));
  });
  runner.on('end', () => {
    complete = true;
    report.flush();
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
    if (!job.files.length) report.found(files.filter((file) => !setUp.has(file)));
    return [...new Set([...files.filter((file) => setUp.has(file)), ...job.files])];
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

function takeRun({ prototype }) {
  const { run } = prototype;
  prototype.run = function () {
    prototype.run = run;
    forgetOnly(this.suite);
    listen(this);
    return apply(run, this, arguments);
  };
}

// The command starts Node again when it has flags for it. Then that process reports, and not this.
function followRestart(directory, job) {
  childProcess.spawn = function (command, words) {
    if (command !== process.execPath || !words.some((word) => word.startsWith(directory))) {
      return apply(spawn, this, arguments);
    }
    ending.delegate();
    return spawn(command, words, job.spawnOptions(job.files, report.REPORT_FD));
  };
}

module.exports = (job) => {
  const directory = directoryOf('mocha');
  const main = ['lib/mocha.cjs', 'lib/mocha.js'].map((file) => path.join(directory, file));
  const Mocha = require(main.find(fs.existsSync));
  takeFiles(Mocha, job);
  takeRun(Mocha.Runner);
  // With `--exit`, mocha itself ends the process once the run is complete.
  ending.finished = () => complete;
  ending.end = () => {
    if (!complete) report.failure('', { message: 'The process ended before mocha finished.' });
  };
  if (job.restarted) return process.argv.slice(1);
  followRestart(directory, job);
  // Mocha gives up when it finds no file, and would read the test file's name as a glob.
  const placeholder = job.files.length ? [__filename] : [];
  const words = job.arguments.filter((word) => word !== '--parallel' && word !== '-p');
  const serial = Mocha.prototype.parallelMode ? ['--no-parallel'] : [];
  return [programOf('mocha'), ...placeholder, ...words, ...serial];
};
