// Lists, runs or watches files through the project's own ava command, so that its options and its
// configuration apply.
'use strict';

const path = require('node:path');
const { parseArgs } = require('node:util');
const follow = require('./ava-results.cjs');
const ending = require('./ending.cjs');
const { given: asked, namePattern } = require('./options.cjs');
const packages = require('./packages.cjs');
const report = require('./report.cjs');

const { around, importFrom } = packages;

const MAJORS = { oldest: 4, newest: 8 };
// From this version a worker awaits the function that a module of `require` exports.
const FILTERS_FROM = 6;

const words = (given) => packages.withoutOptions(given, /^(-w|--watch(=.*)?)$/);

// Calls `prepare(api, selection)` when the configuration is resolved, and runs what that gives.
async function beforeRun(directory, prepare) {
  // Ava reads this once, as it loads. Only under CI does a missing snapshot fail.
  const { AVA_FORCE_CI: own } = process.env;
  process.env.AVA_FORCE_CI = asked.update_snapshots ? 'not-ci' : 'ci';
  const { default: Api } = await importFrom(directory, 'lib/api.js');
  if (own === undefined) delete process.env.AVA_FORCE_CI;
  else process.env.AVA_FORCE_CI = own;
  around(Api.prototype, 'run', async function (run, selection) {
    this.options.parallelRuns = null;
    return run((await prepare(this, selection)) ?? selection);
  });
}

function onPlan(api, take) {
  around(api, 'emit', (emit, name, plan) => {
    if (name === 'run') take(plan);
    return emit(name, plan);
  });
}

async function whyWhole(directory, { filter = [] }) {
  const { values } = parseArgs({ strict: false, options: { config: { type: 'string' } } });
  const { loadConfig } = await importFrom(directory, 'lib/load-config.js');
  const loaded = await loadConfig({ configFile: values.config });
  const config = loaded.config ?? loaded;
  const reasons = {
    'a plugin or an observer of its own sees all results, and could fail the run': config.plugins || config.observeRun,
    'it compiles the whole program first': config.typescript?.compile,
    'it puts its files in an order of its own': config.sortTestFiles,
    'it chooses tests by line': filter.some((each) => each.lineNumbers?.length),
  };
  return Object.keys(reasons).find((reason) => reasons[reason]) ?? '';
}

// Adds what split and whole runs have in common.
function observe(api, directory, isAlone) {
  const { options } = api;
  const isFiltered = options.match.length > 0 || Boolean(asked.name);
  // Once titles are matched, `.only` selects nothing.
  if (!options.match.length) options.match = ['*'];
  options.updateSnapshots = Boolean(asked.update_snapshots);
  if (asked.name) {
    if (packages.majorIn(directory) < FILTERS_FROM) throw new Error(`--name needs ava ${FILTERS_FROM} or later.`);
    options.require.unshift([path.join(__dirname, 'ava-names.cjs'), directory, namePattern().source]);
  }
  onPlan(api, ({ status }) => follow(status, { isAlone, isFiltered }));
}

// The output is the tests' own. The command loads these later, once it has read its configuration.
function silenceReporters(directory) {
  const silence = ({ default: Reporter }) => Object.assign(Reporter.prototype, { startRun() {}, endRun() {} });
  for (const name of ['default', 'tap']) importFrom(directory, `lib/reporters/${name}.js`).then(silence, () => {});
}

function run(api, directory, [file]) {
  observe(api, directory, true);
  // A search would make every directory an input of this file.
  Object.assign(api.options, { failFast: false, globs: { ...api.options.globs, filePatterns: [] } });
  return { files: [file] };
}

function start(job) {
  ending.watch();
  const directory = packages.directoryOf('ava');
  const unchecked = packages.whyUnchecked(directory, MAJORS);
  if (unchecked && !job.files.length) report.found([], unchecked);
  async function list(api, selection) {
    const why = await whyWhole(directory, selection);
    onPlan(api, ({ files }) => report.found(files, why));
  }
  if (job.files.length) silenceReporters(directory);
  beforeRun(directory, job.files.length ? (api) => run(api, directory, job.files) : list);
  return [packages.programOf('ava'), ...words(job.arguments)];
}

function watch({ program, nested }) {
  const directory = program && !nested && report.attempt(() => packages.nearMain('ava'));
  if (!directory || !packages.vouchFor(directory, MAJORS)) return;
  beforeRun(directory, (api) => {
    // Under CI it would run only two files at once.
    api.options.concurrency ||= require('node:os').availableParallelism();
    if (asked.bail) api.options.failFast = true;
    observe(api, directory, false);
  });
}

module.exports = Object.assign(start, { watch, words });
