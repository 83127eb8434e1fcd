// Preloaded into each Node process of a project's command. While the command is planned, a runner
// is recorded and answered with exit code 0. When it runs whole, a runner is watched.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const { isMainThread } = require('node:worker_threads');
const placesOf = require('./directories.cjs');
const options = require('./options.cjs');
const report = require('./report.cjs');

const { appendFileSync, existsSync } = fs;
const { reallyExit } = process;

// These differ from run to run, belong to a shell, or serve a wrapper that is left out.
const VOLATILE = /^(_|PWD|OLDPWD|SHLVL|CLOCHE_.*|(TURBO|NX_TASK)_HASH|NX_TERMINAL_OUTPUT_PATH|NODE_V8_COVERAGE|NYC_.*|NODE_PRELOAD.*)$/;
// What tools leave in the temporary and home directories for their own use.
const CACHES = /^(\.cloche|\.npmrc|\.(npm|cache|config|local|yarn.*|pnpm.*|nx|turbo)|pnpm|yarn|turborepo|configstore|(node|v8)-compile-cache.*|(yarn|xfs|tsx|turbo|nx|jest|esbuild)[-_d].*)$/;

const pause = (milliseconds) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
const leave = (code) => reallyExit.call(process, code);

class Interception {
  constructor(settings) {
    this.settings = settings;
    options.adopt(settings.options);
    this.own = settings.own;
    this.log = path.join(this.own.logs, `${process.pid}`);
    this.places = placesOf(settings.world, settings.given.HOME);
  }

  append(bytes) {
    report.attempt(() => appendFileSync(this.log, bytes));
  }

  // While planning, the sandbox may be ended at any moment, so each event is waited for.
  tell(event) {
    const { tag, planning } = this.settings;
    this.append(`\n${JSON.stringify(['script', { ...event, id: process.pid }])}\n`);
    if (!planning) return;
    // The observer sees this look, and so learns which of its processes spoke.
    existsSync(tag + process.pid);
    fs.writeFileSync(`${this.log}.wait`, '');
    while (existsSync(`${this.log}.wait`)) pause(1);
  }

  stop(event) {
    this.tell({ ...event, stopped: true });
    existsSync(this.settings.mark + this.settings.stop_mark);
    // Where nothing observes the mark, the script ends as if this step had failed.
    leave(1);
  }

  // The variables without what was added for the interception.
  projectVariables() {
    const { own, settings } = this;
    const wrapper = path.join(own.bin, 'node');
    const variables = {};
    for (const [name, value] of Object.entries(process.env)) {
      if (settings.forcing[name] !== value) variables[name] = value === wrapper ? process.execPath : value;
    }
    variables.NODE_OPTIONS = variables.NODE_OPTIONS?.replaceAll(own.option, '').trim();
    const temporary = path.dirname(own.directory) + path.sep;
    const directories = (variables.PATH ?? '').split(path.delimiter);
    variables.PATH = directories.filter((each) => !each.startsWith(temporary)).join(path.delimiter);
    return variables;
  }

  record(start) {
    const { given, world, mark, services, stop } = this.settings;
    // The next step ends the sandbox, which would leave the services no time to save their data.
    if (services && stop === 'later') require('./services.cjs').stop(services);
    const { named } = this.places;
    const variables = {};
    for (const [name, value] of Object.entries(this.projectVariables())) {
      const isAdded = value !== given[name] && !VOLATILE.test(name) && (value || name !== 'NODE_OPTIONS');
      if (isAdded) variables[name] = named(value);
    }
    const { attributes } = require('./roles.cjs');
    // turbo passes on only the variables that it knows, and TMPDIR is not always among them.
    const isUnset = (name) => !(name in process.env) && name !== 'TMPDIR' && !VOLATILE.test(name);
    const outside = [path.dirname(this.own.directory), given.HOME, path.join(given.HOME, '.config')];
    const left = outside.flatMap((each) => report.attempt(() => fs.readdirSync(each), []));
    const words = start.file ? [path.relative('.', start.file)] : start.words;
    const command = start.named ? [start.named] : ['node', ...process.execArgv, process.argv[1]];
    // A call that turns out to run whole does so under its coverage tool.
    const { head = [], tool = [], hasThresholds = false } = JSON.parse(process.env.CLOCHE_MEASURED ?? '{}');
    this.tell({
      ...this.facts(start),
      runner: start.runner.name,
      node_arguments: process.execArgv.map(named),
      arguments: words.map(named),
      command: (head.length ? head : [...command, ...start.words]).map(named),
      coverage_tool: tool.map(named),
      has_thresholds: hasThresholds,
      variables,
      altered: attributes() !== this.settings.attributes || Object.keys(given).some(isUnset),
      left_outside: left.filter((name) => !CACHES.test(name)).slice(0, 1),
      directory: path.relative(world, '.').replaceAll(path.sep, '/'),
    });
    fs.writeFileSync(path.join(this.own.directory, 'recorded'), '');
    existsSync(mark + process.pid);
    leave(0);
  }

