// Has the project's c8, or else Node itself, make lcov of V8's records and hold its thresholds.
'use strict';

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const c8 = require('./c8.cjs');
const { directoryOf } = require('./packages.cjs');
const report = require('./report.cjs');
const Spool = require('./spool.cjs');
const merge = require('./v8-merge.cjs');

// Node reports only on what a run of tests leaves, so this test leaves the records.
const standIn = (records) => `require('node:fs').cpSync(${JSON.stringify(records)}, process.env.NODE_V8_COVERAGE, { recursive: true });
//# sourceURL=/opt/cloche/stand-in.cjs`;

function reportByNode(options, records, lcov) {
  const test = `${records}.cjs`;
  fs.writeFileSync(test, standIn(records));
  const reporters = [['lcov', lcov], ['tap', 'stdout']].flatMap(([name, to]) => [
    `--test-reporter=${name}`,
    `--test-reporter-destination=${to}`,
  ]);
  const words = ['--test', '--experimental-test-coverage', ...options, ...reporters, test];
  // Node would count Yarn's hook among what it covers.
  const env = process.versions.pnp ? { ...process.env, NODE_OPTIONS: '' } : process.env;
  const { status, stdout, stderr } = spawnSync(process.execPath, words, { env, encoding: 'utf8', maxBuffer: Infinity });
  const problems = stdout.match(/(?<=^# )(Error|Warning):.*/gm) ?? [];
  report.print([...problems, stderr].join('\n'));
  if (problems.some((each) => each.includes('Could not'))) fs.rmSync(lcov, { force: true });
  return status !== 0;
}

async function run(settings) {
  const spool = new Spool(settings);
  const { tool: [tool, ...options], has_thresholds: holds } = settings.report;
  const records = path.join(settings.directory, 'records');
  const lcov = path.join(settings.directory, 'lcov.info');
  const given = [...spool.records()];
  // The tools within a whole command have made their reports already.
  if (given.some((record) => 'lcov' in record)) {
    fs.writeFileSync(lcov, given.map((record) => record.lcov ?? '').join('\n'));
    return spool.lcov(lcov, settings.world, false);
  }
  const directory = tool !== 'node' && report.attempt(() => directoryOf('c8'));
  fs.mkdirSync(records);
  // A project's thresholds are for the sum that its own tool makes.
  for (const [number, record] of (tool || directory ? given : [merge(given)]).entries()) {
    // Node reads only files with such names.
    fs.writeFileSync(path.join(records, `coverage-${number}-${'0'.repeat(13)}-0.json`), JSON.stringify(record));
  }
  const isShort = directory
    ? await c8.report(directory, options, { records, lcov, holds })
    : reportByNode(holds ? options : [...options.filter(isNoThreshold), '--enable-source-maps'], records, lcov);
  return spool.lcov(lcov, '.', isShort);
}

const isNoThreshold = (word) => !/^--test-coverage-(lines|branches|functions)=/.test(word);

module.exports = (job) => {
  setImmediate(run, job.options.measure);
  return process.argv.slice(1);
};
