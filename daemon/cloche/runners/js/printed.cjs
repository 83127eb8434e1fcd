// Copies a command's standard output into the report, apart from its errors and never cut short.
'use strict';

const { spawnSync } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const { Socket } = require('node:net');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const report = require('./report.cjs');

// A process that the command started can hold its end of the pipe open.
const DRAIN_MS = 1000;

// Node's own pipes are sockets, which a command cannot open as /dev/stdout.
function namedPipe(directory) {
  const file = path.join(directory, 'printed');
  if (spawnSync('mkfifo', [file]).status !== 0) return undefined;
  const reader = new Socket({ fd: fs.openSync(file, fs.constants.O_RDONLY | fs.constants.O_NONBLOCK), writable: false });
  return { reader, writer: fs.openSync(file, 'w') };
}

// Gives the child's `stdio` entry, and `follow(child)`. That gives what to await after its exit.
module.exports = function copyOutput(directory) {
  const named = namedPipe(directory);
  function follow(child) {
    const reader = named?.reader ?? child.stdout;
    if (named) fs.closeSync(named.writer);
    let chunks = 0;
    reader.on('data', (chunk) => {
      chunks++;
      report.print(chunk);
      report.send('printed', chunk.toString('base64'));
    });
    const ended = once(reader, 'end').then(() => true, () => true);
    return async () => {
      // What the command left in the pipe takes only a few reads, however slow the host is.
      for (let before = -1, rounds = 0; before < chunks && rounds < 3; rounds++) {
        before = chunks;
        if (await Promise.race([ended, sleep(DRAIN_MS)])) return;
      }
    };
  }
  return { stdio: named?.writer ?? /** @type {const} */ ('pipe'), follow };
};