  facts({ role, program, package: name, text, inert = false }) {
    const event = process.env.npm_lifecycle_event ?? '';
    return { role, program, package: name, text, inert, event };
  }

  // Only a parent can know how a process ended, so the runner is started again as a child.
  supervise(start) {
    const { runner, named, program, text } = start;
    const words = require(`./${runner.name}.cjs`).words?.(start.words, program) ?? start.words;
    if (named && named !== 'node') return this.notFound(named);
    // A member of a workspace may have its own copy of what drives a browser.
    if (process.env.CHROME_BIN) require('./browsers.cjs').offer(process.cwd());
    const env = this.projectVariables();
    env.NODE_OPTIONS = `${this.own.option} ${env.NODE_OPTIONS ?? ''}`.trim();
    env.CLOCHE_WITHIN = JSON.stringify({ runner: runner.name, program, nested: Boolean(named) });
    delete env.CLOCHE_STEP;
    // A channel to the parent cannot be passed on.
    if (process.env.NODE_CHANNEL_FD || process.send) return this.watch(JSON.parse(env.CLOCHE_WITHIN));
    this.append(`\n${JSON.stringify(['call', process.pid, text])}\n`);
    report.redirect((bytes) => this.append(bytes));
    const code = this.spawn(options.callWith(start, named ? [] : [...process.execArgv, process.argv[1]], words), env);
    this.append(`\n${JSON.stringify(['returned', process.pid, code])}\n`);
    return leave(code);
  }

  spawn(words, env, program = process.execPath) {
    const { status, signal } = require('node:child_process').spawnSync(program, words, { env, stdio: 'inherit' });
    return status ?? 128 + (require('node:os').constants.signals[signal] ?? 0);
  }

  // A wrapper has taken this program's place, and it turns out that it must run.
  runInstalled({ named, words }) {
    const { PATH } = this.projectVariables();
    const file = PATH.split(path.delimiter).map((each) => path.join(each, named)).find(existsSync);
    return file ? leave(this.spawn(words, process.env, file)) : this.notFound(named);
  }

  notFound(name) {
    fs.writeSync(2, `sh: ${name}: not found\n`);
    leave(127);
  }

  watch({ runner, program, nested }) {
    process.env.CLOCHE_WITHIN = JSON.stringify({ runner, program, nested: true });
    report.redirect((bytes) => this.append(bytes));
    require(`./${runner}.cjs`).watch?.({ program, nested, world: this.settings.world });
  }

  // A step may turn out to run tests, through a runner's library.
  watchLibraries(start) {
    const { planning, runners } = this.settings;
    const runsTests = () => this.stop({ ...this.facts(start), role: 'tests' });
    report.redirect(planning ? runsTests : (bytes) => this.append(bytes));
    const watch = ({ name }) => require(`./${name}.cjs`).watch?.({ program: '', nested: false });
    runners.filter(({ library }) => library).forEach(watch);
    const unwatched = new Map(runners.filter((each) => each.package && !each.library).map((each) => [each.package, each]));
    const load = Module._load;
    Module._load = function (request) {
      const runner = unwatched.get(request);
      if (unwatched.delete(request)) watch(runner);
      return Reflect.apply(load, this, arguments);
    };
  }

