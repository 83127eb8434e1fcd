// Reports jasmine's results. Its specs run in a random order, so the files' turns are mixed.
'use strict';

const report = require('./report.cjs');
const turns = require('./turns.cjs');

const STATUSES = { passed: 'passed', failed: 'failed', pending: 'skipped', notApplicable: 'skipped' };

function describe(expectations) {
  const [{ stack = '' }] = expectations;
  return { message: expectations.map(({ message }) => message).join('\n'), stack: `${stack}`.replaceAll('at <Jasmine>', '') };
}

class Reporter {
  reporterCapabilities = { parallel: true };
  isOver = false;
  #settings;
  #isBlamed = false;
  // Each suite and spec has its full name, and the file that declared it.
  #known = new Map();
  // For each file that is not done, this has its suites and specs at the top that have not ended.
  #waiting = new Map();

  // Without `takesTurns`, workers run the files side by side.
  constructor(files, settings) {
    this.#settings = settings;
    for (const file of files) this.expect(file);
  }

  expect(file) {
    if (!this.#waiting.has(file)) this.#waiting.set(file, new Set());
  }

  // Whatever is new below the top suite is this file's.
  declared(top, file) {
    const note = ({ id, description, children = [] }, above) => {
      const names = [...above, description];
      this.#known.set(id, { names, file });
      for (const child of children) note(child, names);
    };
    for (const unit of top.children.filter(({ id }) => !this.#known.has(id))) {
      note(unit, []);
      this.#waiting.get(file)?.add(unit.id);
    }
  }

  wants({ id }) {
    const file = this.#known.get(id)?.file;
    return !file || this.#waiting.has(file);
  }

  suiteStarted(result) {
    this.#start(result);
  }

  specStarted(result) {
    this.#start(result);
  }

  specDone(result) {
    const { names, file } = this.#about(result);
    const status = STATUSES[result.status];
    if (status && this.#waiting.has(file)) turns.as(file, () => report.test(status, names.join(' > '), result.duration));
    // Under `failSpecWithNoExpectations`, a spec fails with nothing to show.
    const isBare = status === 'failed' && !result.failedExpectations.length;
    this.#end(isBare ? { ...result, failedExpectations: [{ message: 'The spec has no expectations.' }] } : result);
  }

  suiteDone(result) {
    this.#end(result);
  }

  jasmineDone({ overallStatus, incompleteReason, failedExpectations = [] }) {
    turns.begin();
    for (const each of failedExpectations) this.#fail('', [each]);
    // A file that declares nothing has no tests, which no run passes on.
    const isEmpty = incompleteReason === 'No specs found' && this.#settings.mayBeEmpty;
    if (overallStatus !== 'passed' && !isEmpty && !this.#isBlamed) {
      this.#fail('', [{ message: `Jasmine's run is ${overallStatus}${incompleteReason ? `: ${incompleteReason}` : ''}.` }]);
    }
    this.finish();
    this.isOver = true;
  }

  finish() {
    for (const file of this.#waiting.keys()) turns.done(file);
    this.#waiting.clear();
  }

  // A worker's suites are first heard of as they start. Only their own ids begin with the worker's.
  #about({ id, description, parentSuiteId, filename }) {
    if (!this.#known.has(id)) {
      const parent = this.#known.get(`${/^\d+-/.exec(id) ?? ''}${parentSuiteId}`);
      const file = parent?.file ?? (filename?.startsWith('file:') ? require('node:url').fileURLToPath(filename) : filename);
      this.#known.set(id, { names: [...(parent?.names ?? []), description], file });
      this.expect(file);
    }
    return this.#known.get(id);
  }

  #start(result) {
    const { names, file } = this.#about(result);
    if (!this.#settings.takesTurns) return;
    turns.begin(this.#waiting.has(file) ? file : undefined);
    report.enter(names.length - 1, `${names.at(-1)}`);
  }

  #end(result) {
    const { names, file } = this.#about(result);
    const { id, failedExpectations } = result;
    if (failedExpectations?.length) turns.as(file, () => this.#fail(names.join(' > '), failedExpectations));
    // This shows a whole command's progress. Jasmine's exit code proves the rest.
    if (!this.#settings.takesTurns) return void (names.length === 1 && turns.done(file));
    report.leave(names.length - 1);
    if (names.length > 1) return;
    turns.begin();
    const units = this.#waiting.get(file);
    if (units?.delete(id) && !units.size && this.#waiting.delete(file)) turns.done(file);
  }

  #fail(name, expectations) {
    this.#isBlamed = true;
    report.failure(name, describe(expectations));
  }
}

module.exports = Reporter;
