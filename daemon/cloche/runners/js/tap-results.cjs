// Reports tap's results, from its own parser of each file. An assertion counts as a test.
'use strict';

const fs = require('node:fs');
const { tmpdir } = require('node:os');
const path = require('node:path');
const { given: asked } = require('./options.cjs');
const { around } = require('./packages.cjs');
const report = require('./report.cjs');
const Subject = require('./subject.cjs');

const PRELOAD = path.join(__dirname, 'tap-exits.cjs');

let spawned = 0;

// The second of each pair of names is that of version 16.
function describe({ name, tapError, diag }) {
  const { at, stack, diff, expected = diag?.wanted, actual = diag?.found, signal, expired } = diag ?? {};
  const place = at && `${at.fileName ?? at.file}:${at.lineNumber ?? at.line}:${at.columnNumber ?? at.column}`;
  const frames = (typeof stack === 'string' && stack.trim()) || place || '';
  const notes = [tapError, expired && `It expired in ${expired}${signal ? `, with ${signal}` : ''}.`, typeof diff === 'string' && diff];
  const isCompared = !diff && (expected !== undefined || actual !== undefined);
  return {
    message: [name, ...notes].filter(Boolean).join('\n').trimEnd() || 'The assertion failed.',
    stack: frames.replace(/^(?=.)/gm, '    at '),
    ...(isCompared && { expected: report.show(expected), actual: report.show(actual) }),
  };
}

// Gives an object whose `failed` says whether a failure has been reported within this parser.
function listen(parser, names, file) {
  const own = { failed: false };
  let below;
  parser.on('child', (child) => (below = { child, inside: listen(child, [...names, child.name], file) }));
  parser.on('assert', (result) => {
    const { child, inside } = below ?? {};
    below = undefined;
    const name = [...names, result.name || `test ${result.id}`].filter(Boolean).join(' > ');
    const status = result.todo ? 'todo' : result.skip ? 'skipped' : result.ok ? 'passed' : 'failed';
    own.failed ||= status === 'failed' || Boolean(inside?.failed);
    // The point that closes a subtest only repeats its assertions.
    if (child?.count && (status === 'passed' || (status === 'failed' && inside.failed))) return;
    file.test(status, name, result.time ?? 0);
    if (status === 'failed') file.fail(name, describe({ tapError: faultOf(child), ...result }));
  });
  return own;
}

const faultOf = (parser) => parser?.failures?.find((each) => each.tapError)?.tapError;

// Tap would take an early exit for a file with fewer tests, so the file's process tells of one.
function watchExit(spawn) {
  if (spawn.command !== process.execPath) return () => undefined;
  const log = path.join(tmpdir(), `.cloche-exit-${process.pid}-${++spawned}`);
  spawn.args = [`--require=${PRELOAD}`, ...spawn.args];
  spawn.env.CLOCHE_EXIT_LOG = log;
  return () => report.attempt(() => JSON.parse(/^\["exit",.*/m.exec(fs.readFileSync(log, 'utf8'))[0]).slice(1), null);
}

function conclude(spawn, file, exit) {
  const { exitCode, signal } = spawn.options;
  if (exit) file.fail('', { message: `It called ${exit[0]} before its natural end.`, stack: exit[1] });
  if (!file.isBlamed && (exitCode || signal || !spawn.results?.ok)) {
    const ended = signal ? `It was ended by ${signal}.` : exitCode && `It exited with code ${exitCode}.`;
    const fault = faultOf(spawn.parser);
    const bailed = spawn.results?.bailout && `It bailed out: ${spawn.results.bailout}`;
    file.fail('', { message: [bailed, fault && `Its TAP has a fault: ${fault}.`, ended].filter(Boolean).join(' ') || 'Tap failed it.' });
  }
  file.done();
}

// In the runner's process, each `Spawn` is a test file.
module.exports = function follow({ prototype }, isAlone) {
  around(prototype, 'main', function (main, next) {
    const file = new Subject(path.resolve(this.cwd, this.name), isAlone);
    const exitOf = watchExit(this);
    // A snapshot that is written and thrown away can never fail a test.
    this.env.TAP_SNAPSHOT = asked.update_snapshots ? '1' : '0';
    listen(this.parser, [], file);
    if (isAlone) this.parser.on('extra', report.print);
    return main(() => {
      conclude(this, file, exitOf());
      next();
    });
  });
};
