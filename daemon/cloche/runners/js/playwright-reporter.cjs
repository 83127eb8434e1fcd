// Reports Playwright's results. Its workers run files side by side, so a file is reported at its end.
'use strict';

const attach = require('./attachments.cjs');
const { given: asked } = require('./options.cjs');
const report = require('./report.cjs');
const { MISSING } = require('./snapshots.cjs');

const STATUSES = { expected: 'passed', flaky: 'passed', unexpected: 'failed', skipped: 'skipped' };
const NO_BROWSER = /(?<=Executable doesn't exist at .*\n)[^]*/;
const HOW_TO_GET_ONE = 'The sandbox lacks this browser. In cloche.toml, `tools = ["chromium"]` gives the host\'s'
  + ' Chromium, and `tools = ["playwright"]` the browsers of `playwright install`.';

// The root suite holds the projects', and those hold the files'.
const fileSuitesOf = (root) => root.suites.flatMap((project) => project.suites);
const pathOf = (suite) => suite._requireFile ?? suite.location.file;

function describe(errors) {
  const textOf = ({ message, value }) => `${message ?? value}`.replace(NO_BROWSER, HOW_TO_GET_ONE)
    .replace(/^(Error: )?A snapshot doesn't exist at .*/, (said) => `${said} ${MISSING}`);
  return { message: [...new Set(errors.map(textOf))].join('\n\n'), stack: errors.find(({ stack }) => stack)?.stack };
}

// In a serial suite, a test that was passed over runs after another's retry.
function isSettled(test) {
  const last = test.results.at(-1);
  if (!last || last.duration < 0) return false;
  return last.status === test.expectedStatus || (last.status !== 'skipped' && test.results.length > test.retries);
}

let settings;

class Reporter {
  static isOver = false;

  // `configure(config)` is called before anything starts, and `listed(files)` answers a listing.
  // A split call has its `files`.
  static install(given) {
    settings = given;
    process.env.PW_TEST_REPORTER = __filename;
  }

  #isBlamed = false;
  #hasErrors = false;
  // These are the tests of each file that has not been reported.
  #waiting = new Map();
  #files = new Map();

  constructor() {
    // Any Playwright that a test starts is left alone.
    delete process.env.PW_TEST_REPORTER;
  }

  // Only this version of the interface sees the configuration before it is used.
  version() {
    return 'v2';
  }

  printsToStdio() {
    return Boolean(settings.files);
  }

  onConfigure(config) {
    settings.configure(config);
  }

  onBegin(...given) {
    for (const suite of fileSuitesOf(given.at(-1))) {
      const [file, tests] = [pathOf(suite), suite.allTests()];
      this.#waiting.set(file, [...(this.#waiting.get(file) ?? []), ...tests]);
      for (const test of tests) this.#files.set(test, file);
    }
    if (this.#hasErrors) return;
    settings.listed?.([...this.#waiting.keys()]);
    for (const file of this.#waiting.keys()) report.queue('file', file);
    // `--name` may have left a file with no tests.
    for (const file of (asked.name && settings.files) || []) if (!this.#waiting.has(file)) this.#waiting.set(file, []);
    report.send('rest');
  }

  onStdOut(chunk) {
    if (settings.files) report.print(chunk);
  }

  onStdErr(chunk) {
    this.onStdOut(chunk);
  }

  onTestEnd(test) {
    const file = this.#files.get(test);
    if (this.#waiting.get(file)?.every(isSettled)) this.#reportFile(file);
  }

  onError(error) {
    this.#hasErrors = true;
    this.#fail('', describe([error]));
  }

  onEnd({ status }) {
    for (const file of this.#waiting.keys()) this.#reportFile(file);
    if (status !== 'passed' && !this.#isBlamed) this.#fail('', { message: `Playwright's run ended as "${status}".` });
    Reporter.isOver = true;
  }

  #fail(name, details) {
    this.#isBlamed = true;
    report.failure(name, details);
  }

  #reportFile(file) {
    const tests = this.#waiting.get(file);
    this.#waiting.delete(file);
    report.queue('file', file);
    let milliseconds = 0;
    for (const test of tests) milliseconds += this.#reportTest(test);
    report.done(file, milliseconds);
    // This starts the time limit again.
    report.send('rest');
  }

  #reportTest(test) {
    const [, project, , ...titles] = test.titlePath();
    const name = titles.filter(Boolean).join(' > ');
    const status = STATUSES[test.outcome()];
    const milliseconds = test.results.reduce((sum, { duration }) => sum + Math.max(duration, 0), 0);
    report.test(status, name, milliseconds);
    if (status !== 'failed') return milliseconds;
    const errors = test.results.findLast((each) => each.errors.length)?.errors;
    const details = describe(errors ?? [{ message: 'It was expected to fail, and passed.' }]);
    const paths = test.results.flatMap(({ attachments }) => attachments.flatMap(({ path }) => path ?? []));
    const kept = attach(paths, settings.world).map((each) => `\n  ${each}`).join('');
    const message = details.message.trimEnd() + (kept && `\n\nAttached, for \`cloche archive extract\`:${kept}`);
    this.#fail(name, { ...details, message, project, line: test.location.line, column: test.location.column });
    return milliseconds;
  }
}

module.exports = Reporter;
