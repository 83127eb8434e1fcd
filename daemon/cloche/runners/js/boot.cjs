// Preloaded into Node: waits for the job, enters the world, and has Node run the job's main module.
// A runner's module exports a function from the job to that module's path and its arguments.
'use strict';

const MESSAGE_FD = 4;

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const placesOf = require('./directories.cjs');

// With these variables, another Node boots as this one did.
function bootVariables(world, runner) {
  const options = process.env.NODE_OPTIONS ?? '';
  return {
    ...process.env,
    CLOCHE_WORLD: world,
    CLOCHE_RUNNER: runner,
    CLOCHE_NODE_OPTIONS: options,
    NODE_OPTIONS: `--require=${JSON.stringify(__filename)} ${options}`,
  };
}

// How to spawn that Node, with some of the job's fields changed.
function spawnOptions(job, runner, changes, reportTo) {
  const file = path.join(require('node:os').tmpdir(), `cloche-job-${process.pid}`);
  fs.writeFileSync(file, JSON.stringify({ ...job, ...changes, restarted: true }));
  const message = fs.openSync(file, 'r');
  fs.unlinkSync(file);
  return { env: bootVariables(job.world, runner), stdio: [0, 1, 2, reportTo, message] };
}

function enter(job) {
  process.chdir(path.join(job.world, job.directory));
  process.env.PWD = process.cwd();
  // A process that was started before its job lacks the variables that came with that.
  Object.assign(process.env, job.lateVariables);
  delete job.lateVariables;
  if (job.restarted) return;
  job.given = { ...process.env };
  const { placed } = placesOf(job.world, process.env.HOME);
  job.arguments = job.arguments.map(placed);
  // The daemon has placed the rest, but only the sandbox knows its home directory.
  for (const [name, value] of Object.entries(process.env)) {
    if (value.includes('$CLOCHE_HOME')) process.env[name] = placed(value);
  }
  for (const name in job.variables) process.env[name] = placed(job.variables[name]);
  if (job.variables?.PATH) return;
  // As under `npm test`, a package's programs come first, then those of its workspace.
  const modules = Module._nodeModulePaths('.').filter((each) => each.startsWith(job.world));
  const programs = modules.map((each) => path.join(each, '.bin'));
  process.env.PATH = [...(plugAndPlay()?.programsFor(process.cwd()) ?? programs), process.env.PATH].join(path.delimiter);
}

const plugAndPlay = () => (process.env.NODE_OPTIONS?.includes('/.pnp.cjs') ? require('./pnp.cjs') : undefined);

/** @param {NodeJS.ProcessEnv} variables */
function boot(variables) {
  const { CLOCHE_WORLD: world, CLOCHE_RUNNER: runner, CLOCHE_NODE_OPTIONS: options } = variables;
  const isBatch = Boolean(variables.CLOCHE_BATCH);
  // A profile that sets NODE_OPTIONS displaces the preload. Then this is the main module.
  const preloaded = require.main !== module;
  const report = require('./report.cjs');
  const start = require(`./${runner}.cjs`);
  const { adopt } = require('./options.cjs');
  start.prepare?.();
  for (const name of ['WORLD', 'RUNNER', 'NODE_OPTIONS', 'BATCH']) delete process.env[`CLOCHE_${name}`];
  if (preloaded && options) process.env.NODE_OPTIONS = options;
  else if (preloaded) delete process.env.NODE_OPTIONS;
  if (isBatch) require('./batch.cjs').startEarly(bootVariables(world, runner));
  report.send('world', world);

  const job = { ...JSON.parse(fs.readFileSync(MESSAGE_FD, 'utf8')), world };
  fs.closeSync(MESSAGE_FD);
  adopt(job.options);
  if (job.options?.attempt) process.env.CLOCHE_ATTEMPT = job.options.attempt;
  enter(job);
  plugAndPlay()?.enter(runner === 'command');
  if (job.services && !job.restarted) require('./services.cjs').start(job.services);
  if (process.env.CHROME_BIN && !job.restarted) require('./browsers.cjs').offer(process.cwd());
  job.files = job.files.map((file) => path.resolve(world, file));
  job.spawnOptions = (changes, reportTo) => spawnOptions(job, runner, changes, reportTo);

  if ((job.shortcuts || job.sealing) && !isBatch) require('./sealed.cjs').begin(job);
  if (job.options?.measure) require('./measure.cjs').begin(job);
  if (job.ahead) require('./ahead.cjs').begin(world);
  const argv = start(job);
  if (argv[0] === job.files[0]) require('./ending.cjs').main = argv[0];
  process.argv.splice(1, Infinity, ...argv);
  const { runMain } = Module;
  if (!preloaded) return runMain(argv[0]);
  // With this option, Node 20 and 22 go round `Module.runMain`.
  if (/default[-_]type[= ]module/.test(`${process.execArgv.join(' ')} ${options}`)) {
    return process.nextTick(runMain, argv[0]);
  }
  Module.runMain = () => {
    Module.runMain = runMain;
    runMain(argv[0]);
  };
}

// Worker threads run preloads too, but by then the variable is gone.
if (process.env.CLOCHE_RUNNER) boot(process.env);
