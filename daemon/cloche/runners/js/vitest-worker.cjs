// Runs first in a process that vitest has forked, and leaves no sign of itself. See vitest-forks.cjs.
'use strict';

// A thread of that process inherits the option that loads this, and has no settings.
const { code, environment } = JSON.parse(process.env.CLOCHE_WORKER ?? '{}');
delete process.env.CLOCHE_WORKER;
process.execArgv = process.execArgv.filter((each) => each !== `--require=${__filename}`);

try {
  if (code) require('./lookups.cjs').adopt(code);
  if (environment?.name) require('node:module').createRequire(process.argv[1])(environment.name);
} catch {
  // Vitest loads the environment again, and has the error to show.
}

// Vitest listens once its own modules have loaded.
function sayReady(event) {
  if (event !== 'message') return;
  process.off('newListener', sayReady);
  process.send('ready');
}
if (environment) process.on('newListener', sayReady);
