// Reports ava's results, from the changes of state that its workers send.
'use strict';

const { around } = require('./packages.cjs');
const report = require('./report.cjs');
const { MISSING } = require('./snapshots.cjs');
const Subject = require('./subject.cjs');

const ERRORS = ['uncaught-exception', 'unhandled-rejection', 'internal-error', 'shared-worker-error', 'line-number-selection-error'];

// Ava has made text of the values already. The second of each pair of names is that of version 5.
function describe(error = {}) {
  const { name, message = '', stack, source } = error;
  const isAssertion = error.type === 'ava' || error.avaAssertionError;
  const values = (error.formattedDetails ?? error.values ?? []).map(({ label, formatted }) => `${label}\n${formatted}`);
  const headline = isAssertion || !name ? message : `${name}: ${message}`;
  const missing = error.assertion?.includes('snapshot') && message.startsWith('No snapshot') && MISSING;
  const isRepeated = values[0]?.startsWith(headline);
  const parts = [missing || (!isRepeated && headline), ...values, error.formattedError ?? error.formatted];
  return { message: parts.filter(Boolean).join('\n\n') || 'The test failed.', stack, line: source?.line };
}

class File extends Subject {
  declared = 0;
  selected = 0;
  // These tests have been selected, and have no result.
  pending = new Set();

  settle(status, { title, duration }) {
    this.pending.delete(title);
    this.test(status, title, duration);
  }

  abandon(message) {
    if (!this.pending.size) this.fail('', { message });
    for (const title of this.pending) {
      this.settle('failed', { title, duration: 0 });
      this.fail(title, { message });
    }
  }

  end({ type, err, nonZeroExitCode, signal }, isFiltered) {
    const died = err ? describe(err).message : `Its worker ended with ${signal ?? `exit code ${nonZeroExitCode}`}.`;
    const isCutShort = this.pending.size || (this.declared && !this.selected && !isFiltered);
    if (!this.isBlamed && type === 'worker-failed') this.abandon(died);
    if (!this.isBlamed && isCutShort) this.abandon('Its worker ended before the tests did.');
    this.done();
  }

  take(event) {
    const { type, title, err } = event;
    if (type === 'declared-test') this.declared++;
    if (type === 'selected-test') {
      this.selected++;
      if (event.skip || event.todo) this.test(event.skip ? 'skipped' : 'todo', title, 0);
      else this.pending.add(title);
    }
    if (type === 'test-passed' || type === 'test-failed') this.settle(type.slice('test-'.length), event);
    if (type === 'test-failed' || type === 'hook-failed') this.fail(title, describe(err));
    if (ERRORS.includes(type)) this.fail('', describe(err));
    if (type === 'missing-ava-import') this.fail('', { message: 'It does not import ava.' });
    if (type === 'process-exit') this.fail('', { message: 'It called process.exit() before its natural end.', stack: event.stack });
  }
}

function print({ type, chunk, logs = [] }) {
  if (chunk) report.print(chunk);
  if (type !== 'test-register-log-reference') for (const log of logs) report.print(`ℹ ${log}\n`);
}

module.exports = function follow(status, { isAlone, isFiltered }) {
  const run = new File(undefined, isAlone);
  const running = new Map();
  around(status, 'observeWorker', (observe, worker, file, stats) => {
    running.set(file, new File(file, isAlone));
    return observe(worker, file, stats);
  });
  around(status, 'emitStateChange', (emit, event) => {
    const file = running.get(event.testFile);
    if (isAlone) print(event);
    (file ?? run).take(event);
    if (event.type === 'timeout') {
      for (const each of running.values()) each.abandon(`Ava's time limit passed: no test ended for ${event.period} ms.`);
    }
    if (file && (event.type === 'worker-finished' || event.type === 'worker-failed')) {
      running.delete(event.testFile);
      file.end(event, isFiltered);
    }
    return emit(event);
  });
  if (!isAlone) return;
  // Another file may have the tests, and a run in which none has any does not pass.
  around(status, 'suggestExitCode', (suggest) => {
    status.stats.declaredTests ||= 1;
    return suggest({ matching: false });
  });
};
