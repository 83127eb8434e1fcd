// Lists, runs or watches files through the project's own jest command, so that its options and its
// configuration apply.
'use strict';

const path = require('node:path');
const batch = require('./batch.cjs');
const ending = require('./ending.cjs');
const runAhead = require('./jest-ahead.cjs');
const caches = require('./jest-caches.cjs');
const crawlByName = require('./jest-haste.cjs');
const inputs = require('./jest-inputs.cjs');
const Reporter = require('./jest-reporter.cjs');
const { forJest, given: asked } = require('./options.cjs');
const notes = require('./notes.cjs');
const { around, directoryOf, extended, programOf, vouchFor, whenLoaded, whyUnchecked } = require('./packages.cjs');
const report = require('./report.cjs');
const { withoutWriting } = require('./snapshots.cjs');

const MAJORS = { oldest: 27, newest: 30 };
const REPORTER = require.resolve('./jest-reporter.cjs');
const CORE = /\/@jest\/core\/build\/(index|jest)\.js$/;
const CONFIG = /\/jest-config\/build\/index\.js$/;
const CIRCUS = /\/jest-circus\/(build\/)?runner\.js$/;
const WORKER = /[/\\]jest-worker[/\\]build[/\\](workers[/\\])?processChild\.js$/;
// These reporters and processors only print or write the results.
const BUILT_IN = new Set(['default', 'summary', 'agent', 'github-actions']);
const HARMLESS =
  /[/\\]node_modules[/\\]jest-(junit|sonar|(sonar|html|silent|simple-dot|spec|tap)-reporters?)[/\\]/;
const UNWATCHED = { watch: false, watchAll: false };
const NOT_BY_GIT = {
  onlyChanged: false,
  lastCommit: false,
  changedFilesWithAncestor: false,
  changedSince: undefined,
};
// Up to this many files, jest does without workers if they were quick the last time.
const FEW_FILES = 20;
const LATE_FAILURE =
  'The exit code was set outside any test: by a global set-up or teardown, or by jest for a log ' +
  'or an import after a file had ended. The output has the cause.';
const STANDARD_STREAMS = ['PipeWrap', 'TTYWrap'];
// Any addon but those of jest and its transformers may crash as Node takes itself apart.
const FOREIGN_ADDON = /^(?!.*\/node_modules\/@(unrs|swc)\/).*\.node$/;
const LINGER_MS = 1000;
const LINGER_WITH_ONE_WORKER_MS = 5000;

const measuring = () => require('./jest-measure.cjs');
const isHarmless = (name) => BUILT_IN.has(name) || HARMLESS.test(name);
// Before version 28, a reporter without options is a bare name.
const withOptions = (reporter) => (Array.isArray(reporter) ? reporter : [reporter, {}]);
const reportersOf = (config) => (config.reporters ?? ['default']).map(withOptions);

function unfocus(options) {
  whenLoaded(CIRCUS, (adapter, file) => {
    const directory = file.replace(/([/\\]build)?[/\\]runner\.js$/, '');
    if (whyUnchecked(directory, MAJORS)) return adapter;
    return Reporter.wrapCircus(adapter.default ?? adapter, options);
  });
}

// `configure` gives its changes to the global configuration, `choose` the tests that one project
// runs, and `finish` is told the results. A version that `accepts` rejects only stops watching.
function hook({ configure, choose = undefined, finish = undefined, accepts = undefined }) {
  let running = false;
  whenLoaded(CONFIG, (config) => {
    async function readConfigs(...given) {
      const read = await config.readConfigs(...given);
      if (!running) return read;
      const own = read.globalConfig;
      const updateSnapshot = withoutWriting(own.updateSnapshot);
      const always = { ...UNWATCHED, ...NOT_BY_GIT, watchman: false, updateSnapshot, ...forJest(own) };
      return { ...read, globalConfig: Object.freeze({ ...own, ...always, ...configure(own, given[0]) }) };
    }
    return extended(config, { readConfigs });
  });
  whenLoaded(CORE, (core, file) => {
    around(core.SearchSource?.prototype ?? {}, 'getTestPaths', async function (search, ...given) {
      const found = await search(...given);
      const tests = choose?.(found.tests, this) ?? found.tests;
      Reporter.expect(tests);
      return { ...found, tests };
    });
    async function runCLI(argv, projects) {
      running = accepts?.(path.dirname(path.dirname(file))) ?? true;
      const outcome = await core.runCLI({ ...argv, ...UNWATCHED, ...NOT_BY_GIT }, projects);
      running = false;
      await finish?.(outcome.results);
      return outcome;
    }
    return extended(core, { runCLI });
  });
}

function whyWhole(config) {
  const judges = [...reportersOf(config).map(([name]) => name), config.testResultsProcessor];
  const judge = judges.find((name) => name && !isHarmless(name));
  if (judge) return `${path.relative('.', judge)} sees all results, and could fail the run`;
  const ordered = !/[/\\]@jest[/\\]test-sequencer[/\\]/.test(config.testSequencer);
  if (ordered) return 'its own `testSequencer` puts the files in order';
  // The planner can hold these itself, and so must hear of any other reason first.
  const thresholds = Object.values(config.coverageThreshold ?? {}).flatMap(Object.values);
  return config.collectCoverage && thresholds.some(Boolean) ? 'its coverage thresholds are held against the whole suite' : '';
}

