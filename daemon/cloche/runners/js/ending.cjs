// Tells how the process ends: by an empty event loop, by an exit call, or by an uncaught error.
// It adds no listener, since tests count and remove those.
'use strict';

const { pathToFileURL } = require('node:url');
const report = require('./report.cjs');

const { apply, getOwnPropertyDescriptor } = Reflect;
const { captureStackTrace } = Error;

// A runner may set the first five.
const watchers = {
  // This is the test file, where that is the main module.
  main: undefined,
  // This is called at a natural end, before exit handlers run.
  end() {},
  // This is called next, and reports that end.
  prove: (code) => report.send('end', code),
  // This is called after a handler took an uncaught error or rejection.
  caught(_error) {},
  // This tells whether the runner itself may now call process.exit().
  finished: () => false,
  // Exits, and tells the supervising process not to wait while the kernel frees this one's memory.
  leave() {
    isLeaving = true;
    process.exit();
  },
  // A child process reports from now on, and how this one ends proves nothing.
  delegate: () => void (state = 'delegated'),
  followReplacedEmit,
  // Nothing is changed or reported before this is called.
  watch,
};

let state = 'unwatched';
let awaiting = false;
let isLeaving = false;

function crashed(error) {
  state = 'crashed';
  report.failure('', report.describe(error));
}

// Node tells of an unsettled top-level await only by an exit code. Where that may be overwritten,
// an import of the same module tells, since it settles when the module has.
function watchMainModule(always) {
  if (!watchers.main || process.mainModule) return;
  const isNodes = (listener) => listener.name === 'handleProcessExit';
  if (!always && process.exitCode === undefined && process.listeners('exit').every(isNodes)) return;
  awaiting = true;
  const settled = () => (awaiting = false);
  import(pathToFileURL(watchers.main).href).then(settled, settled);
  watchers.main = undefined;
}

function ended(code) {
  state = 'ended';
  if (awaiting) report.failure('', { message: 'A top-level await never settled.' });
  watchers.end();
  watchers.prove(+(code ?? 0));
}

function watchExit(name) {
  const original = process[name];
  process[name] = function exit(code) {
    if (state === 'running' && watchers.finished()) {
      ended(code ?? process.exitCode);
    } else if (state === 'running') {
      state = 'left';
      const call = {};
      captureStackTrace(call, exit);
      const { stack } = report.describe(call);
      report.send('exit', `process.${name}(${code === undefined ? '' : report.show(code)})`, stack);
    }
    // The exit handlers have run by now.
    if (isLeaving && name === 'reallyExit' && state === 'ended') report.send('left', +(code ?? 0));
    return apply(original, this, arguments);
  };
}

function notice(type, code, replaced) {
  if (type === 'beforeExit') watchMainModule(replaced);
  // A test can emit "exit" itself, but then the process is not exiting.
  if (type === 'exit' && state === 'running' && process._exiting) ended(code);
}

// A test, or a package that was loaded first, may have left a `process.emit` that passes nothing on.
function followReplacedEmit() {
  const { value: replaced, writable } = getOwnPropertyDescriptor(process, 'emit') ?? {};
  if (!writable || typeof replaced !== 'function') return;
  process.emit = function emit(type, value) {
    notice(type, value, true);
    return apply(replaced, this, arguments);
  };
}

function watchEvents() {
  const prototype = Object.getPrototypeOf(process);
  const inherited = prototype.emit;
  function emit(type, value) {
    notice(type, value, false);
    if (type !== 'uncaughtException' && type !== 'unhandledRejection') {
      return apply(inherited, this, arguments);
    }
    let handled;
    try {
      handled = apply(inherited, this, arguments);
    } catch (error) {
      if (type === 'uncaughtException') crashed(error);
      throw error;
    }
    if (handled) watchers.caught(value);
    // Node passes the error's origin. A test that emits the event itself seldom does.
    else if (type === 'uncaughtException' && arguments.length > 2) crashed(value);
    return handled;
  }
  Object.defineProperty(prototype, 'emit', { value: emit, writable: true, configurable: true });
}

function watch() {
  if (state !== 'unwatched') return;
  state = 'running';
  watchExit('exit');
  watchExit('reallyExit');
  watchEvents();
}

module.exports = watchers;

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/ending.cjs
