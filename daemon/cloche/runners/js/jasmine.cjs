// Lists, runs or watches files through the project's own jasmine command, so that its options and
// its configuration apply.
'use strict';

const path = require('node:path');
const batch = require('./batch.cjs');
const ending = require('./ending.cjs');
const Reporter = require('./jasmine-reporter.cjs');
const { awaitDebugger, FOR_EVER_MS, given: asked, namePattern } = require('./options.cjs');
const packages = require('./packages.cjs');
const report = require('./report.cjs');
const turns = require('./turns.cjs');

const { around } = packages;

const MAJORS = { oldest: 4, newest: 7 };
const PARALLEL = /^--parallel=/;

const classIn = (directory, name) => require(path.join(directory, `lib/${name}.js`));

// Has the runner load these files one at a time, and tells the reporter what each declared.
// `crashed` hears of an error from loading one.
function takeRun(runner, reporter, { files, begin, crashed }) {
  const { env } = runner;
  around(runner, 'loadSpecs', async (load) => {
    for (const file of files()) {
      begin(file);
      runner.specFiles = [file];
      await load().catch((error) => crashed(error));
      reporter.declared(env.topSuite(), file);
    }
    turns.begin();
    // A helper may have removed the reporters, or set a filter of its own.
    env.addReporter(reporter);
    const { specFilter } = env.configuration();
    const pattern = asked.name && namePattern();
    const isWanted = (spec) => reporter.wants(spec) && (!pattern || pattern.test(spec.getFullName()));
    env.configure({ specFilter: (spec) => isWanted(spec) && specFilter(spec) });
  });
}

function list(runner, named, job) {
  if (named?.length) {
    Object.assign(runner, { specDir: '', specFiles: [] });
    runner.addMatchingSpecFiles(named);
  }
  if (job.arguments.some((word) => PARALLEL.test(word))) report.send('independent');
  // A helper that the specs' pattern matches too is loaded once, as a helper.
  report.found(runner.specFiles.map((file) => path.resolve(file)));
}

function run(runner, job) {
  const reporter = new Reporter(job.files, { takesTurns: true, mayBeEmpty: true });
  // A file that was done before a restart is loaded again, for its hooks and globals only.
  const begin = (file) => (job.files.includes(file) ? turns.load(file) : turns.begin(file));
  takeRun(runner, reporter, { files: () => job.living, begin, crashed: (error) => turns.abandon(report.describe(error)) });
  // Another file's failure keeps no test from running.
  around(runner, 'loadSpecs', (load) => load().then(() => runner.env.configure({ stopOnSpecFailure: false })));
  // The console reporter would print each failure again, with jasmine's frames.
  Object.assign(runner.reporter_ ?? runner.reporter ?? {}, { jasmineStarted() {}, specDone() {}, jasmineDone() {} });
  // Each failure is its own file's, and the exit code is everyone's.
  runner.exit = (code) => process.exit(reporter.isOver && (code === 2 || code === 3) ? 0 : code);
  ending.finished = () => reporter.isOver;
  ending.end = () => reporter.isOver || report.failure('', { message: 'The process ended before jasmine finished.' });
  packages.onThrow(runner, 'withinGlobalSetup_', (error) => report.failure('', report.describe(error)));
  if (asked.inspect_port) around(runner, 'loadHelpers', (load) => load().then(() => (runner.jasmine.DEFAULT_TIMEOUT_INTERVAL = FOR_EVER_MS)));
  awaitDebugger();
}

function start(job) {
  const directory = packages.directoryOf('jasmine');
  const unchecked = packages.whyUnchecked(directory, MAJORS);
  if (unchecked && !job.living) report.found([], unchecked);
  const { prototype } = classIn(directory, 'jasmine');
  const { execute, addMatchingSpecFiles } = prototype;
  // A search would make every directory an input.
  if (job.living) prototype.addMatchingSpecFiles = () => {};
  prototype.execute = function (named, filter) {
    // Any runner that a test makes is left alone.
    Object.assign(prototype, { execute, addMatchingSpecFiles });
    if (!job.living) return list(this, named, job);
    run(this, job);
    return this.execute([], filter);
  };
  return [packages.programOf('jasmine'), ...packages.withoutOptions(job.arguments, PARALLEL)];
}

function watchSerial(runner) {
  const reporter = new Reporter([], { takesTurns: true, mayBeEmpty: Boolean(asked.name) });
  function crashed(error) {
    report.failure('', report.describe(error));
    // The run has failed, and no other file is to blame.
    reporter.finish();
    throw error;
  }
  function begin(file) {
    reporter.expect(file);
    turns.begin(file);
  }
  takeRun(runner, reporter, { files: () => runner.specFiles, begin, crashed });
}

function watch({ program, nested }) {
  const directory = program && !nested && report.attempt(() => packages.nearMain('jasmine'));
  if (!directory || !packages.vouchFor(directory, MAJORS)) return;
  const isParallel = process.argv.some((word) => PARALLEL.test(word));
  const Parallel = isParallel && report.attempt(() => classIn(directory, 'parallel_runner'));
  const Serial = classIn(directory, 'jasmine');
  for (const { prototype } of [Serial, Parallel].filter(Boolean)) {
    const { execute } = prototype;
    prototype.execute = function (named, filter) {
      prototype.execute = execute;
      if (asked.bail) this.configureEnv({ ...this.envConfig_, stopOnSpecFailure: true });
      if (this instanceof Serial) watchSerial(this);
      else this.addReporter(new Reporter([], { takesTurns: false, mayBeEmpty: false }));
      // Its workers take a filter only as text.
      return this.execute(named, asked.name && !(this instanceof Serial) ? namePattern(filter).source : filter);
    };
  }
}

module.exports = Object.assign(batch(start, { shared: true }), { watch });
