// Chooses where a job that runs ahead parks: before its first test, and before the project's code
// does anything that could tell it of the pause or of the edit. The sandbox itself parks it at its
// first use of an edited file.
'use strict';

const { createHook } = require('node:async_hooks');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { fileURLToPath } = require('node:url');
const report = require('./report.cjs');

const JOB = '/cloche-job';
const PARK = '/cloche-park';
const STALE = '/cloche-stale';
const FRAMES = 40;
// What a dependency does as it loads is not the doing of the module that imports it.
const LOADER = /^node:internal\/modules\/|\/jest-(runtime|resolve)\/|\/vite-node\/|\/module-runner\.js$/;
// These would go on across the pause, or expire in it.
const LASTING = /^(Timeout|PROCESSWRAP|WORKER|FSEVENTWRAP|STATWATCHER|PIPESERVERWRAP|(TCP|UDP).*)$/;

const { existsSync, readFileSync } = fs;
const { apply, defineProperty, getOwnPropertyDescriptor } = Reflect;

let world;
let isAhead = false;
let inspecting = false;
const restorers = [];

// The callers, nearest first.
function callSites() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const holder = {};
  try {
    Error.prepareStackTrace = (_, sites) => sites;
    Error.stackTraceLimit = FRAMES;
    Error.captureStackTrace(holder, callSites);
    return /** @type {NodeJS.CallSite[]} */ (holder.stack);
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

function isCalledByProject() {
  for (const site of callSites()) {
    const name = site.getFileName() ?? '';
    if (LOADER.test(name)) return false;
    const file = name.startsWith('file:') ? fileURLToPath(name) : name;
    if (file.startsWith(`${world}/`) && !/\/node_modules\/|\/\.pnp\.cjs$/.test(file)) return true;
  }
  return false;
}

// Returns once the job has its new world. Only the first call of any process waits.
function park() {
  if (!isAhead) return;
  isAhead = false;
  for (const restore of restorers.splice(0)) restore();
  existsSync(PARK);
}

// A standby parks here, and then has its real files. The list is changed in place, since it is shared.
function takeFiles(job) {
  if (!job.ahead?.awaits_files) return;
  park();
  const files = JSON.parse(readFileSync(JOB, 'utf8')).files.map((file) => path.resolve(world, file));
  job.files.splice(0, Infinity, ...files);
  delete job.ahead;
  report.send('files', files);
}

// Ends the sandbox. The daemon then runs the job cold.
const giveUp = () => void existsSync(STALE);

function notice() {
  if (!isAhead || inspecting) return;
  inspecting = true;
  try {
    if (isCalledByProject()) park();
  } catch {
    park();
  } finally {
    inspecting = false;
  }
}

// Code may keep what it finds here, so the stand-in stays, and passes every call on.
function watchCalls(owner, ...names) {
  for (const name of names) {
    owner[name] = new Proxy(owner[name], { apply: (...call) => (notice(), apply(...call)) });
  }
}

// A realm's `Date` must stay itself, so any mention of it counts.
function watchDate(global) {
  const own = getOwnPropertyDescriptor(global, 'Date');
  if (!isAhead || !own?.writable) return;
  const get = () => (notice(), own.value);
  const set = (value) => void (own.value = value);
  defineProperty(global, 'Date', { get, set, enumerable: own.enumerable, configurable: true });
  restorers.push(() => {
    if (getOwnPropertyDescriptor(global, 'Date')?.get === get) defineProperty(global, 'Date', own);
  });
}

// Called in each process of such a job, before any of the project's code.
function begin(itsWorld) {
  if (world) return;
  [world, isAhead] = [itsWorld, true];
  watchDate(globalThis);
  watchCalls(Object.getPrototypeOf(performance), 'now');
  watchCalls(process.hrtime, 'bigint');
  watchCalls(process, 'hrtime', 'uptime');
  watchCalls(os, 'uptime');
  // An edit may change a file's size. A loader asks only whether the file is there.
  watchCalls(fs, 'stat', 'statSync', 'lstat', 'lstatSync');
  watchCalls(fs.promises, 'stat', 'lstat');
  // These make no resource that the hook would hear of.
  watchCalls(require('node:child_process'), 'spawnSync', 'execSync', 'execFileSync');
  require('node:module').syncBuiltinESMExports();
  const init = (_id, type) => (type === 'Test' ? park() : LASTING.test(type) && notice());
  const hook = createHook(/** @type {any} */ ({ init, trackPromises: false })).enable();
  restorers.push(() => hook.disable());
}

// Answers one read of a test file with `text`, if a function that matches `reader` makes it.
function standIn(owner, name, file, reader, text) {
  let isDue = true;
  owner[name] = new Proxy(owner[name], {
    apply(read, receiver, given) {
      if (!isDue || given[0] !== file) return apply(read, receiver, given);
      isDue = false;
      const isReader = callSites().some((site) => reader.test(site.getFunctionName() ?? ''));
      return isReader ? text() : apply(read, receiver, given);
    },
  });
}

module.exports = { begin, giveUp, park, standIn, takeFiles, watchDate };

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/ahead.cjs
