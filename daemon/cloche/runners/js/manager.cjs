// Stands in for pnpm or Yarn on a host that has none, and for Yarn under Plug'n'Play, where all that
// is asked is to run scripts or an installed program. Anything else is refused, since it might differ.
'use strict';

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const { constants } = require('node:os');
const path = require('node:path');
const { choose, isChosen, packageAround, readPackage } = require('./members.cjs');
const pnp = require('./pnp.cjs');

// These change only what is printed, or how many scripts run at once.
const HARMLESS = /^(-s|--(silent|(no-)?color|stream|parallel|sequential|aggregate-output|(reporter|workspace-concurrency|loglevel)=.*))$/;

// The first argument holds the workspace's root and the globs of its members, as JSON. Under
// Plug'n'Play it is empty.
const [workspaceText, name, ...given] = process.argv.slice(2);
const isPlugAndPlay = !workspaceText;
const workspace = isPlugAndPlay ? pnp.workspace() : JSON.parse(workspaceText);

function refuse() {
  if (isPlugAndPlay) {
    console.error(`\`yarn ${given.join(' ')}\` names no script or installed program, or needs more of Yarn than a sandbox has.`);
    console.error('A script can use run, exec, node, bin, workspace and workspaces foreach.');
    return process.exit(1);
  }
  console.error(`${name} is not installed, and npm cannot stand in for \`${name} ${given.join(' ')}\`.`);
  console.error(`Install it with \`npm install --global ${name}\`, or add it to devDependencies.`);
  return process.exit(1);
}

function parse(words) {
  const asked = { filters: [], directory: process.cwd(), verb: '', all: false, each: false, withRoot: false, bail: true, optional: false, top: false };
  for (let word; (word = words.shift()) !== undefined; ) {
    const [option, value] = word.split(/=(.*)/s);
    if (HARMLESS.test(word)) continue;
    if (word === '-r' || word === '--recursive') asked.all = true;
    else if (word === '--no-bail') asked.bail = false;
    else if (word === '--if-present') asked.optional = true;
    else if (word === '-w' || word === '--workspace-root') asked.directory = workspace.root;
    else if (isPlugAndPlay && /^(-T|--top-level)$/.test(word)) asked.top = true;
    else if (isPlugAndPlay && /^(-B|--binaries-only)$/.test(word)) asked.verb = 'exec';
    else if (asked.withRoot && /^--(include|exclude)$/.test(option)) asked.filters.push(`${option === '--exclude' ? '!' : ''}${value ?? words.shift()}`);
    else if (/^(-F|--filter|workspace)$/.test(option)) asked.filters.push(value ?? words.shift());
    else if (/^(-C|--dir|--cwd)$/.test(option)) asked.directory = path.resolve(value ?? words.shift());
    else if (word === 'workspaces' && words[0] === 'run') asked.all = asked.each = true;
    else if (word === 'workspaces' && words[0] === 'foreach') asked.all = asked.withRoot = Boolean(words.shift());
    else if (asked.withRoot && /^(-[AWptvi]+|--(all|worktree|topological(-dev)?|verbose|interlaced))$/.test(word)) continue;
    else if (!asked.verb && /^(run|run-script|exec)$/.test(word)) asked.verb = word;
    else if (word.startsWith('-')) refuse();
    else return { ...asked, target: word, rest: words };
  }
  return refuse();
}

function commandsIn(own, { verb, target, rest }, isAlone) {
  const { directory, scripts = {} } = own;
  const bins = [...(isPlugAndPlay ? pnp.programsFor(directory) : [path.join(directory, 'node_modules/.bin')]), ...process.env.PATH.split(path.delimiter)];
  const PATH = bins.join(path.delimiter);
  const run = (script) =>
    isPlugAndPlay
      ? { directory, PATH, ...pnp.scriptCall(own, script, rest) }
      : { directory, argv: ['npm', 'run', script, '--', ...rest.slice(rest[0] === '--' ? 1 : 0)] };
  // pnpm takes a regular expression for several scripts.
  const pattern = /^\/(.+)\/$/.exec(target);
  const names = Object.keys(scripts).filter((each) => (pattern ? new RegExp(pattern[1]).test(each) : each === target));
  if (verb !== 'exec' && (names.length || !isAlone)) return names.map(run);
  const installed = (program) => bins.map((each) => path.join(each, program)).find((file) => path.dirname(file).endsWith('.bin') && fs.existsSync(file));
  const isBuiltIn = (word) => isPlugAndPlay && !verb && target === word;
  if (isBuiltIn('bin') && rest.length === 1 && installed(rest[0])) return [{ directory, argv: ['echo', pnp.targetOf(installed(rest[0]))] }];
  // Only a script has its package's directory as its own.
  const where = isPlugAndPlay && isAlone ? asked.directory : directory;
  return installed(target) || verb === 'exec' || isBuiltIn('node') ? [{ directory: where, argv: [target, ...rest], PATH }] : [];
}

const asked = parse([...given]);
const isAlone = !asked.all && !asked.filters.length;
const packages = isAlone ? [readPackage(asked.top ? workspace.root : packageAround(asked.directory))] : (choose(workspace, asked.filters) ?? refuse());
// Yarn 2 counts the root among the workspaces, unless that would start this very script again.
const root = asked.withRoot && asked.target !== process.env.npm_lifecycle_event && readPackage(workspace.root);
if (root && isChosen(root.name, asked.filters)) packages.push(root);
if (asked.each && !packages.every((each) => commandsIn(each, asked, false).length)) refuse();
const commands = packages.flatMap((each) => commandsIn(each, asked, isAlone));
if (!commands.length && !asked.optional) refuse();
for (const { directory, argv, variables = {}, PATH = process.env.PATH } of commands) {
  const { status, signal } = spawnSync(argv[0], argv.slice(1), { cwd: directory, stdio: 'inherit', env: { ...process.env, ...variables, PATH } });
  if (status !== 0) process.exitCode = status ?? (signal ? 128 + constants.signals[signal] : 127);
  if (status !== 0 && asked.bail) break;
}
