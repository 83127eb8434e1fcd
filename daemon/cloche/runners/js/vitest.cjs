// Reports files through the project's own vitest, with the configuration that its command reads.
'use strict';

const path = require('node:path');
const { pathToFileURL } = require('node:url');
const batch = require('./batch.cjs');
const ending = require('./ending.cjs');
const { directoryOf } = require('./packages.cjs');
const report = require('./report.cjs');

// How many times each file has yet to finish: once for each project that has it.
const remaining = new Map();
const begun = new Set();
const reported = new Set();
let blamed = false;

const fileOf = (specification) => specification.moduleId ?? specification[1];

function fail(name, error) {
  const details = report.describe(error);
  // Vitest has made text of these already.
  for (const side of ['expected', 'actual']) {
    const uncompared = error?.expected === 'undefined' && error.actual === 'undefined';
    details[side] = typeof error?.[side] === 'string' && !uncompared ? error[side] : '';
  }
  if (error?.stacks?.length) {
    const frame = ({ file, line, column }) => `    at ${file}:${line}:${column}`;
    details.stack = error.stacks.map(frame).join('\n');
  }
  blamed = true;
  report.failure(name, details);
}

function reportTask(task, name) {
  const { state, errors = [], duration } = task.result ?? {};
  if (task.tasks) {
    for (const each of task.tasks) reportTask(each, name ? `${name} > ${each.name}` : each.name);
    for (const error of errors) fail(name, error);
  } else if (task.mode === 'todo' || task.mode === 'skip' || state === 'skip') {
    report.test(task.mode === 'todo' ? 'todo' : 'skipped', name, 0);
  } else {
    report.test(state === 'pass' ? 'passed' : 'failed', name, duration);
    if (state !== 'pass') fail(name, errors[0] ?? 'The test did not finish.');
  }
}

function reportFile(task) {
  const { filepath, id, result, collectDuration = 0 } = task;
  if (reported.has(id) || ['run', 'queued'].includes(result?.state)) return;
  reported.add(id);
  report.queue('file', filepath);
  reportTask(task, '');
  remaining.set(filepath, remaining.get(filepath) - 1);
  if (!remaining.get(filepath)) report.done(filepath, collectDuration + (result?.duration ?? 0));
  report.send('rest');
}

function finish(tasks, errors) {
  tasks.forEach(reportFile);
  // A worker that dies leaves an error that names no file, and a file that never ended.
  const unfinished = [...begun].filter((file) => remaining.get(file));
  for (const error of errors) {
    const named = remaining.has(error?.VITEST_TEST_PATH) ? [error.VITEST_TEST_PATH] : unfinished;
    for (const file of named.length ? named : [undefined]) {
      report.queue('file', file);
      fail('', error);
    }
  }
  report.send('rest');
}

// Vitest's own filters match parts of names, so the choice is made after its search.
function chooseFiles(vitest, files) {
  const owner = vitest.specifications ?? vitest;
  const name = ['globTestSpecifications', 'globTestSpecs', 'globTestFiles'].find((key) => owner[key]);
  const search = owner[name].bind(owner);
  owner[name] = async (filters) => {
    if (!files.length) report.found((await search(filters)).map(fileOf));
    const chosen = (await search([])).filter((each) => files.includes(fileOf(each)));
    remaining.clear();
    for (const file of chosen.map(fileOf)) remaining.set(file, (remaining.get(file) ?? 0) + 1);
    return chosen;
  };
}

const reporter = (files) => ({
  onInit(vitest) {
    chooseFiles(vitest, files);
    for (const { config } of vitest.projects) {
      config.setupFiles.unshift(path.join(__dirname, 'vitest-setup.mjs'));
      Object.assign(config, { allowOnly: false, passWithNoTests: true });
    }
  },
  onTestModuleQueued({ moduleId }) {
    begun.add(moduleId);
    report.send('begin', moduleId);
  },
  onTestModuleEnd: ({ task }) => reportFile(task),
  onUserConsoleLog: ({ content }) => void process.stdout.write(content),
  onTestRunEnd: (modules, errors) => finish(modules.map(({ task }) => task), errors),
  // Before version 3, this is all that there is.
  onFinished: (tasks = [], errors = []) => begun.size || finish(tasks, errors),
});

async function run(job) {
  const entry = pathToFileURL(path.join(directoryOf('vitest'), 'dist/node.js'));
  const { parseCLI, startVitest } = await import(entry);
  const { filter, options } = parseCLI(['vitest', ...job.arguments]);
  const { exclude, reporter: _, shard, ...given } = options;
  await startVitest('test', filter, {
    ...given,
    ...(exclude && { cliExclude: [exclude].flat() }),
    ...(job.files.length ? {} : { shard }),
    run: true,
    watch: false,
    bail: 0,
    // Cloche decides how many files run at once.
    minWorkers: 1,
    maxWorkers: 1,
    passWithNoTests: true,
    // A coverage threshold would be held against a part of the suite.
    coverage: { enabled: false },
    reporters: [reporter(job.files)],
  });
  ending.finished = () => true;
  process.exit(blamed ? 0 : process.exitCode);
}

module.exports = batch((job) => {
  setImmediate(run, job);
  return process.argv.slice(1);
});
