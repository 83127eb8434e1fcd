// Reads a command of c8's through its own parser, and has it report on what was measured elsewhere.
'use strict';

const path = require('node:path');
const { hasOption } = require('./roles.cjs');

const parserIn = (directory) => require(path.join(directory, 'lib/parse-args.js'));

// Called in c8's own process. Where all that it would do is measure one start of a runner whose
// modules Node loads, this gives that `command`, c8's `options`, and whether it `hasThresholds`.
function callUnder(directory, { runners, valued }) {
  const { buildYargs, hideInstrumenteeArgs, hideInstrumenterArgs } = parserIn(directory);
  const own = hideInstrumenteeArgs();
  const parsed = buildYargs().parse(own);
  const command = hideInstrumenterArgs(parsed);
  const [program, ...words] = command;
  const runner = runners.find(({ programs }) => Object.hasOwn(programs, program));
  const needed = runner?.programs[program];
  // Without `clean`, it would count what earlier commands have left.
  if (!runner?.takes_c8 || !parsed.clean || (needed && !hasOption(words, needed, valued))) return undefined;
  return { command, options: own.slice(0, -1), hasThresholds: Boolean(parsed.checkCoverage || parsed[100]) };
}

// Writes lcov, and resolves to whether a threshold was missed.
async function report(directory, options, { records, lcov, holds }) {
  const parsed = parserIn(directory).buildYargs().parse([...options, 'node']);
  const reportsDir = path.dirname(lcov);
  Object.assign(parsed, { reporter: ['lcovonly'], reporterOptions: {}, tempDirectory: records, 'reports-dir': reportsDir });
  if (!holds) Object.assign(parsed, { checkCoverage: false, 100: false });
  await require(path.join(directory, 'lib/commands/report.js')).outputReport(parsed);
  return Boolean(process.exitCode);
}

module.exports = { callUnder, report };
//# sourceURL=/opt/cloche/c8.cjs
