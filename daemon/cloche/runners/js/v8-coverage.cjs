// Records V8's coverage of the modules that Node itself loads, in the form of NODE_V8_COVERAGE.
'use strict';

const fs = require('node:fs');
const { Session } = require('node:inspector');
const { findSourceMap } = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { directoryOf } = require('./packages.cjs');
const report = require('./report.cjs');

const { parse } = JSON;

function keep(spool, result, mapOf) {
  const world = `${pathToFileURL(spool.settings.world).href}/`;
  const own = result.filter(({ url }) => url.startsWith(world) && !/\/node_modules\/|\/\.pnp\.(cjs|loader\.mjs)$/.test(url));
  const maps = own.map(({ url }) => [url, mapOf(url)]).filter(([, map]) => map);
  const cache = Object.fromEntries(maps.map(([url, map]) => [url, spool.shared(map)]));
  const scripts = own.map(({ url, functions }) => ({ scriptId: '0', url, functions }));
  spool.coverage(null, { result: scripts, 'source-map-cache': cache });
}

function ownMapOf(url) {
  /** @type {any} */
  const map = findSourceMap(url);
  return map && { lineLengths: map.lineLengths, data: map.payload, url: null };
}

// nyc rewrites the code, so only its own counts mean anything.
function reportNyc({ settings: { directory } }) {
  if (!fs.existsSync('.nyc_output/processinfo')) return;
  const words = ['report', '--reporter=lcovonly', `--report-dir=${directory}`, '--no-check-coverage'];
  require('node:child_process').spawnSync(process.execPath, [path.join(directoryOf('nyc'), 'bin/nyc.js'), ...words]);
}

// Returns what to call at the exit. A tool within a whole command may leave lcov of its own.
function follow(spool, { isWhole }) {
  // Child processes and workers then write their own, and Node keeps each module's source map.
  process.env.NODE_V8_COVERAGE = spool.settings.directory;
  const session = new Session();
  session.connect();
  session.post('Profiler.enable');
  session.post('Profiler.startPreciseCoverage', { callCount: true, detailed: true });
  return () => {
    if (isWhole) {
      report.attempt(() => reportNyc(spool));
      const nyc = path.join(spool.settings.directory, 'lcov.info');
      const texts = [...spool.take('.lcov'), ...(fs.existsSync(nyc) ? [spool.readLcov(nyc, '.')] : [])];
      for (const lcov of texts.filter(Boolean)) spool.coverage(null, { lcov });
      if (texts.length) return;
    }
    for (const text of spool.take('.json')) {
      // A process that was killed may have written only a part.
      const { result = [], 'source-map-cache': maps = {} } = report.attempt(() => parse(text), {});
      keep(spool, result, (url) => maps[url]);
    }
    let result;
    session.post('Profiler.takePreciseCoverage', (_, taken) => ({ result } = taken));
    keep(spool, result, ownMapOf);
  };
}

// Says that a runner within a whole command has this lcov, or with "" that V8's offsets are no use.
function keepLcov(spool, lcov) {
  fs.writeFileSync(path.join(spool.settings.directory, `${process.pid}.lcov`), lcov);
}

module.exports = { follow, keepLcov };
//# sourceURL=/opt/cloche/v8-coverage.cjs
