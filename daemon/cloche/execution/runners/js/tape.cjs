// Reports a tape file. As in tape's own summary, each assertion counts as a test.
'use strict';

const path = require('node:path');
const ending = require('./ending.cjs');
const { directoryOf } = require('./packages.cjs');
const report = require('./report.cjs');

const { apply } = Reflect;

let unfinished = 0;

function asserted(testName, result) {
  const name = `${testName} > ${result.name}`;
  const status = result.skip ? 'skipped' : result.todo ? 'todo' : result.ok ? 'passed' : 'failed';
  report.test(status, name, 0);
  if (status !== 'failed') return;
  const details = report.describe(result.error);
  if (result.operator !== 'error') details.message = `${result.name} (${result.operator})`;
  if ('expected' in result) details.expected = report.show(result.expected);
  if ('actual' in result && 'expected' in result) details.actual = report.show(result.actual);
  report.failure(name, details);
}

function watch(test, depth, name) {
  unfinished++;
  test.once('prerun', () => report.enter(depth, `${test.name}`));
  test.on('result', (result) => typeof result === 'string' || asserted(name, result));
  test.on('test', (subtest) => watch(subtest, depth + 1, `${name} > ${subtest.name}`));
  test.once('end', () => {
    unfinished--;
    report.leave(depth);
  });
}

// Tape's exit handler explains these, if it is still there.
ending.end = () => {
  if (unfinished) report.failure('', { message: 'A test never ended.' }, 'consequence');
};

module.exports = (job) => {
  const tape = directoryOf('tape', path.dirname(job.files[0]));
  const { prototype } = require(path.join(tape, 'lib/results.js'));
  const { push } = prototype;
  // A later harness is made by a test, such as one of a reporter, and its failures are meant.
  let first;
  prototype.push = function (test) {
    if (this === (first ??= this)) watch(test, 0, `${test.name}`);
    return apply(push, this, arguments);
  };
  prototype.only = () => {};
  return job.files;
};
