// Notes which modules each file of a split run of jest loads, so that it depends on those alone.
'use strict';

const path = require('node:path');
const types = require('./jest-types.cjs');
const notes = require('./notes.cjs');
const { around, extended, whenLoaded, whenRequiredBy } = require('./packages.cjs');

// These read a file only in order to load it for the current test file.
const LOADERS = /\/jest-(runtime|runner)\/build\/(index|runTest)\.js$/;
const RESOLVER = /\/jest-resolve\/build\/index\.js$/;
const TRANSFORM = /\/@jest\/transform\/build\/index\.js$/;
const TS_JEST = /\/ts-jest\/dist\/(legacy\/)?ts-jest-transformer\.js$/;
const OWN_RUNNER = /\/jest-runner\/build\/index\.js$/;
const DEPENDENCY = /\/node_modules\//;
// These transformers keep nothing of one module for another. Any other might.
const FORGETFUL = new RegExp(
  '/node_modules/(babel-jest|@swc(-node)?/jest|esbuild-jest|@sucrase/jest-plugin|' +
    'jest-transform-stub|next/dist/build/swc|react-scripts/config/jest|ts-jest)/',
);

// These are the loader's reads in the current turn. Between turns there is no list.
let reads;
let tsJest;

function transformerOf(config, file) {
  return config.transform.find(([pattern]) => new RegExp(pattern).test(file))?.[1];
}

// Without `isolatedModules`, ts-jest checks each module against all that it has seen.
function checksTypes() {
  return !tsJest?._cachedConfigSets?.every(({ configSet }) => configSet.isolatedModules);
}

// A transformer that is built on ts-jest may keep more than its program.
const isTsJest = (transformer) => !!transformer?.includes('/node_modules/ts-jest/');

function isForgetful(transformer) {
  if (!transformer) return true;
  return FORGETFUL.test(transformer) && !(transformer.includes('/ts-jest/') && checksTypes());
}

const hasOnlyKnownTransformers = (config) => config.transform.every(([, name]) => FORGETFUL.test(name));

function begin(file, config) {
  types.begin(file);
  // Another runner may run several files at once, and another runtime may keep modules.
  if (!OWN_RUNNER.test(config.runner) || config.runtime || config.moduleLoader) return notes.blind();
  notes.turn(file);
  notes.scratch(config.cacheDirectory);
  reads = [];
}

function end(file, config) {
  if (!reads) return;
  const own = reads.filter((each) => {
    const transformer = transformerOf(config, each);
    return isForgetful(transformer) || (isTsJest(transformer) && types.isApart(each));
  });
  types.end(own);
  const snapshot = path.join(path.dirname(file), '__snapshots__', `${path.basename(file)}.snap`);
  for (const each of config.snapshotResolver ? own : [...own, snapshot]) {
    notes.opened(each);
    notes.uses(each);
  }
  reads = undefined;
  notes.forAll();
}

function follow() {
  types.follow();
  whenRequiredBy(LOADERS, 'graceful-fs', (fs) => ({
    ...fs,
    readFileSync(file, options) {
      // Dependencies seldom change, and are too many to note.
      if (!DEPENDENCY.test(file)) reads?.push(file);
      return fs.readFileSync(file, options);
    },
  }));
  whenLoaded(RESOLVER, (exports) => {
    // A module that is mocked by a factory is resolved, and never loaded.
    around(exports.default, 'findNodeModule', (find, ...given) => {
      const found = find(...given);
      if (reads && found?.startsWith('/') && !DEPENDENCY.test(found)) notes.module(found);
      return found;
    });
    return exports;
  });
  // A transformer that wants another module must open it, and not take the loader's copy unseen.
  whenLoaded(TRANSFORM, (exports) =>
    extended(exports, { createScriptTransformer: (config) => exports.createScriptTransformer(config) }),
  );
  whenLoaded(TS_JEST, (exports) => {
    tsJest ??= exports.TsJestTransformer;
    return exports;
  });
}

module.exports = { begin, end, follow, hasOnlyKnownTransformers, isForgetful, isTsJest, transformerOf };
