// Carries a batch's events from the child process that reports them to the one that supervises it.
'use strict';

const { once } = require('node:events');
const fs = require('node:fs');
const { tmpdir } = require('node:os');
const path = require('node:path');
const { createInterface } = require('node:readline');
const { PassThrough } = require('node:stream');
const { REPORT_FD } = require('./report.cjs');

// A process that the child started can hold its end of the pipe open.
const DRAIN_MS = 1000;
const POLL_MS = 10;
const READ_BYTES = 65536;

// Each channel has the child's `stdio` entry, and `read`, which resolves when the child has exited
// and `take` has had all of its lines.
function pipe() {
  async function read(child, take) {
    const input = child.stdio[REPORT_FD];
    const closed = once(createInterface({ input }).on('line', take), 'close');
    await once(child, 'exit');
    const drain = setTimeout(() => input.push(null), DRAIN_MS);
    await closed;
    clearTimeout(drain);
  }
  return { stdio: 'pipe', read };
}

function file() {
  const name = path.join(tmpdir(), `cloche-report-${process.pid}`);
  // Each has its own position in the file.
  const [writer, reader] = [fs.openSync(name, 'w'), fs.openSync(name, 'r')];
  fs.unlinkSync(name);
  async function read(child, take) {
    const input = new PassThrough();
    const closed = once(createInterface({ input }).on('line', take), 'close');
    function catchUp() {
      for (;;) {
        const chunk = Buffer.allocUnsafe(READ_BYTES);
        const size = fs.readSync(reader, chunk);
        if (!size) return;
        input.write(chunk.subarray(0, size));
      }
    }
    const poll = setInterval(catchUp, POLL_MS);
    await once(child, 'exit');
    clearInterval(poll);
    catchUp();
    input.end();
    await closed;
    for (const descriptor of [writer, reader]) fs.closeSync(descriptor);
  }
  return { stdio: writer, read };
}

// An AppContainer may not create the named pipes that libuv asks for, and libuv tries for ever.
module.exports = () => (process.platform === 'win32' ? file() : pipe());
