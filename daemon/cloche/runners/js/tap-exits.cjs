// Preloaded into the process of a tap file. Logs a call of `process.exit` that comes before its plan.
'use strict';

const { appendFileSync } = require('node:fs');

function rootTest() {
  const classic = Object.keys(require.cache).find((file) => /[\\/]libtap[\\/]lib[\\/]tap\.js$/.test(file));
  return globalThis[Symbol.for('TAP private constructor')] ?? require.cache[classic]?.exports;
}

const { CLOCHE_EXIT_LOG: log } = process.env;
delete process.env.CLOCHE_EXIT_LOG;
process.execArgv = process.execArgv.filter((word) => word !== `--require=${__filename}`);

if (log) {
  const ending = require('./ending.cjs');
  const report = require('./report.cjs');
  report.redirect((bytes) => report.attempt(() => appendFileSync(log, bytes)));
  // Once there is a plan, tap itself fails a file that falls short of it.
  ending.finished = () => rootTest()?.parser?.planEnd >= 0;
  ending.watch();
  ending.followReplacedEmit();
}

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/tap-exits.cjs