function list() {
  const unchecked = whyUnchecked(directoryOf('jest'), MAJORS);
  if (unchecked) report.found([], unchecked);
  hook({
    configure(own) {
      if (!own.findRelatedTests) crawlByName([]);
      around(console, 'log', (log, ...values) => {
        const files = report.attempt(() => JSON.parse(values[0]));
        return Array.isArray(files) ? report.found(files, whyWhole(own)) : log(...values);
      });
      return { listTests: true, json: true, outputFile: undefined };
    },
  });
}

// Jest lists the tests, which has it find the projects that have any.
function reportCoverage() {
  let own;
  const contexts = new Set();
  const { log } = console;
  hook({
    configure(config) {
      own = config;
      if (!own.findRelatedTests) crawlByName([]);
      console.log = () => {};
      return { listTests: true, json: true, outputFile: undefined };
    },
    choose(tests) {
      for (const { context } of tests) contexts.add(context);
    },
    finish() {
      console.log = log;
      return measuring().report(own, contexts);
    },
  });
}

// What tests leave behind (errors, logs, handles) counts only where jest runs them in its own
// process. This tells whether the project's command does: "always", "sometimes" or "never".
function howOftenInBand(config, fileCount) {
  if (config.runInBand || config.detectOpenHandles) return 'always';
  if (config.workerIdleMemoryLimit) return 'never';
  if (fileCount <= 1) return 'always';
  return config.maxWorkers <= 1 || fileCount <= FEW_FILES ? 'sometimes' : 'never';
}

// Once jest's one listener has set the exit code, the rest of a natural end is not worth the wait.
function foretellExit() {
  // signal-exit replaces `emit`, and runs its own handlers after all listeners.
  if (process.emit !== Object.getPrototypeOf(process).emit) return;
  if (process.listenerCount('exit') > 1 || Object.keys(require.cache).some((file) => FOREIGN_ADDON.test(file))) return;
  report.send('left', +(process.exitCode ?? 0));
}

function linger(inBand, config, job) {
  const leave = () => process.exit();
  // Jest does not ask how its workers end, either.
  if (inBand === 'never') return ending.leave();
  process.once('beforeExit', () => process.once('exit', foretellExit));
  if (inBand === 'sometimes') {
    return setTimeout(leave, config.maxWorkers > 1 ? LINGER_MS : LINGER_WITH_ONE_WORKER_MS).unref();
  }
  if (!job.timeout_ms) return;
  const message = 'Jest did not exit: a test left a handle open. Close it, or pass `--forceExit`.';
  setTimeout(() => {
    report.failure('', { message });
    leave();
  }, job.timeout_ms).unref();
}

function run(job) {
  let own;
  const suite = [];
  // Something that a test left behind may fail a suite with fewer files.
  const needSuite = () => suite.forEach(notes.exists);
  function forgivesLateLogs() {
    if (process.exitCode) needSuite();
    return howOftenInBand(own, suite.length) === 'never';
  }
  inputs.follow();
  around(ending, 'prove', (prove, code) => {
    if (code) report.failure('', { message: LATE_FAILURE });
    if (process.getActiveResourcesInfo().some((kind) => !STANDARD_STREAMS.includes(kind))) needSuite();
    prove(code);
  });
  unfocus({ silent: false });
  runAhead(job);
  hook({
    configure(config, argv) {
      own = { ...config, runInBand: argv.runInBand };
      if (!own.findRelatedTests) crawlByName(job.files);
      const { testResultsProcessor: processor } = own;
      const kept = reportersOf(own).filter(([name]) => !isHarmless(name));
      const reporters = [...kept, [REPORTER, { inputs, printsLogs: true, forgivesLateLogs }]];
      return {
        // Cloche decides how many files run at once.
        runInBand: true,
        maxWorkers: 1,
        workerIdleMemoryLimit: undefined,
        // These would judge, or cut short, a part of the suite.
        collectCoverage: false,
        shard: undefined,
        bail: 0,
        passWithNoTests: true,
        // Each failure is its own file's, and the exit code is everyone's.
        testFailureExitCode: 0,
        json: false,
        reporters,
        testResultsProcessor: processor && isHarmless(processor) ? undefined : processor,
        ...(asked.measure && measuring().forRun(reporters)),
      };
    },
    choose(tests, source) {
      for (const test of tests) suite.push(test.path);
      return source.findTestsByPaths(job.files).tests;
    },
    finish(results) {
      Reporter.explain(results);
      ending.finished = () => true;
      if (!own.forceExit) linger(howOftenInBand(own, suite.length), own, job);
    },
  });
}

function start(job) {
  if (job.files.length || job.sealing) caches.use(job);
  if (job.files.length) run(job);
  else if (asked.measure) reportCoverage();
  else if (!job.sealing) list();
  return [programOf('jest'), ...job.arguments];
}

function watch({ nested }) {
  if (nested && !WORKER.test(process.argv[1])) return;
  unfocus({ silent: nested });
  if (nested) return;
  hook({
    accepts: (directory) => vouchFor(directory, MAJORS),
    configure: (own) => ({ reporters: [...reportersOf(own), [REPORTER, {}]], ...(asked.measure && measuring().forWhole(own)) }),
  });
}

module.exports = Object.assign(batch(start), { watch });
