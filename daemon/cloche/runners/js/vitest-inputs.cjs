// Notes what vitest's main process reads only on behalf of a worker. vitest-turn.mjs is the other half.
'use strict';

const { AsyncLocalStorage } = require('node:async_hooks');
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const notes = require('./notes.cjs');
const { around } = require('./packages.cjs');

const TURN = path.join(__dirname, 'vitest-turn.mjs');
const DEPENDENCY = /\/node_modules\//;
// These plugins keep nothing of one module for another. Any other might.
const FORGETFUL = /^(vite|vitest|builtin|native)(:|$)|^(alias|vite-plugin-svelte(:.*)?|solid|swc)$/;

// These are the modules that Vite has read, in order.
const loaded = [];

const isForgetful = (plugin) => FORGETFUL.test(plugin.name);

function callerOf(callee) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, sites) => sites[0], stackTraceLimit: 1 });
  const holder = {};
  Error.captureStackTrace(holder, callee);
  const site = holder.stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return site;
}

// Only the caller tells the loader's read from a plugin's. Vitest itself reads each test file for
// its docblock.
function followReads(servers, files) {
  // A server that the project starts for itself keeps its modules for whoever asks.
  const inOwnServer = new AsyncLocalStorage();
  for (const owner of servers.flatMap((server) => [server, ...Object.values(server.environments ?? {})])) {
    around(owner, 'transformRequest', (request, ...given) => inOwnServer.run(true, request, ...given));
  }
  const { readFile } = fs.promises;
  /** @type {any} */ (fs.promises).readFile = function read(file, ...rest) {
    if (typeof file === 'string' && !DEPENDENCY.test(file)) {
      const site = callerOf(read);
      const isIn = (name) => site?.getFileName()?.includes(`/node_modules/${name}/dist/`);
      const isVites = site?.getFunctionName() === 'loadAndTransform' && (isIn('vite') || isIn('rolldown-vite'));
      const isLoader = isVites && inOwnServer.getStore();
      if (isLoader) loaded.push(file);
      if (isLoader || (isIn('vitest') && files.includes(file))) notes.opened(file);
    }
    return readFile(file, ...rest);
  };
  Module.syncBuiltinESMExports();
}

// What an unknown plugin makes may hold any module that it was shown before.
function distrust(plugin) {
  for (const name of ['load', 'transform']) {
    const [owner, key] = plugin[name]?.handler ? [plugin[name], 'handler'] : [plugin, name];
    around(owner, key, async (hook, ...given) => {
      const made = await hook(...given);
      const id = given[name === 'load' ? 0 : 1];
      if (made && (made.code ?? made) !== given[0]) {
        for (const file of loaded.splice(0)) {
          if (file === id) loaded.push(file);
          else notes.shares(file);
        }
      }
      return made;
    });
  }
}

// The modules of a global set-up run in this process, and Vite reads one only once for all who ask.
function shareModulesOf({ runner }) {
  const modules = runner?.evaluatedModules?.idToModuleMap ?? runner?.moduleCache;
  for (const id of modules?.keys() ?? []) if (id.startsWith('/')) notes.shares(id.replace(/\?.*/, ''));
}

// A module that is mocked by a factory, or imported only in a branch, is resolved and never loaded.
function noteResolved(server) {
  for (const { moduleGraph } of Object.values(server.environments ?? { server })) {
    for (const file of moduleGraph.fileToModulesMap.keys()) {
      if (file.startsWith('/') && !DEPENDENCY.test(file)) notes.module(file);
    }
  }
}

// Takes a run whose files each get a new worker or context, one at a time. `addSetUp` has each file
// of a project begin with a module.
function follow(vitest, files, addSetUp) {
  const servers = vitest.projects.map((project) => project.vite ?? project.server);
  const plugins = new Set(servers.flatMap((server) => server.config.plugins));
  for (const plugin of plugins) if (!isForgetful(plugin)) distrust(plugin);
  for (const project of vitest.projects) addSetUp(project, TURN);
  followReads(servers, files);
  // Up to version 4, vitest takes each file's size, only to put them in order.
  around(vitest.cache?.stats ?? {}, 'populateStats', (populate, ...given) => {
    notes.loading();
    return populate(...given);
  });
  around(vitest, 'initializeGlobalSetup', async (setUp, ...given) => {
    notes.forAll();
    await setUp(...given);
    notes.loading();
  });
  around(vitest, 'runFiles', async (runFiles, ...given) => {
    notes.loading();
    try {
      return await runFiles(...given);
    } finally {
      notes.forAll();
    }
  });
  around(require('./ending.cjs'), 'prove', (prove, code) => {
    [vitest, vitest.coreWorkspaceProject ?? {}, ...vitest.projects].forEach(shareModulesOf);
    servers.forEach(noteResolved);
    prove(code);
  });
}

module.exports = { follow, followReads, isForgetful, noteResolved };
