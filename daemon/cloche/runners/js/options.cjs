// The options of `cloche test` that a runner's own command line cannot say.
'use strict';

const report = require('./report.cjs');

// This is the longest time that a timer takes.
const FOR_EVER_MS = 2 ** 31 - 1;

// These are the fields of `RunOptions` that reach a job, with its `attempt`. A command that runs
// whole also has `words`, which are each runner's own for them, and `needs_runner`.
const given = {};

function adopt(options = {}) {
  Object.assign(given, options);
}

// Tells the daemon that one call of a whole command has its options, and so does not ignore them.
function confirm() {
  if (given.needs_runner) report.relay(JSON.stringify(['script', { role: 'took' }]));
}

// Matches the names that match `--name`, among those that the project's own filter lets through.
function namePattern(own, isInverted = false) {
  confirm();
  if (!own) return new RegExp(given.name);
  const ownPart = `(?${isInverted ? '!' : '='}[^]*?(?:${own.source ?? own}))`;
  return new RegExp(`^(?=[^]*?(?:${given.name}))${ownPart}`, own.flags);
}

function awaitDebugger() {
  if (!given.inspect_port) return;
  const inspector = require('node:inspector');
  inspector.open(given.inspect_port, '127.0.0.1', true);
  if (!inspector.url()) throw new Error(`Port ${given.inspect_port} is taken. Use --inspect-port.`);
}

// Gives the changes to jest's global configuration.
function forJest(own) {
  awaitDebugger();
  return {
    ...(given.name && { testNamePattern: namePattern(own.testNamePattern).source }),
    ...(given.bail && { bail: 1 }),
    ...(given.inspect_port && { testTimeout: FOR_EVER_MS }),
  };
}

// The first configuration is the root's.
function forVitest(configs) {
  const common = given.name && namePattern(configs[0].testNamePattern);
  for (const config of configs) {
    if (common) config.testNamePattern = common;
    if (given.bail) config.bail = 1;
    if (given.inspect_port) Object.assign(config, { testTimeout: FOR_EVER_MS, hookTimeout: FOR_EVER_MS });
  }
}

function forMocha(mocha) {
  const { options } = mocha;
  if (given.name) Object.assign(options, { grep: namePattern(options.grep, options.invert), fgrep: undefined, invert: false });
  if (given.bail) mocha.bail(true).options.bail = true;
  if (given.inspect_port) mocha.timeout(0);
  awaitDebugger();
}

const isNameFilter = (word, before) => /^--test-name-pattern(=|$)/.test(word) || before === '--test-name-pattern';

// Gives Node's arguments for one call of a whole command. `head` ends with its main module, if any.
function callWith({ runner, program }, head, words) {
  const added = given.words?.[runner.name];
  // borp has a command line of its own, which takes none of Node's options.
  if (!added || program === 'borp') return [...head, ...words];
  if (runner.name !== 'node') {
    if (!given.name) confirm();
    return [...head, ...require('./packages.cjs').withOptions(words, added)];
  }
  confirm();
  // Node would run the tests that match either pattern.
  const kept = (list) => list.filter((word, at) => !given.name || !isNameFilter(word, list[at - 1]));
  return program === 'node' ? [...added, ...kept([...head, ...words])] : [...head, ...added, ...kept(words)];
}

module.exports = { FOR_EVER_MS, adopt, awaitDebugger, callWith, forJest, forMocha, forVitest, given, namePattern };

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/options.cjs
