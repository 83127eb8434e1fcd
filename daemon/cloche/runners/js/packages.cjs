// Finds the project's own installed runner.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');

// By directory, because a package's `exports` can hide the files that are needed.
function directoryOf(name, from = process.cwd()) {
  const candidates = Module._nodeModulePaths(from).map((modules) => path.join(modules, name));
  const found = candidates.find((directory) => fs.existsSync(path.join(directory, 'package.json')));
  if (!found) throw new Error(`Cannot find ${name} in node_modules. Install the dependencies.`);
  return fs.realpathSync(found);
}

function programOf(name) {
  const directory = directoryOf(name);
  const { bin } = require(path.join(directory, 'package.json'));
  return path.join(directory, bin[name] ?? bin);
}

// Whoever requires this file from now on gets `wrap(its exports)`.
function replaceExports(file, wrap) {
  const original = require(file);
  require.cache[file].exports = wrap(original);
}

module.exports = { directoryOf, programOf, replaceExports };

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/packages.cjs
