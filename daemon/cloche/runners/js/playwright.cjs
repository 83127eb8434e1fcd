// Lists, runs or watches files through the project's own `playwright test`, so that its options and
// its configuration apply.
'use strict';

const os = require('node:os');
const batch = require('./batch.cjs');
const browsers = require('./browsers.cjs');
const ending = require('./ending.cjs');
const { given: asked, namePattern } = require('./options.cjs');
const packages = require('./packages.cjs');
const Reporter = require('./playwright-reporter.cjs');
const report = require('./report.cjs');

const OLDEST_MINOR = 50;
// These reporters only print or write the results.
const HARMLESS = ['blob', 'dot', 'github', 'html', 'json', 'junit', 'line', 'list', 'null', 'perfetto'];
const DROPPED = /^--(ui|ui-host|ui-port|only-changed)(=|$)/;
const VALUED = /^--(ui-host|ui-port|only-changed)$/;
// What comes before a test's suites, in the title that Playwright matches.
const PROJECT_AND_FILE = /^.*?\.[cm]?[jt]sx? /;
// By default it has a worker for every two processors.
const MANY_PROCESSORS = 64;

// Drops the options that watch or that select by Git.
function words(given) {
  const isValue = (word, at) => VALUED.test(given[at - 1]) && !word.startsWith('-');
  return packages.withoutOptions(given.filter((word, at) => !isValue(word, at)), DROPPED);
}

function whyUnchecked(directory) {
  const { version } = packages.manifestIn(directory);
  const [major, minor] = version.split('.').map(Number);
  return major === 1 && minor >= OLDEST_MINOR ? '' : `Cloche knows Playwright 1 from 1.${OLDEST_MINOR}, and this is ${version}`;
}

// Playwright takes only a regular expression, which it asks through this method.
const matching = (test) => Object.assign(/(?!)/, { test });

// The projects that no other one needs. The others run in full, as under Playwright's own filters.
function leavesOf({ projects }) {
  const needed = projects.flatMap(({ dependencies, teardown }) => [...dependencies, teardown]);
  return projects.filter(({ name }) => !needed.includes(name));
}

// Each worker reads the configuration again, with these changes.
const overridesOf = (config) => Object.getOwnPropertySymbols(config).map((key) => config[key]?.configCLIOverrides).find(Boolean);

// A failure gets a screenshot and a trace, unless the project has its own say.
function recordings({ projects }) {
  const modeOf = ({ use }, name) => use[name]?.mode ?? use[name];
  const lacksTrace = (each) => !modeOf(each, 'trace') || (!each.retries && /retr(y|ies)$/.test(modeOf(each, 'trace')));
  return {
    ...(projects.every(lacksTrace) && { trace: 'retain-on-failure' }),
    ...(projects.every((each) => !modeOf(each, 'screenshot')) && { screenshot: 'only-on-failure' }),
    // A video takes Playwright's own build of ffmpeg.
    ...(browsers.standsIn() && { video: 'off' }),
  };
}

// Where the project forbids `.only`, or it cannot be undone, it fails the run.
function unfocus(config) {
  const file = Object.keys(require.cache).find((each) => /[\\/]playwright[\\/]lib[\\/]common[\\/](index|test)\.js$/.test(each));
  const { test, Suite = test?.Suite } = require.cache[file]?.exports ?? {};
  if (Suite && !config.forbidOnly) Object.defineProperty(Object.getPrototypeOf(Suite.prototype), '_only', { get: () => false, set() {} });
  config.forbidOnly = true;
}

// Adds what split and whole runs have in common.
function configure(config) {
  const overrides = overridesOf(config);
  // A snapshot that is written and thrown away can never fail a test.
  const snapshots = { updateSnapshots: asked.update_snapshots ? 'changed' : 'none', updateSourceMethod: 'overwrite' };
  Object.assign(config, snapshots);
  Object.assign(overrides, snapshots, { use: { ...overrides.use, ...recordings(config) } });
  unfocus(config);
  if (asked.bail) config.maxFailures = 1;
  if (!asked.name) return;
  const pattern = namePattern();
  const isOther = matching((title) => !pattern.test(title.replace(PROJECT_AND_FILE, '')));
  for (const project of leavesOf(config)) project.grepInvert = [project.grepInvert ?? [], isOther].flat();
}

function list(config, files, webServers) {
  const reasons = {
    'a reporter of its own sees all results, and could fail the run': !config.reporter.every(([name]) => HARMLESS.includes(name)),
    // A listing runs none, and so would miss the files whose tests come from it.
    'its global set-up may decide which tests there are': config.globalSetup,
    'some of its projects depend on others': leavesOf(config).length < config.projects.length,
    'it chooses tests by shard or by line': config.shard || process.argv.some((word) => /^[^-].*\.[cm]?[jt]sx?:\d+/.test(word)),
  };
  // Each sandbox would repeat a build or a global set-up, and one worker keeps the files in order.
  const builds = webServers.some(({ command }) => /\bbuild\b/.test(command));
  if (!(builds || config.globalSetup || config.globalTeardown || config.workers === 1)) report.send('independent');
  report.found(files, Object.keys(reasons).find((reason) => reasons[reason]));
}

function startListing() {
  // Then only a project that asks for one worker has one.
  const cpus = os.cpus();
  os.cpus = () => Array.from({ length: MANY_PROCESSORS }, () => cpus[0]);
  let config;
  Reporter.install({
    configure: (given) => (config = given),
    listed(files) {
      const internal = Object.getOwnPropertySymbols(config).map((key) => config[key]?.webServers).find(Boolean);
      list(config, files, internal ?? []);
    },
  });
  return ['--list'];
}

function startRun(job) {
  const isOther = matching((file) => !job.files.includes(file));
  Reporter.install({
    world: job.world,
    files: job.files,
    configure(config) {
      configure(config);
      Object.assign(config, { maxFailures: 0, shard: null });
      for (const project of leavesOf(config)) project.testIgnore = [project.testIgnore, isOther].flat();
    },
  });
  ending.finished = () => Reporter.isOver;
  return ['--reporter=null'];
}

function start(job) {
  const directory = packages.directoryOf('@playwright/test');
  const unchecked = whyUnchecked(directory);
  if (unchecked && !job.living) report.found([], unchecked);
  const added = job.living ? startRun(job) : startListing();
  const own = packages.withOptions(words(job.arguments), [...added, '--pass-with-no-tests']);
  return [packages.programOf('@playwright/test', 'playwright'), 'test', ...own];
}

function watch({ program, nested, world }) {
  const directory = program && !nested && report.attempt(() => packages.nearMain('playwright'));
  if (!directory) return;
  const isKnown = !whyUnchecked(directory);
  if (!isKnown) report.send('unchecked');
  Reporter.install({ world, configure: isKnown ? configure : () => {} });
}

module.exports = Object.assign(batch(start, { shared: true }), { watch, words });
