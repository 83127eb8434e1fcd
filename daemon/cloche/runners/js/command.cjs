// Runs a project's own command, with intercept.cjs loaded into each Node process that it starts,
// and relays what those report. A package manager passes no descriptor on, so each writes a log.
//
// Beside the tables of commands.py, the job's settings are:
//   run_checks  Checks are steps.
//   timeout_ms  The command is ended when no file or runner has finished for this long.
//   printed     Its standard output is a report, and so is sent as events too.
//   planning    Runners are recorded and not run.
//   stop        While planning, end at the first step ("step"), or the first after a call ("later").
//   skip        Programs and steps that are answered with 0. With `survey`, every Node step is.
'use strict';

const { spawn } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { attributes, identify } = require('./roles.cjs');
const report = require('./report.cjs');

const POLL_MS = 250;
const CHUNK_BYTES = 1 << 20;
const NEWLINE = 10;
// No registry can be reached, and waiting for one would only delay the error.
const HOME_FILES = {
  '.npmrc': 'update-notifier=false\nfetch-retries=0\nlogs-max=0\n',
  '.config/pnpm/rc': 'manage-package-manager-versions=false\npackage-manager-strict=false\n',
  '.config/pnpm/config.yaml': 'pmOnFail: ignore\nverifyDepsBeforeRun: false\n',
};

