// Starts a job's services, and tells the daemon of one that fails at any time. A shell watches over
// each, and runs this file as a program when its server has exited unasked.
'use strict';

const fs = require('node:fs');
const report = require('./report.cjs');

const POLL_MS = 1;
const LISTENING = '0A';
// In a process's flags, this is set before its sockets are closed.
const EXITING = 4;
// The first line tells a tracked job that these processes are no step of its script.
// A server that was asked to stop has saved its data if it exits with 0, or ends by that signal.
const WATCHING = `
[ -e "$3" ]
(exec 3>&- && eval "exec $1") &
echo $! > "$2.pid"
wait $!
code=$?
[ -e "$2.stopping" ] && { [ $code = 0 ] || [ $code = "$8" ]; } || exec "$4" "$5" "$2" $code "$6" "$7"
: > "$2.stopped"
`;

// Tests replace any of these.
const { existsSync, readFileSync, writeFileSync } = fs;
const { kill, reallyExit } = process;
const now = performance.now.bind(performance);

const pause = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, POLL_MS);
const read = (file) => report.attempt(() => readFileSync(file, 'utf8'));
// Each service has a few files whose paths start with its `stem`.
const pidOf = (stem) => Number(read(`${stem}.pid`));

function tell(stem, cause, logBytes) {
  const log = read(`${stem}.log`).slice(-logBytes);
  report.relay(JSON.stringify(['service', stem.slice(stem.lastIndexOf('/') + 1), cause, log]));
}

function giveUp(stem, cause, settings) {
  tell(stem, cause, settings.log_bytes);
  reallyExit.call(process, 1);
}

function launch(server, settings, deadline) {
  const { spawn, spawnSync } = require('node:child_process');
  const { stem, data } = server;
  const { HOME, TMPDIR } = process.env;
  // The project's variables are for its clients, and its programs must not stand in for these.
  const env = { HOME, TMPDIR, PATH: '/usr/bin:/bin', LANG: 'C.UTF-8', TZ: 'UTC', ...server.variables, DATA: data };
  const log = fs.openSync(`${stem}.log`, 'a');
  const isNew = !existsSync(data);
  if (isNew) fs.mkdirSync(data);
  // The store keeps no modes, and PostgreSQL refuses a directory that others can read.
  fs.chmodSync(data, 0o700);
  if (isNew && server.init) {
    const timeout = Math.max(1, Math.round(deadline - now()));
    const script = `[ -e "$0" ]; ${server.init}`;
    const { status } = spawnSync('/bin/sh', ['-c', script, settings.tag], { cwd: data, env, stdio: [0, log, log], timeout, killSignal: 'SIGKILL' });
    if (status !== 0) giveUp(stem, `could not make its data: its \`init\` ${status ? `exited with code ${status}` : 'did not finish'}`, settings);
  }
  const signalled = 128 + require('node:os').constants.signals[server.stop_signal];
  const words = [server.start, stem, settings.tag, process.execPath, __filename, `${process.pid}`, `${settings.log_bytes}`, `${signalled}`];
  const options = { cwd: data, env, stdio: [0, log, log, report.REPORT_FD], detached: true };
  spawn('/bin/sh', ['-c', WATCHING, 'sh', ...words], options).unref();
  fs.closeSync(log);
}

// A connection would count as the test's own use of the service.
function listeningPorts() {
  const rows = `${read('/proc/net/tcp')}${read('/proc/net/tcp6')}`.split('\n').map((row) => row.trim().split(/\s+/));
  return rows.filter((row) => row[3] === LISTENING).map((row) => parseInt(row[1].split(':')[1], 16));
}

function isReady({ stem, ready, ports }) {
  if (ready) return read(`${stem}.log`).includes(ready) && pidOf(stem) > 0;
  const listening = listeningPorts();
  return ports.every((port) => listening.includes(port)) && pidOf(stem) > 0;
}

function hasFailed({ stem, failing }) {
  if (existsSync(`${stem}.stopping`)) return false;
  const status = read(`/proc/${pidOf(stem)}/stat`);
  const [state, , , , , , flags] = status.slice(status.lastIndexOf(')') + 2).split(' ');
  const log = failing.length ? read(`${stem}.log`) : '';
  return !status || state === 'Z' || Boolean(Number(flags) & EXITING) || failing.some((text) => log.includes(text));
}

// Has each server save its data and exit. Any process of the job may call it.
function stop(settings) {
  const deadline = now() + settings.start_ms;
  for (const server of settings.servers) {
    const { stem } = server;
    if (existsSync(`${stem}.stopping`) || hasFailed(server)) continue;
    writeFileSync(`${stem}.stopping`, '');
    report.attempt(() => kill.call(process, pidOf(stem), server.stop_signal));
    while (!existsSync(`${stem}.stopped`) && now() < deadline) pause();
  }
}

// A test can fail of a dying server, and exit before the shell has told of it.
function checkAtExit(settings) {
  const prototype = Object.getPrototypeOf(process);
  const inherited = prototype.emit;
  function emit(type) {
    if (type === 'exit' && process._exiting) {
      if (settings.keeps) stop(settings);
      for (const { stem } of settings.servers.filter(hasFailed)) tell(stem, 'failed while it was in use', settings.log_bytes);
    }
    return Reflect.apply(inherited, this, arguments);
  }
  // Tests count and remove listeners.
  Object.defineProperty(prototype, 'emit', { value: emit, writable: true, configurable: true });
}

// Returns once all are ready. runners/services.py writes the settings.
function start(settings) {
  const deadline = now() + settings.start_ms;
  report.relay(JSON.stringify(['service', 'starting']));
  fs.mkdirSync(settings.state, { recursive: true });
  for (const server of settings.servers) launch(server, settings, deadline);
  for (const server of settings.servers) {
    while (!isReady(server)) {
      if (now() > deadline) giveUp(server.stem, `was not ready after ${(settings.start_ms / 1000).toFixed(1)} s`, settings);
      pause();
    }
  }
  report.relay(JSON.stringify(['service', 'ready']));
  checkAtExit(settings);
}

module.exports = { start, stop };

if (require.main === module) {
  const [stem, code, job, logBytes] = process.argv.slice(2);
  tell(stem, `exited with code ${code}`, Number(logBytes));
  // A client may wait for its server for ever.
  process.kill(Number(job), 'SIGKILL');
}

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/services.cjs
