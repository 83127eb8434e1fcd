// Reads and makes sealed caches. A job that runs tests only reads one, and notes what it lacked. A
// job that runs none makes the next. reuse/shortcuts.py decides where one holds.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const notes = require('./notes.cjs');
const { attempt } = require('./report.cjs');

// With these, Babel runs code of the file that it transforms.
const RUNS_EARLY = /macro|preval|codegen/;
// A note is a path, and the kernel bounds those.
const LONGEST_WISH = 1000;

const { readFileSync } = fs;
const { parse, stringify } = JSON;

const made = new Map();
let shortcuts, sealing;

function begin(job) {
  ({ shortcuts, sealing } = job);
  if (sealing) sealing.directory = path.join(job.world, sealing.name);
  if (!shortcuts?.code) return;
  attempt(() => require('./lookups.cjs').adopt(shortcuts.code));
  // One file alone gains no more from compiled code than it costs to observe and verify its reads.
  if (job.restarted) Module.enableCompileCache?.(shortcuts.code);
}

const digest = (text) => require('node:crypto').createHash('sha256').update(text).digest('hex');

// `wish` is a list that says how to ask for this module again, and `context` a text with all else
// that the transformer is given. Gives what was `found`, and `keep` for what is made instead.
function entry(wish, text, context) {
  if (RUNS_EARLY.test(text)) return undefined;
  const [named, version] = [stringify(wish), digest(text)];
  const key = digest(stringify([named, version, context, Object.entries(process.env).sort()]));
  if (sealing) return { keep: (value) => void made.set(key, stringify(value)) };
  const found = shortcuts.modules && attempt(() => parse(readFileSync(`${shortcuts.modules}/${key}`, 'utf8')));
  if (!found && named.length < LONGEST_WISH) notes.wants(`${version.slice(0, 16)} ${named}`);
  return { found, keep() {} };
}

// The text of a module is in its entry's key, so the cache as a whole does not depend on it.
function read(file) {
  notes.opened(file);
  if (sealing) notes.keyed(file);
  return readFileSync(file, 'utf8');
}

// Has `make` grant each wish that it can, in the time that there is, and ends the process.
async function seal(make, finish = () => {}) {
  attempt(() => require('node:os').setPriority(19));
  notes.loading();
  const until = performance.now() + sealing.most_ms;
  for (const wish of sealing.wishes) {
    if (performance.now() > until) break;
    try {
      await make(parse(wish));
    } catch {
      // The run that needs this module has the error to show.
    }
  }
  fs.mkdirSync(sealing.directory, { recursive: true });
  finish();
  for (const [key, text] of made) fs.writeFileSync(path.join(sealing.directory, key), text);
  Module.flushCompileCache?.();
  process.reallyExit(0);
}

module.exports = {
  RUNS_EARLY,
  begin,
  entry,
  read,
  seal,
  // The daemon runs the job again without its shortcuts if it changes what they rest on.
  takesShortcuts: () => Boolean(shortcuts?.modules !== undefined || sealing),
};

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/sealed.cjs
