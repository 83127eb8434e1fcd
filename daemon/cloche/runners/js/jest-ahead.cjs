// Has jest run ahead of an edit: into a test file's imports, but never into its tests.
'use strict';

const fs = require('node:fs');
const { createRequire } = require('node:module');
const vm = require('node:vm');
const ahead = require('./ahead.cjs');
const { headOf, replaying } = require('./heads.cjs');
const inputs = require('./jest-inputs.cjs');
const prefetch = require('./jest-prefetch.cjs');
const types = require('./jest-types.cjs');
const { around, extended, whenLoaded } = require('./packages.cjs');
const report = require('./report.cjs');
const { RUNS_EARLY, takesShortcuts } = require('./sealed.cjs');

const CONFIG = /\/jest-config\/build\/index\.js$/;
const CIRCUS = /\/jest-circus\/(build\/)?runner\.js$/;
const TRANSFORM = /\/@jest\/transform\/build\/index\.js$/;
// Up to version 29, a module's script gives an object that has its function under this name.
const MODULE = 'Object.<anonymous>';
const REHEARSALS = 3;
// Jest's runtime would load these for its first file.
const LOADED_LATE = ['jest-runtime', 'jest-snapshot', 'jest-mock', '@jest/fake-timers', '@jest/test-result', 'glob'];
const USUAL_ENVIRONMENT = /\/node_modules\/jest-environment-(node|jsdom)\//;

const transformerOf = (runtime) => runtime._scriptTransformer ?? runtime.transformCache?.scriptTransformer;

// Jest compiles the file as if it were empty, and gets a function that has `codeOf(require)` make
// the real code. The imports so find their parent and the main module as they always do.
function postpone(runtime, file, codeOf) {
  let isDue = true;
  function standIn(compile) {
    isDue = false;
    return function (module, exports, load, ...rest) {
      const [code, replayed] = codeOf(load);
      return compile(code).call(this, module, exports, replayed, ...rest);
    };
  }
  around(runtime, 'createScriptFromCode', (create, code, name) => {
    if (!isDue || name !== file) return create(code, name);
    const compileIn = (context) => (real) => create(real, name).runInContext(context)[MODULE];
    return { runInContext: (context) => ({ [MODULE]: standIn(compileIn(context)) }) };
  });
  around(vm, 'compileFunction', (compile, code, names, options) => {
    if (!isDue || options?.filename !== file) return compile(code, names, options);
    return standIn((real) => compile(real, names, options));
  });
  return () => isDue && ahead.giveUp();
}

// `texts` holds the files that the runtime has read.
function importHead(runtime, texts, file, head) {
  const transformer = transformerOf(runtime);
  const { transform } = transformer;
  texts.set(file, '');
  const empty = { code: '', originalCode: '', sourceMapPath: null };
  let options;
  transformer.transform = function (name, given) {
    if (name !== file) return Reflect.apply(transform, this, arguments);
    transformer.transform = transform;
    texts.delete(file);
    options = given;
    return empty;
  };
  return postpone(runtime, file, (load) => {
    try {
      const results = [];
      const loadImports = () => head.forEach(([name]) => results.push(load(name)));
      const fill = () => Object.assign(empty, transformer.transform(file, options));
      if (!types.agrees(loadImports, fill)) return ahead.giveUp();
      if (empty.sourceMapPath) runtime.getSourceMaps().set(file, empty.sourceMapPath);
      return [empty.code, replaying(load, head, results, empty.code)];
    } catch {
      // A cold run has the error's true stack.
      return ahead.giveUp();
    }
  });
}

// A transformer's first few modules take it several times as long as later ones.
function rehearse(scripts, file, text) {
  const { transformer, transformerConfig = {} } = scripts._getTransformer(file) ?? {};
  if (!transformer?.process || !scripts.shouldTransform(file) || RUNS_EARLY.test(text)) return;
  const [config, { configString }] = [scripts._config, scripts._cache];
  const options = { cacheFS: new Map(), config, configString, instrument: false, isRehearsal: true, transformerConfig };
  // Only now does ts-jest read whether it checks types.
  transformer._configsFor?.(options);
  const name = inputs.transformerOf(config, file);
  if (!inputs.isForgetful(name)) return inputs.isTsJest(name) && types.rehearse(transformer, file, options);
  for (let round = 0; round < REHEARSALS; round++) transformer.process(text, file, options);
}

