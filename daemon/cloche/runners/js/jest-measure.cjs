// Takes each file's coverage or used functions from jest, and gives the coverage back for a report.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { given } = require('./options.cjs');
const { around, whenLoaded } = require('./packages.cjs');
const report = require('./report.cjs');
const Spool = require('./spool.cjs');

const REPORTERS = /\/@jest\/reporters\/build\/index\.js$/;

const spool = new Spool(given.measure);
let functions;

// Only the counts differ between the test files that load a module.
function recordOf({ coverage = {}, v8Coverage }) {
  const counted = ({ s, f, b, ...places }) => ({ s, f, b, places: spool.shared(places) });
  function withCode({ result, codeTransformResult: made }) {
    const map = made?.sourceMapPath && report.attempt(() => fs.readFileSync(made.sourceMapPath, 'utf8'));
    return { result: { ...result, scriptId: '0' }, made: made && spool.shared({ ...made, sourceMapPath: null, map }) };
  }
  return { modules: Object.values(coverage).map((each) => counted(each.data ?? each)), v8: v8Coverage?.map(withCode) };
}

function resultOf({ modules, v8 }) {
  function withMap({ result, made }) {
    const sourceMapPath = made?.map && path.join(given.measure.directory, `${encodeURIComponent(result.url).slice(-200)}.map`);
    if (sourceMapPath) fs.writeFileSync(sourceMapPath, made.map);
    return { result, codeTransformResult: made && { ...made, sourceMapPath } };
  }
  const coverage = Object.fromEntries(modules.map(({ places, ...counts }) => [places.path, { ...places, ...counts }]));
  return { coverage, v8Coverage: v8?.map(withMap) };
}

// Jest loads this as a reporter of a split run.
class Reporter {
  onTestStart() {
    if (given.measure.functions) functions ??= new (require('./functions.cjs').Functions)(spool, { isShared: true });
  }

  onTestResult({ path: file }, result) {
    if (given.measure.coverage) spool.coverage(file, recordOf(result));
    else if (!given.measure.until) functions.send(file);
  }

  // Gives the changes to the global configuration of a split run.
  static forRun(reporters) {
    const collectCoverage = Boolean(given.measure.coverage);
    // Jest's own reporter would judge a part of the suite, and read the modules that it left out.
    whenLoaded(REPORTERS, silence);
    for (const [file, loaded] of Object.entries(require.cache)) if (REPORTERS.test(file)) silence(loaded.exports);
    return { collectCoverage, reporters: [...reporters, [__filename, {}]] };
  }

  // Gives the changes to that of a command which runs whole. Its own reports are written as ever.
  static forWhole(own) {
    const file = path.join(given.measure.directory, `${process.pid}.info`);
    const { keepLcov } = require('./v8-coverage.cjs');
    process.once('exit', () => keepLcov(spool, report.attempt(() => spool.readLcov(file, '.'))));
    const lcov = ['lcovonly', { file: path.relative(own.coverageDirectory, file) }];
    if (own.collectCoverage) return { coverageReporters: [...own.coverageReporters, lcov] };
    return { collectCoverage: true, coverageThreshold: undefined, coverageReporters: [lcov] };
  }

  // Has jest's own reporter add up the records, once jest has found the projects that have tests.
  static async report(own, contexts) {
    const { directory, report: { has_thresholds: holds } } = given.measure;
    const file = Object.keys(require.cache).find((each) => /\/@jest\/core\/build\//.test(each));
    const { CoverageReporter } = require('node:module').createRequire(file)('@jest/reporters');
    const changes = { collectCoverage: true, coverageReporters: ['lcovonly'], coverageDirectory: directory, maxWorkers: 1 };
    const reporter = new CoverageReporter({ ...own, ...changes, coverageThreshold: holds ? own.coverageThreshold : undefined }, {});
    for (const record of spool.records()) reporter.onTestResult({}, resultOf(record));
    await reporter.onRunComplete(contexts, {});
    spool.lcov(path.join(directory, 'lcov.info'), '.', Boolean(reporter.getLastError()));
    process.reallyExit(0);
  }
}

function silence(exports) {
  for (const name of ['onTestResult', 'onRunComplete']) around(exports.CoverageReporter.prototype, name, () => {});
  return exports;
}

module.exports = Reporter;
