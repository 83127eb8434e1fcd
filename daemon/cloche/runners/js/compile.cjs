// Fills V8's compile cache with dependencies, looks up what they require, and runs none of them.
'use strict';

const Module = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const lookups = require('./lookups.cjs');
const sealed = require('./sealed.cjs');

const COMPILED = Symbol('compiled');

// Node asks for the exports after it has compiled a module, and before it runs it.
function compileScript(text, file) {
  const module = /** @type {any} */ (new Module(file));
  Object.defineProperty(module, 'exports', {
    get() {
      throw COMPILED;
    },
  });
  try {
    module._compile(text, file, 'commonjs');
  } catch (error) {
    return error === COMPILED;
  }
  return false;
}

// Node compiles a whole graph before it links it, and this one cannot be linked.
function compileModule(file) {
  const text = `import ${JSON.stringify(pathToFileURL(file))}; import { none } from 'node:os';`;
  return import(`data:text/javascript,${encodeURIComponent(text)}`).catch(() => {});
}

// No module is compiled by a Node that would run one.
function holdsBack() {
  const trial = 'globalThis.hasRun = true;';
  process.removeAllListeners('warning');
  compileScript(`${trial} export {};`, __filename);
  return compileScript(trial, __filename) && !('hasRun' in globalThis);
}

module.exports = (job) => {
  const isPossible = holdsBack() && Module.enableCompileCache?.(job.sealing.directory).directory;
  async function make(name) {
    const file = path.join(job.world, name);
    if (file.endsWith('.mjs')) return isPossible && compileModule(file);
    const text = sealed.read(file);
    lookups.ask(file, text);
    if (isPossible && !compileScript(text, file)) await compileModule(file);
  }
  sealed.seal(make, () => lookups.write(job.sealing.directory));
  return process.argv.slice(1);
};