function rehearseAll(scripts, world, drafts) {
  for (const [name, text] of Object.entries(drafts)) report.attempt(() => rehearse(scripts, `${world}/${name}`, text));
}

function runAhead({ world, files: [file], ahead: { drafts, pragmas, head } }) {
  let texts, isFirst = true;
  if (pragmas !== undefined) {
    ahead.standIn(fs, 'readFileSync', file, /^runTestInternal$/, () => pragmas);
  }
  whenLoaded(TRANSFORM, (exported, from) => {
    // The first stack that a test looks at would load this.
    report.attempt(() => createRequire(from)('@jridgewell/trace-mapping'));
    function createScriptTransformer(config, given) {
      texts = given ?? texts;
      // Jest keeps the text that it took the docblock from.
      if (pragmas !== undefined) given?.delete(file);
      // Only jest-circus tells when tests are about to start.
      if (given && !CIRCUS.test(config.testRunner)) ahead.park();
      return exported.createScriptTransformer(config, given);
    }
    return extended(exported, { createScriptTransformer });
  });
  aroundAdapter((environment, runtime, path) => {
    if (!isFirst) return;
    isFirst = false;
    ahead.watchDate(environment.global);
    const inherited = environment.handleTestEvent?.bind(environment);
    environment.handleTestEvent = (event, state) => {
      if (event.name === 'run_start') ahead.park();
      return inherited?.(event, state);
    };
    rehearseAll(transformerOf(runtime), world, drafts);
    if (!head?.length || path !== file || !texts || !transformerOf(runtime)) return;
    around(runtime, 'requireModule', (load, from, ...rest) => {
      if (from !== file || rest.length) return load(from, ...rest);
      const check = importHead(runtime, texts, file, head);
      try {
        return load(from);
      } finally {
        check();
      }
    });
  });
}

// Loads what any file of these projects would need outside its own context.
async function warmUp({ configs, globalConfig }, from, job) {
  const load = createRequire(createRequire(from).resolve('jest-runner'));
  load('jest-runner');
  // A global set-up comes first, and may set variables that the rest reads as it loads.
  if ([globalConfig, ...configs].some((config) => config.globalSetup)) return;
  // Jest sets this as it starts to run files.
  process.env.JEST_WORKER_ID = '1';
  for (const name of LOADED_LATE) report.attempt(() => createRequire(load.resolve('jest-runtime'))(name));
  for (const config of configs.filter(inputs.hasOnlyKnownTransformers)) {
    const scripts = await load('@jest/transform').createScriptTransformer(config);
    if (USUAL_ENVIRONMENT.test(config.testEnvironment)) load(config.testEnvironment);
    rehearseAll(scripts, job.world, job.ahead.drafts);
  }
  if (takesShortcuts()) report.attempt(() => prefetch(load('jest-resolve').default, configs, job));
}

function standBy(job) {
  whenLoaded(CONFIG, (exported, from) => {
    async function readConfigs(...given) {
      const read = await exported.readConfigs(...given);
      if (!job.ahead) return read;
      // A cold run has the error's true place.
      await warmUp(read, from, job).catch(ahead.giveUp);
      ahead.takeFiles(job);
      return read;
    }
    return extended(exported, { readConfigs });
  });
}

function aroundAdapter(prepare) {
  whenLoaded(CIRCUS, (adapter) => (globalConfig, config, environment, runtime, path, ...rest) => {
    prepare(environment, runtime, path);
    return (adapter.default ?? adapter)(globalConfig, config, environment, runtime, path, ...rest);
  });
}

function reportHead(files) {
  let isDue = true;
  aroundAdapter((_, runtime) => {
    const [file, other] = files;
    if (other) return;
    around(transformerOf(runtime) ?? {}, 'transform', (transform, name, ...rest) => {
      const result = transform(name, ...rest);
      if (isDue && name === file) report.send('head', JSON.stringify(headOf(result.code)));
      isDue &&= name !== file;
      return result;
    });
  });
}

module.exports = (job) => {
  if (job.ahead) (job.ahead.awaits_files ? standBy : runAhead)(job);
  // This wraps first, so it sees the real code and not the empty stand-in.
  reportHead(job.files);
};
