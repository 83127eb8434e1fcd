// Writes the events that report.py reads, one JSON array a line.
// Tests patch anything, so all that is needed is captured before they run, and every write is
// synchronous: a process can end at any instruction.
'use strict';

const { writeSync } = require('node:fs');
const { inspect, types } = require('node:util');

const REPORT_FD = 3;
const TEXT_CHARACTERS = 8192;
// Past this many failures their texts are short, so that a file that fails wholesale still fits.
const DETAILED_FAILURES = 100;
const BRIEF_CHARACTERS = 200;
const CAUSES = 4;
const INSPECT = { __proto__: null, depth: 8, maxStringLength: TEXT_CHARACTERS };

// No test prints this by chance, and each process of a batch has its own.
const MARKER = Math.random().toString(36).slice(2) + process.pid.toString(36);

const { stringify } = JSON;
const { isNativeError } = types;
const toBytes = Buffer.from.bind(Buffer);
const slice = Function.prototype.call.bind(String.prototype.slice);

let pending = '';
let failures = 0;
let sink;
let intact = true;
let markers = 0;
let outputOwner;

// Only primitives are stringified, since an object would consult a patched toJSON.
function queue(...fields) {
  // The line break ends whatever a test may have written to the descriptor.
  pending += '\n[';
  for (let i = 0; i < fields.length; i++) pending += (i ? ',' : '') + stringify(fields[i] ?? null);
  pending += ']\n';
}

// Tells whether all was written.
function write(descriptor, bytes) {
  for (let done = 0; done < bytes.length; ) {
    try {
      done += writeSync(descriptor, bytes, done);
    } catch (error) {
      if (error.code !== 'EAGAIN') return false;
    }
  }
  return true;
}

function flush() {
  const bytes = toBytes(pending);
  pending = '';
  if (sink) sink(bytes);
  // Once an event is lost, so is the proof of the end. A test may have closed the descriptor.
  else intact &&= write(REPORT_FD, bytes);
}

/** Getters and proxies can throw. @param {any} otherwise */
function attempt(read, otherwise = '') {
  try {
    return read();
  } catch {
    return otherwise;
  }
}

function cut(text, characters = TEXT_CHARACTERS) {
  return text.length > characters ? `${slice(text, 0, characters)}…` : text;
}

const show = (value) => attempt(() => inspect(value, INSPECT), '(a value that cannot be shown)');

function headline(error, causes = CAUSES) {
  if (typeof error === 'string') return error;
  if (typeof error?.message !== 'string') return show(error);
  let text = cut(`${error.name ?? 'Error'}: ${error.message}`);
  if (causes && isNativeError(error.errors?.[0])) text += `\n${headline(error.errors[0], 0)}`;
  if (causes && error.cause !== undefined && error.cause !== error) {
    text += `\nCaused by ${attempt(() => headline(error.cause, causes - 1))}`;
  }
  return text;
}

// A stack repeats the message, which can be huge, before its frames.
function frames(stack) {
  if (typeof stack !== 'string') return '';
  if (stack.length <= TEXT_CHARACTERS) return stack;
  return `${slice(stack, 0, TEXT_CHARACTERS / 8)}\n${slice(stack, -TEXT_CHARACTERS / 2)}`;
}

function describe(error) {
  const compared = attempt(() => error.expected !== undefined || error.actual !== undefined, false);
  return {
    message: attempt(() => headline(error), 'An error that cannot be read was thrown.'),
    stack: attempt(() => frames(error.stack)),
    expected: compared ? attempt(() => show(error.expected)) : '',
    actual: compared ? attempt(() => show(error.actual)) : '',
  };
}

// The kinds are "failure", "consequence" (of another failure) and "excused" (by the runner).
function failure(name, { message, stack = '', expected = '', actual = '', line = 0, column = 0, project = '' }, kind) {
  const size = ++failures > DETAILED_FAILURES ? BRIEF_CHARACTERS : TEXT_CHARACTERS;
  queue(kind ?? 'failure', cut(name), cut(message, size), cut(stack, size * 2),
    cut(expected, size), cut(actual, size), line ?? 0, column ?? 0, cut(`${project}`, BRIEF_CHARACTERS));
  flush();
}

function send(kind, first, second) {
  queue(kind, first, second);
  flush();
}

// Adds to the output, whatever tests have done to `process.stdout`.
const print = (text) => void write(1, toBytes(text));

// What the process prints from now on belongs to this file, or with none to the whole batch.
function output(file) {
  // A command that runs whole has one output, which its own programs may be reading.
  if (sink || (markers && file === outputOwner)) return;
  outputOwner = file;
  // Node queues what a full pipe does not take, and a marker would overtake that.
  for (const stream of markers ? [] : ['stdout', 'stderr']) {
    attempt(() => process[stream]._handle.setBlocking(true));
  }
  const marker = `${MARKER}.${++markers}`;
  send('output', marker, file);
  print(`\0cloche:${marker}\0`);
}

// Answers a listing, which ends there. `whyWhole` completes "It runs whole because".
function found(files, whyWhole = '') {
  pending += `\n["found",${stringify(files)},${stringify(whyWhole)}]\n`;
  flush();
  process.reallyExit(0);
}

// Passes on an event of a child process.
function relay(line) {
  pending += `\n${line}\n`;
  flush();
}

module.exports = {
  REPORT_FD,
  found,
  relay,
  attempt,
  describe,
  failure,
  flush,
  output,
  print,
  queue,
  send,
  show,
  // In a whole command: `to` gets each flushed Buffer, synchronously, in place of the descriptor.
  redirect: (to) => void (sink = to),
  // In a batch: events, output, a crash and a hang now belong to this file, or with none to all.
  begin(file) {
    send(file ? 'begin' : 'rest', file);
    output(file);
  },
  // A test or suite starts. If the process dies, the innermost one is named.
  enter: (depth, name) => send('enter', depth, cut(name)),
  // In a batch: the runner has reported all of this file.
  done: (file, milliseconds) => send('done', file, milliseconds | 0),
  leave: (depth) => queue('leave', depth),
  test: (status, name, milliseconds) => queue('test', status, cut(name), milliseconds | 0),
};

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/report.cjs
