// Runs several files in one child process, and keeps one file's crash or hang from costing the
// others their run: the child is then started again on the files that it had not begun.
'use strict';

const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { constants } = require('node:os');
const { createInterface } = require('node:readline');
const ending = require('./ending.cjs');
const report = require('./report.cjs');

// A process that the child started can hold its end of the pipe open.
const DRAIN_MS = 1000;

// Resolves to whether the child died in a file.
async function supervise(job, waiting) {
  const words = [...process.execArgv, process.argv[1]];
  const child = spawn(process.execPath, words, job.spawnOptions([...waiting], 'pipe'));
  let current, timer, timedOut, ended;
  const lines = createInterface({ input: child.stdio[report.REPORT_FD] });
  lines.on('line', (line) => {
    if (!line.startsWith('["')) return;
    if (line.startsWith('["end"')) return void (ended = true);
    if (/^\["(begin|rest)"/.test(line)) {
      clearTimeout(timer);
      current = report.attempt(() => JSON.parse(line)[1], null);
      waiting.delete(current);
      if (current && job.timeout_ms) {
        timer = setTimeout(() => (timedOut = child.kill('SIGKILL')), job.timeout_ms);
      }
    }
    report.relay(line);
  });
  const closed = once(lines, 'close');
  const [code, signal] = await once(child, 'exit');
  const drain = setTimeout(() => child.stdio[report.REPORT_FD].push(null), DRAIN_MS);
  await closed;
  clearTimeout(drain);
  clearTimeout(timer);
  const status = code ?? 128 + constants.signals[signal];
  if (current) {
    report.send('file', current);
    report.send(timedOut ? 'expired' : 'died', timedOut ? job.timeout_ms : status);
    report.send('rest');
    return !ended;
  }
  if (ended && !status) return false;
  // The runner failed outside any file, so nothing that it reported is proven.
  ending.delegate();
  process.exit(status);
}

// Wraps a runner's start function.
module.exports = (start) => (job) => {
  if (job.restarted || !job.files.length) return start(job);
  (async () => {
    const waiting = new Set(job.files);
    while ((await supervise(job, waiting)) && waiting.size);
    ending.finished = () => true;
    process.exit(0);
  })();
  return process.argv.slice(1);
};