const BRANCHES = /[|;\n#`]|\$\(/;
const CHANGES_SEARCH = /^[\s(]*(cd|pushd|source|eval|\.)\s|\bPATH=/;
const RUNS_SCRIPT = /^(?:npm run|npm(?= test)|(?:pnpm|yarn)(?: run)?)(?: -s| --silent)? (\w[\w:.-]*)(?: -- .*)?$/;

const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

function isOnPath(name) {
  return process.env.PATH.split(path.delimiter).some((each) => fs.existsSync(path.join(each, name)));
}

// Whether a package has installed this command as something other than a Node program of its own.
function isForeign(name) {
  const bins = process.env.PATH.split(path.delimiter).filter((each) => each.endsWith('.bin'));
  const file = bins.map((each) => path.join(each, name)).find((each) => fs.existsSync(each));
  if (!file || identify(file).program) return false;
  // pnpm's wrappers pass the command on to the package's own file.
  const head = Buffer.alloc(256);
  report.attempt(() => fs.readSync(fs.openSync(file, 'r'), head));
  return !head.includes('basedir=');
}

// The commands without which this script fails, as far as its text tells.
function* neededBy(name, scripts, seen = new Set()) {
  if (seen.has(name)) return;
  seen.add(name);
  for (const text of [`pre${name}`, name, `post${name}`].map((each) => scripts[each])) {
    for (const command of typeof text === 'string' && !BRANCHES.test(text) ? text.split('&&') : []) {
      if (CHANGES_SEARCH.test(command) || /['"]/.test(command.replace(/'[^']*'|"[^"]*"/g, ''))) break;
      const other = RUNS_SCRIPT.exec(command.trim())?.[1];
      yield* other ? neededBy(other, scripts, seen) : [command.trim()];
    }
  }
}

// A survey would otherwise start again for each. A script that can do without one is left to try it.
function uninstalled(script) {
  const scripts = report.attempt(() => JSON.parse(fs.readFileSync('package.json', 'utf8')).scripts) ?? {};
  const names = new Set([...neededBy(script, scripts)].map((each) => each.split(' ')[0]));
  return [...names].filter((name) => /^\w[\w.-]{0,99}$/.test(name) && !isOnPath(name));
}

// `node --test` loads no preload, and a script may replace NODE_OPTIONS, so `node` is wrapped too.
function writeWrappers(own, { settings, world, arguments: words }) {
  const { runners, checks, survey, skip = [] } = settings;
  const node = quoted(process.execPath);
  const preload = quoted(own.option);
  const write = (name, body, directory = own.bin) => {
    const ensure = `case $NODE_OPTIONS in ${preload}*) ;; *) export NODE_OPTIONS=${preload}" $NODE_OPTIONS";; esac`;
    fs.writeFileSync(path.join(directory, name), `#!/bin/sh\n${ensure}\n${body}\n`, { mode: 0o755 });
  };
  const standIn = (name) => `CLOCHE_PROGRAM=${quoted(name)} exec ${node} ${quoted(own.preload)} "$@"`;
  const names = [...runners.flatMap(({ programs }) => Object.keys(programs)), ...Object.keys(checks)];
  for (const name of [...names.filter((each) => !isOnPath(each)), ...(survey ? uninstalled(words.at(-1)) : [])]) write(name, standIn(name));
  // The packages' programs come first on PATH, and the preload knows only those that are Node's.
  const foreign = Object.keys(checks).filter(isForeign);
  for (const name of foreign) write(name, standIn(name), own.first);
  if (foreign.length) write('sh', `PATH=${quoted(own.first)}:$PATH exec /bin/sh "$@"`);
  for (const name of skip) if (!/[ /]/.test(name)) write(name, standIn(name));
  // The planner adds this variable for a package of a workspace.
  const workspace = JSON.parse(process.env.CLOCHE_WORKSPACE ?? '{"root":"","members":[]}');
  delete process.env.CLOCHE_WORKSPACE;
  const members = JSON.stringify({ root: path.resolve(world, workspace.root), members: workspace.members });
  const manager = `${quoted(path.join(__dirname, 'manager.cjs'))} ${quoted(members)}`;
  for (const name of ['pnpm', 'yarn']) if (!isOnPath(name)) write(name, `exec ${node} ${manager} ${name} "$@"`);
  const isTest = `for word; do [ "$word" != --test ] || ${standIn('node')}; done`;
  write('node', `${isTest}\nexec ${node} "$@"`);
}

function prepare(job) {
  const directory = path.join(os.tmpdir(), '.cloche');
  const own = { directory };
  for (const name of ['bin', 'first', 'logs']) fs.mkdirSync((own[name] = path.join(directory, name)), { recursive: true });
  own.preload = path.join(directory, 'preload.cjs');
  own.option = `--require=${JSON.stringify(own.preload)}`;
  const settings = { ...job.settings, options: job.options, services: job.services, own, world: job.world, given: job.given, attributes: attributes() };
  const intercept = JSON.stringify(path.join(__dirname, 'intercept.cjs'));
  fs.writeFileSync(own.preload, `require(${intercept})(${JSON.stringify(settings)});\n//# sourceURL=/opt/cloche/preload.cjs\n`);
  for (const [name, text] of Object.entries(HOME_FILES)) {
    const file = path.join(os.homedir(), name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, text);
  }
  writeWrappers(own, job);
  return own;
}

// Returns a function that relays the whole lines which the logs have gained.
function relayOf(logs, progressed) {
  const offsets = new Map();
  function relay(name) {
    const descriptor = fs.openSync(path.join(logs, name), 'r');
    for (let size = CHUNK_BYTES; ; ) {
      const chunk = Buffer.allocUnsafe(size);
      const length = fs.readSync(descriptor, chunk, 0, size, offsets.get(name) ?? 0);
      const whole = chunk.subarray(0, length).lastIndexOf(NEWLINE) + 1;
      if (whole) {
        const text = chunk.toString('utf8', 0, whole);
        offsets.set(name, (offsets.get(name) ?? 0) + whole);
        if (/^\["(done|call|returned|script)"/m.test(text)) progressed();
        report.send('process', Number(name));
        report.relay(text);
      }
      if (length < size) break;
      if (!whole) size *= 2;
    }
    fs.closeSync(descriptor);
  }
  return (changed) => {
    // A process that waits has written all that it waits for.
    const names = /^\d+$/.test(changed) ? [changed] : fs.readdirSync(logs);
    const waiting = names.filter((name) => name.endsWith('.wait'));
    const wanted = changed?.endsWith('.wait') ? waiting.map((name) => path.parse(name).name) : names;
    for (const name of wanted) if (/^\d+$/.test(name)) report.attempt(() => relay(name));
    for (const name of waiting) fs.rmSync(path.join(logs, name), { force: true });
  };
}

function run(job) {
  const { tag, forcing, timeout_ms: timeoutMs } = job.settings;
  fs.existsSync(`${tag}driver`);
  const own = prepare(job);
  // As under npm, the packages' own programs come first.
  const directories = process.env.PATH.split(path.delimiter);
  const system = job.given.PATH.split(path.delimiter).length;
  directories.splice(-system, 0, own.bin);
  const env = {
    ...forcing,
    ...process.env,
    PATH: directories.join(path.delimiter),
    NODE_OPTIONS: `${own.option} ${process.env.NODE_OPTIONS ?? ''}`.trim(),
  };
  const [program, ...words] = job.arguments;
  const copy = job.settings.printed && require('./printed.cjs')(own.directory);
  const child = spawn(program, words, { env, stdio: [0, copy ? copy.stdio : 1, 2], shell: process.platform === 'win32' });
  const drained = copy && child.pid && copy.follow(child);
  const timer = timeoutMs && setTimeout(() => end(137, timeoutMs), timeoutMs);
  const relay = relayOf(own.logs, () => timer && timer.refresh());
  function end(code, expiredMs) {
    report.attempt(relay);
    if (expiredMs) report.send('expired', expiredMs);
    report.send('end', code);
    process.exit(code);
  }
  report.attempt(() => fs.watch(own.logs, (_, name) => report.attempt(() => relay(name ?? undefined))));
  setInterval(() => report.attempt(relay), POLL_MS);
  child.on('error', () => {
    console.error(`sh: ${program}: not found`);
    end(127);
  });
  child.on('exit', async (code, signal) => {
    if (drained) await drained();
    end(code ?? 128 + os.constants.signals[signal]);
  });
}

module.exports = (job) => {
  setImmediate(run, job);
  return process.argv.slice(1);
};
