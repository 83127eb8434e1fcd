// Preloaded into Node: waits for the job, enters the world, and has Node run the job's main module.
// A runner's module exports a function from the job to that module's path and its arguments.
'use strict';

const MESSAGE_FD = 4;

function boot({ CLOCHE_WORLD: world, CLOCHE_RUNNER: runner, CLOCHE_NODE_OPTIONS: options }) {
  const fs = require('node:fs');
  const Module = require('node:module');
  const path = require('node:path');
  const report = require('./report.cjs');
  const start = require(`./${runner}.cjs`);

  for (const name of ['CLOCHE_WORLD', 'CLOCHE_RUNNER', 'CLOCHE_NODE_OPTIONS', 'NODE_OPTIONS']) {
    delete process.env[name];
  }
  if (options) process.env.NODE_OPTIONS = options;
  report.send('world', world);

  const job = JSON.parse(fs.readFileSync(MESSAGE_FD, 'utf8'));
  fs.closeSync(MESSAGE_FD);
  process.chdir(path.join(world, job.directory));
  process.env.PWD = process.cwd();
  job.files = job.files.map((file) => path.join(world, file));

  // The programs of a package come before those of its workspace, as under `npm test`.
  const programs = Module._nodeModulePaths('.').filter((modules) => modules.startsWith(world));
  process.env.PATH = [process.env.PATH, ...programs.map((modules) => path.join(modules, '.bin'))]
    .join(path.delimiter);

  const argv = start(job);
  process.argv.splice(1, Infinity, ...argv);
  const { runMain } = Module;
  Module.runMain = () => {
    Module.runMain = runMain;
    runMain(argv[0]);
  };
}

// Worker threads run preloads too, but by then the variable is gone.
if (process.env.CLOCHE_RUNNER) boot(process.env);
