// Gives vitest's server the modules of a sealed cache.
'use strict';

const { around } = require('./packages.cjs');
const sealed = require('./sealed.cjs');
const inputs = require('./vitest-inputs.cjs');

// A plugin keeps state for other kinds of file, and loads a module with a query by itself.
const PLAIN = /^\/[^?]*\.[cm]?[jt]sx?$/;

// A configuration can take these from the clock or from chance.
function contextOf({ config }) {
  const shown = (_, value) => (value instanceof RegExp || typeof value === 'function' ? `${value}` : value);
  return JSON.stringify([config.define, config.resolve.alias, config.esbuild, config.oxc], shown);
}

// Vite's own analysis of imports would have done this.
async function restore(environment, node, { result, imports }) {
  for (const url of imports) {
    const imported = await environment.moduleGraph.ensureEntryFromUrl(url);
    imported.importers.add(node);
    node.importedModules.add(imported);
    if (imported.file) environment.getTopLevelConfig().safeModulePaths?.add(imported.file);
  }
  return (node.transformResult ??= result);
}

function serve(project, environment) {
  const context = contextOf(environment);
  around(environment, 'transformRequest', async (transform, url, ...rest) => {
    const node = await environment.moduleGraph.ensureEntryFromUrl(url).catch(() => undefined);
    if (!node || node.transformResult || !PLAIN.test(node.id) || node.id !== node.file) return transform(url, ...rest);
    const wish = [project.name, environment.name, url];
    let entry;
    try {
      entry = sealed.entry(wish, sealed.read(node.file), context + node.id);
    } catch {
      // A plugin may have made up its name.
    }
    if (entry?.found) return restore(environment, node, entry.found).catch(() => transform(url, ...rest));
    const result = await transform(url, ...rest);
    const mocks = environment.pluginContainer.getModuleInfo(node.id)?.meta?.vitestStaticMocks;
    const imports = [...node.importedModules].map((each) => each.url);
    entry?.keep({ result: { ...result, __vitestStaticMocks: mocks }, imports });
    return result;
  });
}

// Before version 4, vitest transforms modules again after Vite has.
function environmentsOf({ vite, runner }) {
  const isPure = runner?.evaluatedModules && vite.config.plugins.every(inputs.isForgetful);
  return isPure ? Object.values(vite.environments).filter((each) => !each.depsOptimizer) : [];
}

function use(vitest, job) {
  // A coverage provider has its own part in each transform.
  for (const project of sealed.takesShortcuts() && !job.options?.measure ? vitest.projects : []) {
    for (const environment of environmentsOf(project)) serve(project, environment);
  }
}

function seal(vitest, job) {
  use(vitest, job);
  const servers = vitest.projects.map((project) => project.vite);
  inputs.followReads(servers, []);
  function make([name, kind, url]) {
    const project = vitest.projects.find((each) => each.name === name);
    return environmentsOf(project).find((each) => each.name === kind).transformRequest(url);
  }
  return sealed.seal(make, () => servers.forEach(inputs.noteResolved));
}

module.exports = { seal, use };
