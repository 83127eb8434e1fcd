// Starts what the job's `options.measure` asks for, before any of the project's code loads:
//   coverage    Record each file's coverage.
//   functions   Record which functions each file used.
//   until       With `functions`: end the job once these modules have compiled.
//   report      Run no test, and make lcov of these `records`.
//   is_batch    The first process only supervises the one that runs the files.
//   by_runner   The runner loads the project's modules, and so its own JavaScript measures them.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const report = require('./report.cjs');
const Spool = require('./spool.cjs');

// A report that outgrew its limit would fail the tests, so what is past this is not measured.
const RELAYED_BYTES = 24 << 20;

const { apply } = Reflect;

// `last` is called once, after every handler of "exit".
function atExit(last) {
  let isDue = true;
  function once() {
    if (!isDue) return;
    isDue = false;
    last();
  }
  const prototype = Object.getPrototypeOf(process);
  const { emit: inherited } = prototype;
  function emit(type) {
    try {
      return apply(inherited, this, arguments);
    } finally {
      if (type === 'exit' && process._exiting) once();
    }
  }
  Object.defineProperty(prototype, 'emit', { value: emit, writable: true, configurable: true });
  const { reallyExit } = process;
  /** @type {any} */ (process).reallyExit = function () {
    once();
    return apply(reallyExit, this, arguments);
  };
  return once;
}

function relay(spool) {
  const events = [...new Set([...spool.take('.events')].flatMap((text) => text.split('\n')))].join('\n');
  if (events && events.length <= RELAYED_BYTES) report.relay(events);
}

function begin(job) {
  const settings = job.options.measure;
  const isFirst = !job.restarted;
  if (isFirst) {
    settings.world = job.world;
    settings.directory = fs.mkdtempSync(path.join(require('node:os').tmpdir(), '.cloche-'));
  }
  const spool = new Spool(settings);
  const endings = [];
  const finish = atExit(() => endings.forEach((end) => report.attempt(end)));
  const loadsModules = !settings.by_runner && !(isFirst && settings.is_batch);
  if (settings.functions && loadsModules) {
    endings.push(require('./functions.cjs').followNode(spool, job.files, finish));
  }
  // Node itself measures a process that was started with this variable.
  if (settings.coverage && loadsModules && process.env.NODE_V8_COVERAGE !== settings.directory) {
    endings.push(require('./v8-coverage.cjs').follow(spool, { isWhole: !job.files.length }));
  }
  if (isFirst) endings.push(() => relay(spool));
}

module.exports = { begin };
//# sourceURL=/opt/cloche/measure.cjs
