// Lists, runs or watches files through the project's own vitest command, so that its options and
// its configuration apply.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { takeFiles } = require('./ahead.cjs');
const batch = require('./batch.cjs');
const ending = require('./ending.cjs');
const { forVitest, given: asked } = require('./options.cjs');
const notes = require('./notes.cjs');
const packages = require('./packages.cjs');
const report = require('./report.cjs');
const { withoutWriting } = require('./snapshots.cjs');
const runAhead = require('./vitest-ahead.cjs');
const caches = require('./vitest-caches.cjs');
const { hasten } = require('./vitest-forks.cjs');
const inputs = require('./vitest-inputs.cjs');
const { Reporter, fileOf } = require('./vitest-reporter.cjs');

const { around } = packages;

const MAJORS = { oldest: 1, newest: 5 };
// These cannot be split, but report as version 1 does.
const COUNTABLE = /^0\.3\d\./;
const SETUP = path.join(__dirname, 'vitest-setup.mjs');
const POOLS = ['forks', 'threads', 'vmForks', 'vmThreads'];
// These reporters only print or write the results.
const HARMLESS = new Set([
  'agent', 'basic', 'blob', 'default', 'dot', 'github-actions', 'hanging-process', 'html',
  'json', 'junit', 'minimal', 'tap', 'tap-flat', 'tree', 'verbose', 'vitest-sonar-reporter',
]);
const DROPPED = /^(-w|--(watch|ui|open|changed))(=|$)/;
const SEQUENCERS = ['BaseSequencer', 'RandomSequencer'];

// Drops the options that watch or that select by Git.
function words(given) {
  const end = given.includes('--') ? given.indexOf('--') : given.length;
  const kept = given.slice(0, end).filter((word, index) => {
    const option = given[index - 1];
    const isValue = option === '--changed' ? !word.startsWith('-') : /^(true|false)$/.test(word);
    return !DROPPED.test(isValue ? option : word);
  });
  if (['watch', 'dev'].includes(kept[0])) kept[0] = 'run';
  // The configuration can ask to watch too.
  return [...kept, ...(kept.includes('--run') ? [] : ['--run']), ...given.slice(end)];
}

// Versions 1 and 2 export the class nowhere, but its constructor begins by assigning `mode`. The
// trap is gone before any of the project's code loads.
function trapClass(found) {
  Object.defineProperty(Object.prototype, 'mode', {
    configurable: true,
    set(value) {
      Object.defineProperty(this, 'mode', packages.plainProperty(value));
      if (this.constructor?.name !== 'Vitest') return;
      Reflect.deleteProperty(Object.prototype, 'mode');
      found(this.constructor);
    },
  });
}

