// Runs several files in one child process, and keeps one file's crash or hang from costing the
// others their run: the child is then started again on the files that are left.
'use strict';

const { spawn } = require('node:child_process');
const { constants } = require('node:os');
const openChannel = require('./channel.cjs');
const ending = require('./ending.cjs');
const { given } = require('./options.cjs');
const report = require('./report.cjs');

function blame(files, kind, value) {
  for (const file of files) {
    report.send('file', file);
    report.send(kind, value);
  }
  report.send('rest');
}

// Under `--bail`, the files that are not done by now have no outcome.
function bail() {
  report.send('bailed');
  return false;
}

// This child has booted, and waits for its job.
let early;

const words = () => [...process.execArgv, process.argv[1]];

function startEarly(env) {
  // Only the job places such a value, and Node may read it as it starts. Windows has no pipe for it.
  if (process.platform === 'win32' || Object.values(env).some((value) => value.includes('$CLOCHE_HOME'))) return;
  const child = spawn(process.execPath, words(), { env, stdio: [0, 1, 2, 'pipe', 'pipe'] });
  early = child.pid ? child : undefined;
  child.on('error', () => {});
}

function startChild(job, part, channel) {
  const child = early;
  if (!child) return spawn(process.execPath, words(), job.spawnOptions(part, channel.stdio));
  early = undefined;
  const message = /** @type {import('node:net').Socket} */ (child.stdio[4]);
  // A child that has died is judged by its exit.
  message.on('error', () => {}).resume();
  message.end(JSON.stringify({ ...job, ...part, restarted: true, lateVariables: process.env }));
  return child;
}

// Resolves to whether the child died in a file. `waiting` loses the files that need no further run,
// and `living` the one that it died in.
async function supervise(job, waiting, living, shared) {
  const part = { files: [...waiting], living: [...living] };
  const channel = openChannel();
  const child = startChild(job, part, channel);
  let current, timer, timedOut, ended, failed, reporter, bailed, onLeft;
  const left = new Promise((resolve) => (onLeft = resolve));
  function kill() {
    if (reporter) report.attempt(() => process.kill(reporter, 'SIGKILL'));
    child.kill('SIGKILL');
  }
  function expire() {
    timedOut = true;
    kill();
  }
  // The time that a job was parked does not count.
  if (job.ahead) process.once('SIGCONT', () => timer?.refresh());
  const reading = channel.read(child, (line) => {
    const kind = /^\["(\w+)"/.exec(line)?.[1];
    const value = () => report.attempt(() => JSON.parse(line)[1], null);
    if (!kind || bailed) return;
    if (kind === 'files' && job.ahead?.awaits_files) {
      delete job.ahead;
      for (const set of [waiting, living]) {
        set.clear();
        for (const file of value()) set.add(file);
      }
      return;
    }
    if (kind === 'end') return void (ended = true);
    // Node writes its coverage only after that.
    if (kind === 'left') return void (ended && !given.measure && value() === 0 && !waiting.size && onLeft(true));
    if (kind === 'pid') return void (reporter = Math.max(value(), 0));
    failed ||= kind === 'failure';
    if (kind === (shared ? 'done' : 'begin')) waiting.delete(value());
    if (kind === 'begin' || kind === 'rest') {
      clearTimeout(timer);
      current = value();
      if ((current || shared) && job.timeout_ms) timer = setTimeout(expire, job.timeout_ms);
    }
    report.relay(line);
    bailed = given.bail && failed && kind === 'done' && waiting.size > 0;
    if (bailed) kill();
  });
  const hasLeft = await Promise.race([reading, left]);
  clearTimeout(timer);
  if (hasLeft && !current && !bailed) return false;
  await reading;
  if (bailed) return bail();
  const status = child.exitCode ?? 128 + constants.signals[child.signalCode];
  if (current) {
    blame([current], timedOut ? 'expired' : 'died', timedOut ? job.timeout_ms : status);
    waiting.delete(current);
    if (given.bail && waiting.size) return bail();
    return living.delete(current) && (shared || !ended);
  }
  if (ended && (!status || (shared && failed && status === 1))) return false;
  // The runner failed outside any file, so nothing that it reported is proven.
  if (timedOut) blame(living, 'expired', job.timeout_ms);
  ending.delegate();
  process.exit(status);
}

// Wraps a runner's start function. With `shared`, the runner loads all files into one realm before
// it runs any. Then a file waits until it is done, and the last child's natural end proves them all.
module.exports = (start, { shared = false } = {}) => (job) => {
  ending.watch();
  // An earlier child may have died while the output was a file's.
  if (job.restarted && job.files.length) report.output();
  if (job.restarted || !job.files.length) return start(job);
  (async () => {
    const [waiting, living] = [new Set(job.files), new Set(job.files)];
    while ((await supervise(job, waiting, living, shared)) && (shared ? living : waiting).size);
    ending.finished = () => true;
    process.exit(0);
  })();
  return process.argv.slice(1);
};

module.exports.startEarly = startEarly;
