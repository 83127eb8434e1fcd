// Reports files through the project's own jest command, so that its configuration applies.
'use strict';

const fs = require('node:fs');
const { createRequire } = require('node:module');
const batch = require('./batch.cjs');
const ending = require('./ending.cjs');
const { programOf, replaceExports } = require('./packages.cjs');
const report = require('./report.cjs');

const EMPTY_FILE = 'Your test suite must contain at least one test.';
const STATUSES = { passed: 'passed', failed: 'failed', todo: 'todo' };
const FOCUS = /\.only\b|\bf(it|describe)\b/;

const unfocused = new Set();
let blamed = false;

function fail(name, text, compared) {
  const details = { message: text.split(/\n\s+at /, 1)[0].trim(), stack: text };
  if (compared?.expected !== undefined || compared?.actual !== undefined) {
    details.expected = report.show(compared.expected);
    details.actual = report.show(compared.actual);
  }
  blamed = true;
  report.failure(name, details);
}

function reportFile(file, result) {
  for (const { message } of result.console ?? []) process.stdout.write(`${message}\n`);
  for (const test of result.testResults) {
    const name = [...test.ancestorTitles, test.title].join(' > ');
    report.test(STATUSES[test.status] ?? 'skipped', name, test.duration);
    if (test.status !== 'failed') continue;
    const detail = test.failureDetails?.[0];
    fail(name, test.failureMessages[0] ?? 'Failed.', detail?.matcherResult ?? detail);
  }
  const error = result.testExecError;
  if (error?.message === EMPTY_FILE) blamed = true;
  else if (error) fail('', result.failureMessage?.replace(/^.*failed to run.*/, '') || error.stack);
  // Only under jest-circus can `.only` be undone.
  if (!unfocused.has(file) && result.numPendingTests && FOCUS.test(fs.readFileSync(file, 'utf8'))) {
    fail('', 'A focused test kept others from running. Remove `.only`, or use jest-circus.');
  }
}

class Reporter {
  #durations = new Map();
  #started = 0;

  constructor({ projects }) {
    // A file can belong to several projects, and then only the run's end tells that it is done.
    this.manyProjects = projects?.length > 1;
  }

  onTestStart(test) {
    this.#started = performance.now();
    report.send('begin', test.path);
  }

  onTestResult(test, result) {
    report.queue('file', test.path);
    reportFile(test.path, result);
    this.#durations.set(test.path, performance.now() - this.#started);
    if (!this.manyProjects) this.onRunComplete();
    report.send('rest');
  }

  onRunComplete() {
    for (const [file, milliseconds] of this.#durations) report.done(file, milliseconds);
    this.#durations.clear();
  }
}

const watchCircus = (adapter) => (globalConfig, config, environment, runtime, file, ...rest) => {
  const inherited = environment.handleTestEvent?.bind(environment);
  environment.handleTestEvent = (event, state) => {
    if (event.name === 'run_start') state.hasFocusedTests = !unfocused.add(file);
    if (event.name === 'test_start') report.enter(0, event.test.name);
    if (event.name === 'test_done') report.leave(0);
    return inherited?.(event, state);
  };
  return adapter(globalConfig, config, environment, runtime, file, ...rest);
};

function list(runCLI, argv, projects) {
  const { log } = console;
  console.log = (...values) => {
    const files = report.attempt(() => JSON.parse(values[0]));
    return Array.isArray(files) ? report.found(files) : log(...values);
  };
  return runCLI({ ...argv, listTests: true, json: true }, projects);
}

async function run(runCLI, argv, projects, files) {
  const chosen = { _: files, runTestsByPath: true, passWithNoTests: true, runInBand: true };
  const unset = { testPathPattern: undefined, testPathPatterns: undefined, shard: undefined };
  const options = { ...argv, ...chosen, ...unset, bail: 0, reporters: [__filename] };
  const { results } = await runCLI(options, projects);
  if (!results.success && !blamed && results.numTotalTestSuites) {
    fail('', results.runExecError?.stack ?? 'Jest failed the run without failing a test.');
  }
  // Handles that tests left open end here, as they do with jest's own workers.
  ending.finished = () => true;
  process.exit(0);
}

const start = batch((job) => {
  const program = programOf('jest');
  const resolve = (name, from) => createRequire(from).resolve(name);
  const cli = resolve('jest-cli', program);
  report.attempt(() => {
    const circus = resolve('jest-circus/runner', resolve('jest-config', cli));
    replaceExports(circus, (adapter) => watchCircus(adapter.default ?? adapter));
  });
  replaceExports(resolve('@jest/core', cli), (core) => ({
    ...core,
    __esModule: true,
    runCLI(given, projects) {
      // A coverage threshold would be held against a part of the suite.
      const off = ['coverage', 'collectCoverage', 'watchman', 'onlyChanged', 'json', 'colors'];
      const argv = { ...given, ...Object.fromEntries(off.map((name) => [name, false])) };
      delete argv.outputFile;
      return (job.files.length ? run : list)(core.runCLI, argv, projects, job.files);
    },
  }));
  return [program, ...job.arguments];
});

// Boot calls this file's export, and jest constructs it as its reporter.
module.exports = function (argument) {
  return new.target ? new Reporter(argument) : start(argument);
};