// The command loads the same module, and reads its configuration before it starts a run.
async function importClass(directory) {
  const entry = path.join(directory, 'dist/node.js');
  const chunk = /\.\/chunks\/cli-api[^'"]+/.exec(fs.readFileSync(entry, 'utf8'))[0];
  const exported = await import(new URL(chunk, pathToFileURL(entry)).href);
  return Object.values(exported).find((value) => value?.name === 'Vitest');
}

// Awaits `prepare(vitest, filters)` when the configuration is resolved, and nothing has run yet.
async function beforeStart(directory, prepare) {
  function hook({ prototype }) {
    around(prototype, 'start', async function (start, filters) {
      for (const config of configsOf(this)) {
        if (config.changed) Object.assign(config, { changed: false, related: undefined });
      }
      await prepare(this, filters);
      return start(filters);
    });
  }
  if (packages.majorIn(directory) < 3) trapClass(hook);
  else hook(await importClass(directory));
}

const measuring = () => require('./vitest-measure.cjs');
const configsOf = (vitest) => [vitest, ...vitest.projects].map(({ config }) => config);
const isHarmless = (reporter) => HARMLESS.has([reporter].flat()[0]);
const isInNode = (config) => POOLS.includes(config.pool) && !config.browser?.enabled;

// Gives the object that searches for test files, and the name of its method.
function searchOf(vitest) {
  const owner = vitest.specifications ?? vitest;
  const names = ['globTestSpecifications', 'globTestFiles'];
  return [owner, names.find((name) => owner[name])];
}

function sharesWorkers({ pool, poolOptions, isolate }) {
  // These give each file a context of its own, whatever `isolate` says.
  if (pool.startsWith('vm')) return false;
  const options = poolOptions?.[pool] ?? {};
  return (options.isolate ?? isolate) === false || options.singleFork || options.singleThread;
}

function whyWhole(vitest, filters) {
  const { coverage, reporters, sequence, shard } = vitest.config;
  const projects = vitest.projects.map(({ config }) => config);
  const reasons = {
    'its own coverage provider could fail the run': coverage.enabled && coverage.provider === 'custom',
    'a reporter of its own sees all results, and could fail the run': !reporters.every(isHarmless),
    'it runs tests in a browser, or in a pool of its own': !projects.every(isInNode),
    'its files are not isolated from each other': projects.some(sharesWorkers),
    'it checks the types of the whole program': projects.some((each) => each.typecheck?.enabled),
    'it puts its files in an order of its own':
      !SEQUENCERS.includes(sequence.sequencer.name) ||
      new Set(projects.map((each) => each.sequence.groupOrder ?? 0)).size > 1,
    'it chooses tests by shard or by line': shard || filters.some((each) => /:\d+$/.test(each)),
    // The planner can hold these itself, and so must hear of any other reason first.
    'its coverage thresholds are held against the whole suite': coverage.enabled && coverage.thresholds,
  };
  return Object.keys(reasons).find((reason) => reasons[reason]) ?? '';
}

async function list(vitest, filters) {
  const [owner, name] = searchOf(vitest);
  const files = (await owner[name](filters)).map(fileOf);
  report.found([...new Set(files)], whyWhole(vitest, filters));
}

function addSetUp({ config, vite, server }, file) {
  config.setupFiles = [file, ...config.setupFiles];
  // Under jsdom and happy-dom, Vite serves no other files.
  (vite ?? server).config.server.fs.allow.push(file);
}

// Pools of different kinds run side by side.
function takesTurns(vitest) {
  const projects = vitest.projects.map(({ config }) => config);
  const isAlone = (each) => isInNode(each) && !sharesWorkers(each) && !each.typecheck?.enabled;
  return projects.every((each) => isAlone(each) && each.pool === projects[0].pool && !each.poolMatchGlobs?.length);
}

function unfocus(project) {
  const { config } = project;
  // Where the project forbids `.only`, or it cannot be undone, it fails its file.
  if (config.allowOnly && isInNode(config)) addSetUp(project, SETUP);
  config.allowOnly = false;
}

// Adds what split and whole runs have in common, and returns the reporter.
function observe(vitest) {
  const reporter = new Reporter(vitest);
  vitest.reporters.push(reporter);
  const ofProjects = configsOf(vitest).map((config) => config.snapshotOptions);
  for (const options of [vitest.snapshot.options, ...ofProjects]) {
    options.updateSnapshot = withoutWriting(options.updateSnapshot);
  }
  vitest.projects.forEach(unfocus);
  forVitest(configsOf(vitest));
  // A checkout may hold vitest's cache of modules, whose keys leave out what a plugin read.
  const modules = vitest._fsCache ?? vitest.cache?._modules ?? {};
  Object.assign(modules, { getCacheRoot: () => null, generateCachePath: () => null });
  // Parsing ahead would leave out files, for another's `.only`, with no report of them.
  if (vitest.config.experimental?.preParse) vitest.config.experimental.preParse = false;
  around(vitest, 'runFiles', (runFiles, specifications, ...rest) => {
    reporter.expect(specifications);
    return runFiles(specifications, ...rest);
  });
  // Some versions only print a teardown's error.
  const root = vitest.coreWorkspaceProject;
  for (const project of new Set([...vitest.projects, root ?? vitest.projects[0]])) {
    const name = project._teardownGlobalSetup ? '_teardownGlobalSetup' : 'teardownGlobalSetup';
    packages.onThrow(project, name, (error) => reporter.fail('', error));
  }
  return reporter;
}

// Stands in for the default reporter, whose `onConsoleLog` can hide a log or throw at it.
function printLog({ config, state }, { content, type, taskId }) {
  const task = state.idMap.get(taskId);
  const entity = task && state.getReportedEntity?.(task);
  if (config.silent || config.onConsoleLog?.(content, type, entity) !== false) {
    report.print(content);
  }
}

function leave() {
  ending.finished = () => true;
  process.exit();
}

async function run(vitest, job) {
  if (takesTurns(vitest)) await hasten(vitest, job);
  takeFiles(job);
  const { files } = job;
  vitest.reporters = vitest.reporters.filter((_, at) => !isHarmless(vitest.config.reporters[at]));
  vitest.reporters.push({ onUserConsoleLog: (log) => printLog(vitest, log) });
  const reporter = observe(vitest);
  for (const config of configsOf(vitest)) {
    // Cloche decides how many files run at once, and which.
    Object.assign(config, { minWorkers: 1, maxWorkers: 1, bail: 0, shard: undefined });
    for (const options of Object.values(config.poolOptions ?? {})) {
      for (const name of ['minForks', 'maxForks', 'minThreads', 'maxThreads']) delete options[name];
    }
    // A threshold would be held against a part of the suite.
    config.coverage.enabled = false;
  }
  if (takesTurns(vitest)) {
    inputs.follow(vitest, files, addSetUp);
    caches.use(vitest, job);
  }
  runAhead(vitest, job, addSetUp);
  if (asked.measure) measuring().follow(vitest, files, addSetUp);
  // Vitest's own filters match parts of names, so the choice is made after its search.
  around(...searchOf(vitest), async (search) => {
    notes.searching();
    const chosen = (await search([])).filter((each) => files.includes(fileOf(each)));
    notes.forAll();
    return chosen.length ? chosen : leave();
  });
  around(vitest, 'runFiles', async (runFiles, ...given) => {
    const result = await runFiles(...given);
    // Each failure is its own file's, and the exit code is everyone's.
    if (reporter.blamed) process.exitCode = undefined;
    ending.finished = () => true;
    return result;
  });
}

function start(job) {
  const directory = packages.directoryOf('vitest');
  const unchecked = packages.whyUnchecked(directory, MAJORS);
  if (unchecked && !job.files.length) report.found([], unchecked);
  const work = job.sealing ? caches.seal : job.files.length ? run : asked.measure && measuring().makeReport;
  beforeStart(directory, work ? (vitest) => work(vitest, job) : list);
  const own = words(job.arguments);
  return [packages.programOf('vitest'), ...(asked.measure ? measuring().words(own) : own)];
}

function watch({ program, nested }) {
  const directory = program && !nested && report.attempt(() => packages.nearMain('vitest'));
  if (!directory) return;
  if (!packages.vouchFor(directory, MAJORS) && !COUNTABLE.test(packages.manifestIn(directory).version)) return;
  // If the class is not where it was, the exit code decides.
  beforeStart(directory, (vitest) => {
    observe(vitest);
    if (asked.measure) measuring().watch(vitest);
  }).catch(() => {});
}

module.exports = Object.assign(batch(start), { watch, words });
