// Reports vitest's results, through the reporter interfaces of all its versions.
'use strict';

const report = require('./report.cjs');
const { MISSING, areKept } = require('./snapshots.cjs');

const SNAPSHOT = /^Snapshot `.*` mismatched/;
const UNSETTLED = ['run', 'queued'];

// In version 1 a specification is a pair.
const fileOf = (specification) => specification.moduleId ?? specification[1];

class Reporter {
  // Whether a failure has been reported.
  blamed = false;
  #vitest;
  // How many times each file has yet to finish: once for each project that has it.
  #remaining = new Map();
  #begun = new Set();
  #reported = new Set();
  // This names the project whose file is being reported.
  #project = '';

  constructor(vitest) {
    this.#vitest = vitest;
  }

  expect(specifications) {
    this.#remaining.clear();
    this.#reported.clear();
    for (const file of specifications.map(fileOf)) {
      this.#remaining.set(file, (this.#remaining.get(file) ?? 0) + 1);
    }
  }

  onTestModuleQueued({ moduleId }) {
    this.#begin(moduleId);
  }

  onTestModuleEnd({ task }) {
    this.#reportFile(task);
  }

  onTestRunEnd(modules, errors) {
    this.#finish(modules.map(({ task }) => task), errors);
  }

  // Before version 3 there are only these two, and a file is first heard of once it has loaded.
  onCollected(tasks = []) {
    for (const { filepath } of tasks) if (!this.#begun.has(filepath)) this.#begin(filepath);
  }

  onFinished(tasks = [], errors = []) {
    if (!this.#vitest.specifications) this.#finish(tasks, errors);
  }

  fail(name, error) {
    const details = { ...report.describe(error), project: this.#project };
    const uncompared = error?.expected === 'undefined' && error.actual === 'undefined';
    // Vitest has made text of these already.
    for (const side of ['expected', 'actual']) {
      details[side] = typeof error?.[side] === 'string' && !uncompared ? error[side] : '';
    }
    if (SNAPSHOT.test(error?.message) && ['', 'undefined'].includes(details.expected)) {
      details.message += `. ${MISSING}`;
    }
    if (error?.stacks?.length) {
      const frame = ({ file, line, column }) => `    at ${file}:${line}:${column}`;
      details.stack = error.stacks.map(frame).join('\n');
    }
    this.blamed = true;
    report.failure(name, details);
  }

  #begin(file) {
    this.#begun.add(file);
    report.begin(file);
  }

  #reportTask(task, name) {
    const { state, errors = [], duration } = task.result ?? {};
    if (task.tasks) {
      for (const each of task.tasks) {
        this.#reportTask(each, name ? `${name} > ${each.name}` : each.name);
      }
      // A file of type tests repeats the errors of its tests.
      const repeats = (error) => task.tasks.some((each) => each.result?.errors?.includes(error));
      for (const error of errors) if (!repeats(error)) this.fail(name, error);
    } else if (task.mode === 'todo' || task.mode === 'skip' || state === 'skip') {
      report.test(task.mode === 'todo' ? 'todo' : 'skipped', name, 0);
    } else {
      report.test(state === 'pass' ? 'passed' : 'failed', name, duration);
      if (state !== 'pass') this.fail(name, errors[0] ?? 'The test did not finish.');
    }
  }

  #reportFile(task) {
    const { filepath, result, collectDuration = 0 } = task;
    if (this.#reported.has(task) || UNSETTLED.includes(result?.state)) return;
    this.#reported.add(task);
    report.queue('file', filepath);
    this.#project = task.projectName ?? '';
    this.#reportTask(task, '');
    this.#project = '';
    const left = (this.#remaining.get(filepath) ?? 1) - 1;
    this.#remaining.set(filepath, left);
    if (!left) report.done(filepath, collectDuration + (result?.duration ?? 0));
    report.begin();
  }

  #finish(tasks, errors) {
    const { config, snapshot } = this.#vitest;
    for (const task of tasks) this.#reportFile(task);
    // A worker that dies leaves an error that names no file, and a file that never ended.
    const unfinished = [...this.#begun].filter((file) => this.#remaining.get(file));
    const ignored = config.dangerouslyIgnoreUnhandledErrors;
    for (const error of errors) {
      const source = error?.VITEST_TEST_PATH;
      const named = this.#remaining.has(source) ? [source] : unfinished;
      if (ignored && !named.some((file) => unfinished.includes(file))) continue;
      for (const file of named.length ? named : [undefined]) {
        report.queue('file', file);
        this.fail('', error);
      }
    }
    report.begin();
    // Under the project's own `-u`, vitest writes the snapshot and passes the test.
    if (snapshot.summary.added && !areKept()) this.fail('', MISSING);
  }
}

module.exports = { Reporter, fileOf };