  namesRunner({ words }) {
    return this.settings.runners.some(({ programs }) => words.some((word) => Object.hasOwn(programs, path.parse(word).name)));
  }

  // npx takes a third of a second to start a step that a survey then skips.
  isNpxOfSkipped(start) {
    const { survey, transparent } = this.settings;
    if (!survey || start.role !== 'parent' || start.program !== 'npx' || process.env.CLOCHE_STEP || this.namesRunner(start)) return false;
    const bins = process.env.PATH.split(path.delimiter).filter((each) => each.endsWith('.bin'));
    const file = /^\w[\w.-]*$/.test(start.words[0] ?? '') && bins.map((each) => path.join(each, start.words[0])).find(existsSync);
    const found = file && require('./roles.cjs').identify(file);
    if (!found?.program || transparent.includes(found.package)) return false;
    // A survey runs a shell's script, which may start the runner.
    return /^#!.*\bnode\s*$/.test(fs.readFileSync(file, 'latin1').split('\n', 1)[0]);
  }

  step(start) {
    const { planning, stop, survey } = this.settings;
    if (planning && !process.env.CLOCHE_STEP) {
      if (survey && !this.namesRunner(start)) return this.skip(start);
      const called = existsSync(path.join(this.own.directory, 'recorded'));
      if (stop === 'step' || (stop === 'later' && called)) return this.stop(this.facts(start));
      this.tell(this.facts(start));
    }
    process.env.CLOCHE_STEP = '1';
    if (start.named) return this.runInstalled(start);
    // `tsc -b` goes by modification times, which are all equal here.
    const [first, ...rest] = start.words;
    if (start.program.endsWith('tsc') && /^(-b|--build)$/.test(first) && !rest.includes('--clean')) {
      process.argv.splice(3, 0, '--force');
    }
    return this.watchLibraries(start);
  }

  // Cloche can measure a runner's files in c8's place, so c8 then only passes its command on.
  passThroughC8(start) {
    const { planning, survey } = this.settings;
    if (!planning || survey || start.program !== 'c8' || start.named || process.env.CLOCHE_STEP) return;
    const main = fs.realpathSync(process.argv[1]);
    const call = report.attempt(() => require('./c8.cjs').callUnder(path.join(main, '../..'), this.settings));
    if (!call) return;
    this.tell({ ...this.facts(start), role: 'parent' });
    const measured = { head: ['node', main, ...start.words], tool: ['c8', ...call.options], hasThresholds: call.hasThresholds };
    const [program, ...words] = call.command;
    leave(this.spawn(words, { ...process.env, CLOCHE_MEASURED: JSON.stringify(measured) }, program));
  }

  skip(start) {
    this.tell({ ...this.facts(start), role: 'skipped' });
    leave(0);
  }

  begin() {
    const { planning, skip = [] } = this.settings;
    const { CLOCHE_PROGRAM: named, CLOCHE_WITHIN: within } = process.env;
    delete process.env.CLOCHE_PROGRAM;
    require('./pnp.cjs').setUp();
    if (within) return this.watch(JSON.parse(within));
    const start = { ...require('./roles.cjs').roleOf(named, this.settings), named };
    if (named === 'node' && start.role !== 'call') {
      // The `--test` was a script's argument, and that script has a role of its own.
      this.tell({ ...this.facts(start), role: 'parent' });
      return leave(this.spawn(start.words, process.env));
    }
    if (start.role === 'call') return planning ? this.record(start) : this.supervise(start);
    this.passThroughC8(start);
    if (this.isNpxOfSkipped(start)) return this.skip({ ...start, text: start.text.replace('npx ', '') });
    const isSkipped = skip.includes(named) || skip.includes(start.text);
    if (start.role === 'step') return isSkipped ? this.skip(start) : this.step(start);
    this.tell(this.facts(start));
    if (start.role === 'check') return leave(0);
    // Yarn puts a `node` of its own on PATH, which starts this one.
    if (/yarn/.test(start.package)) process.execPath = path.join(this.own.bin, 'node');
    return start.package === 'nx' ? this.watchLibraries(start) : undefined;
  }
}

module.exports = (settings) => isMainThread && new Interception(settings).begin();
//# sourceURL=/opt/cloche/intercept.cjs
