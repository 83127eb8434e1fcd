// Has vitest run ahead of an edit: into a test file's imports, but never into its tests.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const ahead = require('./ahead.cjs');
const { headOf } = require('./heads.cjs');
const { around } = require('./packages.cjs');
const report = require('./report.cjs');

const SETUP = path.join(__dirname, 'vitest-ahead-setup.mjs');
const ENVIRONMENTS = ['node', 'jsdom', 'happy-dom', 'edge-runtime'];
const READS_PRAGMAS = /^(getSpecification(sOptions|sEnvironments|Docblock)|groupFilesByEnv)$/;

function runAhead(vitest, { world, files: [file], ahead: { pragmas, head } }, addSetUp) {
  if (!process.getBuiltinModule) return ahead.park();
  for (const project of vitest.projects) {
    // Another environment is the project's code, which loads before the set-up can watch it.
    if (!project.provide || !ENVIRONMENTS.includes(project.config.environment)) return ahead.park();
    project.provide('cloche', { world, file, head, directory: __dirname });
    addSetUp(project, SETUP);
  }
  if (pragmas === undefined) return;
  ahead.standIn(fs.promises, 'readFile', file, READS_PRAGMAS, async () => pragmas);
}

function reportHead(vitest, file) {
  around(vitest, 'runFiles', async (runFiles, ...given) => {
    const result = await runFiles(...given);
    const environments = vitest.projects.flatMap(({ vite }) => Object.values(vite?.environments ?? {}));
    const modules = environments.map(({ moduleGraph }) => moduleGraph.getModuleById(file));
    const code = modules.map((each) => each?.transformResult?.code).find(Boolean);
    if (code) report.attempt(() => report.send('head', JSON.stringify(headOf(code))));
    return result;
  });
}

module.exports = (vitest, job, addSetUp) => {
  if (job.ahead) runAhead(vitest, job, addSetUp);
  if (job.files.length === 1) reportHead(vitest, job.files[0]);
};
