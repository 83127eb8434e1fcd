// Replaces jest's caches, whose keys leave out what a transformer read, and which tests can write to.
'use strict';

const { createRequire } = require('node:module');
const inputs = require('./jest-inputs.cjs');
const { around, extended, whenLoaded, whenRequiredBy } = require('./packages.cjs');
const sealed = require('./sealed.cjs');

const CONFIG = /\/jest-config\/build\/index\.js$/;
const TRANSFORM = /\/@jest\/transform\/build\/index\.js$/;
const TRANSFORMER = /\/@jest\/transform\/build\/(index|ScriptTransformer)\.js$/;
const RUNTIME = /\/jest-runtime\/build\/index\.js$/;
// Tools keep their caches in the hidden directories.
const INSTALLED = /\/node_modules\/(?!\.)(?!.*\/node_modules\/\.).*\.[cm]?js$/;

const served = new WeakSet();
const texts = new Map();

const idOf = (config) => config.id ?? config.name;

function flagsOf({ configString: _, ...options }) {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== Object(value)));
}

function serve(transformer, name) {
  around(transformer, name, (transform, text, file, options) => {
    const { config, configString } = options;
    const isPure = inputs.isForgetful(inputs.transformerOf(config, file));
    const entry = isPure && !options.isRehearsal && sealed.entry([idOf(config), file, name, flagsOf(options)], text, configString);
    if (!entry) return transform(text, file, options);
    if (entry.found) return entry.found;
    const keep = (made) => (entry.keep(made.code ? { code: made.code, map: made.map } : made), made);
    const made = transform(text, file, options);
    return made?.then ? made.then(keep) : made && keep(made);
  });
}

// Unless its transformer does it, jest has Babel add the counters of coverage to each module.
function serveCounters(scripts, config) {
  around(scripts, '_instrumentFile', (instrument, file, input, canMap, options) => {
    const text = JSON.stringify([input.code ?? input, input.map, canMap]);
    const isPure = inputs.isForgetful(inputs.transformerOf(config, file));
    const entry = isPure && sealed.entry([idOf(config), file, 'process', flagsOf(options)], text, 'counters');
    if (entry?.found) return entry.found;
    const made = instrument(file, input, canMap, options);
    if (entry && made.code) entry.keep({ code: made.code, map: made.map });
    return made;
  });
}

function serveTransformers() {
  whenLoaded(TRANSFORM, (exported) => {
    async function createScriptTransformer(...given) {
      const scripts = await exported.createScriptTransformer(...given);
      serveCounters(scripts, given[0]);
      for (const { transformer } of scripts._transformCache?.values() ?? []) {
        if (served.has(transformer) || !Object.isExtensible(transformer)) continue;
        served.add(transformer);
        for (const name of ['process', 'processAsync']) serve(transformer, name);
      }
      return scripts;
    }
    return extended(exported, { createScriptTransformer });
  });
}

// Jest's own `fs` has Yarn's patches, by which it reads in a zip file.
function textOf(fs, file) {
  if (!texts.has(file)) texts.set(file, fs.readFileSync(file, 'utf8'));
  return texts.get(file);
}

// Jest reads and examines each dependency again for each file, and every such call is observed. It
// wants only a modification time, which is the same for all.
function rememberDependencies(world) {
  let status;
  const isInstalled = (file) => typeof file === 'string' && file.startsWith(`${world}/`) && INSTALLED.test(file);
  whenRequiredBy(RUNTIME, 'graceful-fs', (fs) => ({
    ...fs,
    readFileSync(file, encoding) {
      if (!isInstalled(file) || (encoding && encoding !== 'utf8')) return fs.readFileSync(file, encoding);
      return encoding ? textOf(fs, file) : Buffer.from(textOf(fs, file));
    },
  }));
  whenRequiredBy(TRANSFORMER, 'graceful-fs', (fs) => ({
    ...fs,
    statSync: (file, options) => (texts.has(file) ? (status ??= fs.statSync(file)) : fs.statSync(file, options)),
  }));
}

async function seal(configs, from) {
  const runner = createRequire(from).resolve('jest-runner');
  const { createScriptTransformer } = createRequire(runner)('@jest/transform');
  // Jest sets this as it starts to run files.
  process.env.JEST_WORKER_ID = '1';
  const transformers = new Map();
  await sealed.seal(async ([id, file, name, flags]) => {
    const config = configs.find((each) => idOf(each) === id);
    if (!transformers.has(id)) transformers.set(id, await createScriptTransformer(config));
    const method = name === 'process' ? 'transformSource' : 'transformSourceAsync';
    await transformers.get(id)[method](file, sealed.read(file), flags);
  });
}

function use(job) {
  whenLoaded(CONFIG, (exported, file) => {
    async function readConfigs(...given) {
      const read = await exported.readConfigs(...given);
      const configs = read.configs.map((config) => Object.freeze({ ...config, cache: false }));
      if (job.sealing) await seal(configs, file);
      return { ...read, configs };
    }
    return extended(exported, { readConfigs });
  });
  if (!sealed.takesShortcuts()) return;
  if (job.sealing) inputs.follow();
  serveTransformers();
  if (job.files.length) rememberDependencies(job.world);
}

module.exports = { INSTALLED, textOf, use };
