// Reports jest's results, and keeps `.only` from hiding tests.
'use strict';

const fs = require('node:fs');
const { relative } = require('node:path');
const { stripVTControlCharacters } = require('node:util');
const report = require('./report.cjs');
const { MISSING, areKept } = require('./snapshots.cjs');

const STATUSES = { passed: 'passed', failed: 'failed', todo: 'todo' };
const FOCUS = /\.only\b|\bf(it|describe)\b/;
const NOT_WRITTEN = /New snapshot was not written\..*\n\n.*/;

// How many results each file has yet to give: one for each project that has it.
const remaining = new Map();
let blamed = false;
// This names the project whose result is being reported.
let project = '';

function fail(name, coloured, compared) {
  const text = stripVTControlCharacters(coloured);
  const message = text.split(/\n\s+at /, 1)[0].trim().replace(NOT_WRITTEN, MISSING);
  const details = { message, stack: text, expected: '', actual: '', project };
  if (compared?.expected !== undefined || compared?.actual !== undefined) {
    details.expected = report.show(compared.expected);
    details.actual = report.show(compared.actual);
  }
  blamed = true;
  report.failure(name, details);
}

function reportFile(file, result) {
  for (const test of result.testResults) {
    const name = [...test.ancestorTitles, test.title].join(' > ');
    report.test(STATUSES[test.status] ?? 'skipped', name, test.duration);
    if (test.status !== 'failed') continue;
    const detail = test.failureDetails?.[0];
    fail(name, test.failureMessages[0] ?? 'Failed.', detail?.matcherResult ?? detail);
  }
  const error = result.testExecError;
  if (error) fail('', result.failureMessage?.replace(/^.*failed to run.*/, '') || error.stack);
  // Under the project's own `-u`, jest writes the snapshot and passes the test.
  if (result.snapshot?.added && !areKept()) fail('', MISSING);
  // Only under jest-circus can `.only` be undone.
  if (!result.unfocused && result.numPendingTests && FOCUS.test(fs.readFileSync(file, 'utf8'))) {
    fail('', 'A focused test kept others from running. Remove `.only`, or use jest-circus.');
  }
}

// Jest fails a run for snapshots that no test uses.
function reportObsolete({ uncheckedKeysByFile, filesRemovedList = [] }) {
  const advice = "Remove them with `cloche test --update-snapshots`.";
  for (const { filePath, keys } of uncheckedKeysByFile) {
    report.queue('file', filePath);
    fail('', `No test uses these snapshots: ${keys.join(', ')}. ${advice}`);
  }
  report.begin();
  const orphans = filesRemovedList.map((file) => relative('.', file)).join(', ');
  if (orphans) fail('', `These snapshots have no test file: ${orphans}. ${advice}`);
}

class Reporter {
  #started = new Map();
  #unfinished = new Set();
  #exitCode = process.exitCode;
  #options;
  #verbose;

  // The options are for a split run, where this stands in for the project's reporters and workers.
  constructor({ verbose }, options) {
    this.#verbose = verbose;
    this.#options = options;
  }

  onTestStart({ path, context }) {
    this.#options.inputs?.begin(path, context.config);
    this.#started.set(path, performance.now());
    report.begin(path);
  }

  onTestResult({ path, context }, result) {
    this.#options.inputs?.end(path, context.config);
    // A verbose jest, as it is for a lone file, has printed them as they came.
    const isPrinted = !this.#options.printsLogs || (context.config.verbose ?? this.#verbose);
    const logs = (!isPrinted && result.console) || [];
    for (const { message } of logs) report.print(`${message}\n`);
    report.queue('file', path);
    const { displayName } = context.config;
    project = displayName?.name ?? displayName ?? '';
    reportFile(path, result);
    project = '';
    remaining.set(path, remaining.get(path) - 1);
    this.#unfinished.add(path);
    if (!remaining.get(path)) this.#finish(path);
    report.begin();
  }

  onRunComplete(_, { snapshot }) {
    if (snapshot.failure) reportObsolete(snapshot);
    // A shard can hold a file for only some of its projects.
    for (const file of this.#unfinished) this.#finish(file);
    if (this.#options.forgivesLateLogs?.()) process.exitCode = this.#exitCode;
  }

  #finish(file) {
    this.#unfinished.delete(file);
    report.done(file, performance.now() - this.#started.get(file));
  }

  // Takes the tests that one project is about to run.
  static expect(tests) {
    for (const { path } of tests) remaining.set(path, (remaining.get(path) ?? 0) + 1);
  }

  // Reports a failed run for which no file has taken the blame.
  static explain({ success, runExecError }) {
    if (success || blamed) return;
    fail('', runExecError?.stack ?? 'Jest or a reporter failed the run with no failing test.');
  }

  // In a worker there is no channel to report on, so it is `silent`.
  static wrapCircus(adapter, { silent }) {
    return async (globalConfig, config, environment, ...rest) => {
      // A jest that some test started is none of Cloche's business.
      if (!globalConfig.reporters?.some(([path]) => path === __filename)) {
        return adapter(globalConfig, config, environment, ...rest);
      }
      const inherited = environment.handleTestEvent?.bind(environment);
      environment.handleTestEvent = (event, state) => {
        if (event.name === 'run_start') state.hasFocusedTests = false;
        if (event.name === 'test_start' && !silent) report.enter(0, event.test.name);
        if (event.name === 'test_done' && !silent) report.leave(0);
        return inherited?.(event, state);
      };
      const result = await adapter(globalConfig, config, environment, ...rest);
      return Object.assign(result, { unfocused: true });
    };
  }
}

module.exports = Reporter;
