// Has a standby find, read and compile the packages that a test file last imported, and run none.
// Jest's resolver and V8 keep what they learn, and the next file mostly imports the same.
'use strict';

const fs = require('node:fs');
const { isBuiltin } = require('node:module');
const path = require('node:path');
const vm = require('node:vm');
const { INSTALLED, textOf } = require('./jest-caches.cjs');
const { directoryOf } = require('./packages.cjs');
const { attempt } = require('./report.cjs');

const IMPORTED = /\b(?:from|import|require\()\s*['"]((@[\w.-]+\/)?\w[\w.-]*)([\w./-]*)['"]/g;
// A module that is required on an indented line is often never needed.
const REQUIRED = /^\S.{0,200}?\brequire\(['"]([\w@./-]+)['"]\)/gm;
const PARAMETERS = ['module', 'exports', 'require', '__dirname', '__filename', 'jest'];
const MOST_MODULES = 2000;

function prefetch(Resolver, config, file, text) {
  const extensions = config.moduleFileExtensions.map((each) => `.${each}`);
  const options = { extensions, moduleDirectory: ['node_modules'], conditions: ['require', 'node', 'default'] };
  const modules = new Set();
  const hits = [];
  let hasMissed = false;
  function find(name, basedir) {
    if (isBuiltin(name) || modules.size >= MOST_MODULES) return;
    const resolve = () => Resolver.findNodeModule(name, { ...options, basedir });
    const found = resolve();
    if (!found?.includes('/node_modules/')) return void (hasMissed = true);
    hits.push(resolve);
    if (INSTALLED.test(found)) modules.add(found);
  }
  for (const [, name, , rest] of text.matchAll(IMPORTED)) {
    const directory = attempt(() => directoryOf(name, path.dirname(file)), '');
    // A look at a workspace's own package would make it an input of every file.
    if (directory.includes('/node_modules/')) find(name + rest, directory);
  }
  for (const filename of modules) {
    const code = textOf(fs, filename);
    for (const [, name] of code.matchAll(REQUIRED)) find(name, path.dirname(filename));
    attempt(() => vm.compileFunction(code, PARAMETERS, { filename, importModuleDynamically: /** @type {any} */ (() => {}) }));
  }
  if (!hasMissed) return;
  // The resolver remembers what is absent too, and a test may write that before it is required.
  Resolver.clearDefaultResolverCache();
  for (const resolve of hits) resolve();
}

module.exports = (Resolver, configs, { world, ahead: { drafts } }) => {
  if (process.versions.pnp || configs.some((config) => config.resolver)) return;
  // Jest forgets what it resolved for its configuration as it starts a run. That happens here instead.
  const forget = Resolver.clearDefaultResolverCache;
  forget.call(Resolver);
  for (const [name, text] of Object.entries(drafts)) prefetch(Resolver, configs[0], `${world}/${name}`, text);
  Resolver.clearDefaultResolverCache = () => void (Resolver.clearDefaultResolverCache = forget);
};
