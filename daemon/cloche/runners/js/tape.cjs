// Reports tape files. As in tape's own summary, each assertion counts as a test.
'use strict';

const path = require('node:path');
const { pathToFileURL } = require('node:url');
const batch = require('./batch.cjs');
const ending = require('./ending.cjs');
const { directoryOf } = require('./packages.cjs');
const report = require('./report.cjs');
const turns = require('./turns.cjs');

const { apply } = Reflect;
const { setImmediate } = globalThis;

// For each file that is not done, how many of its tests have not ended.
const unfinished = new Map();
let loading = false;
let lastFile;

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

const count = (file, change) => unfinished.set(file, (unfinished.get(file) ?? 0) + change);
const isIdle = () => !loading && ![...unfinished.values()].some(Boolean);

function finishOthers(running) {
  for (const [file, tests] of unfinished) {
    if (!tests && file !== running && unfinished.delete(file)) turns.done(file);
  }
}

function watch(test, file, depth, name) {
  count(file, 1);
  test.once('prerun', () => {
    if (!loading) finishOthers(file);
    turns.begin((lastFile = file));
    report.enter(depth, `${test.name}`);
  });
  test.on('result', (result) => {
    // At an early end, tape fails the tests that had no turn. Those run after the restart.
    const waited = process._exiting && turns.current && turns.current !== file;
    if (typeof result !== 'string' && !waited) turns.as(file, () => asserted(name, result));
  });
  test.on('test', (subtest) => watch(subtest, file, depth + 1, `${name} > ${subtest.name}`));
  test.once('end', () => {
    count(file, -1);
    report.leave(depth);
    if (!depth && !unfinished.get(file)) setImmediate(rest);
  });
}

// What happens after the last test may come from any file.
function rest() {
  if (isIdle()) turns.begin();
}

function end() {
  if (isIdle()) {
    finishOthers();
    return turns.begin();
  }
  // Tape's exit handler explains a test, if it is still there.
  if (loading) report.failure('', { message: 'A top-level await never settled.' });
  else report.failure('', { message: 'A test never ended.' }, 'consequence');
}

// As tape's own command does: no test starts before the last file has loaded.
async function loadAll(files, tape) {
  loading = true;
  tape.wait?.();
  for (const file of files) {
    turns.load((lastFile = file));
    count(file, 0);
    try {
      require(file);
    } catch (error) {
      if (!/^ERR_REQUIRE_(ESM|ASYNC_MODULE)$/.test(error?.code)) throw error;
      await import(pathToFileURL(file).href);
    }
  }
  loading = false;
  turns.begin();
  tape.run?.();
}

function start(job) {
  const directory = directoryOf('tape', path.dirname(job.living[0]));
  const { prototype } = require(path.join(directory, 'lib/results.js'));
  const { push } = prototype;
  // A later harness is made by a test, such as one of a reporter, and its failures are meant.
  let first;
  prototype.push = function (test) {
    if (this === (first ??= this)) watch(test, lastFile, 0, `${test.name}`);
    return apply(push, this, arguments);
  };
  prototype.only = () => {};
  ending.end = end;
  // A lone file is the main module, as under `node test.js`.
  if (job.files.length === 1) {
    turns.load((lastFile = job.files[0]));
    count(lastFile, 0);
    return job.files;
  }
  const crashed = (error) => turns.abandon(report.describe(error));
  setImmediate(() => loadAll(job.files, require(directory)).catch(crashed));
  return process.argv.slice(1);
}

module.exports = batch(start, { shared: true });
