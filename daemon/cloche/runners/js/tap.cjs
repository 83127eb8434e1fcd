// Lists, runs or watches files through the project's own tap command, so that its options and its
// configuration apply. It was written anew for version 18, and so has two sets of hooks here.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const ending = require('./ending.cjs');
const { given: asked } = require('./options.cjs');
const packages = require('./packages.cjs');
const report = require('./report.cjs');
const follow = require('./tap-results.cjs');

const { around, directoryOf, importFrom, whenLoaded } = packages;

const MAJORS = { oldest: 15, newest: 21 };
const REWRITTEN = 18;
// These reporters only print or write the results.
const HARMLESS = /^(base|classic|dot|json|jsonstream|junit|list|markdown|min|silent|spec|specy|tap|terse|xunit)$/;

const unwatched = (given) => packages.withoutOptions(given, /^(-[nw]|--(watch|changed))$/);
const words = (given) => (asked.bail ? packages.withOptions(unwatched(given), ['--bail']) : unwatched(given));

// `isJudged` says whether coverage can fail the run.
function whyWhole(values, files, isJudged) {
  const reasons = {
    'its own check of coverage is held against the whole suite': isJudged,
    'its `before` or `after` script serves all files': values.before || values.after,
    'a reporter of its own sees all results, and could fail the run': values.reporter && !HARMLESS.test(values.reporter),
    'it runs the files that failed last time': values.save,
    'it reads TAP that no file prints': files.some((file) => /\.tap$|^-$|^\/dev\//i.test(file)),
  };
  return Object.keys(reasons).find((reason) => reasons[reason]) ?? '';
}

// The output is the tests' own, so the runner's copy of their TAP goes nowhere.
function silence() {
  process.stdout.write = (...given) => (given.find((each) => typeof each === 'function')?.(), true);
}

const modern = {
  async load(directory) {
    const runner = directoryOf('@tapjs/run', directory);
    const { args, config } = await importFrom(runner, 'dist/esm/main-config.js');
    const { Spawn } = await importFrom(directoryOf('@tapjs/core', runner), 'dist/esm/index.js');
    return { runner, args, config, Spawn };
  },

  async list(directory) {
    const { runner, args, config } = await modern.load(directory);
    const { list } = await importFrom(runner, 'dist/esm/list.js');
    const files = await list(args, config, true);
    const hasThresholds = ['statements', 'branches', 'functions', 'lines'].some((name) => config.get(name) !== 0);
    const mayFallShort = hasThresholds && !config.get('disable-coverage') && !config.get('allow-incomplete-coverage');
    const why = whyWhole(config.values, files, mayFallShort || !config.get('allow-empty-coverage'));
    report.found(files.map((file) => path.resolve(config.projectRoot, file)), why);
  },

  async run(directory, file) {
    const { runner, args, config, Spawn } = await modern.load(directory);
    args.splice(0, Infinity, file);
    Object.assign(config.values, { 'disable-coverage': true, 'allow-empty-coverage': true, reporter: 'tap', changed: false, save: '' });
    process.env.TAP_BAIL = '0';
    follow(Spawn, true);
    silence();
    await importFrom(runner, 'dist/esm/index.js');
  },

  async watch(directory) {
    const { config, Spawn } = await modern.load(directory);
    follow(Spawn, false);
    if (!asked.measure || config.get('disable-coverage')) return;
    // Tap takes V8's counts for itself, so only its own report means anything.
    config.values['coverage-report'] = [...(config.get('coverage-report') ?? ['text']), 'lcovonly'];
    const lcov = path.join(config.projectRoot, '.tap/report/lcov.info');
    const spool = new (require('./spool.cjs'))(asked.measure);
    const keep = () => require('./v8-coverage.cjs').keepLcov(spool, spool.readLcov(lcov, config.projectRoot));
    process.on('exit', () => report.attempt(keep));
  },
};

// Holds options at these values while tap reads its configuration. Gives the values that it meant.
function pin(options, values) {
  const own = { ...options };
  for (const [name, value] of Object.entries(values)) {
    Object.defineProperty(options, name, { get: () => value, set: (meant) => void (own[name] = meant) });
  }
  return own;
}

const classic = {
  onOptions: (take) => whenLoaded(/\/tap\/bin\/jack\.js$/, (jack) => (main) => jack((options) => (take(options), main(options)))),
  onSpawn: (take) => whenLoaded(/\/libtap\/lib\/spawn\.js$/, (Spawn) => (take(Spawn), Spawn)),
  alone: { coverage: false, 'check-coverage': false, 'coverage-report': false, changed: false, watch: false, save: null, reporter: 'tap' },

  list() {
    const files = [];
    let own;
    classic.onOptions((options) => (own = pin(options, { ...classic.alone, before: null, after: null })));
    whenLoaded(/\/libtap\/lib\/test\.js$/, (Test) => {
      Test.prototype.spawn = (_program, _words, _options, file) => void files.push(path.resolve(file));
      around(Test.prototype, 'end', (end) => {
        // A file that is missing becomes a failed test.
        if (files.length) report.found(files, whyWhole(own, files, own.coverage && own['check-coverage']));
        return end();
      });
      around(Test.prototype, 'test', () => report.found([], 'one of its files is missing'));
      return Test;
    });
  },

  run(file) {
    classic.onOptions((options) => {
      pin(options, { ...classic.alone, bail: false });
      options._.splice(0, Infinity, path.relative('.', file).replace(/[*?[\]{}()!+@]/g, '\\$&'));
    });
    classic.onSpawn((Spawn) => follow(Spawn, true));
    silence();
  },
};

function start(job) {
  ending.watch();
  const directory = directoryOf('tap');
  const [file] = job.files;
  const unchecked = packages.whyUnchecked(directory, MAJORS);
  if (unchecked && !file) report.found([], unchecked);
  const argv = [packages.programOf('tap'), ...unwatched(job.arguments)];
  if (packages.majorIn(directory) < REWRITTEN) {
    if (file) classic.run(file);
    else classic.list();
    return argv;
  }
  setImmediate(() => {
    process.argv.splice(1, Infinity, ...argv);
    return file ? modern.run(directory, file) : modern.list(directory);
  });
  return process.argv.slice(1);
}

function watch({ program, nested }) {
  // Before version 18 it starts itself again under nyc. What a test starts has the variable.
  if (!program || (nested && 'TAP_CHILD_ID' in process.env)) return;
  const directory = report.attempt(() => packages.nearMain('tap'));
  if (!directory || !fs.realpathSync(process.argv[1]).startsWith(directory + path.sep)) return;
  if (!packages.vouchFor(directory, MAJORS)) return;
  if (packages.majorIn(directory) < REWRITTEN) classic.onSpawn((Spawn) => follow(Spawn, false));
  else if (!nested) modern.watch(directory).catch(() => report.send('unchecked'));
}

module.exports = Object.assign(start, { watch, words });
