// Reports tape files. As in tape's own summary, each assertion counts as a test.
// Under tape's own command the arguments are `--command`, and each `--require=` and `--import=`.
'use strict';

const Module = require('node:module');
const path = require('node:path');
const { fileURLToPath, pathToFileURL } = require('node:url');
const claim = require('./claim.cjs');
const ending = require('./ending.cjs');
const { directoryOf } = require('./packages.cjs');
const report = require('./report.cjs');
const turns = require('./turns.cjs');

const RESULTS = /[\\/]tape[\\/]lib[\\/]results\.js$/;
const NOT_THE_PROJECTS = /^node:|[\\/]node_modules[\\/]/;

const { apply } = Reflect;
const { setImmediate } = globalThis;

// This counts the tests that have not ended, for each file that is not done.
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

function follow(test, file, depth, name) {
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
  test.on('test', (subtest) => follow(subtest, file, depth + 1, `${name} > ${subtest.name}`));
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

async function load(file) {
  try {
    require(file);
  } catch (error) {
    if (!/^ERR_REQUIRE_(ESM|ASYNC_MODULE)$/.test(error?.code)) throw error;
    await import(pathToFileURL(file).href);
  }
}

// As under tape's own command, no test starts before the last file has loaded.
async function loadAll(job, tape) {
  loading = true;
  tape.wait?.();
  for (const word of job.arguments) {
    const name = /^--(?:require|import)=(.+)/s.exec(word)?.[1];
    // The tests of a preload count for the first file.
    lastFile = job.files[0];
    if (name) await load(require.resolve(name, { paths: [process.cwd()] }));
  }
  for (const file of job.files) {
    turns.load((lastFile = file));
    count(file, 0);
    await load(file);
  }
  loading = false;
  turns.begin();
  tape.run?.();
}

// Follows the tests of the first harness. A later one is made by a test, such as one of a reporter,
// and its failures are meant.
function followHarness({ prototype }, fileOfTest, begin) {
  const { push, only } = prototype;
  let first, isFollowed;
  prototype.push = function (test) {
    if (!first) {
      first = this;
      isFollowed = begin();
      // `onFinish(() => process.exit())` is tape's way to end a suite that leaves handles open.
      if (isFollowed) this.prependListener('done', () => void (ending.finished = isIdle));
    }
    if (this === first && isFollowed) follow(test, fileOfTest(), 0, `${test.name}`);
    return apply(push, this, arguments);
  };
  prototype.only = function () {
    if (this !== first || !isFollowed) apply(only, this, arguments);
  };
}

function start(job) {
  const directory = directoryOf('tape', path.dirname(job.living[0]));
  function begin() {
    if (job.ahead) require('./ahead.cjs').park();
    return true;
  }
  followHarness(require(path.join(directory, 'lib/results.js')), () => lastFile, begin);
  ending.end = end;
  // A lone file is the main module, as under `node test.js`.
  if (job.files.length === 1 && !job.arguments.includes('--command')) {
    turns.load((lastFile = job.files[0]));
    count(lastFile, 0);
    return job.files;
  }
  const crashed = (error) => turns.abandon(report.describe(error));
  setImmediate(() => loadAll(job, require(directory)).catch(crashed));
  return process.argv.slice(1);
}

// In a whole command, only the stack tells which file declares a test.
function declaringFile() {
  const { prepareStackTrace } = Error;
  let names;
  try {
    Error.prepareStackTrace = (_, sites) => sites.map((site) => site.getFileName());
    names = new Error().stack;
  } finally {
    Error.prepareStackTrace = prepareStackTrace;
  }
  const isProjects = (name) => name && name !== __filename && !NOT_THE_PROJECTS.test(name);
  const name = [names].flat().find(isProjects) ?? process.argv[1];
  const file = name?.startsWith('file:') ? fileURLToPath(name) : name;
  // From here on, the file needs proof.
  turns.as(file, () => {});
  return file;
}

function beginProcess() {
  if (claim.isTaken()) return false;
  claim.take();
  ending.end = end;
  ending.prove = () => {};
  ending.watch();
  ending.followReplacedEmit();
  return true;
}

// Reports from inside a command that runs whole.
function watch({ nested }) {
  if (nested || claim.isTaken()) return;
  const prototype = /** @type {any} */ (Module.prototype);
  const { load: loadModule } = prototype;
  prototype.load = function (file) {
    const loaded = apply(loadModule, this, arguments);
    if (RESULTS.test(file)) followHarness(this.exports, declaringFile, beginProcess);
    return loaded;
  };
}

// Every Node process of a whole command loads this file, and none of those needs batch.cjs.
const startBatch = (job) => require('./batch.cjs')(start, { shared: true })(job);

module.exports = Object.assign(startBatch, { watch });

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/tape.cjs
