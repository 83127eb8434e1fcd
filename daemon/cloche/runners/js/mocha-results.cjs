// Reports mocha's results, as split and whole runs both do.
'use strict';

const { around, onThrow } = require('./packages.cjs');
const report = require('./report.cjs');
const turns = require('./turns.cjs');

const STATUSES = { pass: 'passed', pending: 'skipped', fail: 'failed' };

let blamed = false;

// A worker sends its tests without their ancestors, but with the titles of those.
const fullName = (runnable) => runnable.titlePath().join(' > ');

function fail(name, error) {
  blamed = true;
  report.failure(name, report.describe(error));
}

function reportEvent(event, runnable, error) {
  if (runnable.type === 'test') {
    report.test(STATUSES[event], fullName(runnable), runnable.duration);
    report.leave(0);
  }
  if (event === 'fail') fail(fullName(runnable), error);
}

// Reports a serial run. `ownerOf` gives the file that a test or hook belongs to, if any.
function listen(runner, ownerOf) {
  runner.on('test', (test) => report.enter(0, fullName(test)));
  for (const event of Object.keys(STATUSES)) {
    // This comes first, because mocha's reporters replace the compared values with text.
    runner.prependListener(event, (runnable, error) => {
      turns.as(ownerOf(runnable) ?? turns.current, () => reportEvent(event, runnable, error));
    });
  }
}

// Reports a run under `--parallel`, where a worker answers with all the events of a file at once.
function listenToWorkers(runner) {
  async function runFile(pool, file, options) {
    report.queue('file', file);
    report.send('rest');
    const answer = pool.run(file, options);
    const { events, error } = await answer.catch((thrown) => ({ error: thrown }));
    report.queue('file', file);
    if (!events) fail('', error);
    let milliseconds = 0;
    for (const each of events ?? []) {
      if (each.eventName in STATUSES) reportEvent(each.eventName, each.data, each.error);
      if (each.eventName === 'test end') milliseconds += each.data.duration ?? 0;
    }
    report.done(file, milliseconds);
    report.send('rest');
    return answer;
  }
  around(runner, '_createFileRunner', (create, pool, options) => {
    const run = (file, given) => runFile(pool, file, given);
    return create({ run, terminate: (force) => pool.terminate(force) }, options);
  });
}

// The command would only print an error from loading a file.
function listenToLoading(mocha, crashed) {
  for (const name of ['loadFiles', 'loadFilesAsync']) onThrow(mocha, name, crashed);
}

// Some versions lose the error of a global fixture, and exit with 0.
function listenToFixtures(mocha) {
  for (const name of ['runGlobalSetup', 'runGlobalTeardown']) {
    onThrow(mocha, name, (error) => fail('', error));
  }
}

// Reports a failed run for which nothing has taken the blame, as under `--fail-zero`.
function explain(failures) {
  if (failures && !blamed) fail('', 'Mocha failed the run with no failing test.');
}

module.exports = { explain, listen, listenToFixtures, listenToLoading, listenToWorkers };
