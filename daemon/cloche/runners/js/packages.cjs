// Finds the project's own installed runner, and gets between its modules.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const report = require('./report.cjs');

// This goes by directory, because a package's `exports` can hide the files that are needed.
function directoryOf(name, from = process.cwd()) {
  const candidates = Module._nodeModulePaths(from).map((modules) => path.join(modules, name));
  if (process.versions.pnp) candidates.unshift(...require('./pnp.cjs').candidatesFor(name, from));
  const found = candidates.find((directory) => fs.existsSync(path.join(directory, 'package.json')));
  if (!found) throw new Error(`Cannot find ${name} in node_modules. Install the dependencies.`);
  return fs.realpathSync(found);
}

// Finds the copy of a package that the main module is part of, or else would load.
const nearMain = (name) => directoryOf(name, path.dirname(fs.realpathSync(process.argv[1])));

const manifestIn = (directory) => require(path.join(directory, 'package.json'));

// A package's `exports` can hide this file too.
const importFrom = (directory, file) => import(pathToFileURL(path.join(directory, file)).href);

function programOf(name, command = name) {
  const directory = directoryOf(name);
  const { bin } = manifestIn(directory);
  return path.join(directory, bin[command] ?? bin);
}

const majorIn = (directory) => Number.parseInt(manifestIn(directory).version);

// Completes "It runs whole because" for a version outside these majors, and is otherwise empty.
function whyUnchecked(directory, { oldest, newest }) {
  const major = majorIn(directory);
  if (major >= oldest && major <= newest) return '';
  const { name, version } = manifestIn(directory);
  return `Cloche knows versions ${oldest} to ${newest} of ${name}, and this is ${version}`;
}

// In a whole command, another version's silence must not be taken for a run with no tests.
function vouchFor(directory, majors) {
  if (!whyUnchecked(directory, majors)) return true;
  report.send('unchecked');
  return false;
}

// What follows `--` is no option.
const endOfOptions = (words) => (words.includes('--') ? words.indexOf('--') : words.length);
const withOptions = (words, added) => words.toSpliced(endOfOptions(words), 0, ...added);
const withoutOptions = (words, pattern) => words.filter((word, at) => !pattern.test(word) || at > endOfOptions(words));

// Whoever loads a file whose path matches gets `wrap(its exports, its path)` from now on.
function whenLoaded(pattern, wrap) {
  const { load } = Module.prototype;
  Module.prototype.load = function (file) {
    load.call(this, file);
    if (pattern.test(file.replaceAll(path.sep, '/'))) this.exports = wrap(this.exports, file);
  };
}

// A file whose path matches gets `wrap(the module)` when it requires this name. Others are unaffected.
function whenRequiredBy(pattern, name, wrap) {
  const { load } = Module.prototype;
  Module.prototype.load = function (file) {
    if (pattern.test(file.replaceAll(path.sep, '/'))) {
      around(this, 'require', (require, id) => (id === name ? wrap(require(id)) : require(id)));
    }
    load.call(this, file);
  };
}

// A compiled module's exports cannot be assigned to, so this is a copy.
const extended = (exports, changes) => ({ ...exports, __esModule: true, ...changes });

// Replaces a method with `replacement(the original, bound to its receiver, ...its arguments)`.
function around(owner, name, replacement) {
  const original = owner[name];
  if (typeof original !== 'function') return;
  owner[name] = function (...given) {
    return replacement.call(this, (...passed) => Reflect.apply(original, this, passed), ...given);
  };
}

// Tells `notice` of what a method throws or rejects with, which then goes on its way.
function onThrow(owner, name, notice) {
  function passOn(error) {
    notice(error);
    throw error;
  }
  around(owner, name, (call, ...given) => {
    try {
      const result = call(...given);
      return result?.catch?.(passOn) ?? result;
    } catch (error) {
      return passOn(error);
    }
  });
}

// Describes the property that an assignment would have made.
const plainProperty = (value) => ({ value, writable: true, enumerable: true, configurable: true });

module.exports = {
  around,
  directoryOf,
  extended,
  importFrom,
  majorIn,
  nearMain,
  onThrow,
  plainProperty,
  programOf,
  whenLoaded,
  whenRequiredBy,
  whyUnchecked,
  withOptions,
  withoutOptions,
  manifestIn,
  vouchFor,
};

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/packages.cjs
