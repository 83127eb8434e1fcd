// Spares Node the search for what dependencies require of each other. That is two thirds of a test's
// path calls, and each waits for the observer. The answers are sealed with V8's compile cache.
'use strict';

const fs = require('node:fs');
const Module = /** @type {any} */ (require('node:module'));
const path = require('node:path');

// reuse/shortcuts.py knows this name.
const FILE = 'lookups.json';
const REQUIRED = /\brequire\(\s*(['"])([\w@./-]+)\1\s*\)/g;
// With these, or with options from a file, Node may come to other answers.
const OTHER_WAYS = /preserve.symlinks|permission|(config|env).file/i;

const { keys } = Object;
const extensions = () => `${keys(Module._extensions)}`;
const asked = new Set();

// The text only chooses the questions. Node answers them, into its own table.
function ask(file, text) {
  const parent = Object.assign(new Module(file), { filename: file, paths: Module._nodeModulePaths(path.dirname(file)) });
  for (const [, , name] of text.matchAll(REQUIRED)) {
    if (Module.isBuiltin(name)) continue;
    const places = Module._resolveLookupPaths(name, parent);
    try {
      if (Module._findPath(name, places, false)) asked.add([name, ...places].join('\0'));
    } catch {
      // The run that needs this module has the error to show.
    }
  }
}

// Node keeps no answer that came from a package's `exports`, so none depends on conditions.
function write(directory) {
  const answers = [...asked].map((key) => [key, Module._pathCache[key]]).filter(([, file]) => file);
  fs.writeFileSync(path.join(directory, FILE), JSON.stringify([extensions(), Object.fromEntries(answers)]));
}

function adopt(directory) {
  if (OTHER_WAYS.test([...process.execArgv, process.env.NODE_OPTIONS, ...keys(process.env)].join(' '))) return;
  const [tried, answers] = JSON.parse(fs.readFileSync(path.join(directory, FILE), 'utf8'));
  Object.setPrototypeOf(answers, null);
  // A loader or an option that adds an extension, or changes their order, changes the answers.
  const get = (_, key) => (extensions() === tried ? answers[key] : undefined);
  Object.setPrototypeOf(Module._pathCache, new Proxy(Object.create(null), { get }));
}

module.exports = { adopt, ask, write };

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/lookups.cjs
