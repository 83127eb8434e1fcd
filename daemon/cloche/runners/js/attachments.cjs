// Sends the files that a runner attached to a failure, for the archive. attachments.py reads them.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const report = require('./report.cjs');

// A report that outgrew its limit would hide the failures, so what is past this is only named.
const MOST_BYTES = 16 << 20;
const CHUNK_BYTES = 1 << 20;

let roomBytes = MOST_BYTES;
const sent = new Set();

function send(file, name) {
  const { size } = fs.statSync(file);
  if (size > roomBytes) return report.queue('attached', name, 0, null);
  roomBytes -= size;
  const bytes = fs.readFileSync(file);
  for (let offset = 0; !offset || offset < size; offset += CHUNK_BYTES) {
    report.queue('attached', name, offset, bytes.toString('base64', offset, offset + CHUNK_BYTES));
    report.flush();
  }
}

// Gives their names in the archive. The smallest go first, so that a trace crowds out no screenshot.
module.exports = function attach(files, world) {
  const sizeOf = (file) => fs.statSync(file).size;
  const present = [...new Set(files)].filter((file) => fs.statSync(file, { throwIfNoEntry: false })?.isFile());
  return present.sort((one, other) => sizeOf(one) - sizeOf(other)).map((file) => {
    const name = path.relative(world, file).replaceAll(path.sep, '/').replace(/^(\.\.\/)+/, 'outside/');
    if (!sent.has(name)) report.attempt(() => send(file, name));
    sent.add(name);
    return name;
  });
};
